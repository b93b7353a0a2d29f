"""Sequential training: epoch selection, random streams, divergence and the search."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from pipeline.common.errors import UserError
from pipeline.data.token_sequences import UNKNOWN_TOKEN_ID, TokenSequences
from pipeline.experiment.result_files import read_results
from pipeline.models.parts.words import TokenizedCorpus
from pipeline.stages import train
from pipeline.training import classifier
from pipeline.training.backends import sequential
from tests.conftest import (
    create_trainer,
    get_reproducible_fields,
    load_first_context,
    needs_mirror,
    prepare_workspace,
    train_run,
    train_run_and_model,
)
from tests.test_statistics import ORACLES


@pytest.fixture(scope="module")
def default_context(tmp_path_factory):
    return load_first_context(prepare_workspace(tmp_path_factory.mktemp("training")))


def replace_targets(context, targets):
    return replace(context, dataset=replace(context.dataset, targets=targets))


def train_experiment(workspace, name):
    """Run the train stage of the experiment `name`, and return the runs of its result file."""
    train.run_stage(workspace, name)
    _, runs = read_results(workspace.root / f"results/{name}.json")
    return runs


@pytest.mark.parametrize("metric", ["macro_f1", "balanced_accuracy"])
def test_configured_metric_selects_epoch(tmp_path, metric):
    changes = f"protocol.metric={metric}", "train.epochs=8", "train.lr=0.03", "grid.models=[linear]"
    context = load_first_context(prepare_workspace(tmp_path, *changes))
    targets = context.dataset.targets
    imbalanced_targets = np.where(np.arange(1200) % 4 > 0, targets.clip(max=1), targets)
    context = replace_targets(context, imbalanced_targets)
    run, model = train_run_and_model(context)
    validation_targets = imbalanced_targets[context.validation_rows]
    predictions = model.compute_scores(context.features, context.validation_rows).argmax(axis=1)
    expected_score = 100 * ORACLES[metric](validation_targets, predictions)
    accuracy = 100 * np.mean(validation_targets == predictions)
    assert max(run.dev) == pytest.approx(expected_score, abs=1e-3)
    assert max(run.dev) != pytest.approx(accuracy, abs=1)


def test_adaptive_run_is_independent_of_test_targets(tmp_path):
    workspace = prepare_workspace(tmp_path, "grid.objectives=[adaptive]", "train.epochs=6")
    context = load_first_context(workspace)
    targets = context.dataset.targets.copy()
    targets[context.test_rows] = np.random.default_rng(0).permutation(targets[context.test_rows])
    original = get_reproducible_fields(train_run(context))
    shuffled = get_reproducible_fields(train_run(replace_targets(context, targets)))
    assert {key for key in original if original[key] != shuffled[key]} == {"test", "labels"}


def test_objectives_share_random_streams(tmp_path):
    workspace = prepare_workspace(tmp_path, "grid.models=[rand]", "grid.noise=[0.3]")
    ce = create_trainer(load_first_context(workspace, "demo_split-rand-ce"))
    ensemble = create_trainer(load_first_context(workspace, "demo_split-rand-ensemble"))
    assert (ce.context.targets == ensemble.context.targets).all()
    assert (ce.context.targets != ce.context.dataset.targets).sum() == 270
    assert all(map(torch.equal, ce.model.parameters(), ensemble.model.parameters(), strict=True))
    ce.train_epoch()
    ensemble.train_epoch()
    assert ce.order_rng.random() == ensemble.order_rng.random()
    assert ce.model.dropout_rng.random() == ensemble.model.dropout_rng.random()
    assert (replace(ce.context, run_index=1).targets != ce.context.targets).any()


def test_datasets_have_independent_random_streams(tmp_path):
    workspace = prepare_workspace(tmp_path, "grid.datasets=[demo,demo_split]", "grid.models=[rand]")
    first = create_trainer(load_first_context(workspace, "demo-rand-ensemble"))
    second = create_trainer(load_first_context(workspace, "demo_split-rand-ensemble"))
    assert not torch.allclose(first.loss.shares(), second.loss.shares())


def test_diverging_run_gives_error_with_experiment_name(tmp_path):
    changes = "grid.objectives=[ensemble]", "train.optimiser=sgd", "train.lr=1", "run.jobs=1"
    workspace = prepare_workspace(tmp_path, *changes)
    with pytest.raises(UserError, match="demo_split-rand-ensemble diverged"):
        train.run_stage(workspace, "demo_split-rand-ensemble")
    assert not (tmp_path / "results/demo_split-rand-ensemble.json").exists()


def test_user_dataset_vocabulary_has_only_training_words(default_context):
    train_rows = set(default_context.train_rows)
    metadata = default_context.dataset.metadata.model_copy(update={"is_user_dataset": True})
    texts = TokenSequences.from_token_ids(
        [1, 2 if row in train_rows else 3] for row in range(metadata.row_count)
    )
    dataset = replace(default_context.dataset, metadata=metadata)
    features = TokenizedCorpus(texts, ["a", "b", "c"])
    _, model = train_run_and_model(replace(default_context, dataset=dataset, features=features))
    assert model.words == ["a", "b"]
    assert not model.table[UNKNOWN_TOKEN_ID].any()


def test_scoring_uses_bounded_chunks_with_same_result(default_context):
    trainer = create_trainer(default_context)
    rows = np.arange(5 * classifier.MAX_CHUNK_ROWS) % 1200
    chunks = [scores for _, scores in trainer.model.generate_score_chunks(trainer.batcher, rows)]
    assert max(map(len, chunks)) <= classifier.MAX_CHUNK_ROWS + 1
    _, last_row_scores = next(trainer.model.generate_score_chunks(trainer.batcher, rows[-1:]))
    torch.testing.assert_close(chunks[-1][-1:], last_row_scores)


def test_early_stopping_restores_weights_of_best_epoch(tmp_path):
    workspace = prepare_workspace(tmp_path, "train.epochs=60", "train.patience=2", "train.lr=0.03")
    context = load_first_context(workspace)
    run, model = train_run_and_model(context)
    assert len(run.dev) == run.best_epoch + 2 == np.argmax(run.dev) + 3
    scores = model.compute_scores(context.features, context.test_rows)
    assert (scores.argmax(axis=1) == run.predictions).all()
    assert (run.predictions != run.predictions_last).any()
    last_accuracy = 100 * np.mean(run.predictions_last == run.labels)
    assert run.test[-1] == pytest.approx(last_accuracy, abs=1e-3)


def test_search_selects_trial_with_best_validation_score(tmp_path):
    search = "search=[{lr_factor: 1e-6}, {lr_factor: 10}, {lr_factor: 1e-5}]"
    workspace = prepare_workspace(tmp_path, search, "run.jobs=1", "grid.noise=[0, 0.1]")
    runs = train_experiment(workspace, "demo_split-static-ce")
    assert [(run.noise, run.run) for run in runs] == [(0, 0), (0, 1), (0.1, 0), (0.1, 1)]
    assert {run.trial for run in runs} == {1}


def test_every_fold_has_separate_search(tmp_path, monkeypatch):
    original_train_run = sequential.train_run

    def train_with_fake_validation_score(context, trial, keep_model):
        """Score 100 for the trial whose index is the fold's, and 0 for the other."""
        output = original_train_run(context, trial, keep_model)
        is_best = trial == context.experiment.trials[context.run_index]
        output.result.dev[:] = [100.0 if is_best else 0.0]
        return output

    monkeypatch.setattr(sequential, "train_run", train_with_fake_validation_score)
    search = "search=[{lr_factor: 1}, {lr_factor: 2}]"
    changes = "run.jobs=1", "grid.datasets=[demo]", "train.epochs=1"
    workspace = prepare_workspace(tmp_path, search, *changes)
    assert [run.trial for run in train_experiment(workspace, "demo-rand-ce")] == [0, 1]


@needs_mirror
@pytest.mark.filterwarnings("ignore:lbfgs")
def test_20news_accuracy_matches_logistic_regression(tmp_path):
    workspace = prepare_workspace(tmp_path, "grid.datasets=[]", "linear.datasets=[20news]", base=())
    context = load_first_context(workspace)
    (output,) = sequential.SequentialBackend(context).train_runs(
        context.experiment.trials, keep_models=True
    )
    bags = output.model.map_to_vocabulary(context.features)
    counts = sparse.csr_matrix((bags.counts, bags.tokens, bags.offsets))
    reference = LogisticRegression(max_iter=40)
    with threadpool_limits(1):  # BLAS threads slow each other when tests run in parallel
        reference.fit(counts[context.train_rows], context.targets[context.train_rows])
    run = output.result
    reference_accuracy = reference.score(counts[context.test_rows], run.labels)
    assert np.mean(run.predictions == run.labels) >= max(0.805, reference_accuracy - 0.02)
