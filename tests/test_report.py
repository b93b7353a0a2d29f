"""The report's files: the golden copy, unusual grids, escaping and DVC's exports."""

import csv
import json
import os
import re
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from pipeline.common.plugins import TERMS, list_plugins
from pipeline.io.spreadsheet import escape_formula
from pipeline.report.exports import write_exports
from pipeline.report.writers import escape_latex, escape_markdown
from pipeline.reproduction.report import write_report
from tests.factories import create_report_data, create_scorer

GOLDEN_DIRECTORY = Path(__file__).with_name("golden")


def compute_varied_accuracy(experiment, noise, run):
    """Return an accuracy that depends on the objective, the noise rate and the run."""
    name_length = len(experiment.objective)
    return 80 - name_length / 2 - 20 * noise + (run * name_length) % 3


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def test_report_is_deterministic_and_matches_golden_file(tmp_path):
    for directory in (tmp_path / "a", tmp_path / "b"):
        report_data = create_report_data(
            "grid.datasets=[mr,sst1]", "protocol.folds=3", accuracy=compute_varied_accuracy
        )
        write_report(report_data, directory)
    assert read_files(tmp_path / "a") == read_files(tmp_path / "b")
    pages = [(directory / name).read_text() for name in ("README.md", "details.md")]
    report = "\n".join(pages)
    assert len(re.findall(r"^\|", pages[0], re.M)) <= 150
    if os.environ.get("UPDATE_GOLDEN"):
        (GOLDEN_DIRECTORY / "report.md").write_text(report)
    assert report == (GOLDEN_DIRECTORY / "report.md").read_text()
    assert all((directory / link).exists() for link in re.findall(r"\]\(([^#].*?)\)", report))
    assert re.findall(r"^- \[(.*)\]\(#", report, re.M) == re.findall("^## (.*)", report, re.M)
    page = (directory / "index.html").read_text()
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data", "details"}
    assert "<script" not in page


@pytest.fixture
def skip_pdf_rendering(monkeypatch):
    """Render every figure only as PNG. The golden file's test renders both formats."""
    save_figure = Figure.savefig

    def save_unless_pdf(figure, file, **options):
        if options["format"] != "pdf":
            save_figure(figure, file, **options)

    monkeypatch.setattr(Figure, "savefig", save_unless_pdf)


@pytest.mark.usefixtures("skip_pdf_rendering")
@pytest.mark.parametrize(
    ("changes", "run_count"),
    [
        (["grid.objectives=[hinge]", "protocol.seeds=1"], 1),
        (["grid.objectives=[hinge,ensemble]"], 8),
        (["grid.objectives=[ce,gce]", "protocol.metric=macro_f1"], 8),
        (["objectives.v={terms: [ce], variant_of: ce}", "grid.objectives=[ce,v,ensemble]"], 12),
        (
            [f"grid.objectives=[{','.join(list_plugins(TERMS))},ensemble,fixed,adaptive]"],
            4 * (len(list_plugins(TERMS)) + 3),
        ),
    ],
    ids=["one run", "no ce", "no ensemble", "a variant", "many objectives"],
)
def test_report_has_all_runs_and_no_missing_values_for_any_grid(tmp_path, changes, run_count):
    report_data = create_report_data(
        "grid.datasets=[sst1]", "linear.datasets=[]", *changes, accuracy=compute_varied_accuracy
    )
    write_report(report_data, tmp_path)
    for page in tmp_path.glob("*.md"):
        assert not re.search(r"\b(nan|inf|None)\b", page.read_text())
    with (tmp_path / "results.csv").open() as file:
        assert len(list(csv.DictReader(file))) == run_count


@pytest.mark.usefixtures("skip_pdf_rendering")
def test_method_table_has_every_noise_condition_and_marks_best_and_ties(tmp_path):
    report_data = create_report_data(
        "grid={datasets: [sst1], objectives: [ce, gce, sce], noise: [0, 0.2]}",
        "grid.noise_kind=[uniform,class_conditional]",
        "linear.datasets=[]",
        "report.reference=gce",
        "protocol.validation_labels=clean",
        accuracy=lambda e, noise, run: {"ce": 60, "gce": 80, "sce": 79 + 2 * (-1) ** run}[
            e.objective
        ],
    )
    write_report(report_data, tmp_path)
    table = (tmp_path / "tables/methods_static.md").read_text()
    assert table.splitlines()[0] == (
        "| Dataset | Objective | No added noise | 20% uniform | 20% class_conditional |"
    )
    assert "| sst1 | ce | 60.0 ± 0.0 | 60.0 ± 0.0 |" in table
    assert "| sst1 | gce | **80.0 ± 0.0** |" in table
    assert "| sst1 | sce | 79.0 ± 2.3† |" in table  # the deviation of 81, 77, 81 and 77
    assert "selected on clean validation labels" in table
    assert table.splitlines()[3] in (tmp_path / "README.md").read_text()
    assert r"$\pm$ 2.3$^\dagger$" in (tmp_path / "tables/methods_static.tex").read_text()
    with (tmp_path / "methods.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 9
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert {name: item["mean"] for name, item in metrics["lead"].items()} == {"ce": -20, "sce": -1}
    assert metrics["validation"] == {"ce": 70, "gce": 50, "sce": 51}


def test_markdown_latex_and_formulas_are_escaped():
    assert escape_markdown("a|b\n*c* _d_ [e](f) x_y") == r"a\|b \*c\* \_d\_ [e\](f) x_y"
    assert escape_latex("50% #1 ~\\") == r"50\% \#1 \textasciitilde{}\textbackslash{}"
    cells = ["=1+1", "@x", "-a", " +b", "-1.5", "+2", "a=b"]
    assert list(map(escape_formula, cells)) == ["'=1+1", "'@x", "'-a", "' +b", "-1.5", "+2", "a=b"]


def test_dvc_exports_have_difference_and_curve_per_objective(tmp_path):
    report_data = create_report_data(
        "linear.datasets=[]", accuracy=create_scorer(ensemble=75, hinge=60)
    )
    write_exports(report_data, tmp_path, {})
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["macro_f1"]["hinge"] == pytest.approx(60)  # its errors fall on both classes
    difference = metrics["lead"]["ensemble"]
    assert 0 < difference["low"] < difference["mean"] == 5 < difference["high"]
    with (tmp_path / "plots/epochs.csv").open() as file:
        last_epoch_rows = {
            row["objective"]: row for row in csv.DictReader(file) if row["epoch"] == "2"
        }
    assert {name: float(row["dev_score"]) for name, row in last_epoch_rows.items()} == {
        "ce": 60, "correntropy": 60, "hinge": 70, "ensemble": 55,
    }  # fmt: skip
    assert [row["ce_weight"] for row in last_epoch_rows.values()] == ["", "", "", "0.1"]
