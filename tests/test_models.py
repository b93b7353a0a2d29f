"""The contract of every model. A new file in pipeline/models is tested without being listed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from scipy.special import softmax

from pipeline.data.corpus import Corpus
from pipeline.experiment.plan import load_presets
from pipeline.inference.model import Model, get_model_class, parse_model_config
from pipeline.inference.saved_model import SavedModel
from pipeline.predict import Predictor
from pipeline.training.context import RunContext
from pipeline.training.run_result import RunResult
from tests.conftest import (
    get_reproducible_fields,
    load_first_context,
    prepare_workspace,
    train_run,
    train_run_and_model,
)

SETTINGS = "train.epochs=4", "train.batch_size=32", "train.l2=0", "grid.objectives=[ce]"
MIN_LEARNING_RATE = 0.005
TEXT_MODELS = [
    name
    for name, preset in load_presets().items()
    if get_model_class(preset["network"]).row_unit == "text"
]


class TrainedModel(NamedTuple):
    context: RunContext
    texts: Sequence[str]
    run: RunResult
    model: Model

    def compute_scores(self, texts):
        network = parse_model_config(self.context.experiment.network)
        corpus = Corpus(texts, self.context.dataset.metadata.tokeniser, embedding_cache=None)
        return self.model.compute_scores(self.model.featurise(network, corpus))


@pytest.fixture(scope="module", params=TEXT_MODELS)
def trained(request, tmp_path_factory, tiny_encoder):
    learning_rate = max(MIN_LEARNING_RATE, load_presets()[request.param]["train"]["lr"])
    workspace = prepare_workspace(
        tmp_path_factory.mktemp("model"),
        *SETTINGS,
        f"grid.models=[{request.param}]",
        f"encoder.name={tiny_encoder}",
        f"train.lr={learning_rate}",
    )
    context = load_first_context(workspace)
    _, corpus = workspace.load_dataset("grid", "demo_split")
    return TrainedModel(context, corpus.texts, *train_run_and_model(context))


def test_model_learns_and_predicts_every_test_row(trained):
    run = trained.run
    assert run.rows.tolist() == list(range(1, 301))  # not a multiple of the batch size
    assert (run.labels == trained.context.dataset.targets[run.rows - 1]).all()
    assert np.mean(run.predictions == run.labels) > 0.6


def test_run_is_deterministic_and_independent_of_test_targets(trained):
    context = trained.context
    targets = context.dataset.targets.copy()
    targets[context.test_rows] = np.roll(targets[context.test_rows], 1)
    second_run = train_run(replace(context, dataset=replace(context.dataset, targets=targets)))
    expected = get_reproducible_fields(trained.run)
    actual = get_reproducible_fields(second_run)
    assert {key for key in expected if actual[key] != expected[key]} <= {"test", "labels"}


def test_scores_are_independent_of_other_texts_in_batch(trained):
    short_texts = ["", "food1", "never seen 没见过", "sport1 sport2 travel3"]
    long_text = " ".join(trained.texts[:20])
    batch_scores = trained.compute_scores([*short_texts, long_text])
    assert np.isfinite(batch_scores).all()
    for text, expected in zip(short_texts, batch_scores[:-1], strict=True):
        (actual,) = trained.compute_scores([text])
        np.testing.assert_allclose(actual, expected, atol=0.02, rtol=0.01)


def test_saved_model_gives_same_predictions(trained, tmp_path):
    arrays, model_metadata = trained.model.saved()
    metadata = trained.context.dataset.metadata.model_dump(include={"tokeniser", "classes"})
    metadata |= model_metadata | {"network": trained.context.experiment.network, "text_column": 1}
    Predictor.from_saved_model(SavedModel(arrays, metadata)).save(tmp_path)
    test_texts = trained.texts[:300]
    labels, probabilities = Predictor(tmp_path).predict(test_texts)
    assert labels == [metadata["classes"][index] for index in trained.run.predictions]
    expected = softmax(trained.compute_scores(test_texts), axis=1)
    assert probabilities == pytest.approx(expected, abs=1e-3)
