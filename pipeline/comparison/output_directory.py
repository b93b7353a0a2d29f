"""The directory that `compare` writes to. A rerun loses nothing that the user put there."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline.common import storage
from pipeline.common.errors import UserError

AUDIT_FILE, REPORTS = "audit.csv", "reports"
MANIFEST_FILE = ".lossbench"  # JSON: the SHA-256 of each file that `compare` published
LOCK_FILE = ".lossbench.lock"
STAGING_DIRECTORY = ".staging"
BACKUP_DIRECTORY = "backup"


def validate_output_directory(directory: Path, input_paths: Iterable[Path]) -> None:
    """Refuse a directory that `compare` did not make, and an input that it would replace."""
    replaced_paths = {(directory / name).resolve() for name in (AUDIT_FILE, REPORTS)}
    for path in input_paths:
        if not replaced_paths.isdisjoint([path.resolve(), *path.resolve().parents]):
            raise UserError(
                f"{path} would be overwritten; copy it out of {directory}, or change --out"
            )
    if not directory.exists() or (directory / MANIFEST_FILE).exists():
        return
    if directory.is_file() or any(directory.iterdir()):
        raise UserError(
            f"{directory} exists and was not made by `lossbench compare`; choose a new --out"
        )


@contextmanager
def lock_output_directory(directory: Path | None) -> Iterator[None]:
    """Create `directory` and lock it against other processes. If left empty, it is removed."""
    if directory is None:
        yield
        return
    is_new = not directory.exists()
    new_parents = [parent for parent in directory.parents if not parent.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    (directory / MANIFEST_FILE).touch()
    try:
        lock = FileLock(directory / LOCK_FILE).acquire(blocking=False)
    except Timeout:
        raise UserError(
            f"another `compare` or `review` is writing to {directory}; wait, or choose a new --out"
        ) from None
    with lock:
        try:
            yield
        finally:
            if is_new and {path.name for path in directory.iterdir()} <= {MANIFEST_FILE, LOCK_FILE}:
                shutil.rmtree(directory)
                with suppress(OSError):  # another process may have written to a parent
                    for parent in new_parents:
                        parent.rmdir()


@contextmanager
def stage_output(directory: Path) -> Iterator[Path]:
    """Yield an empty private directory inside `directory`, for `publish_output` to move from."""
    staging_directory = directory / STAGING_DIRECTORY
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir(mode=0o700)
    try:
        yield staging_directory
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def publish_output(staging_directory: Path, directory: Path) -> list[Path]:
    """Move the staged files into `directory`: all of them or, after an error, none.

    The previous run's files are removed. Files that the user added stay where they are. A file
    that the user edited, or whose name is needed, moves to a new directory under `backup`.

    Returns:
        The new paths of the user's files that were moved.
    """
    old_digests = _read_manifest(directory)
    new_digests = {
        path.relative_to(staging_directory).as_posix(): storage.compute_file_digest(path)
        for path in storage.list_visible_files(staging_directory)
    }
    storage.write_atomically(staging_directory / MANIFEST_FILE, json.dumps(new_digests, indent=1))
    backup_directory = create_backup_path(directory)
    backup_paths = []

    with ExitStack() as rollback:

        def move_file(source: Path, target: Path) -> None:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
            rollback.callback(target.replace, source)

        for name in old_digests | new_digests:
            path = directory / name
            digest = storage.compute_file_digest(path) if path.is_file() else None
            if name in new_digests:
                storage.copy_permissions(path, staging_directory / name)
            if digest is not None and digest in (old_digests.get(name), new_digests.get(name)):
                move_file(path, staging_directory / ".previous" / name)
            elif path.exists() and name in new_digests:
                move_file(path, backup_directory / name)
                backup_paths.append(backup_directory / name)
        for name in (*new_digests, MANIFEST_FILE):
            move_file(staging_directory / name, directory / name)
        rollback.pop_all()
    return backup_paths


def create_backup_path(directory: Path) -> Path:
    """Return the first unused path `directory/backup/N`."""
    candidates = (directory / BACKUP_DIRECTORY / str(number) for number in count(1))
    return next(path for path in candidates if not path.exists())


def _read_manifest(directory: Path) -> dict[str, str]:
    """Without a readable manifest, every file counts as the user's."""
    with suppress(ValueError):
        digests: dict[str, str] = json.loads((directory / MANIFEST_FILE).read_bytes())
        return {name: digest for name, digest in digests.items() if _is_published_path(name)}
    return {}


def _is_published_path(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts
