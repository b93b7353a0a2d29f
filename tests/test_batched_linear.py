"""Batched training against plain PyTorch, and the n-grams against scikit-learn."""

import math
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from pipeline import losses
from pipeline.common.plugins import TERMS, list_plugins, load_plugin
from pipeline.data.corpus import Corpus
from pipeline.data.dataset import TEST, TRAIN, VALIDATION
from pipeline.data.tokens import TOKENISERS
from pipeline.features.ngram_counts import count_ngrams
from pipeline.features.tfidf import TfidfExtractor
from pipeline.inference.linear_model import HeadFeatures, LinearInputs
from pipeline.kernels import tfidf
from pipeline.kernels.ngram_counts import count_text_ngrams
from pipeline.losses import ensemble
from pipeline.training.backends import batched_linear, create_backend
from pipeline.training.backends.batched_losses import LOSS_LEARNING_RATE
from pipeline.training.backends.linear_weights import BatchedLinearWeights, KernelLinearWeights
from pipeline.training.loss_factory import build_loss
from pipeline.training.steering import Steering
from tests.conftest import get_reproducible_fields, load_first_context, prepare_workspace

OBJECTIVES = [*list_plugins(TERMS), "ensemble", "frozen", "uncertainty", "adaptive"]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return prepare_workspace(
        tmp_path_factory.mktemp("batched"),
        "grid.models=[ngrams]",
        f"grid.objectives=[{','.join(OBJECTIVES)}]",
        "loss.steer_every=2",
        "loss.transitions=known",
    )


@pytest.fixture(scope="module")
def context(workspace):
    return load_first_context(workspace, "demo_split-ngrams-ce")


@pytest.fixture(scope="module")
def trials(workspace):
    """The first trial of every objective, by objective name."""
    experiments = map(workspace.load_plan, workspace.config.list_experiments())
    return {experiment.objective: experiment.trials[0] for experiment in experiments}


def get_encoder_weight(trial):
    return 1 if trial.train.encoder_weight is None else trial.train.encoder_weight


class ReferenceHead:
    """One linear head, trained with autograd and torch.optim. It is a `SteeredRun`."""

    def __init__(self, context, inputs, trial):
        self.inputs = torch.tensor(np.hstack([inputs.sparse.toarray(), inputs.dense]))
        self.features = torch.tensor(inputs.dense[:, :-1])  # without the bias column
        self.input_scales = torch.ones(inputs.feature_count)
        self.input_scales[inputs.sparse.shape[1] : -1] = get_encoder_weight(trial)
        self.inputs *= self.input_scales
        self.targets = torch.tensor(context.targets)
        self.weights = torch.zeros(inputs.feature_count, context.class_count, requires_grad=True)
        self.training_config = trial.train
        self.loss = build_loss(trial, context, self.features.shape[1])
        self.steering = Steering(trial, context, self.loss) if trial.held_out else None
        self.train_weights(context)

    def train_weights(self, context):
        config = self.training_config
        order_rng = context.create_rng("order")
        batch_size = batched_linear.compute_batch_size(context, config)
        sgd = torch.optim.SGD([self.weights], config.lr)
        adam = torch.optim.Adam([*self.loss.parameters(), torch.zeros(1)], LOSS_LEARNING_RATE)
        step_count = config.epochs * math.ceil(len(context.train_rows) / batch_size)
        scheduler = torch.optim.lr_scheduler.LinearLR(sgd, 1, 0, step_count)
        for epoch in range(1, config.epochs + 1):
            shuffled_rows = order_rng.permutation(context.train_rows)
            trained_rows = shuffled_rows
            if self.steering:
                trained_rows = self.steering.start_epoch(shuffled_rows, epoch)
            for batch_rows in torch.tensor(shuffled_rows).split(batch_size):
                rows = batch_rows[np.isin(batch_rows, trained_rows)]
                if len(rows):
                    self.compute_gradients(rows, epoch)
                for optimiser in (sgd, adam):
                    optimiser.step()
                    optimiser.zero_grad()
                scheduler.step()

    def compute_gradients(self, rows, epoch):
        batch_context = {
            "rows": rows,
            "epoch": epoch,
            "epochs": self.training_config.epochs,
            "features": self.features[rows],
        }
        if self.steering:
            self.steering.update_weighting(self, *self.score_held_out_rows(rows), batch_context)
        mean_loss = self.loss(*self.score_held_out_rows(rows), **batch_context)
        (len(rows) * mean_loss).backward()
        self.weights.grad /= self.training_config.batch_size

    def get_parameters(self):
        return [self.weights]

    def score_held_out_rows(self, rows):
        return self.inputs[rows] @ self.weights, self.targets[rows]


def generate_random_problem(context, class_count, dense_count, seed):
    """Return a context and inputs with 120 random rows, of which 70 are training rows."""
    rng = np.random.default_rng(seed)
    metadata = context.dataset.metadata.model_copy(
        update={"classes": list(map(str, range(class_count))), "class_counts": [1] * class_count}
    )
    roles = np.repeat([TRAIN, VALIDATION, TEST], [70, 20, 30])[None]
    targets = rng.integers(class_count, size=120)
    dataset = replace(context.dataset, metadata=metadata, targets=targets, roles=roles)
    sparse_inputs = sparse.random(120, 40, 0.1, "csr", np.float32, rng)
    dense_inputs = rng.normal(0, 0.3, (120, dense_count)).astype(np.float32)
    return replace(context, dataset=dataset), LinearInputs(sparse_inputs, dense_inputs)


def assert_matches_reference(context, inputs, trials, weights_class=KernelLinearWeights):
    encoder_weights = list(map(get_encoder_weight, trials))
    weights = weights_class(inputs, encoder_weights, context.class_count, torch.device("cpu"))
    batched_linear.run_sgd(context, trials, weights)
    for head, trial in enumerate(trials):
        reference = ReferenceHead(context, inputs, trial)
        expected_weights = (reference.input_scales[:, None] * reference.weights).detach().numpy()
        tolerance = 1e-2 if trial.held_out else 2e-4  # steering magnifies early rounding errors
        assert np.abs(expected_weights).max() > 0.01
        np.testing.assert_allclose(
            weights.get_head_weights(head), expected_weights, rtol=0, atol=tolerance
        )
        logits = weights.compute_logits(context.test_rows, head)[0]
        expected_logits, _ = reference.score_held_out_rows(context.test_rows)
        torch.testing.assert_close(logits, expected_logits, atol=5 * tolerance, rtol=0)


@pytest.mark.parametrize("objective", OBJECTIVES)
@settings(max_examples=4)
@given(
    class_count=st.sampled_from([2, 5, 33]),
    dense_count=st.integers(1, 9),
    batch_size=st.sampled_from([9, 32, 256]),
    weights_class=st.sampled_from([KernelLinearWeights, KernelLinearWeights, BatchedLinearWeights]),
    seed=st.integers(0, 99),
)
def test_batched_run_matches_plain_pytorch(
    context, trials, objective, class_count, dense_count, batch_size, weights_class, seed
):
    batched_trials = [
        trials[name].with_training_options(
            epochs=3, batch_size=batch_size, lr=row_lr * batch_size, encoder_weight=weight
        )
        for name, row_lr, weight in [("ce", 0.1, 0), (objective, 0.02, 2), (objective, 0.06, None)]
    ]
    problem = generate_random_problem(context, class_count, dense_count, seed)
    assert_matches_reference(*problem, batched_trials, weights_class)


class StatefulTerm(torch.nn.Module):
    """A term that has parameters and state, and reads the features."""

    def __init__(self, classes, features):
        super().__init__()
        self.layer = torch.nn.Parameter(torch.zeros(features, classes))
        self.call_count = 0

    def forward(self, batch):
        if self.training:
            self.call_count += 1
        residuals = batch.features @ self.layer - batch.probs
        return batch.cross_entropy / self.call_count + residuals.square().sum(1)


def drop_largest_losses(batch):
    dropped_indices = batch.cross_entropy.topk(int(0.08 * len(batch.targets))).indices
    return batch.cross_entropy.index_fill(0, dropped_indices, 0)


@pytest.mark.parametrize(
    "term",
    [
        StatefulTerm,
        lambda batch: batch.cross_entropy * batch.miss.detach().softmax(0),
        lambda batch: batch.cross_entropy * (1 + batch.rows % 7),
        lambda batch: batch.cross_entropy * batch.epoch / batch.epochs,
        drop_largest_losses,
        losses.row_separable(lambda batch: batch.cross_entropy * batch.features[:, 0].exp()),
    ],
    ids=["module", "softmax over rows", "row indices", "epoch", "top-k", "features"],
)
def test_custom_term_matches_plain_pytorch(context, trials, monkeypatch, term):
    def load_custom_plugin(package, name):
        return term if name == "custom" else load_plugin(package, name)

    monkeypatch.setattr(ensemble, "load_plugin", load_custom_plugin)
    trial = trials["ce"].model_copy(update={"terms": {"custom": {}}})
    problem = generate_random_problem(context, class_count=3, dense_count=4, seed=0)
    assert_matches_reference(*problem, [trial.with_learning_rate(5), trial.with_learning_rate(15)])


def test_run_is_independent_of_other_runs_in_batch(context, trials, monkeypatch):
    all_trials = [
        trial.with_training_options(batch_size=50, lr=lr)
        for trial in trials.values()
        for lr in (5, 15)
    ]
    diverging_trial = trials["ce"].with_training_options(batch_size=50, lr=1e45)
    backend = create_backend(context)
    diverged_output, *batched_outputs = backend.train_runs([diverging_trial, *all_trials])
    assert diverged_output.result is None

    monkeypatch.setattr(batched_linear, "MAX_GROUP_BYTES", 1)
    single_outputs = backend.train_runs(all_trials[1::2])
    for single, batched in zip(single_outputs, batched_outputs[1::2], strict=True):
        assert (single.scores == batched.scores).all()
        assert get_reproducible_fields(single.result) == get_reproducible_fields(batched.result)


def test_merging_identical_features_changes_no_weight(context, trials):
    (output,) = create_backend(context).train_runs([trials["ce"]], keep_models=True)
    inputs = output.model.transform_features(context.features)
    merged_inputs, _ = batched_linear.merge_identical_features(inputs, context.train_rows)
    assert merged_inputs.feature_count < 0.9 * inputs.feature_count
    expected = ReferenceHead(context, inputs, trials["ce"]).weights.detach().numpy()
    np.testing.assert_allclose(output.model.weights, expected, rtol=0, atol=1e-3)


def test_accelerator_step_does_not_synchronize(context, trials):
    """The meta device has no values, so any synchronization raises."""
    context, inputs = generate_random_problem(context, class_count=3, dense_count=4, seed=0)
    weights = BatchedLinearWeights(inputs, [1, 0.5], 3, torch.device("meta"))
    batched_linear.run_sgd(context, [trials["gce"], trials["elr"]], weights)
    assert weights.compute_logits(context.test_rows).is_meta


@given(st.lists(st.text("ab é好,", max_size=14), min_size=4, max_size=8))
def test_tfidf_matches_scikit_learn(texts):
    train_texts = ["ab ba", "ab ba b", *texts[:-2]]
    extractor = TfidfExtractor(min_documents=2, max_feature_count=999)
    counts = count_ngrams(Corpus([*train_texts, "not trained on"], "kim"))
    extractor.load_state(extractor.fit_state(counts, np.arange(len(train_texts)), class_count=2))
    actual = extractor.transform_features(count_ngrams(Corpus(texts, "unicode")))

    options = {
        "min_df": 2,
        "sublinear_tf": True,
        "preprocessor": lambda text: " ".join(TOKENISERS["unicode"](text)),
    }
    vectorizers = (
        TfidfVectorizer(tokenizer=str.split, token_pattern=None, ngram_range=(1, 2), **options),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), **options),
    )
    blocks = [vectorizer.fit(train_texts).transform(texts) for vectorizer in vectorizers]
    expected = 0.7 * sparse.hstack(blocks)
    assert actual.shape == expected.shape
    # The column orders differ, so the rows' inner products are compared.
    expected_products = (expected @ expected.T).toarray()
    assert (actual @ actual.T).toarray() == pytest.approx(expected_products, abs=1e-5)


def test_texts_without_ngrams_train_to_collapsed_run(context, trials):
    features = HeadFeatures(count_ngrams(Corpus([""] * 1200, "unicode")))
    (output,) = create_backend(replace(context, features=features)).train_runs([trials["ce"]])
    assert output.result.is_collapsed


def test_interpreted_ngram_kernels_equal_compiled_ones(monkeypatch):
    corpus = Corpus(["the cat the cat sat", "", "unseen", "a cat sat on the mat ü"], "unicode")

    def compute_tfidf():
        counts = count_ngrams(corpus)
        extractor = TfidfExtractor(1)
        extractor.load_state(extractor.fit_state(counts, np.array([0, 3]), 2))
        matrix = extractor.transform_features(counts)
        return matrix.indptr.tolist(), matrix.indices.tolist(), matrix.data.tolist()

    expected = compute_tfidf()
    monkeypatch.delitem(sys.modules, "numba")
    for kernel in (count_text_ngrams, tfidf.count_documents, tfidf.compute_tfidf):
        monkeypatch.setattr(kernel, "total_size", 0)
        monkeypatch.setattr(kernel, "compiled", None)
    assert compute_tfidf() == expected
