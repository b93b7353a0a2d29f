"""What `compare` returns."""

import html
import shutil
import textwrap
from dataclasses import dataclass

from pandas import DataFrame

from pipeline.comparison.verification_analysis import VerificationSummary
from pipeline.predict import Predictor
from pipeline.report.document import Code

MAX_LINE_WIDTH = 100


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of a comparison. It displays as its answer and table.

    Attributes:
        lines: The answer's paragraphs.
        metric: The name of the metric that selected the model.
        table: Every objective's validation and test score, and its difference from ce.
        audit: The training rows, the most likely label issue first.
        model: The kept model.
        summary: The best rows of `table`, as text.
        verification: With verified labels, the estimates that they allow.
    """

    lines: list[str]
    metric: str
    table: DataFrame
    audit: DataFrame
    model: Predictor
    summary: DataFrame
    verification: VerificationSummary | None

    @property
    def answer(self) -> str:
        """The paragraphs that `compare` prints, joined by newlines."""
        return "\n".join(self.lines)

    def __repr__(self) -> str:
        width = min(shutil.get_terminal_size().columns, MAX_LINE_WIDTH)
        lines = [
            f"    {line}"
            if isinstance(line, Code)
            else textwrap.fill(line, width, break_on_hyphens=False)
            for line in self.lines
        ]
        # pandas aligns text to the right, so the first column is padded.
        column = self.summary.columns[0]
        column_width = max(map(len, [column, *self.summary[column]]))
        table = self.summary.assign(**{column: self.summary[column].str.ljust(column_width)})
        table = table.rename(columns={column: column.ljust(column_width)})
        return "\n".join([*lines, "", table.to_string(index=False)])

    def _repr_html_(self) -> str:
        """Render for notebooks. The CSS classes keep a label's dollar signs from being math."""
        lines = (
            "<{0}>{1}</{0}>".format("pre" if isinstance(line, Code) else "p", html.escape(line))
            for line in self.lines
        )
        table = self.table.to_html(index=False, float_format="{:.2f}".format, na_rep="")
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(lines)}{table}</div>'
