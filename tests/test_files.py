"""Reading tables: formats, encodings, headers, columns and error messages."""

import csv
import io
import json
import subprocess
import sys

import openpyxl
import pandas as pd
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from pipeline.common.errors import UserError
from pipeline.io import raw_table
from pipeline.io.column_selection import ColumnSelection
from pipeline.io.table_reader import TableReader
from pipeline.io.user_dataset import UserDatasetConfig, open_tables, read_user_dataset
from tests.conftest import ROOT

ROWS = [
    ("El niño comió, ¿verdad?", "pos"),
    ('a "quoted" word; and more', "neg"),
    ("null", "pos"),
    ("naïve café – 5 €", "neg"),
    ("plain", "pos"),
    ("more plain, text", "neg"),
]
HEADER = ("text", "label")


def format_delimited(rows=(HEADER, *ROWS), separator=",", end="\n", **options):
    """Return `rows` as delimited text. `options` go to `csv.writer`."""
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end, **options).writerows(rows)
    return text.getvalue()


def read_rows(directory, content, name="data.csv", **options):
    """Write `content`, unless it is None, and return the file's (text, label) rows and notes."""
    path = directory / name
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    dataset = read_user_dataset(UserDatasetConfig(files=[str(path)], **options))
    return [row[:2] for row in dataset.rows], "\n".join(dataset.notes)


FILE_VARIANTS = {
    "clean": format_delimited(),
    "bom": format_delimited().encode("utf-8-sig"),
    "windows-1252": format_delimited().encode("cp1252"),
    "utf-16": format_delimited(separator="\t").encode("utf-16"),
    "utf-16 without a bom": format_delimited().encode("utf-16-le"),
    "spaces after commas": "text, label\n" + format_delimited(ROWS).replace(",pos", ', "pos"'),
    "semicolons": format_delimited(separator=";"),
    "separator hint": "sep=;\n" + format_delimited(separator=";"),
    "crlf": format_delimited(end="\r\n"),
    "cr": format_delimited(end="\r"),
    "all quoted": format_delimited(quoting=csv.QUOTE_ALL),
    "unnamed trailing columns": format_delimited([(*row, "", "") for row in (HEADER, *ROWS)]),
    "blank rows": format_delimited([(), HEADER, ("", ""), *ROWS[:2], (), (" ",), *ROWS[2:], ()]),
    "title": format_delimited([("Reviews",), ("Exported", "May"), (), HEADER, *ROWS]),
    "header spaces and capitals": format_delimited([(" Text ", "LABEL "), *ROWS]),
    "other default names": format_delimited([("Review", "Stars"), *ROWS]),
    "unknown names": format_delimited([("frase", "clase"), *ROWS]),
    "no header": format_delimited(ROWS),
    "no header, label first": format_delimited([row[::-1] for row in ROWS]),
    "index column": format_delimited([("", *HEADER), *((n, *row) for n, row in enumerate(ROWS))]),
    "pandas numbering": format_delimited([(0, 1), *ROWS]),
    "json lines by another name": "\n".join(
        json.dumps(dict(zip(HEADER, row, strict=True))) for row in ROWS
    ),
    "repeated header": format_delimited([HEADER, *ROWS[:3], HEADER, *ROWS[3:]]),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_csv_variant_yields_same_rows(tmp_path, variant):
    assert read_rows(tmp_path, FILE_VARIANTS[variant])[0] == ROWS


def test_json_parquet_and_xlsx_yield_same_rows(tmp_path):
    records = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    assert read_rows(tmp_path, "\n\n".join(map(json.dumps, records)), "a.jsonl")[0] == ROWS
    assert read_rows(tmp_path, json.dumps(records, indent=1), "a.json")[0] == ROWS
    parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "a.parquet")
    assert read_rows(tmp_path, None, "a.parquet")[0] == ROWS
    workbook = openpyxl.Workbook()
    workbook.active.append(["About this workbook"])
    sheet = workbook.create_sheet()
    for row in [("Reviews",), (), HEADER, *ROWS]:
        sheet.append((None, *row))
    workbook.save(tmp_path / "a.XLSX")
    assert read_rows(tmp_path, None, "a.XLSX")[0] == ROWS


def test_unescaped_quotes_in_tsv_do_not_merge_rows(tmp_path):
    rows = [('"Open quote', "a"), ("middle", "b"), ('a 5"', "a"), ('"Good" film', "b")]
    content = "".join("\t".join(row) + "\n" for row in (HEADER, *rows))
    assert read_rows(tmp_path, content, "a.tsv")[0] == rows


@given(
    texts=st.lists(
        st.text(',;\t"\n|aé ', max_size=12).map(lambda t: f"x{t}"), min_size=4, max_size=8
    ),
    separator=st.sampled_from(",;\t"),
)
def test_csv_writer_output_round_trips(tmp_path_factory, texts, separator):
    rows = [(text, "ab"[number % 2]) for number, text in enumerate(texts)]
    assert (
        read_rows(tmp_path_factory.mktemp("csv"), format_delimited([HEADER, *rows], separator))[0]
        == rows
    )


def test_labels_are_merged_only_by_case_and_whitespace(tmp_path):
    labels = ["NA", "None", "01", "1", "1.5", "Good", "Good"] * 2
    rows, notes = read_rows(
        tmp_path, format_delimited([HEADER, *(("t", x) for x in [*labels, "good\u200b ", ""])])
    )
    assert [label for _, label in rows] == [*labels, "Good"]
    assert "'Good', 'good\\u200b ' are merged as 'Good'" in notes
    assert "1 row(s) without a label are left out of data.csv, the first on line 17" in notes


def test_label_equal_to_default_column_name_is_not_header(tmp_path):
    rows = [(f"number {n}", ["question", "comment"][n % 2]) for n in range(8)]
    assert read_rows(tmp_path, format_delimited(rows))[0] == rows


def test_explicit_encoding_is_used(tmp_path):
    rows = [("хороший", "a"), ("плохой", "b")] * 2
    assert (
        read_rows(tmp_path, format_delimited(rows).encode("cp1251"), encoding="cp1251")[0] == rows
    )


@pytest.mark.parametrize("name", ["a.tsv", "a.csv", "a.txt"])
def test_tab_separator_is_detected_when_most_rows_have_comma_and_no_label(tmp_path, name):
    content = format_delimited(separator="\t") + "no label, yet\n" * 50
    rows, notes = read_rows(tmp_path, content, name)
    assert rows == ROWS
    assert "50 row(s) without a label" in notes


def test_parquet_with_nanosecond_timestamps_is_read(tmp_path):
    times = pyarrow.array([1700000000123456789] * len(ROWS), pyarrow.timestamp("ns"))
    table = pyarrow.table([*zip(*ROWS, strict=True), times], names=["a", "b", "when"])
    parquet.write_table(table, tmp_path / "a.parquet")
    assert read_rows(tmp_path, None, "a.parquet", text=1, label=2)[0] == ROWS


def test_test_file_with_disjoint_labels_is_rejected(tmp_path):
    (tmp_path / "a.csv").write_text(format_delimited())
    (tmp_path / "b.csv").write_text("text,label\nx,0\ny,1\n")
    with pytest.raises(UserError, match="shares no label"):
        read_user_dataset(
            UserDatasetConfig(files=[str(tmp_path / "a.csv"), str(tmp_path / "b.csv")])
        )


@pytest.mark.parametrize(
    ("name", "content", "training_text_column", "texts"),
    [
        ("a.csv", "id,text\n0,a b\n", 1, ["a b"]),
        ("a.csv", ",text\n0,a b\n", 1, ["a b"]),
        ("a.csv", "text,Words\nx,a b\n", "words", ["a b"]),
        ("a.csv", "long one,\nlong two,x\n", 1, ["long one", "long two"]),
        ("a.csv", 'text\na; b\nc, d; e\n"f\ng"\n', "words", ["a; b", "c, d; e", "f\ng"]),
        ("a.txt", "good, fine\nbad, dull\n", 1, ["good, fine", "bad, dull"]),
        ("a.txt", "one\nReview\nthree\n", "review", ["one", "Review", "three"]),
        ("a.jsonl", '{"remark": "a b"}\n', "words", ["a b"]),
    ],
)
def test_prediction_texts_are_detected_and_not_split(
    tmp_path, name, content, training_text_column, texts
):
    (tmp_path / name).write_text(content)
    table = TableReader.open(tmp_path / name, ColumnSelection({"text": None}, training_text_column))
    assert [row.text for row in table] == texts


def test_columns_are_selected_by_name_or_number(tmp_path):
    rows = [(n, label, text, "x") for n, (text, label) in enumerate(ROWS)]
    assert read_rows(tmp_path, format_delimited(rows), text="3", label=2)[0] == ROWS
    assert (
        read_rows(tmp_path, format_delimited([("a", "b", "c", "d"), *rows]), text="C", label="b")[0]
        == ROWS
    )


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("text,label\n", {}, "no rows"),
        (
            format_delimited() + '"open,pos\nmid,neg\na 5",pos\n',
            {},
            "line 8: an unclosed quote merges",
        ),
        ("text,label\n,a\n,b\nx,a\n", {}, "'text' is mostly empty"),
        ("review_id,label\n1,a\n2,b\n", {}, "--text"),
        (b"\0\1\2\3" * 9, {}, "binary"),
        (
            format_delimited([HEADER, *ROWS, HEADER[::-1], ROWS[0][::-1]]),
            {},
            "line 8: a second header",
        ),
        (format_delimited(), {"encoding": "utf-16"}, "--encoding"),
        (format_delimited() + "one, two,pos\n", {}, "line 8: 3 cells"),
        (format_delimited() + '"never closed,pos\nmore,neg\n', {}, "line 8: a quote is not closed"),
        (format_delimited() + "x" * 1_000_005 + ",pos\n", {}, "line 8: .* 1,000,000 characters"),
        (format_delimited([HEADER, ("a", "x"), ("b", "X")]), {}, "only one class"),
        (format_delimited([HEADER, *(("t", n) for n in range(50))]), {}, "looks like an id"),
        (format_delimited([HEADER, *(("t", n % 1001) for n in range(5000))]), {}, "limit of 1,000"),
        (format_delimited(), {"label": "stars"}, "no column 'stars'.*1 'text', 2 'label'"),
        (format_delimited(), {"label": "3"}, "from 1 to 2"),
        (format_delimited(), {"label": "text"}, "same column"),
        ("text,stars,topic\na,1,b\n", {}, "several columns fit --label"),
        ("a,b,c\nd,e,f\n", {"header": True}, "--text and --label"),
        (format_delimited().encode("cp1252"), {"encoding": "utf-8"}, "line 2: not utf-8"),
        (format_delimited(), {"encoding": "klingon"}, "--encoding"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "",
)
def test_invalid_table_error_names_cause(tmp_path, content, options, message):
    with pytest.raises(UserError, match=message):
        read_rows(tmp_path, content, **options)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": \n', "line 2: not valid JSON"),
        ("a.jsonl", '{"text": "a", "label": [1, 2]}\n', "1 of 1 rows have several labels"),
        ("a.jsonl", '{"text": ["a", "b"], "label": 1}\n', "line 1: a list"),
        ("a.xlsx", "text,label", "not a workbook"),
        ("a.parquet", "text,label", "not a Parquet"),
        ("a.zip", "text,label", "cannot read .zip"),
    ],
)
def test_malformed_file_error_names_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read_rows(tmp_path, content, name)


def test_file_over_size_limit_is_rejected(tmp_path):
    with (tmp_path / "data.csv").open("wb") as file:
        file.truncate(raw_table.MAX_BYTES + 1)
    with pytest.raises(UserError, match="1 GiB"):
        read_rows(tmp_path, None)


def test_multiline_json_text_is_not_reported_as_unclosed_quote(tmp_path):
    rows = [("Did it work?\nno, it crashed\nyes, later", "yes"), *[("a", "no"), ("b", "yes")] * 2]
    lines = "\n".join(json.dumps(dict(zip(HEADER, row, strict=True))) for row in rows)
    assert read_rows(tmp_path, lines, "a.jsonl")[0] == rows


@pytest.mark.parametrize("escape_like_text", ["call +AGEAYgBj- now", "~{abcd~}"])
def test_ascii_is_not_decoded_as_utf7_or_hz(tmp_path, escape_like_text):
    rows = [(escape_like_text, "pos"), *ROWS[4:], ("null", "neg")]
    assert read_rows(tmp_path, format_delimited([HEADER, *rows]))[0] == rows


def test_json_keys_that_differ_in_case_are_two_columns_if_a_row_has_both(tmp_path):
    rows = [{"text": text, "label": label, "Label": "x" + label} for text, label in ROWS]
    with pytest.raises(UserError, match="several columns fit --label"):
        read_rows(tmp_path, json.dumps(rows), "a.json")
    assert read_rows(tmp_path, None, "a.json", label=2)[0] == ROWS


def test_mismatched_train_and_test_columns_are_rejected(tmp_path):
    files = [tmp_path / "train.csv", tmp_path / "test.csv"]
    files[0].write_text(
        format_delimited([("title", "review", "label"), *(("t", *r) for r in ROWS)])
    )
    files[1].write_text(format_delimited([("title", "label"), *ROWS]))
    with pytest.raises(UserError, match=r"'review' in .* but 'title' in"):
        read_user_dataset(UserDatasetConfig(files=list(map(str, files))))


def test_unknown_splits_and_unused_drop_labels_are_reported(tmp_path):
    with pytest.raises(UserError, match="no split named train; it has 'train_data'"):
        read_rows(tmp_path, json.dumps({"train_data": ROWS}), "a.json")
    assert (
        "no row has the label '9' to drop"
        in read_rows(tmp_path, format_delimited(), drop_labels=[9])[1]
    )


def test_headerless_prediction_texts_with_commas_require_text_option(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(
        "".join(f"the start of text number {n} is good, but end {n}\n" for n in range(9))
    )
    with pytest.raises(UserError, match="--text"):
        TableReader.open(path, ColumnSelection({"text": None}, training_text_column=1))


def test_open_tables_accepts_data_frames_and_paths(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text(format_delimited(), encoding="utf-8")
    # The integer names 1 and 2 are the reverse of the columns' numbers.
    frame = pd.DataFrame([row[::-1] for row in ROWS], columns=[2, 1])
    settings = UserDatasetConfig(files=["unused"], text=1, label=2)
    tables = open_tables([frame, frame], settings) + open_tables([path, str(path)], settings)
    names = [table.path.name for table in tables]
    assert names == ["the data", "the test data", "data.csv", "data.csv"]
    for table in tables:
        assert [(row.text, *row.answers) for row in table] == ROWS


def test_reading_csv_does_not_import_pandas(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text(format_delimited(), encoding="utf-8")
    code = """import sys
from pipeline.io.user_dataset import UserDatasetConfig, read_user_dataset
read_user_dataset(UserDatasetConfig(files=sys.argv[1:]))
assert "pandas" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code, path], cwd=ROOT, check=True)
