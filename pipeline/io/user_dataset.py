"""Reads a user's labelled tables into a `RawDataset`."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NamedTuple, TypeIs

from pydantic import Field
lazy from pandas import DataFrame

from pipeline.common.errors import UserError
from pipeline.common.plugins import TASK_TYPES, list_plugins
from pipeline.common.settings import Settings, validate_choices
from pipeline.data.dataset import TEST, TRAIN
from pipeline.data.raw_dataset import RawDataset
from pipeline.io.column_selection import ColumnSelection, assign_text_roles, normalize_column_name
from pipeline.io.label_parsers import OtherTaskError, detect_task, load_parser_class
from pipeline.io.labels import normalize_label
from pipeline.io.readers import frame
from pipeline.io.row_collector import RowCollector, create_id_column_error
from pipeline.io.split_columns import ColumnOption, SplitColumnCollector
from pipeline.io.table_reader import TableReader
from pipeline.tasks import DEFAULT_TASK_TYPE, TextLabel, load_task_type, map_label_names

type DataSource = DataFrame | str | Path


class UserDatasetConfig(Settings):
    """The files of a user's dataset, and the options for reading them."""

    files: Annotated[list[str], Field(min_length=1, max_length=2)]  # the second is a test file
    text: str | int | list[str | int] | None = None  # several columns are joined
    label: str | int | list[str | int] | None = None  # several are 0/1 columns, one per label
    task: str | None = None  # by default it is read from the first file
    encoding: str | None = None
    header: bool | None = None
    drop_labels: Sequence[str | int] = []  # these mean "no label"
    whole_labels: bool = False  # a cell such as "a,b" is one class
    sheet: str | None = None  # of the first file, if that is a workbook
    test_sheet: str | None = None  # of the second
    group: ColumnOption = None  # rows with equal cells share a fold
    time: ColumnOption = None  # orders the rows

    def select_columns(self, is_test: bool) -> ColumnSelection:
        """Return what to read from the test file, or else from the training file."""
        label_columns = self.label if isinstance(self.label, list) else [self.label]
        columns = assign_text_roles(self.text) | {"label": next(iter(label_columns), None)}
        task_type = load_task_type(self.task or DEFAULT_TASK_TYPE)
        sheet = self.test_sheet if is_test else self.sheet
        return ColumnSelection(
            columns,
            header=self.header,
            sheet=sheet,
            indicator_columns=label_columns if len(label_columns) > 1 else (),
            expects_tokens=task_type.row_unit == "token" if self.task else None,
            unlabelled_keys={normalize_label(str(label)) for label in self.drop_labels},
            expects_indicators=not task_type.has_exclusive_classes,
        )


def read_user_dataset(settings: UserDatasetConfig) -> RawDataset:
    """Read the labelled rows of `settings.files`."""
    return read_sources(settings.files, settings)[0]


def read_sources(
    sources: Sequence[DataSource], settings: UserDatasetConfig
) -> tuple[RawDataset, list[TableReader]]:
    """Return the labelled rows of `sources`, which `open_tables` takes, and their readers."""
    if settings.task:
        validate_choices("task", [settings.task], list_plugins(TASK_TYPES))
    tables = open_tables(sources, settings)
    task_name = settings.task or detect_task(tables[0])
    if task_name == (settings.task or DEFAULT_TASK_TYPE):
        try:
            return _read_tables(tables, settings, task_name), tables
        except OtherTaskError as error:
            if settings.task:
                raise
            task_name = error.task_name
    tables = open_tables(sources, settings.model_copy(update={"task": task_name}))
    return _read_tables(tables, settings, task_name), tables


def open_tables(sources: Sequence[DataSource], settings: UserDatasetConfig) -> list[TableReader]:
    """Return a reader per source.

    Args:
        sources: The training data and, optionally, the test data, as DataFrames or file paths.
        settings: The columns and file options. `settings.files` is not used.
    """
    tables = []
    for index, source in enumerate(sources):
        is_test = index > 0
        selection = settings.select_columns(is_test)
        if _is_data_frame(source):
            name = "the test data" if is_test else "the data"
            tables.append(_open_data_frame(source, name, selection))
        else:
            tables.append(TableReader.open(Path(source), selection, settings.encoding))
    return tables


def _is_data_frame(source: DataSource) -> TypeIs[DataFrame]:
    # Paths are excluded first, because evaluating `DataFrame` imports pandas.
    return not isinstance(source, str | Path) and isinstance(source, DataFrame)


def _open_data_frame(data: DataFrame, name: str, selection: ColumnSelection) -> TableReader:
    # A DataFrame's column name may be an integer, which takes precedence over a column number.
    number_by_name = {column: number for number, column in enumerate(data.columns, 1)}
    columns = {
        role: number_by_name.get(column, column) for role, column in selection.columns.items()
    }
    indicators = [number_by_name.get(column, column) for column in selection.indicator_columns]
    selection = replace(
        selection, columns=columns, indicator_columns=indicators, header=None, sheet=None
    )
    return TableReader(frame.read_data_frame(data), Path(name), selection)


def _read_tables(
    tables: list[TableReader], settings: UserDatasetConfig, task_name: str
) -> RawDataset:
    """Read and validate the labelled rows of a training table and, optionally, a test table."""
    parser = load_parser_class(task_name)(settings.task is not None, settings.whole_labels)
    collector = RowCollector(
        parser, settings.drop_labels, SplitColumnCollector(tables[0], settings.group, settings.time)
    )
    _validate_same_columns(tables[0], tables[-1])
    for table, role in zip(tables, (TRAIN, TEST), strict=False):
        collector.read_table(table, role, accepts_all_splits=len(tables) == 1)
    train_class_counts = collector.count_classes(TRAIN)
    _validate_class_counts(tables[0], train_class_counts)
    test_keys = list(collector.count_classes(TEST))
    if test_keys and train_class_counts.keys().isdisjoint(test_keys):
        raise UserError(
            f"{tables[-1].path} shares no label with the training rows: it has {test_keys[0]!r} "
            f"where they have {min(train_class_counts)!r}"
        )

    display_labels = collector.get_display_labels()
    notes = [note for table in tables for note in table.notes]
    notes += collector.build_label_notes(display_labels, train_class_counts)
    # A column with no more values than classes may be the label in disguise, if a text has just
    # one.
    class_count = len(train_class_counts) if isinstance(collector.rows[0][1], str) else 0
    return RawDataset(
        rows=[
            (text, map_label_names(display_labels.__getitem__, keys), role)
            for text, keys, role in collector.rows
        ],
        numbers=collector.row_numbers,
        tokeniser=parser.tokeniser,
        task_type=task_name,
        credit=" and ".join(table.path.name for table in tables),
        is_user_dataset=True,
        split_columns=collector.split_columns.select_columns(
            [role == TRAIN for *_, role in collector.rows], class_count
        ),
        notes=notes,
    )


class LabelledRows(NamedTuple):
    """Rows to evaluate a model on."""

    texts: list[str]
    keys: list[TextLabel]  # the normalized labels
    labels_by_key: dict[str, str]
    sources: list[str]  # the cells of the group column; empty without one
    notes: list[str]


def read_labelled_rows(
    source: DataSource,
    settings: UserDatasetConfig,
    training_settings: UserDatasetConfig,
    known_keys: Collection[str],
) -> LabelledRows:
    """Read the labelled rows of `source`, however few; of a file with splits, the test rows.

    A column that `settings` does not name is taken by its name in `training_settings`, if the
    table has that. The label column is otherwise detected. `known_keys` are the normalized labels
    of the model.
    """
    text = settings.text or training_settings.text
    try:
        names = {"text": text, "label": settings.label or training_settings.label}
        (table,) = open_tables([source], settings.model_copy(update=names))
    except UserError:
        names = {"text": text if isinstance(text, list) else settings.text, "label": settings.label}
        (table,) = open_tables([source], settings.model_copy(update=names))
    if isinstance(training_settings.label, list) and not settings.label:
        _validate_indicator_columns(table, training_settings.label)
    has_group = training_settings.group in table.list_other_columns().values()
    group = training_settings.group if has_group else False
    parser_class = load_parser_class(settings.task or DEFAULT_TASK_TYPE)
    parser = parser_class(True, settings.whole_labels, known_keys)
    collector = RowCollector(
        parser, settings.drop_labels, SplitColumnCollector(table, group, False)
    )
    collector.read_table(table, TEST, accepts_all_splits=False)
    return LabelledRows(
        texts=[text for text, _, _ in collector.rows],
        keys=[key for _, key, _ in collector.rows],
        labels_by_key=collector.get_display_labels(),
        sources=collector.split_columns.cells_by_name[str(group)],
        notes=table.notes,
    )


def _validate_indicator_columns(table: TableReader, expected_names: Sequence[str | int]) -> None:
    """Raise if `table` has 0/1 columns, but not all of the training data's."""
    names = set(map(normalize_column_name, table.layout.list_indicator_names()))
    for name in expected_names if names else ():
        if normalize_column_name(str(name)) not in names:
            raise UserError(
                f"{table.path} lacks the 0/1 column {name!r}, which the training data has"
            )


def _validate_same_columns(train: TableReader, test: TableReader) -> None:
    """Raise if the tables use differently named columns although one of them has both names."""
    headers = [set(map(normalize_column_name, table.layout.header)) for table in (train, test)]
    _validate_indicator_columns(test, train.layout.list_indicator_names())
    has_indicators = train.layout.indicator_indices or test.layout.indicator_indices
    for role in ("text",) if has_indicators else ("text", "label"):
        train_name = str(train.layout.describe_column(role))
        test_name = str(test.layout.describe_column(role))
        names = {normalize_column_name(train_name), normalize_column_name(test_name)}
        if len(names) > 1 and any(names <= header for header in headers):
            raise UserError(
                f"the {role}s would be {train_name!r} in {train.path} but {test_name!r} in "
                f"{test.path}; name a column that both have with --{role}"
            )


def _validate_class_counts(table: TableReader, class_counts: Counter[str]) -> None:
    """Raise if there is only one class, or if the labels are mostly distinct."""
    if len(class_counts) < 2:
        column = table.layout.describe_labels()
        only_class = min(class_counts, default="")
        raise UserError(f"{table.path}: column {column!r} has only one class, {only_class!r}")
    row_count = class_counts.total()
    if len(class_counts) > max(2, row_count / 2):
        raise create_id_column_error(table, f"{len(class_counts):,} in {row_count:,} rows")
