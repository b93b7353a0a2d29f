"""Builds the report from result files."""

import logging

from pipeline.experiment.workspace import Workspace
from pipeline.report.report_data import ReportData
from pipeline.reproduction.report import write_report
from pipeline.reproduction.studies import read_studies

logger = logging.getLogger(__name__)


def run_stage(workspace: Workspace) -> None:
    """Write `reports/`, and log its summary."""
    studies = read_studies(workspace.scaled_study_path)
    for line in write_report(ReportData.load(workspace), workspace.root / "reports", studies):
        logger.info(line)
