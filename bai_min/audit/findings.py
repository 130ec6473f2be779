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
from ..run.classifier import trained_on
from ..run.splits import sample
from ..shortcuts import named
from ..shortcuts.terms import Terms
from ..shortcuts.word_counts import Word, find_words, least_z, measure_word, odds_ratio, strength

# Any shortcut but a word is judged by a fitted model, whose cost grows with rows × classes.
_MOST_ROWS = 80_000  # one that is strong enough to be named shows in far fewer
MOST_CLASSES = 30
_NOWHERE = -1  # in `points`: the shortcut says nothing of this row
_TITLES = {  # of the strata, in the order in which `named.strata` numbers them
    "overlap": ["0% to 19%", "20% to 39%", "40% to 59%", "60% to 79%", "80% to 99%", "100%"],
    "length": ["shortest", "short", "middling", "long", "longest"],
}


@dataclass
class Finding:
    figures: dict[str, Any]  # its entry in the JSON
    points: Tensor  # (dev rows,): the class that it points to in each row
    examples: Pairs  # training rows: two that follow the rule, and two exceptions


class Counts:
    """Makes findings in the training rows, and checks them on dev."""

    def __init__(self, train: Pairs, dev: Pairs, classes: Sequence[str]) -> None:
        self.train = train
        self.dev = dev
        self.classes = classes
        self.labels = label_ids(train, classes)
        self.is_new = ~torch.tensor(trained_on(dev, train, None))  # a copy confirms nothing

        # The rows for the fitted models. Those predict each row from other rows, where a copy would
        # give its label away, so we keep one of each. Of very many classes we keep the commonest.
        self.fit_classes = list(classes)
        if len(classes) > MOST_CLASSES:
            self.fit_classes = [name for name, _ in Counter(train.labels).most_common(MOST_CLASSES)]
        rows = [i for i, label in enumerate(train.labels) if label in self.fit_classes]
        pairs = sample(train.take(rows), _MOST_ROWS, 0)
        groups = pairs.extra.get("group", pairs.labels)
        self.fit_rows = pairs.take(first_of_each(list(zip(pairs.rows(), groups, strict=True))))
        self.fit_labels = label_ids(self.fit_rows, self.fit_classes)

    def search(self, top: int) -> tuple[dict[str, Finding], dict[str, float]]:
        """The findings by their names, and the strength of each shortcut that was too weak."""
        names = list(named.OF_PAIRS) if self.train.text_b else ["length"]
        if "group" in self.train.extra:
            names.append("group")
        found, too_weak = self.search_among(names)
        for word in find_words(self.train, self.labels.numpy(), top):
            found[word.name] = self._of_word(word)
        return found, too_weak

    def search_among(self, names: Sequence[str]) -> tuple[dict[str, Finding], dict[str, float]]:
        found, too_weak = {}, {}
        for name in names:
            log_p = self._propensity(name)
            if named.is_found(log_p, self.fit_labels):
                found[name] = self._of_whole_rows(name, log_p)
            else:
                too_weak[name], _ = named.explained(log_p, self.fit_labels)
        return found, too_weak

    def measure(self, name: str) -> Finding:
        """For a shortcut that the user named. Its "found" says whether the data bears it out."""
        if name == "order":  # a habit of a model, which no count shows
            return self._uncounted(name)
        if not named.word_of(name):
            return self._of_whole_rows(name, self._propensity(name))
        rows = named.strata(name, self.train).nonzero()[:, 0].numpy()
        if len(rows) == 0:  # a model can still be tested, by inserting the word
            return self._uncounted(name)
        return self._of_word(measure_word(name, rows, self.train, self.labels.numpy()))

    def of_terms(self, name: str, terms: Sequence[str]) -> Finding:
        """For a `words:`. Its strata are the terms that occur, with their rows' labels."""
        finding = self._uncounted(name)
        finding.figures["terms"] = list(terms)
        finder = Terms(terms)
        for text_a, text_b, label in self.train.rows():
            present = finder.found_in([text_a, text_b])
            if present:
                finding.figures["rows"] += 1
            for term in present:
                by_label = finding.figures["strata"].setdefault(term, {})
                by_label[label] = by_label.get(label, 0) + 1
        return finding

    def _uncounted(self, name: str) -> Finding:
        figures: dict[str, Any] = {"name": name, "rows": 0, "strata": {}, "also": []}
        figures |= dict.fromkeys("label where share prior odds_ratio explained z".split())
        figures["held_out"] = {"rows": 0, "share": None, "all_rows": 0, "prior": None}
        nowhere = torch.full([len(self.dev)], _NOWHERE)
        return Finding(figures | {"found": False}, nowhere, self.train.take([]))

    def _of_word(self, word: Word) -> Finding:
        has_word = torch.zeros(len(self.train), dtype=torch.long)
        has_word[torch.tensor(word.rows).long()] = 1
        dev_has_word = named.strata(word.name, self.dev) == 1
        counts = _counts(has_word, self.labels, 2, len(self.classes))
        log_p = (counts / counts.sum(1, keepdim=True)).log()[has_word]

        titles = ["without it", "with it"]
        figures = _figures(word.name, titles, self.classes, counts, 1, word.label)
        figures["explained"], _ = named.explained(log_p, self.labels)
        figures |= {"z": word.z, "also": word.also, "found": word.z >= least_z(len(self.classes))}
        figures["held_out"] = self._held_out(figures["label"], dev_has_word, self.is_new)
        points = torch.where(dev_has_word, word.label, _NOWHERE)
        examples = _examples(self.train, has_word == 1, self.labels == word.label)
        return Finding(figures, points, examples)

    def _propensity(self, name: str) -> Tensor:
        return named.propensity([name], self.fit_rows, self.fit_labels, len(self.fit_classes))

    def _of_whole_rows(self, name: str, log_p: Tensor) -> Finding:
        """For any shortcut but a word, from what it says of each row's label: log_p (D, K)."""
        rows, labels, classes = self.fit_rows, self.fit_labels, self.fit_classes
        if name in named.STRATA:
            titles = _TITLES.get(name) or sorted(set(rows.extra["group"]))
            stratum = named.strata(name, rows)
            dev_stratum = torch.full([len(self.dev)], len(titles))  # which stands for none
            if name != "group" or "group" in self.dev.extra:
                dev_stratum = named.strata(name, self.dev, rows)
            counts = _counts(stratum, labels, len(titles), len(classes))
            suggested = _most_raised(counts.log(), labels).tolist()
        else:  # a text alone. Its strata are the classes that its words point to.
            titles = [f"suggests {label}" for label in classes]
            stratum = _most_raised(log_p, labels)
            dev_stratum = self._guesses_for_dev(name)
            counts = _counts(stratum, labels, len(titles), len(classes))
            suggested = list(range(len(classes)))
        where, label = _strongest_cell(counts)

        is_judged = torch.tensor([label in classes for label in self.dev.labels])
        points = torch.full([len(self.dev)], _NOWHERE)
        for s in counts.sum(1).nonzero()[:, 0].tolist():
            points[is_judged & (dev_stratum == s)] = self.classes.index(classes[suggested[s]])

        figures = _figures(name, titles, classes, counts, where, label)
        figures["explained"], figures["z"] = named.explained(log_p, labels)
        figures |= {"also": [], "found": named.is_found(log_p, labels)}
        usable = self.is_new & is_judged
        figures["held_out"] = self._held_out(classes[label], dev_stratum == where, usable)
        return Finding(figures, points, _examples(rows, stratum == where, labels == label))

    def _guesses_for_dev(self, name: str) -> Tensor:
        """(dev rows,): the class that the words of "text-a" or "text-b" alone point to."""
        column = name.replace("-", "_")
        texts = getattr(self.fit_rows, column) + getattr(self.dev, column)
        num_rows, num_classes = len(self.fit_rows), len(self.fit_classes)
        one_hot = torch.zeros(len(texts), num_classes)  # dev gets no labels, so it is only judged
        one_hot[torch.arange(num_rows), self.fit_labels] = 1
        prior = (one_hot.sum(dim=0) + 1) / (num_rows + num_classes)
        votes = named.bag_of_words(texts, one_hot, prior)[num_rows:]
        return _most_raised(votes + prior.log(), self.fit_labels)

    def _held_out(self, label: str, is_inside: Tensor, is_usable: Tensor) -> dict[str, Any]:
        """The label's share in the usable dev rows that are inside the stratum, and in all."""
        has_label = torch.tensor([own == label for own in self.dev.labels]).double()
        inside, everywhere = has_label[is_inside & is_usable], has_label[is_usable]
        share, prior = (float(part.mean()) if len(part) else None for part in (inside, everywhere))
        return {"rows": len(inside), "share": share, "all_rows": len(everywhere), "prior": prior}


def first_of_each(rows: list[Any]) -> list[int]:
    """The places of the rows that are no copy of an earlier one."""
    return sorted({row: i for i, row in reversed(list(enumerate(rows)))}.values())


def _most_raised(log_p: Tensor, labels: Tensor) -> Tensor:
    """For each row of log_p (rows, K), the class whose probability is most above its prior."""
    class_sizes = labels.bincount(minlength=log_p.shape[1])
    return torch.where(class_sizes > 0, log_p - class_sizes.log(), -torch.inf).argmax(1)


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
    name: str, titles: list[str], classes: Sequence[str], counts: Tensor, where: int, label: int
) -> dict[str, Any]:
    """What the counts (S, K) say of the stratum `where` and the class `label`."""
    hits, rows = int(counts[where, label]), int(counts[where].sum())
    of_label, total = int(counts[:, label].sum()), int(counts.sum())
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


def _examples(train: Pairs, is_inside: Tensor, has_label: Tensor) -> Pairs:
    """Two rows that follow the rule, then two exceptions: the first and a middle one of each."""
    chosen = []
    for side in (has_label, ~has_label):
        rows = (is_inside & side).nonzero()[:, 0].tolist()
        chosen += rows[:: len(rows) // 2 + 1]
    return train.take(chosen)
