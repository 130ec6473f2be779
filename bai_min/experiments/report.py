"""An experiment's results as a table of means and spreads, and as a picture.

The results are {row: [a run for each seed]}. A run is the dict of its metrics.json, with "ood", the
name of its main out-of-distribution split.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from ..output import plots
from ..output.tables import Table
from ..run.results import SELECTION, SHALLOW_REMARK, has_shallow_reference
from . import paper
from .rows import AUTHORS

Results = Mapping[str, Sequence[dict[str, Any]]]

_PUBLISHED = {
    "paper": {"naive": paper.TABLE1["naive"], AUTHORS: paper.TABLE1["bai"]},
    "table1": paper.TABLE1,
    "table2": paper.TABLE2,
    "table3": paper.TABLE3,
    "table4": paper.TABLE4,
    "table5": paper.TABLE5,
}


def _figures(run: dict[str, Any]) -> dict[str, float]:
    """One run's figures in percent, by the names of their columns."""
    own = run["scores"][run["config"]["method"]]
    ood = run["ood"] or "dev"
    figures = {"dev": own["dev"]["accuracy"], ood: own[ood]["accuracy"]}
    moved = run["scores"].get("moved threshold")
    if moved:
        figures[f"{ood}, moved threshold"] = moved[ood]["accuracy"]
    for split, scores in own.items():
        if "auc" in scores and (split == ood or split != "dev" and not run["config"]["plant"]):
            figures[f"{split}, AUC"] = scores["auc"]
        if "by_group" in scores or (split == ood and "worst_group" in scores):
            figures[f"{split}, worst group"] = scores["worst_group"]
        if "by_group" in scores and moved:
            figures[f"{split}, worst group, moved threshold"] = moved[split]["worst_group"]
    for name, rates in run.get("removed", {}).items():
        for when in ("before", "after"):
            if rates[when]["rows"]:
                short_name = "words" if name.startswith("words:") else name
                figures[f"{short_name} fails {when}"] = rates[when]["rate"]
    return {name: 100 * value for name, value in figures.items()}


def as_frame(results: Results) -> pd.DataFrame:
    """A line for each run, indexed by its row."""
    lines = [_figures(run) | {"row": row} for row, runs in results.items() for run in runs]
    return pd.DataFrame(lines).set_index("row")


def _first_run(results: Results) -> dict[str, Any]:
    return next(iter(results.values()))[0]


def _majority(results: Results, split: str) -> float:
    """The commonest label's accuracy in percent. It is a mean, as each seed has its own rows."""
    runs = next(iter(results.values()))
    method = runs[0]["config"]["method"]
    shares = [run["scores"][method][split]["majority"] for run in runs]
    return 100 * fmean(shares)


def _published(name: str, results: Results) -> dict[str, tuple[float, float]]:
    """The paper's dev and OOD accuracy for each row that it has. It planted no shortcuts."""
    config = _first_run(results)["config"]
    rows = {} if config["plant"] else _PUBLISHED.get(name, {})
    return {row: tasks[config["task"]] for row, tasks in rows.items() if config["task"] in tasks}


def table(name: str, results: Results) -> tuple[str, Table]:
    """The caption, and the table."""
    first = _first_run(results)
    ood = first["ood"] or "dev"
    by_row = as_frame(results).groupby("row", sort=False)
    mean, spread = by_row.mean(), by_row.std()
    cells = mean.map("{:.1f}".format) + spread.map(" ± {:.1f}".format).where(spread.notna(), "")
    cells = cells.where(mean.notna(), "")

    seeds = [run["config"]["seed"] for run in next(iter(results.values()))]
    data = first["config"]["task"] or "your data"
    caption = f"{name} on {data}, with {first['config']['model']} and "
    caption += f"{first['data']['train']['rows']:,} training rows. Accuracy in percent, "
    caption += f"mean ± s.d. of {len(seeds)} seeds" if seeds[1:] else f"seed {seeds[0]}"
    selects = {runs[0]["config"]["select"] for runs in results.values()}
    caption += f", at {SELECTION[min(selects)]}." if len(selects) == 1 else "."
    majority = {split: f"{_majority(results, split):.1f} on {split}" for split in ("dev", ood)}
    caption += f" The commonest label scores {' and '.join(majority.values())}."
    shallow = [row for row, runs in results.items() if has_shallow_reference(runs[0]["config"])]
    if shallow:
        names = ", ".join(f'"{row}"' for row in shallow)
        caption += f" In {names}, the method is {SHALLOW_REMARK}."

    if "bai" in results and seeds[1:]:
        difference = mean[ood] - mean[ood]["bai"]
        is_beyond = difference.abs() > (spread[ood] ** 2 + spread[ood]["bai"] ** 2) ** 0.5
        words = is_beyond.map({True: ", beyond the spread", False: ", within the spread"})
        cells[f"{ood}, against bai"] = (difference.map("{:+.1f}".format) + words).drop("bai")
        caption += " The spread of a difference is the root of the two rows' summed variances."
    published = _published(name, results)
    if set(published) & set(results):
        figures = {row: f"{dev} / {test}" for row, (dev, test) in published.items()}
        cells[f"the paper's dev / {ood}"] = pd.Series(figures)
    rows = [[row, *values] for row, *values in cells.fillna("").itertuples()]
    return caption, Table(["", *cells.columns], rows)


def picture(name: str, results: Results) -> Figure:
    """A panel for dev and one for the test, with each seed and the mean of each row."""
    if name == "paper" and "curve" in _first_run(results):
        return _trade_off(results)
    frame = as_frame(results)
    splits = list(dict.fromkeys(["dev", _first_run(results)["ood"] or "dev"]))
    figure, axes = plots.panels(len(splits), width=4.2, height=1.2 + 0.3 * len(results))
    place = {row: i for i, row in enumerate(results)}
    published = {row: both for row, both in _published(name, results).items() if row in place}
    for panel, (ax, split) in enumerate(zip(axes, splits, strict=True)):
        ax.plot(frame[split], frame.index.map(place), ".", alpha=0.4, label="one seed")
        means = frame[split].groupby("row", sort=False).mean()
        ax.plot(means, list(place.values()), "o", color="C0", label="mean")
        if published:
            theirs = [both[panel] for both in published.values()]
            ax.plot(theirs, [place[row] for row in published], "kx", label="the paper's")
        ax.set_yticks(
            list(place.values()), [plots.plain(row) if panel == 0 else "" for row in place]
        )
        ax.set(xlabel=f"accuracy on {plots.plain(split)} (%)", ylim=(len(place) - 0.5, -0.5))
        ax.grid(axis="y", alpha=0.3)
    plots.legend_below(figure, axes[0])
    return figure


def _trade_off(results: Results) -> Figure:
    """Dev against the test, with a panel for each seed, which has its own naive model and rows."""
    ood = _first_run(results)["ood"]
    frame = as_frame(results)
    seeds = len(results["naive"])
    figure, axes = plots.panels(seeds, width=max(6.4 / seeds, 2.6), height=4.2)
    for i, ax in enumerate(axes):
        naive = results["naive"][i]
        # Dev falls whichever way the threshold moves. We draw the better of the curve's two arms.
        curve = 100 * pd.DataFrame(naive["curve"]).sort_values(["dev", ood], ascending=False)
        style = dict(color=plots.colour("moved threshold"), drawstyle="steps-post")
        ax.plot(curve["dev"], curve[ood].cummax(), **style, label="naive, as its threshold moves")
        for number, row in enumerate(results):
            point = frame.loc[[row]].iloc[i]
            marker, color = "so^Dv<>P"[number % 8], plots.colour(row, number)
            ax.plot(point["dev"], point[ood], marker, color=color, label=plots.plain(row))
        ax.set(title=f"seed {naive['config']['seed']}", xlabel="accuracy on dev (%)")
        ax.set_xlim(frame["dev"].min() - 3, frame["dev"].max() + 1)
        ax.set_ylim(frame[ood].min() - 3, frame[ood].max() + 5)
    axes[0].set_ylabel(f"accuracy on {plots.plain(ood)} (%)")
    plots.legend_below(figure, axes[0], "A real gain lies above the line", ncols=2)
    return figure
