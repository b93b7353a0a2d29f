"""Reports whether another interpretation of the CNN paper reproduces its results.

An interpretation changes a choice that the paper leaves open.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from pandas import DataFrame, Series

from pipeline.analysis.comparisons import (
    compute_objective_differences,
    estimate_mean,
    run_paired_tests,
)
from pipeline.analysis.curves import compute_weight_shares
from pipeline.analysis.results import filter_ensembles, filter_rows
from pipeline.common import storage
from pipeline.experiment.workspace import Workspace
from pipeline.report import tables
from pipeline.report.canvas import add_legend, create_panels, label_rows
from pipeline.report.document import (
    Block,
    Contents,
    Heading,
    Link,
    Page,
    ReportFigure,
    ReportTable,
    format_bounded_estimate,
    format_list,
    format_number,
    format_p_value,
    format_with_interval,
    format_with_margin,
    pivot_cells,
)
from pipeline.report.exports import write_exports
from pipeline.report.report_data import ReportData
from pipeline.report.writers import write_document
from pipeline.reproduction.analysis import ReproductionAnalysis
from pipeline.reproduction.caveats import enable_caveats
from pipeline.reproduction.published import compute_published_difference, get_published_accuracy
from pipeline.reproduction.sensitivity_analysis import summarize_scale_dependent_results
from studies.readings.extensions import generate_convergence_blocks, generate_sparse_blocks

STUDY_DIRECTORY = Path(__file__).parent
INTERPRETATIONS = {  # description: (the ensemble's objective, ce's objective)
    "as in the benchmark": ("ensemble", "ce"),
    "hinge on scores": ("ensemble_score_hinge", "ce"),
    "summed loss": ("ensemble_sum", "ce_sum"),
    "η₂ = 2": ("ensemble_eta2_low", "ce"),
    "η₂ = 20,000": ("ensemble_eta2_high", "ce"),
    "uniform λ start": ("ensemble_uniform", "ce"),
    "plain SGD": ("ensemble_sgd", "ce_sgd"),
    "plain SGD, summed loss": ("ensemble_sgd_sum", "ce_sgd_sum"),
    "σ = 0.5": ("ensemble_sigma_half", "ce"),
    "σ = 1": ("ensemble_sigma_one", "ce"),
    "every term scaled to ce's gradient": ("ensemble_scaled", "ce"),
    "no L2": ("ensemble_no_l2", "ce_no_l2"),
}
SST_DATASETS = ("sst1", "sst2")
_TRAINING_DATA_BY_SUFFIX = {
    "": "training sentences",
    "_phrases": "training phrases",
    "_leaked": "DELIBERATELY INVALID: training and test phrases",
}


def compute_interpretation_differences(entries: DataFrame) -> DataFrame:
    """Return the paired differences ensemble minus ce, per `interpretation` and dataset."""
    sentence_entries = filter_rows(entries, grid="grid")
    differences = {
        name: compute_objective_differences(sentence_entries, objective, reference)
        for name, (objective, reference) in INTERPRETATIONS.items()
    }
    phrase_entries = filter_rows(entries, dataset=[f"{name}_phrases" for name in SST_DATASETS])
    differences["training on phrases"] = compute_objective_differences(phrase_entries, "ensemble")
    return pd.concat(table.assign(interpretation=name) for name, table in differences.items())


def run_interpretation_tests(differences: DataFrame) -> DataFrame:
    """Run one paired test per interpretation.

    Returns:
        The result of `run_paired_tests`, plus these means over the interpretation's datasets:
        `published_difference`, `ce_accuracy`, `published_ce_accuracy` and `final_shares` (the
        ensemble's final weight shares, shape (term,)).
    """
    means = []
    for _, group in differences.groupby("interpretation", sort=False):
        shares = [compute_weight_shares(records)[:, -1].mean(axis=0) for records in group.records]
        published_ce_accuracies = group.dataset.map(lambda name: get_published_accuracy(name, "ce"))
        means.append(
            {
                "published_difference": compute_published_difference(group, "ensemble"),
                "ce_accuracy": group.reference_score.mean(),
                "published_ce_accuracy": published_ce_accuracies.mean(),
                "final_shares": np.mean(shares, axis=0),
            }
        )
    return run_paired_tests(differences, ["interpretation"]).join(DataFrame(means))


def _describe_verdict(tests: DataFrame) -> str:
    """Return a sentence on whether any interpretation reproduces the published difference."""
    # An interpretation is ruled out if its whole interval lies below the published difference.
    upper_bounds = tests.difference.map(lambda difference: difference.compute_interval()[1])
    plausible = tests[upper_bounds >= tests.published_difference]
    if plausible.empty:
        return "No."
    confirmed = plausible[plausible.wins]
    if confirmed.empty:
        names = format_list(plausible.interpretation)
        return f"No interpretation is shown to, but {names} cannot be ruled out."
    ensemble_accuracies = confirmed.ce_accuracy + confirmed.score
    if (ensemble_accuracies < confirmed.published_ce_accuracy).all():
        return f"Only where ce itself suffers: {format_list(confirmed.interpretation)}."
    return f"Yes: {format_list(confirmed.interpretation)}."


def _describe_ensemble_differences_from_ce(tests: DataFrame) -> str:
    best = tests.loc[tests.score.idxmax()]
    winners = format_list(tests.interpretation[tests.wins]) if tests.wins.any() else "none"
    return (
        f"Of {len(tests)} interpretations, the ensemble clearly beats ce under {winners}, "
        f"and is clearly worse under {tests.loses.sum()}. Its largest mean difference is "
        f"{format_with_interval(best.difference)} points ({best.interpretation}), where the "
        f"paper reports {best.published_difference:+.1f} on the same datasets."
    )


def _describe_largest_weight(tests: DataFrame) -> str:
    """Return a sentence on the interpretations in which ce ends with the largest weight."""
    names = tests.interpretation[tests.final_shares.map(np.argmax) == 0]  # ce is the first term
    scope = "no interpretation" if names.empty else f"these alone: {format_list(names)}"
    return f"Cross-entropy ends with the largest mean weight under {scope}."


def _describe_sst_accuracy(entries: DataFrame, dataset: str) -> str:
    valid_entries = filter_rows(filter_ensembles(entries), dataset=[dataset, f"{dataset}_phrases"])
    best = valid_entries.loc[[valid_entries.dev.idxmax()]]
    leaked_entries = filter_rows(entries, dataset=f"{dataset}_leaked")
    leaked_accuracy = estimate_mean(filter_rows(leaked_entries, objective="ensemble"))
    leaked_no_l2_accuracy = estimate_mean(filter_rows(leaked_entries, objective="ensemble_no_l2"))
    return (
        f"On {dataset} the paper reports {get_published_accuracy(dataset):.1f}. The valid one "
        f"with the best validation score ({best.objective.item()} on {best.dataset.item()}) gives "
        f"{format_bounded_estimate(100, estimate_mean(best))}. With phrases of the test "
        "sentences in training, "
        "which is deliberately invalid, the ensemble gives "
        f"{format_bounded_estimate(100, leaked_accuracy)}, "
        f"or without L2 {format_bounded_estimate(100, leaked_no_l2_accuracy)}."
    )


def _describe_protocol(report_data: ReportData) -> str:
    config = report_data.config
    epochs = report_data.entries.groupby("model").epochs.max()
    return (
        f"The static model on {format_list(config.grid.datasets)} with {config.protocol.seeds} "
        "seeds, "
        f"for {epochs['static']:g} epochs on sentences and "
        f"{epochs['static_short']:g} on phrases. An interpretation changes one choice of "
        "the benchmark, except that SGD with a summed loss changes two, to follow Algorithm 1 to "
        "the letter. SGD keeps the paper's learning rate. Nothing was tuned; phrases are "
        "also trained without L2, under which a network can memorise a leak. An interpretation "
        "rescues the "
        "paper if the ensemble's gain is significant after Holm's correction and its interval "
        "reaches "
        "the published gain. The scaled variant is also run on "
        f"{format_list(config.more_grids['folded'].datasets)}, with {config.protocol.folds} folds."
    )


def _build_difference_table(
    report_data: ReportData, differences: DataFrame, tests: DataFrame
) -> ReportTable:
    differences = differences.assign(dataset=differences.dataset.str.removesuffix("_phrases"))
    texts = (format_number(score, "+.1f") for score in differences.score)
    cells = pivot_cells(differences, "interpretation", "dataset", texts)
    cells.insert(1, "ce's accuracy", tests.ce_accuracy.map(format_number))
    cells["Mean"] = tests.difference.map(format_with_interval)
    cells["p"] = tests.p_value.map(format_p_value)
    cells["Final λ²"] = [
        " / ".join(f"{share:.2f}" for share in shares) for shares in tests.final_shares
    ]
    note = (
        "The ensemble minus ce under the same interpretation, in points. The mean weights the "
        "datasets equally, and has a 95% interval and "
        "Holm's p over these rows. Final λ² is the mean share of ce / correntropy / hinge. "
    )
    note += report_data.describe_caveats(filter_rows(report_data.entries, grid="grid"))
    return ReportTable("readings", "The ensemble minus ce", cells, note)


def _build_leak_table(entries: DataFrame) -> ReportTable:
    columns = [(dataset, objective) for dataset in SST_DATASETS for objective in ("ce", "ensemble")]
    rows = []
    for dataset_suffix, training_data in _TRAINING_DATA_BY_SUFFIX.items():
        for objective_suffix, title_suffix in (("", ""), ("_no_l2", ", no L2")):
            row = [training_data + title_suffix]
            for dataset, objective in columns:
                entry = filter_rows(
                    entries,
                    dataset=dataset + dataset_suffix,
                    objective=objective + objective_suffix,
                )
                row.append(format_with_margin(estimate_mean(entry)))
            rows.append(row)
    published = [get_published_accuracy(dataset, objective) for dataset, objective in columns]
    rows.append(["the paper", *map(format_number, published)])
    cells = DataFrame(rows, columns=["Trained on", *map(" ".join, columns)])
    note = (
        "The invalid rows add every phrase of the test sentences' parse trees except the whole "
        "sentences. Some phrases lack only a full stop, and so equal their sentence once cleaned."
    )
    return ReportTable("leak", "SST test accuracy by training data", cells, note)


def _plot_differences(tests: DataFrame) -> ReportFigure:
    x_label = "The ensemble minus ce, in points"
    figure, (panel,) = create_panels([""], x_label, height=0.22 * len(tests))
    positions = range(len(tests))
    margins = [difference.compute_margin() for difference in tests.difference]
    panel.axvline(0, color="black", lw=0.8)
    label = "ours, with its 95% interval"
    panel.errorbar(tests.score, positions, xerr=margins, fmt="o", label=label)
    panel.plot(tests.published_difference, positions, "x", color="#D55E00", label="the paper's")
    label_rows(panel, list(tests.interpretation), max_length=40)
    add_legend(figure)
    return ReportFigure("readings", "Each interpretation against the paper", figure)


def summarize_scaled_results(report_data: ReportData) -> Series:
    """Return `summarize_scale_dependent_results` with each objective's scaled form in its place."""
    runs = filter_rows(report_data.runs, model="static")
    runs = runs[runs.objective.str.endswith("_scaled") | (runs.objective == "ce")]
    runs = runs.assign(objective=runs.objective.str.removesuffix("_scaled")).reset_index(drop=True)
    # The renamed objectives do not match the configuration, and the summary shows no caveats.
    scaled_data = replace(report_data, runs=runs, describe_caveats=lambda entries: "")
    return summarize_scale_dependent_results(ReproductionAnalysis(scaled_data))


def build_blocks(report_data: ReportData) -> Iterator[Block]:
    """Yield the report's blocks in order."""
    enable_caveats(report_data)
    entries = report_data.entries
    differences = compute_interpretation_differences(entries)
    tests = run_interpretation_tests(differences)
    yield f"{_describe_verdict(tests)} {_describe_ensemble_differences_from_ce(tests)}"
    yield _describe_largest_weight(tests)
    for dataset in SST_DATASETS:
        yield _describe_sst_accuracy(entries, dataset)
    yield "This shows what a leak would do to the scores, and nothing of what the authors did."
    yield Link(
        "The reproduction", "../../../reports", "has the scaled variant on all seven datasets."
    )
    yield Contents()
    yield _plot_differences(tests)
    yield _build_difference_table(report_data, differences, tests)
    yield _build_leak_table(entries)
    yield from generate_convergence_blocks(report_data)
    yield from generate_sparse_blocks(report_data)
    yield Heading("Protocol")
    yield _describe_protocol(report_data)
    yield Page("details", "Every score, and provenance")
    yield from tables.build_score_tables(report_data)
    yield tables.build_measurement_table(report_data)
    yield Heading("Provenance")
    yield from tables.build_provenance_tables(report_data)


def write_study_report() -> None:
    """Write the report, scaled.json and the exports to the study's reports directory."""
    report_data = ReportData.load(Workspace.load(STUDY_DIRECTORY / "params.yaml"))
    directory = STUDY_DIRECTORY / "reports"
    write_document(
        "Would another interpretation rescue the paper?", build_blocks(report_data), directory
    )
    scaled_json = summarize_scaled_results(report_data).to_json(indent=1)
    storage.write_atomically(directory / "scaled.json", scaled_json + "\n")
    write_exports(report_data, directory, {})


if __name__ == "__main__":
    write_study_report()
