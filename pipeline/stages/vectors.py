"""Writes the word vectors that each dataset and model needs."""

import json

from pipeline.common import storage
from pipeline.experiment.word_vectors import generate_embedding_matrices
from pipeline.experiment.workspace import Workspace


def run_stage(workspace: Workspace) -> None:
    """Write a file per dataset and model in `data/vectors`, and the vectors' coverage."""
    models_by_dataset: dict[tuple[str, str], list[str]] = {}
    for grid, name, model, reads_vectors in json.loads(workspace.vectors_plan_path.read_bytes()):
        if reads_vectors:
            models_by_dataset.setdefault((grid, name), []).append(model)
        else:  # DVC cannot make a dependency conditional, so the stage depends on an empty file
            storage.write_atomically(workspace.get_vectors_path(name, model), b"")

    corpora = {key: workspace.load_dataset(*key)[1] for key in models_by_dataset}
    matrices = generate_embedding_matrices(workspace.config, corpora)
    coverage_by_dataset = {}
    for (grid, name), (matrix, coverage) in zip(corpora, matrices, strict=True):
        coverage_by_dataset[name] = coverage
        for model in models_by_dataset[grid, name]:
            storage.write_arrays(workspace.get_vectors_path(name, model), {"vectors": matrix}, {})
    storage.write_atomically(workspace.coverage_path, json.dumps(coverage_by_dataset, indent=1))
