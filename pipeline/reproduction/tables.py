"""The papers' tables, with the measured values next to the published ones."""

import math
from collections.abc import Iterator

from pandas import DataFrame

from pipeline.analysis.comparisons import estimate_entry_means
from pipeline.analysis.results import filter_rows
from pipeline.data.dataset import DatasetMetadata
from pipeline.experiment.plan import resolve_models
from pipeline.report.document import (
    BLANK,
    ReportTable,
    format_number,
    format_percent,
    format_with_margin,
    mark_bold,
    pivot_cells,
)
from pipeline.report.report_data import ReportData
from pipeline.reproduction.claims import ACCURACY_TOLERANCE_POINTS, MAX_TIME_OVERHEAD_PERCENT
from pipeline.reproduction.published import PAPERS, Paper, filter_paper_entries, get_published_value
from pipeline.reproduction.text_templates import render_note, render_text

_SOURCE_TITLES = {
    "kim": "Kim (2014)",
    "mandelbaum": "Mandelbaum et al.",
    "ensemble": "ensemble, paper",
}


def _append_published_value(
    text: str, metadata: DatasetMetadata, paper: Paper, *keys: str, format_spec: str = ".1f"
) -> str:
    """Append the dataset's published value under `keys` in parentheses, if there is one.

    A user dataset has none, even if it has the name of a benchmark dataset.
    """
    value = get_published_value(paper, *keys, dataset=metadata.name)
    if metadata.is_user_dataset or math.isnan(value):
        return text
    return f"{text} ({format_number(value, format_spec)})"


def build_verdict_table(claims: DataFrame) -> ReportTable:
    """Tabulate `claims`. Each distinct caveat becomes a footnote, so the table fits one screen."""
    footnotes = [text for text in claims.caveats.unique() if text]
    references = [f" (note {footnotes.index(text) + 1})" if text else "" for text in claims.caveats]
    cells = claims.assign(ours=claims.ours + references, verdict=claims.verdict.map(mark_bold))
    cells = cells[["claim", "published", "ours", "verdict"]].rename(columns=str.capitalize)
    note = render_text(
        "verdict_rules",
        footnotes=footnotes,
        max_time_overhead=MAX_TIME_OVERHEAD_PERCENT,
        accuracy_tolerance=ACCURACY_TOLERANCE_POINTS,
    )
    return ReportTable("claims", "The papers' claims", cells, note, text_column_count=4)


def build_dataset_table(report_data: ReportData) -> ReportTable:
    """Build the CNN paper's Table 1: the statistics of each dataset."""
    rows = []
    for name, metadata in report_data.metadata.items():
        statistics = {
            "classes": len(metadata.classes),
            "mean_tokens": metadata.mean_tokens,
            "rows": metadata.row_count,
            "vocabulary": metadata.vocabulary_size,
        }
        cells = [
            _append_published_value(
                f"{value:,}", metadata, "cnn", "table1", key, format_spec=",.0f"
            )
            for key, value in statistics.items()
        ]
        test_size = (
            f"{metadata.test_row_count:,}"
            if metadata.test_row_count
            else f"{metadata.fold_count} folds"
        )
        coverage = report_data.coverage.get(name, {}).get("token_coverage", math.nan)
        rows.append(
            [name, *cells, test_size, f"{metadata.duplicate_count:,}", format_number(coverage)]
        )
    header = "Dataset,Classes,Mean tokens,Rows,Vocabulary,Test,Repeats,Coverage".split(",")
    table = DataFrame(rows, columns=header)
    return ReportTable("table1_datasets", "Table 1. Datasets", table, render_text("table1"))


def build_model_table(report_data: ReportData) -> ReportTable:
    """Build the CNN paper's Table 2: the settings of each model."""
    config = report_data.config
    models = resolve_models(config)
    columns = {}
    for model in report_data.entries.model.unique():
        network, training = models[model]
        settings = network | training.model_dump(exclude_none=True)
        published = PAPERS["cnn"]["table2"].get(model, {})
        columns[model] = {
            key: str(value) if published.get(key, value) == value else f"{value} ({published[key]})"
            for key, value in settings.items()
        }
    cells = DataFrame(columns).fillna(BLANK).reset_index(names="Setting")
    has_overrides = config.search or any(item.train for item in config.objectives.values())
    note = render_text("table2", has_overrides=has_overrides)
    return ReportTable("table2_models", "Table 2. Models", cells, note)


def build_cnn_paper_tables(report_data: ReportData) -> Iterator[ReportTable]:
    """Yield those of the CNN paper's Tables 3 to 5 that have results."""
    entries = filter_paper_entries(report_data.accuracy_entries, "cnn")
    ensemble_entries = filter_rows(entries, objective="ensemble")
    if not ensemble_entries.empty:
        yield _build_literature_table(report_data, ensemble_entries)
    static_entries = filter_rows(entries, model="static")
    if not static_entries.empty:
        yield ReportTable(
            "table4_losses",
            "Table 4. The ensemble and the single losses, static model",
            _build_accuracy_cells(report_data, static_entries, "cnn", "table4", ".1f"),
            render_note("accuracy_note", report_data, static_entries),
        )
    if not report_data.timing.empty:
        yield _build_timing_table(report_data)


def build_noise_paper_tables(report_data: ReportData) -> Iterator[ReportTable]:
    """Yield the noise paper's accuracy table for each noise rate that has results."""
    paper_entries = filter_paper_entries(report_data.accuracy_entries, "noise")
    for rate, entries in paper_entries.groupby("noise"):
        yield ReportTable(
            f"noise_{100 * rate:g}",
            f"Softmax regression, {format_percent(rate)} label noise",
            _build_accuracy_cells(report_data, entries, "noise", f"{rate:g}", ".0f"),
            render_note("accuracy_note", report_data, entries),
        )


def _build_accuracy_cells(
    report_data: ReportData, entries: DataFrame, paper: Paper, table_key: str, format_spec: str
) -> DataFrame:
    """Return a row per dataset and a column per objective; `format_spec` formats the paper's."""
    texts = [
        _append_published_value(
            format_with_margin(accuracy),
            report_data.metadata[entry.dataset],
            paper,
            table_key,
            entry.objective,
            format_spec=format_spec,
        )
        for entry, accuracy in zip(entries.itertuples(), estimate_entry_means(entries), strict=True)
    ]
    return pivot_cells(entries, "dataset", "objective", texts)


def _build_literature_table(report_data: ReportData, entries: DataFrame) -> ReportTable:
    datasets = list(entries.dataset.unique())
    rows = []
    for model, model_entries in entries.groupby("model", sort=False):
        for source, source_title in _SOURCE_TITLES.items():
            published = [
                get_published_value("cnn", "table3", model, source, dataset=dataset)
                for dataset in datasets
            ]
            rows.append([model, source_title, *map(format_number, published)])
        texts = map(format_with_margin, estimate_entry_means(model_entries))
        measured = dict(zip(model_entries.dataset, texts, strict=True))
        rows.append([model, "ensemble, ours", *(measured.get(name, BLANK) for name in datasets)])
    cells = DataFrame(rows, columns=["Model", "Source", *datasets])
    title = "Table 3. The ensemble and earlier CNNs"
    note = render_note("table3", report_data, entries)
    return ReportTable("table3_literature", title, cells, note, text_column_count=2)


def _build_timing_table(report_data: ReportData) -> ReportTable:
    timing = report_data.timing
    texts = []
    for row in timing.itertuples():
        text = f"{sum(row.seconds):.2f}"
        metadata = report_data.metadata[row.dataset]
        texts.append(_append_published_value(text, metadata, "cnn", "table5", row.objective))
    cells = pivot_cells(timing, "dataset", "objective", texts)
    title = f"Table 5. CPU seconds for {len(timing.seconds[0])} epochs, {timing.model[0]} model"
    return ReportTable("table5_cpu_time", title, cells, render_text("table5"))
