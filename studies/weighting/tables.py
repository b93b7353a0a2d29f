"""The guide's tables."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pandas as pd
from pandas import DataFrame

from pipeline.analysis.comparisons import (
    estimate_mean,
    estimate_objective_difference,
    run_tests_against_reference,
)
from pipeline.analysis.results import filter_rows
from pipeline.analysis.statistics import Estimate
from pipeline.report.document import (
    BLANK,
    ReportTable,
    format_metric_name,
    format_number,
    format_with_interval,
    format_with_margin,
    mark_bold,
    pivot_cells,
)
from pipeline.reproduction.published import PAPERS, get_published_value
from studies.weighting.analysis import (
    GROUPS,
    REAL_NOISE,
    GuideAnalysis,
    estimate_gap_to_oracle,
    filter_by_development,
)
from studies.weighting.text_templates import describe_condition, render_text


class _DatasetSubset(NamedTuple):
    name: str  # the suffix of its tables' file names
    title: str
    is_development: bool


_SUBSETS = (
    _DatasetSubset("new", "held-out datasets", is_development=False),
    _DatasetSubset("seen", "blend's development datasets", is_development=True),
)
_PUBLISHED_TITLES = {"kim": "Kim's CNN, published", "ensemble": "the ensemble, published"}


def _split_by_group(entries: DataFrame) -> dict[str, DataFrame]:
    """Return the entries of each non-empty group, then all of them under "All"."""
    groups = {name: filter_rows(entries, group=name) for name in GROUPS}
    return {name: group for name, group in groups.items() if not group.empty} | {"All": entries}


def _pivot_differences(tests: DataFrame, column_key: str) -> DataFrame:
    """Return a row per objective and a column per `column_key`, with significant cells in bold."""
    texts = [
        mark_bold(format_with_interval(test.difference), test.wins or test.loses)
        for test in tests.itertuples()
    ]
    return pivot_cells(tests, "objective", column_key, texts)


def build_recommendation_table(
    analysis: GuideAnalysis, verification_gains: Mapping[str, Estimate]
) -> ReportTable:
    """Tabulate each scenario's recommended loss and its risks, beside the gains of other remedies.

    `verification_gains` are those of verified labels under real noise, by metric.
    """
    rows = []
    for item in analysis.recommendations:
        objective = item.recommended_objective
        advice = (
            f"{objective} ({item.parameters})"
            if item.is_significant and item.parameters
            else objective
        )
        loss_gain = format_with_interval(item.difference)
        risks = ""
        if item.is_significant:
            risks = "; ".join(
                f"{format_number(difference.mean)} {format_metric_name(entries)} {setting}"
                for difference, entries, setting in analysis.find_risks(objective)
            )
        else:
            loss_gain = f"{item.selected_objective} is not significant: {loss_gain}"
        has_real_noise = item.entries.group.iloc[0] == REAL_NOISE
        other_gains = (
            analysis.estimate_model_gain(item),
            verification_gains[item.entries.metric.iloc[0]] if has_real_noise else None,
        )
        rows.append(
            [
                f"{item.scenario} ({format_metric_name(item.entries)})",
                mark_bold(advice),
                analysis.select_safe_objective(objective),
                loss_gain,
                *(format_with_interval(gain) if gain else BLANK for gain in other_gains),
                risks,
            ]
        )
    header = ["Your data", "With hybrid", "With another model", "Gain from the loss"]
    header += ["From an encoder", "From 100 verified labels", "The loss's risk"]
    cells = DataFrame(rows, columns=header)
    note = render_text("recommendations")
    return ReportTable("advice", "Which loss to use", cells, note, text_column_count=len(header))


def build_blend_tables(analysis: GuideAnalysis) -> Iterator[ReportTable]:
    """Compare `blend` with ce, its control and the oracle, in one table per dataset subset."""
    header = "Metric,Data,Minus ce,Minus its control,Gap to the best,ce's gap".split(",")
    for subset in _SUBSETS:
        rows = []
        for metric_entries in analysis.entries_by_metric.values():
            entries = filter_by_development(metric_entries, is_development=subset.is_development)
            for group_name, group in _split_by_group(entries).items():
                row = [format_metric_name(group), group_name]
                for reference in ("ce", "blend_ce"):
                    row.append(
                        format_with_interval(
                            estimate_objective_difference(group, "blend", reference)
                        )
                    )
                for objective in ("blend", "ce"):
                    row.append(format_number(estimate_gap_to_oracle(group, objective).mean))
                rows.append(row)
        yield ReportTable(
            f"blend_{subset.name}",
            f"blend on {subset.title}",
            DataFrame(rows, columns=header),
            render_text("blend_note", entries=entries),
            text_column_count=2,
        )


def build_difference_tables(analysis: GuideAnalysis) -> Iterator[ReportTable]:
    """Tabulate every objective's difference from ce by group, per dataset subset and metric."""
    for subset in _SUBSETS:
        for metric, metric_entries in analysis.entries_by_metric.items():
            entries = filter_by_development(metric_entries, is_development=subset.is_development)
            tests = pd.concat(
                run_tests_against_reference(group).assign(group=group_name)
                for group_name, group in _split_by_group(entries).items()
            )
            mean_differences = filter_rows(tests, group="All").score.round(6)
            descending_order = (-mean_differences).argsort(kind="stable")
            yield ReportTable(
                f"leads_{metric}_{subset.name}",
                f"Differences from ce in {format_metric_name(entries)}, on {subset.title}",
                _pivot_differences(tests, "group").iloc[descending_order],
                render_text("difference_note"),
                is_collapsible=subset.is_development,
            )


def build_dataset_score_tables(analysis: GuideAnalysis) -> Iterator[ReportTable]:
    """Tabulate the scores of ce, the recommended losses, `ensemble` and `blend`, per metric."""
    recommended = [item.recommended_objective for item in analysis.recommendations]
    objectives = list(dict.fromkeys(["ce", *recommended, "ensemble", "blend"]))
    for metric, entries in analysis.entries_by_metric.items():
        scores = entries.pivot(index=["group", "dataset"], columns="objective", values="score")
        cells = scores.loc[list(GROUPS), objectives].map(format_number)
        cells = cells.reset_index(names=["Data", "Dataset"])
        title = f"Test {format_metric_name(entries)} by dataset"
        note = render_text("scores_note")
        yield ReportTable(
            f"scores_{metric}", title, cells, note, text_column_count=2, is_collapsible=True
        )


def build_paper_comparison_table(analysis: GuideAnalysis) -> ReportTable:
    """Tabulate the accuracies of `hybrid` below the published ones of the static CNN."""
    datasets = PAPERS["cnn"]["datasets"]
    rows = []
    for source, source_title in _PUBLISHED_TITLES.items():
        published = [
            get_published_value("cnn", "table3", "static", source, dataset=dataset)
            for dataset in datasets
        ]
        mean = sum(published) / len(published)
        rows.append([source_title, *map(format_number, published), format_number(mean)])
    clean_entries = filter_rows(analysis.entries_by_metric["accuracy"], dataset=datasets, noise=0)
    for objective in ("ce", "blend"):
        entries = filter_rows(clean_entries, objective=objective)
        scores = entries.set_index("dataset").score[datasets].map(format_number)
        mean_text = format_with_margin(estimate_mean(entries))
        rows.append([f"hybrid with {objective}", *scores, mean_text])
    cells = DataFrame(rows, columns=["Model", *datasets, "Mean"])
    title = "hybrid beside the paper's accuracies"
    return ReportTable("paper", title, cells, render_text("paper_note"))


def build_transfer_tables(analysis: GuideAnalysis) -> Iterator[ReportTable]:
    """Tabulate the differences from ce with each model, in one table per dataset."""
    for dataset, tests in analysis.transfer_tests.groupby("dataset", sort=False):
        cells = _pivot_differences(tests, "model")
        ce_scores = tests.groupby("model", sort=False).reference_score.first()
        cells.loc[len(cells)] = ["ce's own score", *map(format_number, ce_scores)]
        title = f"Differences from ce on {describe_condition(tests)}"
        yield ReportTable(f"models_{dataset}", title, cells, render_text("transfer_note"))
