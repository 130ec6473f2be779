"""What turns a function of figures.py into HTML for a slide: a picture, a slider or a table.

A picture is drawn twice, for a wide slide and for a phone's upright one. It has the size at which
it is shown, so its labels are as large as the slide's text.
"""

import html
import inspect
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import matplotlib
from matplotlib.figure import Figure

Lesson = Any  # a lesson's variables, as attributes
# {a lesson's number: {a figure's name: what makes its HTML from that lesson}}
FIGURES: dict[int, dict[str, Callable[[Lesson], str]]] = defaultdict(dict)

_SIZES = {"wide": (1232, 470), "upright": (632, 780)}  # in a slide's pixels
_STYLE = {
    "font.size": 28,  # as in slides.css
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "axes.titlesize": "medium",
    "axes.titlepad": 12,
    "axes.linewidth": 1.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.h_pad": 0.1,
    "figure.constrained_layout.w_pad": 0.1,
    "legend.frameon": False,
    "legend.handlelength": 1.2,
    "legend.handletextpad": 0.4,
    "lines.linewidth": 4,
    "lines.markersize": 11,
    "svg.fonttype": "none",  # the labels stay text
}


def _name(function: Callable) -> str:
    return function.__name__.replace("_", "-")


def _svgs(draw: Callable, *arguments: Any) -> str:
    """The picture in both shapes. The function's docstring describes it to a screen reader."""
    description = html.escape(" ".join(inspect.getdoc(draw).split()))
    pictures = []
    for shape, (width, height) in _SIZES.items():
        # The salt keeps the ids of a page's pictures apart, and the same from run to run.
        salt = f"{draw.__name__} {shape} {arguments[1:]}"
        with matplotlib.rc_context(_STYLE | {"svg.hashsalt": salt}):
            figure = Figure((width / 72, height / 72), dpi=72, layout="constrained")
            draw(figure, *arguments)
            figure.savefig(file := io.StringIO(), format="svg")
        body = file.getvalue().partition("</defs>")[2]  # without a style for the whole page
        body = re.sub(r'<g id="[\w.]+"', "<g", body)  # these ids are the same in every picture
        body = " ".join(body.split())
        attributes = f'class="{shape}" viewBox="0 0 {width} {height}" stroke-linejoin="round"'
        pictures.append(f'<svg {attributes} role="img" aria-label="{description}">{body}')
    return "\n".join(pictures)


def picture(number: int) -> Callable:
    """For a function (figure, lesson), which draws on the figure."""

    def register(draw: Callable) -> None:
        FIGURES[number][_name(draw)] = lambda lesson: _svgs(draw, lesson)

    return register


def slider(number: int, caption: str, values: Callable[[Lesson], Iterable]) -> Callable:
    """For a function (figure, lesson, value), which draws one frame. sliders.js moves it."""

    def make(draw: Callable, lesson: Lesson) -> str:
        frames = list(values(lesson))
        first, last = caption.format(frames[0]), caption.format(frames[-1])
        end = len(frames) - 1
        knob = f'<input type="range" max="{end}" value="{end}" aria-label="{first} to {last}">'
        parts = [f"<label>{first} {knob} {last}</label>"]
        for value in frames:
            hidden = "" if value == frames[-1] else " hidden"
            parts.append(f'<div class="frame"{hidden}>{_svgs(draw, lesson, value)}</div>')
        return "\n".join(parts)

    def register(draw: Callable) -> None:
        FIGURES[number][_name(draw)] = lambda lesson: make(draw, lesson)

    return register


def table(number: int) -> Callable:
    """For a function (lesson), which returns rows of HTML. The first is the header."""

    def line(tag: str, cells: list) -> str:
        return "<tr>" + "".join(f"<{tag}><p>{cell}</p></{tag}>" for cell in cells) + "</tr>"

    def make(header: list, *rows: list) -> str:
        body = "\n".join(line("td", row) for row in rows)
        parts = f"<thead>{line('th', header)}</thead><tbody>\n{body}\n</tbody>"
        return f'<div class="table-wrapper"><table class="docutils">{parts}</table></div>'

    def register(rows: Callable) -> None:
        FIGURES[number][_name(rows)] = lambda lesson: make(*rows(lesson))

    return register
