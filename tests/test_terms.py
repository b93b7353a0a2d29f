"""Values, gradients and declarations of every loss term."""

import math
from functools import partial

import pytest
import torch

from pipeline.common.plugins import TERMS, list_plugins, load_plugin
from pipeline.losses import EnsembleLoss, requires, row_separable
from pipeline.losses.decorators import get_required_inputs
from pipeline.losses.prediction import MissingLossInputError

parametrize_terms = pytest.mark.parametrize("name", list_plugins(TERMS))


def create_transitions(class_count):
    """Return the matrix of noise that gives a fifth of each class the next class's label."""
    identity = torch.eye(class_count)
    return 0.8 * identity + 0.2 * identity.roll(1, dims=1)


def compute_term_losses(name, scores, target=0, **parameters):
    """Return the losses of a new term in evaluation mode, with classes of equal size."""
    row_count, class_count = scores.shape
    loss = EnsembleLoss(
        {name: parameters},
        class_counts=[100] * class_count,
        rows=row_count,
        features=2,
        transitions=create_transitions(class_count),
    )
    batch_context = {
        "rows": torch.arange(row_count),
        "features": scores.new_ones(row_count, 2),
        "epoch": 1,
        "epochs": 9,
    }
    batch = loss.create_batch(scores, torch.full((row_count,), target), **batch_context)
    return loss.to(scores.dtype).eval().terms[0](batch)


# p = (1/4, 1/2, 1/8, 1/8), so the true class's score is ln 2 below one score and ln 2 above two.
LN2 = math.log(2)
SQUARED_ERROR = 9 / 16 + 1 / 4 + 2 / 64
EXPECTED_VALUES = {
    "ce": 2 * LN2,
    "correntropy": 1 - math.exp(-SQUARED_ERROR / 2.25),
    "hinge": 1.25 + 2 * 0.875,
    "score_hinge": (1 + LN2) + 2 * (1 - LN2),
    "square": SQUARED_ERROR,
    "absolute": 0.75 + 0.5 + 0.25,
    "smooth_hinge": (0.5 + LN2) + 2 * (1 - LN2) ** 2 / 2,
    "gce": (1 - 0.25**0.7) / 0.7,
    "sce": 0.1 * 2 * LN2 + 4 * 0.75,
    "nce": 2 / 9,
    "nce_absolute": 2 / 9 + 1.5,
    "focal": 0.75**2 * 2 * LN2,
    "label_smoothing": 0.925 * 2 * LN2 + 0.025 * 7 * LN2,
    "forward_ce": -math.log(0.8 / 4 + 0.2 / 8),  # the label 0 comes from the classes 0 and 3
    "anl_ce": 5 * 2 / 9 + 5 * (1 - (math.log(1e7) - 2 * LN2) / (4 * math.log(1e7) - 9 * LN2)),
    "jal_ce": 2 / 9 + ((30 - 1 / 4) ** 2 + 1 / 4 + 2 / 64) / 4,
    "sop": 2 * LN2,  # before any update
}


@pytest.mark.parametrize("name", EXPECTED_VALUES)
def test_value_matches_closed_form(name):
    scores = torch.tensor([[2.0, 4, 1, 1]]).log() + 5
    assert compute_term_losses(name, scores).item() == pytest.approx(
        EXPECTED_VALUES[name], rel=1e-5
    )


@parametrize_terms
def test_value_and_gradient_are_finite_at_extreme_scores(name):
    scores = torch.tensor(
        [[100.0, -100, 0], [-100, 100, -100], [100, 100, 100]], requires_grad=True
    )
    values = compute_term_losses(name, scores)
    assert values.shape == (3,)
    assert values.isfinite().all()
    assert torch.autograd.grad(values.sum(), scores)[0].isfinite().all()


@parametrize_terms
def test_gradient_matches_finite_differences(name):
    scores = torch.randn(5, 4, dtype=torch.double, generator=torch.Generator().manual_seed(0))
    assert torch.autograd.gradcheck(lambda s: compute_term_losses(name, s), scores.requires_grad_())


@parametrize_terms
def test_loss_increases_from_correct_to_uniform_to_wrong(name):
    correct, uniform, wrong = compute_term_losses(
        name, torch.tensor([[4.0, 0, 0], [0, 0, 0], [0, 4, 0]])
    )
    assert correct < uniform < wrong


def test_focal_gradient_is_finite_with_gamma_below_one():
    scores = torch.tensor([[100.0, -100]], requires_grad=True)
    assert (
        torch.autograd.grad(compute_term_losses("focal", scores, gamma=0.5), scores)[0]
        .isfinite()
        .all()
    )


SCORES = torch.tensor([[2.0, 4, 1, 1]]).log()
COUNTS = [16, 256, 1, 47]  # of 320


@pytest.mark.parametrize(
    ("name", "parameters", "expected"),
    [
        ("weighted_ce", {}, 320 / (4 * 16) * 2 * LN2),
        ("weighted_ce", {"power": 0.5}, 5**0.5 * 2 * LN2),
        # Menon et al., Eq. 10: e^s times the priors is 32, 1024, 1 and 47.
        ("logit_adjusted", {}, math.log(1104 / 32)),
        ("adjusted_gce", {"q": 0.5, "tau": 1}, 2 * (1 - math.sqrt(32 / 1104))),
        # Cao et al., Eqs. 12 and 13: 16 rows get half the margin that 1 row gets.
        ("ldam", {"margin": 2 * LN2}, math.log(7 / 1)),
        ("sce", {"alpha": 0, "clip": 9.21}, 9.21 * 0.75),
    ],
)
def test_value_with_imbalanced_class_counts_matches_closed_form(name, parameters, expected):
    loss = EnsembleLoss({name: parameters}, "fixed", class_counts=COUNTS)
    assert loss(SCORES, torch.tensor([0])).item() == pytest.approx(expected, rel=1e-5)


def test_elr_keeps_running_mean_per_row():
    loss = EnsembleLoss(["elr"], "fixed", class_counts=COUNTS, rows=3)
    squared_norm = 1 / 16 + 1 / 4 + 2 / 64  # of p, whose running mean is 0.3 p and then 0.51 p
    for row, mean_factor in ((2, 0.3), (2, 0.51), (0, 0.3)):
        actual = loss(SCORES, torch.tensor([0]), rows=torch.tensor([row])).item()
        assert actual == pytest.approx(
            2 * LN2 + 3 * math.log(1 - mean_factor * squared_norm), abs=1e-3
        )


@pytest.mark.parametrize(
    ("scores", "clipped"), [([3.0, -4], [0.3, -0.4]), ([1.0, 1.5], [1.0, 1.5])]
)
def test_logit_clip_gives_long_scores_the_inverse_norm(scores, clipped):
    expected = torch.nn.functional.cross_entropy(torch.tensor([clipped]), torch.tensor([0]))
    actual = compute_term_losses("logit_clip", torch.tensor([scores]), tau=2)
    assert actual.item() == pytest.approx(expected.item())


@pytest.mark.parametrize(("epoch", "kept_count"), [(1, 10), (6, 9), (11, 8), (200, 8)])
def test_small_loss_drops_the_noise_rate_after_ten_of_200_epochs(epoch, kept_count):
    loss = EnsembleLoss(
        ["small_loss"], "fixed", class_counts=[5, 5], transitions=create_transitions(2)
    )
    scores = torch.randn(10, 2, generator=torch.Generator().manual_seed(0))
    targets = torch.arange(10) % 2
    losses = torch.nn.functional.cross_entropy(scores, targets, reduction="none")
    expected = losses.sort().values[:kept_count].mean()
    torch.testing.assert_close(loss(scores, targets, epoch=epoch, epochs=200), expected)


def test_sop_matches_sgd_on_the_papers_two_losses():
    generator = torch.Generator().manual_seed(0)
    targets = torch.arange(128) % 3
    one_hot = torch.nn.functional.one_hot(targets).float()
    u = torch.full((128, 1), 0.05, requires_grad=True)
    v = torch.full((128, 3), 0.05, requires_grad=True)
    sgd = torch.optim.SGD([{"params": [u], "lr": 1}, {"params": [v], "lr": 10}])
    loss = EnsembleLoss({"sop": {"initial_value": 0.05}}, "fixed", class_counts=[1, 1, 1], rows=128)
    scores = torch.randn(128, 3, generator=generator) / 2
    for _ in range(4):
        raised, lowered = u**2 * one_hot, v**2 * (1 - one_hot)
        corrected = scores.softmax(dim=1) + raised - lowered.detach()
        corrected = torch.nn.functional.normalize(corrected.clamp(min=1e-4), p=1)
        expected = torch.nn.functional.nll_loss(corrected.log(), targets)
        rounded = torch.eye(3)[scores.argmax(dim=1)]
        squared_error = (rounded + raised.detach() - lowered - one_hot).square().sum(dim=1).mean()
        sgd.zero_grad()
        (expected + squared_error).backward()
        sgd.step()
        actual = loss(scores, targets, rows=torch.arange(128), epochs=300)
        assert actual.item() == pytest.approx(expected.item(), abs=1e-4)
    assert v.max() > 0.1


@pytest.mark.parametrize("transitions", [[[1.0, 0]], [[0.8, 0.3], [0.2, 0.7]]])
def test_transitions_must_be_square_with_rows_that_sum_to_one(transitions):
    with pytest.raises(ValueError, match="transitions"):
        EnsembleLoss(["forward_ce"], transitions=transitions)


def test_missing_input_error_names_input():
    with pytest.raises(ValueError, match="needs rows"):
        EnsembleLoss(["elr"], class_counts=COUNTS)
    with pytest.raises(ValueError, match=r"batch\.class_counts"):
        EnsembleLoss(["ldam"])(SCORES, torch.tensor([0]))


@parametrize_terms
def test_row_separable_term_is_invariant_to_batch_splitting(name):
    sizes = {
        "class_counts": [5, 30, 9],
        "rows": 200,
        "features": 2,
        "transitions": create_transitions(3),
    }
    full_batch_loss, split_batch_loss = (
        EnsembleLoss([name], "fixed", "none", **sizes) for _ in range(2)
    )
    if not full_batch_loss.is_row_separable:
        pytest.skip("not declared")
    generator = torch.Generator().manual_seed(0)
    targets = torch.arange(200) % 3
    features = torch.rand(200, 2, generator=generator)
    for epoch in (1, 2, 3):
        scores = torch.randn(200, 3, generator=generator)

        def compute_losses(loss, rows, scores=scores, epoch=epoch):
            context = {"rows": rows, "features": features[rows], "epoch": epoch, "epochs": 3}
            return loss(scores[rows], targets[rows], **context)

        parts = [
            compute_losses(split_batch_loss, rows) for rows in torch.arange(200).split([3, 47, 150])
        ]
        torch.testing.assert_close(
            torch.cat(parts), compute_losses(full_batch_loss, torch.arange(200))
        )


def compute_loss_with_inputs(name, inputs):
    """Build and call the term `name`, with only `inputs` of its optional inputs."""
    sizes = {"class_counts": COUNTS, "rows": 1, "features": 2, "transitions": create_transitions(4)}
    batch_context = {"rows": torch.tensor([0]), "features": torch.ones(1, 2)}
    loss = EnsembleLoss([name], "fixed", **{key: sizes[key] for key in inputs})
    batch_context = {key: value for key, value in batch_context.items() if key in inputs}
    return loss(SCORES, torch.tensor([0]), epoch=1, epochs=1, **batch_context)


@parametrize_terms
def test_required_inputs_are_sufficient_and_necessary(name):
    term = load_plugin(TERMS, name)
    if not hasattr(term, "required_inputs") and not hasattr(term, "is_row_separable"):
        pytest.skip("not declared")
    inputs = get_required_inputs(term)
    assert compute_loss_with_inputs(name, inputs).isfinite()
    for omitted in inputs:
        with pytest.raises(MissingLossInputError, match=omitted):
            compute_loss_with_inputs(name, inputs - {omitted})


@pytest.mark.parametrize(
    ("decorator", "expected"),
    [
        (lambda term: term, {"class_counts"}),
        (row_separable, set()),
        (requires(), set()),
        (requires("rows"), {"rows"}),
    ],
    ids=["undeclared", "row_separable", "requires_nothing", "requires_rows"],
)
def test_required_inputs_follow_decorators_and_constructor(decorator, expected):
    @decorator
    def compute_losses(batch, power=1):
        raise AssertionError("the term must not be called")

    @decorator
    class StatefulTerm(torch.nn.Module):
        def __init__(self, features, rows=1):
            super().__init__()

    assert get_required_inputs(compute_losses) == expected
    assert get_required_inputs(partial(compute_losses, power=2)) == expected
    assert get_required_inputs(StatefulTerm) == expected | {"features"}
    assert get_required_inputs(StatefulTerm(2)) == expected | {"features"}


def test_requires_rejects_unknown_input():
    with pytest.raises(ValueError, match="unknown input 'priors'; valid: class_counts, rows"):
        requires("priors")
