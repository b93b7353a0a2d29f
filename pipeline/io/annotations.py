"""Interprets the label cells of labelling tools, and resolves several annotators' answers."""

import ast
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from numpy import ndarray

from pipeline.io.labels import normalize_label
from pipeline.io.list_cells import parse_list_cell
from pipeline.io.raw_table import convert_to_text

LABEL_STUDIO_COLUMNS = frozenset(
    {"id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time"}
)
ARGILLA_SUFFIX = ".responses"
MIN_POSITIVE_SCORE = 0.5
_ANSWER_KEYS = frozenset({"choices", "rating", "taxonomy"})  # Label Studio's


class Votes(list[Any]):
    """A cell with one answer per annotator. An answer is a label or a list of labels."""


def is_label_studio_answer(value: object) -> bool:
    """Return whether `value` is a Label Studio choice, rating or taxonomy result."""
    return isinstance(value, dict) and bool(value) and value.keys() <= _ANSWER_KEYS


def is_score_mapping(value: object) -> bool:
    """Return whether `value` maps labels to scores from 0 to 1, as spaCy's `cats` does."""
    if not isinstance(value, dict):
        return False
    scores = (score for score in value.values() if score is not None)
    return all(isinstance(score, int | float) and 0 <= score <= 1 for score in scores)


def extract_answer_labels(answer: dict[str, Any]) -> list[str]:
    """Return the labels in the `value` of a Label Studio result."""
    labels = [*_convert_to_list(answer.get("choices")), *_convert_to_list(answer.get("rating"))]
    labels += [" > ".join(map(str, path)) for path in _convert_to_list(answer.get("taxonomy"))]
    return sorted({convert_to_text(label) for label in labels})


def parse_label_cell(cell: Any) -> Any:
    """Return a tool's structured label as a list of labels or as `Votes`; any other unchanged."""
    if isinstance(cell, str):
        if not cell.startswith(("{", "[{")):
            return cell
        parsed = parse_label_cell(_parse_literal(cell))
        return parsed if isinstance(parsed, list) else cell
    if is_label_studio_answer(cell):
        return extract_answer_labels(cell)
    if is_score_mapping(cell):
        return [label for label, score in cell.items() if (score or 0) >= MIN_POSITIVE_SCORE]
    if isinstance(cell, list | ndarray) and len(cell):
        if all(map(is_label_studio_answer, cell)):
            return [label for answer in cell for label in extract_answer_labels(answer)]
        if all(isinstance(item, dict) and {"value", "user_id"} <= item.keys() for item in cell):
            statuses = [response.get("status") for response in cell]
            return parse_argilla_responses([response["value"] for response in cell], statuses)
    return cell


def parse_argilla_responses(responses: object, statuses: object) -> Votes:
    """Return the submitted responses. One without a status counts as submitted."""
    status_by_index = dict(enumerate(_convert_to_list(statuses)))
    return Votes(
        response
        for index, response in enumerate(_convert_to_list(responses))
        if status_by_index.get(index) in ("submitted", None)
    )


def select_majority(answers: Iterable[object]) -> str | None:
    """Return the most frequent answer as text: "" if there is none, and None for a tie."""
    labels = [label for label in map(convert_to_text, answers) if label.strip()]
    if not labels:
        return ""
    ranking = Counter(map(normalize_label, labels)).most_common(2)
    top_class, top_count = ranking[0]
    if len(ranking) > 1 and ranking[1][1] == top_count:
        return None
    return next(label for label in labels if normalize_label(label) == top_class)


def is_label_studio_table(header: Sequence[str]) -> bool:
    """Return whether `header` is of a Label Studio export with a row per annotation.

    Those are its CSV and JSON-MIN exports.
    """
    return {"id", "annotation_id", "annotator"} <= set(header)


def find_task_column(header: Sequence[str]) -> int | None:
    """Return the index of the column that is equal for the annotations of one task, if any."""
    name = "id" if is_label_studio_table(header) else "_task_hash"  # the second is Prodigy's
    return header.index(name) if name in header else None


def _parse_literal(text: str) -> Any:
    """Parse JSON, or the Python literal that pandas writes to CSV. Return None for other text."""
    try:
        value = ast.literal_eval(text) if text.lstrip("[{").startswith("'") else json.loads(text)
    except ValueError, SyntaxError, TypeError, RecursionError:
        return None
    return value or None


def _convert_to_list(value: object) -> list[Any]:
    """Return the items of a list, an array or a serialized list; wrap any other non-empty value."""
    if (items := parse_list_cell(value)) is not None:
        return items
    return [] if value in (None, "") else [value]
