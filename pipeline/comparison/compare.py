"""From a user's labelled texts to an answer, a model and an audit, without git or DVC."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pandas import DataFrame

from pipeline.analysis.statistics import Estimate
from pipeline.comparison.answer import (
    MAX_SUMMARY_OBJECTIVES,
    format_answer_paragraphs,
    format_score_table,
)
from pipeline.comparison.audit import format_audit_table
from pipeline.comparison.config import build_comparison_config, convert_options
from pipeline.comparison.fit import FittedClassifier, fit_classifier
from pipeline.comparison.output_directory import (
    AUDIT_FILE,
    REPORTS,
    lock_output_directory,
    publish_output,
    stage_output,
    validate_output_directory,
)
from pipeline.comparison.page import generate_blocks
from pipeline.comparison.result import Comparison
from pipeline.comparison.user_data import read_user_data
from pipeline.comparison.verified_table import REVIEW_FILE, read_verified_table
from pipeline.experiment.run_store import RUN_STORE_DIRECTORY, RunStore
from pipeline.io.split_columns import ColumnOption
from pipeline.io.user_dataset import DataSource
from pipeline.report.exports import write_exports
from pipeline.report.writers import write_csv, write_document
from pipeline.tasks import load_task_type

logger = logging.getLogger(__name__)


def compare(
    data: DataSource,
    *,
    text: str | int | Sequence[str | int] | None = None,
    label: str | int | Sequence[str | int] | None = None,
    task: str | None = None,
    test: DataSource | None = None,
    verified: DataSource | None = None,
    group: ColumnOption = None,
    time: ColumnOption = None,
    metric: str | None = None,
    out: str | Path | None = None,
    encoder: str | Path | None = None,
    settings: Sequence[str] = (),
    jobs: int | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    drop_labels: Sequence[str | int] = (),
    whole_labels: bool = False,
    sheet: str | None = None,
    test_sheet: str | None = None,
) -> Comparison:
    """Compare losses on labelled texts, and return the answer, the best model and a label audit.

    Args:
        data: A DataFrame or the path of a file.
        text: The text column's name or number, or several to join. By default it is detected.
        label: The label column's name or number, or several 0/1 columns. By default it is detected.
        task: "single_label", "multi_label" or "token_labeling". By default it is detected.
        test: Test data, which replaces cross-validation.
        verified: A table with the columns `row` and `verified_label`, such as `review` writes.
        group: The column whose equal cells mark rows of one source, which share a fold. By
            default it is detected; False turns that off.
        time: The column that orders the rows, to train on earlier ones and score on later ones. By
            default a date column is used so if later rows score lower; False turns that off.
        metric: "auto", "accuracy", "macro_f1", "balanced_accuracy", "micro_f1" or "span_f1".
        out: A directory for the model, the audit and a report. Without it, nothing is written.
        encoder: A model on the Hugging Face hub, or a directory.
        settings: Other parameters, each as "key=value".
        jobs: The number of workers; by default one per core.
        encoding: The files' encoding, if it is detected wrongly.
        header: Whether the files have a header row, if that is ambiguous.
        drop_labels: Labels that mean "unlabelled".
        whole_labels: Whether a label such as "a,b" is one class.
        sheet: The workbook sheet of `data`.
        test_sheet: The workbook sheet of `test`.
    """
    directory = None if out is None else Path(out)
    if directory:
        input_paths = [Path(source) for source in (data, test) if isinstance(source, str | Path)]
        validate_output_directory(directory, input_paths)
    user_dataset = read_user_data(
        data,
        test,
        text=text,
        label=label,
        task=task,
        encoding=encoding,
        header=header,
        drop_labels=drop_labels,
        whole_labels=whole_labels,
        sheet=sheet,
        test_sheet=test_sheet,
        group=group,
        time=time,
    )
    task_type = load_task_type(user_dataset.raw.task_type)
    if verified is not None:
        task_type.require_support("--verified")
        user_dataset = user_dataset._replace(verified=read_verified_table(verified, directory))
    changes = convert_options(settings, metric, encoder, jobs)
    config, notices = build_comparison_config(
        user_dataset.name, changes, user_dataset.texts, task_type
    )
    if verified is None and directory and (directory / REVIEW_FILE).exists():
        notices.append(f"{directory / REVIEW_FILE} is not used; give it as --verified.")
    for notice in notices:
        logger.warning(notice)

    with lock_output_directory(directory):
        store = RunStore(directory / RUN_STORE_DIRECTORY if directory else None)
        fitted = fit_classifier(user_dataset, config, store)
        if isinstance(data, DataFrame):
            fitted.audit.index = data.index[fitted.audit.row - 1]
        model_notes = dict.fromkeys(note for results in fitted.results for note in results.notes)
        notices += [f"{note.capitalize()}." for note in model_notes]
        lines = [*notices, *fitted.analysis.metadata.split_notes, *format_answer_paragraphs(fitted)]
        if directory:
            lines += _describe_backups(_write_output(fitted, lines, directory))
            store.remove_unused_keys()
    analysis = fitted.analysis
    summary = format_score_table(analysis, MAX_SUMMARY_OBJECTIVES)
    metric_name = analysis.selected_entry.metric
    return Comparison(
        lines,
        metric_name,
        analysis.score_table,
        fitted.audit,
        fitted.predictor,
        summary,
        fitted.verification,
    )


def _write_output(fitted: FittedClassifier, answer: list[str], directory: Path) -> list[Path]:
    """Publish the model, audit, results and report. Return the backups of the user's files."""
    with stage_output(directory) as staging_directory:
        fitted.predictor.save(staging_directory)
        write_csv(staging_directory / AUDIT_FILE, format_audit_table(fitted.audit))
        for results in fitted.results:
            experiment = results.experiment
            name = experiment.name
            if not experiment.trials:
                name = f"baselines/{experiment.dataset}-{experiment.objective}"
            results.save(staging_directory / f"results/{name}.json")
        title = f"Which loss for {fitted.analysis.metadata.credit}?"
        write_document(title, generate_blocks(fitted, answer), staging_directory / REPORTS)
        write_exports(
            fitted.analysis.report_data,
            staging_directory / REPORTS,
            _list_verification_metrics(fitted),
        )
        return publish_output(staging_directory, directory)


def _list_verification_metrics(fitted: FittedClassifier) -> dict[str, float]:
    """Return the estimates from verified labels, with their intervals, for metrics.json."""
    metrics: dict[str, float] = {}
    for name, estimate in vars(fitted.verification).items() if fitted.verification else ():
        if isinstance(estimate, Estimate) and math.isfinite(estimate.standard_error):
            low, high = np.clip(
                estimate.compute_interval(), -100 if name == "gain" else 0, 100
            ).tolist()
            metrics |= {name: estimate.mean, f"{name}_low": low, f"{name}_high": high}
    return {name: round(value, 2) for name, value in metrics.items()}


def _describe_backups(paths: list[Path]) -> list[str]:
    if not paths:
        return []
    preview = ", ".join(map(str, paths[:3])) + (", ..." if len(paths) > 3 else "")
    return [f"{len(paths)} file(s) that may hold your edits were moved, not overwritten: {preview}"]
