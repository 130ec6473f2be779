"""Every picture, for the command line and the notebooks alike. Each function returns a Figure."""

import warnings
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor

from .atomic import atomic_write
from .overlap import overlaps
from .pairs import Pairs
from .tables import printable

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000")
_METHODS = {"naive": "#D55E00", "bai": "#0072B2", "bai-plus": "#009E73"}
_METHODS |= {"moved threshold": "#E69F00", "ceiling": "#000000"}
_MARKERS = "os^Dv<>"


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
    figure = Figure((width * columns, height * rows), dpi=90, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def save(figure: Figure, path: Path) -> None:
    with atomic_write(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|.*currently does not support")
        figure.savefig(file, format="png", dpi=110)


def stages(records: Sequence[Mapping[str, Any]]) -> Figure:
    """Accuracy on each split after each stage, from a run's `stages`."""
    records = [record for record in records if record["accuracy"]]
    figure, (ax,) = panels(width=5.5)
    for i, split in enumerate(records[0]["accuracy"] if records else ()):
        values = [100 * record["accuracy"][split] for record in records]
        style = dict(color=PALETTE[i % 7], marker=_MARKERS[i % 7], label=plain(split))
        ax.plot([record["id"] for record in records], values, **style)
    ax.set(xlabel="after stage", ylabel="accuracy (%)")
    figure.legend(loc="outside right center", frameon=False)
    return figure


def comparison(scores: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> Figure:
    """Bars of {model: {split: scores}}, against each split's majority class."""
    splits = next(iter(scores.values()))
    figure, (ax,) = panels(width=3.2 + 1.3 * len(splits))
    width = 0.8 / len(scores)
    for i, (model, own) in enumerate(scores.items()):
        places = [x - 0.4 + (i + 0.5) * width for x in range(len(splits))]
        values = [100 * own[split]["accuracy"] for split in splits]
        ax.bar_label(ax.bar(places, values, width, color=colour(model), label=model), fmt="%.0f")
    x, majority = torch.arange(len(splits)), [100 * s["majority"] for s in splits.values()]
    ax.hlines(majority, x - 0.45, x + 0.45, "black", "dashed", label="majority class")
    ax.set_xticks(x, map(plain, splits))
    ax.set(ylabel="accuracy (%)", ylim=(0, 105))
    figure.legend(loc="outside right center", frameon=False)
    return figure


def _label_shares(ax: Any, pairs: Pairs, bins: Tensor, names: Sequence[str]) -> None:
    """Stacked bars of the labels' shares in each of five bins, with each bin's rows on top."""
    counts = torch.zeros(len(names), 5)
    index = {name: k for k, name in enumerate(names)}
    labels = torch.tensor([index[label] for label in pairs.labels], dtype=torch.long)
    counts.index_put_((labels, bins), torch.ones(len(bins)), accumulate=True)
    shares = 100 * counts / counts.sum(0).clamp(min=1)
    for k, name in enumerate(names[:20]):
        style = dict(color=PALETTE[k % 7], label=plain(name), bottom=shares[:k].sum(0))
        ax.bar(range(5), shares[k], **style)
    for x, rows in enumerate(counts.sum(0).tolist()):
        ax.text(x, 101, f"{rows:.0f}", ha="center", va="bottom", fontsize=7)
    ax.set(ylim=(0, 112), yticks=[0, 50, 100])


def _binned(pairs: Pairs) -> tuple[Tensor, list[str], str]:
    """Five bins of overlap, or for single texts of length; their names; and the axis's."""
    if pairs.text_b:
        bins = (overlaps(pairs) * 5 + 1e-4).long().clamp(max=4)
        return bins, ["0", "20", "40", "60", "80"], "word overlap (%), from"
    lengths = torch.tensor([len(text.split()) for text in pairs.text_a])
    edges = lengths.sort().values[torch.arange(5) * len(lengths) // 5]
    bins = torch.bucketize(lengths, edges[1:], right=True)
    return bins, [str(edge) for edge in edges.tolist()], "words, from"


def label_by_overlap(splits: Mapping[str, Pairs]) -> Figure:
    """The paper's Figure 1: the labels' shares against lexical overlap, in each split."""
    figure, axes = panels(len(splits), height=3.1)
    names = sorted({label for pairs in splits.values() for label in pairs.labels})
    for ax, (split, pairs) in zip(axes, splits.items(), strict=True):
        bins, ticks, title = _binned(pairs)
        _label_shares(ax, pairs, bins, names)
        ax.set_xticks(range(5), ticks)
        ax.set(title=plain(split), xlabel=title, ylabel="share of labels (%)")
    _legend(figure, axes[0])
    return figure


def environments(pairs: Pairs, envs: Sequence[Tensor]) -> Figure:
    """The paper's Figure 5: Figure 1 within each environment, a row for each partition (D,)."""
    columns = min(max(int(env.max()) + 1 for env in envs), 10)
    figure, axes = panels(columns, len(envs), width=max(2.1, 5 / columns), height=2.4)
    (bins, ticks, title), names = _binned(pairs), sorted(set(pairs.labels))
    for i, ax in enumerate(axes):
        env, e = envs[i // columns], i % columns
        if e > env.max():
            ax.set_axis_off()
            continue
        rows = (env == e).nonzero()[:, 0]
        _label_shares(ax, pairs.take(rows.tolist()), bins[rows], names)
        ax.set_xticks(range(5), ticks)
        ax.set_title(f"{e} of {int(env.max()) + 1}: {len(rows):,} rows", fontsize=10)
        ax.set(xlabel=title, ylabel="" if e else "share of labels (%)")
    _legend(figure, axes[0])
    return figure


def _legend(figure: Figure, ax: Any) -> None:
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
