"""Devices, deterministic execution and CPU timing."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

lazy import torch
lazy from numba.core.event import install_timer

from pipeline.common.errors import UserError
from pipeline.common.machine import describe_machine


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Run torch on one thread, so that results repeat exactly, and without slow denormals."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(thread_count)


class CpuTimer:
    """Accumulates this thread's CPU `seconds`, less the time spent compiling kernels."""

    seconds = 0.0

    @contextmanager
    def measure(self) -> Iterator[None]:
        """Add the duration of the `with` block to `seconds`."""
        compile_seconds: list[float] = []
        start_time = time.thread_time()
        with install_timer("numba:compiler_lock", compile_seconds.append):
            yield
        self.seconds += max(0, time.thread_time() - start_time - sum(compile_seconds))


def get_device(name: str) -> torch.device:
    """Return the device that `run.device` names, or raise a UserError if it is unavailable."""
    device_type = name.partition(":")[0]
    if device_type in ("cuda", "mps") and not getattr(torch, device_type).is_available():
        raise UserError(f"run.device: PyTorch finds no {name} device here; valid: cpu")
    return torch.device(name)


def describe_device(device: torch.device) -> dict[str, str]:
    """Return `describe_machine`'s description, with the GPU's model as the device if it has one."""
    is_cuda = device.type == "cuda"
    return describe_machine(torch.cuda.get_device_name(device) if is_cuda else device.type)
