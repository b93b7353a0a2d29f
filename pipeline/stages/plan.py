"""Validates the parameters, and writes each experiment's share of them."""

import json

from pipeline.common.plugins import PACKAGE
from pipeline.common.storage import write_atomically
from pipeline.experiment.digest import compute_syntax_digest
from pipeline.experiment.plan import resolve_baseline, resolve_experiments
from pipeline.experiment.workspace import Workspace
from pipeline.inference.model import parse_model_config


def run_stage(workspace: Workspace) -> None:
    """Write `data/plan` and a copy of the parameters that it was made from."""
    config = workspace.config
    metadata = workspace.load_metadata()
    experiments = resolve_experiments(config, metadata)
    reads_vectors = {}
    for experiment_id, experiment in zip(config.list_experiments(), experiments, strict=True):
        write_atomically(
            workspace.get_plan_path(experiment_id), experiment.model_dump_json(indent=1)
        )
        reads_vectors[experiment_id[:3]] = parse_model_config(experiment.network).reads_vectors
    for name in metadata.keys() & config.grid.datasets:
        baseline = resolve_baseline(config, metadata[name])
        write_atomically(workspace.get_baseline_plan_path(name), baseline.model_dump_json(indent=1))
    vectors_plan = [[*names, value] for names, value in reads_vectors.items()]
    write_atomically(workspace.vectors_plan_path, json.dumps(vectors_plan))
    timing_digest = compute_syntax_digest([PACKAGE / "reproduction/timing.py"])
    write_atomically(workspace.timing_digest_path, timing_digest)
    write_atomically(workspace.planned_parameters_path, config.serialize_tracked_values())
