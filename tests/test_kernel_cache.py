"""The disk cache of compiled kernels."""

import os
import shutil
import subprocess
import sys

from pipeline.kernels import compilation
from tests.conftest import ROOT

PROBE_SCRIPT = """from pipeline.kernels.simd import allocate_aligned
assert allocate_aligned((2, 3)).shape == (2, 3)
print(sum(allocate_aligned.stats.cache_hits.values()))
"""


def test_copies_of_the_project_share_kernels_until_one_is_edited(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def count_cache_hits(name, edit=""):
        kernels = shutil.copytree(ROOT / "pipeline/kernels", tmp_path / name / "pipeline/kernels")
        (kernels.parent / "__init__.py").touch()
        with (kernels / "compilation.py").open("a") as file:
            file.write(edit)
        command = [sys.executable, "-c", PROBE_SCRIPT]
        return int(subprocess.check_output(command, cwd=tmp_path / name, env=environment))

    assert count_cache_hits("first") == 0
    assert count_cache_hits("second") == 1
    assert count_cache_hits("edited", "EDITED = True\n") == 0


def test_kernels_run_without_a_writable_cache(monkeypatch):
    monkeypatch.setattr(compilation._KernelCacheImpl, "_locator_classes", [])
    assert compilation.kernel(lambda number: number + 1)(1) == 2
