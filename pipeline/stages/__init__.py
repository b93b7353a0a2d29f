"""One file per stage of dvc.yaml. Its `run_stage` reads and writes the workspace's files."""
