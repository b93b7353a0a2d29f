"""Everything that determines an experiment's results, as the plan stage resolves it."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from pipeline.common.settings import Settings
from pipeline.tasks import DEFAULT_TASK_TYPE, NoiseKind

BASELINES = ("svm", "majority")
TransitionSource = Literal["estimated", "known"]
ValidationLabels = Literal["noisy", "clean"]


class TrainingConfig(Settings):
    """The `train` section of the parameters."""

    epochs: PositiveInt
    batch_size: PositiveInt
    optimiser: Literal["adam", "sgd"]
    lr: PositiveFloat
    l2: NonNegativeFloat
    patience: PositiveInt | None = None  # of early stopping, in epochs
    tune: bool = False  # scale the loss to ce's gradient, and search rates and terms' parameters
    encoder_weight: NonNegativeFloat | None = None  # a factor on a linear head's vectors; 1 if None


class TrialConfig(Settings):
    """One point of a hyperparameter search: optimiser settings and `EnsembleLoss` arguments."""

    train: TrainingConfig
    terms: dict[str, dict[str, Any]]
    weighting: str
    reduction: str
    options: dict[str, Any]  # of the weighting
    held_out: float  # the share of training rows that guides the weighting; 0 if none does
    steer_every: int
    scale: Literal["loss", "terms"] | None = None  # what is scaled to ce's gradient
    transitions: TransitionSource | None = None  # None if no term reads them
    member: str = ""  # in a blend, the objective that this trial belongs to

    def with_learning_rate(self, lr: float) -> Self:
        """Return a copy with this rate, rounded so that equal rates compare equal."""
        return self.with_training_options(lr=float(f"{lr:.6g}"))

    def with_training_options(self, **changes: object) -> Self:
        """Return a copy with these fields of `train` replaced."""
        return self.model_copy(update={"train": self.train.model_copy(update=changes)})


class VerificationConfig(Settings):
    """The `verification` section: a simulated review, answered from the true labels."""

    budget: NonNegativeInt = 0  # of verified labels
    rounds: PositiveInt = 2
    # The others are controls; docs/parameters.md describes each.
    method: Literal["label_model", "audit", "verified_only", "upweighted", "all_true"] = (
        "label_model"
    )


class VerifiedLabel(NamedTuple):
    """A label that a user has verified."""

    row: int  # an index into the dataset
    target: int
    weight: float  # the number of rows that it represents; 0 if it was not drawn at random


class ExperimentConfig(Settings):
    """A dataset, a model and an objective. It has a run per noise condition and fold or seed."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    grid: str
    dataset: str
    model: str
    objective: str
    noise: list[float]
    # Formats 1 and 2 stored a single kind.
    noise_kinds: Annotated[
        list[NoiseKind], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
    ] = Field(alias="noise_kind")
    validation_labels: ValidationLabels = "noisy"
    seed: int
    metric: str = "accuracy"
    task_type: str = DEFAULT_TASK_TYPE
    network: dict[str, Any] = {}  # the settings of the model's file, which `kind` names
    trials: list[TrialConfig] = Field([], alias="recipes")  # a baseline has none
    verification: VerificationConfig = VerificationConfig()
    verified: list[VerifiedLabel] = []  # replaces the simulated review
    encoder_weights: list[float] = []  # by run index, in place of the trials' own
    code: str  # a digest of the code that can change the results

    @property
    def name(self) -> str:
        return format_experiment_name(self.dataset, self.model, self.objective)

    @property
    def is_blend(self) -> bool:
        return any(trial.member for trial in self.trials)

    @property
    def uses_verified_labels(self) -> bool:
        return bool(
            self.verified or self.verification.budget or self.verification.method == "all_true"
        )

    @property
    def uses_linear_features(self) -> bool:
        """Whether a label model or a noise estimate needs a linear head's features."""
        return self.uses_verified_labels or any(t.transitions == "estimated" for t in self.trials)

    def list_noise_conditions(self) -> list[tuple[float, str]]:
        """Return each pair of a noise rate and a kind. The rate 0 occurs once, with the kind ""."""
        pairs = ((rate, kind if rate else "") for kind in self.noise_kinds for rate in self.noise)
        return list(dict.fromkeys(pairs))

    @property
    def has_verified_sample(self) -> bool:
        """Whether any of `verified` was drawn at random."""
        return any(label.weight for label in self.verified)

    @property
    def has_search(self) -> bool:
        """Whether validation scores choose among several trials or learning rates."""
        return len(self.trials) > 1 or self.trials[0].train.tune

    def with_encoder_weight(self, weight: float) -> Self:
        """Return a copy whose trials all have this `train.encoder_weight`."""
        trials = [trial.with_training_options(encoder_weight=weight) for trial in self.trials]
        return self.model_copy(update={"trials": trials})

    def select_for_run(self, run_index: int) -> Self:
        """Return the settings that the run `run_index` trains with."""
        return (
            self.with_encoder_weight(self.encoder_weights[run_index])
            if self.encoder_weights
            else self
        )

    def group_trials_by_member(self) -> list[list[int]]:
        """Return the indices of the trials that are searched together: all, or each member's."""
        indices_by_member: dict[str, list[int]] = {}
        for index, trial in enumerate(self.trials):
            indices_by_member.setdefault(trial.member, []).append(index)
        return list(indices_by_member.values())


def format_experiment_name(dataset: str, model: str, objective: str) -> str:
    """Return the name of an experiment's DVC stage and result file."""
    return f"{dataset}-{model}-{objective}"
