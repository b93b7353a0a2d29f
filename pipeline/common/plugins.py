"""Finds terms, weightings, models, metrics and other plug-ins by their file names."""

import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parent.parent
TERMS = "pipeline.losses.terms"
WEIGHTINGS = "pipeline.losses.weightings"
MODELS = "pipeline.models"
METRICS = "pipeline.metrics"
TASK_TYPES = "pipeline.tasks"
LABEL_PARSERS = "pipeline.io.label_parsers"
SPLITTERS = "pipeline.splitters"
BACKENDS = "pipeline.training.backends"


def list_plugins(package: str) -> list[str]:
    """Return the names of the modules in `package`, without importing them."""
    modules = pkgutil.iter_modules([str(PACKAGE.parent.joinpath(*package.split(".")))])
    return [module.name for module in modules if not module.ispkg and module.name[0] != "_"]


def load_plugin(package: str, name: str, suffix: str = "") -> Any:
    """Import the module `name` of `package`, and return the function or class of the same name.

    Case and underscores are ignored, so `logit_adjusted.py` may define `LogitAdjusted`. The
    definition's name ends in `suffix`, as "Splitter" does in `StratifiedSplitter`.
    """
    if f"{package}.{name}" not in sys.modules and name not in list_plugins(package):
        valid_names = list_plugins(package)
        kind = package.rpartition(".")[2].removesuffix("s")
        raise ValueError(f"unknown {kind} {name!r}; valid: {', '.join(valid_names)}")
    module = importlib.import_module(f"{package}.{name}")
    expected = name + suffix
    spellings = expected.lower(), expected.lower().replace("_", "")
    for key in (expected, *vars(module)):
        if key.lower() in spellings and hasattr(module, key):
            return getattr(module, key)
    raise ValueError(f"{name}.py must define a function or class called {expected}")


def get_default_parameters(plugin: Callable[..., Any]) -> dict[str, Any]:
    """Return the keyword defaults of a function or constructor, which are its parameters."""
    parameters = inspect.signature(plugin).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}
