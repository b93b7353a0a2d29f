"""Matplotlib helpers: panel grids, legends and a consistent style per objective."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

type PlotOptions = dict[str, Any]  # keyword arguments of a matplotlib plotting method

STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "figure.constrained_layout.w_pad": 0.08,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a name with dollar signs stays text
}
FIGURE_WIDTH_INCHES = 7.2
# Okabe and Ito's colours, then Paul Tol's muted ones. Line styles, markers and hatches keep the
# series distinct in greyscale.
_COLOURS = """#0072B2 #E69F00 #009E73 #D55E00 #CC79A7 #56B4E9 #332288 #999933 #882255 #44AA99
    #DDCC77 #117733 #AA4499 #CC6677 #000000 #777777 #88CCEE #661100""".split()
_LINE_STYLES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
_MARKERS = "os^Dv<>PXph"
_HATCHES = ("", "///", "...", "\\\\\\", "xx")
_PREASSIGNED_NAMES = ("ce", "correntropy", "hinge", "ensemble", "square")


class Palette:
    """Assigns a style to each series name on first use, and keeps it for the whole report."""

    def __init__(self) -> None:
        self._style_indices = {name: index for index, name in enumerate(_PREASSIGNED_NAMES)}

    def _select_style[T](self, name: str, styles: Sequence[T]) -> T:
        index = self._style_indices.setdefault(name, len(self._style_indices))
        return styles[index % len(styles)]

    def get_line_options(self, name: str) -> PlotOptions:
        """Return the label, colour and line style of the series `name`."""
        return {
            "label": name,
            "color": self._select_style(name, _COLOURS),
            "ls": self._select_style(name, _LINE_STYLES),
        }

    def get_marker_options(self, name: str, has_line: bool = False) -> PlotOptions:
        """Return the label, colour and marker of the series `name`, with or without its line."""
        options = self.get_line_options(name)
        options["marker"] = self._select_style(name, _MARKERS)
        if not has_line:
            options["ls"] = ""
        return options

    def get_bar_options(self, name: str) -> PlotOptions:
        """Return the label, colour and hatch of the series `name`."""
        return {
            "label": name,
            "color": self._select_style(name, _COLOURS),
            "hatch": self._select_style(name, _HATCHES),
            "edgecolor": "white",
        }


def create_panels(
    titles: Iterable[str],
    x_label: str,
    y_label: str = "",
    max_columns: int = 4,
    height: float = 1.6,
) -> tuple[Figure, list[Axes]]:
    """Create a figure with one panel per title, in rows that are `height` inches tall.

    Only the bottom panels show `x_label`, and only the leftmost show `y_label`.
    """
    titles = list(titles)
    column_count = min(max_columns, len(titles))
    row_count = math.ceil(len(titles) / column_count)
    figure_height = max(row_count * height, 2.2) + 0.9
    figure = Figure((FIGURE_WIDTH_INCHES, figure_height), layout="constrained")
    panels = []
    for index, title in enumerate(titles):
        panel = figure.add_subplot(row_count, column_count, index + 1)
        panel.set_title(truncate_text(title, 100 // column_count))
        panel.set_xlabel(x_label if index >= len(titles) - column_count else "")
        panel.set_ylabel(y_label if index % column_count == 0 else "")
        panel.locator_params(nbins=4)
        panel.grid()
        panels.append(panel)
    return figure, panels


def truncate_text(text: str, max_length: int) -> str:
    """Shorten `text` to `max_length` characters by replacing its middle with an ellipsis."""
    if len(text) <= max_length:
        return text
    prefix_length = max_length // 2 - 1
    suffix_length = math.ceil(max_length / 2)
    return f"{text[:prefix_length]}…{text[-suffix_length:]}"


def label_rows(panel: Axes, names: list[str], max_length: int = 28) -> None:
    """Label the y positions 0, 1, ... with `names`, from top to bottom."""
    panel.set_yticks(range(len(names)), [truncate_text(name, max_length) for name in names])
    panel.set_ylim(len(names) - 0.5, -0.5)
    panel.grid(False, axis="y")


def add_legend(figure: Figure) -> None:
    """Add one legend above all panels, and increase the figure's height to fit it."""
    handles_by_label: dict[str, Artist] = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        handles_by_label.update(zip(labels, handles, strict=True))
    max_label_length = max(map(len, handles_by_label), default=0)
    column_count = max(1, min(6, 95 // (8 + max_label_length)))
    figure.legend(
        handles_by_label.values(), handles_by_label, loc="outside upper center", ncols=column_count
    )
    extra_row_count = (len(handles_by_label) - 1) // column_count
    figure.set_figheight(figure.get_figheight() + 0.18 * extra_row_count)
