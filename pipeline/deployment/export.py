"""Writes a saved model with its encoder, as a directory that works anywhere and offline."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

lazy import torch

from pipeline.common import storage
from pipeline.common.errors import UserError
from pipeline.common.hardware import get_device
from pipeline.features.encoder.config import EncoderConfig
from pipeline.features.encoder.revisions import get_encoder_directory, pin_encoder
from pipeline.inference.model import parse_model_config
from pipeline.inference.saved_model import BUNDLED_ENCODER, SavedModel
from pipeline.models.parts.encoder_settings import EncoderSettings
lazy from pipeline.features.encoder.frozen import load_frozen_encoder


def export_model(source: str | Path, target: str | Path) -> None:
    """Copy the model in `source` to the new or empty directory `target`, with any encoder."""
    target = Path(target).absolute()
    saved_model = SavedModel.load(source)
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise UserError(f"{target} exists and is not empty; choose a new directory")
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=target.parent) as parent:
        directory = Path(parent, "export")
        network = parse_model_config(saved_model.metadata["network"])
        if isinstance(network, EncoderSettings):
            saved_model.metadata["network"]["encoder"] = _copy_encoder(
                network, directory / BUNDLED_ENCODER
            )
            saved_model.metadata["has_bundled_encoder"] = True
        saved_model.save(directory)
        directory.replace(target)


def _copy_encoder(network: EncoderSettings, directory: Path) -> dict[str, str | None]:
    """Copy the encoder's files, not the cache's links to them. Return the copy's settings."""
    source = get_encoder_directory(network.pinned_encoder)
    for path in storage.list_visible_files(source):
        copy_path = directory / path.relative_to(source)
        copy_path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy_path)
    # The default prefix may follow from the name, which the copy lacks.
    prefix = load_frozen_encoder(network.pinned_encoder, get_device("cpu"), torch.float32).prefix
    return {
        "name": BUNDLED_ENCODER,
        "revision": pin_encoder(EncoderConfig(name=str(directory))).revision,
        "prefix": prefix,
    }
