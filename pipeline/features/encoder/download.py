"""Downloads an encoder from the Hugging Face hub, and records each complete download."""

import hashlib
import json
import logging
import re
from contextlib import suppress
from fnmatch import fnmatch
from functools import cache
from pathlib import Path, PurePosixPath

lazy import huggingface_hub
lazy from huggingface_hub.utils import disable_progress_bars

from pipeline.common import storage
from pipeline.common.errors import UserError
from pipeline.data.download import get_cache_directory

TIMEOUT_SECONDS = 5
_CONFIG_SUFFIXES = (".json", ".txt", ".model", ".jinja")
_WEIGHT_PATTERNS = ("*.safetensors", "pytorch_model*.bin")  # in order of preference
_OTHER_FORMAT_DIRECTORIES = ("onnx/", "openvino/", "coreml/")


class EncoderUnavailableError(UserError):
    pass


@cache
def fetch_snapshot(name: str, revision: str) -> Path:
    """Return the directory of the model `name`, whose own name is the commit hash.

    A branch such as `main` stays at the commit that was first downloaded. After a complete
    download the hub is not contacted again; an incomplete one is resumed.
    """
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    commit, file_names = _read_record(name, revision)
    directories = {_find_cached_snapshot(name, commit or revision, file) for file in file_names}
    if len(directories) == 1 and (complete := directories.pop()):
        return complete

    cached = _find_cached_snapshot(name, commit or revision, "config.json")
    try:
        directory, file_names = _download(name, cached.name if cached else commit or revision)
    except Exception as error:  # the client's errors share no base
        if cached and _has_all_shards(cached):
            return cached  # as another program downloaded it
        raise EncoderUnavailableError(f"encoder {name}: {_describe_error(error)}") from error
    with suppress(OSError):
        for alias in (revision, directory.name):
            storage.write_atomically(
                _get_record_path(name, alias), json.dumps([directory.name, file_names])
            )
    return directory


def _download(name: str, revision: str) -> tuple[Path, list[str]]:
    """Return the snapshot's directory and the names of its files."""
    model_info = huggingface_hub.model_info(name, revision=revision, timeout=TIMEOUT_SECONDS)
    names = [file.rfilename for file in model_info.siblings]
    names = [name for name in names if not name.startswith(_OTHER_FORMAT_DIRECTORIES)]
    config_names = [name for name in names if name.endswith(_CONFIG_SUFFIXES)]
    weight_names = _select_weight_files(names)
    if not config_names or not weight_names:
        raise ValueError(f"{name} has no configuration or no weights")
    with disable_progress_bars():
        huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=config_names)
    # Last, so that weights in the cache imply the configuration.
    path = huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=weight_names)
    return Path(path), config_names + weight_names


def _select_weight_files(names: list[str]) -> list[str]:
    """Return, for each module's directory, the files of its preferred weight format."""
    paths = list(map(PurePosixPath, names))
    selected: list[PurePosixPath] = []
    for pattern in _WEIGHT_PATTERNS:
        covered_directories = {path.parent for path in selected}
        candidates = (path for path in paths if path.parent not in covered_directories)
        selected += [path for path in candidates if fnmatch(path.name, pattern)]
    return list(map(str, selected))


def _has_all_shards(directory: Path) -> bool:
    """Whether `directory` has weights, and as many shards of them as their names announce."""
    for pattern in _WEIGHT_PATTERNS:
        if names := [path.name for path in directory.glob(pattern)]:
            shard_suffix = re.search(r"-of-(\d+)\.", names[0])
            return shard_suffix is None or len(names) == int(shard_suffix[1])
    return False


def _get_record_path(name: str, revision: str) -> Path:
    key = hashlib.sha256(f"{name} {revision}".encode(errors="replace")).hexdigest()[:32]
    return get_cache_directory() / "encoders" / f"{key}.json"


def _read_record(name: str, revision: str) -> tuple[str | None, list[str]]:
    """Return the commit and the file names of a complete download, if there was one."""
    with suppress(OSError, ValueError):
        commit, file_names = json.loads(_get_record_path(name, revision).read_bytes())
        return commit, file_names
    return None, []


def _find_cached_snapshot(name: str, revision: str, file_name: str) -> Path | None:
    """Return the snapshot's directory in the hub's cache, if it holds `file_name`."""
    with suppress(ValueError):  # an invalid name
        path = huggingface_hub.try_to_load_from_cache(name, file_name, revision=revision)
        if isinstance(path, str):
            return Path(path).parents[file_name.count("/")]
    return None


def _describe_error(error: Exception) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404) or isinstance(error, ValueError):
        return "no such directory, and no such accessible model or revision on the Hugging Face hub"
    return (
        f"it is not downloaded, and the Hugging Face hub cannot be reached ({type(error).__name__})"
    )
