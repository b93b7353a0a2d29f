"""The import rules, and which source edits make which experiments stale."""

import ast
import shutil
from contextlib import contextmanager

import pytest

from pipeline.common.plugins import PACKAGE
from pipeline.experiment.digest import compute_code_digest, list_imported_files
from tests.conftest import create_config
from tests.factories import plan_experiments

# A package may import only from itself and from those before it.
PACKAGE_ORDER = """common kernels metrics tasks splitters data io features inference predict.py
    losses training models analysis experiment report reproduction comparison
    deployment estimator.py stages cli.py __main__.py __init__.py""".split()
SOURCE_FILES = sorted(path.relative_to(PACKAGE).as_posix() for path in PACKAGE.rglob("*.py"))
ALL_EXPERIMENTS = {"rand-ce", "rand-adaptive", "linear-ce", "linear-adaptive"}


def list_imports():
    """Return every pair of a source file and a file that it imports."""
    return [(name, imported) for name in SOURCE_FILES for imported in list_imported_files(name)]


def get_package_index(name):
    return PACKAGE_ORDER.index(name.split("/")[0])


def test_imports_follow_package_order():
    for name, imported in list_imports():
        assert get_package_index(imported) <= get_package_index(name), f"{name} imports {imported}"


def test_no_two_files_import_each_other():
    imports = set(list_imports())
    assert [(name, imported) for name, imported in imports if (imported, name) in imports] == []


def test_no_model_imports_a_training_backend():
    model_imports = [pair for pair in list_imports() if pair[0].startswith("models/")]
    assert model_imports
    assert [pair for pair in model_imports if pair[1].startswith("training/backends/")] == []


def is_main_block(statement):
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def has_print_call(name):
    """Return whether the source file `name` calls `print` outside a `__main__` block."""
    module = ast.parse((PACKAGE / name).read_bytes())
    statements = [statement for statement in module.body if not is_main_block(statement)]
    nodes = (node for statement in statements for node in ast.walk(statement))
    functions = (node.func for node in nodes if isinstance(node, ast.Call))
    return any(isinstance(function, ast.Name) and function.id == "print" for function in functions)


def test_only_cli_calls_print():
    assert list(filter(has_print_call, SOURCE_FILES)) == ["cli.py"]


def test_package_root_has_at_most_six_modules():
    assert len(list(PACKAGE.glob("*.py"))) <= 6


@pytest.fixture(scope="module")
def package_copy(tmp_path_factory):
    directory = tmp_path_factory.mktemp("copy") / "pipeline"
    return shutil.copytree(PACKAGE, directory, ignore=shutil.ignore_patterns("__pycache__"))


@pytest.fixture(scope="module")
def experiments():
    grid = "grid={datasets: [mr], models: [rand, linear], objectives: [ce, adaptive]}"
    return plan_experiments(create_config(grid, "linear.datasets=[]"))


@contextmanager
def replace_source(path, source):
    """Write `source` to the existing file `path`, and restore the file on exit."""
    original_source = path.read_text()
    path.write_text(source)
    try:
        yield
    finally:
        path.write_text(original_source)


def find_stale_experiments(experiments, package):
    return {
        f"{experiment.model}-{experiment.objective}"
        for experiment in experiments
        if compute_code_digest(experiment, package) != experiment.code
    }


@pytest.mark.parametrize(
    ("edited_file", "expected"),
    [
        ("models/lstm.py", set()),
        ("training/backends/batched_linear.py", set()),
        ("losses/terms/gce.py", set()),
        ("metrics/macro_f1.py", set()),
        ("report/tables.py", set()),
        ("experiment/executor.py", set()),
        ("models/linear.py", {"linear-ce", "linear-adaptive"}),
        ("kernels/convolution.py", {"rand-ce", "rand-adaptive"}),
        ("losses/weightings/adaptive.py", {"rand-adaptive", "linear-adaptive"}),
        ("training/steering.py", {"rand-adaptive", "linear-adaptive"}),
        ("training/backends/sequential.py", ALL_EXPERIMENTS),
        ("training/config.py", ALL_EXPERIMENTS),
        ("common/storage.py", ALL_EXPERIMENTS),
        ("metrics/accuracy.py", ALL_EXPERIMENTS),
        ("tasks/single_label.py", ALL_EXPERIMENTS),
        ("kernels/simd.py", ALL_EXPERIMENTS),
    ],
)
def test_edit_makes_only_dependent_experiments_stale(
    package_copy, experiments, edited_file, expected
):
    path = package_copy / edited_file
    with replace_source(path, path.read_text() + "EDITED = True\n"):
        assert find_stale_experiments(experiments, package_copy) == expected


def test_new_model_file_makes_no_experiment_stale(package_copy, experiments):
    (package_copy / "models/new_model.py").write_text("EDITED = True\n")
    assert find_stale_experiments(experiments, package_copy) == set()


def test_comments_docstrings_and_layout_make_no_experiment_stale(package_copy, experiments):
    path = package_copy / "losses/terms/ce.py"
    source = path.read_text()
    for old, new in (('"""', '# A comment.\n\n    """Edited. '), ("(batch: ", "(\n    batch: ")):
        assert old in source
        source = source.replace(old, new, 1)
    with replace_source(path, '"""A new docstring."""\n' + source):
        assert find_stale_experiments(experiments, package_copy) == set()
