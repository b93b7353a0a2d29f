"""Scores a saved model on new labelled rows, and tests the estimate that `compare` gave."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray
from pandas import DataFrame, Series
from scipy import special

from pipeline.analysis.statistics import (
    ALPHA,
    Estimate,
    compute_jackknife_pseudo_values,
    estimate_sample_mean,
    sum_estimates,
)
from pipeline.common.errors import UserError
from pipeline.common.plugins import METRICS, load_plugin
from pipeline.io.labels import normalize_label
from pipeline.io.raw_table import convert_to_text
from pipeline.io.split_columns import number_sources
from pipeline.io.user_dataset import LabelledRows, UserDatasetConfig, read_labelled_rows
from pipeline.predict import Predictor
from pipeline.report.document import format_bounded_estimate, format_metric, format_with_interval
from pipeline.tasks import TaskType, load_task_type, map_label_names


@dataclass(frozen=True, repr=False)
class Evaluation:
    """A model's scores on labelled rows, in percent. It displays as text.

    Attributes:
        row_count: The number of labelled rows.
        scores: By the name of each metric.
        classes: Per class: `rows`, and `precision`, `recall` and `f1` with their 95% intervals.
        out_of_scope_share: Of the rows. They are scored like the others. None for token labelling.
        metric: The one that `compare` selected the model by, if the model records it.
        promised: The estimate that `compare` gave in that metric.
        notes: On how the rows were read.
        outcome_noun: What `rows` of `classes` counts: "row", "span" or "token".
    """

    row_count: int
    scores: dict[str, Estimate]
    classes: DataFrame
    out_of_scope_share: float | None
    metric: str | None
    promised: Estimate | None
    notes: list[str]
    outcome_noun: str = "row"

    @property
    def difference(self) -> Estimate | None:
        """The score minus the promised one, with the sampling errors of both."""
        if self.metric not in self.scores or self.promised is None:
            return None
        promised = self.promised
        negated = Estimate(-promised.mean, promised.standard_error, promised.degrees_of_freedom)
        return sum_estimates([self.scores[self.metric], negated])

    @property
    def has_estimate_held(self) -> bool | None:
        """Whether the score is not significantly below the promised one; None if unknown."""
        difference = self.difference
        if difference is None or np.isnan(difference.standard_error):
            return None
        return difference.compute_interval()[1] >= 0

    def to_dict(self) -> dict[str, Any]:
        """Return the values that `lossbench evaluate --json` prints."""
        estimates = self.scores | ({"promised": self.promised} if self.promised else {})
        values: dict[str, float] = {}
        for name, estimate in estimates.items():
            low, high = np.clip(estimate.compute_interval(), 0, 100).tolist()
            values |= {name: estimate.mean, f"{name}_low": low, f"{name}_high": high}
        if self.out_of_scope_share is not None:
            values["out_of_scope"] = self.out_of_scope_share
        classes = self.classes.round(2).astype(object).where(self.classes.notna(), None)
        return {
            "rows": self.row_count,
            **{
                name: None if np.isnan(value) else round(value, 2) for name, value in values.items()
            },
            "metric": self.metric,
            "estimate_held": self.has_estimate_held,
            "classes": classes.to_dict("index"),
        }

    def __repr__(self) -> str:
        share = self.out_of_scope_share
        scope = "" if share is None else f", of which {share:.1f}% look out of scope"
        lines = [f"{self.row_count:,} rows{scope}. Brackets are 95% intervals."]
        lines += [
            f"{format_metric(name)}: {format_bounded_estimate(100, s)}"
            for name, s in self.scores.items()
        ]
        table = DataFrame({f"{self.outcome_noun.capitalize()}s": self.classes.rows})
        for name in ("precision", "recall", "f1"):
            bounds = self.classes[[name, f"{name}_low", f"{name}_high"]].dropna()
            table[name.capitalize()] = Series(
                ["{:.1f} [{:.0f}, {:.0f}]".format(*row) for row in bounds.to_numpy()], bounds.index
            )
        return "\n".join([*lines, "", table.to_string(na_rep="–"), "", self._describe_promise()])

    def _describe_promise(self) -> str:
        if self.has_estimate_held is None:
            return (
                "The estimate cannot be tested: the model records none, or an interval is lacking."
            )
        assert self.promised and self.difference and self.metric
        verdict = "The estimate held" if self.has_estimate_held else "The estimate did not hold"
        return (
            f"{verdict}: compare promised {format_bounded_estimate(100, self.promised)} in "
            f"{format_metric(self.metric)}, and these rows differ by "
            f"{format_with_interval(self.difference)}."
        )


def evaluate(
    model: Predictor | str | Path, data: DataFrame | str | Path, **options: Any
) -> Evaluation:
    """Score a saved model on labelled rows that it was not trained on.

    Args:
        model: A `Predictor`, or its directory.
        data: A DataFrame or the path of a file. A label that the model lacks counts as an error.
        options: `text`, `label`, `encoding`, `header`, `sheet`, `drop_labels` and `whole_labels`,
            as for `compare`. By default, those that the model was trained with.
    """
    predictor = model if isinstance(model, Predictor) else Predictor(model)
    names = {normalize_label(convert_to_text(label)): str(label) for label in predictor.classes}
    rows = _read_rows(predictor, data, options, names)
    unknown_names = {key: label for key, label in rows.labels_by_key.items() if key not in names}
    names |= unknown_names
    task_type = load_task_type(predictor.task_type.name, list(names.values()))
    given_task_type = load_task_type(task_type.name, [names[key] for key in rows.labels_by_key])
    given_names = given_task_type.outcome_names
    is_other_kind = task_type.list_metrics() != predictor.task_type.list_metrics()
    if is_other_kind or (
        unknown_names and set(given_names).isdisjoint(predictor.task_type.outcome_names)
    ):
        raise UserError(
            f"the data shares no label with the model: it has {min(unknown_names.values())!r} "
            "where the model has "
            f"{predictor.classes[0]!r}; choose the column with --label"
        )
    targets = task_type.encode_targets(
        [map_label_names(names.__getitem__, keys) for keys in rows.keys]
    )
    is_token = task_type.row_unit == "token"
    details = predictor.predict_details(
        [text.split(" ") if is_token else text for text in rows.texts]
    )
    predictions = details.targets

    group_ids = number_sources(rows.sources or rows.texts)
    if is_token:
        group_ids = group_ids.repeat(list(map(len, rows.keys)))
    scores = {
        name: _estimate_score(task_type, name, targets, predictions, group_ids)
        for name in task_type.list_metrics()
    }
    notes = rows.notes
    if unknown_names:
        preview = ", ".join(map(repr, list(unknown_names.values())[:10]))
        notes = [
            *notes,
            f"{len(unknown_names)} label(s) are no class of the model, and count as errors: "
            f"{preview}",
        ]
    promise = dict(predictor.metadata.get("estimate", {}))
    metric = promise.pop("metric", None)
    classes = _score_classes(task_type, targets, predictions, task_type.outcome_names)
    promised = Estimate(**promise) if promise else None
    out_of_scope_share = None if is_token else 100 * float(details.out_of_scope.mean())
    return Evaluation(
        len(rows.texts),
        scores,
        classes,
        out_of_scope_share,
        metric,
        promised,
        notes,
        task_type.outcome_noun,
    )


def _read_rows(
    predictor: Predictor,
    data: DataFrame | str | Path,
    options: dict[str, Any],
    known_keys: Collection[str],
) -> LabelledRows:
    training_settings = UserDatasetConfig(
        files=[""],
        task=predictor.task_type.name,
        text=predictor.text_column,
        **predictor.metadata.get("reading", {}),
    )
    values = training_settings.model_dump(include={"files", "task", "drop_labels", "whole_labels"})
    values |= {name: value for name, value in options.items() if value is not None}
    return read_labelled_rows(data, UserDatasetConfig(**values), training_settings, known_keys)


def _estimate_score(
    task_type: TaskType, metric: str, targets: ndarray, predictions: ndarray, group_ids: ndarray
) -> Estimate:
    """Estimate `metric`, with the rows of a group as one observation."""
    values = compute_jackknife_pseudo_values(
        task_type, load_plugin(METRICS, metric), targets, predictions
    )
    group_sums = Series(values - values.mean()).groupby(group_ids).sum()
    estimate = estimate_sample_mean(values.mean() + group_sums * len(group_sums) / len(values))
    return estimate.limit_to_sample_size(len(group_sums))


def _score_classes(
    task_type: TaskType, targets: ndarray, predictions: ndarray, names: Sequence[str]
) -> DataFrame:
    """Return each class's scores with Jeffreys intervals, the lowest F1 first."""
    counts = DataFrame(task_type.count_outcomes(targets, predictions)._asdict())
    counts = counts.set_axis(names[: len(counts)]).query("labelled + predicted > 0")
    table = DataFrame({"rows": counts.labelled})
    union_sizes = counts.labelled + counts.predicted - counts.right
    for name, totals in (
        ("precision", counts.predicted),
        ("recall", counts.labelled),
        ("f1", union_sizes),
    ):
        low, high = (
            special.betaincinv(counts.right + 0.5, totals - counts.right + 0.5, q)
            for q in (ALPHA / 2, 1 - ALPHA / 2)
        )
        shares = counts.right / totals
        for suffix, values in (
            ("", shares),
            ("_low", np.minimum(low, shares)),
            ("_high", np.maximum(high, shares)),
        ):
            # F1 is an increasing function of the Jaccard index, which is a proportion.
            table[name + suffix] = 100 * (2 * values / (1 + values) if name == "f1" else values)
    return table.sort_values(["f1", "rows"], ascending=[True, False])
