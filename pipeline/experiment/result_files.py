"""A result file: a JSON list of a header and one line per run.

It is a list because DVC shows every value of a top-level mapping as a metric.
"""

import json
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pipeline.common import storage
from pipeline.common.errors import UserError
from pipeline.experiment.config import ExperimentId
from pipeline.training.config import ExperimentConfig
from pipeline.training.run_result import RunResult

_LOADED_HEADER_KEYS = "metric task_type network recipes noise_kind validation_labels".split()


@dataclass
class ExperimentResults:
    """The runs of one experiment, ordered by noise kind and rate and then by fold or seed."""

    experiment: ExperimentConfig
    runs: list[RunResult]
    notes: Sequence[str] = ()  # the model's, on how it read the texts
    key: str = ""  # in the run store

    def __post_init__(self) -> None:
        kinds: dict[str, int] = {kind: i for i, kind in enumerate(self.experiment.noise_kinds)}
        self.runs = sorted(
            self.runs,
            key=lambda run: (run.noise > 0, kinds.get(run.noise_kind, 0), run.noise, run.run),
        )

    @classmethod
    def load(cls, path: Path, experiment_id: ExperimentId) -> Self:
        """Read a result file of any released format, as the results of `experiment_id`."""
        header, runs = read_results(path)
        values: dict[str, Any] = {"noise": [], "noise_kind": "uniform", "seed": 0, "code": ""}
        values |= {key: header[key] for key in _LOADED_HEADER_KEYS if key in header}
        experiment = ExperimentConfig(**experiment_id._asdict(), **values)
        update = {"noise_kind": experiment.noise_kinds[0]}
        runs = [r.model_copy(update=update) if r.noise and not r.noise_kind else r for r in runs]
        return cls(experiment, runs, header.get("notes", []))

    def save(self, path: Path) -> None:
        """Write the result file."""
        header = self.experiment.model_dump() | {"inputs": self.key, "notes": self.notes}
        write_results(path, header, self.runs)


def write_lines(path: Path, header: dict[str, Any], lines: Iterable[str]) -> None:
    """Write a JSON list of `header`, with the format's number, and the JSON texts `lines`."""
    header_line = json.dumps({"format": storage.FORMAT} | header)
    storage.write_atomically(path, "[\n" + ",\n".join([header_line, *lines]) + "\n]\n")


def read_lines[T](path: Path, parse: Callable[..., T]) -> tuple[dict[str, Any], list[T]]:
    """Return the header, and `parse(**line)` of each line. Later formats only add optional keys."""
    try:
        header, *lines = json.loads(path.read_bytes())
        storage.validate_format(header.pop("format"), path)
        return header, [parse(**line) for line in lines]
    except (ValueError, KeyError, TypeError, AttributeError, zlib.error) as error:
        raise UserError(f"{path} is damaged; delete it, and rerun the command") from error


def write_results(path: Path, header: dict[str, Any], runs: Iterable[RunResult]) -> None:
    """Write `header` and a line per run."""
    write_lines(path, header, map(_serialize_run, runs))


def _serialize_run(run: RunResult) -> str:
    is_last_epoch_best = (run.predictions_last == run.predictions).all()
    excluded = {"predictions_last"} if is_last_epoch_best else set()
    excluded |= {name for name in ("verified", "noise_kind") if not getattr(run, name)}
    return run.model_dump_json(exclude=excluded)


def read_results(path: Path) -> tuple[dict[str, Any], list[RunResult]]:
    """Return the header and the runs of a result file."""
    return read_lines(path, RunResult)
