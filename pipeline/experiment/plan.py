"""Resolves the parameters into each experiment's own settings, so a change retrains no others."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pipeline.common.errors import UserError
from pipeline.common.plugins import MODELS, list_plugins, load_plugin
from pipeline.common.settings import merge_mappings, validate_choices, validate_settings
from pipeline.data.dataset import DatasetMetadata
from pipeline.experiment.config import Config, ExperimentId
from pipeline.experiment.digest import compute_code_digest
from pipeline.experiment.trials import build_trials
from pipeline.inference.model import get_model_class, parse_model_config
from pipeline.training.backends import get_backend_class
from pipeline.training.config import ExperimentConfig, TrainingConfig, VerificationConfig


class ResolvedModel(NamedTuple):
    network: dict[str, Any]
    train: TrainingConfig


def resolve_experiments(
    config: Config, metadata: Mapping[str, DatasetMetadata]
) -> list[ExperimentConfig]:
    """Return the validated experiments of every grid, given the `metadata` by dataset name."""
    models = resolve_models(config)
    pinned_networks = {}
    experiments = []
    for experiment_id in config.list_experiments():
        grid, dataset, model, objective = experiment_id
        validate_choices(f"{grid}.models", [model], models)
        if model not in pinned_networks:
            settings = parse_model_config(models[model].network)
            pinned_networks[model] = settings.resolve_encoder(config.encoder).model_dump()
        network = pinned_networks[model]
        trials = build_trials(config, objective, models[model].train, metadata[dataset])
        verification = config.get_verification_config(objective)
        backend_class, model_class = get_backend_class(network), get_model_class(network)
        task_type = metadata[dataset].load_task_type()
        if model_class.row_unit != task_type.row_unit:
            raise UserError(
                f"the model {model} scores {model_class.row_unit}s, but the task of {dataset} is "
                f"{task_type.name}; use {task_type.encoder_model} or {task_type.sparse_model}"
            )
        if verification != VerificationConfig():
            task_type.require_support("verification")
            if config.get_evaluation_config(grid).validation_labels == "clean":
                raise UserError(
                    f"objective {objective}: verification spends its budget on validation rows "
                    "too, "
                    "so it excludes protocol.validation_labels=clean"
                )
        try:
            for trial in trials:
                backend_class.validate_trial(model_class, trial)
            if verification.method == "audit" and not backend_class.is_batched:
                raise ValueError("verification.method='audit' needs a linear head, such as hybrid")
        except ValueError as error:
            raise UserError(f"model {model}, objective {objective}: {error}") from error
        experiments.append(
            _create_experiment(
                config,
                experiment_id,
                metadata[dataset],
                network=network,
                trials=trials,
                verification=verification,
            )
        )
    return experiments


def resolve_baseline(config: Config, metadata: DatasetMetadata) -> ExperimentConfig:
    """Return the settings that the baselines of a dataset in `grid.datasets` share."""
    return _create_experiment(
        config, ExperimentId("grid", metadata.name, "baseline", "svm"), metadata
    )


def _create_experiment(
    config: Config, experiment_id: ExperimentId, metadata: DatasetMetadata, **fields: Any
) -> ExperimentConfig:
    grid = config.grids[experiment_id.grid]
    evaluation = config.get_evaluation_config(experiment_id.grid)
    metric = evaluation.metric
    task_type = metadata.load_task_type()
    if metric == "auto":
        metric = task_type.select_metric(metadata.class_counts)
    scope = f"for {metadata.name}, whose task is {task_type.name}"
    validate_choices(f"protocol.metric {scope}", [metric], ["auto", *task_type.list_metrics()])
    if any(grid.noise):
        validate_choices(f"noise_kind {scope}", grid.noise_kinds, task_type.noise_kinds)
    experiment = ExperimentConfig(
        **experiment_id._asdict(),
        noise=sorted(grid.noise),
        noise_kind=grid.noise_kinds,
        validation_labels=evaluation.validation_labels,
        seed=evaluation.seed,
        metric=metric,
        task_type=metadata.task_type,
        code="",
        **fields,
    )
    return update_experiment(experiment)


def update_experiment(experiment: ExperimentConfig, **fields: object) -> ExperimentConfig:
    """Return a copy with these `fields`, and the digest of the code that it then uses."""
    experiment = experiment.model_copy(update=fields)
    return experiment.model_copy(update={"code": compute_code_digest(experiment)})


def load_presets() -> dict[str, dict[str, Any]]:
    """Return the `network` and `train` settings of the named models in all models' files."""
    presets: dict[str, dict[str, Any]] = {}
    for kind in list_plugins(MODELS):
        try:
            model_class = load_plugin(MODELS, kind)
            for name, preset in model_class.presets.items():
                presets[name] = merge_mappings({"network": {"kind": kind}}, preset)
        except Exception as error:  # a user's own code may raise anything
            raise UserError(f"models/{kind}.py: {type(error).__name__}: {error}") from error
    return presets


def resolve_models(config: Config) -> dict[str, ResolvedModel]:
    """Return each named model's validated settings: its preset, under the parameters."""
    overrides = {name: model.model_dump() for name, model in config.models.items()}
    validate_choices("train", config.train, TrainingConfig.model_fields)
    shared_train = {key: value for key, value in config.train.items() if value is not None}
    models = {}
    for name, values in merge_mappings(load_presets(), overrides).items():
        key = f"models.{name}"
        validate_choices(
            f"{key}.network.kind", [values["network"].get("kind")], list_plugins(MODELS)
        )
        schema = get_model_class(values["network"]).Settings
        network = validate_settings(schema, values["network"], key, "network")
        train = validate_settings(TrainingConfig, values["train"], key, "train")
        train = validate_settings(TrainingConfig, train.model_dump() | shared_train, "train")
        models[name] = ResolvedModel(network.model_dump(), train)
    return models
