"""Intervals for the difference between two models that answered the same rows.

A cell is a set of rows that has an accuracy of its own: a whole split, a class, or the rows of one
class in one group. `error` is how often an interval may miss the truth, so 0.05 gives 95%.

Shapes: D rows, C cells.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

_CANDIDATES = 100  # how many of a model's worst cells are tried. Fewer only widen an interval.


@dataclass
class Change:
    """A difference of two accuracies, and the ends of its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{100 * self.value:+.1f} ({100 * self.low:+.1f} to {100 * self.high:+.1f})"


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
