"""Validation of the parameters, and their resolution into experiments."""

import pytest

from pipeline.common.errors import UserError
from pipeline.experiment.config_loader import load_config, read_yaml
from pipeline.experiment.parameter_file import format_parameter_file
from pipeline.report.tables import flatten_mapping
from tests.conftest import ROOT, create_config
from tests.factories import plan_experiments


@pytest.fixture(scope="module")
def default_experiments():
    return plan_experiments(create_config())


def list_changed_experiments(default_experiments, *changes):
    """Return the experiments whose plans under `changes` differ from the default ones."""
    experiments = plan_experiments(create_config(*changes))
    return [
        experiment
        for experiment, default in zip(experiments, default_experiments, strict=True)
        if experiment.model_dump_json() != default.model_dump_json()
    ]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("+loss.sigam=1", r"loss\.sigam: unknown key; valid: sigma, "),
        ("loss.sigma=0", r"loss\.sigma: should be greater than 0"),
        ("loss.sigma=.nan", r"loss\.sigma: "),
        ("protocol.folds=1", r"protocol\.folds: should be greater than or equal to 2"),
        ("protocol.fold=3", r"protocol\.fold: unknown key; valid: folds, seeds"),
        ("trian.epochs=3", r"trian: unknown key; valid: grid, "),
        ("train.epoch=3", r"train: unknown 'epoch'; valid: epochs, "),
        ("train.epochs=0", r"train\.epochs: should be greater than 0"),
        ("train.optimiser=lion", r"train\.optimiser: should be 'adam' or 'sgd'"),
        ("models.rand.network.filter=3", r"filter: unknown key; valid: .*filters"),
        ("grid.datasets=[imdb]", r"grid\.datasets: unknown 'imdb'; valid: mr, "),
        ("grid.objectives=[xent]", r"grid\.objectives: unknown 'xent'; valid: .*focal"),
        ("grid.objectives=[ce,ce]", "listed twice"),
        ("grid.noise=[30]", r"grid\.noise\.0: should be less than 1"),
        ("objectives.ensemble.terms=[ce,x]", r"objectives\.ensemble\.terms: unknown 'x'"),
        ("objectives.ensemble.weights=[1,1,1]", r"objectives\.ensemble\.weights: needs"),
        ("loss.gce.p=1", r"loss\.gce: unknown 'p'; valid: q"),
        ("grid.models=[bert]", r"grid\.models: unknown 'bert'; valid: .*static"),
        ("models.mine.network.kind=rnn", r"models\.mine\.network\.kind: unknown 'rnn'; valid: cnn"),
        ("objectives.fixed.weighting=x", r"weighting: unknown 'x'; valid: adaptive, fixed"),
        ("protocol.metric=auc", r"protocol\.metric: unknown 'auc'; valid: accuracy, .*auto"),
        ("grid.objectives=[blend]", "model rand, objective blend: a blend needs a linear head"),
        ("objectives.x={blend: [blend]}", r"objectives\.x\.blend: unknown 'blend'"),
        ("objectives.x={weighting: fixed}", "one of terms, blend and control_of"),
        ("run.device=tpu", r"run\.device: "),
    ],
)
def test_invalid_setting_gives_one_line_error_with_key(setting, message):
    with pytest.raises(UserError, match=message) as error:
        plan_experiments(create_config(setting))
    assert "\n" not in str(error.value)


def test_numbers_in_dvc_notation_are_parsed_as_floats(tmp_path):
    path = tmp_path / "params.yaml"
    path.write_text("train: {lr: 1e-05}\nloss: {sigma: 1}\n")
    trial = plan_experiments(load_config(path))[1].trials[0]
    assert repr(trial.train.lr) == "1e-05"
    assert repr(trial.terms["correntropy"]["sigma"]) == "1.0"


def test_newer_parameter_format_is_rejected(tmp_path):
    path = tmp_path / "params.yaml"
    path.write_text("format: 2\n")
    with pytest.raises(UserError, match="format 2"):
        load_config(path)


@pytest.mark.parametrize(
    ("setting", "field", "expected"),
    [
        ("loss.sigma=1", "objective", {"correntropy", "ensemble"}),
        ("loss.eta2=5", "objective", {"ensemble"}),
        ("models.rand.train.lr=0.1", "model", {"rand"}),
    ],
)
def test_setting_changes_only_experiments_that_use_it(
    default_experiments, setting, field, expected
):
    experiments = list_changed_experiments(default_experiments, setting)
    assert {getattr(experiment, field) for experiment in experiments} == expected


def test_unused_term_and_executor_settings_change_no_experiment(default_experiments):
    changes = "loss.gce.q=0.5", "run.jobs=1", "run.device=cuda"
    assert list_changed_experiments(default_experiments, *changes) == []


def test_objective_settings_override_shared_settings():
    objective = "{terms: [ce, gce], weighting: lagrangian, train: {lr: 0.5}, loss: {gce: {q: 1}}}"
    config = create_config(f"objectives.x={objective}", "grid.objectives=[x]", "train.lr=0.1")
    trial = plan_experiments(config)[0].trials[0]
    assert trial.train.lr == 0.5
    assert trial.train.l2 == 0.35
    assert trial.terms["gce"] == {"q": 1.0}


@pytest.mark.parametrize(
    ("class_counts", "expected"), [((50, 120, 1), "accuracy"), ((9, 5, 15), "macro_f1")]
)
def test_auto_metric_is_macro_f1_for_imbalanced_classes(class_counts, expected):
    config = create_config("protocol.metric=auto", "grid.datasets=[mr]", "linear.datasets=[]")
    assert plan_experiments(config, class_counts=class_counts)[0].metric == expected


def test_generated_parameter_file_changes_no_default(tmp_path, default_experiments):
    path = tmp_path / "params.yaml"
    path.write_text(format_parameter_file())
    assert plan_experiments(load_config(path)) == default_experiments


def test_committed_parameter_file_has_sections_of_generated_file():
    committed_keys = flatten_mapping(read_yaml(ROOT / "params.yaml")).keys()
    generated_keys = flatten_mapping(read_yaml(format_parameter_file())).keys()
    missing_keys = generated_keys - committed_keys
    assert {key for key in missing_keys if not key.startswith(("loss.", "models."))} == set()
