"""A Sphinx extension with what a lecture needs beyond Markdown: its figures and its notes."""

import functools
import html
from pathlib import Path

from _figures import _find_figures
from docutils import nodes
from docutils.parsers.rst import directives
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

_DRAWN = Path(__file__).resolve().parents[1] / "drawn"
_figures = functools.cache(_find_figures)


def _raw(text: str) -> nodes.raw:
    return nodes.raw("", text, format="html")


class _SlideFigure(SphinxDirective):
    """Show a figure that slides/draw.py has saved."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        path = _DRAWN / f"{self.arguments[0]}.html"
        if not path.exists():
            raise self.error(f"There is no drawn/{path.name}. Run: python slides/draw.py")
        return [nodes.container("", _raw(path.read_text("utf-8")), classes=["slide-figure"])]


class _LessonFigure(SphinxDirective):
    """Show what a lesson's cell has stored, or with `:only:` one kind of it."""

    required_arguments = 1
    option_spec = {"only": directives.unchanged_required}

    def run(self) -> list[nodes.Node]:
        name = self.arguments[0]
        if name not in _figures():
            raise self.error(f"No lesson has a cell with the tag figure-{name}.")
        figure = _figures()[name]
        box = nodes.container(classes=["lesson-figure"])
        for kind, outputs in figure.outputs.items():
            if self.options.get("only", kind) == kind:
                for output in outputs:
                    box += self._show(kind, output, figure.alt)
        if not box.children:
            wanted = self.options.get("only", "output")
            raise self.error(f"The cell figure-{name} of {figure.lesson.name} has no {wanted}.")
        number = int(figure.lesson.name[:2])
        box += nodes.paragraph(text=f"From lesson {number}", classes=["source"])
        return [box]

    def _show(self, kind: str, output: str, alt: str) -> list[nodes.Node]:
        if kind == "picture":
            return [_raw(f'<img alt="{html.escape(alt)}" src="data:image/png;base64,{output}">')]
        if kind == "slider":
            return [_raw(f'<div class="slider">{output}</div>')]
        if kind == "table":
            return self.parse_text_to_nodes(output)
        return [nodes.paragraph(text=line) for line in output.splitlines()]


class _Notes(SphinxDirective):
    """The speaker's notes. sphinx-revealjs has its own, but keeps only their plain text."""

    has_content = True

    def run(self) -> list[nodes.Node]:
        return [_raw('<aside class="notes">'), *self.parse_content_to_nodes(), _raw("</aside>")]


def setup(app: Sphinx) -> None:
    app.add_directive("slide-figure", _SlideFigure)
    app.add_directive("lesson-figure", _LessonFigure)
    app.add_directive("notes", _Notes)
