"""The wheel and the lock file."""

import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata

from packaging.requirements import Requirement

from pipeline.data import synthetic
from tests.conftest import ROOT, TINY

OPTIONS = (
    "-S protocol.repeats=1 -S protocol.folds=2 -S train.epochs=1 -S grid.models=[ngrams] "
    "-S grid.objectives=[ce] -S run.jobs=1"
)


def test_wheel_works_outside_checkout(tmp_path, shell):
    """The virtual environment shares the dependencies, but has lossbench only from the wheel."""
    build_command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build_command, cwd=ROOT, check=True)
    venv.create(tmp_path / "env", symlinks=True)
    (site_packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    shell(tmp_path, "uv pip install --quiet --python env --no-index --no-deps --no-cache *.whl")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    def run_in_environment(command):
        return shell(tmp_path, f". env/bin/activate && unset PYTHONPATH && {command}")

    package_path = run_in_environment("python -c 'import pipeline; print(pipeline.__file__)'")
    assert package_path.startswith(str(site_packages))
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert run_in_environment("lossbench --version") == f"lossbench {version}\n"
    lines = [f"{text},{label}\n" for text, label, _ in synthetic.generate_corpus(150)]
    (tmp_path / "data.csv").write_text("text,label\n" + "".join(lines))
    output = run_in_environment(f"lossbench compare data.csv --out out {OPTIONS}")
    assert "150 rows" in output
    assert len(run_in_environment("lossbench predict out data.csv").splitlines()) == 151
    run_in_environment(f"lossbench init project -S {' -S '.join(TINY)} {OPTIONS}")
    shell(tmp_path / "project", "dvc repro")  # the stages run the project's copy of the code
    assert "demo_split,ngrams,ce" in (tmp_path / "project/reports/results.csv").read_text()


def test_lock_file_has_no_urls_and_matches_installed_versions():
    for line in (ROOT / "requirements.lock").read_text().splitlines():
        requirement = Requirement(line)
        assert requirement.url is None
        if requirement.name in ("torch", "scipy", "numba"):
            assert metadata.version(requirement.name) in requirement.specifier
    assert (ROOT / ".python-version").read_text() == "{}.{}\n".format(*sys.version_info)
