"""The words that go with a label, found by counting. Two adjacent words count as a word too.

Say that 40 of 100 rows have the word "bird", and that 50 have the label "yes":

                   "yes"    other labels
    with "bird"      30          10        rows = 40
    without it       20          40
               of_label = 50               total = 100

Those four counts give the whole table: `hits` (here 30), `rows`, `of_label` and `total`. From them,
`z_score` says whether chance can explain the table, and `strength` how much the word matters.
Each count may be a number, or an array with an entry for each of many tables.

`find_words` makes this table for every word and label. Shapes: D rows, K classes.
"""

import math
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..data import Pairs
from .overlap import words

ALPHA = 0.05  # the chance that any word at all is named, when none goes with a label
_FEWEST_ROWS = 5  # a word in fewer rows is not tested
_NO_WORD = 0  # the id that stands between two rows, and in the place of each rare word


@dataclass
class Word:
    """A word that goes with a label."""

    name: str  # as --shortcut takes it, such as "word:bird"
    label: int
    rows: np.ndarray  # the indices of the rows that have it
    z: float
    also: list[str] = field(default_factory=list)  # the names of its near-duplicates

    @property
    def text(self) -> str:
        return self.name.partition(":")[2]


def z_score(hits: Any, rows: Any, of_label: Any, total: Any) -> Any:
    """How many standard deviations the hits lie above what chance would give.

    It is the signed root of the G statistic, G = 2 Σ seen · log(seen / expected) over the table's
    four cells. By chance alone it is close to a standard normal, even for a rare word or label.
    """

    def cell(seen: Any, row_sum: Any, column_sum: Any) -> Any:
        # expected = row_sum · column_sum / total. The maxima make an empty cell add 0.
        return seen * np.log(np.maximum(seen, 1) * total / np.maximum(row_sum * column_sum, 1))

    rows_without = total - rows
    of_others = total - of_label
    misses = rows - hits
    this_label = cell(hits, rows, of_label) + cell(of_label - hits, rows_without, of_label)
    other_labels = cell(misses, rows, of_others) + cell(of_others - misses, rows_without, of_others)
    g = 2 * np.maximum(this_label + other_labels, 0)
    return np.sign(hits * total - rows * of_label) * np.sqrt(g)


def least_z(tests: int) -> float:
    """The z that chance reaches in any of this many tests with a probability of at most ALPHA.

    One test reaches z with a probability of at most exp(−z² / 2), by Chernoff's bound. We set that
    to ALPHA / tests, which is Bonferroni's rule, and solve for z.
    """
    return math.sqrt(2 * math.log(max(tests, 1) / ALPHA))


def odds_ratio(hits: Any, rows: Any, of_label: Any, total: Any) -> Any:
    """The label's odds in rows with the word, divided by its odds in rows without.

    We add half a row to each cell, so that an empty cell does not make the ratio infinite.
    """
    odds_with = (hits + 0.5) / (rows - hits + 0.5)
    odds_without = (of_label - hits + 0.5) / (total - rows - of_label + hits + 0.5)
    return odds_with / odds_without


def strength(hits: Any, rows: Any, of_label: Any, total: Any) -> Any:
    """What words are ranked by: the size of the effect, times the fourth root of the rows.

    Ranked by the effect alone, words in a handful of rows would come first. Ranked by the evidence,
    which is effect · √rows, "the" would. The fourth root lies halfway between.
    """
    # Give the word four more rows with average labels, or a lucky 50 of 50 would beat 860 of 1,000.
    extra_hits = 4 * of_label / total
    effect = np.log(odds_ratio(hits + extra_hits, rows + 4, of_label + extra_hits, total + 4))
    informative_rows = rows * (1 - rows / total)  # a word that every row has tells nothing
    return effect * informative_rows**0.25


def find_words(pairs: Pairs, labels: np.ndarray, top: int) -> list[Word]:
    """The `top` strongest of the words that go with a label more often than chance explains."""
    if pairs.text_b:
        columns = {"word-a": pairs.text_a, "word-b": pairs.text_b}
    else:
        columns = {"word": pairs.text_a}
    indexes = {kind: _WordIndex(texts) for kind, texts in columns.items()}
    repeats = [_RepeatedTexts(texts, labels) for texts in columns.values()]

    num_classes = int(labels.max()) + 1
    num_words = sum(len(index) for index in indexes.values())
    needed_z = least_z(num_words * num_classes)

    candidates = []
    for kind, index in indexes.items():
        for word_id, label, z, word_strength in _tables_that_reach(needed_z, index, labels):
            rows = index.rows_with(word_id)
            variance_factor = 1 + sum(column.extra_variance(rows) for column in repeats)
            corrected_z = float(z / math.sqrt(variance_factor))
            if corrected_z >= needed_z:
                word = Word(f"{kind}:{index.spelling(word_id)}", int(label), rows, corrected_z)
                candidates.append((word_strength, word))

    # The sort is stable, so in a tie a single word stays before two adjacent ones.
    candidates.sort(key=lambda candidate: -candidate[0])
    return _without_near_duplicates([word for _, word in candidates], labels, top)


def measure_word(name: str, rows: np.ndarray, pairs: Pairs, labels: np.ndarray) -> Word:
    """One word that is in these rows, with the label that it goes with most surely.

    The audit calls this for a word that the user names, and that `find_words` may not have found.
    """
    of_label = np.bincount(labels)
    hits = np.bincount(labels[rows], minlength=len(of_label))
    z = np.where(hits > 0, z_score(hits, len(rows), of_label, len(labels)), -np.inf)
    label = int(z.argmax())

    columns = [pairs.text_a, pairs.text_b] if pairs.text_b else [pairs.text_a]
    repeats = [_RepeatedTexts(texts, labels) for texts in columns]
    variance_factor = 1 + sum(column.extra_variance(rows) for column in repeats)
    return Word(name, label, rows, float(z[label] / math.sqrt(variance_factor)))


class _WordIndex:
    """Which rows have each word, as in the index of a book.

    To save memory, the lists of all words lie end to end. If word 0 is in the rows 3 and 8, and
    word 1 in the rows 0, 3 and 5:

        rows = [3, 8, 0, 3, 5]    starts = [0, 2]    sizes = [2, 3]
    """

    def __init__(self, texts: Sequence[str]) -> None:
        self.vocabulary, tokens, row_of_token = _tokenize(texts)
        codes, rows = _occurrences(tokens, row_of_token, len(self.vocabulary), len(texts))
        codes, sizes = np.unique(codes, return_counts=True)

        is_common = sizes >= _FEWEST_ROWS
        self.codes = codes[is_common]
        self.sizes = sizes[is_common]
        self.starts = self.sizes.cumsum() - self.sizes
        self.rows = rows[np.repeat(is_common, sizes)]

    def __len__(self) -> int:
        return len(self.codes)

    def rows_with(self, word_id: int) -> np.ndarray:
        start = self.starts[word_id]
        return self.rows[start : start + self.sizes[word_id]]

    def spelling(self, word_id: int) -> str:
        first, second = divmod(self.codes[word_id], len(self.vocabulary))
        return f"{self.vocabulary[first]} {self.vocabulary[second]}".strip()


def _tokenize(texts: Sequence[str]) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The vocabulary; all texts end to end, as ids into it; and the row that each token is from."""
    id_of = {"": _NO_WORD}
    ids = array("i")  # a list would take twice the memory
    for text in texts:
        ids.extend([id_of.setdefault(word, len(id_of)) for word in words(text)])
        ids.append(_NO_WORD)  # so that no two adjacent words span two rows
    tokens = np.asarray(ids)
    row_of_token = np.cumsum(tokens == _NO_WORD, dtype=np.int32)

    # Most of the vocabulary is too rare to be tested. Drop that part, and number the rest anew.
    is_common = np.bincount(tokens) >= _FEWEST_ROWS
    is_common[_NO_WORD] = False
    new_id = np.where(is_common, is_common.cumsum(), _NO_WORD)
    vocabulary = [""] + [word for word, old_id in id_of.items() if is_common[old_id]]
    return vocabulary, new_id[tokens], row_of_token


def _occurrences(
    tokens: np.ndarray, row_of_token: np.ndarray, vocabulary_size: int, num_rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """Which word is in which row, as two arrays that are sorted by the word: its code, and the row.

    A single word's code is its id. That of two adjacent words is their two ids, as one number.
    """
    is_word = tokens != _NO_WORD
    starts_two_words = is_word[:-1] & is_word[1:]
    two_word_codes = _as_one_number(tokens[:-1], tokens[1:], vocabulary_size)[starts_two_words]
    codes = np.concatenate([tokens[is_word], two_word_codes])
    rows = np.concatenate([row_of_token[is_word], row_of_token[:-1][starts_two_words]])

    occurrences = _as_one_number(codes, rows, num_rows)
    del codes, two_word_codes, rows  # with millions of rows, these take gigabytes
    occurrences.sort()  # by the word, and within a word by the row
    is_first = np.diff(occurrences, prepend=-1) > 0  # a word that a row has twice counts once
    occurrences = occurrences[is_first]
    return occurrences // num_rows, (occurrences % num_rows).astype(np.int32)


def _as_one_number(first: np.ndarray, second: np.ndarray, base: int) -> np.ndarray:
    """Two numbers as the two digits of one: in base 100, (7, 42) becomes 742. divmod undoes it.

    `second` must be below `base`. NumPy sorts and counts numbers far faster than pairs of them.
    """
    return first * base + second


def _tables_that_reach(
    needed_z: float, index: _WordIndex, labels: np.ndarray
) -> Iterator[tuple[Any, ...]]:
    """(word id, label, z, strength) for each word and label whose z is at least `needed_z`."""
    of_label = np.bincount(labels)
    num_classes = len(of_label)
    word_of_entry = np.repeat(np.arange(len(index)), index.sizes)
    word_and_label = _as_one_number(word_of_entry, labels[index.rows], num_classes)
    word_and_label, hits = np.unique(word_and_label, return_counts=True)
    word_id, label = np.divmod(word_and_label, num_classes)

    tables = (hits, index.sizes[word_id], of_label[label], len(labels))
    z = z_score(*tables)
    strengths = strength(*tables)
    passes = z >= needed_z
    return zip(word_id[passes], label[passes], z[passes], strengths[passes], strict=True)


class _RepeatedTexts:
    """A correction for rows that have the same text. They are not independent evidence.

    Ten copies of a row put each of its words with its label ten times, which looks like no
    accident. So do ten claims that were written about one passage. By Moulton's formula, a count
    from such clusters has (1 + agreement · (cluster size − 1)) times the variance of a count from
    independent rows. Here a cluster is all the rows with one text.
    """

    def __init__(self, texts: Sequence[str], labels: np.ndarray) -> None:
        id_of: dict[str, int] = {}
        self.cluster = np.array([id_of.setdefault(text, len(id_of)) for text in texts])  # (D,)
        self.sizes = np.bincount(self.cluster)
        self.sum_of_squared_sizes = self.sizes @ self.sizes
        self.agreement = self._agreement(labels)

    def _agreement(self, labels: np.ndarray) -> float:
        """1 if rows with one text always have one label, and 0 if only as often as any two rows."""
        prior = np.bincount(labels) / len(labels)
        text_and_label = _as_one_number(self.cluster, labels, len(prior))
        _, combination, combination_sizes = np.unique(
            text_and_label, return_inverse=True, return_counts=True
        )

        # For each row: how many other rows have its text, and how many of those its label too.
        others = self.sizes[self.cluster] - 1
        others_that_agree = combination_sizes[combination] - 1
        is_repeated = others > 0
        observed = others_that_agree[is_repeated] / others[is_repeated]
        by_chance = prior[labels[is_repeated]]
        most_possible = max((1 - by_chance).sum(), 1e-9)
        return max((observed - by_chance).sum() / most_possible, 0)

    def extra_variance(self, rows: np.ndarray) -> float:
        """agreement · (cluster size − 1), for a word that is in these rows.

        The cluster size that matters is how many of the word's rows come together. Take a rare
        word in 30 rows, and add up the squares of its count in each cluster. If it is in 30
        different clusters, that is 30 · 1² = 30. If it fills three clusters of ten, that is
        3 · 10² = 300. Dividing by its 30 rows gives the cluster size: 1, or 10.

        A common word meets itself in a cluster by chance, so we first take from each count what
        chance would give. The size is then Σ (seen − expected)² / (rows · (1 − rate)), where `rate`
        is the word's share of all rows. For a rare word, that is the example above.
        """
        if len(rows) in (0, len(self.cluster)):
            return 0
        clusters, seen = np.unique(self.cluster[rows], return_counts=True)
        rate = len(rows) / len(self.cluster)
        # Σ (seen − rate · size)² over all clusters. We multiply out the square, so that we need
        # not visit the many clusters that lack the word.
        squared_deviations = (
            seen @ seen
            - 2 * rate * (seen @ self.sizes[clusters])
            + rate**2 * self.sum_of_squared_sizes
        )
        if_spread_at_random = len(rows) * (1 - rate)
        cluster_size = squared_deviations / if_spread_at_random
        return self.agreement * max(cluster_size - 1, 0)


def _without_near_duplicates(ranked: list[Word], labels: np.ndarray, top: int) -> list[Word]:
    """The first `top` words. One that repeats a stronger word goes into that one's `also`."""
    kept: dict[str, _KeptWord] = {}
    for word in ranked:
        original = next((other for other in kept.values() if other.is_repeated_by(word)), None)
        if original:
            original.word.also.append(word.name)
        elif len(kept) < top and word.name not in kept:  # a word may go with several labels
            kept[word.name] = _KeptWord(word, labels)
    return [other.word for other in kept.values()]


class _KeptWord:
    """A word on the list, and what it takes to recognise its near-duplicates."""

    def __init__(self, word: Word, labels: np.ndarray) -> None:
        self.word = word
        self.labels = labels
        self.is_in_row = np.zeros(len(labels), bool)
        self.is_in_row[word.rows] = True

        of_label = np.bincount(labels)
        hits = np.bincount(labels[word.rows], minlength=len(of_label))
        self.rate_by_label = hits / of_label.clip(1)  # (K,): P(this word | label)
        self.prior = of_label[word.label] / len(labels)

    def is_repeated_by(self, weaker: Word) -> bool:
        """Whether a weaker word tells the same story, as "did" does after "did not"."""
        if weaker.label != self.word.label:
            return False
        shares_a_word = bool(set(weaker.text.split()) & set(self.word.text.split()))
        is_related = shares_a_word or self._occurs_with(weaker)
        return is_related and self._holds_half_the_effect_of(weaker)

    def _occurs_with(self, weaker: Word) -> bool:
        """Two words of one label often meet anyway, so these must meet far more often than that."""
        observed = self.is_in_row[weaker.rows].mean()
        expected = self.rate_by_label[self.labels[weaker.rows]].mean()
        halfway_to_always = (1 - expected) / 2
        standard_error = math.sqrt(expected * (1 - expected) / len(weaker.rows))
        return observed - expected > max(halfway_to_always, 3 * standard_error)

    def _holds_half_the_effect_of(self, weaker: Word) -> bool:
        """A word's effect is how many more of its rows have the label than the prior would give."""
        effect_by_row = (self.labels[weaker.rows] == weaker.label) - self.prior
        effect_with_this_word = effect_by_row[self.is_in_row[weaker.rows]].sum()
        return 2 * effect_with_this_word >= effect_by_row.sum()
