"""Whether a model got better: one sentence of advice, and the figures behind it.

It takes three steps, each in a file of its own:

    _evidence.py   measures each change and its interval, with the formulas of _intervals.py
    _rule.py       decides what to advise
    _wording.py    says it

docs/verdict.md explains the rule, and shows by simulation how often it is wrong.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..data import Pairs
from ._copies import _copy_keys, _found_among
from ._evidence import _ERROR, _gather, _numbered
from ._evidence import Answers as Answers
from ._intervals import Change as Change
from ._intervals import _count, _worst_change
from ._rule import _decide
from ._wording import _text, _warnings


def verdict(
    models: Mapping[str, Answers], splits: Mapping[str, Pairs], old: str = "naive"
) -> dict[str, Any]:
    """Judge the last of the models: {"text", "warnings", "changes"}.

    `models` holds each model's answers, as in {"naive": {"dev": [...]}, "bai": {"dev": [...]}}.

    Its rivals are the others: the one named `old`, and perhaps "moved threshold", which is the old
    model shifted to answer each class as often as the last one does. If that does as well, the new
    model has only changed how often it gives each answer. If there are no others, the rival is
    "majority", which always answers a split's commonest class.

    If `splits` has one called "train", copies of its rows count as no gain.
    """
    *_, new = models
    seen = {}
    if "train" in splits:
        training_keys = _copy_keys(splits["train"])
        for name in models[new]:
            seen[name] = _found_among(splits[name], training_keys)
    return _verdict(models, splits, old, seen)


def _verdict(
    models: Mapping[str, Answers],
    splits: Mapping[str, Pairs],
    old: str,
    seen: Mapping[str, Sequence[bool]],
    metrics: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """`seen` marks each split's rows that a model trained on.

    `metrics` is the metrics.json of the run that is judged. If that run removed a shortcut, it says
    how much the model relied on the shortcut before and after.
    """
    metrics = metrics or {}
    removed = metrics.get("removed", {})
    ranking = metrics.get("ranking", {})  # the AUC on rows with the removed words
    repair = bool(metrics.get("config", {}).get("repair"))  # if so, the old model was given to us

    evidence = _gather(models, splits, old, seen, removed, ranking)
    decision = _decide(evidence)

    by_rival: dict[str, dict[str, Any]] = {}
    for measure in evidence.measures:
        for rival, change in measure.changes.items():
            by_rival.setdefault(rival, {})[measure.name] = vars(change)
    return {
        "text": _text(evidence, decision, repair),
        "warnings": _warnings(evidence, repair),
        "changes": by_rival,
    }


def as_text(judged: Mapping[str, Any]) -> str:
    """A verdict with its warnings, as the commands print it."""
    warnings = "\n".join(f"warning: {text}" for text in judged["warnings"])
    return f"{judged['text']}\n\n{warnings}" if warnings else judged["text"]


def paired_change(new: Sequence[bool], old: Sequence[bool], cells: Sequence[Any] = ()) -> Change:
    """The change of accuracy, from whether each model is right on each row.

    `cells` may give each row a name, such as its group and label. Rows with the same name are a
    cell, and the change is then that of the lowest accuracy of any cell.
    """
    numbers = _numbered(cells) if len(cells) else np.zeros(len(new), int)
    counts = _count(np.array(new, bool), np.array(old, bool), numbers, np.ones(len(new)))
    return _worst_change(counts, _ERROR)


def changes(new: Answers, old: Answers, splits: Mapping[str, Pairs]) -> dict[str, Change]:
    """The change of accuracy from `old` to `new` on each split.

    Where they apply, it also has that of a split's worst group, and of its mean over the classes.
    """
    evidence = _gather({"old": old, "new": new}, splits, "old", {}, {}, {})
    return {measure.name: measure.changes["old"] for measure in evidence.measures}
