"""Compiles kernels for this processor, and caches them once per user.

numba keys its cache by a file's path and watches only that file. Here the key is the content of all
kernels, so every copy of the project shares them, as DVC's temporary and queued experiments do.
"""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching
from numba.core.codegen import get_host_cpu_features

_FEATURES = numba.config.CPU_FEATURES  # of the processor to compile for, if not this one
CPU_FEATURES = frozenset((get_host_cpu_features() if _FEATURES is None else _FEATURES).split(","))
HAS_AVX2 = "+avx2" in CPU_FEATURES
HAS_AVX512 = "+avx512f" in CPU_FEATURES
_SOURCES = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_CACHE_KEY = hashlib.sha256(b"".join([*_SOURCES, bytes([HAS_AVX512])])).hexdigest()[:16]


class _ContentKey:
    """Replaces the source's path in a locator's cache directory."""

    @classmethod
    def get_suitable_cache_subpath(cls, py_file: str) -> str:
        return f"lossbench_{_CACHE_KEY}"


class _ConfiguredLocator(_ContentKey, caching.UserProvidedCacheLocator):
    """Under NUMBA_CACHE_DIR, if that is set."""


class _UserWideLocator(_ContentKey, caching.UserWideCacheLocator):
    """Under numba's directory in the user's cache."""


class _KernelCacheImpl(caching.CompileResultCacheImpl):
    _locator_classes = [_ConfiguredLocator, _UserWideLocator]


class _KernelCache(caching.FunctionCache):
    _impl_class = _KernelCacheImpl


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` with numba, and cache it on disk if a cache directory is writable."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):
        compiled._cache = _KernelCache(function)
    return compiled


# For a function that only kernels call, and that allocates nothing. It is inlined, and does not
# count references to its arrays, which would cost more than a short loop.
inline_kernel: Any = numba.njit(error_model="numpy", forceinline=True, _nrt=False)
