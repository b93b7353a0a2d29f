"""Runs gensim in a separate Python, which uv provides on first use."""

import json
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from uv import find_uv_bin

EXPORT_SCRIPT = Path(__file__).with_name("export_gensim_vectors.py")
PYTHON_VERSION = "3.13"  # as in the script's metadata


def run_uv(*arguments: str | Path, standard_input: str = "") -> subprocess.CompletedProcess[str]:
    """Run uv with `arguments`, and capture its output."""
    # pyenv's shims expose only the selected version.
    environment = os.environ | {"PYENV_VERSION": PYTHON_VERSION}
    return subprocess.run(
        [find_uv_bin(), "--quiet", *arguments],
        input=standard_input,
        env=environment,
        capture_output=True,
        text=True,
    )


def convert_with_gensim(model_path: Path, words: Iterable[str], output_path: Path) -> None:
    """Write the vectors of `words` to `output_path` in word2vec's binary format.

    Raises:
        ValueError: uv cannot install gensim, or gensim cannot load `model_path`.
    """
    installation = run_uv("sync", "--compile-bytecode", "--script", EXPORT_SCRIPT)
    if installation.returncode:
        raise ValueError(
            f"this format needs gensim on Python {PYTHON_VERSION}, which uv could not install: "
            f"{' '.join(installation.stderr.split())[:300]}"
        )
    arguments = "run", "--script", EXPORT_SCRIPT, model_path, output_path
    export = run_uv(*arguments, standard_input=json.dumps(sorted(words)))
    if export.returncode:
        last_line = export.stderr.strip().rpartition("\n")[2]
        raise ValueError(last_line or f"gensim exited with status {export.returncode}")
