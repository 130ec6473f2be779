"""A share of rows, with its 95% interval."""

import math
from collections.abc import Sequence
from typing import Any

import torch


def rate_of(outcomes: Sequence[bool]) -> dict[str, Any]:
    """{"rows", "rate", "low", "high"}: how often the outcome is true. With no rows, None.

    The interval is Clopper and Pearson's. It is exact, so it holds near 0 and 1 too.
    """
    rows = len(outcomes)
    hits = sum(outcomes)
    return {
        "rows": rows,
        "rate": hits / rows if rows else None,
        "low": _lowest_rate(hits, rows),
        "high": 1 - _lowest_rate(rows - hits, rows),
    }


def _lowest_rate(hits: int, rows: int) -> float:
    """The true rate at which this many hits, or more, have a chance of only 2.5%."""
    if hits == 0:
        return 0.0
    counts = torch.arange(hits, rows + 1, dtype=torch.float64)
    log_choose = math.lgamma(rows + 1) - (counts + 1).lgamma() - (rows - counts + 1).lgamma()
    low, high = 0.0, 1.0
    for _ in range(40):  # bisection
        rate = (low + high) / 2
        log_chances = log_choose + counts * math.log(rate) + (rows - counts) * math.log1p(-rate)
        if log_chances.exp().sum() < 0.025:
            low = rate
        else:
            high = rate
    return low
