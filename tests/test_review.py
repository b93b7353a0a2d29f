"""`review` and `compare --verified`, as a user with a spreadsheet runs them."""

import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from pipeline import cli, compare, review
from pipeline.common.errors import UserError
from pipeline.comparison.verified_table import match_verified_rows, read_verified_table
from pipeline.data import synthetic

SETTINGS = [
    "protocol.folds=3",
    "protocol.repeats=1",
    "run.jobs=1",
    "grid.models=[ngrams]",
    "grid.objectives=[ce]",
]
TRUE_FRAME = pd.DataFrame(synthetic.generate_corpus(750), columns=["text", "label", "role"])[
    ["text", "label"]
]
TEST_FRAME = TRUE_FRAME[600:]
TRUE_LABELS = TRUE_FRAME.label[:600]
IS_WRONG = (TRUE_LABELS == "food") & (TRUE_LABELS.index % 5 < 3)
# A keyword rule labels most texts on food as sport.
FRAME = pd.DataFrame(
    {
        "text": TRUE_FRAME.text[:600] + np.where(IS_WRONG, " ball", " é"),
        "label": TRUE_LABELS.mask(IS_WRONG, "sport"),
    }
)


def read_review(directory):
    return pd.read_csv(directory / "review.csv", keep_default_na=False)


def answer_review(directory):
    table = read_review(directory)
    table["verified_label"] = TRUE_LABELS[table.row - 1].to_numpy()
    table.to_csv(directory / "review.csv", index=False)
    return table


@pytest.fixture(scope="module")
def first_output(tmp_path_factory):
    directory = tmp_path_factory.mktemp("review") / "out"
    return directory, compare(FRAME, out=directory, settings=SETTINGS)


@pytest.fixture
def out(first_output, tmp_path):
    return shutil.copytree(first_output[0], tmp_path / "out")


def test_review_loop_finds_rule_errors_and_estimates_true_score(first_output, out):
    first = first_output[1]
    assert "lossbench review" in first.lines[-1]
    assert first.audit.flagged[IS_WRONG].mean() < 0.2
    for _ in range(2):
        review(out, 40)
        table = answer_review(out)
    assert table.groupby("round").sampling_probability_ppm.nunique().tolist()[0] == 1
    assert table.sampling_probability_ppm[0] == 66667  # 40 of 600
    assert table.sampling_probability_ppm[40:].nunique() > 5

    second = compare(FRAME, out=out, verified=out / "review.csv", settings=SETTINGS)
    assert (second.audit.flagged.sort_index() == IS_WRONG).mean() > 0.95
    assert second.audit.verified_label.count() == 80
    summary = second.verification
    assert (
        abs(summary.wrong_share.mean - 100 * IS_WRONG.mean())
        < summary.wrong_share.compute_margin()
        < 12
    )
    assert summary.gain.compute_interval()[0] > 0
    assert "against true labels" in second.answer
    assert "another round is unlikely to pay" in second.answer
    metrics = json.loads((out / "reports/metrics.json").read_text())
    assert metrics["true_score_low"] < metrics["true_score"] == round(summary.true_score.mean, 2)
    assert second.model.predict(FRAME.text[IS_WRONG])[0].count("food") > 0.9 * IS_WRONG.sum()
    assert read_review(out).equals(table)


def test_test_file_keeps_its_labels_and_training_rows_give_true_score(out):
    review(out, 60)
    settings = [*SETTINGS, "protocol.seeds=2"]
    comparison = compare(FRAME, test=TEST_FRAME, verified=answer_review(out), settings=settings)
    assert "on the test rows" in comparison.answer
    assert comparison.verification.true_score.compute_margin() < 15


@pytest.mark.parametrize("model", ["ngrams", "linear"])
def test_labels_without_random_sample_give_no_true_score(model):
    verified = pd.DataFrame({"row": range(1, 41), "verified_label": TRUE_LABELS[:40]})
    settings = [*SETTINGS, f"grid.models=[{model}]", "train.epochs=2"]
    comparison = compare(FRAME, verified=verified, settings=settings)
    assert comparison.verification.true_score is None
    assert comparison.verification.corrected_count == IS_WRONG[:40].sum()
    assert "allow no estimate of the true score" in comparison.answer


def test_review_never_repeats_a_row_and_ends_with_an_error(out):
    result = CliRunner().invoke(cli.app, ["review", str(out), "--rows", "400"])
    assert "added 400 rows" in result.stdout
    assert (
        (out / "review.csv").read_bytes().startswith(b"\xef\xbb\xbfrow,text,label,verified_label,")
    )
    assert len(review(out, 400)) == 200
    table = read_review(out).sort_values("row")
    assert table.row.tolist() == list(range(1, 601))
    assert table.text.tolist() == FRAME.text.tolist()
    assert not (out / "backup").exists()
    with pytest.raises(UserError, match="every training row is in"):
        review(out)


def test_review_keeps_everything_typed_in_a_spreadsheet(out):
    review(out, 5)
    table = read_review(out).assign(Comment=["=1+1", "ça va; oui", "", "", "x"])
    table["verified_label"] = ["FOOD ", "", "sport", "", ""]
    table[::-1].to_csv(
        out / "review.csv", sep=";", encoding="cp1252", index=False, lineterminator="\r\n"
    )
    saved = (out / "review.csv").read_bytes()
    review(out, 3)
    new_table = read_review(out)
    assert new_table.verified_label.tolist() == ["", "", "sport", "", "FOOD ", "", "", ""]
    assert new_table.comment[:5].tolist() == ["x", "", "", "ça va; oui", "'=1+1"]
    assert (out / "backup/1/review.csv").read_bytes() == saved


def test_review_leaves_file_unchanged_after_an_error(out):
    row = review(out, 5).row[2]
    read_review(out).assign(verified_label=["", "", "sprot", "", ""]).to_csv(
        out / "review.csv", index=False
    )
    content = (out / "review.csv").read_bytes()
    with pytest.raises(
        UserError, match=f"row {row} has the unknown verified_label 'sprot'; valid: 'sport'"
    ):
        review(out)
    assert (out / "review.csv").read_bytes() == content


def test_labels_from_another_file_join_review_without_biasing_estimates(out):
    wrong_rows = np.flatnonzero(IS_WRONG)[:60]
    verified = pd.DataFrame({"row": wrong_rows + 1, "verified_label": "food"})
    compare(FRAME, out=out, verified=verified, settings=SETTINGS)
    assert set(review(out, 100).row).isdisjoint(verified.row)
    assert read_review(out).verified_label.tolist() == ["food"] * 60 + [""] * 100
    summary = compare(FRAME, verified=answer_review(out), settings=SETTINGS).verification
    assert summary.verified_count == 160
    assert summary.wrong_share.mean == pytest.approx(100 * IS_WRONG.mean(), abs=4)


def test_filtered_audit_is_refused(out):
    pd.read_csv(out / "audit.csv")[:100].to_csv(out / "audit.csv", index=False)
    with pytest.raises(UserError, match="rows were removed, added or renumbered"):
        review(out)


TEXTS = {1: "Ọba naïve 😀", 2: "=SUM(A1)", 1234: "007"}
TABLE = [
    ["row", "text", "label", "verified_label", "round", "sampling_probability_ppm"],
    [1, TEXTS[1], "a", "B", 1, 500000],
    [2, "'=SUM(A1)", "a", "", 1, 500000],
    [1234, "007", "a", "1", 2, 25000],
]


def write_table(path, rows, encoding="utf-8", **options):
    with path.open("w", encoding=encoding, errors="replace", newline="") as file:
        csv.writer(file, **options).writerows(rows)
    return path


@pytest.mark.parametrize(
    ("name", "rows", "options"),
    [
        ("v.csv", TABLE, {}),
        ("v.csv", TABLE, {"delimiter": ";", "encoding": "cp1252"}),
        ("v.txt", TABLE, {"delimiter": "\t", "encoding": "utf-16"}),
        ("v.csv", [["My review"], [], *TABLE, [""] * 6], {"quoting": csv.QUOTE_ALL}),
        ("v.csv", [["Row", "Text", "Label", "Verified Label", *TABLE[0][4:]], *TABLE[1:]], {}),
        ("v.csv", [*TABLE[:3], ["1,234", "7", "a", "1.0", "2.0", "25,000"], TABLE[1]], {}),
        ("v.csv", [row[::-1] for row in TABLE], {}),
        ("v.xlsx", TABLE, {}),
    ],
)
def test_saved_variants_give_same_labels(tmp_path, name, rows, options):
    if name.endswith("xlsx"):
        pd.DataFrame(rows).to_excel(tmp_path / name, header=False, index=False)
    else:
        write_table(tmp_path / name, rows, **options)
    table = read_verified_table(tmp_path / name)
    assert match_verified_rows(table, TEXTS, ["a", "b", "1"]) == [1, 2]
    assert [(row.number, row.round, row.probability) for row in table.rows] == [
        (1, 1, 0.5),
        (1234, 2, 0.025),
    ]


def test_sampling_columns_come_from_review_file_if_missing(tmp_path):
    write_table(tmp_path / "review.csv", TABLE)
    verified = pd.DataFrame({"row": [2], "verified_label": ["a"]})
    (row,) = read_verified_table(verified, tmp_path).rows
    assert (row.label, row.round, row.probability) == ("a", 1, 0.5)
    write_table(tmp_path / "review.csv", [*TABLE, [3, "", "", "", 1, 500000]])
    assert read_verified_table(verified, tmp_path).rows[0].round == 0  # a third of the round


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[1, "", "", "c"]], "row 1 has the unknown verified_label 'c'"),
        ([[3, "", "", "a"]], "row 3 is no labelled training row"),
        ([[0, "", "", "a"]], "row 0 is no labelled training row"),
        ([["1.5", "", "", "a"]], "line 2: row must be a whole number, got '1.5'"),
        ([[1, "Ọba other 😀", "", "a"]], "row 1 has the text 'Ọba other 😀', but the data has"),
        ([[1, "", "", "a"], [1, "", "", "b"]], "row 1 is verified as both 'a' and 'b'"),
        ([[1, "", "", " "]], "no row has a verified_label"),
    ],
)
def test_bad_row_is_named(tmp_path, rows, message):
    path = write_table(tmp_path / "v.csv", [TABLE[0][:4], *rows])
    with pytest.raises(UserError, match=message):
        match_verified_rows(read_verified_table(path), TEXTS, ["a", "b"])


def test_table_without_required_columns_is_refused():
    with pytest.raises(UserError, match="needs the columns 'row' and 'verified_label'"):
        compare(FRAME, verified=FRAME)
