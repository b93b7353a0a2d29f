"""`compare` and `fit_classifier`, end to end."""

import csv
import io
import logging
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from matplotlib.figure import Figure

from pipeline import cli, compare
from pipeline.common.errors import UserError
from pipeline.comparison import config as comparison_config
from pipeline.comparison.config import build_comparison_config
from pipeline.comparison.fit import fit_classifier
from pipeline.comparison.user_data import read_user_data
from pipeline.data import synthetic
from pipeline.experiment import runner
from pipeline.experiment.config_loader import parse_setting
from pipeline.experiment.result_files import read_results
from pipeline.features.encoder.config import EncoderConfig
from pipeline.features.encoder.download import EncoderUnavailableError
from pipeline.features.encoder.revisions import pin_encoder
from pipeline.losses import ensemble
from pipeline.predict import Predictor
from tests.conftest import ROOT
from tests.test_exports import INPUT_DIRECTORY

LABEL_BY_TOPIC = {"food": "<b>", "sport": "=1+1", "travel": "a_b & $x$"}
FRAME = pd.DataFrame(
    [(text, LABEL_BY_TOPIC[topic]) for text, topic, _ in synthetic.generate_corpus(450)],
    columns=["words", "kind"],
)
TWO_FOLDS = ["protocol.folds=2", "protocol.repeats=1", "run.jobs=1"]
NGRAMS = [*TWO_FOLDS, "grid.models=[ngrams]"]
TWO_LOSSES = [*NGRAMS, "grid.objectives=[ce,gce]"]
ONE_EPOCH = [*TWO_LOSSES, "train.epochs=1"]  # for tests that do not depend on the scores


def write_csv(directory, frame=FRAME, name="spam.csv"):
    frame.to_csv(directory / name, index=False)
    return directory / name


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory, tiny_encoder):
    """The output of the default losses and model, on a file whose first nine labels are wrong."""
    directory = tmp_path_factory.mktemp("compare")
    frame = FRAME.copy()
    for row in range(9):
        other_topic = synthetic.TOPICS[row % 3 - 1]
        frame.loc[row, "words"] = " ".join(f"{other_topic}{row + offset}" for offset in range(9))
    path = write_csv(directory, frame)
    compare(path, out=directory / "out", encoder=tiny_encoder, settings=TWO_FOLDS)
    return directory / "out"


@pytest.fixture
def skip_drawing(monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)


def test_report_has_user_sections_and_no_benchmark_text(output_directory):
    report = (output_directory / "reports/README.md").read_text()
    assert re.findall("^## (.*)", report, re.MULTILINE) == [
        "The answer", "Every loss", "Classes", "Confidence", "Label issues", "Data and settings",
    ]  # fmt: skip
    assert "| TF-IDF linear SVM |" in report
    assert "too long for the encoder" in report
    body = report.partition("<details><summary>Param")[0]
    assert not re.search(r"\b(nan|None|paper|SpamAssassin)\b", body)
    page = (output_directory / "reports/index.html").read_text()
    assert re.findall('href="#(.*?)"', page) == re.findall('<h2 id="(.*?)"', page)


def test_labels_are_escaped_in_every_format(output_directory):
    reports = output_directory / "reports"
    assert "| \\<b\\> |" in (reports / "README.md").read_text()
    assert "| a_b \\& \\$x\\$ |" in (reports / "README.md").read_text()
    assert ">&lt;b&gt;</td>" in (reports / "index.html").read_text()
    assert "a\\_b \\& \\$x\\$ &" in (reports / "tables/classes.tex").read_text()
    assert "\n'=1+1," in (reports / "tables/classes.csv").read_text()
    assert ",'=1+1," in (output_directory / "audit.csv").read_text()


def test_audit_ranks_wrong_labels_first(output_directory):
    audit = pd.read_csv(output_directory / "audit.csv")
    assert list(audit) == ["row", "text", "label", "suggested", "doubt", "flagged"]
    assert sorted(audit.row) == list(range(1, 451))
    assert audit.doubt.is_monotonic_decreasing
    mislabelled = audit[audit.row <= 9]
    assert mislabelled.index.max() < 20
    assert mislabelled.flagged.all()
    expected = mislabelled.text.str.extract("^([a-z]+)", expand=False).map(LABEL_BY_TOPIC)
    assert list(mislabelled.suggested.str.lstrip("'")) == list(expected)


def test_new_process_reproduces_calibrated_predictions(output_directory, tmp_path, shell):
    frame = pd.DataFrame(synthetic.generate_corpus(1500), columns=["words", "kind", "role"])
    output = shell(tmp_path, f"lossbench predict {output_directory} {write_csv(tmp_path, frame)}")
    header, *rows = csv.reader(io.StringIO(output))
    probability_columns = [f"p_{name}" for name in sorted(LABEL_BY_TOPIC.values())]
    assert header == ["text", "label", *probability_columns, "row", "out_of_scope", "kind", "role"]
    labels, probabilities = Predictor(output_directory).predict(frame.words)
    assert [row[1].lstrip("'") for row in rows] == labels
    assert np.array([row[2:5] for row in rows], float) == pytest.approx(probabilities, abs=1e-4)
    accuracy = np.mean(frame.kind.map(LABEL_BY_TOPIC) == labels)
    assert accuracy > 0.75
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.05)


def test_empty_and_out_of_vocabulary_texts_get_probabilities(output_directory):
    predictor = Predictor(output_directory)
    _, probabilities = predictor.predict(["", "没见过", None])
    assert probabilities.sum(axis=1) == pytest.approx([1, 1, 1])
    assert predictor.predict([])[0] == []


def test_dataframe_label_type_and_index_are_preserved(tmp_path):
    frame = FRAME.assign(kind=FRAME.kind.factorize()[0] * 10).set_axis(FRAME.index + 1000)
    frame = frame.astype({"kind": "Int64"}).rename(columns={"kind": 0})
    frame.loc[1001, 0] = pd.NA
    comparison = compare(frame[:300], text="words", label=0, test=frame[300:], settings=ONE_EPOCH)
    comparison.model.save(tmp_path)
    for model in (comparison.model, Predictor(tmp_path)):
        labels, _ = model.predict(["food1 food2", "travel1"])
        assert labels == [0, 20]
        assert list(map(type, labels)) == [int, int]
    assert len(comparison.audit) == 299
    assert (comparison.audit.label == frame.loc[comparison.audit.index, 0]).all()
    assert list(comparison.table.objective[-2:]) == ["svm", "majority"]
    assert "<table" in comparison._repr_html_()


@pytest.mark.parametrize("model", ["ngrams", "rand"])
def test_results_are_invariant_to_loss_scale(monkeypatch, model):
    load_plugin = ensemble.load_plugin
    settings = [
        *TWO_FOLDS,
        f"grid.models=[{model}]",
        "grid.objectives=[square]",
        "train.epochs=3",
        "models.rand={network: {filters: 8, embedding: 16}, train: {l2: 0.1}}",
    ]

    def compare_with_scale(factor):
        def load_scaled_plugin(package, name):
            if name == "square":
                return lambda batch: factor * batch.squared_error
            return load_plugin(package, name)

        monkeypatch.setattr(ensemble, "load_plugin", load_scaled_plugin)
        return compare(FRAME, settings=settings)

    unscaled = compare_with_scale(1)
    scaled = compare_with_scale(100)
    pd.testing.assert_frame_equal(unscaled.table, scaled.table)
    _, expected = unscaled.model.predict(FRAME.words)
    assert scaled.model.predict(FRAME.words)[1] == pytest.approx(expected, abs=1e-2)


def test_answer_covers_all_models_and_noise_rates_and_has_runnable_code():
    changes = ["grid.noise=[0,0.3]", "grid.models=[ngrams,linear]", "grid.objectives=[ldam]"]
    lines = compare(FRAME, settings=[*TWO_FOLDS, *changes, "train.epochs=2"]).lines
    conditions = re.findall(r"with the (\w+) model( and 30%)?", " ".join(lines))
    expected = [(model, noise) for model in ("linear", "ngrams") for noise in ("", " and 30%")]
    assert sorted(conditions) == expected
    namespace = {}
    exec("\n".join(line for line in lines if line.startswith(("from ", "loss = "))), namespace)
    assert namespace["loss"](torch.zeros(2, 3), torch.tensor([0, 1])) > np.log(3)


@pytest.mark.parametrize("priors", [[1 / 3] * 3, [0.8, 0.15, 0.05]])
def test_random_labels_give_no_recommendation(priors):
    labels = np.random.default_rng(0).choice(list("abc"), len(FRAME), p=priors)
    settings = [*NGRAMS, "grid.objectives=[ce,weighted_ce]"]
    comparison = compare(FRAME.assign(kind=labels), settings=settings)
    assert comparison.answer.startswith("Nothing was learned, so there is no winner")
    assert "EnsembleLoss" not in comparison.answer
    assert not comparison.audit.flagged.any()


def test_duplicates_with_different_urls_do_not_leak():
    rng = np.random.default_rng(0)
    distinct_rows = []
    for _ in range(300):
        text = " ".join(f"w{number}" for number in rng.integers(900, size=9))
        distinct_rows.append((text, rng.integers(2)))
    rows = [(f"{text} http://t.co/{rng.integers(1e9)}", label) for text, label in distinct_rows * 3]
    table = compare(pd.DataFrame(rows, columns=["text", "label"]), settings=TWO_LOSSES).table
    assert table.score.between(40, 60).all()


def test_never_predicted_class_is_reported():
    settings = [*NGRAMS, "grid.objectives=[ce]", "train.tune=false", "train.lr=1"]
    comparison = compare(INPUT_DIRECTORY / "imbalanced.csv", metric="accuracy", settings=settings)
    assert "'bike' (4 rows) is never predicted." in comparison.answer
    assert "ce (collapsed in 100% of runs)" in repr(comparison)


def test_imbalanced_classes_select_macro_f1():
    comparison = compare(INPUT_DIRECTORY / "imbalanced.csv", settings=ONE_EPOCH)
    assert "Macro-F1 is the metric because" in comparison.answer


def test_six_rows_are_reported_as_too_few():
    settings = ["grid.models=[ngrams]", "run.jobs=1", "protocol.repeats=1", "train.epochs=1"]
    assert compare(FRAME[:6], settings=settings).answer.startswith("There are too few rows to tell")


@pytest.mark.parametrize(
    ("text", "has_multilingual", "expected_models", "notice"),
    [
        ("cafe", True, ["hybrid"], None),
        ("the cafes of the cafe", True, ["hybrid"], None),
        ("cafes", True, ["hybrid", "hybrid_multilingual"], "is tried too"),
        ("cafes", False, ["hybrid"], "Using the English encoder"),
        ("很好吃", True, ["hybrid_multilingual"], "is used"),
        ("很好吃", False, ["ngrams"], "cannot read 99%"),
    ],
)
def test_language_selects_default_models(
    tmp_path, monkeypatch, text, has_multilingual, expected_models, notice
):
    vocabulary = {token: index for index, token in enumerate(["[UNK]", "cafe", "##s", "the", "of"])}
    transformers.BertTokenizer(vocabulary).save_pretrained(tmp_path)
    transformers.BertConfig().save_pretrained(tmp_path)

    def pin_available_encoder(config):
        if "multilingual" in config.name and not has_multilingual:
            raise EncoderUnavailableError("encoder")
        return pin_encoder(EncoderConfig(name=str(tmp_path)))

    monkeypatch.setattr(comparison_config, "pin_encoder", pin_available_encoder)
    config, notices = build_comparison_config("data", [], [text] * 50)
    assert config.grid.models == expected_models
    assert notice in notices[0] if notice else notices == []


def test_unavailable_default_encoder_falls_back_to_ngrams_with_notice(
    tmp_path, monkeypatch, caplog, skip_drawing
):
    def raise_unavailable_error(_):
        raise EncoderUnavailableError("encoder e5: no network")

    monkeypatch.setattr(comparison_config, "pin_encoder", raise_unavailable_error)
    settings = [*TWO_FOLDS, "grid.objectives=[ce]", "train.epochs=1"]
    with caplog.at_level(logging.INFO, "pipeline"):
        comparison = compare(FRAME, out=tmp_path, jobs=2, settings=settings)
    assert set(comparison.table.model) == {"ngrams", "baseline"}
    first_paragraph = (tmp_path / "reports/README.md").read_text().split("\n\n")[2]
    for text in (caplog.messages[0], comparison.answer, first_paragraph):
        assert text.startswith("Using n-grams alone")
    with pytest.raises(UserError, match="holds no saved model"):
        compare(FRAME, encoder=tmp_path)


def test_fit_classifier_prints_nothing_and_writes_no_file(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOSSBENCH_CACHE", str(tmp_path / "cache"))
    written_paths = []

    def record_write(event, arguments):
        if is_recording and event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            written_paths.append(str(arguments[0]))

    data = read_user_data(FRAME, None)
    config, _ = build_comparison_config(data.name, list(map(parse_setting, ONE_EPOCH)))
    is_recording = True
    sys.addaudithook(record_write)  # a hook cannot be removed
    try:
        fitted = fit_classifier(data, config)
    finally:
        is_recording = False
    assert fitted.predictor.predict(["food1 food2"])[0] == [LABEL_BY_TOPIC["food"]]
    assert capfd.readouterr().out == ""
    assert not list(tmp_path.iterdir())
    assert [path for path in written_paths if "__pycache__" not in path] == []


def test_interrupted_compare_resumes_from_run_store(tmp_path, monkeypatch, skip_drawing):
    expected = compare(FRAME, settings=ONE_EPOCH)
    tune_experiments = runner.tune_experiments
    started_folds = []

    def interrupt_second_call(context, experiments):
        started_folds.append(context.run_index)
        if len(started_folds) == 2:
            raise KeyboardInterrupt
        return tune_experiments(context, experiments)

    monkeypatch.setattr(runner, "tune_experiments", interrupt_second_call)
    directory = tmp_path / "out"
    with pytest.raises(KeyboardInterrupt):
        compare(FRAME, out=directory, settings=ONE_EPOCH)
    stored_runs = [run for path in directory.glob(".runs/*/*") for run in read_results(path)[1]]
    assert [run.run for run in stored_runs] == [0, 0]  # the first fold of both losses
    assert not (directory / "model.safetensors").exists()

    resumed = compare(FRAME, out=directory, settings=ONE_EPOCH)
    assert started_folds == [0, 1, 1]
    pd.testing.assert_frame_equal(resumed.table, expected.table)
    pd.testing.assert_frame_equal(resumed.audit, expected.audit)


def test_rerun_trains_only_missing_corrupted_or_changed_runs(
    output_directory, tmp_path, monkeypatch, tiny_encoder
):
    def raise_with_experiments(context, experiments):
        raise InterruptedError(*experiments)

    directory = shutil.copytree(output_directory, tmp_path / "out")
    monkeypatch.setattr(runner, "tune_experiments", raise_with_experiments)
    result_paths = (directory / f"results/spam-hybrid-{name}.json" for name in ("ce", "gce"))
    corrupted_path, missing_path = (
        directory / f".runs/{read_results(path)[0]['inputs']}/0.0-0.json" for path in result_paths
    )
    corrupted_path.write_text('[\n{"format": 2, "gr')
    missing_path.unlink()
    original_path = output_directory.parent / "spam.csv"
    for path, objective in ((original_path, "ce"), (write_csv(tmp_path), "encoder_weight_1.0")):
        with pytest.raises(InterruptedError) as raised:
            compare(path, out=directory, encoder=tiny_encoder, settings=TWO_FOLDS)
        assert raised.value.args[0].objective == objective
        assert objective != "ce" or [e.objective for e in raised.value.args] == ["ce", "gce"]


@pytest.mark.parametrize(
    ("frame", "setting", "message"),
    [
        (FRAME, "grid.objectives=[absent]", "absent"),
        (FRAME[:6], "protocol.folds=50", "too few"),
        (FRAME, "train.optimiser=adam", "linear heads require"),
    ],
    ids=["config", "splits", "plan"],
)
@pytest.mark.parametrize("name", ["out", "parent/out"])
def test_failure_before_training_leaves_no_new_directory(tmp_path, name, frame, setting, message):
    with pytest.raises(UserError, match=message):
        compare(frame, out=tmp_path / name, settings=[*ONE_EPOCH, setting])
    assert not list(tmp_path.iterdir())


def test_concurrent_compare_into_same_directory_is_rejected(tmp_path, monkeypatch):
    directory = tmp_path / "out"
    directory.mkdir()

    def run_second_compare(*_):
        compare(write_csv(tmp_path, name="other.csv"), out=directory, settings=ONE_EPOCH)

    monkeypatch.setattr(runner.ExperimentRunner, "train_experiments", run_second_compare)
    with pytest.raises(UserError, match="another `compare` or `review` is writing"):
        compare(FRAME, out=directory, settings=ONE_EPOCH)
    assert not list(directory.rglob("other*"))


def test_directory_without_manifest_is_rejected_and_unchanged(tmp_path):
    with pytest.raises(UserError, match="was not made by"):
        compare(write_csv(tmp_path), out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["spam.csv"]


def test_user_error_is_one_line_and_writes_nothing(tmp_path, shell):
    stderr = shell(tmp_path, "lossbench compare absent.csv --out out", 1)
    assert stderr == "error: absent.csv: no such file\n"
    assert not (tmp_path / "out").exists()


def test_label_outside_terminal_encoding_is_escaped(tmp_path, monkeypatch):
    frame = pd.concat([FRAME, pd.DataFrame([["rare", "好"]], columns=FRAME.columns)])
    write_csv(tmp_path, frame)
    command = "lossbench compare spam.csv --out out -S vectors.source=absent"
    stdout = io.BytesIO()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [*command.split(), "-S", "grid.models=[static]"])
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(stdout, "ascii", write_through=True))
    with pytest.raises(SystemExit, match=r"^error: vectors\.source: no file absent"):
        cli.main()
    assert b"\\u597d" in stdout.getvalue()


def test_cli_module_imports_no_slow_library():
    code = "import sys, pipeline.cli; print({'torch', 'numpy', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"


def test_output_has_no_data_directory(output_directory):
    assert not (output_directory / "data").exists()


def test_input_file_is_never_overwritten(output_directory):
    audit_path = output_directory / "audit.csv"
    expected = audit_path.read_bytes()
    with pytest.raises(UserError, match="would be overwritten"):
        compare(audit_path, out=output_directory)
    assert audit_path.read_bytes() == expected


def test_duplicates_in_small_test_file_count_once():
    """The duplicates are under 1% of all rows, because the training file is large."""
    rows = [row[:2] for row in synthetic.generate_corpus(1500)]
    frame = pd.DataFrame(rows, columns=["text", "label"])
    settings = [*ONE_EPOCH, "grid.objectives=[ce]", "protocol.seeds=2"]
    comparison = compare(frame[5:], test=pd.concat([frame[:5]] * 2), settings=settings)
    assert "5 distinct texts" in comparison.answer
