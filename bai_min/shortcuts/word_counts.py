"""The words and word pairs that go with a label, found by counting.

Each word and label make a 2 × 2 table from four counts: `hits`, the rows with both; `rows`, those
with the word; `of_label`, those with the label; and `total`. Shapes: D rows, K classes.
"""

import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from ..data import Pairs
from .overlap import words

ALPHA = 0.05  # the chance that any word at all is named, when none goes with a label
_FEWEST = 5  # rows, for a word to be tested


@dataclass
class Word:
    name: str  # as --shortcut takes it
    label: int
    rows: np.ndarray  # the rows that have it
    z: float
    also: list[str] = field(default_factory=list)  # its near-duplicates

    @property
    def text(self) -> str:
        return self.name.partition(":")[2]


def z_score(hits: Any, rows: Any, of_label: Any, total: Any) -> Any:
    """The signed root of the G-test. Unlike the usual z, it holds for rare words and labels."""

    def term(seen: Any, across: Any, down: Any) -> Any:  # seen · log(seen / expected)
        return seen * np.log(np.maximum(seen, 1) * total / np.maximum(across * down, 1))

    without, others = total - rows, total - of_label
    g = term(hits, rows, of_label) + term(of_label - hits, without, of_label)
    g += term(rows - hits, rows, others) + term(others - rows + hits, without, others)
    return np.sign(hits * total - rows * of_label) * np.sqrt(2 * np.maximum(g, 0))


def least_z(tests: int) -> float:
    """Bonferroni's rule, with Chernoff's bound on one test: P(Z ≥ z) ≤ exp(−z² / 2)."""
    return math.sqrt(2 * math.log(max(tests, 1) / ALPHA))


def odds_ratio(hits: Any, rows: Any, of_label: Any, total: Any) -> Any:
    """The label's odds with the word, over those without. Half a row a cell keeps it finite."""
    odds_without = (of_label - hits + 0.5) / (total - rows - of_label + hits + 0.5)
    return (hits + 0.5) / (rows - hits + 0.5) / odds_without


def strength(hits: Any, rows: Any, of_label: Any, total: Any) -> Any:
    """The geometric mean of the effect, log(odds ratio), and the evidence, effect · √rows.

    By the effect alone a handful of rows would win, and by the evidence alone "the" would.
    Four average rows are added to the word's, or a lucky 50 of 50 would beat 860 of 1,000.
    """
    luck = 4 * of_label / total
    effect = np.log(odds_ratio(hits + luck, rows + 4, of_label + luck, total + 4))
    return effect * (rows * (1 - rows / total)) ** 0.25


def find_words(pairs: Pairs, labels: np.ndarray, top: int) -> list[Word]:
    """The `top` strongest of the words that chance cannot explain, with near-duplicates folded."""
    of_label, total = np.bincount(labels), len(labels)
    columns = {"word-a": pairs.text_a, "word-b": pairs.text_b} if pairs.text_b else {}
    columns = columns or {"word": pairs.text_a}
    indexes = {kind: _index(texts) for kind, texts in columns.items()}
    needed = least_z(sum(len(sizes) for _, sizes, _ in indexes.values()) * len(of_label))
    inflations = [_inflation(texts, labels) for texts in columns.values()]
    ranked = []
    for kind, (spell, sizes, rows) in indexes.items():
        cells = np.repeat(np.arange(len(sizes)) * len(of_label), sizes) + labels[rows]
        cells, hits = np.unique(cells, return_counts=True)
        item, label = np.divmod(cells, len(of_label))
        table, ends = (hits, sizes[item], of_label[label], total), sizes.cumsum()
        z, strong = z_score(*table), strength(*table)
        for c in np.flatnonzero(z >= needed):
            own = rows[ends[item[c]] - sizes[item[c]] : ends[item[c]]]
            sure = z[c] / math.sqrt(1 + sum(inflation(own) for inflation in inflations))
            if sure >= needed:
                word = Word(f"{kind}:{spell(item[c])}", int(label[c]), own, float(sure))
                ranked.append((strong[c], word))
    ranked.sort(key=lambda entry: -entry[0])  # in a tie, a word stays before a pair
    return _folded([word for _, word in ranked], labels, top)


def _index(texts: Sequence[str]) -> tuple[Callable[[int], str], np.ndarray, np.ndarray]:
    """For each word and pair: how to spell it, how many rows have it, and those rows end to end."""
    ids, tokens = defaultdict(count().__next__, {"": -1}), array("i")
    for text in texts:
        tokens.extend(map(ids.__getitem__, [*words(text), ""]))  # "" ends a row
    word, total = np.asarray(tokens) + 1, len(texts)
    row = np.cumsum(word == 0, dtype=np.int32)
    common = np.bincount(word) >= _FEWEST
    common[0] = False
    vocabulary = ["", *(w for w, kept in zip(ids, common, strict=True) if kept)]
    word, size = (common.cumsum() * common)[word], len(vocabulary)  # 0 for all that is left out
    # One number holds (first word or 0, second word, row), so that one sort gathers the rows.
    single, pair = word > 0, (word[:-1] > 0) & (word[1:] > 0)
    keys = np.concatenate([word[single], (word[:-1] * size + word[1:])[pair]])
    keys *= total
    keys += np.concatenate([row[single], row[1:][pair]])
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) > 0]  # a row counts once
    rows = (keys % total).astype(np.int32)
    keys //= total
    items, sizes = np.unique(keys, return_counts=True)
    items, tested = items[sizes >= _FEWEST], sizes >= _FEWEST

    def spell(i: int) -> str:
        return " ".join(vocabulary[w] for w in divmod(items[i], size)).strip()

    return spell, sizes[tested], rows[np.repeat(tested, sizes)]


def _inflation(texts: Sequence[str], labels: np.ndarray) -> Callable[[np.ndarray], float]:
    """What shared texts add to the variance of a word's count, as a multiple of it (Moulton).

    Ten copies of one row are one piece of evidence. That matters as far as rows with one text agree
    on the label, and as far as a word's rows gather in a few texts.
    """
    ids: dict[str, int] = defaultdict(count().__next__)
    text = np.array([ids[t] for t in texts])
    sizes, prior = np.bincount(text), np.bincount(labels) / len(labels)
    _, cell, alike = np.unique(text * len(prior) + labels, return_inverse=True, return_counts=True)
    shared = sizes[text] > 1
    same = (alike[cell] - 1)[shared] / (sizes[text] - 1)[shared]  # of a row's fellows
    chance = prior[labels[shared]]
    agreement = max((same - chance).sum() / max((1 - chance).sum(), 1e-9), 0)
    squares = sizes @ sizes

    def added(rows: np.ndarray) -> float:
        (own, times), rate = np.unique(text[rows], return_counts=True), len(rows) / len(text)
        # Σ over all texts of (its rows with the word − those expected)²
        gathered = times @ times - 2 * rate * (times @ sizes[own]) + rate**2 * squares
        return agreement * max(gathered / (len(rows) * (1 - rate)) - 1, 0)

    return added


def _folded(ranked: list[Word], labels: np.ndarray, top: int) -> list[Word]:
    """A word joins a stronger one that goes with it, and whose rows hold half of its effect."""
    of_label = np.bincount(labels)
    kept: dict[str, Word] = {}
    has = np.zeros((min(top, len(ranked)), len(labels)), bool)
    rates = np.zeros((len(has), len(of_label)))  # P(kept word | label)
    for word in ranked:
        own, seen = labels[word.rows], set(word.text.split())
        surplus = (own == word.label) - of_label[word.label] / len(labels)
        for i, other in enumerate(kept.values()):
            if other.label == word.label:
                both = has[i, word.rows]
                # Two words of one label meet often anyway. These must meet well beyond that.
                usual = rates[i, own].mean()
                error = math.sqrt(usual * (1 - usual) / len(own))
                together = both.mean() - usual > max((1 - usual) / 2, 3 * error)
                related = together or seen & set(other.text.split())
                if related and 2 * surplus[both].sum() >= surplus.sum():
                    other.also.append(word.name)
                    break
        else:
            if len(kept) < top and word.name not in kept:
                has[len(kept), word.rows] = True
                rates[len(kept)] = np.bincount(own, minlength=len(of_label)) / of_label.clip(1)
                kept[word.name] = word
    return list(kept.values())
