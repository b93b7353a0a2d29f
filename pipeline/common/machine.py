"""The hardware and library versions that a result came from."""

import platform
import re
from functools import cache
from importlib.metadata import version
from pathlib import Path

_INSTRUCTION_SETS = ("avx512_bf16", "avx512f", "avx2")  # each selects other kernels


@cache
def describe_machine(device_name: str = "cpu") -> dict[str, str]:
    """Return the processor, the device, the system, and the versions that affect training."""
    cpu_info = Path("/proc/cpuinfo")
    text = cpu_info.read_text() if cpu_info.exists() else ""
    match = re.search(r"model name\s*: (.+)", text)
    flags = set(text.split())
    description = {
        "cpu": match[1] if match else platform.processor(),
        "instructions": next((name for name in _INSTRUCTION_SETS if name in flags), "other"),
        "device": device_name,
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }
    return description | {package: version(package) for package in ("torch", "numba", "numpy")}
