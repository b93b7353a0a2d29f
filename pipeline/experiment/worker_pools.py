"""Pools of local processes, or of a Dask cluster's workers."""

import atexit
import gc
import logging
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import contextmanager
from typing import NamedTuple

import psutil
lazy import distributed
lazy from joblib.externals import loky

from pipeline.common.errors import UserError

RESUME_ADVICE = "Finished runs are kept: rerun the command to resume"
logger = logging.getLogger(__name__)


class WorkerPool(NamedTuple):
    name: str  # for error messages
    executor: Executor
    count_workers: Callable[[], int]  # workers may join a cluster, or leave it


@contextmanager
def open_process_pool(worker_count: int) -> Iterator[WorkerPool]:
    """Yield a pool of local processes, which are killed on exit."""
    # A forked worker need not load torch again, but GPUs and macOS do not survive a fork.
    torch = sys.modules.get("torch")
    can_fork = sys.platform == "linux" and not (torch and torch.accelerator.is_available())
    executor = loky.ProcessPoolExecutor(
        worker_count,
        context=multiprocessing.get_context("fork") if can_fork else None,
        initializer=_initialize_worker,
        initargs=(os.getpid(),),
    )
    try:
        yield WorkerPool("the process pool", executor, lambda: worker_count)
    except BrokenExecutor as error:
        raise UserError(
            f"a worker was killed, perhaps for lack of memory. {RESUME_ADVICE}, "
            "with fewer workers (--jobs or run.jobs) if it happens again"
        ) from error
    finally:
        executor.shutdown(kill_workers=True)


def _initialize_worker(parent_pid: int) -> None:
    start_parent_watchdog(parent_pid)
    # A notebook's streams do not survive a fork.
    sys.stdout = sys.__stdout__
    sys.stderr = sys.__stderr__
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # the parent's threads are not in a fork
    # Collecting garbage among torch's objects, and unloading it, cost half a second per pool.
    gc.freeze()
    gc.set_threshold(100_000)
    atexit.register(os._exit, 0)


def start_parent_watchdog(parent_pid: int) -> None:
    """Start a thread that ends this process when its parent exits, even after SIGKILL."""

    def poll_parent() -> None:
        while os.getppid() == parent_pid and psutil.pid_exists(parent_pid):
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=poll_parent, daemon=True).start()


@contextmanager
def open_cluster_pool(address: str) -> Iterator[WorkerPool]:
    """Yield the workers of the Dask scheduler at `address`, once it has one."""
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except ImportError as error:
        raise UserError('run.scheduler needs Dask: pip install ".[cluster]"') from error
    except (OSError, ValueError) as error:
        raise UserError(f"run.scheduler: no Dask scheduler answers at {address}") from error
    with client:
        if not client.nthreads():
            logger.warning("waiting for a worker to join %s", address)
        client.wait_for_workers(1)
        executor = client.get_executor(pure=False)
        try:
            yield WorkerPool(
                f"Dask scheduler {address}", executor, lambda: sum(client.nthreads().values())
            )
        except distributed.KilledWorker as error:
            raise UserError(
                "a run killed each worker that tried it, perhaps for lack of memory. "
                f"{RESUME_ADVICE}"
            ) from error
