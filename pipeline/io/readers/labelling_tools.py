"""Adapts the JSON exports of Label Studio, Prodigy and spaCy, whose labels need decoding."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pipeline.io.annotations import Votes, extract_answer_labels, is_score_mapping
from pipeline.io.column_selection import ColumnSelection, normalize_column_name
from pipeline.io.list_cells import has_spans, parse_span
from pipeline.io.raw_table import convert_to_text

JsonRow = dict[str, Any]
RowIteratorFactory = Callable[[], Iterator[Any]]  # each call starts from the first row
_PRODIGY_ANSWERS = ("accept", "reject", "ignore")


@dataclass
class ExportAdapter:
    """A conversion of an export's rows, and the values for the same fields of `RawTable`."""

    convert_row: Callable[[JsonRow], JsonRow] = lambda row: row
    suggested_columns: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)


def detect_export(iterate_rows: RowIteratorFactory, selection: ColumnSelection) -> ExportAdapter:
    """Return the adapter for the tool that wrote the rows; by default, one that changes nothing."""

    def iterate_objects() -> Iterator[JsonRow]:
        return (row for row in iterate_rows() if row and isinstance(row, dict))

    first_row = next(iterate_objects(), {})
    if isinstance(first_row.get("data"), dict) and isinstance(first_row.get("annotations"), list):
        return _create_label_studio_adapter(iterate_objects, first_row, selection)
    if "label" in selection.columns and first_row.get("answer") in _PRODIGY_ANSWERS:
        return _create_prodigy_adapter(iterate_objects, selection)
    is_spacy_export = is_score_mapping(first_row.get("cats"))
    if is_spacy_export and selection.columns.get("label", "") is None:
        names = set(map(normalize_column_name, first_row))
        has_label_column = not names.isdisjoint(selection.get_candidate_names("label"))
        return ExportAdapter(suggested_columns={} if has_label_column else {"label": "cats"})
    return ExportAdapter()


def _create_label_studio_adapter(
    iterate_tasks: RowIteratorFactory, first_row: JsonRow, selection: ColumnSelection
) -> ExportAdapter:
    """Return an adapter that makes each question a column of `Votes`, under its own name."""
    has_spans_by_question = {
        question: has_spans(items)
        for task in iterate_tasks()
        for annotation in _list_annotations(task)
        for question, items in annotation.items()
    }

    def convert_row(task: JsonRow) -> JsonRow:
        annotations = _list_annotations(task)
        votes = {q: Votes(a.get(q, []) for a in annotations) for q in has_spans_by_question}
        return {"id": task.get("id"), "data": task.get("data")} | votes

    # Spans beside choices are evidence for them, unless tokens are expected.
    questions = [
        q for q, value in has_spans_by_question.items() if value == bool(selection.expects_tokens)
    ]
    questions = sorted(questions or has_spans_by_question)
    suggested_columns = (
        {"text": f"data.{min(first_row['data'])}"} if len(first_row["data"]) == 1 else {}
    )
    return ExportAdapter(convert_row, suggested_columns, questions=questions)


def _list_annotations(task: JsonRow) -> list[dict[str, list[Any]]]:
    """Return, for each annotation that was not cancelled, its labels or spans by question."""
    annotations = []
    for annotation in _filter_objects(task.get("annotations")):
        items_by_question: dict[str, list[Any]] = defaultdict(list)
        for result in _filter_objects(annotation.get("result")):
            for value in _filter_objects([result.get("value")]):
                items = items_by_question[str(result.get("from_name", "label"))]
                new_items: list[Any] = (
                    [value] if parse_span(value) else extract_answer_labels(value)
                )
                items += [item for item in new_items if item not in items]
        if not annotation.get("was_cancelled"):
            annotations.append(
                {question: items for question, items in items_by_question.items() if items}
            )
    return annotations


def _filter_objects(items: object) -> list[JsonRow]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _create_prodigy_adapter(
    iterate_rows: RowIteratorFactory, selection: ColumnSelection
) -> ExportAdapter:
    """Return an adapter that drops rejected and ignored rows.

    A row's `answer` says whether its `label`, or its choice in `accept`, is correct. If `answer`
    is itself the label, rejected rows are kept.
    """
    if not all(row.get("answer") in (*_PRODIGY_ANSWERS, None) for row in iterate_rows()):
        return ExportAdapter()
    answer_counts = Counter(row.get("answer") for row in iterate_rows())
    column = "accept" if any(row.get("accept") for row in iterate_rows()) else "label"
    requested_column = selection.columns["label"]
    has_labels = any(row.get(column) for row in iterate_rows())
    if (
        (selection.expects_tokens or not has_labels)
        and any(has_spans(r.get("spans")) for r in iterate_rows())
        and requested_column != "answer"
    ):
        column = "spans"
    # If all rows have the same label, the question was whether it applies.
    elif (
        requested_column == "answer"
        or len({convert_to_text(row.get(column)) for row in iterate_rows() if row}) == 1
    ):
        column = requested_column if isinstance(requested_column, str) else "answer"
    if column == "label" and (adapter := _create_binary_prodigy_adapter(iterate_rows, selection)):
        return adapter
    dropped_answers = ["ignore"] if column == "answer" else ["reject", "ignore"]
    notes = [
        f"{answer_counts[answer]:,} row(s) with the answer {answer!r} are left out"
        for answer in dropped_answers
        if answer_counts[answer]
    ]

    def convert_row(row: JsonRow) -> JsonRow:
        return {} if row.get("answer") in dropped_answers else row

    return ExportAdapter(convert_row, {"label": column}, notes)


def _create_binary_prodigy_adapter(
    iterate_rows: RowIteratorFactory, selection: ColumnSelection
) -> ExportAdapter | None:
    """Return an adapter with a row per text, if each label was a question and several apply."""
    votes_by_text: dict[str, Counter[str]] = defaultdict(Counter)
    first_rows: dict[str, JsonRow] = {}
    for row in iterate_rows():
        if row.get("answer") in ("accept", "reject") and isinstance(row.get("label"), str):
            text = convert_to_text(row.get("text"))
            votes_by_text[text][row["label"]] += 1 if row["answer"] == "accept" else -1
            first_rows.setdefault(text, row)
    labels_by_text = {text: list(+votes) for text, votes in votes_by_text.items()}
    multi_label_count = sum(len(labels) > 1 for labels in labels_by_text.values())
    has_rejections = any(-votes for votes in votes_by_text.values())
    is_multi_label = has_rejections and multi_label_count >= max(2, len(first_rows) / 50)
    if not labels_by_text or not (is_multi_label or selection.expects_indicators):
        return None

    def convert_row(row: JsonRow) -> JsonRow:
        text = convert_to_text(row.get("text"))
        return row | {"label": labels_by_text[text]} if row == first_rows.get(text) else {}

    return ExportAdapter(convert_row, {"label": "label"})
