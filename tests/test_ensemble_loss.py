"""`EnsembleLoss` as a replacement for `nn.CrossEntropyLoss`."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from pipeline.common.plugins import WEIGHTINGS, list_plugins
from pipeline.losses import EnsembleLoss


@settings(max_examples=300)
@given(
    shape=st.lists(st.integers(1, 3), max_size=3),
    class_count=st.integers(2, 4),
    reduction=st.sampled_from(["mean", "sum", "none"]),
    ignore_index=st.sampled_from([-100, 1]),
    ignored_fraction=st.sampled_from([0, 0.4, 1]),
    is_weighted=st.booleans(),
    is_soft=st.booleans(),
    seed=st.integers(0, 99),
)
def test_ce_matches_torch_cross_entropy(
    shape, class_count, reduction, ignore_index, ignored_fraction, is_weighted, is_soft, seed
):
    torch.manual_seed(seed)
    scores = torch.randn(*shape[:1], class_count, *shape[1:], requires_grad=True)
    targets = torch.randint(class_count, shape).masked_fill(
        torch.rand(shape) < ignored_fraction, ignore_index
    )
    options = {"reduction": reduction, "weight": torch.rand(class_count) if is_weighted else None}
    if is_soft:
        targets = torch.randn_like(scores).softmax(min(1, len(shape)))
    else:
        options["ignore_index"] = ignore_index
    actual = EnsembleLoss(["ce"], "fixed", **options)(scores, targets)
    expected = functional.cross_entropy(scores, targets, **options)
    torch.testing.assert_close(actual, expected, equal_nan=True)
    upstream = torch.randn_like(expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(x, scores, upstream) for x in (actual, expected))
    )


@pytest.mark.parametrize("weighting", list_plugins(WEIGHTINGS))
def test_padded_token_batch_matches_unpadded_rows(weighting):
    torch.manual_seed(0)
    scores = torch.randn(2, 3, 4)
    targets = torch.tensor([[0, 2, 1, -100], [1, -100, -100, 0]])
    mean_loss, unreduced_loss = (
        EnsembleLoss(weighting=weighting, reduction=reduction) for reduction in ("mean", "none")
    )
    unreduced_loss.load_state_dict(mean_loss.state_dict())
    expected = mean_loss(scores.mT[targets >= 0], targets[targets >= 0])
    torch.testing.assert_close(mean_loss(scores, targets), expected)
    torch.testing.assert_close(mean_loss({"logits": scores.mT}, targets), expected)
    torch.testing.assert_close(unreduced_loss(scores, targets).sum() / 5, expected)
    parts = (
        mean_loss({"logits": s.mT[None]}, t[None], 5) for s, t in zip(scores, targets, strict=True)
    )
    torch.testing.assert_close(sum(parts), expected)


def test_fully_ignored_batch_has_zero_gradients():
    loss = EnsembleLoss()
    scores = torch.ones(2, 3, requires_grad=True)
    loss(scores, torch.tensor([-100, -100])).backward()
    assert not scores.grad.any()
    assert not loss.weighting.lambdas.grad.any()


@pytest.mark.parametrize(
    ("scores", "targets", "message"),
    [
        (torch.zeros(4, 1), torch.zeros(4, dtype=int), "single logit"),
        (torch.zeros(4), torch.zeros(4, dtype=int), "do not fit"),
        (torch.zeros(4, 3), torch.zeros(4), "do not fit"),
        (torch.zeros(2, 5, 3), torch.zeros(2, 5, dtype=int), r"scores are \(N, C, "),
        (torch.zeros(4, 3), torch.full((4, 3), 1 / 3), "hinge needs class numbers"),
        (torch.zeros(2, 3), torch.tensor([0, -1]), "neither a class from 0 to 2 nor -100"),
    ],
)
def test_invalid_scores_or_targets_are_rejected(scores, targets, message):
    with pytest.raises(ValueError, match=message):
        EnsembleLoss()(scores, targets)


def test_lambda_updates_in_bfloat16_match_float32():
    def compute_trained_shares(dtype):
        loss = EnsembleLoss(lambda_start="uniform").to(dtype)
        adam = torch.optim.Adam(loss.parameters(), 1e-3)
        for _ in range(100):
            adam.zero_grad()
            loss(torch.eye(3, dtype=dtype), torch.tensor([0, 1, 0])).backward()
            adam.step()
        return loss.shares()

    torch.testing.assert_close(
        compute_trained_shares(torch.bfloat16), compute_trained_shares(torch.float32)
    )
    assert compute_trained_shares(torch.bfloat16)[1] > 0.34


@pytest.mark.parametrize("scale", ["loss", "terms"])
def test_scale_is_independent_of_first_batch_and_grad_mode(scale):
    torch.manual_seed(0)
    targets = torch.arange(8) % 3
    trained_scores = 20.0 * functional.one_hot(targets)
    scores = torch.randn(8, 3)
    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        for first_scores in (scores, trained_scores):
            loss = EnsembleLoss([lambda batch: 100 * batch.miss], "fixed", scale=scale)
            with mode():
                loss(first_scores.clone().requires_grad_(), targets)
                value = loss(scores, targets)
            # The gradient of 1 - p is p times ce's, and p is 1/3.
            expected = 3 * (1 - scores.softmax(dim=1)[range(8), targets]).mean()
            torch.testing.assert_close(value, expected)


def test_scale_weights_the_classes_by_their_counts():
    loss = EnsembleLoss(["weighted_ce"], "fixed", scale="loss", class_counts=[90, 10])
    loss(torch.zeros(1, 2), torch.tensor([0]))
    mean_square_weight = 0.9 * (1 / 1.8) ** 2 + 0.1 * (1 / 0.2) ** 2
    assert loss.scales.item() == pytest.approx(mean_square_weight**-0.5)


@pytest.mark.parametrize("learning_rate", [0.005, 0.02, 0.1])
@pytest.mark.parametrize("class_count", [3, 40])
def test_default_loss_matches_cross_entropy_accuracy_under_sgd(learning_rate, class_count):
    def compute_trained_accuracy(loss):
        torch.manual_seed(0)
        inputs = torch.randn(600, class_count)
        targets = inputs.argmax(dim=1)
        model = torch.nn.Linear(class_count, class_count)
        optimizer = torch.optim.SGD([*model.parameters(), *loss.parameters()], learning_rate)
        for _ in range(200):
            optimizer.zero_grad()
            value = loss(model(inputs), targets)
            value.backward()
            optimizer.step()
        assert value.isfinite()
        return (model(inputs).argmax(dim=1) == targets).float().mean()

    ensemble = EnsembleLoss(["ce", "correntropy", "hinge"], weighting="lagrangian", seed=0)
    baseline_accuracy = compute_trained_accuracy(torch.nn.CrossEntropyLoss())
    assert compute_trained_accuracy(ensemble) > baseline_accuracy - 0.03


@pytest.mark.parametrize(
    "counts",
    [
        Counter({1: 90, 2: 10, 0: 9}),
        pd.Series([0] * 9 + [1] * 90 + [2] * 10).value_counts(),
        Counter(torch.arange(3).repeat_interleave(torch.tensor([9, 90, 10]))),
        np.array([9, 90, 10]),
    ],
)
def test_class_counts_are_ordered_by_class_index(counts):
    assert EnsembleLoss(["ldam"], "fixed", class_counts=counts).class_counts.tolist() == [9, 90, 10]


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([1, 2, 3, 4], "4 values, but the scores have 3 classes"),
        ({"pos": 1, "neg": 2, "other": 3}, "keyed by class index"),
        ([1, -2, 3], "non-negative"),
    ],
)
def test_invalid_class_counts_are_rejected(counts, message):
    with pytest.raises(ValueError, match=message):
        EnsembleLoss(["weighted_ce"], "fixed", class_counts=counts)(torch.eye(3), torch.arange(3))
