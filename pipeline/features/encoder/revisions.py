"""Pins an encoder's revision, and finds its files in a directory or on the Hugging Face hub."""

import hashlib
from pathlib import Path

from pipeline.common import storage
from pipeline.features.encoder.config import (
    DEFAULT_ENCODER,
    MULTILINGUAL_ENCODER,
    EncoderConfig,
    PinnedEncoder,
)
from pipeline.features.encoder.download import EncoderUnavailableError, fetch_snapshot

PINNED_REVISIONS = {
    DEFAULT_ENCODER: "ffb93f3bd4047442299a41ebb6fa998a38507c52",
    MULTILINGUAL_ENCODER: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}
_DIRECTORY_PREFIX = "folder-"  # saved models hold it, before the digest of a directory's files


def pin_encoder(config: EncoderConfig) -> PinnedEncoder:
    """Return `config` with its exact revision. Except for the default encoders, this downloads."""
    if config.directory:
        revision = _compute_directory_revision(config.directory)
    elif config.name in PINNED_REVISIONS and not config.revision:
        revision = PINNED_REVISIONS[config.name]
    else:
        revision = fetch_snapshot(config.name, config.revision or "main").name
    return PinnedEncoder(name=config.name, revision=revision, prefix=config.prefix)


def get_encoder_directory(encoder: PinnedEncoder) -> Path:
    """Return the directory with the files of `encoder`'s revision, downloading them if needed."""
    assert encoder.revision
    if not encoder.revision.startswith(_DIRECTORY_PREFIX):
        return fetch_snapshot(encoder.name, encoder.revision)
    directory = encoder.directory
    if directory is None or _compute_directory_revision(directory) != encoder.revision:
        raise EncoderUnavailableError(
            f"the encoder in {encoder.name} is missing, or its files have changed"
        )
    return directory


def _compute_directory_revision(directory: Path) -> str:
    if not any((directory / name).is_file() for name in ("config.json", "modules.json")):
        raise EncoderUnavailableError(f"encoder {directory}: this directory holds no saved model")
    digests = map(storage.compute_file_digest, storage.list_visible_files(directory))
    return _DIRECTORY_PREFIX + hashlib.sha256("".join(digests).encode()).hexdigest()[:32]
