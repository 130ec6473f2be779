"""`order`: exchanging two words in one text of a pair changes its meaning, and so its label.

Take a pair (a, b) that means the same, and exchange the same two words in a, in b, or in both:

    a   Can I fly from Rome to Oslo?        b   Are there flights from Rome to Oslo?
    a′  Can I fly from Oslo to Rome?        b′  Are there flights from Oslo to Rome?

Then (a, b) and (a′, b′) mean the same, and (a, b′) and (a′, b) do not. All four have the same
words, and each text occurs under both labels. So only the order of the words gives the answer.

These labels come from a rule, and some are wrong. PAWS (Zhang et al., 2019) was built in this way.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations, pairwise

import torch

from ..data import InputError, Pairs
from .overlap import cut_at_words, overlaps, words

_SAME_MEANING = ("entailment", "supports", "duplicate", "paraphrase", "equivalent")
_CONJUNCTIONS = {"and", "or", "vs", "versus"}  # "cats and dogs" are "dogs and cats"
_REACH = 30  # only a text's first words are exchanged, because the model may not read the rest
_COPIES = 0.4  # the share of rows in which b is a copy of a, so that nothing else differs
_SAMPLE = 20_000  # rows are enough to count words in


class Order:
    """The intervention that exchanges two words. It learns from `train` which two are alike."""

    def __init__(self, train: Pairs, classes: Sequence[str]) -> None:
        sample = train.take(random.Random(0).sample(range(len(train)), min(len(train), _SAMPLE)))
        self.label: str | None = _label_of_same_meaning(sample, classes)
        texts = [words(text) for a, b, _ in sample.rows() for text in (a, b)]
        self._common = _common_words(texts)
        self._neighbours = _common_neighbours(texts, self._common)

    def usable(self, pairs: Pairs) -> list[int]:
        """The rows that mean the same, and have two words to exchange."""
        return [
            i
            for i, (a, b, label) in enumerate(pairs.rows())
            if label == self.label and self._exchanges(a, b)
        ]

    def versions(self, texts: Sequence[str], rng: random.Random) -> list[list[str]]:
        """The pair, then the two whose label is another, then the one whose label is the same."""
        a, b = texts
        if rng.random() < _COPIES:
            a = b = rng.choice([a, b])
        first, second = max(self._exchanges(a, b), key=self._likeness)
        new_a = _exchanged(a, first, second)
        new_b = _exchanged(b, first, second)
        changed = [[a, new_b], [new_a, b]]
        rng.shuffle(changed)
        return [[a, b], *changed, [new_a, new_b]]

    def _exchanges(self, a: str, b: str) -> list[tuple[str, str]]:
        """Every two words whose exchange should change the meaning of both texts."""
        return sorted(self._exchanges_within(a) & self._exchanges_within(b))

    def _exchanges_within(self, text: str) -> set[tuple[str, str]]:
        text_words = [word.lower() for word in cut_at_words(text)[1::2]]
        counts = Counter(text_words)
        places = [
            i
            for i, word in enumerate(text_words[:_REACH])
            if counts[word] == 1 and word not in self._common
        ]
        exchanges = set()
        for i, j in combinations(places, 2):
            between = text_words[i + 1 : j]
            if between and _CONJUNCTIONS.isdisjoint(between):
                first, second = sorted([text_words[i], text_words[j]])
                exchanges.add((first, second))
        return exchanges

    def _likeness(self, two_words: tuple[str, str]) -> float:
        """The cosine of their neighbours. Two words that both follow "the" are likely nouns."""
        first, second = (self._neighbours.get(word, {}) for word in two_words)
        return sum(weight * second.get(neighbour, 0) for neighbour, weight in first.items())


def _exchanged(text: str, first: str, second: str) -> str:
    pieces = cut_at_words(text)
    lower_case = [piece.lower() for piece in pieces]
    i = lower_case.index(first)
    j = lower_case.index(second)
    pieces[i], pieces[j] = pieces[j], pieces[i]
    return "".join(pieces)


def _label_of_same_meaning(pairs: Pairs, classes: Sequence[str]) -> str:
    """The class that says so by its name, or else the one that high overlap points to."""
    for name in classes:
        if name.lower() in _SAME_MEANING:
            return name

    overlap = overlaps(pairs)
    z_scores = {}
    for name in classes:
        has_label = torch.tensor([label == name for label in pairs.labels])
        inside = overlap[has_label]
        outside = overlap[~has_label]
        if len(inside) > 1 and len(outside) > 1:
            variance = inside.var() / len(inside) + outside.var() / len(outside)
            z_scores[name] = float((inside.mean() - outside.mean()) / (variance.sqrt() + 1e-6))
    if max(z_scores.values(), default=0) < 2:
        raise InputError(
            "The shortcut order must know which label a pair has when its texts say the same, but "
            f"in {pairs.source} high overlap points to none. Name that label "
            f"{' or '.join(_SAME_MEANING[:3])}."
        )
    return max(z_scores, key=lambda name: z_scores[name])


def _common_words(texts: Sequence[list[str]]) -> set[str]:
    """The 100 commonest words. With a small vocabulary fewer, so that some are left to exchange."""
    counts = Counter(word for text in texts for word in text)
    left = 0.6 * counts.total()  # of all the text, which the common words may make up
    common = set()
    for word, count in counts.most_common(100):
        if count > left:
            break
        common.add(word)
        left -= count
    return common


def _common_neighbours(texts: Sequence[list[str]], common: set[str]) -> dict[str, dict[str, float]]:
    """For each word, how often it stands after and before each common word, as a unit vector."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for text in texts:
        for left, right in pairwise(text):
            if left in common:
                counts[right][f"after {left}"] += 1
            if right in common:
                counts[left][f"before {right}"] += 1
    vectors = {}
    for word, neighbours in counts.items():
        # The square root keeps one frequent neighbour from deciding alone, and gives length 1.
        total = neighbours.total()
        vectors[word] = {key: math.sqrt(count / total) for key, count in neighbours.items()}
    return vectors
