"""The sections on training to convergence, and on sparse weights over many terms."""

from collections.abc import Iterator

import numpy as np
from pandas import DataFrame, Series

from pipeline.analysis.comparisons import (
    compute_objective_differences,
    compute_paired_differences,
    estimate_entry_means,
    estimate_mean,
    estimate_objective_difference,
)
from pipeline.analysis.curves import compute_weight_shares
from pipeline.analysis.results import filter_rows
from pipeline.report.document import (
    Block,
    Heading,
    ReportTable,
    format_list,
    format_number,
    format_with_interval,
)
from pipeline.report.report_data import ReportData

CONVERGED_MODEL = "static_converged"
SPARSE_CONTROLS = {
    "sparse_dense": "the same rule with softmax, which keeps every term",
    "sparse_equal": "the same terms, scaled alike, at equal weights",
    "ce": "ce alone",
}


def generate_convergence_blocks(report_data: ReportData) -> Iterator[Block]:
    """Yield how much of the ensemble's difference from ce goes when both train to convergence."""
    entries = report_data.entries
    converged = filter_rows(entries, model=CONVERGED_MODEL)
    limited = filter_rows(entries, model="static", dataset=list(converged.dataset))
    before, after = (compute_objective_differences(e, "ensemble") for e in (limited, converged))
    change = estimate_mean(compute_paired_differences(after, before, on=["dataset"]))
    epoch_limit = limited.trial.iloc[0].train.epochs
    settings = converged.trial.iloc[0].train
    runs = [run for records in converged.records for run in records]
    yield Heading("Training to convergence")
    yield (
        f"After {epoch_limit} epochs the ensemble minus ce is "
        f"{format_with_interval(estimate_mean(before))} points, with {len(before)} datasets "
        f"weighted equally. Trained until {settings.patience} epochs bring no better validation "
        f"score, it is {format_with_interval(estimate_mean(after))}. So slow convergence accounts "
        f"for {format_with_interval(change, '.1f')} points of the deficit. Of {len(runs)} runs, "
        f"{sum(run.best_epoch > epoch_limit for run in runs)} are best after epoch {epoch_limit}, "
        f"and {sum(run.epochs == settings.epochs for run in runs)} reach the limit of "
        f"{settings.epochs}."
    )
    best_epochs = converged.pivot(index="dataset", columns="objective", values="best_epoch")
    after = before[["dataset"]].merge(after)  # in the same order
    cells = DataFrame(
        {
            "Dataset": before.dataset,
            f"After {epoch_limit} epochs": map(format_with_interval, estimate_entry_means(before)),
            "Converged": map(format_with_interval, estimate_entry_means(after)),
        }
    )
    for objective in ("ce", "ensemble"):
        cells[f"Best epoch, {objective}"] = cells.Dataset.map(best_epochs[objective]).map(
            "{:.0f}".format
        )
    note = "Points of accuracy with 95% intervals, and the converged runs' mean best epochs."
    yield ReportTable("convergence", "The ensemble minus ce, by length of training", cells, note)


def generate_sparse_blocks(report_data: ReportData) -> Iterator[Block]:
    """Yield how sparse the weighting `sparse` is, and its differences from its controls."""
    entries = filter_rows(report_data.entries, grid="grid")
    sparse = filter_rows(entries, objective="sparse")
    shares = np.concatenate([compute_weight_shares(records)[:, -1] for records in sparse.records])
    mean_shares = Series(shares.mean(axis=0), sparse.terms.iloc[0]).nlargest(3)
    largest = format_list(f"{term} ({share:.0%})" for term, share in mean_shares.items())
    yield Heading("Sparse weights")
    yield (
        "Both papers propose sparse weights as a next step. The weighting sparse steers the "
        "weights "
        f"of {shares.shape[1]} terms by held-out rows. A run ends with "
        f"{format_number(np.count_nonzero(shares, axis=1).mean())} of them above 0, on average; "
        f"the largest mean weights go to {largest}."
    )
    rows = [
        [title, format_with_interval(estimate_objective_difference(entries, "sparse", control))]
        for control, title in SPARSE_CONTROLS.items()
    ]
    cells = DataFrame(rows, columns=["Control", "sparse minus the control"])
    note = f"Points of accuracy with 95% intervals; {format_list(sparse.dataset)} count equally."
    yield ReportTable("sparse", "Sparse weights against their controls", cells, note)
