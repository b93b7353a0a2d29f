"""The CPU kernels against reference implementations in PyTorch."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.nn import functional

from pipeline.data.dataset import load_dataset
from pipeline.data.token_sequences import TokenSequences
from pipeline.kernels.compilation import HAS_AVX2
from pipeline.kernels.quantized_convolution import has_similar_norms
from pipeline.models.parts.batches import PackingBatcher, PaddingBatcher
from pipeline.models.parts.pooled_conv import compute_pooled_convolution
from pipeline.training.replay_adam import ReplayAdam
from tests.conftest import create_trainer, load_first_context, prepare_workspace

WORD_COUNT = 30


def compute_reference_features(texts, table, taps, bias, widths):
    """Return the pooled features (text, filter), one text at a time to avoid masking padding."""
    rows = []
    for text in texts:
        vectors = table[torch.as_tensor(text, dtype=torch.long)].T
        features = []
        for width_taps, width_bias in zip(taps.split(widths), bias.chunk(len(widths)), strict=True):
            if len(text) == 0:  # zeros that every parameter has a gradient through
                features.append(0 * (width_bias + width_taps.sum() + table.sum()))
                continue
            filters = torch.stack(list(width_taps), dim=2)
            responses = functional.conv1d(vectors, filters, width_bias, padding=len(width_taps) - 1)
            features.append(responses.relu().amax(1))
        rows.append(torch.cat(features))
    return torch.stack(rows)


def create_batch(texts, widths, is_packed):
    encoded = TokenSequences.from_token_ids(texts)
    rows = np.arange(len(texts))
    if is_packed:
        batcher = PackingBatcher(encoded, WORD_COUNT, max(widths))
    else:
        batcher = PaddingBatcher(encoded, "cpu")
    return batcher(rows, torch.tensor(rows))


@pytest.mark.parametrize("is_packed", [True, False])
@given(
    texts=st.lists(st.lists(st.integers(0, WORD_COUNT - 1), max_size=12), min_size=1, max_size=9),
    widths=st.lists(st.integers(1, 7), min_size=1, max_size=4),
    filter_count=st.sampled_from([1, 5, 16, 64, 65, 130]),
    dimension_count=st.sampled_from([1, 7, 16, 64, 70, 300]),
)
@example(texts=[[]], widths=[3, 4, 5], filter_count=64, dimension_count=16)
@example(texts=[[], [4], [4, 4, 4, 4, 4, 4], []], widths=[1, 3], filter_count=5, dimension_count=7)
def test_values_and_gradients_match_conv1d(is_packed, texts, widths, filter_count, dimension_count):
    torch.manual_seed(0)
    shapes = (
        (WORD_COUNT, dimension_count),
        (sum(widths), filter_count, dimension_count),
        (len(widths) * filter_count,),
    )
    weights = [torch.randn(shape, requires_grad=True) for shape in shapes]
    dropout_mask = 2.0 * (torch.rand(len(texts), len(widths) * filter_count) < 0.5)
    actual = compute_pooled_convolution(
        create_batch(texts, widths, is_packed), *weights, np.array(widths), dropout_mask
    )
    expected = compute_reference_features(texts, *weights, widths) * dropout_mask
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)
    upstream = torch.randn_like(dropout_mask)
    gradients = (torch.autograd.grad(result, weights, upstream) for result in (actual, expected))
    for gradient, expected_gradient in zip(*gradients, strict=True):
        torch.testing.assert_close(gradient.to_dense(), expected_gradient, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("is_packed", [True, False])
def test_max_pooling_ignores_padding(is_packed):
    # Every real window responds below the bias alone, which padding would give.
    weights = torch.ones(WORD_COUNT, 4), torch.full((3, 2, 4), -0.125), torch.ones(2)
    for texts in ([[1]], [[1], [2] * 50]):
        dropout_mask = torch.ones(len(texts), 2)
        features = compute_pooled_convolution(
            create_batch(texts, [3], is_packed), *weights, np.array([3]), dropout_mask
        )
        assert features[0].tolist() == [0.5, 0.5]


@pytest.mark.skipif(not HAS_AVX2, reason="the int8 kernels need AVX2")
@given(
    texts=st.lists(st.lists(st.integers(0, WORD_COUNT - 1), max_size=40), min_size=1, max_size=40),
    width=st.integers(1, 7),
    filter_count=st.sampled_from([1, 5, 32, 33, 130]),
    dimension_count=st.sampled_from([1, 7, 64, 70, 300]),
    is_aligned=st.booleans(),
)
def test_quantized_features_are_within_the_rounding_error(
    texts, width, filter_count, dimension_count, is_aligned
):
    torch.manual_seed(0)
    table = torch.randn(WORD_COUNT, dimension_count) * 10 ** (-torch.rand(WORD_COUNT, 1))
    taps = torch.randn(width, filter_count, dimension_count)
    if is_aligned:  # every cosine is ±1, the worst case for overflow
        table, taps = table[:, :1].repeat(1, dimension_count), torch.ones_like(taps)
    bias = torch.randn(filter_count)
    dropout_mask = 2.0 * (torch.rand(len(texts), filter_count) < 0.5)
    batch = create_batch(texts, [width], is_packed=True)
    features = compute_pooled_convolution(
        batch, table, taps, bias, np.array([width]), dropout_mask, is_quantized=True
    )
    tolerances = 0.02 * width**0.5 * table.norm(dim=1).max() * taps.norm(dim=2).amax(dim=0)
    expected = compute_reference_features(texts, table, taps, bias, [width]) * dropout_mask
    assert ((features - expected).abs() <= tolerances * dropout_mask).all()
    assert not features[[not text for text in texts]].any()


def test_vectors_of_unlike_norms_are_not_quantized():
    table = np.vstack([np.zeros((20, 4)), np.ones((9, 4))])
    assert has_similar_norms(table)
    table[-1] *= 100
    assert not has_similar_norms(table)


@pytest.mark.skipif(not HAS_AVX2, reason="the int8 kernels need AVX2")
def test_quantization_is_unbiased_and_keeps_the_gradients_direction():
    torch.manual_seed(0)
    texts = torch.randint(WORD_COUNT, (64, 20)).tolist()
    shapes = (WORD_COUNT, 300), (12, 64, 300), (192,)
    weights = [torch.randn(shape, requires_grad=True) for shape in shapes]
    arguments = create_batch(texts, [5], True), *weights, np.array([3, 4, 5]), torch.ones(64, 192)
    exact, quantized = (compute_pooled_convolution(*arguments, flag) for flag in (False, True))
    relative_errors = (quantized - exact) / exact.mean()
    assert 0 < relative_errors.std() < 0.03
    assert relative_errors.mean().abs() < 0.003
    gradients = (torch.autograd.grad(features.sum(), weights) for features in (exact, quantized))
    for pair in zip(*gradients, strict=True):
        assert functional.cosine_similarity(*(g.to_dense().flatten() for g in pair), dim=0) > 0.99


@pytest.mark.parametrize("optimiser", ["adam", "sgd"])
@pytest.mark.parametrize(
    ("model", "l2"),
    [("rand", 0.35), ("static", 0.4), ("nonstatic", 0), ("linear", 0), ("linear", 1)],
)
def test_weights_after_steps_match_plain_torch(tmp_path, model, l2, optimiser):
    changes = [f"grid.models=[{model}]", f"train.l2={l2}", f"train.optimiser={optimiser}"]
    if model != "linear":
        changes.append(f"models.{model}.network={{dropout: 0, quantize: false}}")
    context = load_first_context(
        prepare_workspace(tmp_path, *changes, "train.lr=0.01", "train.batch_size=8")
    )
    trainer = create_trainer(context)
    parameters = dict(trainer.model.named_parameters())
    reference_parameters = {
        name: p.detach().clone().requires_grad_(p.requires_grad) for name, p in parameters.items()
    }
    optimiser_class = torch.optim.Adam if optimiser == "adam" else torch.optim.SGD
    reference_optimiser = optimiser_class(
        [p for p in reference_parameters.values() if p.requires_grad], lr=0.01
    )
    encoded = load_dataset(tmp_path / "data/prepared/grid/demo_split.safetensors")[1].tokenized[0]
    encoded = trainer.model.map_to_vocabulary(replace(context.features, texts=encoded))
    all_texts = np.split(encoded.tokens, encoded.offsets[1:-1])

    for rows in np.split(context.train_rows[:96], 12):
        trainer.train_step(rows, torch.tensor(rows))
        texts = [all_texts[row] for row in rows]
        if model == "linear":
            counts = [
                np.bincount(t[t > 0], minlength=len(reference_parameters["table"])) for t in texts
            ]
            scores = torch.tensor(np.array(counts)).float() @ reference_parameters["table"]
            output_weight = reference_parameters["table"]
        else:
            features = compute_reference_features(
                texts,
                reference_parameters["table"],
                reference_parameters["taps"],
                reference_parameters["tap_bias"],
                [3, 4, 5],
            )
            scores = features @ reference_parameters["weight"].T
            output_weight = reference_parameters["weight"]
        loss = functional.cross_entropy(
            scores + reference_parameters["bias"], trainer.targets[rows]
        )
        reference_optimiser.zero_grad()
        (
            loss
            + l2 / 2 * (output_weight.square().sum() + reference_parameters["bias"].square().sum())
        ).backward()
        reference_optimiser.step()

    trainer.optimiser.flush_updates()
    for name, weight in reference_parameters.items():
        torch.testing.assert_close(parameters[name], weight, atol=2e-4, rtol=0)


@pytest.mark.parametrize("dimension_count", [2, 20, 128, 300])
def test_rows_idle_for_hundreds_of_steps_match_dense_adam(dimension_count):
    torch.manual_seed(0)
    parameter = torch.nn.Parameter(torch.zeros(6, dimension_count))
    reference_parameter = torch.zeros(6, dimension_count, requires_grad=True)
    adam = ReplayAdam({parameter: 0}, parameter, 0.01, 600)
    reference_adam = torch.optim.Adam([reference_parameter], 0.01)
    for step in range(600):
        rows = [row for row, period in enumerate([1, 2, 7, 90, 450]) if step % period == 0]
        values = torch.randn(len(rows), dimension_count) * 10.0 ** torch.linspace(
            -9, 0, dimension_count
        )
        parameter.grad = torch.sparse_coo_tensor(
            [rows], values, parameter.shape, check_invariants=True
        )
        reference_parameter.grad = parameter.grad.to_dense()
        adam.step()
        reference_adam.step()
    adam.flush_updates()
    torch.testing.assert_close(parameter.data, reference_parameter.data, atol=1e-5, rtol=0)


@pytest.mark.parametrize("objective", ["ensemble", "adaptive"])
def test_accelerator_epoch_does_not_synchronize(tmp_path, objective):
    """The meta device has no values, so any synchronisation raises."""
    context = load_first_context(
        prepare_workspace(tmp_path, f"grid.objectives=[{objective}]", "loss.steer_every=2")
    )
    assert create_trainer(replace(context, device="meta")).train_epoch().is_meta
