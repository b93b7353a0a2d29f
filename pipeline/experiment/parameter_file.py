"""Writes the defaults as a params.yaml: `python -m pipeline.experiment.parameter_file`.

`dvc exp run -S` only takes keys that the file has, so it lists them all.
"""

import io
from functools import reduce
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from pipeline.common.plugins import TERMS, get_default_parameters, list_plugins, load_plugin
from pipeline.common.settings import merge_mappings
from pipeline.experiment.config import Config, ObjectiveConfig
from pipeline.experiment.config_loader import PARAMETER_FORMAT
from pipeline.experiment.plan import load_presets
from pipeline.training.config import TrainingConfig

_HEADER = (
    "# Every key is described in docs/parameters.md. `dvc exp run -S key=value` edits this file.\n"
)
_SECTION_COMMENTS = {
    "grid": "the CNN paper",
    "linear": "the noise paper",
    "objectives": "besides these, every term's name is an objective",
    "train": "for all models; null keeps each model's own value",
    "datasets": "your own files: docs/own-data.md",
    "run": "where to train; changing these retrains nothing",
}


def get_default_values() -> dict[str, Any]:
    """Return every key of the root's parameter file with its default, plug-ins' included."""
    config = Config()
    values: dict[str, Any] = {"format": PARAMETER_FORMAT}
    values |= config.model_dump(exclude={"more_grids", "stage_per"})
    values["objectives"] = {name: _dump_objective(item) for name, item in config.objectives.items()}
    values["train"] = dict.fromkeys(TrainingConfig.model_fields)
    values["models"] = load_presets()
    for term in list_plugins(TERMS):
        parameters = get_default_parameters(load_plugin(TERMS, term))
        if parameters and term != "correntropy":  # its parameter is `loss.sigma`
            values["loss"][term] = parameters
    return values


def _dump_objective(objective: ObjectiveConfig) -> dict[str, Any]:
    keys = objective.model_fields_set | ({"weighting"} if objective.terms else set())
    return objective.model_dump(include=keys)


def format_parameter_file(*changes: dict[str, Any]) -> str:
    """Return the YAML text of the defaults merged with `changes`."""
    yaml = YAML()
    yaml.width = 120
    yaml.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    text = io.StringIO()
    text.write(_HEADER)
    for key, value in reduce(merge_mappings, changes, get_default_values()).items():
        text.write(f"\n# {_SECTION_COMMENTS[key]}\n" if key in _SECTION_COMMENTS else "\n")
        yaml.dump({key: _apply_flow_style(value, depth=0)}, text)
    return text.getvalue()


def _apply_flow_style(value: object, depth: int) -> object:
    """Mark lists and the innermost mappings to be written on one line."""
    if isinstance(value, list):
        sequence = CommentedSeq(value)
        sequence.fa.set_flow_style()
        return sequence
    if isinstance(value, dict):
        mapping = CommentedMap({k: _apply_flow_style(item, depth + 1) for k, item in value.items()})
        if depth and not any(isinstance(item, dict) for item in value.values()):
            mapping.fa.set_flow_style()
        return mapping
    return value


if __name__ == "__main__":
    print(format_parameter_file(), end="")
