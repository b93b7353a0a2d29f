"""The audit's table: rows by how likely their label is wrong."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray
from pandas import DataFrame, Series

from pipeline.data.corpus import Corpus
from pipeline.data.dataset import Dataset
from pipeline.io.output import LABEL_SEPARATOR
from pipeline.predict import Label
from pipeline.training.config import VerifiedLabel


def build_audit_table(
    dataset: Dataset,
    corpus: Corpus,
    probabilities: ndarray,
    classes: Sequence[Label],
    verified: Sequence[VerifiedLabel],
    has_learned: bool,
) -> DataFrame:
    """Return the rows of audit.csv, the most doubtful label first.

    Args:
        dataset: Gives the rows, by `list_audited_rows`.
        corpus: Gives their texts.
        probabilities: Of each row's true label (row, class).
        classes: The labels as the user has them.
        verified: If there are any, `probabilities` are a label model's.
        has_learned: Without it, only verified errors are flagged.
    """
    rows = dataset.list_audited_rows()
    targets = dataset.targets[rows]
    task_type = dataset.task_type
    verified_indices = np.searchsorted(rows, [label.row for label in verified])
    verified_targets = np.array([label.target for label in verified], int)
    if verified:
        probabilities[verified_indices] = 0
        probabilities[verified_indices, verified_targets] = 1
        issues = score_corrected_labels(probabilities, targets)
    elif task_type.has_exclusive_classes:
        issues = score_label_issues(probabilities, targets, dataset.group_ids[rows])
    else:
        issues = score_label_set_issues(probabilities, targets, dataset.group_ids[rows])
    suggested = np.array(issues.suggested.tolist())
    text_indices = dataset.text_indices[rows]
    audit = DataFrame(
        {
            "row": dataset.row_numbers[rows],
            "text": [corpus.texts[index] for index in text_indices],
            "label": task_type.decode_labels(targets, classes),
            "suggested": task_type.decode_labels(suggested, classes),
            "doubt": issues.doubt.astype(float).round(6),
            "flagged": issues.flagged & (has_learned | issues.index.isin(verified_indices)),
        }
    )
    if verified:
        audit["verified_label"] = Series(
            task_type.decode_labels(verified_targets, classes), verified_indices, object
        )
    if task_type.row_unit == "token":
        audit = _keep_most_doubtful_tokens(audit, text_indices)
    return audit.sort_values("doubt", ascending=False, kind="stable", ignore_index=True)


def _keep_most_doubtful_tokens(audit: DataFrame, text_indices: ndarray) -> DataFrame:
    """Return a row per text, of a flagged token if it has any, with its `token` and `position`."""
    audit["position"] = audit.groupby(text_indices).cumcount() + 1
    audit = audit.loc[(audit.doubt + audit.flagged).groupby(text_indices).idxmax()]
    tokens = [text.split(" ")[p - 1] for text, p in zip(audit.text, audit.position, strict=True)]
    audit.insert(2, "token", tokens)
    return audit


def score_label_set_issues(
    probabilities: ndarray, targets: ndarray, group_ids: ndarray
) -> DataFrame:
    """Apply `score_label_issues` to each label as two classes, and combine the results.

    A row's doubt is its highest, and its suggestion changes the flagged labels and the most
    doubtful.
    """
    targets = targets[:, : probabilities.shape[1]]
    doubts = np.empty(targets.shape, np.float32)
    is_flagged = np.empty(targets.shape, bool)
    for index, column in enumerate(probabilities.T):
        issues = score_label_issues(
            np.stack([1 - column, column], 1), targets[:, index].astype(int), group_ids
        )
        doubts[:, index] = issues.doubt
        is_flagged[:, index] = issues.flagged
    row_doubts = doubts.max(axis=1)
    is_changed = is_flagged | ((doubts == row_doubts[:, None]) & (doubts > 0.5))
    return DataFrame(
        {
            "suggested": list(targets ^ is_changed),
            "doubt": row_doubts,
            "flagged": is_flagged.any(axis=1),
        }
    )


def format_audit_table(audit: DataFrame) -> DataFrame:
    """Return `audit` with each list of labels joined, as CSV holds it."""

    def join_labels(label: object) -> object:
        return LABEL_SEPARATOR.join(map(str, label)) if isinstance(label, list) else label

    return audit.assign(
        label=audit.label.map(join_labels), suggested=audit.suggested.map(join_labels)
    )


def score_corrected_labels(probabilities: ndarray, targets: ndarray) -> DataFrame:
    """Return each row's `suggested` class, `doubt` and `flagged`, from a label model."""
    suggested = probabilities.argmax(axis=1)
    doubt = 1 - probabilities[np.arange(len(targets)), targets].astype(float)
    return DataFrame({"suggested": suggested, "doubt": doubt, "flagged": suggested != targets})


def score_label_issues(probabilities: ndarray, targets: ndarray, group_ids: ndarray) -> DataFrame:
    """Return each row's `suggested` class, its `doubt` from 0 to 1, and whether it is `flagged`.

    A row is flagged where the model prefers another class, and is as confident of it as it is on
    average of that class's own rows: the threshold of confident learning (Northcutt et al. 2021).

    Args:
        probabilities: (row, class), from models that never saw the row.
        targets: The given class (row).
        group_ids: Equal for duplicates (row).
    """
    indices = np.arange(len(targets))
    class_sizes = np.bincount(targets, minlength=probabilities.shape[1])
    self_confidence = probabilities[indices, targets]
    thresholds = np.bincount(targets, self_confidence, len(class_sizes)) / class_sizes.clip(min=1)
    suggested = probabilities.argmax(axis=1)
    is_confident = probabilities[indices, suggested] >= np.maximum(thresholds[suggested], 0.5)
    # A class of one text is absent from the training rows whenever that text is scored. A single
    # row may be a mistyped label, but several duplicates confirm it.
    group_counts = Series(group_ids).groupby(targets).transform("nunique").to_numpy()
    is_confirmed = (group_counts == 1) & (class_sizes[targets] > 1)
    doubt = np.where(is_confirmed, 0, 1 - self_confidence.astype(float))
    suggested = np.where(is_confirmed, targets, suggested)
    is_flagged = (suggested != targets) & is_confident & (group_counts > 1)
    return DataFrame({"suggested": suggested, "doubt": doubt, "flagged": is_flagged})
