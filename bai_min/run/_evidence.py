"""What the verdict measures: each model against its rivals, on the rows that are evidence.

A row that a model trained on is no evidence, and the copies of a row are together worth one.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..data import Pairs
from ._copies import _copy_keys
from ._intervals import Change, _count, _Counts, _mean_change, _worst_change

Answers = Mapping[str, Sequence[str]]  # {split: a model's answer to each row}

_ERROR = 0.05  # how often an interval may miss the truth
_ENOUGH_ROWS = 100  # in a split
_ENOUGH_IN_A_CLASS = 5
_ENOUGH_IN_A_GROUP = 10  # of each class that the group has
_IMBALANCE = 3  # from this ratio of two classes' sizes, a split is also scored as if balanced


class _Split:
    """A split's rows, each with its weight as evidence. `seen` marks those that were trained on."""

    def __init__(self, name: str, pairs: Pairs, seen: Sequence[bool] | None = None) -> None:
        self.name = name
        self.pairs = pairs
        self.seen = np.zeros(len(pairs), bool) if seen is None else np.array(seen, bool)

        texts = _numbered(_copy_keys(pairs))
        copies = np.bincount(texts)[texts]
        self.weights = np.where(self.seen, 0.0, 1 / copies)
        self.distinct_rows = round(self.weights.sum())

        self.label_numbers = _numbered(pairs.labels)
        self.class_sizes = _sizes(pairs.labels, self.weights)
        self.sizable_classes = {
            label: size for label, size in self.class_sizes.items() if size >= _ENOUGH_IN_A_CLASS
        }
        self.majority = max(self.class_sizes, key=self.class_sizes.__getitem__)
        self.majority_right = self.right([self.majority] * len(pairs))
        self.enough_rows = self.distinct_rows >= _ENOUGH_ROWS and len(self.sizable_classes) >= 2
        sizes = self.sizable_classes.values()
        self.imbalanced = bool(sizes) and max(sizes) >= _IMBALANCE * min(sizes)

    def right(self, answers: Sequence[str]) -> np.ndarray:
        """(D,): whether each answer is the row's label."""
        return np.array(answers, object) == np.array(self.pairs.labels, object)


@dataclass
class _Measure:
    """One way to score a split, and so one line of the verdict's table."""

    name: str  # such as "dev" or "dev's worst group"
    kind: str  # "accuracy", "balanced" or "worst group"
    split: _Split
    cells: np.ndarray  # (D,) the number of each row's cell
    weights: np.ndarray  # (D,)
    interval: Callable[[_Counts, float], Change]
    enough_rows: bool
    # Against each rival: the 95% interval, and one that allows for the other measures.
    changes: dict[str, Change] = field(default_factory=dict)
    strict_changes: dict[str, Change] = field(default_factory=dict)

    def change(self, new_right: np.ndarray, old_right: np.ndarray, error: float) -> Change:
        return self.interval(_count(new_right, old_right, self.cells, self.weights), error)


@dataclass
class _Evidence:
    """All that the rule and the wording go by."""

    new: str  # the name of the model that is judged
    old: str | None  # of the one that it would replace, if there is one
    answers: Answers  # the new model's
    splits: list[_Split]
    measures: list[_Measure]
    useful_on: dict[str, list[str]]  # for those two: the splits where each beats a constant answer
    removed: Mapping[str, Any]  # {shortcut: {"before": rate, "after": rate}}, as in metrics.json
    ranking: Mapping[str, Any]  # {shortcut: {"rows", "before", "after", "worse"}}


def _gather(
    models: Mapping[str, Answers],
    pairs: Mapping[str, Pairs],
    old: str,
    seen: Mapping[str, Sequence[bool]],
    removed: Mapping[str, Any],
    ranking: Mapping[str, Any],
) -> _Evidence:
    """Measure the last of the models against the others. If it is alone, against a constant."""
    *rival_names, new = models
    answers = models[new]
    splits = [_Split(name, pairs[name], seen.get(name)) for name in answers]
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
    if not rival_names:
        return _Evidence(new, None, answers, splits, measures, useful_on, removed, ranking)
    useful_on[old] = _useful_on(right[old], splits)
    return _Evidence(new, old, answers, splits, measures, useful_on, removed, ranking)


def _measures_of(split: _Split) -> list[_Measure]:
    measures = [_accuracy(split)]
    if split.imbalanced:
        measures.append(_balanced_accuracy(split))
    if "group" in split.pairs.extra:
        measures.append(_worst_group(split))
    return measures


def _accuracy(split: _Split) -> _Measure:
    one_cell = np.zeros(len(split.pairs), int)
    return _Measure(
        split.name, "accuracy", split, one_cell, split.weights, _mean_change, split.enough_rows
    )


def _balanced_accuracy(split: _Split) -> _Measure:
    """The mean of the classes' accuracies. A class of very few rows would only add noise."""
    sizable = np.array([label in split.sizable_classes for label in split.class_sizes])  # (K,)
    cells = split.label_numbers
    weights = split.weights * sizable[cells]
    name = f"{split.name} with balanced classes"
    return _Measure(name, "balanced", split, cells, weights, _mean_change, split.enough_rows)


def _worst_group(split: _Split) -> _Measure:
    """The lowest accuracy of any class within any group."""
    cells = _numbered(_group_cells(split))
    enough_rows = split.enough_rows and _smallest_group(split) >= _ENOUGH_IN_A_GROUP
    name = f"{split.name}'s worst group"
    return _Measure(name, "worst group", split, cells, split.weights, _worst_change, enough_rows)


def _group_cells(split: _Split) -> list[tuple[str, str]]:
    return list(zip(split.pairs.extra["group"], split.pairs.labels, strict=True))


def _smallest_group(split: _Split) -> int:
    """The fewest distinct, unseen rows that a class has within a group."""
    return min(_sizes(_group_cells(split), split.weights).values())


def _useful_on(right: Mapping[str, np.ndarray], splits: list[_Split]) -> list[str]:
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
