"""Measures calls and processes, selects a benchmark's parts, and prints Markdown rows."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import NamedTuple

# A process inherits its parent's peak memory, so this small process starts the command.
_LAUNCHER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


class ResourceUsage(NamedTuple):
    """The cost of one command."""

    seconds: float  # of wall-clock time
    megabytes: float  # the peak resident memory of its largest process

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes:,.0f} MB"


def measure_command(
    directory: Path,
    arguments: str,
    module: str = "pipeline",
    environment: Mapping[str, str] | None = None,
) -> ResourceUsage:
    """Run `python -m module arguments` in `directory`, with additional `environment` variables."""
    start_time = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-c", _LAUNCHER, sys.executable, "-m", module, *arguments.split()],
        cwd=directory,
        capture_output=True,
        text=True,
        env={**os.environ, **(environment or {})},
    )
    if process.returncode:
        sys.exit(f"`python -m {module} {arguments}` failed: {process.stderr}")
    return ResourceUsage(time.perf_counter() - start_time, int(process.stdout) / 1024)


def measure_seconds(
    function: Callable[[], object], clock: Callable[[], float] = time.perf_counter
) -> float:
    """Return the duration of one call of `function`, by default in wall-clock time."""
    start_time = clock()
    function()
    return clock() - start_time


def select_parts(valid_names: Collection[str]) -> list[str]:
    """Return the parts that the command line names, or all if it names none."""
    requested = sys.argv[1:] or valid_names
    for name in requested:
        if name not in valid_names:
            sys.exit(f"error: unknown part {name!r}; valid: {', '.join(valid_names)}")
    return [name for name in valid_names if name in requested]


def print_row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)
