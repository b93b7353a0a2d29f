"""The links and results that the reproduction report takes from the studies, if they exist."""

import json
from pathlib import Path
from typing import NamedTuple

from pandas import Series

from pipeline.experiment.workspace import GUIDE, READINGS
from pipeline.report.document import Link

STUDY_LINKS = (
    Link("Which loss should I use?", f"../{GUIDE}", "is the guide for practice."),
    Link(
        "Would another interpretation rescue the paper?",
        f"../{READINGS}",
        "varies the choices that the paper leaves open.",
    ),
)


class StudyResults(NamedTuple):
    """The studies' results that the reproduction report quotes."""

    scaled_results: Series  # `summarize_scale_dependent_results` of the runs with scaled terms


def read_studies(scaled_results_path: Path) -> StudyResults | None:
    """Read scaled.json of studies/readings; return None if the project does not have it."""
    if not scaled_results_path.exists():
        return None
    return StudyResults(Series(json.loads(scaled_results_path.read_bytes())))
