"""The audit of a model: does it rely on what the data offers?

There are two tests. The first compares its accuracy where a shortcut points to the true label with
that where the shortcut misleads. The second inserts or deletes a word, and counts the answers that
change: that is do(X), done to text. Any edit changes a few, so a neutral word is the control.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data import Pairs, label_ids
from ..run.splits import sample
from ..shortcuts import named
from ..shortcuts.overlap import words
from ..shortcuts.rates import rate_of
from ..shortcuts.word_counts import z_score
from .findings import Finding, _joined, text_points

Answer = Callable[[Pairs], list[str]]  # a model: from rows to the names of their classes


def probe(
    answer: Answer,
    found: list[Finding],
    train: Pairs,
    dev: Pairs,
    classes: Sequence[str],
    most: int = 100,
) -> Iterator[dict[str, Any]]:
    """Each finding's "model" entry. A rate takes `most` rows of dev, or all that qualify."""
    prober = _Prober(answer, found, train, dev, classes, most)
    for finding in found:
        yield prober.test(finding)


class _Prober:
    """Tests one model on one finding after another. It asks the model about no text twice."""

    def __init__(
        self,
        answer: Answer,
        found: list[Finding],
        train: Pairs,
        dev: Pairs,
        classes: Sequence[str],
        most: int,
    ) -> None:
        self.answer = answer
        self.found = found
        self.train = train
        self.dev = dev
        self.classes = classes
        self.most = most
        self.labels = label_ids(dev, classes)
        self.order = _shuffled_without_copies(dev)
        self.answer_of: dict[tuple[str, str], str] = {}
        self.controls: dict[str, dict[str, Any]] = {}  # by the kind of word, such as "word-b"
        self.edits: dict[str, tuple[Pairs, Pairs]] = {}  # each word's rows, before and after

    def test(self, finding: Finding) -> dict[str, Any]:
        """A test shows a shortcut to be taken when its two intervals do not meet."""
        name = finding.figures["name"]
        points = finding.points
        if points is None:
            points = text_points(name, self.train, self.dev, self.classes)
        right = self._accuracy(self._some(points == self.labels))
        wrong = self._accuracy(self._some((points != self.labels) & (points >= 0)))
        entry: dict[str, Any] = {"points_right": right, "points_wrong": wrong}
        taken_by = ["accuracy"] if right["low"] > wrong["high"] else []

        if named.word_of(name):
            control = self._control(name.partition(":")[0])
            entry |= self._flips(name, _rivals(name, self.found))
            entry["neutral"] = control
            if any(entry[edit]["low"] > control[edit]["high"] for edit in ("insert", "delete")):
                taken_by.append("flips")
        entry["taken_by"] = taken_by
        return entry

    def _some(self, qualifies: Tensor) -> Pairs:
        """Dev rows that qualify. They come in one order, so that the tests share their rows."""
        rows = self.order[qualifies[self.order]]
        return self.dev.take(rows[: self.most].tolist())

    def _predictions(self, pairs: Pairs) -> list[str]:
        texts = [(text_a, text_b) for text_a, text_b, _ in pairs.rows()]
        new_rows = [i for i, text in enumerate(texts) if text not in self.answer_of]
        if new_rows:
            for i, prediction in zip(new_rows, self.answer(pairs.take(new_rows)), strict=True):
                self.answer_of[texts[i]] = prediction
        return [self.answer_of[text] for text in texts]

    def _accuracy(self, pairs: Pairs) -> dict[str, Any]:
        both = zip(self._predictions(pairs), pairs.labels, strict=True)
        return rate([prediction == label for prediction, label in both])

    def _control(self, kind: str) -> dict[str, Any]:
        if kind not in self.controls:
            name = neutral_word(kind, self.train)
            self.controls[kind] = {"name": name} | self._flips(name, rivals=[])
        return self.controls[kind]

    def _flips(self, name: str, rivals: list[str]) -> dict[str, Any]:
        """How many answers change when the word is put into rows, and when it is taken out."""
        has_word = named.strata(name, self.dev) == 1
        lacking = self._some(~has_word)
        inserted = lacking
        for rival in rivals:
            inserted = self._set_word(rival, inserted, present=False)
        inserted = self._set_word(name, inserted, present=True)
        having = self._some(has_word)
        deleted = self._set_word(name, having, present=False)

        self.edits[name] = _joined(lacking, having), _joined(inserted, deleted)
        return {
            "insert": self._changed(lacking, inserted) | {"replaces": rivals},
            "delete": self._changed(having, deleted),
        }

    def _set_word(self, name: str, pairs: Pairs, present: bool) -> Pairs:
        return named.set_word(name, pairs, [present] * len(pairs), like=self.dev)

    def _changed(self, before: Pairs, after: Pairs) -> dict[str, Any]:
        both = zip(self._predictions(before), self._predictions(after), strict=True)
        return rate([old != new for old, new in both])


def _shuffled_without_copies(pairs: Pairs) -> Tensor:
    """The rows' indices in a random order. Copies of a text are one piece of evidence."""
    texts = [(text_a, text_b) for text_a, text_b, _ in pairs.rows()]
    order = torch.randperm(len(pairs), generator=torch.Generator().manual_seed(0))
    first_row_of: dict[tuple[str, str], int] = {}
    for i in order.tolist():
        first_row_of.setdefault(texts[i], i)
    return torch.tensor(list(first_row_of.values()))


def _rivals(name: str, found: list[Finding]) -> list[str]:
    """The words that stand in this one's place wherever it is absent, as planted words do.

    If every row has either "violin" or "tiger", the two are values of one variable. To set that
    variable to "violin", we must also take "tiger" out.
    """
    kind = name.partition(":")[0]
    rows_of = {}  # (dev rows,) of booleans, for each word in the same text of a pair
    for finding in found:
        other = finding.figures["name"]
        if other.startswith(f"{kind}:") and finding.points is not None:
            rows_of[other] = finding.points >= 0
    has_word = rows_of.pop(name)

    rivals = []
    has_any = has_word.clone()
    for other, has_other in rows_of.items():
        together_by_chance = has_word.float().mean() * has_other.sum()
        together = (has_word & has_other).sum()
        if together_by_chance >= 5 and together < together_by_chance / 20:
            rivals.append(other)
            has_any |= has_other
    they_fill_its_place = (~has_any).sum() <= (~has_word).sum() / 10
    return rivals if they_fill_its_place else []


def rate(outcomes: Sequence[bool]) -> dict[str, Any]:
    """{"rows", "rate", "low", "high"}: the share of true outcomes, with its 95% interval."""
    return rate_of(outcomes)


def neutral_word(kind: str, train: Pairs) -> str:
    """Of the 100 commonest words that most rows lack, the one that says least of any label."""
    train = sample(train, 20_000, 0)
    texts = train.text_b if kind == "word-b" and train.text_b else train.text_a
    bags = [dict.fromkeys(words(text)) for text in texts]
    rows_with = Counter(word for bag in bags for word in bag)
    common = [word for word, rows in rows_with.most_common() if rows <= len(train) / 2][:100]

    labels = label_ids(train, sorted(set(train.labels))).numpy()
    of_label = np.bincount(labels)
    effects = {}
    for word in common:
        if len(word.encode()) <= 2:  # perhaps only the end of "it's" or "we'll"
            continue
        has_word = np.array([word in bag for bag in bags])
        hits = np.bincount(labels[has_word], minlength=len(of_label))
        z = np.abs(z_score(hits, rows_with[word], of_label, len(train))).max()
        if z < 2:
            effects[word] = z**2 / rows_with[word]
    # Where every common word is a cue, we take one that the data need not have.
    return f"{kind}:{min(effects, key=lambda word: effects[word], default='thing')}"
