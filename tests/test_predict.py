"""`lossbench predict` and `Predictor`."""

import csv
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

from pipeline import compare
from pipeline.cli import app
from pipeline.common import storage
from pipeline.common.errors import UserError
from pipeline.data.synthetic import generate_corpus
from pipeline.inference.saved_model import MODEL_FILE
from pipeline.predict import Predictor
from tests.conftest import MIRROR, ROOT, needs_mirror
from tests.test_estimates import SETTINGS
from tests.test_exports import INPUT_DIRECTORY
from tests.test_files import format_delimited
from tests.test_formats import FORMAT_1

EDGE_CASE_TEXTS = ["=1+1", "  sport1 ", "a\rb", 'say "food2"\n', "-", "日本語", "NA"]
PREDICTION_SCRIPTS = {
    "import": "import pipeline.predict",
    "library": """from pipeline.predict import Predictor
assert Predictor(sys.argv[1]).predict(["food1 food2"])[0] == ["food"]""",
    "command": """from pipeline.cli import app
app(["predict", *sys.argv[1:]], standalone_mode=False)""",
}


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def run_predict(*arguments, model=FORMAT_1):
    """Run `lossbench predict`, and return the CSV rows on its standard output."""
    result = invoke_cli("predict", model, *arguments)
    return list(csv.DictReader(io.StringIO(result.stdout_bytes.decode(), newline="")))


@pytest.fixture(scope="module")
def ngrams_model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ngrams")
    frame = pd.DataFrame([row[:2] for row in generate_corpus(150)], columns=["text", "label"])
    settings = [*SETTINGS, "protocol.folds=2", "train.epochs=2"]
    compare(frame, settings=settings).model.save(directory)
    return directory


@pytest.mark.parametrize("usage", PREDICTION_SCRIPTS)
def test_prediction_imports_no_torch_dvc_or_training_module(ngrams_model_directory, usage):
    script = f"import sys\n{PREDICTION_SCRIPTS[usage]}\nprint(*sys.modules)"
    arguments = ngrams_model_directory, INPUT_DIRECTORY / "to_predict.csv"
    command = [sys.executable, "-c", script, *arguments]
    *csv_lines, last_line = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    assert len(csv_lines) == (4 if usage == "command" else 0)
    modules = set(last_line.split())  # a loaded module's parent packages are loaded too
    assert "pipeline.predict" in modules
    assert not modules & {"torch", "dvc", "pipeline.training"}


def test_output_has_row_numbers_and_input_columns():
    rows = run_predict(INPUT_DIRECTORY / "to_predict.csv")
    assert list(rows[0]) == [
        "text",
        "label",
        "p_food",
        "p_sport",
        "p_travel",
        "row",
        "out_of_scope",
        "id",
    ]
    assert [(row["row"], row["id"]) for row in rows] == [("1", "101"), ("3", "102"), ("4", "103")]


def test_txt_file_has_one_text_per_line():
    texts = [row["text"] for row in run_predict(INPUT_DIRECTORY / "one_per_line.txt")]
    assert texts == ["Great phone; review; five stars", "bad film", "fine"]


def test_conflicting_columns_are_renamed_and_formulas_escaped(tmp_path):
    file = tmp_path / "a.csv"
    file.write_text("Title\n\nText,Label,row,=x,\nfood1,old,7,@y,\n")
    (row,) = run_predict(file)
    assert list(row.items())[5:] == [
        ("row", "1"), ("out_of_scope", "False"), ("input_Label", "old"), ("input_row", "7"),
        ("'=x", "'@y"),
    ]  # fmt: skip


@pytest.mark.parametrize("name", ["out.jsonl", "out.parquet"])
def test_jsonl_and_parquet_output_preserve_texts(tmp_path, name):
    input_rows = [("id", "text"), *(("007", text) for text in EDGE_CASE_TEXTS)]
    file = tmp_path / "a.csv"
    file.write_bytes(format_delimited(input_rows, end="\r\n").encode())
    output_path = tmp_path / name
    assert run_predict(file, "--output", output_path) == []
    if name.endswith("parquet"):
        rows = pd.read_parquet(output_path).to_dict("records")
    else:
        rows = list(map(json.loads, output_path.read_bytes().splitlines()))
    assert [row["text"] for row in rows] == EDGE_CASE_TEXTS
    assert [row["label"] for row in rows] == Predictor(FORMAT_1).predict(EDGE_CASE_TEXTS)[0]
    assert (rows[-1]["row"], rows[-1]["id"]) == (7, "007")
    assert len(run_predict(file)) == len(EDGE_CASE_TEXTS)


def test_parquet_column_types_are_preserved(tmp_path):
    frame = pd.DataFrame({"id": [5, 6], "text": ["food1", "sport1"], "price": [0.5, None]})
    frame.to_parquet(tmp_path / "a.parquet")
    run_predict(tmp_path / "a.parquet", "--output", tmp_path / "b.parquet")
    assert pd.read_parquet(tmp_path / "b.parquet")[list(frame)].equals(frame)


def test_failure_preserves_input_and_previous_output(tmp_path):
    file = tmp_path / "a.csv"
    file.write_text("id,text\n" + "1,food1\n" * 2000 + "2,a,b\n")
    output_path = tmp_path / "out.csv"
    output_path.write_text("previous")
    for target, message in ((output_path, "line 2002"), (file, "is the input file")):
        with pytest.raises(UserError, match=message):
            run_predict(file, "--output", target)
    assert output_path.read_text() == "previous"
    assert sorted(tmp_path.iterdir()) == [file, output_path]


def test_model_with_flipped_bit_is_rejected(tmp_path):
    path = tmp_path / MODEL_FILE
    storage.write_arrays(path, *storage.read_arrays(FORMAT_1 / MODEL_FILE))
    content = path.read_bytes()
    for offset in np.random.default_rng(0).integers(len(content), size=50):
        corrupted = bytearray(content)
        corrupted[offset] ^= 4
        path.write_bytes(corrupted)
        with pytest.raises(UserError, match="damaged"):
            Predictor(tmp_path)


def test_corrupted_model_without_checksum_is_rejected(tmp_path):
    content = (FORMAT_1 / MODEL_FILE).read_bytes()
    for corrupted in (content[:-9], content[:2000] + b"\xff" * 16 + content[2016:]):
        (tmp_path / MODEL_FILE).write_bytes(corrupted)
        with pytest.raises(UserError, match="damaged"):
            Predictor(tmp_path)


@pytest.mark.parametrize("model", ["ngrams", "hybrid", "linear"])
def test_blank_text_has_no_label_and_unseen_text_has_priors(tmp_path, tiny_encoder, model):
    frame = pd.read_csv(INPUT_DIRECTORY / "three_topics.csv")
    frame = frame.drop(frame.index[frame.label != "delivery"][:20])
    settings = [*SETTINGS, f"grid.models=[{model}]", "protocol.folds=2", "train.epochs=8"]
    compare(frame, encoder=tiny_encoder, settings=settings).model.save(tmp_path)
    rows = run_predict(INPUT_DIRECTORY / "blank_texts.csv", model=tmp_path)
    assert [row["label"] for row in rows[:3]] == ["billing", "", ""]
    probabilities = [float(rows[3][f"p_{name}"]) for name in ("account", "billing", "delivery")]
    tolerance = 0.1 if model == "hybrid" else 1e-5
    assert probabilities == pytest.approx([2 / 7, 2 / 7, 3 / 7], abs=tolerance)
    texts = [None, np.nan, pd.NA, "\u200b\t", "refund"]
    assert Predictor(tmp_path).predict(texts)[0][:4] == [None] * 4


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
def test_numeric_label_of_blank_text_is_null(tmp_path, name):
    arrays, metadata = storage.read_arrays(FORMAT_1 / MODEL_FILE)
    storage.write_arrays(tmp_path / MODEL_FILE, arrays, metadata | {"classes": [1, 2, 3]})
    path = tmp_path / name
    run_predict(INPUT_DIRECTORY / "blank_texts.csv", "--output", path, model=tmp_path)
    if name == "out.csv":
        frame = pd.read_csv(path, keep_default_na=False, na_values=[""])
    elif name == "out.jsonl":
        frame = pd.read_json(path, lines=True)
    else:
        frame = pd.read_parquet(path)
    assert list(frame.label.isna()) == [False, True, True, False, False]


@needs_mirror
def test_out_of_scope_texts_rarely_get_high_confidence():
    splits = json.loads((MIRROR / "clinc150_imbalanced.json").read_text())
    frame = pd.DataFrame(splits["train"], columns=["text", "label"])
    frame = frame[frame.label.isin(sorted(set(frame.label))[::10])]
    model = compare(frame, settings=[*SETTINGS, "protocol.folds=2"]).model
    _, probabilities = model.predict([text for text, _ in splits["oos_test"]])
    assert np.mean(probabilities.max(axis=1) >= 0.9) <= 0.1


def test_missing_text_column_is_rejected():
    with pytest.raises(UserError, match="--text; its columns are 1 'id', 2 'customer'"):
        run_predict(INPUT_DIRECTORY / "no_text_column.csv")


def test_all_training_text_columns_are_required(tmp_path, monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)
    path = INPUT_DIRECTORY / "title_and_body.csv"
    options = [f"--set={setting}" for setting in (*SETTINGS, "protocol.folds=2", "train.epochs=2")]
    invoke_cli("compare", path, "--out", tmp_path, "--text", "title", "--text", "body", *options)
    frame = pd.read_csv(path)
    frame[["body", "title"]].to_csv(tmp_path / "new.csv")
    rows = run_predict(tmp_path / "new.csv", model=tmp_path)
    assert [row["text"] for row in rows] == list(frame.title + " " + frame.body)
    assert [row["label"] for row in rows] == list(frame.label)
    frame[["body"]].to_csv(tmp_path / "new.csv")
    with pytest.raises(UserError, match="no column 'title'"):
        run_predict(tmp_path / "new.csv", model=tmp_path)
    with pytest.raises(UserError, match=r"column 'title' has .*, not 0 or 1"):
        invoke_cli("compare", path, "--out", tmp_path, "--label", "title", "--label", "label")


def test_text_in_unnamed_column_is_reported():
    notes = invoke_cli("predict", FORMAT_1, INPUT_DIRECTORY / "trailing_comma.csv").stderr
    assert "1 row(s) of trailing_comma.csv have text in an unnamed column" in notes


def test_output_permissions_and_symlink_are_preserved(tmp_path):
    path = tmp_path / "private.csv"
    path.touch(mode=0o600)
    link = tmp_path / "link.csv"
    link.symlink_to(path)
    run_predict(INPUT_DIRECTORY / "to_predict.csv", "--output", link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert len(pd.read_csv(path)) == 3
