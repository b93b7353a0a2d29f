"""Expands an objective into the trials of its hyperparameter search."""

from itertools import product
from typing import Any

import torch
from torch.nn import functional

from pipeline.common.errors import UserError
from pipeline.common.plugins import (
    TERMS,
    WEIGHTINGS,
    get_default_parameters,
    list_plugins,
    load_plugin,
)
from pipeline.common.settings import merge_mappings, validate_choices, validate_settings
from pipeline.data.dataset import DatasetMetadata
from pipeline.experiment.config import (
    Config,
    LossConfig,
    ObjectiveConfig,
    Overrides,
    SearchCandidate,
)
from pipeline.losses import EnsembleLoss, ValidationGuidedWeighting
from pipeline.losses.decorators import get_required_inputs
from pipeline.training.config import TrainingConfig, TrialConfig
from pipeline.training.search import LEARNING_RATE_FACTOR

_TEST_FEATURE_COUNT = 8


def build_trials(
    config: Config, name: str, train: TrainingConfig, metadata: DatasetMetadata
) -> list[TrialConfig]:
    """Return the validated trials of the objective `name`, under a model's settings `train`."""
    _validate_loss_keys(config.loss, "loss")
    objective = config.get_objective(name)
    if objective.control_of:
        if objective.train or objective.loss:
            raise UserError(f"objectives.{name}: a control takes its settings from its blend")
        return _build_control_trials(config, objective.control_of, train, metadata)
    if objective.blend:
        train = _apply_blend_overrides(config, name, train)
        return [
            trial.model_copy(update={"member": member})
            for member in dict.fromkeys(objective.blend)
            for trial in build_trials(config, member, train, metadata)
        ]
    trials = []
    for candidate in config.search or [SearchCandidate()]:
        trials += _expand_tuned_values(
            _build_trial(config, name, train, candidate), objective, candidate
        )
    for trial in trials:
        for term, parameters in trial.terms.items():
            _validate_term(term, parameters, metadata)
    return trials


def _apply_blend_overrides(config: Config, name: str, train: TrainingConfig) -> TrainingConfig:
    blend = config.get_objective(name)
    if blend.loss:
        raise UserError(f"objectives.{name}.loss: set it in the blend's members")
    return validate_settings(
        TrainingConfig, train.model_dump() | blend.train, "objectives", name, "train"
    )


def _build_control_trials(
    config: Config, blend_name: str, train: TrainingConfig, metadata: DatasetMetadata
) -> list[TrialConfig]:
    """Return as many trials of ce as the blend has, at rates evenly between the search's own."""
    ce_trials = build_trials(
        config, "ce", _apply_blend_overrides(config, blend_name, train), metadata
    )
    member_count = len(build_trials(config, blend_name, train, metadata)) // len(ce_trials)
    trials = []
    for index in range(member_count):
        factor = LEARNING_RATE_FACTOR ** (index / member_count - 0.5)
        for trial in ce_trials:
            scaled_trial = trial.with_learning_rate(trial.train.lr * factor)
            trials.append(scaled_trial.model_copy(update={"member": f"ce {index}"}))
    return trials


def _expand_tuned_values(trial: TrialConfig, *overrides: Overrides) -> list[TrialConfig]:
    """Vary one term at a time over its `@tuned` values, of the parameters that are not set."""
    if not trial.train.tune:
        return [trial]
    variants: list[dict[str, dict[str, Any]]] = []
    for name, parameters in trial.terms.items():
        term = _load_loss_plugin(TERMS, name)
        fixed_keys = {key for item in overrides for key in (*item.loss, *item.loss.get(name, {}))}
        fixed_keys |= {
            k for k, default in get_default_parameters(term).items() if parameters[k] != default
        }
        grid = {k: v for k, v in getattr(term, "tuned_values", {}).items() if k not in fixed_keys}
        if not grid:
            continue
        for values in product(*grid.values()):
            terms = trial.terms | {name: parameters | dict(zip(grid, values, strict=True))}
            if terms not in variants:
                variants.append(terms)
    return [trial.model_copy(update={"terms": terms}) for terms in variants] or [trial]


def _build_trial(
    config: Config, name: str, train: TrainingConfig, candidate: SearchCandidate
) -> TrialConfig:
    """Apply the overrides of the objective `name`, and then those of `candidate`."""
    objective = config.get_objective(name)
    loss = config.loss
    for key, overrides in ((f"objectives.{name}", objective), ("search", candidate)):
        train = validate_settings(
            TrainingConfig, train.model_dump() | overrides.train, key, "train"
        )
        loss = validate_settings(
            LossConfig, merge_mappings(loss.model_dump(), overrides.loss), key, "loss"
        )
        _validate_loss_keys(loss, f"{key}.loss")
    options = _resolve_parameters(WEIGHTINGS, objective.weighting, loss)
    options |= _get_fixed_weight_options(name, objective)
    is_steered = issubclass(
        _load_loss_plugin(WEIGHTINGS, objective.weighting), ValidationGuidedWeighting
    )
    scaled_values = {"lr": train.lr * candidate.lr_factor, "l2": train.l2 * candidate.l2_factor}
    return TrialConfig(
        train=train.model_copy(update=scaled_values),
        terms={term: _resolve_parameters(TERMS, term, loss) for term in objective.terms},
        weighting=objective.weighting,
        reduction=loss.reduction,
        options={key: value for key, value in options.items() if value is not None},
        held_out=loss.held_out if is_steered else 0,
        steer_every=loss.steer_every if is_steered else 1,
        scale=loss.scale or ("loss" if train.tune else None),
        transitions=loss.transitions if any(map(_reads_transitions, objective.terms)) else None,
    )


def _reads_transitions(term: str) -> bool:
    return "transitions" in get_required_inputs(_load_loss_plugin(TERMS, term))


def _load_loss_plugin(package: str, name: str) -> Any:
    try:
        return load_plugin(package, name)
    except Exception as error:  # a user's own code may raise anything
        raise UserError(f"loss.{name}: {type(error).__name__}: {error}") from error


def _resolve_parameters(package: str, name: str, loss: LossConfig) -> dict[str, Any]:
    """Return a term's or weighting's defaults, updated with the values in `loss`."""
    parameters = get_default_parameters(_load_loss_plugin(package, name))
    values = loss.model_dump()
    if package == WEIGHTINGS or name == "correntropy":  # the papers' symbols have short keys
        parameters |= {key: values[key] for key in parameters if key in LossConfig.model_fields}
    for key, value in values.get(name, {}).items():  # 2 and 2.0 must make the same plan
        is_float = isinstance(parameters[key], float) and isinstance(value, int)
        parameters[key] = float(value) if is_float else value
    return parameters


def _get_fixed_weight_options(name: str, objective: ObjectiveConfig) -> dict[str, Any]:
    if len(set(objective.terms)) < len(objective.terms):
        raise UserError(f"objectives.{name}.terms: a term is listed twice in {objective.terms}")
    if objective.weights is None:
        return {}
    weighting = _load_loss_plugin(WEIGHTINGS, objective.weighting)
    is_valid = len(objective.weights) == len(objective.terms) and any(objective.weights)
    if not is_valid or "weights" not in get_default_parameters(weighting):
        raise UserError(
            f"objectives.{name}.weights: needs weighting fixed and a weight per term, not all 0"
        )
    return {"weights": objective.weights}


def _validate_loss_keys(loss: LossConfig, key: str) -> None:
    for name, parameters in (loss.model_extra or {}).items():
        package = next((p for p in (TERMS, WEIGHTINGS) if name in list_plugins(p)), None)
        if package is None or name == "correntropy" or not isinstance(parameters, dict):
            valid_keys = ", ".join(LossConfig.model_fields)
            raise UserError(f"{key}.{name}: unknown key; valid: {valid_keys}, or TERM.PARAMETER")
        validate_choices(
            f"{key}.{name}", parameters, get_default_parameters(_load_loss_plugin(package, name))
        )


def _validate_term(term: str, parameters: dict[str, Any], metadata: DatasetMetadata) -> None:
    """Call `term` on two random rows with the dataset's classes, so that a bug shows early."""
    generator = torch.Generator().manual_seed(0)
    scores = torch.randn(2, len(metadata.classes), generator=generator, requires_grad=True)
    features = torch.rand(2, _TEST_FEATURE_COUNT, generator=generator, requires_grad=True)
    targets = torch.tensor(metadata.class_counts).topk(2).indices
    rows = torch.tensor([0, metadata.row_count - 1])
    is_multi_label = not metadata.load_task_type().has_exclusive_classes
    if is_multi_label:
        targets = functional.one_hot(targets, len(metadata.classes)).bool()
    transitions = None
    if _reads_transitions(term):
        metadata.load_task_type().require_support("a transition matrix")
        transitions = torch.eye(len(metadata.classes))
    try:
        loss = EnsembleLoss(
            {term: parameters},
            "fixed",
            "mean",
            class_counts=metadata.class_counts,
            rows=metadata.row_count,
            features=_TEST_FEATURE_COUNT,
            transitions=transitions,
            multi_label=is_multi_label,
        )
        batch = loss.create_batch(scores, targets, rows=rows, features=features, epoch=1, epochs=1)
        values = loss.terms[0](batch)
    except Exception as error:  # a user's own code may raise anything
        raise UserError(f"loss.{term}: {type(error).__name__}: {error}") from error
    if getattr(values, "shape", None) != (targets.numel(),) or not values.requires_grad:
        raise UserError(f"loss.{term}: a term must return a differentiable value per example")
    if not values.isfinite().all():
        raise UserError(f"loss.{term}: not finite with {parameters}")
