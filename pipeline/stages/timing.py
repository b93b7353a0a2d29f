"""Times the objectives for the CNN paper's Table 5."""

import json

from pipeline.common.machine import describe_machine
from pipeline.experiment.result_files import write_lines
from pipeline.experiment.workspace import Workspace
from pipeline.reproduction.timing import measure_epoch_times


def run_stage(workspace: Workspace) -> None:
    """Write `results/timing.json`."""
    lines = map(json.dumps, measure_epoch_times(workspace))
    write_lines(workspace.timing_path, {"machine": describe_machine()}, lines)
