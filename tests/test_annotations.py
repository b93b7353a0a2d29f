"""Labels as labelling tools export them, and files with more than one table or text column."""

import json
import statistics
from collections import Counter

import pandas as pd
import pytest

from pipeline.common.errors import UserError
from tests.test_exports import INPUT_DIRECTORY, build_workbook, format_json_lines
from tests.test_files import HEADER, ROWS, read_rows


def write_in_format(directory, records, suffix):
    """Write `records` in the format of `suffix`, and return the file name."""
    path = directory / f"data{suffix}"
    frame = pd.DataFrame(records)
    if suffix == ".jsonl":
        path.write_text(format_json_lines(records))
    elif suffix == ".csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_parquet(path, index=False)
    return path.name


@pytest.mark.parametrize("name", ["labelstudio_choices.csv", "labelstudio_min_choices.json"])
def test_label_studio_choices_are_a_list_of_labels(name):
    assert ["neg", "pos"] in [labels for _, labels in read_rows(INPUT_DIRECTORY, None, name)[0]]
    rows, _ = read_rows(INPUT_DIRECTORY, None, name, whole_labels=True)
    assert len(rows) == 40
    assert {label for _, label in rows} == {"pos", "neg", "neg, pos"}


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
@pytest.mark.parametrize(
    "wrap_label",
    [
        lambda label: {"choices": [label]},
        lambda label: [{"taxonomy": [[label]]}],
        lambda label: {"pos": float(label == "pos"), "neg": float(label == "neg")},
        lambda label: [
            {"user_id": "a", "value": "other", "status": "draft"},
            {"user_id": "b", "value": label, "status": "submitted"},
        ],
    ],
    ids=["choices", "taxonomy", "scores", "responses"],
)
def test_structured_labels_are_parsed_in_every_format(tmp_path, suffix, wrap_label):
    records = [{"text": text, "label": wrap_label(label)} for text, label in ROWS]
    assert read_rows(tmp_path, None, write_in_format(tmp_path, records, suffix))[0] == ROWS


def test_unknown_mapping_among_plain_labels_is_rejected(tmp_path):
    records = [dict(zip(HEADER, row, strict=True)) for row in (*ROWS, ("x", {"a": "b"}))]
    with pytest.raises(UserError, match="line 7"):
        read_rows(tmp_path, format_json_lines(records), "a.jsonl")


def test_two_questions_are_listed_and_imported_labels_are_not_preferred():
    name = "labelstudio_two_questions.json"
    with pytest.raises(UserError, match=r"several questions \('q1', 'q2'\).*--label"):
        read_rows(INPUT_DIRECTORY, None, name)
    assert {label for _, label in read_rows(INPUT_DIRECTORY, None, name, label="q1")[0]} == {
        "pos!",
        "neg!",
    }


def test_majority_label_of_three_annotators_is_used():
    tasks = json.loads((INPUT_DIRECTORY / "three_annotators.json").read_text())
    expected = []
    for task in tasks:
        answers = [
            annotation["result"][0]["value"]["choices"][0] for annotation in task["annotations"]
        ]
        expected.append((task["data"]["text"], statistics.mode(answers)))
    rows, notes = read_rows(INPUT_DIRECTORY, None, "three_annotators.json")
    assert rows == expected
    assert len({label for _, label in rows}) == 3
    assert "45 row(s) of three_annotators.json take the majority label" in notes


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_label_studio_rows_of_one_task_are_merged_by_majority(tmp_path, suffix):
    records = [
        {"id": task_id, "annotation_id": 0, "annotator": annotator, "text": text, "mood": answer}
        for task_id, (text, label) in enumerate(ROWS)
        for annotator, answer in enumerate(["other", label, label])
    ]
    assert read_rows(tmp_path, None, write_in_format(tmp_path, records, suffix))[0] == ROWS
    imported = [record | {"label": "ab"[record["id"] % 2]} for record in records]
    with pytest.raises(UserError, match=r"several questions \('mood', 'label'\)"):
        read_rows(tmp_path, None, write_in_format(tmp_path, imported, suffix))


@pytest.mark.parametrize("label", ["cats", None])
def test_spacy_cats_scores_become_labels(label):
    rows, _ = read_rows(INPUT_DIRECTORY, None, "spacy_cats.jsonl", label=label)
    assert Counter(label for _, label in rows) == {"billing": 20, "delivery": 20, "account": 20}


@pytest.mark.parametrize("label", ["label.responses", None])
@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_argilla_discarded_responses_are_dropped(tmp_path, label, suffix):
    frame = pd.read_parquet(INPUT_DIRECTORY / "argilla_discarded.parquet")
    submitted = frame[frame["label.responses.status"].str[0] == "submitted"]
    rows, _ = read_rows(tmp_path, None, write_in_format(tmp_path, frame, suffix), label=label)
    assert rows == list(zip(submitted.text, submitted["label.responses"].str[0], strict=True))
    assert len(rows) == 30


@pytest.mark.parametrize(
    ("name", "row_count"),
    [
        ("fasttext_first_unlabelled.txt", 39),
        ("fasttext_trailing_labels.txt", 40),
        ("fasttext_comments.txt", 40),
    ],
)
def test_fasttext_labels_are_read_at_any_position_and_comments_dropped(name, row_count):
    rows, _ = read_rows(INPUT_DIRECTORY, None, name)
    assert len(rows) == row_count
    assert rows[-39] == ("fine story dull film scene great delta story ending", "neg")
    assert {len(text.split()) for text, _ in rows} == {9}


@pytest.mark.parametrize("second_sheet", [[HEADER, *ROWS], [("Feb",), HEADER, *ROWS], ROWS])
def test_second_table_in_workbook_requires_sheet_option(tmp_path, second_sheet):
    content = build_workbook([HEADER, *ROWS * 20], second_sheet)
    with pytest.raises(UserError, match=r"\('Sheet', 'Sheet1'\); choose one with --sheet"):
        read_rows(tmp_path, content, "a.xlsx")
    assert read_rows(tmp_path, None, "a.xlsx", sheet="sheet1")[0] == ROWS
    with pytest.raises(UserError, match="no sheet 'March'; its sheets are 'Sheet', 'Sheet1'"):
        read_rows(tmp_path, None, "a.xlsx", sheet="March")


def test_skipped_sheet_row_count_is_reported(tmp_path):
    content = build_workbook([HEADER, *ROWS * 20], [("code", "meaning"), ("pos", "good")])
    assert "the 2 row(s) on the sheet 'Sheet1'" in read_rows(tmp_path, content, "a.xlsx")[1]
