"""Reads parameter files and -S settings over the defaults, and validates their names."""

from collections import Counter
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from pipeline.common import storage
from pipeline.common.errors import UserError
from pipeline.common.plugins import METRICS, TERMS, WEIGHTINGS, list_plugins
from pipeline.common.settings import merge_mappings, validate_choices, validate_settings
from pipeline.data.sources import SOURCES
from pipeline.experiment.config import Config

PARAMETER_FORMAT = 1


def read_yaml(source: Path | str) -> Any:
    """Parse a file or a text as YAML 1.2, in which 1e-05 is a number."""
    try:
        return YAML(typ="safe").load(source)
    except YAMLError as error:
        raise UserError(f"not valid YAML: {' '.join(str(error).split())}") from error


def parse_setting(setting: str) -> dict[str, Any]:
    """Return `a.b=1` as {"a": {"b": 1}}."""
    key, separator, text = setting.lstrip("+").partition("=")
    if not separator:
        raise UserError(f"-S {setting}: write it as key=value, such as train.epochs=5")
    value = read_yaml(text)
    for part in reversed(key.strip().split(".")):
        value = {part: value}
    return dict(value)


def load_config(*layers: Path | dict[str, Any]) -> Config:
    """Return the defaults merged with each of `layers` in turn: parameter files or mappings."""
    values = Config().model_dump()
    for layer in layers:
        values = merge_mappings(
            values, _read_parameter_file(layer) if isinstance(layer, Path) else layer
        )
    config = validate_settings(Config, values)
    _validate_grids(config)
    _validate_objectives(config)
    return config


def _read_parameter_file(path: Path) -> dict[str, Any]:
    values = read_yaml(path) or {}
    storage.validate_format(values.pop("format", PARAMETER_FORMAT), path, PARAMETER_FORMAT)
    return values


def _validate_grids(config: Config) -> None:
    for name, grid in config.grids.items():
        validate_choices(f"{name}.datasets", grid.datasets, [*SOURCES, *config.datasets])
        validate_choices(
            f"{name}.objectives", grid.objectives, [*config.objectives, *list_plugins(TERMS)]
        )
        if len(set(grid.noise)) < len(grid.noise):
            raise UserError(f"{name}.noise: a rate is listed twice in {grid.noise}")
        metric = config.get_evaluation_config(name).metric
        validate_choices("protocol.metric", [metric], [*list_plugins(METRICS), "auto"])
    if config.report.reference != "ce":
        objectives = {
            config.get_objective(e.objective).variant_of or e.objective
            for e in config.list_experiments()
        }
        validate_choices("report.reference", [config.report.reference], sorted(objectives))
    name_counts = Counter(experiment.name for experiment in config.list_experiments())
    if not name_counts:
        raise UserError("grid.datasets, linear.datasets: both grids are empty; fill one")
    for name, count in name_counts.items():
        if count > 1:
            raise UserError(f"grid, linear: {name} is listed twice; list each name once")


def _validate_objectives(config: Config) -> None:
    terms = list_plugins(TERMS)
    blendable_names = [
        name for name in (*config.objectives, *terms) if config.get_objective(name).terms
    ]
    blend_names = [name for name, objective in config.objectives.items() if objective.blend]
    for name, objective in config.objectives.items():
        key = f"objectives.{name}"
        validate_choices(f"{key}.terms", objective.terms, terms)
        if sum(map(bool, (objective.terms, objective.blend, objective.control_of))) != 1:
            raise UserError(f"{key}: give it one of terms, blend and control_of")
        validate_choices(f"{key}.blend", objective.blend, blendable_names)
        if objective.control_of:
            validate_choices(f"{key}.control_of", [objective.control_of], blend_names)
        validate_choices(f"{key}.weighting", [objective.weighting], list_plugins(WEIGHTINGS))
