"""Files as labelling tools and other programs write them."""

import gzip
import io
import json
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import xlwt
from pyarrow import parquet

from pipeline.common.errors import UserError
from pipeline.data.dataset import TEST, TRAIN
from pipeline.io import formats, raw_table
from pipeline.io.user_dataset import UserDatasetConfig, read_user_dataset
from tests.test_files import HEADER, ROWS, format_delimited, read_rows

INPUT_DIRECTORY = Path(__file__).with_name("inputs")
TOPICS = {"garden", "kitchen", "bike"}


def format_json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("is_gzipped", [False, True])
@pytest.mark.parametrize(
    ("name", "options", "row_count", "classes", "note"),
    [
        ("cp1251.csv", {}, 30, {"сад", "кухня"}, "read as cp1251"),
        ("float_mixed.csv", {}, 36, {"0", "1", "2"}, "'1', '1.0' are merged"),
        ("minus_one.csv", {}, 40, {"-1", "0", "1", "2"}, "--drop-label=-1"),
        ("minus_one.csv", {"drop_labels": [-1]}, 36, {"0", "1", "2"}, "4 row(s) without a label"),
        ("prodigy_two_labels.jsonl", {}, 20, {"GARDEN", "KITCHEN"}, "20 row(s) with the answer"),
        ("prodigy_binary.jsonl", {}, 40, {"accept", "reject"}, ""),
        ("doccano_single.jsonl", {}, 36, TOPICS, ""),
        ("labelstudio.json", {}, 24, TOPICS, ""),
        ("labelstudio.json", {"label": "annotations.0.result.value.choices"}, 24, TOPICS, ""),
        ("fasttext.txt", {}, 36, TOPICS, ""),
        ("fasttext_commas.txt", {}, 36, TOPICS, ""),
        ("joined_exports.csv", {}, 12, {"pos", "neg"}, "repeat the header"),
        ("header_by_number.csv", {"text": 2, "label": 3}, 10, {"a", "b"}, ""),
        ("no_header.csv", {"header": False}, 11, {"rare", "a", "b"}, ""),
        ("no_header.csv", {"header": True}, 10, {"a", "b"}, ""),
        ("labels_start_late.jsonl", {}, 199, {"a", "b"}, "1,001 row(s) without a label"),
        ("half_an_emoji.jsonl", {}, 8, {"a?", "b"}, ""),
    ],
)
def test_export_yields_expected_rows_classes_and_note(
    tmp_path, is_gzipped, name, options, row_count, classes, note
):
    content = (INPUT_DIRECTORY / name).read_bytes()
    if is_gzipped:
        content = gzip.compress(content)
        name += ".gz"
    rows, notes = read_rows(tmp_path, content, name, **options)
    assert (len(rows), {label for _, label in rows}) == (row_count, classes)
    assert note in notes


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("valid_utf8.csv", "cost 5€"),
        ("gbk.csv", "我想买水管和种子"),
        ("fasttext_commas.txt", "hello, my seeds broke and so did the rake"),
        ("labelstudio.json", "my seeds broke and so did the rake"),
    ],
)
def test_first_text_is_decoded_intact(name, text):
    assert read_rows(INPUT_DIRECTORY, None, name)[0][0][0] == text


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mixed_encodings.csv", "line 10 is not UTF-8"),
        ("no_header.csv", "--header or --no-header"),
        ("pound_cp1252.csv", "too little text to identify its encoding.*--encoding"),
    ],
)
def test_invalid_export_error_names_cause(name, message):
    with pytest.raises(UserError, match=message):
        read_rows(INPUT_DIRECTORY, None, name)


def test_utf8_line_in_legacy_encoded_file_is_rejected(tmp_path):
    old = format_delimited([HEADER, *[("très mauvais film", "négatif"), ("bon", "positif")] * 50])
    with pytest.raises(UserError, match="line 2 is not UTF-8, but line 102 is"):
        read_rows(tmp_path, old.encode("cp1252") + "nul,négatif\n".encode())


def test_whole_labels_keeps_compound_label_as_class():
    rows, _ = read_rows(INPUT_DIRECTORY, None, "multilabel_hash.csv", whole_labels=True)
    assert "garden#kitchen" in {label for _, label in rows}


@pytest.mark.parametrize(
    "labels",
    [
        ["Sci/Tech", "Sci", "Tech"],
        ["Food, Drink", "Home, Garden"],
        ["billing|refund", "billing|other", "tech|other"],
        ["C", "C#", "C++"],
        ["positive", "very positive", "very negative"],
    ],
)
def test_single_label_containing_separator_is_accepted(tmp_path, labels):
    rows, _ = read_rows(
        tmp_path, format_delimited([HEADER, *(("t", label) for label in labels * 2)])
    )
    assert [label for _, label in rows] == labels * 2


@pytest.mark.parametrize("labels", [["a;b", "b;c", "c;a", "a"], ["['a']", "['b']", "['a', 'b']"]])
def test_separated_and_serialized_labels_are_multi_label(tmp_path, labels):
    rows, _ = read_rows(
        tmp_path, format_delimited([HEADER, *(("t", label) for label in labels * 2)])
    )
    assert ["a", "b"] in [label for _, label in rows]


@pytest.mark.parametrize("name", ["multilabel_hash.csv", "multilabel_comma.tsv"])
def test_joined_labels_are_refused_as_single_labels(name):
    rows, _ = read_rows(INPUT_DIRECTORY, None, name, task="multi_label")
    assert any(len(labels) == 2 for _, labels in rows)
    with pytest.raises(UserError, match=r"line 38: some rows have several labels.*--whole-labels"):
        read_rows(INPUT_DIRECTORY, None, name, task="single_label")


def test_json_object_of_splits_assigns_roles():
    rows = read_user_dataset(UserDatasetConfig(files=[str(INPUT_DIRECTORY / "splits.json")]))
    assert Counter(role for *_, role in rows.rows) == {TRAIN: 36, TEST: 12}


@pytest.mark.parametrize("orient", ["columns", "records", "split", "table"])
def test_pandas_json_orients_are_read(tmp_path, orient):
    content = pd.DataFrame(ROWS, columns=HEADER).to_json(orient=orient)
    assert read_rows(tmp_path, content, "a.json")[0] == ROWS


def test_dotted_paths_select_nested_values(tmp_path):
    content = format_json_lines(
        {"doc": {"en": t, "de": "x"}, "tags": [{"name": label}]} for t, label in ROWS
    )
    assert read_rows(tmp_path, content, "a.jsonl", text="doc.en", label="tags.name")[0] == ROWS


def test_label_studio_skips_cancelled_annotations_and_ties(tmp_path):
    def create_task(text, *choices):
        """Return a task with an annotation per choice. A leading "-" marks it as cancelled."""
        annotations = [
            {
                "result": [{"from_name": "mood", "value": {"choices": [choice.strip("-")]}}],
                "was_cancelled": "-" in choice,
            }
            for choice in choices
        ]
        return {"data": {"text": text, "label": "an old guess"}, "annotations": annotations}

    tasks = [
        create_task("a", "x", "x"),
        create_task("b", "-x", "y"),
        create_task("c"),
        create_task("d", "x"),
        create_task("e", "y"),
    ]
    assert read_rows(tmp_path, json.dumps(tasks), "a.json")[0] == list(
        zip("abde", "xyxy", strict=True)
    )
    rows, notes = read_rows(tmp_path, json.dumps([*tasks, create_task("f", "x", "y")]), "a.json")
    assert len(rows) == 4
    assert "1 row(s) of a.json are a tie" in notes


def test_prodigy_accepted_choices_are_labels(tmp_path):
    rows = [{"text": t, "accept": [label], "answer": "accept"} for t, label in ROWS]
    skipped = {"text": "x", "accept": ["pos"], "answer": "ignore"}
    assert read_rows(tmp_path, format_json_lines([skipped, *rows]), "a.jsonl")[0] == ROWS


def test_hugging_face_class_indices_are_decoded(tmp_path):
    table = pa.table({"text": list("abcde"), "label": [0, 1, -1, 0, 1]})
    features = {"label": {"names": ["neg", "pos"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    parquet.write_table(table.replace_schema_metadata(metadata), tmp_path / "a.parquet")
    rows, _ = read_rows(tmp_path, None, "a.parquet")
    assert rows == [("a", "neg"), ("b", "pos"), ("d", "neg"), ("e", "pos")]


def test_xls_and_ods_are_read(tmp_path):
    pd.DataFrame(ROWS, columns=HEADER).to_excel(tmp_path / "a.ods", index=False)
    book = xlwt.Workbook()
    sheet = book.add_sheet("a")
    for index, cell in np.ndenumerate([HEADER, *ROWS]):
        sheet.write(*index, str(cell))
    book.save(tmp_path / "a.xls")
    assert read_rows(tmp_path, None, "a.ods")[0] == read_rows(tmp_path, None, "a.xls")[0] == ROWS


def build_workbook(*sheets, edit=lambda xml: xml):
    """Return the bytes of an xlsx file with `sheets`, after applying `edit` to each XML member."""
    book = openpyxl.Workbook(write_only=True)
    saved = io.BytesIO()
    edited = io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(saved)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(edited, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, edit(old.read(name).decode()))
    return edited.getvalue()


def test_workbook_error_cells_are_unlabelled_and_escapes_are_decoded(tmp_path):
    content = build_workbook([HEADER, *ROWS, ("lookup failed", "#N/A"), ("one_x000D_\ntwo", "pos")])
    assert read_rows(tmp_path, content, "a.xlsx")[0] == [*ROWS, ("one\r\ntwo", "pos")]


def test_strict_ooxml_workbook_is_read(tmp_path):
    def convert_to_strict_namespaces(xml):
        for part, name in (("spreadsheetml", "main"), ("officeDocument", "relationships")):
            old = f"schemas.openxmlformats.org/{part}/2006/{name}"
            xml = xml.replace(old, f"purl.oclc.org/ooxml/{part}/{name}")
        return xml

    assert (
        read_rows(
            tmp_path, build_workbook([HEADER, *ROWS], edit=convert_to_strict_namespaces), "a.xlsx"
        )[0]
        == ROWS
    )


def test_largest_sheet_is_selected_over_long_legend(tmp_path):
    content = build_workbook([("code", "meaning")] * 340, [HEADER, *ROWS * 834])
    assert len(read_rows(tmp_path, content, "a.xlsx")[0]) == 5004


def test_truncated_sheet_is_rejected(tmp_path):
    content = build_workbook([HEADER, *ROWS], edit=lambda xml: xml.partition('<row r="6"')[0])
    with pytest.raises(UserError, match="damaged"):
        read_rows(tmp_path, content, "a.xlsx")


def test_parquet_dictionary_expanding_past_size_limit_is_rejected(tmp_path):
    texts = pa.DictionaryArray.from_arrays(np.zeros(5000, np.int32), ["x" * 900_000])
    table = pa.table({"text": texts, "label": np.arange(5000) % 2})
    parquet.write_table(table, tmp_path / "a.parquet", store_schema=False)
    with pytest.raises(UserError, match="1 GiB"):
        read_rows(tmp_path, None, "a.parquet")


@pytest.mark.parametrize("name", ["a.csv.gz", "a.xlsx"])
def test_size_limit_counts_decompressed_bytes(tmp_path, monkeypatch, name):
    rows = [HEADER, *ROWS * 400]
    content = (
        build_workbook(rows) if "xlsx" in name else gzip.compress(format_delimited(rows).encode())
    )
    for module in (raw_table, formats):
        monkeypatch.setattr(module, "MAX_BYTES", len(content) + 1)
    with pytest.raises(UserError, match="limit"):
        read_rows(tmp_path, content, name)


@pytest.mark.parametrize("name", ["a.xlsx", "a.ods", "a.parquet", "a.csv.gz", "a.json", "a.csv"])
def test_corrupted_file_yields_rows_or_single_line_error(tmp_path, name):
    frame = pd.DataFrame(ROWS, columns=HEADER)
    path = tmp_path / name
    writers = {"xlsx": frame.to_excel, "ods": frame.to_excel, "parquet": frame.to_parquet}
    writers["json"] = frame.to_json
    write_frame = writers.get(name.removeprefix("a."), frame.to_csv)
    write_frame(path)
    original = path.read_bytes()
    generator = np.random.default_rng(0)
    error_count = 0
    for trial in range(60):
        offset = generator.integers(len(original))
        noise = generator.bytes(3)
        corrupted = original[:offset]
        if trial % 3 > 0:  # otherwise the file is truncated
            corrupted += noise + original[offset + 3 :]
        try:
            read_rows(tmp_path, corrupted, name)
        except UserError as error:
            assert "\n" not in str(error)
            error_count += 1
    assert error_count > 10
