"""Group and time columns: detection, dates, and the splits that they give."""

import numpy as np
import pandas as pd
import pytest

from pipeline import compare
from pipeline.common.errors import UserError
from pipeline.comparison.user_data import read_user_data
from pipeline.data import synthetic
from pipeline.data.dataset import TEST, TRAIN, VALIDATION
from pipeline.data.prepare import prepare_dataset
from pipeline.data.splits import EvaluationConfig
from pipeline.io.dates import DateError, parse_times

SETTINGS = [
    "protocol.repeats=1",
    "run.jobs=1",
    "grid.models=[ngrams]",
    "grid.objectives=[ce]",
    "train.epochs=3",
]
ROWS = np.arange(600)
FRAME = pd.DataFrame(synthetic.generate_corpus(600), columns=["text", "label", "role"])[
    ["text", "label"]
]
DATES = pd.Timestamp("2023-12-20") + pd.to_timedelta(ROWS // 10, "D")


def prepare_frame(frame, test=None, **options):
    return prepare_dataset(
        "x", read_user_data(frame, test, **options).raw, EvaluationConfig(folds=5)
    )[0]


@pytest.mark.parametrize(
    "cells",
    [
        ["2023-12-31", "2024-01-02", "2024-02-01"],
        ["2024-01-01T00:30+01:00", "2023-12-31 23:45:00Z", "2024/2/1"],
        ["31/12/2023", "2/1/2024", "01/02/2024 08:00"],
        ["12/31/23", "1/2/24 1:00 PM", "2/1/24"],
        ["02.01.2024", "01.02.2024", "1. 3. 2024"],
        ["01/01/2024", "02/02/2024", "03/02/2025"],
        ["Dec 31, 2023", "2 January 2024", "1st Feb 2024"],
        [
            "Sun, 31 Dec 2023 23:00:00 GMT",
            "31 Dec 2023 19:00 EST",
            "Mon Jan 01 10:00:00 +0000 2024",
        ],
        ["9", "10", "1.7e9"],
    ],
)
def test_dates_are_ordered_as_written(cells):
    times = parse_times([cells[2], "", cells[0], cells[1], cells[0]])
    assert times[2] == times[4] < times[3] < times[0]
    assert np.isnan(times[1])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "02/01/2024"], "'01/02/2024' may have the day or the month first"),
        (
            ["13/01/2024", "01/13/2024"],
            "'13/01/2024' has the day first, but '01/13/2024' the month",
        ),
        (["2024-01-01", "soon"], "'soon' is no date"),
        (["2024-01-01", "31/02/2024"], "'31/02/2024' is no date"),
    ],
)
def test_unclear_dates_name_cause(cells, message):
    with pytest.raises(DateError, match=message):
        parse_times(cells)


@pytest.mark.parametrize(
    "name", ["document_id", "Thread ID", "userId", "conversation", "data.author_name"]
)
def test_detected_group_shares_role_in_every_run(name):
    dataset = prepare_frame(FRAME.assign(**{name: ROWS // 12}))
    assert dataset.metadata.group_column == name
    assert (
        f"Rows with the same {name!r} share a fold (50 groups)" in dataset.metadata.split_notes[0]
    )
    roles = dataset.roles.reshape(5, 50, 12)
    assert (roles == roles[..., :1]).all()


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"id": ROWS}, {}),
        ({"user_id": ROWS}, {}),
        ({"user_rating": ROWS % 9}, {}),
        ({"user": ["anonymous", ""] * 300}, {}),
        ({"user": ROWS // 12}, {"group": False}),
        ({"date": DATES}, {"time": False}),
    ],
)
def test_other_columns_leave_splits_unchanged(columns, options):
    dataset = prepare_frame(FRAME.assign(**columns), **options)
    assert (dataset.roles == prepare_frame(FRAME).roles).all()
    assert dataset.metadata.split_notes == []


def test_too_few_groups_are_reported():
    frame = FRAME.assign(user=ROWS % 4)
    assert (
        "'user' has too few groups to split by: 4" in prepare_frame(frame).metadata.split_notes[0]
    )
    with pytest.raises(UserError, match="--group 'user' has too few groups"):
        prepare_frame(frame, group="User")
    with pytest.raises(UserError, match=r"no column 'site' for --group; .* it has 'user'"):
        prepare_frame(frame, group="site")


def test_text_shared_by_all_groups_neither_merges_them_nor_leaks():
    is_common = ROWS % 12 == 0
    dataset = prepare_frame(
        FRAME.assign(site=ROWS // 12, text=FRAME.text.mask(is_common, "thanks")), group="site"
    )
    assert ((dataset.roles == TEST).sum(axis=1) > 80).all()
    assert not (dataset.roles[:, is_common] == TRAIN).any()


def test_labels_that_are_arbitrary_per_document_are_not_learned():
    rng = np.random.default_rng(0)
    documents = ROWS[:300] // 6
    texts = [f"name{d}x topic{d}y {text}" for d, text in zip(documents, FRAME.text, strict=False)]
    frame = pd.DataFrame(
        {"doc_id": documents, "text": texts, "label": rng.choice(["a", "b"], 50)[documents]}
    )
    assert "Nothing was learned" in compare(frame, settings=SETTINGS).answer
    assert "Nothing was learned" not in compare(frame, settings=SETTINGS, group=False).answer


def test_time_ordered_runs_train_validate_and_test_in_order():
    order = np.random.default_rng(0).permutation(600)
    frame = FRAME.assign(when=DATES[order].strftime("%d/%m/%Y"))
    dataset = prepare_frame(frame, time="when")
    days = ROWS[order] // 10
    for roles in dataset.roles:
        assert days[roles == TRAIN].max() < days[roles == VALIDATION].min()
        assert days[roles == VALIDATION].max() < days[roles == TEST].min()
    assert ((dataset.roles == TEST).sum(axis=0) == (days >= 30)).all()

    dataset = prepare_frame(frame[:500], FRAME[500:], time="when")
    assert days[dataset.roles[0] == TRAIN].max() < days[dataset.roles[0] == VALIDATION].min()


def test_ambiguous_dates_are_error_if_requested_and_note_if_detected():
    frame = FRAME.assign(date=[f"{1 + row % 7}/{1 + row % 5}/2024" for row in ROWS])
    with pytest.raises(UserError, match=r"--time 'date': .* may have the day or the month first"):
        prepare_frame(frame, time="date")
    assert "not checked on the latest rows" in prepare_frame(frame).metadata.split_notes[0]


def test_default_estimate_shows_drop_on_latest_rows():
    stable = compare(FRAME.assign(created_at=DATES[::-1]), settings=SETTINGS)
    assert "Column 'created_at' shows no clear drop over time" in stable.answer
    swapped_labels = FRAME.label.replace({"food": "sport", "sport": "food"})
    frame = FRAME.assign(created_at=DATES, label=FRAME.label.mask(ROWS >= 540, swapped_labels))
    drifting = compare(frame, settings=SETTINGS)
    assert "Later rows score lower" in drifting.answer
    latest_score = float(drifting.answer.partition("the latest one scores ")[2][:4])
    assert latest_score < 50
    assert len(drifting.audit) == 600
