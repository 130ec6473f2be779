"""The data half: what goes with the label, how strongly, and whether that holds on dev."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..data import Pairs, label_ids
from ..run.splits import sample
from ..shortcuts import named
from ..shortcuts.word_counts import find_words, odds_ratio, strength

MOST_ROWS = 80_000  # for all but words. A share of 1% of the entropy shows in far fewer.


@dataclass
class Finding:
    figures: dict[str, Any]  # its entry in the JSON
    points: Tensor | None  # (dev rows,): the class that it points to, or −1. See `text_points`.
    examples: Pairs  # training rows


def find_shortcuts(
    train: Pairs, dev: Pairs, classes: Sequence[str], top: int = 10
) -> tuple[list[Finding], dict[str, float]]:
    """The findings, strongest first; and {name: share explained} of those that fell short."""
    labels, found = label_ids(train, classes), []
    for word in find_words(train, labels.numpy(), top):
        has = torch.zeros(len(train)).long().index_fill(0, torch.tensor(word.rows).long(), 1)
        counts = _counts(has, labels, 2, len(classes))
        share, _ = named.explained((counts / counts.sum(1, keepdim=True)).log()[has], labels)
        points = torch.where(named.strata(word.name, dev) == 1, word.label, -1)
        figures = _figures(word.name, ["without it", "with it"], counts, (1, word.label), classes)
        figures |= {"explained": share, "z": word.z, "also": word.also}
        figures["held_out"] = _held_out(points >= 0, figures["label"], dev)
        found.append(Finding(figures, points, _examples(train, has == 1, labels == word.label)))

    train, short, others = sample(train, MOST_ROWS, 0), {}, []
    labels = label_ids(train, classes)
    names = [*named.OF_PAIRS] if train.text_b else ["length"]
    for name in names + ["group"] * ("group" in train.extra):
        log_p = named.propensity([name], train, labels, len(classes))
        if named.is_found(log_p, labels):
            others.append(_of_whole_rows(name, log_p, train, dev, classes))
        else:
            short[name] = named.explained(log_p, labels)[0]

    # A text alone includes its words, and would always beat them. So these go after every word
    # that explains a tenth as much as they do.
    n_words = len(found)
    for other in sorted(others, key=lambda f: f.figures["explained"]):
        least = other.figures["explained"] / 10
        rivals = [i for i, f in enumerate(found[:n_words]) if f.figures["explained"] >= least]
        found.insert(n_words := max(rivals, default=-1) + 1, other)
    return found, short


def _of_whole_rows(
    name: str, log_p: Tensor, train: Pairs, dev: Pairs, classes: Sequence[str]
) -> Finding:
    """Any shortcut but a word. Its figures are those of its strongest stratum and label."""
    labels, k = label_ids(train, classes), len(classes)
    if name in named.STRATA:
        stratum, titles = named.strata(name, train), _titles(name, train)
    else:
        stratum, titles = _raised(log_p, labels), [f"suggests {label}" for label in classes]
    counts = _counts(stratum, labels, len(titles), k)
    rows = counts.sum(1, keepdim=True)
    strong = torch.tensor(strength(counts.numpy(), rows.numpy(), counts.sum(0).numpy(), len(train)))
    exception = (counts > 0) & (2 * rows <= len(train))  # not the rule that most rows follow
    where, label = divmod(int(strong.where(exception, -torch.inf).argmax()), k)
    figures = _figures(name, titles, counts, (where, label), classes)
    figures["explained"], figures["z"] = named.explained(log_p, labels)
    figures["also"], points = [], None
    if name in named.STRATA:
        on_dev = torch.full([len(dev)], len(titles))  # like a group that train lacks
        if name != "group" or "group" in dev.extra:
            on_dev = named.strata(name, dev, train)
        figures["held_out"] = _held_out(on_dev == where, classes[label], dev)
        towards = torch.where(rows[:, 0] > 0, _raised(counts.log(), labels), -1)
        points = torch.cat([towards, torch.tensor([-1])])[on_dev]
    else:  # each row was held out of the model that judged it
        figures["held_out"] = _held_out(stratum == where, classes[label], train)
    return Finding(figures, points, _examples(train, stratum == where, labels == label))


def text_points(name: str, train: Pairs, dev: Pairs, classes: Sequence[str]) -> Tensor:
    """A text's `points`. They take another fit, so only the model half asks for them."""
    train = sample(train, MOST_ROWS, 0)
    text_b = (train.text_b or []) + (dev.text_b or [])
    both = Pairs(train.text_a + dev.text_a, text_b, train.labels + dev.labels)
    labels = label_ids(both, classes)
    return _raised(named.propensity([name], both, labels, len(classes)), labels)[len(train) :]


def _raised(log_p: Tensor, labels: Tensor) -> Tensor:
    """The class whose chance rises most above its prior, among those that occur."""
    rows = labels.bincount(minlength=log_p.shape[1])
    return (log_p - rows.log()).where(rows > 0, -torch.inf).argmax(1)


def _titles(name: str, train: Pairs) -> list[str]:
    """What `named.strata` numbers."""
    if name == "group":
        return sorted(set(train.extra["group"]))
    if name == "overlap":
        return [*(f"{low}% to {low + 19}%" for low in range(0, 100, 20)), "100%"]
    return ["shortest", "short", "middling", "long", "longest"]


def _counts(stratum: Tensor, labels: Tensor, strata: int, classes: int) -> Tensor:
    return (stratum * classes + labels).bincount(minlength=strata * classes).view(strata, classes)


def _figures(
    name: str, titles: list[str], counts: Tensor, cell: tuple[int, int], classes: Sequence[str]
) -> dict[str, Any]:
    (where, label), total = cell, int(counts.sum())
    hits, rows, of_label = int(counts[cell]), int(counts[where].sum()), int(counts[:, label].sum())
    return {
        "name": name,
        "label": classes[label],
        "rows": rows,
        "where": titles[where],
        "share": hits / rows,
        "prior": of_label / total,
        "odds_ratio": odds_ratio(hits, rows, of_label, total),
        "strata": {
            title: dict(zip(classes, row, strict=True))
            for title, row in zip(titles, counts.tolist(), strict=True)
            if any(row)
        },
    }


def _held_out(inside: Tensor, label: str, pairs: Pairs) -> dict[str, Any]:
    labels = [pairs.labels[i] for i in inside.nonzero()[:, 0].tolist()]
    share = labels.count(label) / len(labels) if labels else None
    return {"rows": len(labels), "share": share, "prior": pairs.labels.count(label) / len(pairs)}


def _examples(train: Pairs, inside: Tensor, follows: Tensor) -> Pairs:
    """Two rows that follow the rule, and two that break it."""
    sides = [(inside & side).nonzero()[:, 0].tolist() for side in (follows, ~follows)]
    return train.take([i for rows in sides for i in rows[:: len(rows) // 2 + 1]])
