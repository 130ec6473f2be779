"""An intervention changes a text in a way whose effect on the label is known.

    word:bird           insert or delete the word       the label stays
    words:India,Iraq    put one term for another        the label stays       (terms.py)
    order               exchange two words of a pair    the label changes     (order.py)

That is do(X), done to text. The audit applies it to measure a model, which is a `run_trial`.
`adjust` applies it to train one, and then checks its work with the same trial.

A row's "texts" are a list of one string or, for a pair, of two. Shapes: R rows, K classes.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..data import Pairs
from . import named
from .edits import delete_phrase, insert_phrase
from .order import Order
from .overlap import has_phrase, words
from .rates import rate_of
from .terms import Terms, terms_of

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
    examples: list[dict[str, Any]]  # see `worst_examples`


def run_trial(intervention: Intervention, pairs: Pairs, model: Any, seed: int, rows: int) -> Trial:
    """Apply an intervention to at most `rows` of the pairs, and count a Classifier's failures.

    Where the label should stay, the model fails if its answer changes. Where the label should go,
    it fails unless it gives that label before the change and another one after it.
    """
    before, after = _changed_rows(intervention, pairs, rows, random.Random(seed))
    if len(before) > 0:  # a change beyond the place where the model stops reading is no evidence
        is_seen = model.sees_change(before, after)
        seen = [i for i in range(len(before)) if is_seen[i]]
        before, after = before.take(seen), after.take(seen)
    if len(before) == 0:
        return Trial(rate_of([]), [])

    p_before = model.logits(before).softmax(dim=1)
    p_after = model.logits(after).softmax(dim=1)
    answer_before = p_before.argmax(dim=1)
    answer_after = p_after.argmax(dim=1)
    if intervention.label is None:
        failed = answer_before != answer_after
        badness = None
    else:
        k = model.classes.index(intervention.label)
        failed = (answer_before != k) | (answer_after == k)
        badness = p_before[:, k].minimum(p_after[:, k])  # sure of the label, before and after
    return Trial(
        rate_of(failed.tolist()), worst_examples(before, after, p_before, p_after, badness)
    )


def _changed_rows(
    intervention: Intervention, pairs: Pairs, most: int, rng: random.Random
) -> tuple[Pairs, Pairs]:
    """Some of the usable rows, before and after the change. Copies of a row count once."""
    usable = {tuple(texts_of(pairs, i)): i for i in intervention.usable(pairs)}
    chosen = rng.sample(list(usable.values()), min(most, len(usable)))
    versions = [intervention.versions(texts_of(pairs, i), rng) for i in chosen]
    labels = [pairs.labels[i] for i in chosen]
    before = pairs_of([of_row[0] for of_row in versions], labels)
    after = pairs_of([of_row[1] for of_row in versions], labels)
    return before, after


def worst_examples(
    before: Pairs, after: Pairs, p_before: Tensor, p_after: Tensor, badness: Tensor | None = None
) -> list[dict[str, Any]]:
    """The few rows that are worst by `badness` (R,): by default, whose probabilities moved most."""
    if badness is None:
        badness = (p_before - p_after).abs().sum(dim=1)
    worst = badness.argsort(descending=True, stable=True)[:_EXAMPLES]
    return [
        {
            "before": [before.text_a[i], before.text_b[i] if before.text_b else None],
            "after": [after.text_a[i], after.text_b[i] if after.text_b else None],
            "p_before": p_before[i].tolist(),
            "p_after": p_after[i].tolist(),
        }
        for i in worst.tolist()
    ]


def texts_of(pairs: Pairs, row: int) -> list[str]:
    if pairs.text_b is None:
        return [pairs.text_a[row]]
    return [pairs.text_a[row], pairs.text_b[row]]


def pairs_of(rows: Sequence[Sequence[str]], labels: Sequence[str]) -> Pairs:
    """The reverse of `texts_of`."""
    text_a = [texts[0] for texts in rows]
    text_b = [texts[1] for texts in rows if len(texts) == 2]
    return Pairs(text_a, text_b or None, list(labels))
