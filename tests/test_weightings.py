"""Values and training behaviour of the weightings."""

import math
import subprocess
import sys

import pytest
import torch

from pipeline.common.plugins import WEIGHTINGS, list_plugins
from pipeline.losses import EnsembleLoss, ValidationGuidedWeighting
from pipeline.losses.weightings.fixed import Fixed
from pipeline.losses.weightings.lagrangian import Lagrangian
from pipeline.losses.weightings.sparse import Sparse
from pipeline.losses.weightings.uncertainty import Uncertainty
from tests.conftest import ROOT, create_trainer, load_first_context, prepare_workspace

VALUES = torch.tensor([2.0, 0.5, 1.0])


def test_lagrangian_matches_equation_6():
    weighting = Lagrangian(3, eta1=0.01, eta2=200)
    weighting.lambdas.data = torch.tensor([0.5, 1.0, -0.5])
    loss = weighting(VALUES)
    assert loss.item() == pytest.approx(0.5 + 0.5 + 0.25 + 0.01 * 0.5 + 200 * 0.25)
    loss.backward()  # 2λ(L + η₁ + 2η₂(Σλ² - 1))
    assert weighting.lambdas.grad.tolist() == pytest.approx([202.01, 401.02, -201.01])


def test_fixed_and_uncertainty_match_closed_form():
    assert Fixed(3)(VALUES).item() == pytest.approx(3.5 / 3)
    assert Fixed(3, [1, 2, 0])(VALUES).item() == 3
    weighting = Uncertainty(3)
    weighting.log_variances.data = torch.tensor([4.0, 1, 1]).log()
    assert weighting(VALUES).item() == pytest.approx(2 / 4 + math.log(2) + 0.5 + 1)


def test_sparse_weights_are_the_projection_onto_the_simplex():
    weighting = Sparse(4)
    assert weighting.weights().tolist() == [0.25] * 4
    weighting.logits.copy_(torch.tensor([0.1, 1.0, -2.0, 0.6]))
    assert weighting.weights().tolist() == pytest.approx([0, 0.7, 0, 0.3])


def test_sum_reduction_is_mean_times_batch_size():
    scores = torch.randn(7, 3)
    targets = torch.arange(7) % 3
    mean, total = (
        EnsembleLoss(["ce"], "fixed", reduction)(scores, targets) for reduction in ("mean", "sum")
    )
    torch.testing.assert_close(mean, torch.nn.functional.cross_entropy(scores, targets))
    torch.testing.assert_close(total, 7 * mean)


def test_frozen_has_initial_lagrangian_weights_and_no_parameters():
    learned, frozen = (EnsembleLoss(weighting=name, seed=3) for name in ("lagrangian", "frozen"))
    assert learned.weighting.weights().sum().item() == pytest.approx(1)
    torch.testing.assert_close(learned.shares(), frozen.shares())
    assert list(frozen.parameters()) == []


def minimize_with_adam(weighting, values, step_count, lr):
    adam = torch.optim.Adam(weighting.parameters(), lr)
    for _ in range(step_count):
        adam.zero_grad()
        loss = weighting(values)
        loss.backward()
        adam.step()
    return loss


def test_lagrangian_converges_to_smallest_term_at_predicted_weight():
    weighting = Lagrangian(3, eta1=0.1, eta2=5, lambda_start="uniform")
    minimize_with_adam(weighting, VALUES, 1500, 0.005)
    assert weighting.weights().tolist() == pytest.approx([0, 1 - (0.5 + 0.1) / 10, 0], abs=1e-3)


@pytest.mark.parametrize("weighting_class", [Lagrangian, Uncertainty])
def test_weighting_stays_finite_when_term_is_zero(weighting_class):
    weighting = weighting_class(2)
    assert minimize_with_adam(weighting, torch.tensor([0.0, 1.0]), 300, 1.0).isfinite()
    assert all(p.isfinite().all() and p.grad.isfinite().all() for p in weighting.parameters())


def train_with_adaptive_weighting(terms):
    """Train a linear classifier on three clusters; return the term shares and model weights."""
    torch.manual_seed(0)
    targets = torch.arange(400) % 3
    points = 1.5 * torch.eye(3)[targets] + torch.randn(400, 3)
    model = torch.nn.Linear(3, 3)
    loss = EnsembleLoss(terms, "adaptive")
    sgd = torch.optim.SGD(model.parameters(), 0.05)
    for _ in range(30):
        scores = model(points[:300])
        loss.steer(model.parameters(), scores, targets[:300], model(points[300:]), targets[300:])
        sgd.zero_grad()
        loss(scores, targets[:300]).backward()
        sgd.step()
    return loss.shares(), model.weight


def test_adaptive_suppresses_harmful_term_with_smallest_value():
    def compute_harmful_loss(batch):
        return 0.001 * (1 - batch.miss)

    assert train_with_adaptive_weighting(["ce", "absolute", compute_harmful_loss])[0][2] < 0.01


def test_adaptive_is_invariant_to_term_scale():
    unscaled = train_with_adaptive_weighting(["ce", "absolute"])
    scaled = train_with_adaptive_weighting(
        [lambda b: 1e-3 * b.cross_entropy, lambda b: 500 * b.miss]
    )
    assert abs(unscaled[0][0] - 0.5) > 0.1
    torch.testing.assert_close(unscaled, scaled, atol=1e-3, rtol=0)


@pytest.mark.parametrize("model", ["rand", "static", "linear"])
def test_adaptive_holds_out_training_rows_in_first_epoch_only(tmp_path, model):
    changes = "grid.objectives=[adaptive]", "loss.steer_every=1", f"grid.models=[{model}]"
    trainer = create_trainer(load_first_context(prepare_workspace(tmp_path, *changes)))
    trained_rows = set()
    batched_rows = set()
    step = trainer.train_step
    batcher = trainer.batcher
    trainer.train_step = lambda rows, on_device: trained_rows.update(rows) or step(rows, on_device)
    trainer.batcher = lambda rows, on_device: batched_rows.update(rows) or batcher(rows, on_device)
    trainer.batcher.lengths = batcher.lengths
    trainer.train_epoch()
    assert batched_rows == set(trainer.context.train_rows)
    assert len(batched_rows - trained_rows) == 81
    shares = trainer.loss.shares()
    assert shares[0] != 0.5
    trainer.train_epoch()
    assert trained_rows == batched_rows
    assert torch.equal(trainer.loss.shares(), shares)


@pytest.mark.parametrize("weighting", list_plugins(WEIGHTINGS))
def test_loss_supports_autocast_state_dict_and_casts(weighting):
    model = torch.nn.Linear(4, 3)
    inputs = torch.randn(8, 4)
    targets = torch.arange(8) % 3
    loss = EnsembleLoss(weighting=weighting)
    restored = EnsembleLoss(weighting=weighting)
    with torch.autocast("cpu", torch.bfloat16):
        scores = model(inputs)
        if isinstance(loss.weighting, ValidationGuidedWeighting):
            loss.steer(model.parameters(), scores, targets, model(inputs + 1), targets)
        value = loss(scores, targets)
    value.backward()
    assert value.dtype == torch.float32
    assert model.weight.grad.any()
    assert loss.shares().shape == (3,)
    restored.load_state_dict(loss.state_dict())
    assert restored(scores, targets) == value
    assert restored.to(torch.double)(scores.double(), targets).item() == pytest.approx(
        value.item(), abs=1e-4
    )
    assert restored.to("meta")(scores.to("meta"), targets.to("meta")).is_meta


def test_losses_package_imports_only_torch():
    code = """import sys, torch
before = set(sys.modules)
from pipeline.losses import EnsembleLoss
EnsembleLoss()
print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"""
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert output.split() == ["pipeline"]
