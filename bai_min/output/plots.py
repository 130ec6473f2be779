"""Pictures of scores and tensors, for commands and notebooks alike. Each is a Figure."""

import inspect
import io
import warnings
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor

from .._moved import _find_moved_names
from .atomic import atomic_write
from .messages import warn
from .tables import printable

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000")
_METHODS = {"naive": "#D55E00", "bai": "#0072B2", "bai-plus": "#009E73", "adjust": "#CC79A7"}
_METHODS |= {"moved threshold": "#E69F00", "erm": "#D55E00", "irmv1": "#000000", "irmv2": "#0072B2"}
_MARKERS = "os^Dv<>"
_SERIES = ("#000000", "#CC79A7", "#56B4E9", "#777777", "#882255")  # for what is not a method


class _Figure(Figure):
    def _repr_png_(self) -> bytes:  # so that a notebook shows it, without pyplot's global state
        self.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()


def show(*things: Any) -> None:
    """In a notebook: display figures, strings as Markdown, and functions or classes as code."""
    from IPython.display import Markdown, display

    for thing in things:
        if callable(thing):
            thing = f"```python\n{inspect.getsource(thing)}```"
        display(Markdown(thing) if isinstance(thing, str) else thing)


def colour(method: str) -> str:
    """One colour for each method, throughout."""
    others = ("#CC79A7", "#56B4E9", "#777777")
    return _METHODS.get(method.lower(), others[zlib.crc32(method.encode()) % len(others)])


def plain(text: str) -> str:
    """A user's text, short, and safe from being read as mathematics or a hidden legend entry."""
    text = printable(text if len(text) <= 40 else text[:39] + "…").replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def panels(columns: int = 1, rows: int = 1, width: float = 3.6, height: float = 2.8) -> Any:
    """A figure and a flat list of its axes, each `width` by `height` inches."""
    figure = _Figure((width * columns, height * rows), dpi=90, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def save(figure: Figure, path: Path) -> None:
    with atomic_write(path) as file, warnings.catch_warnings(record=True, action="always") as seen:
        figure.savefig(file, format="png", dpi=110)
    if any("Glyph" in str(warning.message) for warning in seen):
        warn(f"{path.name} shows boxes for letters that its font lacks. The tables have the names.")


def stages(records: Sequence[Mapping[str, Any]]) -> Figure:
    """Accuracy on each split after each stage, from a run's `stages`."""
    records = [record for record in records if record["accuracy"]]
    splits = records[0]["accuracy"] if records else ()
    curves = {split: [100 * record["accuracy"][split] for record in records] for split in splits}
    return lines([record["id"] for record in records], "after stage", {"accuracy (%)": curves})


def losses(by_stage: Mapping[str, Mapping[int, float]]) -> Figure:
    """A panel for each stage's training loss, averaged over at most 100 stretches of steps."""
    by_stage = {name: steps for name, steps in by_stage.items() if steps}
    figure, axes = panels(max(len(by_stage), 1), width=3)
    for ax, (name, steps) in zip(axes, by_stage.items(), strict=False):
        stretches = torch.tensor(list(steps.items())).chunk(100)
        ax.plot(*torch.stack([s.mean(0) for s in stretches]).T, color=PALETTE[0], marker=".", ms=2)
        ax.set(title=plain(name), xlabel="step", ylabel="training loss", ylim=(0, None))
    return figure


def lines(x: Sequence[Any], xlabel: str, curves: Mapping[str, Mapping[str, Any]]) -> Figure:
    """A panel for each entry of {y label: {name: values}}, with the values of x evenly spaced.

    Values are (len(x),), or (seeds, len(x)) for their mean in a band from lowest to highest.
    """
    figure, axes = panels(len(curves), width=5.5 if len(curves) == 1 else 4.2, height=3.1)
    for ax, (ylabel, named) in zip(axes, curves.items(), strict=True):
        for i, (name, values) in enumerate(named.items()):
            y = torch.as_tensor(values, dtype=torch.float32).reshape(-1, len(x))
            own = _METHODS.get(name.lower(), _SERIES[i % 5])
            ax.plot(y.mean(0), color=own, marker=_MARKERS[i % 7], markersize=5, label=plain(name))
            ax.fill_between(range(len(x)), y.amin(0), y.amax(0), color=own, alpha=0.2, lw=0)
        every = len(x) // 11 + 1
        ax.set_xticks(range(0, len(x), every), [plain(str(value)) for value in x[::every]])
        ax.set(xlabel=xlabel, ylabel=ylabel)
        if named:
            ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return figure


def comparison(scores: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> Figure:
    """Bars of {model: {split: scores}}, against each split's majority class."""
    splits = next(iter(scores.values()))
    figure, (ax,) = panels(width=3.2 + 1.3 * len(splits))
    width = 0.8 / len(scores)
    for i, (model, own) in enumerate(scores.items()):
        places = [x - 0.4 + (i + 0.5) * width for x in range(len(splits))]
        values = [100 * own[split]["accuracy"] for split in splits]
        ax.bar(places, values, width, color=colour(model), label=model)
        for x, value in zip(places, values, strict=True):  # at the foot, clear of the dashed line
            ax.text(x, 4, f"{value:.0f}", ha="center", bbox=dict(fc="white", lw=0, pad=1))
    ticks, majority = torch.arange(len(splits)), [100 * s["majority"] for s in splits.values()]
    ax.hlines(majority, ticks - 0.45, ticks + 0.45, "black", "dashed", label="majority class")
    ax.set_xticks(ticks, map(plain, splits))
    ax.set(ylabel="accuracy (%)", ylim=(0, 100))
    figure.legend(loc="outside right center", frameon=False)
    return figure


def legend_below(figure: Figure, ax: Any, title: str = "", ncols: int = 4) -> None:
    entries = ax.get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=ncols, frameon=False, title=title)


def histograms(groups: Mapping[str, Mapping[str, Tensor]], xlabel: str) -> Figure:
    """A panel for each entry of {title: {name: values}}. Each histogram has an area of one."""
    figure, axes = panels(len(groups), width=5.5 if len(groups) == 1 else 3.6, height=3.1)
    for ax, (title, named) in zip(axes, groups.items(), strict=True):
        both = torch.cat(list(named.values()))
        bins = torch.linspace(float(both.min()), float(both.max()), 31).tolist()
        for i, (name, values) in enumerate(named.items()):
            style = dict(color=PALETTE[i % 7], alpha=0.6, label=plain(name))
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
        for k, (marker, own) in enumerate([("x", "#999999"), ("o", "#9CD3F0")]):
            ax.scatter(*points[labels == k][:80].T, 10, own, marker=marker, label=f"class {k}")
        for i, (name, model) in enumerate(models.items()):
            gap = model(grid).detach().diff().view(60, 60).T
            own = _METHODS.get(name.lower(), _SERIES[i % 5])
            dashes = ("solid", "dashed", "dotted")[i % 3]
            ax.contour(side, side, gap, [0], colors=own, linestyles=dashes, linewidths=2)
            ax.plot([], color=own, linestyle=dashes, linewidth=2, label=name)
        ax.set(title=title, xlabel="cue", ylabel="shortcut", xlim=(-5, 5), ylim=(-5, 5))
    legend_below(figure, axes[0], ncols=5)
    return figure


def causal_graph() -> Figure:
    """The paper's Figure 2: the causal graph, before and after an intervention on X."""
    figure, axes = panels(2, width=3.2, height=2.3)
    nodes = {"X": (0, 0, "input"), "Y": (2, 0, "label"), "C": (1, 1.2, "confounder")}
    graphs = {"(a) seeing X": ("CX", "CY", "XY"), "(b) doing X": ("CY", "XY")}
    circle = dict(boxstyle="circle,pad=0.4", facecolor="white")
    arrow = dict(arrowstyle="-|>", color="black", shrinkA=17, shrinkB=17, mutation_scale=18)
    for ax, (title, edges) in zip(axes, graphs.items(), strict=True):
        for name, (x, y, meaning) in nodes.items():
            ax.text(x, y, name, ha="center", va="center", fontsize=14, bbox=circle)
            ax.text(x, y + (0.5 if y else -0.55), meaning, ha="center", va="center")
        for edge in edges:
            ax.annotate("", nodes[edge[1]][:2], nodes[edge[0]][:2], arrowprops=arrow)
        ax.set(title=title, xlim=(-0.6, 2.6), ylim=(-0.8, 2))
        ax.set_axis_off()
    return figure


__getattr__ = _find_moved_names(__name__)
