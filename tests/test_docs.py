"""Runs the docs' examples, page by page, in a copy of the project with a tiny grid."""

import re
import shutil

import pandas as pd
import pytest
from ruamel.yaml import YAML

from pipeline.common.settings import merge_mappings
from pipeline.data import synthetic
from pipeline.experiment.config_loader import read_yaml
from pipeline.experiment.scaffold import create_project
from tests.conftest import GRID, ROOT
from tests.test_multi_label import FRAME as MULTI_LABEL_FRAME
from tests.test_token_labeling import SENTENCES, write_conll

README = ROOT / "README.md"
MANUAL_PAGES = sorted((ROOT / "docs").glob("*.md"))
CODE_BLOCK = re.compile(r"^```(sh|python|yaml)\n(.*?)^```", re.DOTALL | re.MULTILINE)
RELATIVE_LINK = re.compile(r"\]\((?!http)([^)#]*)#?([^)]*)\)")
SHELL_SUFFIX = re.compile(r" +[#>] .*$")  # a comment or a redirection
SETUP_COMMAND = "dvc repro && lossbench remember"  # precedes every page's examples
# These install the project, need the real data or a cluster, or take minutes.
SKIPPED_EXAMPLE = re.compile(
    r"make|source |pip |uv |python3 -m venv|python -m benchmarks|dask |.*studies/"
    r"|from dask_jobqueue"
)
# These make the examples cheaper.
REPLACEMENTS = {
    "[trec]": "[demo_split]",
    "[trec,sst1,cr]": "[demo_split]",
    "[ce,gce,sce,elr,jal_ce,poly]": "[ce,poly]",
    "[0,0.2,0.4]": "[0.2]",
    "[rand,static,averaged]": "[linear,averaged]",
    "models=[static]": "models=[linear]",
    "0.5,1.0,3.0": "1.0,1.5",
    "[ce,correntropy,hinge,ensemble,": "[ce,",
    "--out out/": "--out out/ -S protocol.repeats=1 -S protocol.folds=2",
    'label="stars")': 'label="stars", settings=["protocol.repeats=1", "protocol.folds=2"])',
}


def list_examples(page):
    """Return the language and code of each Python block, YAML block and shell line of `page`."""
    text = page.read_text().replace("\\\n", "")
    for original, replacement in REPLACEMENTS.items():
        text = text.replace(original, replacement)
    examples = []
    for language, block in CODE_BLOCK.findall(text):
        for code in block.splitlines() if language == "sh" else [block]:
            if code and not SKIPPED_EXAMPLE.match(code):
                examples.append((language, code))
    return examples


def list_pages_to_run():
    """Return the pages with examples; the README only if it has one that the manual lacks."""
    pages = list(filter(list_examples, MANUAL_PAGES))

    def collect_commands(pages):
        examples = (code for page in pages for _, code in list_examples(page))
        return {SHELL_SUFFIX.sub("", code) for code in examples}

    if not collect_commands([README]) <= {SETUP_COMMAND, *collect_commands(pages)}:
        pages.append(README)
    return pages


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.fixture(scope="session")
def reproduced_project(tmp_path_factory, shell):
    """A project in the state after `make`, with the files that the examples read."""
    directory = tmp_path_factory.mktemp("docs")
    create_project(directory, [*GRID, "grid.objectives=[ce,ensemble]", "timing.epochs=1"])
    shell(directory, SETUP_COMMAND)
    shell(directory, "git add --all && git commit --quiet --message results")
    frame = pd.DataFrame(synthetic.generate_corpus(120), columns=["review", "stars", "other"])
    for name in ("reviews.csv", "new.csv"):
        frame.to_csv(directory / name, index=False)
    MULTI_LABEL_FRAME[:120].to_csv(directory / "tagged.csv", index=False)
    write_conll(directory / "entities.conll", SENTENCES[:40])
    shutil.copytree(ROOT / "tests", directory / "tests")
    shutil.copy(ROOT / "pyproject.toml", directory)
    return directory


@pytest.mark.parametrize("page", list_pages_to_run(), ids=lambda page: page.name)
def test_examples_run(page, reproduced_project, tmp_path, shell, tiny_encoder):
    project = shutil.copytree(reproduced_project, tmp_path / "project", symlinks=True)
    # Without the hub, compare falls back to n-grams. A named encoder is replaced by the tiny one.
    offline_variables = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(project / "no models")}
    script_parts = []
    reported_objectives = set()
    for language, code in list_examples(page):
        if language == "sh":
            command = code.replace("[hybrid]'", f"[hybrid]' -S encoder.name={tiny_encoder}")
            assert "failed" not in shell(project, command, **offline_variables).lower()
            reported_objectives |= set(pd.read_csv(project / "reports/methods.csv").objective)
        elif language == "yaml":
            parameters = merge_mappings(read_yaml(project / "params.yaml"), read_yaml(code))
            YAML().dump(parameters, project / "params.yaml")
        elif path_match := re.match(r"# (pipeline/\S+)\n", code):
            (project / path_match[1]).write_text(code)
        else:
            code = code.replace("distilbert/distilbert-base-uncased", str(tiny_encoder))
            script_parts.append(code)
    if script_parts:
        (project / "examples.py").write_text("\n".join(script_parts))
        shell(project, "python examples.py", **offline_variables)

    if page.name == "own-loss.md":
        assert {"poly", "wary", "mostly_robust"} <= reported_objectives
        assert (project / "reports/tables/methods_ngrams.tex").exists()
    if page.name == "architecture.md":
        shell(project, "pytest tests/test_statistics.py -k worst_recall")


def test_relative_links_resolve():
    for page in (README, *MANUAL_PAGES):
        for target, anchor in RELATIVE_LINK.findall(page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                assert anchor in list_anchors(path), f"{page.name}: {anchor}"


def test_method_page_states_scale_of_nce_absolute_beta():
    assert "β = 1 is the authors' β = 2" in (ROOT / "docs/method.md").read_text()
