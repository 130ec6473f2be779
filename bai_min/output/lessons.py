"""What only the notebooks show: the drawing of the method, a slider, and an exercise's check."""

import base64
import html
import io
from collections.abc import Callable, Mapping
from typing import Any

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
_ARROWS = "rows>reference reference>matrix matrix>five matrix>two five>fine two>coarse "
_ARROWS += "rows>encoder encoder>fine fine>coarse coarse>mean"
_TRAINED = ("reference", "matrix", "fine", "coarse")


def method(*lit: str) -> Figure:
    """All of BAI, with the named boxes lit up, or with none named every one."""
    figure, (ax,) = panels(width=7.2, height=3.3)
    patches = {}
    for name, (x, y, text) in _BOXES.items():
        on, height = name in (lit or _BOXES), 0.34 if y == 1 else 0.68
        patches[name] = FancyBboxPatch(
            (x - 0.39, y - height / 2),
            0.78,
            height,
            "round,pad=0,rounding_size=0.04",
            facecolor="#CFE6F5" if on else "white",
            edgecolor=PALETTE[0] if on else "#999999",
            linestyle="dashed" if name in _TRAINED else "solid",
            linewidth=1.5,
        )
        ax.add_patch(patches[name])
        ax.text(x, y, text, ha="center", va="center", color="black" if on else "#666666")
    for start, end in (arrow.split(">") for arrow in _ARROWS.split()):
        arrow = dict(arrowstyle="-|>", color="#444444", patchA=patches[start], patchB=patches[end])
        ax.annotate("", _BOXES[end][:2], _BOXES[start][:2], arrowprops=arrow)
    ax.text(-0.39, 2.45, "(a) Find the environments", weight="bold")
    ax.text(-0.39, -0.62, "(b) Intervene, from fine to coarse", weight="bold")
    ax.text(3.39, 2, "Dashed: trained,\nthen frozen", ha="right", va="center", style="italic")
    ax.set(xlim=(-0.45, 3.45), ylim=(-0.7, 2.65))
    ax.set_axis_off()
    return figure


def slider(frames: Mapping[str, Figure]) -> None:
    """Display {caption: picture} under a slider that needs no kernel.

    Where scripts do not run, as on GitHub or in an untrusted notebook, the last picture shows.
    """
    from IPython.display import display

    pictures: list[str] = []
    for caption, figure in frames.items():
        figure.savefig(file := io.BytesIO(), format="webp", pil_kwargs={"quality": 70})
        source = f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
        shown = "inline" if len(pictures) == len(frames) - 1 else "none"
        style = f"display:{shown};max-width:100%"
        pictures.append(f'<img alt="{html.escape(caption)}" style="{style}" src="{source}">')
    move = "this.closest('div').querySelectorAll('img').forEach((picture, i) => "
    move += "picture.style.display = i == this.value ? 'inline' : 'none')"
    control = f'<input type="range" max="{len(frames) - 1}" value="{len(frames) - 1}" '
    control += f'style="width:60%;vertical-align:middle" oninput="{move}">'
    page = f"<div><label>Drag: {control}</label><br>{''.join(pictures)}</div>"
    display({"text/html": page, "text/plain": "; ".join(frames)}, raw=True)


def check(answer: Any, is_right: Callable[[Any], Any]) -> None:
    """Judge the answer to an exercise. One that is still `...` has not been tried."""
    if answer is ...:
        print("Not answered yet.")
    elif is_right(answer):
        print("Right.")
    else:
        raise AssertionError("Not yet right. The worked answers are in answers/.")
