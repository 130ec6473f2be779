"""What the verdict measures: each model against its rivals, on the rows that are evidence.

A row that a model trained on is no evidence, and the copies of a row are together worth one.
A cell is a set of rows that has an accuracy of its own: a whole split, a class, or the rows of one
class in one group. `error` is how often an interval may miss the truth, so 0.05 gives 95%.

Shapes: D rows, C cells, K classes.
"""

import unicodedata
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any

import numpy as np

from ..data import Pairs

Answers = Mapping[str, Sequence[str]]  # {split: a model's answer to each row}

_ERROR = 0.05  # how often an interval may miss the truth
ENOUGH_ROWS = 100  # in a split
ENOUGH_IN_A_CLASS = 5
ENOUGH_IN_A_GROUP = 10  # of each class that the group has
_IMBALANCE = 3  # from this ratio of two classes' sizes, a split is also scored as if balanced

_CANDIDATES = 100  # how many of a model's worst cells are tried. Fewer only widen an interval.


def copy_keys(pairs: Pairs) -> Iterator[int]:
    """For each row, a number that its copies share: the same texts but for capitals and spacing."""

    def simplified(text: str) -> str:
        return " ".join(unicodedata.normalize("NFKC", text).casefold().split())

    for text_a, text_b, _ in pairs.rows():
        yield hash((simplified(text_a), simplified(text_b)))


@dataclass
class Change:
    """A difference of two accuracies, and the ends of its 95% interval."""

    value: float
    low: float
    high: float


class Split:
    """A split's rows, each with its weight as evidence. `seen` marks those that were trained on."""

    def __init__(self, name: str, pairs: Pairs, seen: Sequence[bool] | None = None) -> None:
        self.name = name
        self.pairs = pairs
        self.seen = np.zeros(len(pairs), bool) if seen is None else np.array(seen, bool)

        texts = _numbered(copy_keys(pairs))
        copies = np.bincount(texts)[texts]
        self.weights = np.where(self.seen, 0.0, 1 / copies)
        self.distinct_rows = round(self.weights.sum())

        self.label_numbers = _numbered(pairs.labels)
        self.class_sizes = _sizes(pairs.labels, self.weights)
        self.sizable_classes = {
            label: size for label, size in self.class_sizes.items() if size >= ENOUGH_IN_A_CLASS
        }
        self.majority = max(self.class_sizes, key=self.class_sizes.__getitem__)
        self.majority_right = self.right([self.majority] * len(pairs))
        self.enough_rows = self.distinct_rows >= ENOUGH_ROWS and len(self.sizable_classes) >= 2
        sizes = self.sizable_classes.values()
        self.imbalanced = bool(sizes) and max(sizes) >= _IMBALANCE * min(sizes)

    def right(self, answers: Sequence[str]) -> np.ndarray:
        """(D,): whether each answer is the row's label."""
        return np.array(answers, object) == np.array(self.pairs.labels, object)


@dataclass
class Measure:
    """One way to score a split, and so one line of the verdict's table."""

    name: str  # such as "dev" or "dev's worst group"
    kind: str  # "accuracy", "balanced" or "worst group"
    split: Split
    cells: np.ndarray  # (D,) the number of each row's cell
    weights: np.ndarray  # (D,)
    enough_rows: bool
    # Against each rival: the 95% interval, and one that allows for the other measures.
    changes: dict[str, Change] = field(default_factory=dict)
    strict_changes: dict[str, Change] = field(default_factory=dict)

    def change(self, new_right: np.ndarray, old_right: np.ndarray, error: float) -> Change:
        interval = _worst_change if self.kind == "worst group" else _mean_change
        return interval(_count(new_right, old_right, self.cells, self.weights), error)


@dataclass
class Evidence:
    """All that the rule and the wording go by."""

    new: str  # the name of the model that is judged
    old: str | None  # of the one that it would replace, if there is one
    splits: list[Split]
    measures: list[Measure]
    useful_on: dict[str, list[str]]  # for those two: the splits where each beats a constant answer
    removed: Mapping[str, Any]  # {shortcut: {"before": rate, "after": rate}}, as in metrics.json
    ranking: Mapping[str, Any]  # {shortcut: {"rows", "before", "after", "worse"}}


def gather(
    models: Mapping[str, Answers],
    pairs: Mapping[str, Pairs],
    seen: Mapping[str, Sequence[bool]],
    checks: Mapping[str, Any],
) -> Evidence:
    """Measure the last of the models against the others. If it is alone, against a constant."""
    *rival_names, new = models
    splits = [Split(name, pairs[name], seen.get(name)) for name in models[new]]
    right = {}  # {model: {split: (D,)}}
    for name, by_split in models.items():
        right[name] = {split.name: split.right(by_split[split.name]) for split in splits}
    rivals = {name: right[name] for name in rival_names}
    if not rivals:
        rivals["majority"] = {split.name: split.majority_right for split in splits}

    measures = [measure for split in splits for measure in _measures_of(split)]
    # Among many measures, one will look like a gain by luck. So they share the error between them.
    looks = max(sum(measure.enough_rows for measure in measures), 1)
    for measure in measures:
        for rival in rivals:
            new_right = right[new][measure.split.name]
            rival_right = rivals[rival][measure.split.name]
            measure.changes[rival] = measure.change(new_right, rival_right, _ERROR)
            measure.strict_changes[rival] = measure.change(new_right, rival_right, _ERROR / looks)

    useful_on = {new: _useful_on(right[new], splits)}
    old = rival_names[0] if rival_names else None
    if old:
        useful_on[old] = _useful_on(right[old], splits)
    removed, ranking = checks.get("removed", {}), checks.get("ranking", {})
    return Evidence(new, old, splits, measures, useful_on, removed, ranking)


def _measures_of(split: Split) -> list[Measure]:
    measures = [_accuracy(split)]
    if split.imbalanced:
        measures.append(_balanced_accuracy(split))
    if "group" in split.pairs.extra:
        measures.append(_worst_group(split))
    return measures


def _accuracy(split: Split) -> Measure:
    one_cell = np.zeros(len(split.pairs), int)
    return Measure(split.name, "accuracy", split, one_cell, split.weights, split.enough_rows)


def _balanced_accuracy(split: Split) -> Measure:
    """The mean of the classes' accuracies. A class of very few rows would only add noise."""
    sizable = np.array([label in split.sizable_classes for label in split.class_sizes])  # (K,)
    cells = split.label_numbers
    weights = split.weights * sizable[cells]
    name = f"{split.name} with balanced classes"
    return Measure(name, "balanced", split, cells, weights, split.enough_rows)


def _worst_group(split: Split) -> Measure:
    """The lowest accuracy of any class within any group."""
    cells = list(zip(split.pairs.extra["group"], split.pairs.labels, strict=True))
    smallest = min(_sizes(cells, split.weights).values())
    enough_rows = split.enough_rows and smallest >= ENOUGH_IN_A_GROUP
    name = f"{split.name}'s worst group"
    return Measure(name, "worst group", split, _numbered(cells), split.weights, enough_rows)


def _useful_on(right: Mapping[str, np.ndarray], splits: list[Split]) -> list[str]:
    """The splits on which a model surely beats every constant answer.

    Where 98% of rows are "ok", a model can find most frauds and still be less accurate than always
    answering "ok". So a win in balanced accuracy counts as well.
    """
    error = _ERROR / len(splits)
    useful = []
    for split in splits:
        measures = [_accuracy(split), _balanced_accuracy(split)]
        gains = [m.change(right[split.name], split.majority_right, error) for m in measures]
        if split.enough_rows and any(gain.low > 0 for gain in gains):
            useful.append(split.name)
    return useful


def _numbered(values: Iterable[Hashable]) -> np.ndarray:
    """(D,): 0 for the first value and its equals, 1 for the next that differs, and so on."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], int)


def _sizes(values: Sequence[Any], weights: np.ndarray) -> dict[Any, int]:
    """How many rows of evidence have each value, in the order of `_numbered`."""
    totals = np.bincount(_numbered(values), weights).tolist()
    return dict(zip(dict.fromkeys(values), map(round, totals), strict=True))


# The intervals, for two models that answered the same rows


@dataclass
class _Counts:
    """For each cell (C,): its rows, and those on which the models are right."""

    rows: np.ndarray
    both: np.ndarray
    gained: np.ndarray  # only the new model is right
    lost: np.ndarray  # only the old model is right


def _count(new: np.ndarray, old: np.ndarray, cells: np.ndarray, weights: np.ndarray) -> _Counts:
    """All are (D,): whether each model is right, the number of a row's cell, and its weight."""
    rows = np.bincount(cells, weights)
    has_rows = rows > 0
    return _Counts(
        rows=rows[has_rows],
        both=np.bincount(cells, weights * (new & old))[has_rows],
        gained=np.bincount(cells, weights * (new & ~old))[has_rows],
        lost=np.bincount(cells, weights * (old & ~new))[has_rows],
    )


def _mean_change(counts: _Counts, error: float) -> Change:
    """The change of the cells' mean accuracy. With one cell, that is the change of accuracy."""
    num_cells = len(counts.rows)
    if num_cells == 0:
        return Change(0.0, -1.0, 1.0)  # without rows, nothing is known
    z = NormalDist().inv_cdf(1 - error / 2)
    net_gain = counts.gained - counts.lost
    value = (net_gain / counts.rows).mean()
    cautious_value = (net_gain / (counts.rows + z**2 / 2)).mean()  # with the pretended rows below
    deviation = np.sqrt(_variance_of_change(counts, z).sum()) / num_cells
    half_a_row = 0.5 / counts.rows.min() / num_cells  # since rows are whole
    margin = z * deviation + half_a_row
    low = min(value, cautious_value) - margin
    high = max(value, cautious_value) + margin
    return _clipped(value, low, high)


def _variance_of_change(counts: _Counts, z: float) -> np.ndarray:
    """(C,): the variance of each cell's change of accuracy.

    A row adds +1 if it is gained, -1 if it is lost, and otherwise 0. We pretend that z²/4 more rows
    were gained and as many lost, which at 95% is one of each. Without them, four rows gained and
    none lost would seem certain.
    """
    extra = z**2 / 4
    rows = counts.rows + 2 * extra
    gained = (counts.gained + extra) / rows
    lost = (counts.lost + extra) / rows
    return (gained + lost - (gained - lost) ** 2) / counts.rows


def _variance_of_accuracy(right: np.ndarray, rows: np.ndarray, z: float) -> np.ndarray:
    """(C,): the variance of each cell's accuracy, with z²/2 more rows right and as many wrong."""
    accuracy = (right + z**2 / 2) / (rows + z**2)
    return accuracy * (1 - accuracy) / rows


def _worst_change(counts: _Counts, error: float) -> Change:
    """The change from the old model's worst cell to the new model's, which may be another."""
    if len(counts.rows) <= 1:
        return _mean_change(counts, error)
    new_worst = ((counts.both + counts.gained) / counts.rows).min()
    old_worst = ((counts.both + counts.lost) / counts.rows).min()
    exchanged = _Counts(counts.rows, counts.both, gained=counts.lost, lost=counts.gained)
    low = _least_worst_change(counts, error)
    high = -_least_worst_change(exchanged, error)
    return _clipped(new_worst - old_worst, low, high)


def _least_worst_change(counts: _Counts, error: float) -> float:
    """A lower bound for  min_i new_i - min_j old_j,  which is  min_i max_j (new_i - old_j).

    The cell that looks worst need not be so. We therefore bound every difference new_i - old_j
    from below. The result is too high only if one of C bounds is: those whose i is the new model's
    truly worst cell. So each bound gets a C-th of the error.
    """
    rows = counts.rows
    z = NormalDist().inv_cdf(1 - error / 2 / len(rows))
    new_right = counts.both + counts.gained
    old_right = counts.both + counts.lost
    new_variance = _variance_of_accuracy(new_right, rows, z)
    old_variance = _variance_of_accuracy(old_right, rows, z)
    paired_variance = _variance_of_change(counts, z)
    old_at_most = old_right / rows + z * np.sqrt(old_variance)

    best_bound = np.full(len(rows), -np.inf)  # for each i, the max over j
    for j in old_at_most.argsort(kind="stable")[:_CANDIDATES]:
        variance = new_variance + old_variance[j]  # two cells have different rows
        variance[j] = paired_variance[j]  # within one, the two models have the same
        half_a_row = 0.5 / np.minimum(rows, rows[j])
        bound = new_right / rows - old_right[j] / rows[j] - z * np.sqrt(variance) - half_a_row
        best_bound = np.maximum(best_bound, bound)
    return best_bound.min()


def _clipped(value: float, low: float, high: float) -> Change:
    return Change(float(value), float(max(low, -1)), float(min(high, 1)))
