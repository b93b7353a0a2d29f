"""Shows a long job's progress: a bar on a terminal, and periodic lines elsewhere."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from datetime import timedelta

lazy from rich.console import Console
lazy from rich.progress import MofNCompleteColumn, Progress

LINE_INTERVAL_SECONDS = 10
NOTEBOOK_INTERVAL_SECONDS = 0.5
_is_progress_shown = ContextVar("is_progress_shown", default=True)


def show_progress(is_shown: bool) -> AbstractContextManager[object]:
    """Turn progress output on or off within a `with` block."""
    return _is_progress_shown.set(is_shown)


def track_progress[T](results: Iterable[T], total: int, title: str) -> Iterator[T]:
    """Yield `results`, of which there are `total`, and show the progress on standard error."""
    if not _is_progress_shown.get():
        yield from results
        return
    console = Console(stderr=True)
    if console.is_terminal and not console.is_jupyter:
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        # Without a thread of its own, which could hold a lock while a worker is forked.
        with Progress(*columns, console=console, auto_refresh=False) as bar:
            yield from bar.track(results, total, description=title)
        return
    interval = NOTEBOOK_INTERVAL_SECONDS if console.is_jupyter else LINE_INTERVAL_SECONDS
    start_time = last_line_time = time.monotonic()
    for completed, result in enumerate(results, 1):
        now = time.monotonic()
        if now - last_line_time > interval or completed == total:
            seconds_left = round((now - start_time) / completed * (total - completed))
            line = f"{title}: {completed}/{total}, {timedelta(seconds=seconds_left)} left"
            if console.is_jupyter:  # one line that updates; a notebook shows standard error in red
                sys.stdout.write(f"\r{line}" + ("\n" if completed == total else ""))
                sys.stdout.flush()
            else:
                console.out(line, highlight=False)
            last_line_time = now
        yield result
