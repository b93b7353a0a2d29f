"""Appends the rows that are most worth verifying to a comparison's review file."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy import ndarray
from pandas import DataFrame

from pipeline.common import storage
from pipeline.common.errors import UserError
from pipeline.comparison.output_directory import (
    AUDIT_FILE,
    create_backup_path,
    lock_output_directory,
)
from pipeline.comparison.verified_table import (
    MAX_TEXT_LENGTH,
    PROBABILITY_COLUMN,
    REQUIRED_COLUMNS,
    REVIEW_FILE,
    VerifiedTable,
    match_verified_rows,
    parse_verified_rows,
    parse_whole_number,
)
from pipeline.data.corpus import Corpus
from pipeline.data.sampling import draw_review_sample
from pipeline.inference.linear_model import select_linear_network
from pipeline.inference.model import get_model_class, parse_model_config
from pipeline.inference.saved_model import SavedModel
from pipeline.io.labels import normalize_label
from pipeline.io.named_columns import read_named_columns
from pipeline.io.spreadsheet import format_csv_line
from pipeline.tasks import DEFAULT_TASK_TYPE, load_task_type
lazy from pipeline.training.label_model import compute_label_model_inputs, predict_true_labels

DEFAULT_ROW_COUNT = 50
_COLUMNS = ["row", "text", "label", "verified_label", "round", PROBABILITY_COLUMN]
logger = logging.getLogger(__name__)


def review(out: str | Path, rows: int = DEFAULT_ROW_COUNT, seed: int = 0) -> DataFrame:
    """Append rows to verify to `out/review.csv`, and return them.

    The first round is a uniform sample. Once labels are verified, a round favours the rows that
    the label model is least sure of. No row is drawn twice, and nothing typed is lost.

    Args:
        out: A directory that `compare` wrote.
        rows: The number of rows to add.
        seed: Of the sample.
    """
    directory = Path(out)
    if rows < 1 or seed < 0:
        raise UserError(
            f"rows must be at least 1 and seed at least 0, got rows={rows}, seed={seed}"
        )
    if not (directory / AUDIT_FILE).is_file():
        raise UserError(
            f"{directory} has no {AUDIT_FILE}; run `lossbench compare` with this --out first"
        )
    path = directory / REVIEW_FILE
    with lock_output_directory(directory):
        metadata = SavedModel.load(directory).metadata
        load_task_type(metadata.get("task_type", DEFAULT_TASK_TYPE)).require_support("review")
        audit = _read_audit(directory / AUDIT_FILE, metadata.get("audited_row_count"))
        table = DataFrame(columns=_COLUMNS, dtype=object)
        if path.exists():
            table = read_named_columns(path, REQUIRED_COLUMNS, str(path))
        round_numbers = [parse_whole_number(cell) or 0 for cell in table.get("round", [])]
        round_number = max(round_numbers, default=0) + 1
        table = _add_audit_labels(table, audit, round_number)
        candidates = np.flatnonzero(~audit.index.isin(table.row.map(parse_whole_number)))
        if len(candidates) == 0:
            raise UserError(f"every training row is in {path} already")

        verified = VerifiedTable(str(path), parse_verified_rows(table, str(path)))
        label_probabilities = _predict_labels(metadata, audit, verified) if verified.rows else None
        rng = np.random.default_rng([seed, round_number])
        indices, probabilities = draw_review_sample(candidates, rows, rng, label_probabilities)
        new_rows = _build_review_rows(audit.iloc[indices], round_number, probabilities)
        _write_review_file(path, pd.concat([table, new_rows.astype(object)]).fillna(""))
    method = "uniformly" if label_probabilities is None else "where the label model is least sure"
    logger.info(
        "Round %d: added %d rows to %s, drawn %s.", round_number, len(new_rows), path, method
    )
    return new_rows


def _build_review_rows(audit: DataFrame, round_number: int, probabilities: ndarray) -> DataFrame:
    """Return some rows of the audit in the columns of the review file."""
    rows = audit.reset_index().assign(round=round_number)
    rows["text"] = rows.text.str[:MAX_TEXT_LENGTH]
    rows[PROBABILITY_COLUMN] = np.ceil(1e6 * probabilities).clip(max=1e6).astype(int)
    return rows[_COLUMNS]


def _add_audit_labels(table: DataFrame, audit: DataFrame, round_number: int) -> DataFrame:
    """Return the review `table` with the labels that reached `compare` through another file.

    They fill the rounds that have no label yet. Other rows are added with probability 1, since the
    round `round_number` leaves them out of its draw.
    """
    numbers = table.row.map(parse_whole_number)
    is_blank = table.verified_label.str.strip() == ""
    is_unanswered = (
        is_blank.groupby(table.get("round", is_blank & False)).transform("all").astype(bool)
    )
    table.loc[is_unanswered, "verified_label"] = (
        numbers[is_unanswered].map(audit.verified_label).fillna("")
    )
    others = audit[(audit.verified_label != "") & ~audit.index.isin(numbers)]
    other_rows = _build_review_rows(others, round_number, np.ones(len(others)))
    return pd.concat([table, other_rows.astype(str).astype(object)]).fillna("")


def _read_audit(path: Path, expected_row_count: int | None) -> DataFrame:
    """Return the audit's `text`, `label` and `verified_label`, indexed and sorted by `row`."""
    audit = read_named_columns(path, ("row", "label", "text"), str(path))
    numbers = audit.row.map(parse_whole_number)
    if (
        numbers.isna().any()
        or not numbers.is_unique
        or expected_row_count not in (None, len(audit))
    ):
        raise UserError(
            f"{path}: rows were removed, added or renumbered; run `lossbench compare` again"
        )
    audit = audit.reindex(columns=["text", "label", "verified_label"], fill_value="")
    return audit.set_axis(numbers.astype(int)).sort_index()


def _predict_labels(metadata: dict[str, Any], audit: DataFrame, verified: VerifiedTable) -> ndarray:
    """Return the label model's probabilities (audit row, class), on the saved model's features."""
    class_names = list(map(str, metadata["classes"]))
    class_indices = {normalize_label(name): index for index, name in enumerate(class_names)}
    given_targets = np.array(
        [class_indices.get(normalize_label(label), -1) for label in audit.label]
    )
    targets = match_verified_rows(verified, audit.text.to_dict(), class_names)
    verified_targets = np.full(len(audit), -1)
    verified_targets[audit.index.get_indexer([row.number for row in verified.rows])] = targets
    network = select_linear_network(metadata["network"])
    corpus = Corpus(list(audit.text), metadata["tokeniser"])
    features = get_model_class(network).featurise(parse_model_config(network), corpus)
    rows = np.arange(len(audit))
    inputs = compute_label_model_inputs(network, features, rows, len(class_names))
    return predict_true_labels(inputs, given_targets, len(class_names), rows, verified_targets)


def _write_review_file(path: Path, table: DataFrame) -> None:
    """Write `table`. If that changes any existing byte, the old file is kept as a backup."""
    lines = map(format_csv_line, [table.columns, *table.itertuples(index=False)])
    content = "".join(lines).encode("utf-8-sig")  # without the mark, Excel misreads UTF-8
    if path.exists() and not content.startswith(path.read_bytes()):
        backup_path = create_backup_path(path.parent) / REVIEW_FILE
        storage.write_atomically(backup_path, b"")
        storage.copy_permissions(path, backup_path)
        backup_path.write_bytes(path.read_bytes())
    storage.write_atomically(path, content)
