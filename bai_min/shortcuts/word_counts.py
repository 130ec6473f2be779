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
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..data import Pairs
from .overlap import words

_ALPHA = 0.05  # the chance that any word at all is named, when none goes with a label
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
    """The z that chance reaches in any of this many tests with a probability of at most 5%.

    One test reaches z with a probability of at most exp(−z² / 2), by Chernoff's bound. We set that
    to 5% / tests, which is Bonferroni's rule, and solve for z.
    """
    return math.sqrt(2 * math.log(max(tests, 1) / _ALPHA))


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
    columns = {"word": pairs.text_a}
    if pairs.text_b:
        columns = {"word-a": pairs.text_a, "word-b": pairs.text_b}
    index: dict[str, np.ndarray] = {}
    for kind, texts in columns.items():
        index |= {f"{kind}:{word}": rows for word, rows in _rows_by_word(texts).items()}
    repeats = [_RepeatedTexts(texts, labels) for texts in columns.values()]
    if not index:
        return []

    # One table for each word and each label that it meets.
    names = list(index)
    sizes = np.array([len(rows) for rows in index.values()])
    of_label = np.bincount(labels)
    cells = np.repeat(np.arange(len(names)) * len(of_label), sizes)
    cells += labels[np.concatenate(list(index.values()))]  # word · K + label, for each row of each
    cells, hits = np.unique(cells, return_counts=True)
    word_id, label = np.divmod(cells, len(of_label))
    tables = (hits, sizes[word_id], of_label[label], len(labels))
    z, strengths = z_score(*tables), strength(*tables)

    needed_z = least_z(len(names) * len(of_label))
    candidates = []
    for i in np.flatnonzero(z >= needed_z):
        name = names[word_id[i]]
        word = Word(name, int(label[i]), index[name], _corrected(z[i], index[name], repeats))
        if word.z >= needed_z:
            candidates.append((strengths[i], word))
    # The sort is stable, so in a tie a single word stays before two adjacent ones.
    candidates.sort(key=lambda candidate: -candidate[0])

    # A word that repeats a stronger one goes into that one's `also`.
    kept: dict[str, Word] = {}
    for _, word in candidates:
        originals = [other for other in kept.values() if _repeats(word, other, labels, of_label)]
        if originals:
            originals[0].also.append(word.name)
        elif len(kept) < top and word.name not in kept:  # a word may go with several labels
            kept[word.name] = word
    return list(kept.values())


def measure_word(name: str, rows: np.ndarray, pairs: Pairs, labels: np.ndarray) -> Word:
    """A word that the user named and that is in these rows, with its surest label."""
    of_label = np.bincount(labels)
    hits = np.bincount(labels[rows], minlength=len(of_label))
    z = np.where(hits > 0, z_score(hits, len(rows), of_label, len(labels)), -np.inf)
    repeats = [_RepeatedTexts(texts, labels) for texts in (pairs.text_a, pairs.text_b) if texts]
    return Word(name, int(z.argmax()), rows, _corrected(z.max(), rows, repeats))


def _corrected(z: float, rows: np.ndarray, repeats: list["_RepeatedTexts"]) -> float:
    return float(z / math.sqrt(1 + sum(column.extra_variance(rows) for column in repeats)))


def _tokenize(texts: Sequence[str]) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The vocabulary; all texts end to end, as ids into it; and the row that each token is from."""
    id_of = {"": _NO_WORD}
    ids = array("i")  # a list would take twice the memory
    for text in texts:
        ids.extend([id_of.setdefault(word, len(id_of)) for word in words(text)])
        ids.append(_NO_WORD)  # so that no two adjacent words span two rows
    row_of_token = np.cumsum(np.asarray(ids) == _NO_WORD, dtype=np.int32)

    # Most of the vocabulary is too rare to be tested. Drop that part, and number the rest anew.
    is_common = np.bincount(ids) >= _FEWEST_ROWS
    is_common[_NO_WORD] = False
    tokens = np.where(is_common, is_common.cumsum(), _NO_WORD)[ids]
    vocabulary = [""] + [word for word, old_id in id_of.items() if is_common[old_id]]
    return vocabulary, tokens, row_of_token


def _rows_by_word(texts: Sequence[str]) -> dict[str, np.ndarray]:
    """Which rows have each word, as in the index of a book. Rare words are left out."""
    vocabulary, tokens, row_of_token = _tokenize(texts)

    # NumPy sorts numbers far faster than pairs of them, so we write a pair as two digits of one
    # number: in base 100, (7, 42) becomes 742. We join two adjacent words, then a word and a row.
    is_word = tokens != _NO_WORD
    starts_two = is_word[:-1] & is_word[1:]
    two_words = (tokens[:-1] * len(vocabulary) + tokens[1:])[starts_two]
    entries = np.concatenate([tokens[is_word], two_words]) * len(texts)
    entries += np.concatenate([row_of_token[is_word], row_of_token[:-1][starts_two]])
    del tokens, row_of_token, two_words  # with millions of rows, these take gigabytes
    entries.sort()
    entries = entries[np.diff(entries, prepend=-1) > 0]  # a word that a row has twice counts once
    rows = (entries % len(texts)).astype(np.int32)
    entries //= len(texts)  # which leaves the word
    starts = np.flatnonzero(np.diff(entries, prepend=-1))
    sizes = np.diff(starts, append=len(entries))

    index = {}
    for i in np.flatnonzero(sizes >= _FEWEST_ROWS):
        first, second = divmod(entries[starts[i]], len(vocabulary))
        word = f"{vocabulary[first]} {vocabulary[second]}".strip()
        index[word] = rows[starts[i] : starts[i] + sizes[i]]
    return index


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
        text_and_label = self.cluster * len(prior) + labels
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


def _repeats(weaker: Word, stronger: Word, labels: np.ndarray, of_label: np.ndarray) -> bool:
    """Whether a weaker word tells the same story, as "did" does after "did not"."""
    if weaker.label != stronger.label:
        return False
    its_labels = labels[weaker.rows]
    has_both = np.isin(weaker.rows, stronger.rows, kind="table")

    # Two words of one label often meet anyway, so unrelated ones must meet far more often.
    if set(weaker.text.split()).isdisjoint(stronger.text.split()):
        hits = np.bincount(labels[stronger.rows], minlength=len(of_label))
        expected = (hits / of_label.clip(1))[its_labels].mean()  # by P(stronger | label)
        halfway_to_always = (1 - expected) / 2
        standard_error = math.sqrt(expected * (1 - expected) / len(weaker.rows))
        if has_both.mean() - expected <= max(halfway_to_always, 3 * standard_error):
            return False

    # A word's effect is how many more of its rows have the label than the prior would give.
    # At least half of it must lie in the rows with the stronger word.
    effect_by_row = (its_labels == weaker.label) - of_label[weaker.label] / len(labels)
    return 2 * effect_by_row[has_both].sum() >= effect_by_row.sum()
