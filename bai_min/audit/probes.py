"""The model half: is it right only where a shortcut is, and does do(word) change its answer?"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ..data import Pairs, label_ids
from ..run.splits import sample
from ..shortcuts import named
from ..shortcuts.overlap import words
from ..shortcuts.word_counts import z_score
from .findings import Finding, text_points

Answer = Callable[[Pairs], list[str]]  # a model: from rows to the names of their classes


def probe(
    answer: Answer,
    found: list[Finding],
    train: Pairs,
    dev: Pairs,
    classes: Sequence[str],
    most: int = 100,
) -> Iterator[dict[str, Any]]:
    """Each finding's "model" entry. A figure takes `most` rows of dev, or all that qualify."""
    order = torch.randperm(len(dev), generator=torch.Generator().manual_seed(0))
    labels = label_ids(dev, classes)
    known: dict[tuple[str, str], str] = {}

    def some(wanted: Tensor) -> Pairs:  # always in one order, so that the samples share their rows
        return dev.take(order[wanted[order]][:most].tolist())

    def said(pairs: Pairs) -> list[str]:
        texts = [(a, b) for a, b, _ in pairs.rows()]
        if new := [i for i, text in enumerate(texts) if text not in known]:
            known.update(zip([texts[i] for i in new], answer(pairs.take(new)), strict=True))
        return [known[text] for text in texts]

    def accuracy(pairs: Pairs) -> dict[str, Any]:
        return rate(list(map(str.__eq__, said(pairs), pairs.labels)))

    def flipped(before: Pairs, *settings: tuple[str, bool]) -> dict[str, Any]:
        after = before
        for name, present in settings:
            after = named.set_word(name, after, [present] * len(after), like=dev)
        return rate(list(map(str.__ne__, said(before), said(after))))

    def flips(name: str, rivals: list[str]) -> dict[str, Any]:
        has = named.strata(name, dev) == 1
        insert = flipped(some(~has), *((rival, False) for rival in rivals), (name, True))
        return {
            "insert": insert | {"replaces": rivals},
            "delete": flipped(some(has), (name, False)),
        }

    neutral: dict[str, dict[str, Any]] = {}
    for finding in found:
        name, points = finding.figures["name"], finding.points
        points = text_points(name, train, dev, classes) if points is None else points
        right, wrong = some(points == labels), some((points != labels) & (points >= 0))
        entry: dict[str, Any] = {"points_right": accuracy(right), "points_wrong": accuracy(wrong)}
        shown = {"accuracy": entry["points_right"]["low"] > entry["points_wrong"]["high"]}
        if named.word_of(name):
            if (kind := name.partition(":")[0]) not in neutral:
                control = neutral_word(kind, train)
                neutral[kind] = {"name": control} | flips(control, [])
            entry |= flips(name, _rivals(name, found)) | {"neutral": neutral[kind]}
            acts = ("insert", "delete")
            shown["flips"] = any(entry[act]["low"] > neutral[kind][act]["high"] for act in acts)
        yield entry | {"taken_by": [test for test in shown if shown[test]]}


def _rivals(name: str, found: list[Finding]) -> list[str]:
    """The words that stand in this one's place wherever it is absent, as planted words do.

    They are values of one variable, so to set it to this word is to take them out.
    """
    has = {f.figures["name"]: f.points >= 0 for f in found if f.points is not None}
    own, kind = has[name], name.partition(":")[0] + ":"
    by_chance = {k: own.float().mean() * has[k].sum() for k in has if k.startswith(kind)}
    rivals = [k for k, rows in by_chance.items() if rows >= 5 and (has[k] & own).sum() < rows / 20]
    covered = torch.stack([own, *(has[k] for k in rivals)]).any(0)
    return rivals if (~covered).sum() <= (~own).sum() / 10 else []


def rate(outcomes: Sequence[bool]) -> dict[str, Any]:
    """A share with Wilson's 95% interval, which stays honest at 0 and at 1."""
    hits, rows, z = sum(outcomes), len(outcomes), 1.96
    centre = (hits + z**2 / 2) / (rows + z**2)
    half = z * math.sqrt(hits * (rows - hits) / max(rows, 1) + z**2 / 4) / (rows + z**2)
    ends = {"low": max(centre - half, 0), "high": min(centre + half, 1)}
    return {"rows": rows, "rate": hits / rows if rows else None} | ends


def neutral_word(kind: str, train: Pairs) -> str:
    """Of the 100 commonest words that most rows lack, the one that says least of any label."""
    train = sample(train, 20_000, 0)
    bags = [dict.fromkeys(words(b if kind == "word-b" else a)) for a, b, _ in train.rows()]
    rows, of_label = Counter(word for bag in bags for word in bag), Counter(train.labels)
    hits = Counter((word, y) for bag, y in zip(bags, train.labels, strict=True) for word in bag)

    def z(word: str) -> float:
        return max(
            abs(z_score(hits[word, y], rows[word], n, len(bags))) for y, n in of_label.items()
        )

    common = [word for word, n in rows.most_common() if n <= len(train) / 2][:100]
    whole = [word for word in common if len(word.encode()) > 2]  # not the ends of "it's", "we'll"
    quiet = [word for word in whole if z(word) < 2]  # none, where every word is a cue
    return f"{kind}:{min(quiet, key=lambda word: z(word) ** 2 / rows[word], default='thing')}"
