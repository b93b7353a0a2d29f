"""Runs jobs in this process, in local workers or on a Dask cluster."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice
from pathlib import Path

import joblib
import psutil

from pipeline.common.errors import UserError
from pipeline.common.progress import track_progress
from pipeline.experiment.config import ExecutorConfig
from pipeline.experiment.worker_pools import (
    RESUME_ADVICE,
    WorkerPool,
    open_cluster_pool,
    open_process_pool,
)

WORKER_BYTES = 500 << 20  # of a worker that holds no data
WORKER_TIMEOUT_SECONDS = 60  # for a cluster without workers
_MEMORY_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def run_jobs[T](
    jobs: Iterable[Callable[[], T]],
    job_count: int,
    title: str,
    settings: ExecutorConfig,
    job_bytes: int,
) -> Iterator[T]:
    """Yield the jobs' results as they finish.

    Args:
        jobs: Picklable calls. Each carries its data, so workers need no shared disk.
        job_count: The length of `jobs`, which is consumed lazily.
        title: Of the progress bar.
        settings: Where to run.
        job_bytes: The memory that one job needs, which limits the number of local workers.
    """
    if job_count == 0:
        return
    worker_count = min(job_count, count_local_workers(settings, WORKER_BYTES + job_bytes))
    if settings.scheduler:
        pool_manager = open_cluster_pool(settings.scheduler)
    elif worker_count > 1:
        pool_manager = open_process_pool(worker_count)
    else:
        yield from track_progress((job() for job in jobs), job_count, title)
        return
    with pool_manager as pool:
        yield from track_progress(_submit_jobs(iter(jobs), pool), job_count, title)


def _submit_jobs[T](jobs: Iterator[Callable[[], T]], pool: WorkerPool) -> Iterator[T]:
    """Keep one job queued, which bounds memory and leaves work for a worker that joins."""
    running: set[Future[T]] = set()
    last_worker_time = time.monotonic()
    while True:
        worker_count = pool.count_workers()
        if worker_count:
            last_worker_time = time.monotonic()
        elif time.monotonic() - last_worker_time > WORKER_TIMEOUT_SECONDS:
            raise UserError(
                f"{pool.name} has had no workers for {WORKER_TIMEOUT_SECONDS} s. {RESUME_ADVICE}"
            )
        free_slot_count = max(0, worker_count + 1 - len(running))
        running |= set(map(pool.executor.submit, islice(jobs, free_slot_count)))
        if not running:
            return
        finished, running = wait(running, timeout=1, return_when=FIRST_COMPLETED)
        yield from (future.result() for future in finished)


def count_local_workers(settings: ExecutorConfig, worker_bytes: int) -> int:
    """Return `settings.jobs`, or as many as the CPU quota and the memory allow; one on a GPU."""
    if settings.jobs or settings.device != "cpu":
        return settings.jobs or 1
    limits = [path.read_text().strip() for path in map(Path, _MEMORY_LIMIT_FILES) if path.exists()]
    memory = min([psutil.virtual_memory().available, *(int(n) for n in limits if n.isdigit())])
    return int(max(1, min(joblib.cpu_count(), memory // max(worker_bytes, 1))))
