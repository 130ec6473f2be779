"""An intervention changes a text in a way whose effect on the label is known.

    word:bird           insert or delete the word       the label stays
    words:India,Iraq    put one term for another        the label stays       (terms.py)
    order               exchange two words of a pair    the label changes     (order.py)

That is do(X), done to text. The audit applies it to measure a model, which is a `run_trial`.
`adjust` applies it to train one, and then checks its work with the same trial.

A row's "texts" are a list of one string or, for a pair, of two.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..data import Pairs
from . import named
from .order import Order
from .overlap import has_phrase, words
from .terms import Terms, delete_phrase, insert_phrase, terms_of

_EXAMPLES = 5


class _Word:
    """The intervention that deletes a word from a text that has it, and inserts it in any other."""

    label = None

    def __init__(self, name: str, train: Pairs) -> None:
        column, self.word = named.word_of(name) or ("", "")
        self.side = 1 if column == "text_b" else 0
        self.spellings = named.spellings_of(getattr(train, column)[:20_000], self.word)
        if not self.spellings:
            self.spellings = [name.partition(":")[2].strip()]  # as the user wrote it

    def usable(self, pairs: Pairs) -> list[int]:
        return list(range(len(pairs)))

    def versions(self, texts: Sequence[str], rng: random.Random) -> list[list[str]]:
        changed = list(texts)
        text = texts[self.side]
        if self.found_in(texts):
            changed[self.side] = delete_phrase(text, self.word.split())[0].strip()
        else:
            changed[self.side] = insert_phrase(text, self.word, rng, rng.choice(self.spellings))
        return [list(texts), changed]

    def found_in(self, texts: Sequence[str]) -> list[str]:
        """The word, if the row has it."""
        return [self.word] if has_phrase(words(texts[self.side]), self.word.split()) else []


# Each has
#   label        the label that the change takes away from a row, or None if it leaves them alone
#   usable()     the rows that it can be applied to
#   versions()   a usable row's texts before the change, after it, and perhaps in further versions
Intervention = _Word | Terms | Order


def is_intervention(name: str) -> bool:
    return name == "order" or name.startswith("words:") or named.word_of(name) is not None


def intervention_named(
    name: str, train: Pairs, classes: Sequence[str], terms: Sequence[str] | None = None
) -> Intervention:
    """The intervention of this name. `terms` takes the place of those that a `words:` names."""
    named.check_name(name, train)
    if name == "order":
        return Order(train, classes)
    if name.startswith("words:"):
        return Terms(terms or terms_of(name))
    return _Word(name, train)


@dataclass
class Trial:
    rate: dict[str, Any]  # the share of rows on which the model fails, so lower is better
    examples: list[dict[str, Any]]  # the few changes that it does worst on


def run_trial(intervention: Intervention, pairs: Pairs, model: Any, seed: int, rows: int) -> Trial:
    """Apply an intervention to at most `rows` of the pairs, and count a Classifier's failures."""
    rng = random.Random(seed)
    usable = {tuple(texts_of(pairs, i)): i for i in intervention.usable(pairs)}  # copies count once
    chosen = rng.sample(list(usable.values()), min(rows, len(usable)))
    versions = [intervention.versions(texts_of(pairs, i), rng) for i in chosen]
    labels = [pairs.labels[i] for i in chosen]
    before = pairs_of([of_row[0] for of_row in versions], labels)
    after = pairs_of([of_row[1] for of_row in versions], labels)
    return count_failures(model, before, after, intervention.label)


def count_failures(model: Any, before: Pairs, after: Pairs, lost_label: str | None = None) -> Trial:
    """Where the label should stay, the model fails if its answer changes.

    Where a label should be lost, it fails unless it gives that before the change, and not after.
    """
    if len(before) > 0:
        # A change is no evidence if the model stops reading before it, or has nothing left to read.
        is_evidence = torch.tensor(model.sees_change(before, after))
        is_evidence &= model.tokens(after).lengths > 0
        rows = is_evidence.nonzero()[:, 0].tolist()
        before, after = before.take(rows), after.take(rows)
    if len(before) == 0:
        return Trial(rate_of([]), [])

    p_before = model.logits(before).softmax(dim=1)
    p_after = model.logits(after).softmax(dim=1)
    if lost_label is None:
        failed = p_before.argmax(dim=1) != p_after.argmax(dim=1)
        badness = (p_before - p_after).abs().sum(dim=1)
    else:
        k = model.classes.index(lost_label)
        failed = (p_before.argmax(dim=1) != k) | (p_after.argmax(dim=1) == k)
        badness = p_before[:, k].minimum(p_after[:, k])  # sure of the label, before and after
    examples = [
        {
            "before": [before.text_a[i], before.text_b[i] if before.text_b else None],
            "after": [after.text_a[i], after.text_b[i] if after.text_b else None],
            "p_before": p_before[i].tolist(),
            "p_after": p_after[i].tolist(),
        }
        for i in badness.argsort(descending=True, stable=True)[:_EXAMPLES].tolist()
    ]
    return Trial(rate_of(failed.tolist()), examples)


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


def texts_of(pairs: Pairs, row: int) -> list[str]:
    if pairs.text_b is None:
        return [pairs.text_a[row]]
    return [pairs.text_a[row], pairs.text_b[row]]


def pairs_of(rows: Sequence[Sequence[str]], labels: Sequence[str]) -> Pairs:
    """The reverse of `texts_of`."""
    text_a = [texts[0] for texts in rows]
    text_b = [texts[1] for texts in rows if len(texts) == 2]
    return Pairs(text_a, text_b or None, list(labels))
