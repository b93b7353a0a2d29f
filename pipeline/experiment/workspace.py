"""The paths of the DVC stages' files, which lie beside the parameter file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pipeline.common import storage
from pipeline.data.corpus import Corpus
from pipeline.data.dataset import Dataset, DatasetMetadata, load_dataset
from pipeline.experiment.config import Config, ExperimentId
from pipeline.experiment.config_loader import load_config
from pipeline.experiment.context_loader import RunContextLoader
from pipeline.experiment.run_store import open_project_run_store
from pipeline.experiment.runner import ExperimentRunner
from pipeline.training.config import BASELINES, ExperimentConfig

# Relative to the project's root.
GUIDE, READINGS = "studies/weighting/reports", "studies/readings/reports"


@dataclass(frozen=True)
class Workspace:
    """The benchmark's or a study's directory, with its parameters."""

    root: Path
    config: Config

    @classmethod
    def load(cls, parameter_file: Path) -> Self:
        """Return the workspace in the directory of `parameter_file`."""
        return cls(parameter_file.parent, load_config(parameter_file))

    def list_datasets(self) -> list[tuple[str, str]]:
        """Return the grid and the name of each dataset that has experiments."""
        return list(dict.fromkeys((e.grid, e.dataset) for e in self.config.list_experiments()))

    def find_experiments(self, prefix: str) -> list[ExperimentId]:
        """Return the experiments named `prefix`, which may be DATASET or DATASET-MODEL too."""
        return [e for e in self.config.list_experiments() if f"{e.name}-".startswith(f"{prefix}-")]

    def load_dataset(self, grid: str, name: str) -> tuple[Dataset, Corpus]:
        """Read a prepared dataset."""
        return load_dataset(self.get_prepared_path(grid, name))

    def load_metadata(self) -> dict[str, DatasetMetadata]:
        """Read every prepared dataset's metadata, by name."""
        return {
            name: self.load_dataset(grid, name)[0].metadata for grid, name in self.list_datasets()
        }

    def load_inputs(self, grid: str, dataset_name: str, model: str) -> tuple[Dataset, Corpus]:
        """Read a prepared dataset, with the word vectors of `model` if it has any."""
        dataset, corpus = self.load_dataset(grid, dataset_name)
        path = self.get_vectors_path(dataset_name, model)
        if path.exists() and path.stat().st_size:
            corpus.vectors = storage.read_arrays(path)[0]["vectors"]
        return dataset, corpus

    def load_plan(self, experiment_id: ExperimentId) -> ExperimentConfig:
        """Read the settings that the plan stage resolved for an experiment."""
        return ExperimentConfig.model_validate_json(self.get_plan_path(experiment_id).read_bytes())

    def create_runner(self) -> ExperimentRunner:
        """Return a runner on this workspace's data and the project's run store."""
        loader = RunContextLoader(self.load_inputs, self.config.run.device)
        return ExperimentRunner(loader, open_project_run_store(self.root), self.config.run)

    def _format_file_name(self, experiment_id: ExperimentId) -> str:
        _, dataset, model, objective = experiment_id
        separator = "/" if self.config.stage_per == "model" else "-"
        return f"{dataset}-{model}{separator}{objective}.json"

    def get_plan_path(self, experiment_id: ExperimentId) -> Path:
        return self.root / "data/plan" / self._format_file_name(experiment_id)

    def get_results_path(self, experiment_id: ExperimentId) -> Path:
        return self.root / "results" / self._format_file_name(experiment_id)

    def get_baseline_plan_path(self, dataset: str) -> Path:
        return self.root / f"data/plan/baselines/{dataset}.json"

    def get_baseline_path(self, dataset: str, name: str) -> Path:
        return self.root / f"results/baselines/{dataset}-{name}.json"

    def find_baseline_paths(self) -> dict[ExperimentId, Path]:
        """Return the baselines' result files that exist. A study has none."""
        paths = {
            ExperimentId(grid, dataset, "baseline", name): self.get_baseline_path(dataset, name)
            for grid, dataset in self.list_datasets()
            for name in BASELINES
            if grid == "grid"
        }
        return {experiment_id: path for experiment_id, path in paths.items() if path.exists()}

    def get_user_rows_path(self, dataset: str) -> Path:
        return self.root / f"data/own/{dataset}.json"

    def get_rows_path(self, grid: str, dataset: str) -> Path:
        return self.root / f"data/rows/{grid}/{dataset}.json"

    def get_prepared_path(self, grid: str, dataset: str) -> Path:
        return self.root / f"data/prepared/{grid}/{dataset}.safetensors"

    def get_vectors_path(self, dataset: str, model: str) -> Path:
        """Return the path of an embedding matrix. The file is empty if `model` reads none."""
        return self.root / f"data/vectors/{dataset}-{model}.safetensors"

    @property
    def planned_parameters_path(self) -> Path:
        return self.root / "data/planned.json"

    @property
    def vectors_plan_path(self) -> Path:
        return self.root / "data/plan/vectors.json"

    @property
    def timing_digest_path(self) -> Path:
        """The timing stage depends on this digest of its code, so a comment does not rerun it."""
        return self.root / "data/plan/timing.sha256"

    @property
    def coverage_path(self) -> Path:
        return self.root / "data/vectors/coverage.json"

    @property
    def scaled_study_path(self) -> Path:
        """It exists only in a project that has the studies."""
        return self.root / "data/links/scaled.json"

    @property
    def timing_path(self) -> Path:
        return self.root / "results/timing.json"
