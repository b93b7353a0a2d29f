"""A digest of the source files that can change an experiment's results."""

import ast
import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from pipeline.common.plugins import PACKAGE
from pipeline.inference.model import get_model_class
from pipeline.tasks import load_task_type
from pipeline.training.config import ExperimentConfig

# These only inform the user.
_IGNORED_FILES = {"common/errors.py", "common/machine.py", "common/progress.py"}
# These pass an experiment its inputs. What they import besides decides only where it trains.
_FILES_WITHOUT_IMPORTS = {"experiment/context_loader.py", "experiment/runner.py"}


def list_source_files(experiment: ExperimentConfig, package: Path = PACKAGE) -> list[str]:
    """Return the paths, relative to `package`, of the plug-ins in use and all that they import."""
    roots = {
        "experiment/result_files.py",
        f"metrics/{experiment.metric}.py",
        f"tasks/{experiment.task_type}.py",
    }
    ignored = set(_IGNORED_FILES)
    if not experiment.trials:
        roots.add(f"models/{load_task_type(experiment.task_type).sparse_model}.py")
        names = _list_transitive_imports({*roots, "training/baselines.py"}, ignored, package)
        return [*names, "experiment/baselines.py"]  # what it imports besides only runs the jobs
    roots.add("training/search.py")
    roots.add(f"models/{experiment.network['kind']}.py")
    roots.add(f"training/backends/{get_model_class(experiment.network).backend_name}.py")
    for trial in experiment.trials:
        roots |= {f"losses/terms/{term}.py" for term in trial.terms}
        roots.add(f"losses/weightings/{trial.weighting}.py")
    if experiment.uses_verified_labels:
        roots |= {"training/verification.py", "models/ngrams.py"}
    if experiment.verification.method == "audit":
        audit_losses = load_task_type(experiment.task_type).audit_losses
        roots |= {f"losses/terms/{term}.py" for term in audit_losses}
        roots |= {"losses/weightings/fixed.py", "splitters/stratified.py", "splitters/grouped.py"}
    if any(trial.transitions for trial in experiment.trials):
        roots.add("models/ngrams.py")
    else:
        ignored.add("training/transitions.py")
    if not any(trial.held_out for trial in experiment.trials):
        ignored.add("training/steering.py")
    return sorted({*_list_transitive_imports(roots, ignored, package), *_FILES_WITHOUT_IMPORTS})


def compute_code_digest(experiment: ExperimentConfig, package: Path = PACKAGE) -> str:
    """Return the syntax digest of the experiment's source files."""
    return compute_syntax_digest(package / name for name in list_source_files(experiment, package))


def compute_package_digest() -> str:
    """Return the SHA-256 of the bytes of every source file, as DVC would see them."""
    sources = (path.read_bytes() for path in sorted(PACKAGE.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()


def compute_syntax_digest(paths: Iterable[Path]) -> str:
    """Return a SHA-256 of these source files that ignores comments, docstrings and layout."""
    sources = (_normalize_source(path.read_bytes()) for path in paths)
    return hashlib.sha256("\0".join(sources).encode()).hexdigest()


class _DocstringRemover(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        is_docstring = isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)
        return None if is_docstring else node


@cache
def _normalize_source(source: bytes) -> str:
    """Serialize the syntax tree as code, which changes less between Pythons than `ast.dump`."""
    return ast.unparse(_parse_source(source))


@cache
def _parse_source(source: bytes) -> ast.AST:
    """Return the syntax tree without docstrings."""
    tree: ast.AST = _DocstringRemover().visit(ast.parse(source))
    return tree


def _list_transitive_imports(roots: set[str], ignored: set[str], package: Path) -> list[str]:
    names = sorted(roots)
    for name in names:  # the list grows during the loop
        names += sorted(set(list_imported_files(name, package)).difference(names, ignored))
    return sorted(names)


def list_imported_files(name: str, package: Path = PACKAGE) -> list[str]:
    """Return the files of `package` that its file `name` imports directly."""
    return _resolve_imports((package / name).read_bytes(), name, package)


@cache
def _resolve_imports(source: bytes, name: str, package: Path) -> list[str]:
    files = []
    for parts in _parse_imports(source, name):
        stems = filter(None, ("/".join(parts), "/".join(parts[:-1])))
        candidates = (stem + suffix for stem in stems for suffix in (".py", "/__init__.py"))
        files += [file for file in candidates if (package / file).is_file()][:1]
    return files


def _parse_imports(source: bytes, name: str) -> list[list[str]]:
    """Return `from pipeline.a import b` as ["a", "b"], where b may be a file or a name in a."""
    imports = []
    for node in ast.walk(_parse_source(source)):
        if isinstance(node, ast.Import):
            imports += [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            prefix = ["pipeline", *name.split("/")][: -node.level] if node.level else []
            prefix += node.module.split(".") if node.module else []
            imports += [[*prefix, alias.name] for alias in node.names]
    return [parts[1:] for parts in imports if parts[0] == "pipeline" and len(parts) > 1]
