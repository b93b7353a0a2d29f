"""Scope, abstention, `evaluate`, `export` and `TextClassifier`."""

import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta
from sklearn import metrics
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from pipeline import TextClassifier, compare, evaluate
from pipeline.common.errors import UserError
from pipeline.data import synthetic
from pipeline.features import embeddings
from pipeline.inference.abstention import PrecisionCurve
from pipeline.predict import Predictor
from tests.test_formats import FORMAT_1
from tests.test_predict import invoke_cli, run_predict

ONE_LOSS = ["protocol.folds=2", "protocol.repeats=1", "run.jobs=1", "grid.objectives=[ce]"]
NGRAMS = [*ONE_LOSS, "grid.models=[ngrams]"]
FRAME = pd.DataFrame(synthetic.generate_corpus(2100), columns=["body", "topic", "role"])[
    ["body", "topic"]
]
TRAIN_FRAME, NEW_FRAME = FRAME[:900], FRAME[900:]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("deployment")
    NEW_FRAME.assign(note="x").to_csv(directory / "new.csv", index=False)
    compare(TRAIN_FRAME, out=directory / "out", settings=NGRAMS)
    return directory


def use_vectors(monkeypatch, compute_vector):
    """Replace the encoder by a function of the text."""

    def encode_texts(_, corpus):
        return np.array(list(map(compute_vector, corpus.texts)), np.float32), []

    monkeypatch.setattr(embeddings, "encode_texts", encode_texts)


def count_topic_words(text):
    return [*(text.count(topic) for topic in synthetic.TOPICS), 9 * text.count("xylophone")]


def test_class_means_mark_texts_from_another_domain(monkeypatch, tiny_encoder):
    use_vectors(monkeypatch, count_topic_words)
    settings = [*ONE_LOSS, "train.encoder_weight=1"]
    model = compare(TRAIN_FRAME, encoder=tiny_encoder, settings=settings).model
    assert 0.01 < model.predict_details(NEW_FRAME.body).out_of_scope.mean() < 0.07
    assert model.predict_details(NEW_FRAME.body + " xylophone xylophone").out_of_scope.mean() > 0.95


def test_useless_encoder_gets_weight_zero_and_is_not_needed(monkeypatch, tiny_encoder):
    def draw_noise(text):
        return np.random.default_rng(list(text.encode())).normal(size=6)

    use_vectors(monkeypatch, draw_noise)
    frame = TRAIN_FRAME[:240]
    comparison = compare(
        frame,
        encoder=tiny_encoder,
        settings=[*ONE_LOSS, "protocol.dev_parts=2", "protocol.repeats=3"],
    )
    assert "its usual weight" in comparison.answer or "n-grams alone" in comparison.answer
    assert "has 2 times" not in comparison.answer
    model = compare(
        frame, encoder=tiny_encoder, settings=[*ONE_LOSS, "train.encoder_weight=0"]
    ).model
    monkeypatch.setattr(embeddings, "encode_texts", None)
    expected = compare(frame, settings=NGRAMS).model.predict(NEW_FRAME.body)
    assert np.mean(np.array(model.predict(NEW_FRAME.body)[0]) == expected[0]) > 0.99


def test_predict_marks_unfamiliar_and_blank_texts(directory, tmp_path):
    (tmp_path / "x.csv").write_text("body,id\nfood1 food2 food3 food4,1\nqqq zzz,2\n,3\n")
    rows = run_predict(tmp_path / "x.csv", model=directory / "out")
    assert [row["out_of_scope"] for row in rows] == ["False", "True", "True"]
    run_predict(tmp_path / "x.csv", "--output", tmp_path / "x.parquet", model=directory / "out")
    assert pd.read_parquet(tmp_path / "x.parquet").out_of_scope.dtype == bool


def test_precision_curve_matches_manual_computation():
    confidence = np.array([0.9] * 8 + [0.6] * 2 + [0.99])
    curve = PrecisionCurve.fit(confidence, np.array([1.0] * 9 + [0, 0]), np.arange(11) < 10)
    assert curve.thresholds == [0.9, 0.6]
    assert curve.coverages == pytest.approx([8 / 11, 10 / 11], abs=1e-5)
    assert curve.precisions == [1, 0.9]
    assert curve.lower_bounds == pytest.approx([1 - 1.645 / 8, 0.9 - 0.1645 * 1.9**0.5], abs=1e-5)
    assert (curve.find_point(0.6), curve.find_point(0.7)) == (1, 0)
    with pytest.raises(UserError, match=r"no threshold ensures more than 0\.794"):
        curve.find_point(0.9)
    with pytest.raises(UserError, match="between 0 and 1"):
        curve.find_point(95)


def test_few_verified_rows_ensure_no_high_precision():
    rows = np.linspace(0.5, 1, 300), np.ones(300), np.ones(300, bool)
    assert max(PrecisionCurve.fit(*rows).lower_bounds) > 0.99
    assert max(PrecisionCurve.fit(*rows, error_weight=15).lower_bounds) == pytest.approx(
        1 - 1.645 / 20
    )


def test_min_precision_holds_on_new_rows(directory):
    model = directory / "out"
    assert evaluate(model, NEW_FRAME).scores["accuracy"].mean < 93
    labels = pd.DataFrame(
        run_predict(directory / "new.csv", "--min-precision", 0.95, model=model)
    ).label
    is_labelled = (labels != "").to_numpy()
    assert 0.3 < is_labelled.mean() < 0.95
    assert (
        np.mean((labels == NEW_FRAME.topic.to_numpy())[is_labelled]) > 0.94
    )  # within sampling error
    with pytest.raises(UserError, match="run `compare` again"):
        Predictor(FORMAT_1).predict(["a"], min_precision=0.9)


def test_evaluation_matches_scikit_learn(directory):
    values = json.loads(
        invoke_cli("evaluate", directory / "out", directory / "new.csv", "--json").stdout
    )
    labels, _ = Predictor(directory / "out").predict(NEW_FRAME.body)
    assert values["accuracy"] == pytest.approx(
        100 * metrics.accuracy_score(NEW_FRAME.topic, labels), abs=0.01
    )
    assert values["macro_f1"] == pytest.approx(
        100 * metrics.f1_score(NEW_FRAME.topic, labels, average="macro"), abs=0.01
    )
    expected = metrics.classification_report(NEW_FRAME.topic, labels, output_dict=True)["food"]
    food = values["classes"]["food"]
    assert [food["precision"], food["recall"], food["f1"]] == pytest.approx(
        [100 * expected[key] for key in ("precision", "recall", "f1-score")], abs=0.01
    )
    right_count = expected["recall"] * expected["support"]
    assert food["recall_low"] == pytest.approx(
        100 * beta.ppf(0.025, right_count + 0.5, expected["support"] - right_count + 0.5), abs=0.01
    )
    assert values["estimate_held"] is True


def test_evaluation_reports_broken_estimate_and_unknown_labels(directory):
    frame = NEW_FRAME.rename(columns={"body": "text", "topic": "label"})
    evaluation = evaluate(
        directory / "out", frame.replace({"label": {"food": "meals", "sport": "SPORT"}})
    )
    assert "The estimate did not hold" in repr(evaluation)
    assert "no class of the model, and count as errors: 'meals'" in evaluation.notes[-1]
    assert evaluation.classes.recall["meals"] == 0
    assert evaluation.classes.recall["sport"] > 80
    assert "cannot be tested" in repr(evaluate(FORMAT_1, frame[:50]))
    assert json.dumps(evaluate(directory / "out", frame[:1]).to_dict(), allow_nan=False)
    with pytest.raises(UserError, match="shares no label with the model"):
        evaluate(directory / "out", frame.assign(label="other"))


def test_moved_export_predicts_without_original_encoder(tmp_path, tiny_encoder):
    encoder = shutil.copytree(tiny_encoder, tmp_path / "e5-small")  # the name implies a prefix
    settings = [*ONE_LOSS, "grid.models=[encoder]", "train.epochs=1"]
    model = compare(TRAIN_FRAME[:150], encoder=encoder, settings=settings).model
    expected = model.predict_details(NEW_FRAME.body[:50])
    model.save(tmp_path / "out")
    invoke_cli("export", tmp_path / "out", tmp_path / "first")
    with pytest.raises(UserError, match="exists and is not empty"):
        invoke_cli("export", tmp_path / "out", tmp_path / "first")
    shutil.rmtree(encoder)
    actual = Predictor((tmp_path / "first").rename(tmp_path / "moved")).predict_details(
        NEW_FRAME.body[:50]
    )
    assert actual.labels == expected.labels
    assert (actual.probabilities == expected.probabilities).all()
    assert (actual.out_of_scope == expected.out_of_scope).all()
    assert str(tmp_path).encode() not in (tmp_path / "moved/model.safetensors").read_bytes()


def test_estimator_follows_scikit_learn_conventions():
    estimator = TextClassifier(settings=NGRAMS)
    with pytest.raises(NotFittedError):
        estimator.predict(["a"])
    labels = TRAIN_FRAME.topic.map({"food": "b", "sport": "B", "travel": "a"})[:300]
    texts = TRAIN_FRAME.body[:300]
    assert clone(estimator).get_params() == estimator.get_params()
    pipeline = make_pipeline(FunctionTransformer(lambda frame: frame[["body"]]), estimator)
    assert cross_val_score(pipeline, texts.to_frame(), labels, cv=2).min() > 0.6

    restored = pickle.loads(
        pickle.dumps(estimator.fit(list(texts), labels, groups=np.arange(300) // 5))
    )
    assert restored.classes_.tolist() == ["B", "a", "b"]
    assert restored.predict(["food1 food2 food3", "sport1 sport2 sport3"]).tolist() == ["b", "B"]
    assert restored.predict_proba([None, "food1"]).sum(axis=1) == pytest.approx(1)
    with pytest.raises(ValueError, match="at least 2 classes"):
        estimator.fit(texts, np.ones(300))


def test_estimator_writes_no_file_and_prints_nothing(tmp_path, monkeypatch, tiny_encoder, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOSSBENCH_CACHE", str(tmp_path / "cache"))
    estimator = TextClassifier(encoder=tiny_encoder, settings=[*ONE_LOSS, "train.epochs=1"])
    assert estimator.fit(TRAIN_FRAME.body[:90], np.arange(90) % 3 * 10).predict(["food1"])[0] in (
        0,
        10,
        20,
    )
    assert list(tmp_path.iterdir()) == []
    assert capfd.readouterr() == ("", "")
