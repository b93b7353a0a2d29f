"""Renders the prose of the reproduction report."""

from pathlib import Path

from pandas import DataFrame

from pipeline.report.report_data import ReportData
from pipeline.report.text_templates import TemplateRenderer

render_text = TemplateRenderer(Path(__file__).with_name("templates") / "sentences.j2")


def render_note(block_name: str, report_data: ReportData, entries: DataFrame) -> str:
    """Render a block of sentences.j2, and append the protocol and caveats of `entries`."""
    return f"{render_text(block_name)} {report_data.describe_conditions(entries)}"
