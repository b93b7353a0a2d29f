"""Atomic writes, digests, and versioned files of arrays."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy import ndarray
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from pipeline.common.errors import UserError

FORMAT = 2  # of results and prepared data
MODEL_FORMAT = 3


def validate_format(version: object, path: Path, latest: int = FORMAT) -> None:
    """Raise a UserError unless the format `version` of `path` is from 1 to `latest`."""
    if version not in range(1, latest + 1):
        raise UserError(f"{path} has format {version}; this lossbench reads formats up to {latest}")


@contextmanager
def open_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file that replaces `path` only once it is complete, with the same permissions."""
    if path.is_symlink():
        path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            copy_permissions(path, partial)
            yield file
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):  # a failed write names no file
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)


def copy_permissions(source: Path, target: Path) -> None:
    """Give `target` the mode and, where allowed, the group of `source`, if that is a file."""
    if source.is_file():
        with suppress(PermissionError):
            shutil.chown(target, group=source.stat().st_gid)
        shutil.copymode(source, target)


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace `path` by `content`, or leave it unchanged after an error. Text becomes UTF-8."""
    with open_atomically(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def list_visible_files(directory: Path) -> list[Path]:
    """Return the files at any depth, sorted, without hidden ones such as those in `.git`."""
    files = (path for path in directory.rglob("*") if path.is_file())
    return sorted(p for p in files if not any(n[0] == "." for n in p.relative_to(directory).parts))


def resolve_workspace_path(path: str) -> Path:
    """Resolve `path` against the user's workspace, also when DVC runs an experiment in a copy."""
    return Path(os.environ.get("DVC_ROOT", ""), Path(path).expanduser())


def compute_file_digest(path: Path) -> str:
    """Return the file's SHA-256 in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_arrays(path: Path, arrays: dict[str, ndarray], metadata: dict[str, Any]) -> None:
    """Write a safetensors file, with `metadata` as JSON in one array and a checksum in another."""
    text = json.dumps({"format": FORMAT} | metadata).encode()
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    arrays["about"] = np.frombuffer(text, np.uint8)
    write_atomically(path, safetensors.save(arrays | {"checksum": _compute_checksum(arrays)}))


def read_arrays(path: Path) -> tuple[dict[str, ndarray], dict[str, Any]]:
    """Return the arrays and metadata that `write_arrays` wrote. Damage raises a UserError."""
    try:
        arrays = safetensors.load_file(path)
        checksum = arrays.pop("checksum", None)  # format 1 has none
        if checksum is not None and not np.array_equal(checksum, _compute_checksum(arrays)):
            raise ValueError("its checksum is wrong")
        metadata = json.loads(arrays.pop("about").tobytes())
        version = metadata.pop("format")
        validate_format(version, path, MODEL_FORMAT)
        if checksum is None and version > 1:
            raise ValueError("it has no checksum")
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged: {error}") from error
    return arrays, metadata


def _compute_checksum(arrays: dict[str, ndarray]) -> ndarray:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.reshape(-1).data)
    return np.frombuffer(digest.digest(), np.uint8)
