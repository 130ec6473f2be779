"""Pictures of how a shortcut goes with the label: the paper's Figures 1 and 5."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor

from ..data import Pairs
from ..output.plots import PALETTE, legend_below, panels, plain
from .overlap import overlaps

_COUNTS = "label (above each bar: its rows)"
_BINS = 5


def _label_names(*splits: Pairs) -> list[str]:
    """Entailment comes first, so that it has one colour in every task and rests on the axis."""
    names = {label for pairs in splits for label in pairs.labels}
    return sorted(names, key=lambda name: (name != "entailment", name))


def _label_shares(ax: Any, pairs: Pairs, bins: Tensor, names: Sequence[str]) -> None:
    """Stacked bars of the labels' shares in each bin, with each bin's rows on top."""
    cells = Counter(zip(pairs.labels, bins.tolist(), strict=True))
    counts = torch.tensor([[cells[name, b] for b in range(_BINS)] for name in names])
    bin_sizes = counts.sum(dim=0)
    shares = 100 * counts / bin_sizes.clamp(min=1)
    for k, name in enumerate(names[:20]):
        color = PALETTE[k % len(PALETTE)]
        below = shares[:k].sum(dim=0)
        ax.bar(range(_BINS), shares[k], bottom=below, color=color, label=plain(name))
    for x, size in enumerate(bin_sizes.tolist()):
        count = (
            f"{round(size / 1000, 1 if size < 9950 else None)}k"
            if size >= 1000
            else str(size or "")
        )
        ax.text(x, 101, count, ha="center", va="bottom", fontsize=7)
    ax.set(ylim=(0, 112), yticks=[0, 50, 100])


def _binned(pairs: Pairs) -> tuple[Tensor, list[str], str]:
    """Each row's bin (D,), the bins' edges, and what they measure: overlap, or a text's length."""
    if pairs.text_b:
        # The 1e-4 keeps an overlap of exactly 60% out of the bin below, whatever the rounding.
        bins = (overlaps(pairs) * _BINS + 1e-4).long().clamp(max=_BINS - 1)
        return bins, ["0", "20", "40", "60", "80", "100"], "word overlap (%)"
    # Each bin has a fifth of the rows, as far as ties allow.
    lengths = torch.tensor([len(text.split()) for text in pairs.text_a])
    lower_edges = lengths.sort().values[torch.arange(_BINS) * len(lengths) // _BINS]
    bins = torch.bucketize(lengths, lower_edges[1:], right=True)
    edges = [*lower_edges.tolist(), int(lengths.max())]
    return bins, [str(edge) for edge in edges], "words"


def _mark_edges(ax: Any, edges: Sequence[str]) -> None:
    ax.set_xticks(torch.arange(_BINS + 1) - 0.5, edges, fontsize=9)  # between the bars


def label_by_overlap(splits: Mapping[str, Pairs]) -> Figure:
    """The paper's Figure 1: the labels' shares against lexical overlap, in each split."""
    figure, axes = panels(len(splits), height=3.1)
    names = _label_names(*splits.values())
    for ax, (split, pairs) in zip(axes, splits.items(), strict=True):
        bins, edges, measure = _binned(pairs)
        _label_shares(ax, pairs, bins, names)
        _mark_edges(ax, edges)
        ax.set(title=plain(split), xlabel=measure, ylabel="share of labels (%)")
    legend_below(figure, axes[0], _COUNTS)
    return figure


def environments(pairs: Pairs, envs: Sequence[Tensor]) -> Figure:
    """The paper's Figure 5: Figure 1 within each environment.

    Each of `envs` (D,) gets a row of panels, for its first ten environments.
    """
    num_envs = [int(env.max()) + 1 for env in envs]
    columns = min(max(num_envs), 10)
    figure, axes = panels(columns, len(envs), width=max(2.1, 5 / columns), height=2.6)
    bins, edges, measure = _binned(pairs)
    names = _label_names(pairs)
    for i, ax in enumerate(axes):
        partition, e = divmod(i, columns)
        if e >= num_envs[partition]:
            ax.set_axis_off()
            continue
        rows = (envs[partition] == e).nonzero()[:, 0]
        _label_shares(ax, pairs.take(rows.tolist()), bins[rows], names)
        _mark_edges(ax, edges)
        ax.set_title(f"environment {e} of {num_envs[partition]}\n{len(rows):,} rows", fontsize=10)
        ax.set(xlabel=measure, ylabel="share of labels (%)" if e == 0 else "")
    legend_below(figure, axes[0], _COUNTS)
    return figure
