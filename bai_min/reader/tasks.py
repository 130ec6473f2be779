"""The real tasks, and the one rule for whether two label names mean the same."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    name: str
    labels: tuple[str, ...]
    splits: tuple[str, ...]  # training, development, out of distribution
    optional: tuple[str, ...] = ()
    numbered: bool = True  # whether the publishers' integer labels count through `labels`


TASKS = {
    "mnli": Task(
        "mnli",
        labels=("entailment", "neutral", "contradiction"),
        splits=("train", "dev", "hans"),
        optional=("dev_mismatched",),
    ),
    "fever": Task(
        "fever",
        labels=("SUPPORTS", "REFUTES", "NOT ENOUGH INFO"),
        splits=("train", "dev", "symmetric"),
        optional=("symmetric_v1",),
        numbered=False,
    ),
    "qqp": Task(
        "qqp",
        labels=("not_duplicate", "duplicate"),
        splits=("train", "dev", "paws"),
        optional=("paws_wiki",),
    ),
}

_SYNONYMS = {
    "entailment": ("entail", "entails", "entailed"),
    "contradiction": ("contradict", "contradicts", "contradictory"),
    "supports": ("support", "supported"),
    "refutes": ("refute", "refuted"),
    "not enough info": ("nei", "notenoughinfo", "not enough information"),
    "duplicate": ("duplicates", "duplicated", "is duplicate", "paraphrase", "equivalent"),
}
_MEANING = {word: name for name, words in _SYNONYMS.items() for word in (name, *words)}


def label_key(name: str) -> str:
    """What the spellings of one label share: "Not_Sure " and "not sure", or "1.0" and "1"."""
    name = unicodedata.normalize("NFKC", name).casefold().replace("\u2212", "-")
    name = "".join(c for c in name if unicodedata.category(c) != "Cf").strip()  # the invisible
    name = re.sub(r"(?<=\w)\.$", "", name)
    if number := re.fullmatch(r"\+?(-?[0-9]+)(\.0+|,00?)?", name):
        return number[1]
    if re.fullmatch(r"[+-]?[0-9](\.[0-9]+)?e\+?[0-9]{1,2}", name) and float(name).is_integer():
        return str(int(float(name)))  # as numpy.savetxt writes it
    # Only between words, so that the grades "A" and "A-" stay apart.
    return re.sub(r"(?<=[^\s_-])[\s_-]+(?=[^\s_-])", " ", name)


def _meaning(name: str) -> str:
    key = re.sub(r"^(-?[0-9]*\.[0-9]*?)0+$", r"\1", label_key(name))  # 0.50 is 0.5
    rest = key[3:].lstrip()
    if key not in _MEANING and key[:3] in ("non", "not") and (key[3:4] == " " or rest in _MEANING):
        return f"not {_MEANING.get(rest, rest)}"
    return _MEANING.get(key, key)


def match_label(name: str, known: Sequence[str]) -> str | None:
    """The one of `known` that `name` spells or is a synonym of. A number never matches a word."""
    if name in known:
        return name
    for simplify in (label_key, _meaning):
        key = simplify(name)
        if matches := [other for other in known if simplify(other) == key]:
            return matches[0] if len(matches) == 1 else None
    return None
