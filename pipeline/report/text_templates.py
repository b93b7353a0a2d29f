"""Renders report prose from the blocks of a Jinja template, such as templates/sentences.j2."""

from collections.abc import Callable
from pathlib import Path

import jinja2

from pipeline.report import document

# Templates refer to these by their function names.
_FILTERS: tuple[Callable[..., str], ...] = (
    document.format_count,
    document.format_list,
    document.format_metric_name,
    document.format_number,
    document.format_percent,
    document.format_bounded_estimate,
    document.format_with_interval,
)


class TemplateRenderer:
    """Renders single blocks of one template. In a block, ¶ ends a paragraph."""

    def __init__(self, path: Path, *functions: Callable[..., object]) -> None:
        """Load the template at `path`, which can call `functions` by their names."""
        environment = jinja2.Environment(undefined=jinja2.StrictUndefined)
        environment.filters |= {function.__name__: function for function in _FILTERS}
        environment.filters["list_rows"] = lambda table: list(table.itertuples())
        for function in (document.format_with_interval, *functions):
            environment.globals[function.__name__] = function
        self.template = environment.from_string(path.read_text("utf-8"))

    def render_paragraphs(self, block_name: str, /, **variables: object) -> list[str]:
        """Render a block as its non-empty paragraphs, with whitespace collapsed."""
        context = self.template.new_context(variables)
        text = "".join(self.template.blocks[block_name](context))
        paragraphs = (" ".join(paragraph.split()) for paragraph in text.split("¶"))
        return [paragraph for paragraph in paragraphs if paragraph]

    def __call__(self, block_name: str, /, **variables: object) -> str:
        """Render a block as one paragraph."""
        return " ".join(self.render_paragraphs(block_name, **variables))


render_text = TemplateRenderer(Path(__file__).with_name("templates") / "sentences.j2")
