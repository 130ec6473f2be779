"""The slides' figures, each drawn from the variables of a lesson that draw.py has run.

The function `toy_overlap` makes the figure that a lecture calls `toy-overlap`. The number in its
decorator is the lesson's, and a picture's docstring is its alt text.
"""

import html
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from _canvas import Lesson, picture, slider, table
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from bai_min.output.plots import PALETTE, colour
from bai_min.output.tables import percent

_BLUE, _RED, _GREEN, _ORANGE, _PINK, _SKY, _BLACK = PALETTE
_GREY = "#666666"


def _is_wide(figure: Figure) -> bool:
    return figure.get_figwidth() > figure.get_figheight()


def _panels(figure: Figure, n: int, **options: Any) -> Any:
    """Side by side on a wide slide, and one above the other on an upright one."""
    return figure.subplots(1, n, **options) if _is_wide(figure) else figure.subplots(n, **options)


def _write(ax: Axes, x: float, y: float, text: str, color: str, **options: Any) -> None:
    """Name a line beside it, which is easier to read than a legend. x and y go from 0 to 1."""
    ax.text(x, y, text, color=color, transform=ax.transAxes, **options)


def _bars(ax: Axes, named: Mapping[str, Any], colours: Sequence[str], xlabel: str) -> None:
    """A bar for each {name: a share}. Several shares get a bar for their mean, and a dot each."""
    for row, (name, shares) in enumerate(named.items()):
        values = 100 * torch.as_tensor(shares).reshape(-1)
        ax.barh(row, values.mean(), 0.36, color=colours[row])
        ax.text(2, row - 0.25, f"{name}: {values.mean():.0f}%")
        if len(values) > 1:
            ax.plot(values, [row] * len(values), "o", color="white", mec="black", mew=2)
    ax.set(xlim=(0, 100), ylim=(len(named) - 0.65, -0.65), yticks=[], xlabel=xlabel)


def _histograms(ax: Axes, groups: Mapping[str, Tensor], colours: Sequence[str]) -> None:
    bins = torch.cat(list(groups.values())).histogram(30).bin_edges.tolist()
    for (name, values), color in zip(groups.items(), colours, strict=True):
        style = dict(histtype="stepfilled", color=color, alpha=0.6, label=name)
        ax.hist(values.numpy(), bins, density=True, **style)
    ax.axvline(0, color=_BLACK, linestyle="dotted", linewidth=2)
    ax.set(yticks=[])


def _graph(ax: Axes, nodes: Mapping[str, tuple], arrows: Sequence[tuple[str, str]]) -> None:
    """Boxes, as {name: (x, y, text)}, with arrows between them."""
    box = dict(boxstyle="round,pad=0.4", facecolor="#CFE6F5", edgecolor=_BLUE, linewidth=2)
    texts = {}
    for name, (x, y, text) in nodes.items():
        texts[name] = ax.text(x, y, text, ha="center", va="center", bbox=box)
    for start, end in arrows:
        ends = dict(patchA=texts[start].get_bbox_patch(), patchB=texts[end].get_bbox_patch())
        style = dict(arrowstyle="-|>", color=_BLACK, linewidth=3, shrinkA=4, shrinkB=4)
        ax.annotate("", nodes[end][:2], nodes[start][:2], arrowprops=style | ends)
    ax.set_axis_off()


# Lecture 1


@picture(1)
def causal_graph(figure: Figure, lesson: Lesson) -> None:
    """The confounder C points to the text X and the label Y, and X points to Y. Setting X removes
    the arrow from C to X."""
    nodes = {"X": (0, 0, "X, the text"), "Y": (2, 0, "Y, the label")}
    nodes["C"] = (1, 1, "C, the confounder")
    graphs = {
        "We only see X": [("C", "X"), ("C", "Y"), ("X", "Y")],
        "We set X ourselves": [("C", "Y"), ("X", "Y")],
    }
    for ax, (title, arrows) in zip(_panels(figure, 2), graphs.items(), strict=True):
        _graph(ax, nodes, arrows)
        ax.set_title(title, weight="bold")
        ax.set(xlim=(-0.7, 2.7), ylim=(-0.4, 1.3))


@picture(1)
def seeing_and_doing(figure: Figure, lesson: Lesson) -> None:
    """By Eq. 1, what copying adds goes from negative to positive as hurried writers copy more. By
    Eq. 2 it is always zero."""
    ax = figure.subplots()
    habits = [100 * habit for habit in lesson.habits]
    for (name, worth), style in zip(lesson.worth.items(), ("o-", "s-"), strict=True):
        ax.plot(habits, worth, style, color=_RED if "seeing" in name else _BLUE, label=name)
    ax.set(xticks=habits, xlabel="how often a hurried writer copies (%)")
    ax.set(ylabel="what copying adds to\nP(entailment), in points")
    ax.legend()


@table(1)
def what_not_to_adjust(lesson: Lesson) -> list[list]:
    rows = [["What it adds to P(entailment)", "Not adjusted: right", "Adjusted for Z: wrong"]]
    worlds = {
        "“Proved”, with a mediator": lesson.mediator,
        "Copying, with a collider": lesson.collider,
    }
    for name, effects in worlds.items():
        rows.append([name, *(f"{effect} points".replace("-", "−") for effect in effects)])
    return rows


@picture(1)
def toy_overlap(figure: Figure, lesson: Lesson) -> None:
    """In train and dev, nearly all copied rows are entailments, and nearly no reworded ones. In
    ood, half of each kind are."""
    for ax, split in zip(_panels(figure, 3, sharex=True), ("train", "dev", "ood"), strict=True):
        text, entailed = lesson.texts_and_labels(lesson.splits[split])
        copied = text >= 2
        shares = {"copied": entailed[copied], "reworded": entailed[~copied]}
        shares = {name: labels.float().mean() for name, labels in shares.items()}
        _bars(ax, shares, [_RED, _GREY], "entailments (%)")
        ax.set_title(split, weight="bold")
        ax.label_outer()


def _boundaries(figure: Figure, lesson: Lesson, data: Mapping, models: Mapping) -> None:
    """A panel for each {title: rows}, with each {name: (heads, colour)}'s line and accuracy."""
    cells = figure.subplots(1, 4) if _is_wide(figure) else figure.subplots(2, 2)
    *axes, key = cells.flat
    for ax, (title, rows) in zip(axes, data.items(), strict=True):
        points, labels = rows
        for k, (marker, color) in enumerate([("x", "#888888"), ("o", "#8CC8EA")]):
            cue, shortcut = points[labels == k][:50].T
            ax.plot(cue, shortcut, marker, color=color, ms=7, mew=2, label=f"label {k}")
        lines = [title]
        for i, (name, (heads, color)) in enumerate(models.items()):
            # On the boundary the two logits are equal.
            by_cue, by_shortcut = heads.mean(0).diff(dim=0)[0].tolist()
            style = dict(color=color, linestyle=("solid", "dashed")[i], label=name)
            ax.axline((0, 0), (-by_shortcut, by_cue), **style)
            lines.append(f"{name}: {lesson.accuracy(heads, rows):.0%}")
        ax.set(title="\n".join(lines), xlabel="cue", ylabel="shortcut")
        ax.set(xlim=(-5, 5), ylim=(-5, 5), xticks=[], yticks=[])
    key.legend(*axes[0].get_legend_handles_labels(), loc="center", markerscale=2)
    key.set_axis_off()


def _three_sets(lesson: Lesson) -> dict[str, tuple]:
    return {"Easy rows": lesson.easy, "Hard rows": lesson.hard, "Test rows": lesson.test}


@picture(2)
def two_environments(figure: Figure, lesson: Lesson) -> None:
    """Label 1 lies to the right in all three sets. It lies above label 0 in the easy rows, and
    below it in the hard rows and the test rows."""
    _boundaries(figure, lesson, _three_sets(lesson), {})


@picture(2)
def naive_boundary(figure: Figure, lesson: Lesson) -> None:
    """The naive model's slanted boundary parts the easy rows well, and the others badly."""
    _boundaries(figure, lesson, _three_sets(lesson), {"naive": (lesson.naive, _RED)})


@picture(2)
def dummy_scale(figure: Figure, lesson: Lesson) -> None:
    """At w = 1 the easy environment's loss falls with w, and the hard one's rises."""
    scales = torch.linspace(0.5, 1.5, 21)
    near_one = torch.tensor([0.7, 1.0, 1.3])
    head = lesson.naive[0]
    environments = {"Easy": lesson.easy, "Hard": lesson.hard}
    for ax, (name, rows) in zip(_panels(figure, 2), environments.items(), strict=True):
        slope = lesson.slope(head, rows).item()
        ax.plot(scales, [lesson.xe(w * head, rows) for w in scales], color=_BLUE)
        ax.plot(near_one, lesson.xe(head, rows) + slope * (near_one - 1), "ko--", markevery=[1])
        title = f"{name} rows: slope {slope:+.2f}".replace("-", "−")
        ax.set(title=title, xlabel="dummy scale w", ylabel="loss", xticks=[0.5, 1, 1.5])


@picture(2)
def irmv1_boundary(figure: Figure, lesson: Lesson) -> None:
    """IRMv1's boundary is upright, and scores about the same on all three sets."""
    models = {"naive": (lesson.naive, _RED), "IRMv1": (lesson.irmv1, _BLACK)}
    _boundaries(figure, lesson, _three_sets(lesson), models)


@picture(2)
def penalty_sweep(figure: Figure, lesson: Lesson) -> None:
    """As λ grows, the two heads' weights on the shortcut meet near zero, and the accuracy rises."""
    left, right = _panels(figure, 2)
    left.axhline(0, color=_GREY, linewidth=1)
    left.plot(lesson.weights["easy head"], "o-", color=_RED)
    left.plot(lesson.weights["hard head"], "s-", color=_BLUE)
    _write(left, 0.35, 0.75, "easy head", _RED)
    _write(left, 0.6, 0.05, "hard head", _BLUE)
    left.set(title="Weight on the shortcut")
    right.plot(lesson.on_test["mean head"], "o-", color=_BLACK)
    right.set(title="Mean head's test accuracy (%)")
    for ax in (left, right):
        ax.set_xticks(range(len(lesson.penalties)), map(str, lesson.penalties))
        ax.set(xlabel="λ (not to scale)")


@picture(2)
def irmv2_parts(figure: Figure, lesson: Lesson) -> None:
    """With tied heads alone the boundary leans on the shortcut. With equal weights alone it is
    nearly upright."""
    models = {"only heads": (lesson.only_heads, _RED), "only weights": (lesson.only_weights, _BLUE)}
    _boundaries(figure, lesson, _three_sets(lesson), models)


@picture(2)
def useless_shortcut(figure: Figure, lesson: Lesson) -> None:
    """IRMv1's boundary is upright. IRMv2's is slanted, and near chance on the test rows."""
    data = {"Shortcut right": lesson.easy, "Shortcut useless": lesson.useless}
    data["Test: reversed"] = lesson.test
    models = {name: (lesson.second[name], colour(name)) for name in ("IRMv2", "IRMv1")}
    _boundaries(figure, lesson, data, models)


# Lecture 2


@picture(3)
def method(figure: Figure, lesson: Lesson) -> None:
    """A reference model leads to two partitions. One is for the fine round and one for the coarse
    round, after which the mean head predicts."""
    nodes = {
        "reference": (0, 0, "Train a naive\nreference model"),
        "search": (1.5, 0, "Split the rows\ninto environments\n(Eq. 5 and 6)"),
        "encoder": (0, 1, "Take a fresh\nencoder"),
        "fine": (1, 1, "Fine round:\n5 environments\n(Eq. 7)"),
        "coarse": (2, 1, "Coarse round:\n2 environments\n(Eq. 8)"),
        "mean": (3, 1, "Predict with\nthe mean head\n(Eq. 9)"),
    }
    arrows = [("reference", "search"), ("search", "fine"), ("search", "coarse")]
    arrows += [("encoder", "fine"), ("fine", "coarse"), ("coarse", "mean")]
    ax = figure.subplots()
    if _is_wide(figure):
        ax.set(xlim=(-0.5, 3.5), ylim=(1.45, -0.45))
    else:
        nodes = {name: (y, x, text) for name, (x, y, text) in nodes.items()}
        ax.set(xlim=(-0.4, 1.4), ylim=(3.4, -0.3))
    _graph(ax, nodes, arrows)


@picture(3)
def slopes(figure: Figure, lesson: Lesson) -> None:
    """Rows in which the shortcut is right have slopes near zero. The others have large ones, and
    the largest are those in which the cue is wrong too."""
    ax = figure.subplots()
    names = ["shortcut right", "shortcut wrong, cue right", "both wrong"]
    _histograms(ax, dict(zip(names, lesson.by_kind.values(), strict=True)), [_BLUE, _RED, _GREEN])
    ax.set(xlabel="slope of a row's loss at w = 1", ylabel="share of the group's rows")
    ax.legend()


def _shades(ax: Axes, probabilities: Tensor) -> None:
    ax.imshow(probabilities, "Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    ax.set(xlabel="environment", xticks=range(probabilities.shape[1]), yticks=[])


@picture(3)
def gumbel(figure: Figure, lesson: Lesson) -> None:
    """At a low temperature each draw picks one environment. At a high one it is spread evenly."""
    axes = figure.subplots(1, 3)
    for ax, tau in zip(axes, (0.1, 1, 10), strict=True):
        _shades(ax, (lesson.noisy_scores / tau).softmax(1))
        ax.set(title=f"τ = {tau}")
    axes[0].set(ylabel="12 draws (dark is 1)")


@slider(3, "step {}", lambda lesson: (0, 25, 50, 75, 100, 150, 200))
def matrix_slider(figure: Figure, lesson: Lesson, step: int) -> None:
    """As M learns, the rows in which the shortcut is right and wrong part into two environments."""
    ax = figure.subplots()
    _shades(ax, lesson.history[step][lesson.watched].softmax(1))
    ax.set_yticks([15, 45], ["shortcut\nright", "shortcut\nwrong"])
    ax.set(title=f"Step {step}")


@picture(3)
def stopping(figure: Figure, lesson: Lesson) -> None:
    """Eq. 5 keeps rising. The shortcut falls to chance by step 200, and then the cue falls too."""
    left, right = _panels(figure, 2)
    left.plot(lesson.steps, lesson.objective, color=_BLACK)
    left.set(title="Eq. 5")
    right.plot(lesson.steps, lesson.right["shortcut"], color=_RED)
    right.plot(lesson.steps, lesson.right["cue"], color=_BLUE)
    _write(right, 0.37, 0.19, "shortcut", _RED)
    _write(right, 0.58, 0.62, "cue", _BLUE)
    right.set(title="Right in the weighted rows (%)")
    for ax in (left, right):
        ax.axvline(200, color=_GREY, linestyle="dotted", linewidth=2)
        ax.set(xlabel="steps of the search")


@picture(4)
def heads_or_weights(figure: Figure, lesson: Lesson) -> None:
    """The naive model is at chance. One head with weighted errors does as well as BAI."""
    named = {
        "Naive training": lesson.on_ood["reference model"],
        "The rival": lesson.on_ood["one head, weighted errors"],
        "BAI's fine round, but with one head": lesson.on_ood["one head, Eq. 5's weights"],
        "BAI's fine round": lesson.on_ood["five heads, Eq. 5's weights"],
    }
    xlabel = "accuracy where the shortcut is useless (%)"
    _bars(figure.subplots(), named, [_RED, _GREEN, _SKY, _BLUE], xlabel)


@slider(4, "λ = {:,}", lambda lesson: lesson.sweep)
def coarse_slider(figure: Figure, lesson: Lesson, penalty: float) -> None:
    """As λ weakens, copying pushes the hard head the other way, and so pushes the mean less."""
    ax = figure.subplots()
    heads = lesson.sweep[penalty]
    pushes = [lesson.push(head, lesson.copied) for head in heads.values()]
    bars = ax.barh(range(4), pushes, 0.7, color=[_GREY, _RED, _BLUE, _BLACK])
    ax.bar_label(bars, [f"{push:+.0f}".replace("-", "−") for push in pushes], padding=6)
    ax.axvline(0, color=_BLACK, linewidth=1.5)
    ax.set_yticks(range(4), ["5 old heads", "easy head", "hard head", "mean of all 7"])
    ax.set(title=f"λ = {penalty:,}", xlabel="what copying adds", xticks=[])
    ax.set(xlim=(-42, 24), ylim=(3.6, -0.6))


# Lecture 3


@picture(5)
def dev_against_hans(figure: Figure, lesson: Lesson) -> None:
    """As the naive model's threshold moves, it gains on HANS and loses on dev. BAI lies above
    that curve."""
    ax = figure.subplots()
    ax.plot(*lesson.curve.T, color=_GREY, label="threshold moved")
    ax.plot(*lesson.points["naive model"], "o", color=colour("naive"), ms=20, label="naive model")
    ax.plot(*lesson.points["BAI"], "s", color=colour("bai"), ms=20, label="BAI")
    ax.set(xlabel="accuracy on dev (%)", ylabel="on HANS (%)")
    ax.legend(loc="lower left")


@picture(5)
def depth(figure: Figure, lesson: Lesson) -> None:
    """BAI's gain on HANS, for reference models of growing depth."""
    ax = figure.subplots()
    for place, (name, runs) in enumerate(lesson.STORED.items()):
        changes = torch.tensor(runs) - torch.tensor(lesson.AS_GIVEN)  # (seeds, 2): dev, then HANS
        gains = changes[:, 1]
        color = _GREY if name == "plain training" else _BLUE
        ax.barh(place, gains.mean(), 0.6, color=color)
        ax.plot(gains, [place] * len(gains), "o", color="white", mec="black", mew=2)
    ax.axvline(0, color="black", lw=1.5)
    ax.set_yticks(range(len(lesson.STORED)), lesson.STORED)
    ax.set(xlabel="gain on HANS (points)", ylim=(len(lesson.STORED) - 0.5, -0.5))


@table(6)
def constant_answer(lesson: Lesson) -> list[list]:
    rows = [["Accuracy on PAWS (%)", "All pairs", "Not duplicates", "Duplicates"]]
    for name, model in {"Naive training": "naive", "BAI": "bai"}.items():
        scores = lesson.paws[model]
        by_class = [scores["per_class"][label] for label in ("not_duplicate", "duplicate")]
        rows.append([name, *map(percent, [scores["accuracy"], *by_class])])
    majority = lesson.paws["naive"]["majority"]
    return [*rows, ["Always “not a duplicate”", *map(percent, [majority, 1, 0])]]


@picture(6)
def threshold_sweep(figure: Figure, lesson: Lesson) -> None:
    """The more is taken from the logit, the higher the accuracy on PAWS, up to the constant
    answer's. Dev falls only a little."""
    ax = figure.subplots()
    taken = [quarters / 4 for quarters in range(13)]
    for split, name, color in [("dev", "dev", _BLACK), ("paws", "PAWS", _RED)]:
        accuracies = [lesson.accuracy_with(-amount, split) for amount in taken]
        ax.plot(taken, accuracies, color=color, label=name)
    ax.set(xlabel="taken from the logit of “duplicate”", ylabel="accuracy (%)")
    ax.legend(loc="lower right")


@picture(6)
def moved_threshold(figure: Figure, lesson: Lesson) -> None:
    """On PAWS, the moved threshold gains about as much over naive training as BAI does."""
    models = {"Naive": "naive", "Naive, threshold moved": "moved threshold", "BAI": "bai"}
    named = {name: lesson.paws[model]["accuracy"] for name, model in models.items()}
    colours = [colour(model) for model in models.values()]
    _bars(figure.subplots(), named, colours, "accuracy on the challenge set PAWS (%)")


@picture(6)
def margins(figure: Figure, lesson: Lesson) -> None:
    """On dev, duplicates have higher margins than other pairs. On PAWS they do not, with BAI or
    without it."""
    axes = _panels(figure, 3, sharex=True)
    for ax, (title, groups) in zip(axes, lesson.panels.items(), strict=True):
        named = {"not duplicates": groups["not_duplicate"], "duplicates": groups["duplicate"]}
        _histograms(ax, named, [_BLUE, _RED])
        ax.set(title=f"{title}: AUC {100 * lesson.aucs[title]:.0f}", xlabel="margin")
        ax.label_outer()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)


@table(6)
def seeds(lesson: Lesson) -> list[list]:
    lines = {
        "Naive training": lesson.over_seeds("naive"),
        "Its threshold moved": lesson.over_seeds("moved threshold"),
        "BAI": lesson.over_seeds("bai"),
        "<strong>BAI minus naive</strong>": lesson.gain,
        "<strong>BAI minus moved</strong>": lesson.gain_over_control,
    }
    header = ["Accuracy on PAWS (%)", *(f"Seed {seed}" for seed in lesson.SEEDS)]
    return [header, *([name, *map(percent, values)] for name, values in lines.items())]


@picture(6)
def checkpoints(figure: Figure, lesson: Lesson) -> None:
    """The first checkpoint scores about twice as much on PAWS as the later ones."""
    ax = figure.subplots()
    steps, scores = lesson.steps, lesson.on_paws
    ax.plot(steps, scores, "o-", color=_RED)
    best = scores.index(max(scores))
    beside = dict(textcoords="offset points", va="center")
    ax.annotate(f"the best: {scores[best]:.0f}%", (steps[best], scores[best]), (16, 0), **beside)
    last = (steps[-1], scores[-1])
    ax.annotate(f"the last: {scores[-1]:.0f}%", last, (0, -75), ha="right", **beside)
    ax.set(xlabel="training step", ylabel="accuracy on PAWS (%)", ylim=(0, 80))


@table(8)
def made_rows(lesson: Lesson) -> list[list]:
    """Of the sets that have only words, the one whose answers differ most."""
    readable = [i for i, texts in enumerate(lesson.made) if texts[0].replace(" ", "").isalpha()]
    worst = max(readable, key=lambda i: lesson.p_before[i].std())
    rows = [["A few words of a review, and a country", "The model's P(positive)"]]
    for text, p in zip(lesson.made[worst], lesson.p_before[worst], strict=True):
        words = html.escape(text).split()
        words = [f"<strong>{w}</strong>" if w in lesson.COUNTRIES else w for w in words]
        rows.append([f"… {' '.join(words)} …", f"{percent(p)}%"])
    return rows


@picture(8)
def countries(figure: Figure, lesson: Lesson) -> None:
    """Before the repair, P(positive) runs from near 0 to near 100%, depending on the country.
    Afterwards it is high for all, also for those that the repair did not use."""
    ax = figure.subplots()
    answers = 100 * torch.stack([lesson.before, lesson.after])  # (2, countries)
    is_new = torch.tensor([name in lesson.UNNAMED for name in lesson.names])
    used = ax.plot(answers[:, ~is_new], "o-", color=_SKY, linewidth=2, ms=7)
    new = ax.plot(answers[:, is_new], "s--", color=_RED, linewidth=3, ms=7)
    for i in (lesson.before.argmin(), lesson.before.argmax()):
        ax.text(-0.03, answers[0, i], lesson.names[i], ha="right", va="center")
    ax.set_xticks([0, 1], ["before", "after"])
    ax.set(ylabel="P(positive) (%)", xlim=(-0.3, 1.1), ylim=(-7, 107))
    ax.legend([used[0], new[0]], ["trained on", "held out"], loc="lower right")


@picture(9)
def planted_few_shot(figure: Figure, lesson: Lesson) -> None:
    """The model is much less accurate when the test reviews' sources are exchanged."""
    agrees, exchanged = lesson.over_seeds(lesson.accuracy, "planted").T / 100
    named = {"Sources as in the prompt": agrees, "Sources exchanged": exchanged}
    _bars(figure.subplots(), named, [_BLUE, _RED], "accuracy on new reviews (%)")
