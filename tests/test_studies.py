"""The studies' reports on synthetic results, and their DVC stages."""

import json
import re
from functools import reduce
from pathlib import Path

import pandas as pd
import pytest
from dvc.parsing import DataResolver
from dvc.repo import Repo
from matplotlib.figure import Figure

from pipeline.common.settings import merge_mappings
from pipeline.experiment.config_loader import load_config, parse_setting, read_yaml
from pipeline.experiment.scaffold import create_project
from pipeline.experiment.workspace import Workspace
from pipeline.report.document import BOLD, ReportTable
from pipeline.stages import baselines, inputs, read, report, train
from studies import task_report
from studies.readings import report as readings
from studies.weighting import report as weighting
from tests.conftest import GRID, ROOT
from tests.factories import create_report_data, create_scorer
from tests.test_multi_label import FRAME as MULTI_LABEL_FRAME
from tests.test_token_labeling import FRAME as TOKEN_FRAME


def create_study_data(study, *changes, **results):
    config = load_config(study.STUDY_DIRECTORY / "params.yaml", *changes)
    return create_report_data(config=config, rows=500, **results)


@pytest.mark.parametrize(
    ("accuracy", "expected_prefix"),
    [
        (create_scorer(), "No. Of 13 interpretations, the ensemble clearly beats ce under none"),
        (create_scorer(ensemble_scaled=90), "Yes: every term scaled to ce's gradient."),
        (create_scorer(ce_sgd=40, ensemble_sgd=60), "Only where ce itself suffers: plain SGD."),
        (
            create_scorer(25, ensemble_uniform=65),
            "No interpretation is shown to, but uniform λ start cannot",
        ),
    ],
)
def test_readings_verdict_follows_results(accuracy, expected_prefix):
    blocks = readings.build_blocks(create_study_data(readings, accuracy=accuracy))
    assert next(blocks).startswith(expected_prefix)


def test_convergence_and_sparse_sections_follow_results():
    def compute_accuracy(experiment, noise, run):
        deficit = 1 if experiment.model == "static_converged" else 4
        return 70 + {"ensemble": -deficit, "sparse": 2, "sparse_equal": 1}.get(
            experiment.objective, 0
        )

    blocks = list(readings.build_blocks(create_study_data(readings, accuracy=compute_accuracy)))
    text = " ".join(block for block in blocks if isinstance(block, str))
    assert "slow convergence accounts for 3.0 [" in text
    assert "ends with 3.0 of them above 0" in text
    (table,) = (b for b in blocks if isinstance(b, ReportTable) and b.name == "sparse")
    assert [cell[:4] for cell in table.cells.iloc[:, 1]] == ["+2.0", "+1.0", "+2.0"]


def test_scaled_results_use_scaled_objectives():
    accuracy = create_scorer(ensemble=60, ensemble_scaled=72, hinge_scaled=80)
    results = readings.summarize_scaled_results(create_study_data(readings, accuracy=accuracy))
    assert results["ensemble minus ce"].startswith("+2.0 [")
    assert results["Cross-entropy is the best single loss"] == "not reproduced"


@pytest.fixture(scope="module")
def guide():
    """Return the guide's text and its tables by name, for synthetic results.

    gce helps under uniform noise but harms the static model. Elsewhere validation scores select
    sce, which has no test gain. elr is best on test rows only. blend gains only on mr, one of its
    development datasets.
    """

    def compute_validation_score(experiment, noise, run):
        has_uniform_noise = noise and experiment.noise_kinds == ["uniform"]
        best_objective = "gce" if has_uniform_noise else "sce"
        return 75 if experiment.objective == best_objective else 70

    def compute_accuracy(experiment, noise, run):
        gains = {
            "elr": 20,
            "gce": 10 if noise > 0 else 0,
            "blend": 8 if experiment.dataset == "mr" else 0,
        }
        if experiment.model == "static":
            gains = {"gce": -10}
        base_accuracy = 64 if experiment.model == "ngrams" else 70
        return base_accuracy + gains.get(experiment.objective, 0)

    objectives = "ce gce sce elr ensemble fixed frozen adaptive blend blend_ce".split()
    grids = {name: {"objectives": objectives} for name in ("uniform", "ambiguous", "macro_f1")}
    for name in ("noise_quick", "noise", "real", "imbalance"):
        grids[f"carry_{name}"] = {"objectives": objectives[:3], "protocol": {"seeds": 3}}
    changes = {
        "grid": {"objectives": objectives},
        "more_grids": grids,
        "protocol": {"folds": 3, "seeds": 3},
        "objectives": {"blend": {"blend": objectives[:2]}},
    }
    report_data = create_study_data(
        weighting, changes, dev=compute_validation_score, accuracy=compute_accuracy
    )
    blocks = list(weighting.build_blocks(report_data))
    text = " ".join(block for block in blocks if isinstance(block, str))
    return text, {block.name: block.cells for block in blocks if isinstance(block, ReportTable)}


def test_guide_recommends_validation_selection_only_if_significant_on_test(guide):
    text, tables = guide
    clean_row, noisy_row, *_ = tables["advice"].values
    expected_advice = [BOLD + "ce", BOLD + "gce (q = 0.4)", *[BOLD + "ce"] * 5]
    assert list(tables["advice"]["With hybrid"]) == expected_advice
    assert clean_row[3].startswith("sce is not significant: 0.0")
    assert noisy_row[2] == "ce"  # gce harms the static model
    assert noisy_row[3].startswith("+10.0 [")
    assert noisy_row[4].startswith("+6.0 [")
    assert re.fullmatch(r"-10.0 \S+ with static on \w+", noisy_row[6])
    assert "but elr does best on test rows, at +20.0" in text
    assert "a pretrained encoder gains +6.0" in text


def test_guide_evaluates_blend_targets_on_held_out_datasets(guide):
    text, tables = guide
    assert "In accuracy that is missed: the gap is 20.0" in text
    assert "above ce, is missed: it gains 0.0" in text
    assert tables["blend_seen"]["Minus ce"][0].startswith("+2.7")  # 8 on one of three


def test_guide_reports_ranking_changes_across_models(guide):
    text, _ = guide
    assert "With lstm, gce stays first" in text
    assert "With static, no loss is clearly ahead of ce." in text
    assert "gce, ahead of ce with hybrid, now clearly trails it" in text


def resolve_training_stages(study_directory, repository_directory):
    """Return the definitions of a study's training stages, as DVC expands its matrices."""
    pipeline = read_yaml(study_directory / "dvc.yaml")
    with Repo(str(repository_directory), uninitialized=True) as repository:
        stages = DataResolver(repository, str(study_directory), pipeline).resolve()["stages"]
    return [stage for name, stage in stages.items() if name.startswith("train")]


@pytest.mark.parametrize("study", ["readings", "weighting", "multi_label", "token_labeling"])
def test_study_has_stages_for_exactly_its_experiments(tmp_path, study):
    study_path = Path("studies", study)
    workspace = Workspace(study_path, load_config(ROOT / study_path / "params.yaml"))
    staged_experiments = []
    for stage in resolve_training_stages(ROOT / study_path, tmp_path):
        prefix, parameter_file = re.search(
            r"stage train (\S+) --params (\S+)", stage["cmd"]
        ).groups()
        assert Path(parameter_file) == study_path / "params.yaml"
        plan_path, prepared_path, vectors_path = map(Path, stage["deps"])
        (results_path,) = stage["metrics"][0]
        experiment_ids = workspace.find_experiments(prefix)
        assert experiment_ids, prefix
        for experiment_id in experiment_ids:
            grid, dataset, model, _ = experiment_id
            assert workspace.get_plan_path(experiment_id).is_relative_to(plan_path)
            assert workspace.get_results_path(experiment_id).is_relative_to(results_path)
            assert workspace.get_prepared_path(grid, dataset) == prepared_path
            assert workspace.get_vectors_path(dataset, model) == vectors_path
        staged_experiments += experiment_ids
    assert sorted(staged_experiments) == sorted(workspace.config.list_experiments())


def test_study_with_stage_per_model_trains_all_objectives_in_one_stage(tmp_path, shell):
    create_project(tmp_path, list(GRID))
    study_directory = tmp_path / "studies/weighting"
    study_directory.mkdir(parents=True)
    settings = *GRID, "grid.models=[ngrams]", "stage_per=model"
    parameters = reduce(merge_mappings, map(parse_setting, settings))
    (study_directory / "params.yaml").write_text(json.dumps(parameters))
    pipeline = read_yaml(weighting.STUDY_DIRECTORY / "dvc.yaml")
    pipeline["stages"] = {name: pipeline["stages"][name] for name in ("inputs", "train")}
    (study_directory / "dvc.yaml").write_text(json.dumps(pipeline))

    output = shell(tmp_path, "lossbench repro --params studies/weighting/params.yaml")
    assert re.findall(r"Running stage '\S+:(\S+)'", output) == ["inputs", "train@demo_split-ngrams"]
    results_directory = study_directory / "results/demo_split-ngrams"
    expected_names = {"ce.json", "correntropy.json", "ensemble.json"}
    assert {path.name for path in results_directory.iterdir()} == expected_names
    assert json.loads(shell(tmp_path, "dvc status --json studies/weighting/dvc.yaml")) == {}

    (results_directory / "ce.json").unlink()
    shell(tmp_path, "dvc repro studies/weighting/dvc.yaml:train@demo_split-ngrams")
    assert {path.name for path in results_directory.iterdir()} == expected_names


@pytest.mark.parametrize(
    ("frame", "model", "metric"),
    [(MULTI_LABEL_FRAME, "ngrams", "micro_f1"), (TOKEN_FRAME, "token_features", "span_f1")],
    ids=["multi_label", "token_labeling"],
)
def test_benchmark_and_study_report_on_other_task_types(
    tmp_path, monkeypatch, frame, model, metric
):
    monkeypatch.setattr(Figure, "savefig", lambda figure, file, **options: file.write(b""))
    frame[:150].to_json(tmp_path / "own.jsonl", orient="records", lines=True)
    parameters = {
        "grid": {
            "datasets": ["own"],
            "models": [model],
            "objectives": ["ce", "gce", "ensemble", "blend", "blend_ce"],
            "noise": [0.0, 0.3],
            "noise_kind": "missing",
        },
        "linear": {"datasets": []},
        "datasets": {"own": {"files": [str(tmp_path / "own.jsonl")]}},
        "objectives": {"blend": {"blend": ["ce", "gce"]}},
        "protocol": {"folds": 2, "metric": metric},
        "run": {"jobs": 1},
    }
    (tmp_path / "params.yaml").write_text(json.dumps(parameters))
    workspace = Workspace.load(tmp_path / "params.yaml")
    read.run_stage(workspace, "own")
    inputs.run_stage(workspace)
    train.run_stage(workspace, "own")
    baselines.run_stage(workspace, "own")
    report.run_stage(workspace)
    metrics = json.loads(
        (tmp_path / "reports/metrics.json").read_text(), parse_constant=pytest.fail
    )
    assert metrics[metric]["ce"] > 40

    task_report.write_study_report(tmp_path)
    assert "The papers' ensemble" in (tmp_path / "reports/README.md").read_text()
    scores = pd.read_csv(tmp_path / "reports/tables/scores.csv", index_col=0)
    assert list(scores.columns) == ["own", "own, 30% noise"]
    assert scores.loc["ce"].mean() == pytest.approx(metrics[metric]["ce"], abs=2)
