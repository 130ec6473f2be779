"""Pictures of scores and tensors, for commands and notebooks alike. Each is a Figure."""

import base64
import html
import inspect
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor

from ..data import atomic_write
from ..train import stage_title
from .tables import Scores, printable, title_of

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000")
_METHODS = {
    "naive": "#D55E00",
    "erm": "#D55E00",
    "bai": "#0072B2",
    "irmv2": "#0072B2",
    "irmv1": "#000000",
    "bai-plus": "#009E73",
    "adjust": "#CC79A7",
    "moved threshold": "#E69F00",
}
_MARKERS = "os^Dv<>"
_OTHERS = ("#000000", "#CC79A7", "#56B4E9", "#777777", "#882255")


class _Figure(Figure):
    """A figure that a notebook can show, without pyplot's global state."""

    def _repr_mimebundle_(self, **_: object) -> tuple[dict[str, str], dict[str, Any]]:
        """Twice as many pixels each way as it is shown with, so that it is sharp on any screen."""
        png = base64.b64encode(_rendered(self, "png", 2 * self.dpi)).decode()
        width = round(self.get_figwidth() * self.dpi)
        return {"image/png": png}, {"image/png": {"width": width}}


def show(*things: Any) -> None:
    """In a notebook: display figures, strings as Markdown, and functions or classes as code."""
    from IPython.display import Markdown, display

    for thing in things:
        if callable(thing):
            thing = f"```python\n{inspect.getsource(thing)}```"
        display(Markdown(thing) if isinstance(thing, str) else thing)


def colour(name: str, number: int = 0) -> str:
    """A method has one colour throughout. Anything else is coloured by its `number` in the plot."""
    return _METHODS.get(name.lower(), _OTHERS[number % len(_OTHERS)])


def plain(text: str) -> str:
    """A user's text, short, and safe from being read as mathematics or a hidden legend entry."""
    if len(text) > 40:  # two folders' names often differ only at the end
        text = f"{text[:19]}…{text[-20:]}"
    text = printable(text).replace("$", r"\$")
    if text.startswith("_"):  # matplotlib leaves such a name out of the legend
        text = f" {text}"
    return text


def panels(columns: int = 1, rows: int = 1, width: float = 3.6, height: float = 2.8) -> Any:
    """A figure and a flat list of its axes, each `width` by `height` inches."""
    figure = _Figure((width * columns, height * rows), dpi=90, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _rendered(figure: Figure, kind: str, dpi: float) -> bytes:
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a letter that the font lacks becomes a box
        figure.savefig(content, format=kind, dpi=dpi)
    return content.getvalue()


def save(figure: Figure, path: Path) -> None:
    """Write a PNG or a PDF."""
    with atomic_write(path) as file:
        file.write(_rendered(figure, path.suffix[1:], dpi=110))


def image_tag(figure: Figure, description: str) -> str:
    """HTML that holds the picture."""
    source = "data:image/png;base64," + base64.b64encode(_rendered(figure, "png", 180)).decode()
    size = f'width="{round(figure.get_figwidth() * 90)}" style="max-width: 100%; height: auto"'
    return f'<img alt="{html.escape(description)}" {size} src="{source}">'


def stages(records: Sequence[Mapping[str, Any]]) -> Figure:
    """Accuracy on each split after each stage, from a run's `stages`."""
    records = [record for record in records if record["accuracy"]]
    splits = records[0]["accuracy"] if records else ()
    curves = {split: [100 * record["accuracy"][split] for record in records] for split in splits}
    names = [stage_title(record["id"]) for record in records]
    return lines(names, "after stage", {"accuracy (%)": curves})


def losses(by_stage: Mapping[str, Mapping[int, float]]) -> Figure:
    """A panel for each stage's training loss, averaged over at most 100 stretches of steps."""
    by_stage = {name: steps for name, steps in by_stage.items() if steps}
    figure, axes = panels(max(len(by_stage), 1), width=3)
    for ax, (name, steps) in zip(axes, by_stage.items(), strict=False):
        points = torch.tensor(list(steps.items()))  # each is (step, loss)
        means = torch.stack([stretch.mean(dim=0) for stretch in points.chunk(100)])
        ax.plot(means[:, 0], means[:, 1], color=PALETTE[0], marker=".", markersize=2)
        ax.set(
            title=plain(stage_title(name)), xlabel="step", ylabel="training loss", ylim=(0, None)
        )
    return figure


def lines(x: Sequence[Any], xlabel: str, curves: Mapping[str, Mapping[str, Any]]) -> Figure:
    """A panel for each entry of {y label: {name: values}}, with the values of x evenly spaced.

    Values are (len(x),), or (seeds, len(x)) for their mean in a band from lowest to highest.
    """
    figure, axes = panels(len(curves), width=5.5 if len(curves) == 1 else 4.2, height=3.1)
    for ax, (ylabel, named) in zip(axes, curves.items(), strict=True):
        for i, (name, values) in enumerate(named.items()):
            y = torch.as_tensor(values, dtype=torch.float32).reshape(-1, len(x))
            color = colour(name, i)
            marker = _MARKERS[i % len(_MARKERS)]
            ax.plot(y.mean(dim=0), color=color, marker=marker, markersize=5, label=plain(name))
            lowest, highest = y.aminmax(dim=0)
            ax.fill_between(range(len(x)), lowest, highest, color=color, alpha=0.2, linewidth=0)
        every = len(x) // 11 + 1  # so that there are at most 11 ticks
        ax.set_xticks(range(0, len(x), every), [plain(str(value)) for value in x[::every]])
        ax.set(xlabel=xlabel, ylabel=ylabel)
        if named:
            ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return figure


def comparison(scores: Scores) -> Figure:
    """Bars of {model: {split: scores}}, against each split's majority class."""
    splits = next(iter(scores.values()))
    figure, (ax,) = panels(width=5, height=1.2 + 0.26 * len(splits) * (len(scores) + 1))
    height = 0.8 / len(scores)
    for i, (model, by_split) in enumerate(scores.items()):
        places = [y - 0.4 + (i + 0.5) * height for y in range(len(splits))]
        values = [100 * by_split[split]["accuracy"] for split in splits]
        color = colour(model, i + 2)  # none of a method's own, for the first three
        bars = ax.barh(places, values, height, color=color, label=plain(model))
        ax.bar_label(bars, fmt="%.0f", padding=3, bbox=dict(fc="white", lw=0, pad=0.5))
    ticks = torch.arange(len(splits))
    majority = [100 * score["majority"] for score in splits.values()]
    ax.vlines(majority, ticks - 0.45, ticks + 0.45, "black", "dashed", label="the commonest label")
    ax.set_yticks(ticks, [plain(title_of(split)) for split in splits])
    ax.set(xlabel="accuracy (%)", xlim=(0, 108))
    ax.invert_yaxis()
    longest_name = max(len(plain(name)) for name in scores)
    legend_below(figure, ax, ncols=2 if longest_name < 25 else 1)
    return figure


def legend_below(figure: Figure, ax: Any, title: str = "", ncols: int = 4) -> None:
    """One legend for the whole figure, with the entries of this panel."""
    entries = ax.get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=ncols, frameon=False, title=title)


def histograms(groups: Mapping[str, Mapping[str, Tensor]], xlabel: str) -> Figure:
    """A panel for each entry of {title: {name: values}}. Each histogram has an area of one."""
    figure, axes = panels(len(groups), width=5.5 if len(groups) == 1 else 3.6, height=3.1)
    for ax, (title, named) in zip(axes, groups.items(), strict=True):
        all_values = torch.cat(list(named.values()))
        bins = torch.linspace(float(all_values.min()), float(all_values.max()), 31).tolist()
        for i, (name, values) in enumerate(named.items()):
            style = dict(color=PALETTE[i % len(PALETTE)], alpha=0.6, label=plain(name))
            ax.hist(values.numpy(), bins, density=True, **style)
        ax.axvline(0, color="black", linestyle="dotted")
        ax.set(title=plain(title), xlabel=xlabel, ylabel="density")
    legend_below(figure, axes[0])
    return figure


def matrices(named: Mapping[str, Tensor], ylabel: str) -> Figure:
    """A picture of each matrix (rows, n) of the rows' probabilities for n environments."""
    figure, axes = panels(len(named), width=1.9, height=3.2)
    for ax, (title, matrix) in zip(axes, named.items(), strict=True):
        image = ax.imshow(matrix, "Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
        ax.set(title=title, xlabel="environment", xticks=range(matrix.shape[1]))
        ax.locator_params("y", integer=True)
    axes[0].set_ylabel(ylabel)
    figure.colorbar(image, ax=axes, label="probability")
    return figure


def boundaries(
    data: Mapping[str, tuple[Tensor, Tensor]], models: Mapping[str, Callable[[Tensor], Tensor]]
) -> Figure:
    """A panel for each {title: (points (D, 2), labels)}, with each model's decision boundary."""
    figure, axes = panels(len(data), width=2.9, height=3.3)
    side = torch.linspace(-5, 5, 60)
    grid = torch.cartesian_prod(side, side)
    for ax, (title, (points, labels)) in zip(axes, data.items(), strict=True):
        for k, (marker, color) in enumerate([("x", "#999999"), ("o", "#9CD3F0")]):
            cue, shortcut = points[labels == k][:80].T
            ax.scatter(cue, shortcut, s=10, c=color, marker=marker, label=f"class {k}")
        for i, (name, model) in enumerate(models.items()):
            # The boundary is where the two logits are equal.
            margin = model(grid).detach().diff().view(len(side), len(side)).T
            color = colour(name, i)
            dashes = ("solid", "dashed", "dotted")[i % 3]
            ax.contour(side, side, margin, [0], colors=color, linestyles=dashes, linewidths=2)
            ax.plot([], color=color, linestyle=dashes, linewidth=2, label=name)  # for the legend
        ax.set(title=title, xlabel="cue", ylabel="shortcut", xlim=(-5, 5), ylim=(-5, 5))
    legend_below(figure, axes[0], ncols=5)
    return figure


def causal_graph() -> Figure:
    """The paper's Figure 2: the causal graph, before and after an intervention on X."""
    figure, axes = panels(2, width=3.2, height=2.3)
    places = {"X": (0, 0), "Y": (2, 0), "C": (1, 1.2)}
    meanings = {"X": "text", "Y": "label", "C": "confounder"}
    graphs = {
        "(a) seeing X": [("C", "X"), ("C", "Y"), ("X", "Y")],
        "(b) doing X": [("C", "Y"), ("X", "Y")],
    }
    circle = dict(boxstyle="circle,pad=0.4", facecolor="white")
    arrow = dict(arrowstyle="-|>", color="black", shrinkA=17, shrinkB=17, mutation_scale=18)
    for ax, (title, edges) in zip(axes, graphs.items(), strict=True):
        for name, (x, y) in places.items():
            ax.text(x, y, name, ha="center", va="center", fontsize=14, bbox=circle)
            shift = 0.5 if name == "C" else -0.55
            ax.text(x, y + shift, meanings[name], ha="center", va="center")
        for cause, effect in edges:
            ax.annotate("", xy=places[effect], xytext=places[cause], arrowprops=arrow)
        ax.set(title=title, xlim=(-0.6, 2.6), ylim=(-0.8, 2))
        ax.set_axis_off()
    return figure
