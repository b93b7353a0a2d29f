"""The parameters of a comparison on a user's data."""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from pipeline.common.errors import UserError
from pipeline.common.settings import merge_mappings
from pipeline.comparison import language
from pipeline.experiment.config import DISTINCT_LOSSES, Config
from pipeline.experiment.config_loader import load_config, parse_setting
from pipeline.experiment.plan import load_presets, resolve_models
from pipeline.features.encoder.config import MULTILINGUAL_ENCODER, EncoderConfig
from pipeline.features.encoder.download import EncoderUnavailableError
from pipeline.features.encoder.revisions import get_encoder_directory, pin_encoder
from pipeline.tasks import TaskType, load_task_type
from pipeline.training.backends import get_backend_class

DEFAULTS = Path(__file__).with_name("defaults.yaml")
# Where a run takes minutes: the usual loss, and those with the best validation scores on such
# models in the guide, for wrong labels and for rare classes.
SLOW_MODEL_LOSSES = ["ce", "label_smoothing", "logit_adjusted"]
MULTILINGUAL_MODEL = "hybrid_multilingual"  # defined only where `compare` tries it unasked


def build_comparison_config(
    name: str,
    changes: list[dict[str, Any]],
    texts: Sequence[str] = (),
    task_type: TaskType | None = None,
) -> tuple[Config, list[str]]:
    """Return the parameters for the dataset `name`, and notices of any fallback.

    Args:
        name: The dataset's name in result files.
        changes: The user's settings, which take precedence over every automatic choice.
        texts: The dataset's texts, which decide the default encoders.
        task_type: Gives the default models and losses; by default that of single labels.
    """
    task_type = task_type or load_task_type()
    requested: dict[str, Any] = reduce(merge_mappings, changes, {})
    requested_grid = requested.get("grid", {})
    dataset_layer: dict[str, Any] = {grid: {"datasets": [name]} for grid in ("grid", "linear")}
    dataset_layer["datasets"] = {name: {"files": [name]}}
    losses = list(task_type.blended_losses or DISTINCT_LOSSES)
    task_layer = {
        "grid": {"models": [task_type.encoder_model]},
        "objectives": {"blend": {"blend": losses}},
    }
    config = load_config(
        DEFAULTS, task_layer, {"grid": {"objectives": ["ce"]}}, requested, dataset_layer
    )
    if len(config.grid.noise_kinds) > 1 or config.report.reference != "ce":
        raise UserError(
            "compare takes one grid.noise_kind, and differences from ce; for others, add your "
            "file to the DVC pipeline's datasets"
        )
    models = config.grid.models
    notices: list[str] = []
    if "models" not in requested_grid and "encoder" not in requested:
        models, notices = _select_default_models(config.encoder, texts, task_type)
    if MULTILINGUAL_MODEL in models:
        hybrid = merge_mappings(
            load_presets()[task_type.encoder_model],
            requested.get("models", {}).get(task_type.encoder_model, {}),
        )
        network = hybrid["network"] | {"encoder": {"name": MULTILINGUAL_ENCODER}}
        dataset_layer["models"] = {MULTILINGUAL_MODEL: hybrid | {"network": network}}

    resolved = resolve_models(config)
    slow_models = [
        m for m in models if m in resolved and not get_backend_class(resolved[m].network).is_batched
    ]
    fast_models = [model for model in models if model not in slow_models]
    automatic: dict[str, Any] = {"grid": {"models": models}}
    if "objectives" not in requested_grid:
        slow_losses = [name for name in SLOW_MODEL_LOSSES if name in losses]
        objectives = [*losses, *task_type.other_objectives, "blend"] if fast_models else slow_losses
        automatic["grid"] = {"models": fast_models or slow_models, "objectives": objectives}
        if fast_models and slow_models:
            slow_grid = {"models": slow_models, "objectives": slow_losses}
            automatic["more_grids"] = {"slow": config.grid.model_dump() | slow_grid}
    repeats = {"protocol": {"repeats": 1 if slow_models else "auto"}}
    return load_config(DEFAULTS, task_layer, repeats, requested, automatic, dataset_layer), notices


def convert_options(
    settings: Sequence[str], metric: str | None, encoder: str | Path | None, jobs: int | None
) -> list[dict[str, Any]]:
    """Return the `key=value` `settings`, and the given options, as changes to parameters."""
    changes = list(map(parse_setting, settings))
    if metric is not None:
        changes.append({"protocol": {"metric": metric}})
    if encoder is not None:
        changes.append({"encoder": {"name": str(encoder)}})
    if jobs is not None:
        changes.append({"run": {"jobs": jobs}})
    return changes


def _select_default_models(
    encoder: EncoderConfig, texts: Sequence[str], task_type: TaskType
) -> tuple[list[str], list[str]]:
    """Return the models whose encoders are available and can read `texts`, and notices on that."""
    try:
        tokenizer = language.load_tokenizer(get_encoder_directory(pin_encoder(encoder)))
    except EncoderUnavailableError as error:
        return [task_type.sparse_model], [
            f"Using n-grams alone, which usually score lower, for lack of the {error}."
        ]
    sample = language.sample_texts(texts)
    unknown_share = language.compute_unknown_share(tokenizer, sample)
    models = [task_type.encoder_model] if unknown_share <= language.MAX_UNKNOWN_SHARE else []
    if models and language.is_english(tokenizer, sample):
        return models, []
    try:
        get_encoder_directory(pin_encoder(EncoderConfig(name=MULTILINGUAL_ENCODER)))
    except EncoderUnavailableError as error:
        fallback = (
            "the English encoder"
            if models
            else f"n-grams alone, as the English encoder cannot read {unknown_share:.0%} of them,"
        )
        return models or [task_type.sparse_model], [
            f"The texts do not look English. Using {fallback} for lack of the {error}."
        ]
    action = "is tried too" if models else "is used"
    return [*models, MULTILINGUAL_MODEL], [
        f"The texts do not look English, so {MULTILINGUAL_ENCODER} {action}."
    ]
