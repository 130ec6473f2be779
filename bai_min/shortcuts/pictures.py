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


def _label_names(*splits: Pairs) -> list[str]:
    """Entailment comes first, so that it has one colour in every task and rests on the axis."""
    names = {label for pairs in splits for label in pairs.labels}
    return sorted(names, key=lambda name: (name != "entailment", name))


def _label_shares(ax: Any, pairs: Pairs, bins: Tensor, names: Sequence[str]) -> None:
    """Stacked bars of the labels' shares in each of five bins, with each bin's rows on top."""
    cells = Counter(zip(pairs.labels, bins.tolist(), strict=True))
    counts = torch.tensor([[cells[name, b] for b in range(5)] for name in names])
    shares = 100 * counts / counts.sum(0).clamp(min=1)
    for k, name in enumerate(names[:20]):
        style = dict(color=PALETTE[k % 7], label=plain(name), bottom=shares[:k].sum(0))
        ax.bar(range(5), shares[k], **style)
    for x, rows in enumerate(counts.sum(0).tolist()):
        count = f"{rows:.0f}" if rows < 1000 else f"{rows / 1000:.{int(rows < 9950)}f}k"
        ax.text(x, 101, count if rows else "", ha="center", va="bottom", fontsize=7)
    ax.set(ylim=(0, 112), yticks=[0, 50, 100])


def _binned(pairs: Pairs) -> tuple[Tensor, list[str], str]:
    """Five bins of overlap, or for single texts of length; their six edges; and the axis's."""
    if pairs.text_b:
        bins = (overlaps(pairs) * 5 + 1e-4).long().clamp(max=4)
        return bins, ["0", "20", "40", "60", "80", "100"], "word overlap (%)"
    lengths = torch.tensor([len(text.split()) for text in pairs.text_a])
    edges = lengths.sort().values[torch.arange(5) * len(lengths) // 5]
    bins = torch.bucketize(lengths, edges[1:], right=True)
    return bins, [str(edge) for edge in [*edges.tolist(), int(lengths.max())]], "words"


def label_by_overlap(splits: Mapping[str, Pairs]) -> Figure:
    """The paper's Figure 1: the labels' shares against lexical overlap, in each split."""
    figure, axes = panels(len(splits), height=3.1)
    names = _label_names(*splits.values())
    for ax, (split, pairs) in zip(axes, splits.items(), strict=True):
        bins, ticks, title = _binned(pairs)
        _label_shares(ax, pairs, bins, names)
        ax.set_xticks(torch.arange(6) - 0.5, ticks, fontsize=9)
        ax.set(title=plain(split), xlabel=title, ylabel="share of labels (%)")
    legend_below(figure, axes[0], _COUNTS)
    return figure


def environments(pairs: Pairs, envs: Sequence[Tensor]) -> Figure:
    """The paper's Figure 5: Figure 1 within each environment, a row for each partition (D,)."""
    columns = min(max(int(env.max()) + 1 for env in envs), 10)
    figure, axes = panels(columns, len(envs), width=max(2.1, 5 / columns), height=2.6)
    (bins, ticks, title), names = _binned(pairs), _label_names(pairs)
    for i, ax in enumerate(axes):
        env, e = envs[i // columns], i % columns
        if e > env.max():
            ax.set_axis_off()
            continue
        rows = (env == e).nonzero()[:, 0]
        _label_shares(ax, pairs.take(rows.tolist()), bins[rows], names)
        ax.set_xticks(torch.arange(6) - 0.5, ticks, fontsize=9)
        ax.set_title(f"environment {e} of {int(env.max()) + 1}\n{len(rows):,} rows", fontsize=10)
        ax.set(xlabel=title, ylabel="" if e else "share of labels (%)")
    legend_below(figure, axes[0], _COUNTS)
    return figure
