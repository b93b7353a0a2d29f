"""The DVC command that runs this stage. DVC does not tell a stage its targets."""

import os
from pathlib import Path

import psutil
lazy from dvc.cli import parse_args


def is_reproducing_whole_pipeline() -> bool:
    """Return whether this is a stage of `dvc repro` or `dvc exp run` that names no stage."""
    for process in psutil.Process().parents()[:2] if "DVC_STAGE" in os.environ else ():
        arguments = process.cmdline()
        names = [Path(argument).stem for argument in arguments[:3]]  # as in `python -m dvc`
        if "dvc" in names:
            targets = getattr(parse_args(arguments[names.index("dvc") + 1 :]), "targets", None)
            return targets is not None and all(t.endswith("dvc.yaml") for t in targets)
    return False
