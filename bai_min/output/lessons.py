"""What only the notebooks show: the drawing of the method, a slider, and an exercise's check."""

import base64
import html
import io
from collections.abc import Callable, Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

from .plots import PALETTE, panels

# name: (x, y, text). Two rows, as in the paper's Figure 3.
_BOXES = {
    "rows": (0, 2, "training rows\n(X, Y)"),
    "reference": (1, 2, "reference model\nnaive training"),
    "matrix": (2, 2, "environment\nmatrices M\nEq. 5, 6"),
    "five": (1.5, 1, "5 environments"),
    "two": (2.5, 1, "2 environments"),
    "encoder": (0, 0, "a fresh\nencoder Φ"),
    "fine": (1, 0, "fine round\nΦ and 5 heads\nEq. 7"),
    "coarse": (2, 0, "coarse round\n2 more heads\nEq. 8"),
    "mean": (3, 0, "predict with\nthe mean head\nEq. 9"),
}
_ARROWS = [
    ("rows", "reference"),
    ("reference", "matrix"),
    ("matrix", "five"),
    ("matrix", "two"),
    ("five", "fine"),
    ("two", "coarse"),
    ("rows", "encoder"),
    ("encoder", "fine"),
    ("fine", "coarse"),
    ("coarse", "mean"),
]
_TRAINED = ("reference", "matrix", "fine", "coarse")

# Jupyter strips the scripts from a saved output until its cell has run. So the page begins with a
# hint, which a script hides. After Back, a browser may restore or reset the knob, and do so just
# after `pageshow`, so we then draw the picture again.
# After a drag the slider gives up the focus, so that the arrow keys go on turning the slides.
_SLIDER = """\
<div><p><em>To move this slider, run its cell in Jupyter.</em></p>\
<label style="display:flex;align-items:center;gap:0.6em;max-width:36em;white-space:nowrap">\
{first} <input type="range" max="{end}" value="{end}" autocomplete="off" \
aria-label="From {first} to {last}" style="flex:1;min-width:0" \
onpointerup="this.blur()" onclick="this.blur()" \
oninput="this.closest('div').querySelectorAll('img').forEach((picture, i) => \
picture.style.display = i == this.value ? 'inline' : 'none')"> {last}</label>{pictures}</div>"""
_WHEN_LOADED = (
    "const box = this.closest('div'); box.querySelector('p').style.display = 'none';"
    "window.addEventListener('pageshow', "
    "() => setTimeout(() => box.querySelector('input').oninput()))"
)


def method(*lit: str) -> Figure:
    """All of BAI, with the named boxes lit up, or with none named every one."""
    figure, (ax,) = panels(width=7.2, height=3.3)
    boxes = {name: _draw_box(ax, name, is_lit=not lit or name in lit) for name in _BOXES}
    for start, end in _ARROWS:
        arrow = dict(arrowstyle="-|>", color="#444444", patchA=boxes[start], patchB=boxes[end])
        ax.annotate("", _BOXES[end][:2], _BOXES[start][:2], arrowprops=arrow)
    ax.text(-0.39, 2.45, "(a) Find the environments", weight="bold")
    ax.text(-0.39, -0.62, "(b) Train, from fine to coarse", weight="bold")
    ax.text(3.39, 2, "Dashed: trained,\nthen frozen", ha="right", va="center", style="italic")
    ax.set(xlim=(-0.45, 3.45), ylim=(-0.7, 2.65))
    ax.set_axis_off()
    return figure


def _draw_box(ax: Axes, name: str, is_lit: bool) -> FancyBboxPatch:
    x, y, text = _BOXES[name]
    width = 0.78
    height = 0.68 if "\n" in text else 0.34
    box = FancyBboxPatch(
        (x - width / 2, y - height / 2),
        width,
        height,
        "round,pad=0,rounding_size=0.04",
        facecolor="#CFE6F5" if is_lit else "white",
        edgecolor=PALETTE[0] if is_lit else "#999999",
        linestyle="dashed" if name in _TRAINED else "solid",
        linewidth=1.5,
    )
    ax.add_patch(box)
    ax.text(x, y, text, ha="center", va="center", color="black" if is_lit else "#666666")
    return box


def slider(frames: Mapping[str, Figure], description: str = "") -> None:
    """Display {caption: picture} under a slider that needs no kernel.

    The first and last captions label its ends, and `description` is every picture's alt text.
    Where scripts do not run, as on GitHub or in an untrusted notebook, the last picture shows.
    """
    from IPython.display import display

    captions = list(frames)
    pictures = []
    for caption, figure in frames.items():
        alt = f"{caption}. {description}" if description else caption
        pictures.append(_image_tag(figure, alt, is_shown=caption == captions[-1]))
    page = _SLIDER.format(
        first=html.escape(captions[0]),
        last=html.escape(captions[-1]),
        end=len(captions) - 1,
        pictures="".join(pictures),
    )
    display({"text/html": page, "text/plain": "; ".join(captions)}, raw=True)


def _image_tag(figure: Figure, alt: str, is_shown: bool) -> str:
    """An HTML image that holds the figure, with enough pixels for a projector."""
    file = io.BytesIO()
    figure.savefig(file, format="webp", dpi=1.5 * figure.dpi, pil_kwargs={"quality": 70})
    source = f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
    width = round(figure.get_figwidth() * figure.dpi)
    style = f"display:{'inline' if is_shown else 'none'};max-width:100%"
    attributes = f'alt="{html.escape(alt)}" width="{width}" style="{style}"'
    script = f' onload="{_WHEN_LOADED}"' if is_shown else ""
    return f'<img {attributes}{script} src="{source}">'


def check(answer: Any, is_right: Callable[[Any], Any]) -> None:
    """Say whether the answer to an exercise is right. One that is still `...` has not been tried.

    A wrong answer raises nothing, so that the rest of the notebook still runs.
    """
    if answer is ...:
        print("Not answered yet.")
        return
    try:
        print("Right." if is_right(answer) else "Not yet right. Try again, or see answers/.")
    except NameError as error:
        print(f"Run the cells above this one first: {error}.")
    except Exception as error:  # an answer of another form can fail in any way
        print("Not yet right. The cell's comment says what form the answer takes.")
        print(f"Checking yours gave {type(error).__name__}: {error}")
