"""The audit of the data: what goes with the label, how strongly, and whether it does on dev too.

A shortcut sorts the rows into strata: "has the word" and "lacks it", or five ranges of length.
A finding reports the one stratum and label that go together most strongly.
Shapes: D rows, S strata, K classes.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..data import Pairs, label_ids
from ..run.splits import sample
from ..shortcuts import named
from ..shortcuts.bag_of_words import bag_of_words
from ..shortcuts.terms import Terms
from ..shortcuts.word_counts import Word, find_words, least_z, measure_word, odds_ratio, strength

# Any shortcut but a word is judged by a fitted model, whose cost grows with rows × classes.
MOST_ROWS = 80_000  # one that is strong enough to be named shows in far fewer
_MOST_CLASSES = 30
_NOWHERE = -1  # in `points`: the shortcut says nothing of this row


@dataclass
class Finding:
    figures: dict[str, Any]  # its entry in the JSON
    points: Tensor | None  # (dev rows,): the class that it points to in each row, or −1 for none
    examples: Pairs  # training rows: two that follow the rule, and two exceptions


def find_shortcuts(
    train: Pairs, dev: Pairs, classes: Sequence[str], top: int = 10
) -> tuple[list[Finding], dict[str, float]]:
    """The findings, strongest first, and {name: share explained} for those that were too weak."""
    labels = label_ids(train, classes)
    words = find_words(train, labels.numpy(), top)
    word_findings = [_of_word(word, train, labels, dev, classes) for word in words]

    names = list(named.OF_PAIRS) if train.text_b else ["length"]
    if "group" in train.extra:
        names.append("group")
    rows = _WholeRows(train, classes)
    others = []
    too_weak = {}
    for name in names:
        log_p = rows.propensity(name)
        if named.is_found(log_p, rows.labels):
            others.append(rows.finding(name, log_p, dev))
        else:
            too_weak[name], _ = named.explained(log_p, rows.labels)
    return _ranked(word_findings, others), too_weak


def _measure(name: str, train: Pairs, dev: Pairs, classes: Sequence[str]) -> Finding:
    """The finding for a shortcut that the user named. Its "found" says if the data bears it out."""
    if name == "order":  # a habit of a model, which no count shows
        return Finding(_uncounted(name), None, train.take([]))
    if not named.word_of(name):
        rows = _WholeRows(train, classes)
        return rows.finding(name, rows.propensity(name), dev)

    rows_with_word = named.strata(name, train).nonzero()[:, 0].numpy()
    if len(rows_with_word) == 0:  # a model can still be tested, by inserting the word
        return Finding(_uncounted(name), torch.full([len(dev)], _NOWHERE), train.take([]))
    labels = label_ids(train, classes)
    word = measure_word(name, rows_with_word, train, labels.numpy())
    finding = _of_word(word, train, labels, dev, classes)
    finding.figures["found"] = word.z >= least_z(len(classes))
    return finding


def _count_terms(name: str, terms: Sequence[str], train: Pairs) -> Finding:
    """The finding for a `words:`. Its strata are the terms that occur, with their rows' labels."""
    finder = Terms(terms)
    figures = _uncounted(name)
    figures["terms"] = list(terms)
    for text_a, text_b, label in train.rows():
        present = finder.found_in([text_a, text_b])
        if present:
            figures["rows"] += 1
        for term in present:
            by_label = figures["strata"].setdefault(term, {})
            by_label[label] = by_label.get(label, 0) + 1
    return Finding(figures, None, train.take([]))


def _ranked(words: list[Finding], others: list[Finding]) -> list[Finding]:
    """The words in their order. Any other finding goes after those that explain a tenth as much.

    To sort by the share explained would bury the words, because a text alone includes its words.
    """
    ranked = list(words)
    place = len(words)
    for other in sorted(others, key=lambda finding: finding.figures["explained"]):
        a_tenth = other.figures["explained"] / 10
        while place > 0 and words[place - 1].figures["explained"] < a_tenth:
            place -= 1
        ranked.insert(place, other)
    return ranked


def _of_word(
    word: Word, train: Pairs, labels: Tensor, dev: Pairs, classes: Sequence[str]
) -> Finding:
    has_word = torch.zeros(len(train), dtype=torch.long)
    has_word[torch.tensor(word.rows).long()] = 1
    dev_has_word = named.strata(word.name, dev) == 1
    counts = _counts(has_word, labels, 2, len(classes))
    log_p = (counts / counts.sum(1, keepdim=True)).log()[has_word]

    figures = _figures(word.name, ["without it", "with it"], counts, 1, word.label, classes)
    figures["explained"], _ = named.explained(log_p, labels)
    figures["z"] = word.z
    figures["also"] = word.also
    figures["held_out"] = _held_out(dev_has_word, figures["label"], dev)
    figures["found"] = True
    points = torch.where(dev_has_word, word.label, _NOWHERE)
    return Finding(figures, points, _examples(train, has_word == 1, labels == word.label))


class _WholeRows:
    """The training rows that judge any shortcut but a word: overlap, length, group, or one text.

    Each row is predicted from other rows, so a copy among those would give its label away. We
    keep one of each. Where there are very many classes, we keep only the commonest.
    """

    def __init__(self, train: Pairs, classes: Sequence[str]) -> None:
        self.all_classes = list(classes)
        self.classes = list(classes)
        if len(classes) > _MOST_CLASSES:
            self.classes = [name for name, _ in Counter(train.labels).most_common(_MOST_CLASSES)]
            train = train.take(_rows_of_classes(train, self.classes))
        self.train = _without_copies(sample(train, MOST_ROWS, 0))
        self.labels = label_ids(self.train, self.classes)

    def propensity(self, name: str) -> Tensor:
        """(D, K): the log-probability of each class, given only this shortcut."""
        return named.propensity([name], self.train, self.labels, len(self.classes))

    def finding(self, name: str, log_p: Tensor, dev: Pairs) -> Finding:
        if name in named.STRATA:
            titles = _titles(name, self.train)
            stratum = named.strata(name, self.train)
        else:  # a text alone. Its strata are the classes that its words point to.
            titles = [f"suggests {label}" for label in self.classes]
            stratum = _most_raised(log_p, self.labels)
        counts = _counts(stratum, self.labels, len(titles), len(self.classes))
        where, label = _strongest_cell(counts)

        dev_rows = list(range(len(dev)))
        if self.classes != self.all_classes:
            dev_rows = _rows_of_classes(dev, self.classes)
        dev_stratum = self._strata_of_dev(name, dev.take(dev_rows), len(titles))
        points = torch.full([len(dev)], _NOWHERE)
        points[dev_rows] = self._class_of_stratum(name, counts)[dev_stratum]

        figures = _figures(name, titles, counts, where, label, self.classes)
        figures["explained"], figures["z"] = named.explained(log_p, self.labels)
        figures["also"] = []
        figures["held_out"] = _held_out(dev_stratum == where, figures["label"], dev.take(dev_rows))
        figures["found"] = named.is_found(log_p, self.labels)
        examples = _examples(self.train, stratum == where, self.labels == label)
        return Finding(figures, points, examples)

    def _strata_of_dev(self, name: str, dev: Pairs, num_strata: int) -> Tensor:
        """Each dev row's stratum. One more, numbered `num_strata`, takes the rows that fit none."""
        unknown = torch.full([len(dev)], num_strata)
        if len(dev) == 0 or (name == "group" and "group" not in dev.extra):
            return unknown
        if name in named.STRATA:
            return named.strata(name, dev, self.train)
        return text_points(name, self.train, dev, self.classes)

    def _class_of_stratum(self, name: str, counts: Tensor) -> Tensor:
        """(S + 1,): what each stratum points to, as an index into `all_classes`."""
        own_class = torch.arange(len(self.classes))
        if name in named.STRATA:
            own_class = _most_raised(counts.log(), self.labels)
        in_all_classes = torch.tensor([self.all_classes.index(label) for label in self.classes])
        points = torch.where(counts.sum(1) > 0, in_all_classes[own_class], _NOWHERE)
        return torch.cat([points, torch.tensor([_NOWHERE])])


def text_points(name: str, train: Pairs, dev: Pairs, classes: Sequence[str]) -> Tensor:
    """(dev rows,): the class that the words of "text-a" or "text-b" alone point to."""
    train = sample(train, MOST_ROWS, 0)
    both = _joined(train, dev)
    texts = both.text_a if name == "text-a" else both.text_b
    labels = label_ids(train, classes)
    one_hot = torch.zeros(len(both), len(classes))  # dev gets no labels, so it is only judged
    one_hot[torch.arange(len(train)), labels] = 1
    prior = (one_hot.sum(dim=0) + 1) / (len(train) + len(classes))
    votes = bag_of_words(texts or [], one_hot, prior)[len(train) :]
    return _most_raised(votes + prior.log(), labels)


def _joined(first: Pairs, second: Pairs) -> Pairs:
    text_b = (first.text_b or []) + (second.text_b or [])
    return Pairs(first.text_a + second.text_a, text_b or None, first.labels + second.labels)


def _rows_of_classes(pairs: Pairs, classes: Sequence[str]) -> list[int]:
    wanted = set(classes)
    return [i for i, label in enumerate(pairs.labels) if label in wanted]


def _without_copies(pairs: Pairs) -> Pairs:
    groups = pairs.extra.get("group", [""] * len(pairs))
    first_place: dict[Any, int] = {}
    for i, row in enumerate(zip(pairs.rows(), groups, strict=True)):
        first_place.setdefault(row, i)
    return pairs.take(list(first_place.values()))


def _most_raised(log_p: Tensor, labels: Tensor) -> Tensor:
    """For each row of log_p (rows, K), the class whose probability is most above its prior."""
    class_sizes = labels.bincount(minlength=log_p.shape[1])
    rise = log_p - class_sizes.log()
    return torch.where(class_sizes > 0, rise, -torch.inf).argmax(1)


def _titles(name: str, train: Pairs) -> list[str]:
    """The names of the strata, in the order in which `named.strata` numbers them."""
    if name == "group":
        return sorted(set(train.extra["group"]))
    if name == "overlap":
        return ["0% to 19%", "20% to 39%", "40% to 59%", "60% to 79%", "80% to 99%", "100%"]
    return ["shortest", "short", "middling", "long", "longest"]


def _counts(stratum: Tensor, labels: Tensor, num_strata: int, num_classes: int) -> Tensor:
    """(S, K): the number of rows in each stratum with each label."""
    counts = torch.zeros(num_strata, num_classes, dtype=torch.long)
    return counts.index_put((stratum, labels), torch.tensor(1), accumulate=True)


def _strongest_cell(counts: Tensor) -> tuple[int, int]:
    """The stratum and the label that go together most strongly."""
    total = int(counts.sum())
    stratum_sizes = counts.sum(1, keepdim=True)
    strengths = strength(counts.numpy(), stratum_sizes.numpy(), counts.sum(0).numpy(), total)

    # A stratum with most of the rows is the background, against which another one stands out.
    eligible = (counts > 0) & (stratum_sizes <= total / 2)
    if not eligible.any():
        eligible = counts > 0
    best = torch.where(eligible, torch.tensor(strengths), -torch.inf).argmax()
    return divmod(int(best), counts.shape[1])


def _figures(
    name: str, titles: list[str], counts: Tensor, where: int, label: int, classes: Sequence[str]
) -> dict[str, Any]:
    """What the counts (S, K) say of the stratum `where` and the class `label`."""
    hits = int(counts[where, label])
    rows = int(counts[where].sum())
    of_label = int(counts[:, label].sum())
    total = int(counts.sum())

    strata = {}
    for title, by_label in zip(titles, counts.tolist(), strict=True):
        if sum(by_label) > 0:
            strata[title] = dict(zip(classes, by_label, strict=True))
    return {
        "name": name,
        "label": classes[label],
        "rows": rows,
        "where": titles[where],
        "share": hits / rows,
        "prior": of_label / total,
        "odds_ratio": odds_ratio(hits, rows, of_label, total),
        "strata": strata,
    }


def _uncounted(name: str) -> dict[str, Any]:
    """The keys of every finding, for one that no count of the training rows can speak of."""
    figures: dict[str, Any] = {"name": name, "label": None, "rows": 0, "where": None}
    figures |= dict.fromkeys(["share", "prior", "odds_ratio", "explained", "z"])
    figures |= {"strata": {}, "also": [], "found": False}
    figures["held_out"] = {"rows": 0, "share": None, "prior": None}
    return figures


def _held_out(is_inside: Tensor, label: str, dev: Pairs) -> dict[str, Any]:
    """The label's share in the dev rows that are inside the stratum, and in all of dev."""
    labels_inside = [dev.labels[i] for i in is_inside.nonzero()[:, 0].tolist()]
    return {
        "rows": len(labels_inside),
        "share": _share(label, labels_inside),
        "prior": _share(label, dev.labels),
    }


def _share(label: str, labels: list[str]) -> float | None:
    return labels.count(label) / len(labels) if labels else None


def _examples(train: Pairs, is_inside: Tensor, has_label: Tensor) -> Pairs:
    """Two rows that follow the rule, then two exceptions: the first and a middle one of each."""
    chosen = []
    for side in (has_label, ~has_label):
        rows = (is_inside & side).nonzero()[:, 0].tolist()
        step = len(rows) // 2 + 1
        chosen += rows[::step]
    return train.take(chosen)
