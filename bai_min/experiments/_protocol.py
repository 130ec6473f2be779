"""`experiments paper`: the paper's main result, by its own protocol and by ours.

The authors keep the checkpoint that scores best on the challenge set, which is also their test.
Choosing like that raises the score of any method. So we run it beside a control that has the same
choice, and beside our BAI, which keeps its last checkpoint.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from ..data import Pairs
from ..evaluate import answers
from ..output import plots
from ..run.options import Options
from ..run.presets import _released
from . import paper
from .natural import Rows

_OURS = "bai, last checkpoint"
_AUTHORS = "bai as the authors ran it, select ood"
_CONTROL = "plain training, select ood"
_PUBLISHED = {"naive": paper.TABLE1["naive"], _AUTHORS: paper.TABLE1["bai"]}

_Curve = tuple[list[float], list[float]]  # accuracies in percent: on dev, and on the challenge set


def _protocol_rows(options: Options) -> Rows:
    authors = _released(options.task, options.model)
    authors.update(tries=1, select="ood")
    # One environment and no penalty is plain training. It goes through the same rounds as the
    # authors' BAI, so it has as many steps and as many looks at the challenge set.
    control = authors | {
        "envs": (1,) * len(authors["envs"]),
        "penalty": 0,
        "stratify_steps": 0,
        "head_init": "mean",
    }
    return {
        "naive": {"method": "naive", "select": "last"},
        _OURS: {"method": "bai", "select": "last"},
        _AUTHORS: authors,
        _CONTROL: control,
    }


def _threshold_curve(
    logits: Mapping[str, Tensor], classes: Sequence[str], splits: Mapping[str, Pairs], ood: str
) -> _Curve:
    """What a model scores as we add more and more to one class's logit.

    It learns nothing on the way, so a method that lands on this curve has gained nothing.
    The class must be one that the challenge set asks about, such as entailment for HANS.
    """
    moved_class = _first_class_among(splits[ood].labels, classes)

    curve: _Curve = ([], [])
    for offset in torch.linspace(-12, 12, 193):
        for accuracies, split in zip(curve, ("dev", ood), strict=True):
            moved = logits[split].clone()
            moved[:, moved_class] += offset
            labels = splits[split].labels
            predictions = answers(moved, classes, labels)
            num_right = sum(a == b for a, b in zip(predictions, labels, strict=True))
            accuracies.append(100 * num_right / len(labels))
    return curve


def _first_class_among(labels: Sequence[str], classes: Sequence[str]) -> int:
    """The number of the first class that occurs among these labels, or 0 if none does."""
    for number, name in enumerate(classes):
        if name in labels:
            return number
    return 0


def _best_of(curve: _Curve) -> _Curve:
    """For each accuracy on dev, the best challenge score of a threshold that is as good on dev.

    Dev falls whichever way the threshold moves, so a curve has two arms. To lie above the lower
    one proves nothing.
    """
    on_dev, on_ood = curve
    points = list(zip(on_dev, on_ood, strict=True))
    points.sort(reverse=True)  # the highest accuracy on dev comes first

    sorted_dev = []
    best_ood = []
    best_so_far = 0.0
    for dev_accuracy, ood_accuracy in points:
        best_so_far = max(best_so_far, ood_accuracy)
        sorted_dev.append(dev_accuracy)
        best_ood.append(best_so_far)
    return sorted_dev, best_ood


def _trade_off(
    results: Mapping[str, Sequence[dict[str, Any]]], curves: Mapping[int, _Curve], ood: str
) -> Figure:
    """Dev against the challenge set: the naive model's curve, and each row's checkpoints as points.

    Each seed has its own naive model and its own sample of rows, so it gets its own panel.
    `curves` has a curve for each seed, in the order of each row's runs in `results`.
    """
    panels_across = min(len(curves), 3)
    panels_down = math.ceil(len(curves) / panels_across)
    width = 6.4 if panels_across == 1 else 3.4  # a single panel must leave room for the legend
    figure, axes = plots.panels(panels_across, panels_down, width=width, height=4.4)
    for unused in axes[len(curves) :]:
        unused.remove()

    dev_limits, ood_limits = _near_the_points(results, ood)
    for i, (seed, curve) in enumerate(curves.items()):
        ax = axes[i]
        _draw_curve(ax, curve)
        for row, runs in results.items():
            _draw_checkpoints(ax, row, runs[i], ood)
        ax.set_xlim(dev_limits)
        ax.set_ylim(ood_limits)
        ax.set_xlabel("accuracy on dev (%)")
        ax.set_title(f"seed {seed}", size=10)

    figure.supylabel(f"accuracy on {plots.plain(ood)} (%)", size=10)
    title = "A real gain lies above the thick line. Hollow points are earlier rounds."
    figure.suptitle(title, size=10)
    lines, labels = axes[0].get_legend_handles_labels()
    figure.legend(lines, labels, loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return figure


def _draw_curve(ax: Axes, curve: _Curve) -> None:
    colour = plots.colour("moved threshold")
    ax.plot(*curve, color=colour, linewidth=0.7, alpha=0.6, label="naive, as its threshold moves")
    label = "its best, at this dev or higher"
    ax.plot(*_best_of(curve), color=colour, linewidth=2, drawstyle="steps-post", label=label)


def _draw_checkpoints(ax: Axes, row: str, run: dict[str, Any], ood: str) -> None:
    """A hollow point after each round of the run, and a full one at its end."""
    styles = {
        "naive": (plots.colour("naive"), "s"),
        _OURS: (plots.colour("bai"), "o"),
        _AUTHORS: (plots.PALETTE[2], "^"),
        _CONTROL: ("#777777", "D"),
    }
    colour, marker = styles.get(row, ("black", "X"))
    on_dev = _after_each_round(run, "dev")
    on_ood = _after_each_round(run, ood)
    ax.plot(on_dev, on_ood, color=colour, marker=marker, mfc="white", lw=0.8, ls=":")
    ax.plot(on_dev[-1], on_ood[-1], color=colour, marker=marker, ls="none", label=plots.plain(row))


def _near_the_points(
    results: Mapping[str, Sequence[dict[str, Any]]], ood: str
) -> tuple[tuple[float, float], tuple[float, float]]:
    """The limits of the two axes. Without them, the curves would run out to constant answers."""
    on_dev = []
    on_ood = []
    for runs in results.values():
        for run in runs:
            on_dev += _after_each_round(run, "dev")
            on_ood += _after_each_round(run, ood)
    dev_limits = (min(on_dev) - 4, max(on_dev) + 2)
    ood_limits = (min(on_ood) - 4, max(on_ood) + 8)
    return dev_limits, ood_limits


def _after_each_round(run: dict[str, Any], split: str) -> list[float]:
    """A run's accuracy in percent after each of BAI's rounds, or else only at its end."""
    rounds = [stage for stage in run["stages"] if stage["name"] in ("fine", "coarse")]
    return [100 * stage["accuracy"][split] for stage in rounds or [run]]
