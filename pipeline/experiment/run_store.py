"""Finished runs, from which any interrupted or repeated command resumes."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pipeline.common.errors import UserError
from pipeline.experiment.context_loader import Split
from pipeline.experiment.result_files import read_results, write_results
from pipeline.training.run_result import RunResult

RUN_STORE_DIRECTORY = ".runs"


class RunStore:
    """Runs by key, a hash of configuration, data and code. Deleting it loses only time.

    Each run is one file, `directory/KEY/KINDRATE-RUN.json`, so processes may share a store. Without
    a `directory`, runs are kept in memory.
    """

    def __init__(self, directory: Path | None = None) -> None:
        self.directory = directory
        self._runs: dict[str, dict[Split, RunResult]] = {}
        self._notes: dict[str, list[str]] = {}

    def get_runs(self, key: str) -> dict[Split, RunResult]:
        """Return the finished runs of `key`. A damaged file counts as missing."""
        if key not in self._runs:
            self._runs[key] = {}
            for path in (self.directory / key).glob("*.json") if self.directory else ():
                with suppress(UserError):
                    header, runs = read_results(path)
                    self._runs[key] |= {
                        Split(run.noise, run.noise_kind, run.run): run for run in runs
                    }
                    self._notes[key] = header.get("notes", [])
        return self._runs[key]

    def get_notes(self, key: str) -> list[str]:
        """Return the model's notes on the texts, as they were stored with the runs of `key`."""
        return self._notes[key] if self.get_runs(key) else []

    def add_run(self, key: str, run: RunResult, notes: Sequence[str]) -> None:
        """Store `run` under `key`."""
        self.get_runs(key)[Split(run.noise, run.noise_kind, run.run)] = run
        self._notes[key] = list(notes)
        if self.directory:
            write_results(
                self.directory / key / f"{run.noise_kind}{run.noise}-{run.run}.json",
                {"notes": notes},
                [run],
            )

    def remove_unused_keys(self) -> None:
        """Delete the stored runs of every key that this object has not read or written."""
        for path in self.directory.glob("*/") if self.directory else ():
            if path.name not in self._runs:
                shutil.rmtree(path, ignore_errors=True)


def open_project_run_store(start: Path) -> RunStore:
    """Return the store of the DVC project that holds `start`, or else one in `start` itself.

    DVC's `--temp` and queued experiments run in a copy, and share the original's store.
    """
    start = start.resolve()
    project_roots = (path for path in (start, *start.parents) if (path / ".dvc").is_dir())
    root = os.environ.get("DVC_ROOT") or next(project_roots, start)
    return RunStore(Path(root, RUN_STORE_DIRECTORY))
