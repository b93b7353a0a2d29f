"""Describes how results deviate from the papers' protocol, which is the default configuration."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

from pandas import DataFrame

from pipeline.analysis.results import filter_rows
from pipeline.experiment.config import Config
from pipeline.experiment.plan import ResolvedModel, resolve_models
from pipeline.inference.model import parse_model_config
from pipeline.report.document import format_count
from pipeline.report.report_data import ReportData
from pipeline.report.tables import flatten_mapping
from pipeline.reproduction.text_templates import render_text

type ResolvedModels = dict[str, ResolvedModel]

DEFAULT_CONFIG = Config()


class ProtocolDeviations(NamedTuple):
    """The differences between some entries' protocol and the default one."""

    reduced_counts: list[str]  # of folds, seeds or epochs, as in "2 seeds"
    changed_settings: list[str]  # as in "loss.sigma = 1.0"
    vector_source: str | None  # None if no model reads pretrained word vectors


def enable_caveats(report_data: ReportData) -> None:
    """Make the notes of `report_data` describe deviations from the papers' protocol."""
    report_data.describe_caveats = partial(describe_caveats, report_data.config)


def describe_caveats(config: Config, entries: DataFrame) -> str:
    """Render the caveats of `entries`. User datasets have none."""
    entries = filter_rows(entries, is_user_dataset=False)
    if entries.empty:
        return ""
    return render_text("caveats", entries=entries, **find_deviations(config, entries)._asdict())


def find_deviations(config: Config, entries: DataFrame) -> ProtocolDeviations:
    """Compare the parts of `config` that affect `entries` with the defaults."""
    uses_vectors = any(parse_model_config(network).reads_vectors for network in entries.network)
    return ProtocolDeviations(
        reduced_counts=sorted(set(_describe_reduced_counts(entries))),
        changed_settings=list(dict.fromkeys(_describe_changed_settings(config, entries))),
        vector_source=config.vectors.source if uses_vectors else None,
    )


@cache
def _resolve_default_models() -> ResolvedModels:
    return resolve_models(DEFAULT_CONFIG)


def _describe_reduced_counts(entries: DataFrame) -> Iterator[str]:
    default_models = _resolve_default_models()
    for entry in entries.itertuples():
        if entry.folds:
            if entry.folds < DEFAULT_CONFIG.protocol.folds:
                yield format_count(entry.folds, "fold")
        elif len(entry.records) < DEFAULT_CONFIG.protocol.seeds:
            yield format_count(len(entry.records), "seed")
        if entry.model in default_models:
            _, default_training = default_models[entry.model]
            if entry.trial.train.epochs < default_training.epochs:
                yield format_count(entry.trial.train.epochs, "epoch")


def _describe_changed_settings(config: Config, entries: DataFrame) -> Iterator[str]:
    settings = _collect_settings(config, resolve_models(config), entries)
    defaults = _collect_settings(DEFAULT_CONFIG, _resolve_default_models(), entries)
    for key, value in sorted(settings.items()):
        if defaults.get(key, value) == value:
            continue
        is_reduced_count = key.endswith("epochs") and value < defaults[key]
        if not is_reduced_count:
            yield f"{key} = {value}"
    if config.search:
        yield "a search on validation scores"
    for entry in filter_rows(entries, objective=DEFAULT_CONFIG.linear.objectives).itertuples():
        if config.get_objective(entry.variant) != DEFAULT_CONFIG.get_objective(entry.objective):
            yield f"{entry.objective} is redefined"


def _collect_settings(config: Config, models: ResolvedModels, entries: DataFrame) -> dict[str, Any]:
    """Return the settings that affect `entries`, with dotted keys."""
    included: dict[str, Any] = {grid: {"noise_kind"} for grid in entries.grid[entries.noise > 0]}
    included |= {
        "loss": True,
        "verification": True,
        "protocol": {"dev_parts", "metric", "validation_labels"},
    }
    settings = config.model_dump(include=included)
    for name in set(entries.model) & set(models):
        network, training = models[name]
        settings[f"models.{name}"] = network | training.model_dump()
    return flatten_mapping(settings)
