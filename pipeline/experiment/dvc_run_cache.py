"""Fills and queries DVC's run cache."""

from pathlib import Path

from dvc.repo import Repo
from dvc.stage import Stage


def fill_run_cache() -> int:
    """Copy what dvc.lock says of each up-to-date stage. Returns their number.

    A stage that is skipped never enters the run cache. `dvc commit` would do, but it also vouches
    for stages whose inputs have changed.
    """
    with Repo() as repo, repo.lock:
        cacheable_stages = filter(_uses_run_cache, repo.index.stages)
        current_stages = [stage for stage in cacheable_stages if not stage.changed()]
        for stage in current_stages:
            repo.stage_cache.save(stage)
    return len(current_stages)


def find_stale_outputs(paths: list[Path]) -> list[Path]:
    """Return those of `paths` whose stage is stale, and is not in the run cache."""
    stale_paths = []
    candidates = [(path, {path.absolute(), path.absolute().parent}) for path in paths]
    with Repo() as repo, repo.lock:
        for stage in repo.index.stages:
            outputs = {Path(output.fs_path) for output in stage.outs}
            stage_paths = [path for path, locations in candidates if outputs & locations]
            if stage_paths and stage.changed():
                stage.save_deps()  # in memory only; their hashes are the run cache's key
                if not repo.stage_cache._load(stage):
                    stale_paths += stage_paths
    return stale_paths


def _uses_run_cache(stage: Stage) -> bool:
    """Apply DVC's own condition. Caching any other output replaces symbolic links by copies."""
    return all(output.use_cache or output.is_metric or output.is_plot for output in stage.outs)
