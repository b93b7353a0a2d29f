"""The stored formats of released versions. The golden files are never regenerated."""

import json
from pathlib import Path

import numpy as np
import pytest

from pipeline.common.errors import UserError
from pipeline.experiment.config_loader import load_config
from pipeline.experiment.result_files import read_results, write_results
from pipeline.predict import Predictor
from pipeline.training.config import ExperimentConfig, TrialConfig
from tests.factories import plan_experiments

FORMAT_1 = Path(__file__).with_name("golden") / "format1"
FORMAT_2 = FORMAT_1.with_name("format2")
FORMAT_2_PREDICTIONS = json.loads((FORMAT_2 / "predictions.json").read_text())


def test_format_1_parameters_load():
    assert len(plan_experiments(load_config(FORMAT_1 / "params.yaml"))) == 56 + 20


def test_format_1_results_load():
    header, runs = read_results(FORMAT_1 / "results.json")
    assert TrialConfig(**header["recipes"][0]).terms["correntropy"] == {"sigma": 1.5}
    assert [len(run.weights) for run in runs] == [len(run.dev) for run in runs]
    assert sum(np.sum(run.predictions == run.labels) for run in runs) == 188


def test_format_1_model_reproduces_predictions():
    texts = ["sport1 sport2, sport3 sport4", "TRAVEL1 travel2 travel3 travel4"]
    labels, probabilities = Predictor(FORMAT_1).predict(texts)
    assert labels == ["sport", "travel"]
    assert probabilities.max(axis=1) == pytest.approx([0.980179, 0.989297], abs=1e-5)


def test_newer_format_is_rejected(tmp_path):
    (tmp_path / "results.json").write_text(json.dumps([{"format": 3}]))
    with pytest.raises(UserError, match="has format 3"):
        read_results(tmp_path / "results.json")


def test_format_2_parameters_load():
    assert len(plan_experiments(load_config(FORMAT_2 / "params.yaml"))) == 56 + 20


def test_format_2_results_are_written_back_unchanged(tmp_path):
    header, runs = read_results(FORMAT_2 / "results.json")
    fields = {key: header[key] for key in header.keys() - {"inputs", "notes"}}
    assert ExperimentConfig(**fields).is_blend
    write_results(tmp_path / "results.json", header, runs)
    stored, rewritten = (path / "results.json" for path in (FORMAT_2, tmp_path))
    assert json.loads(rewritten.read_text()) == json.loads(stored.read_text())


@pytest.mark.parametrize("kind", FORMAT_2_PREDICTIONS["models"])
def test_format_2_model_reproduces_predictions(kind, monkeypatch):
    monkeypatch.chdir(FORMAT_2)  # the models name their encoder by a relative path
    labels, probabilities = Predictor(f"models/{kind}").predict(FORMAT_2_PREDICTIONS["texts"])
    expected = FORMAT_2_PREDICTIONS["models"][kind]
    assert labels == expected["labels"]
    tolerance = 0.05 if kind in ("encoder", "hybrid", "finetuned") else 1e-4  # for bfloat16
    assert probabilities == pytest.approx(np.array(expected["probabilities"]), abs=tolerance)
