"""The audit of a model: does it rely on what the data offers?

One test compares its accuracy where a shortcut points to the true label with that where the
shortcut misleads. The others change the text, and count the answers that change: that is do(X).
Any edit changes a few, so for a word the control is a neutral word.
"""

from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data import Pairs, label_ids
from ..output.messages import quiet
from ..run.classifier import Classifier
from ..run.options import Options
from ..run.splits import sample
from ..shortcuts import named
from ..shortcuts.interventions import count_failures, intervention_named, rate_of, run_trial
from ..shortcuts.overlap import words
from ..shortcuts.word_counts import z_score
from .findings import Counts, Finding, first_of_each


class _Remembering(Classifier):
    """A classifier that is asked about no text twice."""

    def __init__(self, model: Classifier, batch_size: int) -> None:
        super().__init__(**vars(model))
        self.batch_size = batch_size
        self.known: dict[tuple[str, str], Tensor] = {}

    def logits(self, pairs: Pairs, *_: Any) -> Tensor:  # type: ignore[override]
        texts = [(text_a, text_b) for text_a, text_b, _ in pairs.rows()]
        new_rows = [i for i, text in enumerate(texts) if text not in self.known]
        if new_rows:
            with quiet():
                logits = super().logits(pairs.take(new_rows), batch_size=self.batch_size)
            self.known.update(zip([texts[i] for i in new_rows], logits, strict=True))
        return torch.stack([self.known[text] for text in texts])


class Prober:
    """Tests one model on one finding after another. A rate takes `rows` rows, or all that fit."""

    def __init__(
        self, model: Classifier, counts: Counts, found: list[Finding], rows: int, options: Options
    ) -> None:
        self.model = _Remembering(model, 2 * options.batch_size)
        self.train, self.dev = counts.train, counts.dev
        self.found = found
        self.rows = rows
        self.seed = options.seed
        # Only a run of ours has held dev out. To any other model, the rest of the table is as new.
        is_one_table = self.dev.source == self.train.source and not options.max_eval
        self.may_use_train = is_one_table and not model.metrics
        self.controls: dict[str, dict[str, Any]] = {}  # by the kind of word, such as "word-b"

        # The tests share one random order of dev's rows. Copies are one piece of evidence.
        order = torch.randperm(len(self.dev), generator=torch.Generator().manual_seed(0))
        self.order = order[first_of_each([row[:2] for row in self.dev.take(order.tolist()).rows()])]

    def test(self, finding: Finding) -> dict[str, Any]:
        """A finding's entry "model". A test shows reliance when its two intervals do not meet."""
        name = finding.figures["name"]
        if name == "order" or name.startswith("words:"):
            return self._trial(name, finding.figures.get("terms"))

        is_right = finding.points == label_ids(self.dev, self.model.classes)
        right = self._accuracy(self._some(is_right))
        wrong = self._accuracy(self._some(~is_right & (finding.points >= 0)))
        entry: dict[str, Any] = {"points_right": right, "points_wrong": wrong}
        entry["taken_by"] = ["accuracy"] if right["low"] > wrong["high"] else []
        if named.word_of(name):
            control = self._control(name.partition(":")[0])
            entry |= self._flips(name, _rivals(name, self.found)) | {"neutral": control}
            if any(entry[edit]["low"] > control[edit]["high"] for edit in ("insert", "delete")):
                entry["taken_by"].append("flips")
        return entry

    def _trial(self, name: str, terms: list[str] | None) -> dict[str, Any]:
        pairs = self.dev
        if len(pairs) < self.rows and self.may_use_train:
            pairs = _joined(pairs, self.train)
        intervention = intervention_named(name, self.train, self.model.classes, terms)
        trial = run_trial(intervention, pairs, self.model, self.seed, self.rows)
        # A few answers lie so near the boundary that any term flips them. And the rule of `order`
        # makes some pairs wrongly, so that even a good model seems to miss many.
        test, tolerated = ("exchange", 0.5) if name == "order" else ("swap", 0.01)
        taken_by = [test] if trial.rate["low"] > tolerated else []
        return {test: trial.rate, "examples": trial.examples, "taken_by": taken_by}

    def _some(self, qualifies: Tensor) -> Pairs:
        return self.dev.take(self.order[qualifies[self.order]][: self.rows].tolist())

    def _accuracy(self, pairs: Pairs) -> dict[str, Any]:
        if len(pairs) == 0:
            return rate_of([])
        answers = self.model.logits(pairs).argmax(dim=1)
        return rate_of((answers == label_ids(pairs, self.model.classes)).tolist())

    def _set_word(self, name: str, pairs: Pairs, present: bool) -> Pairs:
        return named.set_word(name, pairs, [present] * len(pairs), like=self.dev)

    def _flips(self, name: str, rivals: list[str]) -> dict[str, Any]:
        """How many answers change when the word is put into rows, and when it is taken out."""
        has_word = named.strata(name, self.dev) == 1
        lacking, having = self._some(~has_word), self._some(has_word)
        inserted = lacking
        for rival in rivals:
            inserted = self._set_word(rival, inserted, present=False)
        inserted = self._set_word(name, inserted, present=True)
        deleted = self._set_word(name, having, present=False)
        both = count_failures(self.model, _joined(lacking, having), _joined(inserted, deleted))
        return {
            "insert": count_failures(self.model, lacking, inserted).rate | {"replaces": rivals},
            "delete": count_failures(self.model, having, deleted).rate,
            "examples": both.examples,
        }

    def _control(self, kind: str) -> dict[str, Any]:
        """The flips of a neutral word.

        "Enough" may go with no label, and yet change a text's meaning. So we try a few words on
        the model first, on training rows. On dev's own, the control would look better than it is.
        """
        if kind not in self.controls:
            pairs = sample(self.train, self.rows, 0)
            flips = {}
            for name in _unrelated_words(kind, self.train):
                changed = self._set_word(name, pairs, present=True)
                flips[name] = count_failures(self.model, pairs, changed).rate["rate"] or 0
                if flips[name] <= 0.02:  # any edit flips about that many
                    break
            name = min(flips, key=lambda name: flips[name])
            rates = self._flips(name, rivals=[])
            self.controls[kind] = {"name": name} | {k: rates[k] for k in ("insert", "delete")}
        return self.controls[kind]


def _joined(first: Pairs, second: Pairs) -> Pairs:
    text_b = (first.text_b or []) + (second.text_b or [])
    return Pairs(first.text_a + second.text_a, text_b or None, first.labels + second.labels)


def _rivals(name: str, found: list[Finding]) -> list[str]:
    """The words that stand in this one's place wherever it is absent, as planted words do.

    If every row has either "violin" or "tiger", the two are values of one variable. To set that
    variable to "violin", we must also take "tiger" out.
    """
    kind = name.partition(":")[0]
    rows_of = {finding.figures["name"]: finding.points >= 0 for finding in found}
    has_word = rows_of.pop(name)
    rivals = []
    has_any = has_word.clone()
    for other, has_other in rows_of.items():
        by_chance = has_word.float().mean() * has_other.sum()
        avoids_it = by_chance >= 5 and (has_word & has_other).sum() < by_chance / 20
        if other.startswith(f"{kind}:") and avoids_it:
            rivals.append(other)
            has_any |= has_other
    they_fill_its_place = (~has_any).sum() <= (~has_word).sum() / 10
    return rivals if they_fill_its_place else []


def _unrelated_words(kind: str, train: Pairs) -> list[str]:
    """Of the 100 commonest words that most rows lack, the five that say least of any label."""
    train = sample(train, 20_000, 0)
    texts = train.text_b if kind == "word-b" and train.text_b else train.text_a
    bags = [dict.fromkeys(words(text)) for text in texts]
    rows_with = Counter(word for bag in bags for word in bag)
    common = [word for word, rows in rows_with.most_common() if rows <= len(train) / 2][:100]

    labels = label_ids(train, sorted(set(train.labels))).numpy()
    of_label = np.bincount(labels)
    effects = {}
    for word in common:
        hits = np.bincount(labels[[word in bag for bag in bags]], minlength=len(of_label))
        z = np.abs(z_score(hits, rows_with[word], of_label, len(train))).max()
        if z < 2 and len(word.encode()) > 2:  # a shorter one may be the end of "it's" or "we'll"
            effects[word] = z**2 / rows_with[word]
    # Where every common word is a cue, we take one that the data need not have.
    least = sorted(effects, key=lambda word: effects[word])[:5] or ["thing"]
    return [f"{kind}:{word}" for word in least]
