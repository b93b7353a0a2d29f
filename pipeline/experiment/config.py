"""The parameters and their defaults. docs/parameters.md describes each."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from pipeline.common import storage
from pipeline.common.settings import Fraction, Settings, validate_settings
from pipeline.data.splits import EvaluationConfig
from pipeline.features.encoder.config import EncoderConfig
from pipeline.io.user_dataset import UserDatasetConfig
from pipeline.tasks import NoiseKind
from pipeline.training.config import TransitionSource, VerificationConfig, format_experiment_name

Name = Annotated[str, Field(pattern=r"^\w+$")]  # no hyphen, which joins an experiment's name
_PAPERS_TERMS = ["ce", "correntropy", "hinge"]
_SPARSE_TERMS = [
    *_PAPERS_TERMS,
    *"square score_hinge smooth_hinge focal label_smoothing gce sce nce".split(),
]
# hinge is a multiple of absolute, which a tuned run cannot tell from it.
DISTINCT_LOSSES = """ce label_smoothing focal square correntropy score_hinge smooth_hinge
    absolute gce sce nce nce_absolute elr weighted_ce logit_adjusted ldam adjusted_gce""".split()


class LinearGrid(Settings):
    datasets: list[str]
    objectives: list[str]
    noise: Annotated[list[Fraction], Field(min_length=1)] = [0.0]
    noise_kind: NoiseKind | Annotated[list[NoiseKind], Field(min_length=1)] = "uniform"

    @property
    def noise_kinds(self) -> list[NoiseKind]:
        return [self.noise_kind] if isinstance(self.noise_kind, str) else self.noise_kind


class Grid(LinearGrid):
    models: list[str]


class StudyGrid(Grid):
    protocol: dict[str, Any] = {}  # overrides of that section


class LossConfig(Settings):
    """The `loss` section. Other keys are terms or weightings, with their parameters."""

    model_config = ConfigDict(extra="allow")

    sigma: PositiveFloat = 1.5
    eta1: float = 0.01
    eta2: NonNegativeFloat = 200.0
    lambda_start: Literal["random", "uniform"] = "random"
    reduction: Literal["mean", "sum"] = "mean"
    held_out: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    steer_every: PositiveInt = 16
    scale: Literal["loss", "terms"] | None = None
    transitions: TransitionSource = "estimated"


class Overrides(Settings):
    """Changes to the `train` and `loss` sections."""

    train: dict[str, Any] = {}
    loss: dict[str, Any] = {}


class ObjectiveConfig(Overrides):
    """What to minimize. It has exactly one of `terms`, `blend` and `control_of`."""

    terms: list[str] = []
    blend: list[str] = []  # objectives whose best runs are averaged
    control_of: Name | None = None  # a blend, whose every run is replaced by one of ce
    weighting: str = "fixed"
    weights: list[NonNegativeFloat] | None = None
    variant_of: Name | None = None
    verification: dict[str, Any] = {}  # overrides of that section


class SearchCandidate(Overrides):
    lr_factor: PositiveFloat = 1.0
    l2_factor: NonNegativeFloat = 1.0


class ModelOverrides(Settings):
    """Merged into the preset of the same name, if a model's file has one."""

    network: dict[str, Any] = {}
    train: dict[str, Any] = {}


class FetchConfig(Settings):
    mirror: str | None = "../shared/mirror"


class VectorsConfig(Settings):
    source: str = "sample"
    sample_length: PositiveFloat = 2.5


class TimingConfig(Settings):
    epochs: PositiveInt = 5


class ReportConfig(Settings):
    pick_variants: bool = True
    reference: str = "ce"  # the objective that differences are taken from


class ExecutorConfig(Settings):
    jobs: PositiveInt | None = None
    device: Annotated[str, Field(pattern=r"^(cpu|mps|cuda(:\d+)?)$")] = "cpu"
    scheduler: str | None = None


class ExperimentId(NamedTuple):
    """An experiment, as a grid lists it."""

    grid: str
    dataset: str
    model: str
    objective: str

    @property
    def name(self) -> str:
        return format_experiment_name(self.dataset, self.model, self.objective)


class Config(Settings):
    """All parameters."""

    grid: Grid = Grid(
        datasets=["mr", "sst1", "sst2", "subj", "trec", "cr", "mpqa"],
        models=["rand", "static"],
        objectives=[*_PAPERS_TERMS, "ensemble"],
    )
    linear: LinearGrid = LinearGrid(
        datasets=["20news", "movie_reviews", "spam", "reuters"],
        objectives=["ce", "hinge", "square", "correntropy", "ensemble"],
        noise=[0.0, 0.1, 0.3],
    )
    more_grids: dict[Name, StudyGrid] = {}  # a study's dvc.yaml has a matrix for each
    # With "model", a directory holds the plans or results of all objectives of a dataset and model.
    stage_per: Literal["experiment", "model"] = "experiment"
    protocol: EvaluationConfig = EvaluationConfig()
    loss: LossConfig = LossConfig()
    verification: VerificationConfig = VerificationConfig()
    objectives: dict[Name, ObjectiveConfig] = {
        "ensemble": ObjectiveConfig(terms=_PAPERS_TERMS, weighting="lagrangian"),
        "fixed": ObjectiveConfig(terms=_PAPERS_TERMS),
        "frozen": ObjectiveConfig(terms=_PAPERS_TERMS, weighting="frozen"),
        "uncertainty": ObjectiveConfig(terms=_PAPERS_TERMS, weighting="uncertainty"),
        "adaptive": ObjectiveConfig(terms=["ce", "absolute"], weighting="adaptive"),
        "sparse": ObjectiveConfig(terms=_SPARSE_TERMS, weighting="sparse"),
        "blend": ObjectiveConfig(blend=DISTINCT_LOSSES),
        "blend_ce": ObjectiveConfig(control_of="blend"),
    }
    train: dict[str, Any] = {}
    search: list[SearchCandidate] = []
    models: dict[Name, ModelOverrides] = {}
    datasets: dict[Name, UserDatasetConfig] = {}
    fetch: FetchConfig = FetchConfig()
    vectors: VectorsConfig = VectorsConfig()
    encoder: EncoderConfig = EncoderConfig()
    timing: TimingConfig = TimingConfig()
    report: ReportConfig = ReportConfig()
    run: ExecutorConfig = ExecutorConfig()

    @property
    def grids(self) -> dict[str, Grid]:
        linear = Grid(**self.linear.model_dump(), models=["linear"])
        return {"grid": self.grid, "linear": linear, **self.more_grids}

    @property
    def mirror(self) -> Path | None:
        """The directory to copy downloads from, if any."""
        mirror = os.environ.get("LOSSBENCH_MIRROR") or self.fetch.mirror
        return storage.resolve_workspace_path(mirror) if mirror else None

    @property
    def local_vectors(self) -> Path | None:
        """The user's own word vector file, if `vectors.source` names one."""
        is_built_in = self.vectors.source in ("sample", "googlenews", "demo")
        return None if is_built_in else storage.resolve_workspace_path(self.vectors.source)

    def get_evaluation_config(self, grid: str) -> EvaluationConfig:
        """Return the `protocol` section with the overrides of `grid`."""
        overrides = self.more_grids[grid].protocol if grid in self.more_grids else {}
        values = self.protocol.model_dump() | overrides
        return validate_settings(EvaluationConfig, values, grid, "protocol")

    def get_verification_config(self, objective: str) -> VerificationConfig:
        """Return the `verification` section with the overrides of `objective`."""
        values = self.verification.model_dump() | self.get_objective(objective).verification
        config = validate_settings(
            VerificationConfig, values, "objectives", objective, "verification"
        )
        # Without a budget the other keys have no effect, so they must make no experiment stale.
        return config if config.budget or config.method == "all_true" else VerificationConfig()

    def get_objective(self, name: str) -> ObjectiveConfig:
        """Return the objective `name`, which may be the name of a single term."""
        return self.objectives.get(name) or ObjectiveConfig(terms=[name])

    def list_experiments(self) -> list[ExperimentId]:
        """Return every grid's combinations of dataset, model and objective."""
        return [
            ExperimentId(grid_name, dataset, model, objective)
            for grid_name, grid in self.grids.items()
            for dataset in grid.datasets
            for model in grid.models
            for objective in grid.objectives
        ]

    def serialize_tracked_values(self) -> str:
        """Return, as JSON, every parameter that affects results or reports."""
        return self.model_dump_json(exclude={"run", "fetch"}, indent=1)
