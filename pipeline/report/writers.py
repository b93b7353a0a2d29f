"""Writes the same blocks as Markdown, HTML, CSV, LaTeX, PNG and PDF."""

import base64
import io
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

import jinja2
from matplotlib import style
from pandas import DataFrame

from pipeline.common import storage
from pipeline.io.spreadsheet import format_csv_line
from pipeline.report.canvas import STYLE
from pipeline.report.document import BOLD, Block, Page, ReportFigure, ReportTable

_MARKDOWN_SYNTAX = re.compile(
    r"[\\`*<>|$&~#@]|(?<![^\W_])_|_(?![^\W_])|\](?=[(:\[])|:(?=//|\w+:)|(?<=www)\."
)
_LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}",
    "†": r"$^\dagger$", "±": r"$\pm$", "×": r"$\times$", "–": "--", "²": r"$^2$", "₂": r"$_2$",
    "λ": r"$\lambda$", "σ": r"$\sigma$", "η": r"$\eta$",
}  # fmt: skip
_MAX_TABULAR_ROWS = 40  # a longer table uses longtable, which can span pages
_STALE_FILE_PATTERNS = (
    "tables/*.csv",
    "tables/*.md",
    "tables/*.tex",
    "figures/*.png",
    "figures/*.pdf",
)


def escape_markdown(text: str) -> str:
    """Escape `text` as one line of Markdown, in bold if it starts with `BOLD`."""
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", _normalize_text(text))
    return f"**{escaped}**" if text.startswith(BOLD) else escaped


def escape_latex(text: str) -> str:
    """Escape `text` as one line of LaTeX, in bold if it starts with `BOLD`."""
    escaped = "".join(_LATEX_ESCAPES.get(char, char) for char in _normalize_text(text))
    return rf"\textbf{{{escaped}}}" if text.startswith(BOLD) else escaped


def _normalize_text(text: str) -> str:
    """Remove the `BOLD` prefix and collapse whitespace."""
    return " ".join(text.removeprefix(BOLD).split())


def format_anchor(heading: str) -> str:
    """Return the URL fragment that GitHub generates for `heading`."""
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def write_csv(path: Path, table: DataFrame) -> None:
    """Write `table` atomically, without its index and `BOLD` markers."""
    rows = [table.columns, *table.itertuples(index=False)]
    text = "".join(map(format_csv_line, rows))
    storage.write_atomically(path, text.replace(BOLD, ""))


def _format_latex_table(table: ReportTable) -> str:
    column_count = len(table.cells.columns)
    if table.is_text_only:
        column_spec = rf"p{{\dimexpr\linewidth/{column_count}-2\tabcolsep}}" * column_count
    else:
        column_spec = "l" * table.text_column_count + "r" * (column_count - table.text_column_count)
    environment = "longtable" if len(table.cells) > _MAX_TABULAR_ROWS else "tabular"
    lines = [
        f"% {escape_latex(table.title)}. {escape_latex(table.note)}".strip(),
        rf"\begin{{{environment}}}{{{column_spec}}}",
        r"\toprule",
        _format_latex_row(table.cells.columns),
        r"\midrule",
        *map(_format_latex_row, table.cells.values),
        r"\bottomrule",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def _format_latex_row(cells: Iterable[str]) -> str:
    return " & ".join(map(escape_latex, cells)) + r" \\"


def _write_figure(block: ReportFigure, directory: Path) -> bytes:
    """Write the PNG and the PDF, and return the PNG.

    Dates and versions are omitted, so that the same results give the same bytes.
    """
    png = io.BytesIO()
    pdf = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the font may lack a dataset name's script
        block.figure.savefig(png, format="png", dpi=150, metadata={"Software": None})
        block.figure.set_layout_engine("none")  # reuse the PNG's layout
        empty_metadata = dict.fromkeys(("CreationDate", "Creator", "Producer"))
        block.figure.savefig(pdf, format="pdf", metadata=empty_metadata)
    storage.write_atomically(directory / f"{block.name}.png", png.getvalue())
    storage.write_atomically(directory / f"{block.name}.pdf", pdf.getvalue())
    return png.getvalue()


def _create_page_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline.report"),
        autoescape=jinja2.select_autoescape(["html"]),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["escape_markdown"] = escape_markdown
    environment.filters["format_anchor"] = format_anchor
    environment.filters["get_type_name"] = lambda value: type(value).__name__
    return environment


@style.context(["default", STYLE])
def write_document(title: str, blocks: Iterable[Block], directory: Path) -> None:
    """Write README.md and index.html to `directory`, and replace its tables/ and figures/ files.

    Each `Page` among the blocks starts another pair of files. Pass `blocks` as a generator, so that
    its figures are created under the report's matplotlib style.
    """
    blocks = list(blocks)
    for pattern in _STALE_FILE_PATTERNS:
        for path in list(directory.glob(pattern)):
            path.unlink()
    environment = _create_page_environment()
    base64_images = {}
    pages: list[tuple[Page | None, list[Block]]] = [(None, [])]
    for block in blocks:
        if isinstance(block, Page):
            pages.append((block, []))
            continue
        pages[-1][1].append(block)
        if isinstance(block, ReportTable):
            write_csv(directory / f"tables/{block.name}.csv", block.cells)
            latex = _format_latex_table(block)
            storage.write_atomically(directory / f"tables/{block.name}.tex", latex)
            if block.is_main_result:
                markdown = environment.get_template("table.md").render(block=block)
                text = f"{markdown}\n{escape_markdown(block.note)}\n"
                storage.write_atomically(directory / f"tables/{block.name}.md", text)
        elif isinstance(block, ReportFigure):
            png = _write_figure(block, directory / "figures")
            base64_images[block.name] = base64.b64encode(png).decode()
    variables = {"BOLD": BOLD, "main_title": title, "images": base64_images}
    for page, page_blocks in pages:
        links = [] if page else [other for other, _ in pages if other]
        for file_name in ("README.md", "index.html"):
            template = environment.get_template(file_name)
            text = template.render(variables, page=page, blocks=page_blocks, other_pages=links)
            path = directory / file_name
            storage.write_atomically(path.with_stem(page.name) if page else path, text)
