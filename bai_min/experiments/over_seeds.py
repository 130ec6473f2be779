"""An experiment's runs as a table of means and spreads, and as a picture.

A row of the table is a method with its options. It has one run for each seed, and here a run is the
dict of its metrics.json, with two more keys: "ood", the name of its main out-of-distribution
split, and "cost", its work in naive runs.
"""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ..data import Pairs
from ..output import plots
from ..output.tables import literal, table
from ..run.results import selection_rule
from ..shortcuts.overlap import overlaps

Results = Mapping[str, Sequence[dict[str, Any]]]  # each row's metrics, one for each seed
Published = Mapping[str, tuple[float, float]]  # the paper's dev and OOD accuracy, by row

_CONTROL = "moved threshold"


def _first_runs(results: Results) -> Sequence[dict[str, Any]]:
    """The first row's runs. All rows share their data, so any of them can describe it."""
    return next(iter(results.values()))


def _ood_split(results: Results) -> str:
    """The split to judge by. It is dev if there is no other."""
    return _first_runs(results)[0]["ood"] or "dev"


def _own_scores(run: dict[str, Any]) -> dict[str, Any]:
    """{split: scores} of the run's own method. It also has the naive model's and the control's."""
    return run["scores"].get(run["config"]["method"], {})


def _values(
    runs: Sequence[dict[str, Any]], split: str, key: str = "accuracy", of: str = ""
) -> list[float]:
    """One score in percent for each seed that has it, of the row's own method or `of` another."""
    values = []
    for run in runs:
        by_split = run["scores"].get(of, {}) if of else _own_scores(run)
        scores = by_split.get(split, {})
        if key in scores:
            values.append(100 * scores[key])
    return values


def _spread(values: Sequence[float]) -> str:
    if not values:
        return ""
    if len(values) == 1:
        return f"{values[0]:.1f}"
    return f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}"


def gap_closed(
    method: Sequence[float], naive: Sequence[float], ceiling: Sequence[float]
) -> list[float]:
    """Each seed's gain over naive training, in percent of the ceiling's mean gain."""
    gap = statistics.mean(ceiling) - statistics.mean(naive)
    if gap <= 0:
        return []
    return [100 * (after - before) / gap for after, before in zip(method, naive, strict=True)]


def markdown(title: str, results: Results, published: Published, cost: bool = False) -> str:
    """An experiment's caption and table, and HANS's own table where there is one."""
    header, rows, caption = tabulated(title, results, published, cost)
    return "\n\n".join(filter(None, [caption, table(header, rows), _by_heuristic(results)]))


def _by_heuristic(results: Results) -> str:
    """A table of HANS's six cells: three heuristics, with two labels each. Empty on other data."""
    rows = []
    header = []
    for row, runs in results.items():
        seeds = [_own_scores(run).get(run["ood"], {}).get("by_heuristic", {}) for run in runs]
        cells = [(heuristic, label) for heuristic, labels in seeds[0].items() for label in labels]
        header = [literal(f"{heuristic}, {label}") for heuristic, label in cells]
        line = [row]
        for heuristic, label in cells:
            line.append(_spread([100 * seed[heuristic][label] for seed in seeds]))
        rows.append(line)
    return table(["", *header], rows) if header else ""


def tabulated(
    title: str, results: Results, published: Published, cost: bool = False
) -> tuple[list[str], list[list[str]], str]:
    """The header, rows and caption of an experiment's table."""
    ood = _ood_split(results)
    columns = _score_columns(results)
    if cost:
        mean_costs = [statistics.mean(run["cost"] for run in runs) for runs in results.values()]
        columns["cost"] = [f"{mean_cost:.2f}" for mean_cost in mean_costs]
    columns[f"paper's dev / {literal(ood)}"] = [
        " / ".join(map(str, published.get(row, ()))) for row in results
    ]
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}

    majority = {
        literal(split): _spread(_values(_first_runs(results), split, "majority"))
        for split in ("dev", ood)
    }
    rows = [["majority class", *(majority.get(heading, "") for heading in columns)]]
    for i, row in enumerate(results):
        rows.append([row, *(cells[i] for cells in columns.values())])
    return ["", *columns], rows, _caption(title, results)


def _column(results: Results, split: str, key: str = "accuracy", of: str = "") -> list[str]:
    """One score's mean and spread, for each row."""
    return [_spread(_values(runs, split, key, of)) for runs in results.values()]


def _score_columns(results: Results) -> dict[str, list[str]]:
    """{heading: a cell for each row}. A cell is empty where its runs have no such score."""
    first = _first_runs(results)[0]
    ood = _ood_split(results)
    columns = {
        "dev": _column(results, "dev"),
        literal(ood): _column(results, ood),
        _CONTROL: _column(results, ood, of=_CONTROL),
        "AUC": _column(results, ood, "auc"),
    }
    for split, scores in _own_scores(first).items():
        name = literal(split)
        if split not in ("dev", ood) and not first["config"]["plant"]:
            columns[f"{name} AUC"] = _column(results, split, "auc")
        if "by_group" in scores:
            columns[f"{name}'s worst group"] = _column(results, split, "worst_group")
            columns[f"moved, {name}'s worst"] = _column(results, split, "worst_group", of=_CONTROL)
            columns[f"{name}, gap between groups"] = [
                _spread(_group_gaps(runs, split)) for runs in results.values()
            ]
    columns |= _failure_columns(results)
    if "ceiling" in results:
        naive = _values(results["naive"], ood)
        ceiling = _values(results["ceiling"], ood)
        columns["worst group"] = _column(results, ood, "worst_group")
        columns["gap closed, %"] = [
            _spread(gap_closed(_values(runs, ood), naive, ceiling)) for runs in results.values()
        ]
    return columns


def _group_gaps(runs: Sequence[dict[str, Any]], split: str) -> list[float]:
    """For each seed, the best group's accuracy less the worst group's, in points.

    A group with only one label is left out, because a constant answer would score 0 or 100 on it.
    """
    gaps = []
    for run in runs:
        groups = _own_scores(run).get(split, {}).get("by_group", {})
        accuracies = [_pooled_accuracy(cells) for cells in groups.values() if len(cells) >= 2]
        if len(accuracies) >= 2:
            gaps.append(100 * (max(accuracies) - min(accuracies)))
    return gaps


def _pooled_accuracy(cells: Mapping[str, Mapping[str, float]]) -> float:
    """A group's accuracy, from its {label: {"rows", "accuracy"}}."""
    right = sum(cell["rows"] * cell["accuracy"] for cell in cells.values())
    return right / sum(cell["rows"] for cell in cells.values())


def _failure_columns(results: Results) -> dict[str, list[str]]:
    """How often the model fails the test of each shortcut that a row removed, before and after."""
    removed = [name for runs in results.values() for name in runs[0].get("removed", {})]
    lists_of_terms = {name for name in removed if name.startswith("words:")}
    columns = {}
    for name in dict.fromkeys(removed):
        short_name = "words" if lists_of_terms == {name} else literal(name)  # a list can be long
        for when in ("before", "after"):
            columns[f"{short_name}: fails {when}, %"] = [
                _spread(_failure_rates(runs, name, when)) for runs in results.values()
            ]
    return columns


def _failure_rates(runs: Sequence[dict[str, Any]], name: str, when: str) -> list[float]:
    rates = [run["removed"][name][when]["rate"] for run in runs if name in run.get("removed", {})]
    return [100 * rate for rate in rates if rate is not None]


def _caption(title: str, results: Results) -> str:
    """The data, the encoder, the sizes, the seeds, and how the checkpoints were chosen."""
    first = _first_runs(results)[0]
    config = first["config"]
    splits = dict.fromkeys(["train", "dev", _ood_split(results)])  # without a second "dev"

    data = config["task"] or literal(Path(config["train"]).name)
    if config["plant"]:
        data += ", planted at " + " and ".join(map(str, config["plant"]))
    encoder = "the toy encoder" if config["model"] == "toy" else literal(config["model"])
    sizes = ", ".join(f"{literal(split)} {first['data'][split]['rows']:,}" for split in splits)
    num_seeds = len(_first_runs(results))
    seeds = "1 seed" if num_seeds == 1 else f"{num_seeds} seeds"
    sentences = [f"**{title}** ({data}; {encoder}; {sizes} rows; mean ± s.d. of {seeds})."]

    if all(runs[0]["config"]["select"] == config["select"] for runs in results.values()):
        sentences.append(selection_rule(config["select"]))
    else:
        sentences.append("Selection: as each row says; select ood is an oracle.")
    for split, remark in first["remarks"].items():
        if split in splits:
            sentences.append(f"{split} is {remark}.")
    return " ".join(sentences)


def figure(results: Results, published: Published, curve: bool = False) -> Figure:
    """Every seed's accuracy on dev and out of distribution, beside the paper's.

    The table's rows run down the side. With `curve` they run along the bottom, joined by a line.
    """
    splits = dict.fromkeys(["dev", _ood_split(results)])
    height = 3 if curve else 1.4 + 0.25 * len(results)
    picture, axes = plots.panels(len(splits), height=height)
    places = range(len(results))
    for panel, (ax, split) in enumerate(zip(axes, splits, strict=True)):
        papers = {row: accuracies[panel] for row, accuracies in published.items()}
        _draw_split(ax, results, split, papers, curve)
        label = f"accuracy on {plots.plain(split)} (%)"
        if curve:
            ax.set(xticks=places, xticklabels=results, xlabel="environments", ylabel=label)
        else:
            ax.set(yticks=places, yticklabels=results if panel == 0 else [], xlabel=label)
            ax.invert_yaxis()
            ax.grid(axis="y", alpha=0.3)
    plots.legend_below(picture, axes[0])
    return picture


def _draw_split(
    ax: Any, results: Results, split: str, papers: Mapping[str, float], curve: bool
) -> None:
    """One panel: each seed, the mean, the paper's figure and the majority class."""

    def draw(points: Sequence[tuple[float, float]], linestyle: str = "none", **style: Any) -> None:
        """Each point is (the place of a row, an accuracy)."""
        places, accuracies = zip(*points, strict=True)
        x, y = (places, accuracies) if curve else (accuracies, places)
        ax.plot(x, y, linestyle=linestyle, **style)

    blue = plots.PALETTE[0]
    by_row = [_values(runs, split) for runs in results.values()]
    seeds = [(i, accuracy) for i, accuracies in enumerate(by_row) for accuracy in accuracies]
    draw(seeds, color=blue, marker=".", alpha=0.4, label="one seed")

    means = [(i, statistics.mean(accuracies)) for i, accuracies in enumerate(by_row)]
    draw(means, "solid" if curve else "none", color=blue, marker="o", label="mean")

    theirs = [(i, papers[row]) for i, row in enumerate(results) if row in papers]
    if theirs:
        draw(theirs, color="black", marker="x", label="the paper's")

    majority = statistics.mean(_values(_first_runs(results), split, "majority"))
    edge_to_edge = [(-0.5, majority), (len(results) - 0.5, majority)]
    draw(edge_to_edge, "dashed", color="grey", label="majority class")


def label_shares(splits: Mapping[str, Pairs]) -> tuple[str, dict[str, Any]]:
    """Figure 1's point in numbers: the labels of the rows with high overlap, and of the others."""
    counts: dict[str, dict[str, Counter[str]]] = {}
    rows = []
    for split, pairs in splits.items():
        counts[split] = {"under 80%": Counter(), "80% or more": Counter()}
        is_high = overlaps(pairs) > 0.7999  # 4 words of 5 count, whatever the rounding
        for high, label in zip(is_high.tolist(), pairs.labels, strict=True):
            counts[split]["80% or more" if high else "under 80%"][label] += 1
        for band, labels in counts[split].items():
            total = labels.total()
            shares = [f"{literal(label)} {labels[label] / total:.0%}" for label in sorted(labels)]
            rows.append([literal(split), band, f"{total:,}", ", ".join(shares)])
    return table(["split", "overlap", "rows", "labels"], rows) + "\n", {"counts": counts}
