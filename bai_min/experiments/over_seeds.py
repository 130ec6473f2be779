"""An experiment's runs as a table of means and spreads, and as a picture."""

import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ..data import Pairs
from ..output import plots
from ..output.tables import literal, table
from ..run.results import selection_rule
from ..shortcuts.overlap import overlaps

Results = Mapping[str, Sequence[dict[str, Any]]]  # each row's metrics, one for each seed
Published = Mapping[str, tuple[float, float]]


def _values(
    runs: Sequence[dict[str, Any]], split: str, key: str = "accuracy", of: str = ""
) -> list[float]:
    """One score in percent for each seed that has it, of the row's own method or `of` another."""
    models = [run["scores"].get(of or run["config"]["method"], {}) for run in runs]
    return [100 * model[split][key] for model in models if key in model.get(split, {})]


def _spread(values: Sequence[float]) -> str:
    if len(values) < 2:
        return "".join(f"{value:.1f}" for value in values)
    return f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}"


def gap_closed(
    method: Sequence[float], naive: Sequence[float], ceiling: Sequence[float]
) -> list[float]:
    """Each seed's gain over naive training, in percent of the ceiling's mean gain."""
    gap = statistics.mean(ceiling) - statistics.mean(naive)
    return [100 * (a - b) / gap for a, b in zip(method, naive, strict=True)] if gap > 0 else []


def markdown(title: str, results: Results, published: Published, cost: bool = False) -> str:
    header, rows, caption = tabulated(title, results, published, cost)
    return "\n\n".join(filter(None, [caption, table(header, rows), _by_heuristic(results)]))


def _by_heuristic(results: Results) -> str:
    """HANS's six cells, for the splits that have them."""
    rows, header = [], []
    for row, runs in results.items():
        found = [run["scores"][run["config"]["method"]].get(run["ood"], {}) for run in runs]
        cells = [(h, y) for h, labels in found[0].get("by_heuristic", {}).items() for y in labels]
        header = [literal(f"{h}, {y}") for h, y in cells]
        rows.append(
            [row, *(_spread([100 * s["by_heuristic"][h][y] for s in found]) for h, y in cells)]
        )
    return table(["", *header], rows) if header else ""


def tabulated(
    title: str, results: Results, published: Published, cost: bool = False
) -> tuple[list[str], list[list[str]], str]:
    """The header, rows and caption of an experiment's table."""
    first = next(iter(results.values()))
    config, ood = first[0]["config"], first[0]["ood"] or "dev"
    name = literal(ood)
    columns: dict[str, Callable[[Any], Sequence[float]]] = {
        "dev": lambda runs: _values(runs, "dev"),
        name: lambda runs: _values(runs, ood),
        "moved threshold": lambda runs: _values(runs, ood, of="moved threshold"),
        "AUC": lambda runs: _values(runs, ood, "auc"),
    }
    for split, scores in first[0]["scores"][config["method"]].items():
        if split not in ("dev", ood) and not config["plant"]:
            columns[f"{literal(split)} AUC"] = partial(_values, split=split, key="auc")
        if "by_group" in scores:
            worst = partial(_values, split=split, key="worst_group")
            columns[f"{literal(split)}'s worst group"] = worst
            columns[f"moved, {literal(split)}'s worst"] = partial(worst, of="moved threshold")
    if "ceiling" in results:
        ends = [_values(results[row], ood) for row in ("naive", "ceiling")]
        columns["worst group"] = lambda runs: _values(runs, ood, "worst_group")
        columns["gap closed, %"] = lambda runs: gap_closed(_values(runs, ood), *ends)
    cells = {
        k: [_spread(column(runs)) for runs in results.values()] for k, column in columns.items()
    }
    if cost:
        cells["cost"] = [
            f"{statistics.mean(r['cost'] for r in runs):.2f}" for runs in results.values()
        ]
    cells[f"paper's dev / {name}"] = [
        " / ".join(map(str, published.get(row, ()))) for row in results
    ]
    cells = {heading: column for heading, column in cells.items() if any(column)}
    majority = {literal(k): _spread(_values(first, k, "majority")) for k in ("dev", ood)}
    rows = [["majority class", *(majority.get(heading, "") for heading in cells)]]
    rows += [list(row) for row in zip(results, *cells.values(), strict=True)]

    selects = {runs[0]["config"]["select"] for runs in results.values()}
    rule = "Selection: as each row says; select ood is an oracle."
    planted = f", planted at {' and '.join(map(str, config['plant']))}" if config["plant"] else ""
    sizes = ", ".join(
        f"{literal(k)} {first[0]['data'][k]['rows']:,}"
        for k in dict.fromkeys(("train", "dev", ood))
    )
    data = config["task"] or literal(Path(config["train"]).name)
    encoder = "the toy encoder" if config["model"] == "toy" else literal(config["model"])
    caption = [
        f"**{title}** ({data}{planted}; {encoder};",
        f"{sizes} rows; mean ± s.d. of {len(first)} seed{'s' * (len(first) > 1)}).",
        rule if len(selects) > 1 else selection_rule(*selects),
        *(f"{k} is {v}." for k, v in first[0]["remarks"].items() if k in ("train", "dev", ood)),
    ]
    return ["", *cells], rows, " ".join(caption)


def figure(results: Results, published: Published, curve: bool = False) -> Figure:
    """Every seed's accuracy on dev and out of distribution, beside the paper's."""
    first = next(iter(results.values()))
    splits = dict.fromkeys(("dev", first[0]["ood"] or "dev"))
    picture, axes = plots.panels(len(splits), height=3 if curve else 1.4 + 0.25 * len(results))
    for k, (ax, split) in enumerate(zip(axes, splits, strict=True)):

        def draw(
            places: Sequence[float], values: Sequence[float], ax: Any = ax, **style: Any
        ) -> None:
            ax.plot(*((places, values) if curve else (values, places)), **style)

        scores, places = [_values(runs, split) for runs in results.values()], range(len(results))
        each = [(i, value) for i in places for value in scores[i]]
        ours: dict[str, Any] = dict(color=plots.PALETTE[0], linestyle="none")
        draw(*zip(*each, strict=True), marker=".", alpha=0.4, label="one seed", **ours)
        ours["linestyle"] = "solid" if curve else "none"
        draw(places, list(map(statistics.mean, scores)), marker="o", label="mean", **ours)
        if theirs := [(i, published[row][k]) for i, row in enumerate(results) if row in published]:
            draw(
                *zip(*theirs, strict=True),
                color="black",
                marker="x",
                linestyle="none",
                label="the paper's",
            )
        majority = statistics.mean(_values(first, split, "majority"))
        draw(
            [-0.5, len(results) - 0.5],
            [majority] * 2,
            color="grey",
            linestyle="dashed",
            label="majority class",
        )
        label = f"accuracy on {plots.plain(split)} (%)"
        if curve:
            ax.set(xticks=places, xticklabels=results, xlabel="environments", ylabel=label)
        else:
            ax.set(yticks=places, yticklabels=[] if k else results, xlabel=label)
            ax.invert_yaxis()
            ax.grid(axis="y", alpha=0.3)
    picture.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    return picture


def label_shares(splits: Mapping[str, Pairs]) -> tuple[str, dict[str, Any]]:
    """Figure 1's point in numbers: the labels of the rows with high overlap, and of the others."""
    counts: dict[str, dict[str, Counter[str]]] = {}
    rows = []
    for split, pairs in splits.items():
        counts[split] = {"under 80%": Counter(), "80% or more": Counter()}
        for high, label in zip((overlaps(pairs) > 0.7999).tolist(), pairs.labels, strict=True):
            counts[split]["80% or more" if high else "under 80%"][label] += 1
        for band, labels in counts[split].items():
            shares = [f"{literal(k)} {v / labels.total():.0%}" for k, v in sorted(labels.items())]
            rows.append([literal(split), band, f"{labels.total():,}", ", ".join(shares)])
    return table(["split", "overlap", "rows", "labels"], rows) + "\n", {"counts": counts}
