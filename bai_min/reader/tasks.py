"""The real tasks, and the one rule for whether two label names mean the same."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

HANS = ("entailment", "non-entailment")  # its labels
UNOFFICIAL_PAWS = "f65890ccffd7a6432520c009dd3e5c03a96205c80a8f89b04bb58f44c1f35c8f"  # SHA-256


@dataclass(frozen=True)
class Task:
    """A published data set. download.py says where its files come from."""

    name: str
    labels: tuple[str, ...]
    splits: tuple[str, ...]  # training, development, out of distribution
    optional: tuple[str, ...] = ()  # further test splits, which are skipped if they are absent
    numbered: bool = True  # whether the publishers' integer labels count through `labels`
    texts: tuple[str, str] = ("premise", "hypothesis")

    @property
    def numbers(self) -> dict[str, str]:
        return {str(n): name for n, name in enumerate(self.labels)} if self.numbered else {}

    def owns(self, path: str) -> bool:
        """Whether a file lies where the task's own do, as mnli/train.jsonl."""
        split = Path(path).name.lower().split(".")[0]
        return Path(path).parent.name == self.name and split in (*self.splits, *self.optional)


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
        texts=("claim", "evidence"),
    ),
    "qqp": Task(
        "qqp",
        labels=("not_duplicate", "duplicate"),
        splits=("train", "dev", "paws"),
        optional=("paws_wiki",),
        texts=("question1", "question2"),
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
_USUAL_NAME = {word: name for name, words in _SYNONYMS.items() for word in (name, *words)}
_INITIALS = {"e": "entailment", "n": "neutral", "c": "contradiction"}  # ANLI's

_DECIMAL = re.compile(r"[+-]?[0-9]+(\.[0-9]+|(\.[0-9]+)?e[+-][0-9]+)|\+[0-9]+")  # 1.0, 1e+00 or +1
# Only between words, so that the grades "A" and "A-" stay apart.
_SEPARATOR = re.compile(r"(?<=[^\s_-])[\s_-]+(?=[^\s_-])")


@lru_cache(4096)
def label_key(name: str) -> str:
    """What the spellings of one label share: "Not_Sure " and "not sure", or "1.0" and "1"."""
    name = unicodedata.normalize("NFKC", name).casefold()
    name = name.replace("\N{MINUS SIGN}", "-")
    name = "".join(c for c in name if unicodedata.category(c) != "Cf")  # Cf are invisible
    name = re.sub(r"(?<=\w)\.$", "", name.strip())  # a final period
    if _DECIMAL.fullmatch(name):
        return str(float(name)).removesuffix(".0")
    return _SEPARATOR.sub(" ", name)


def _meaning(name: str) -> str:
    """What synonyms share: "NEI" and "not enough info", or "non-paraphrase" and "not_duplicate"."""
    key = label_key(name)
    if key in _USUAL_NAME:
        return _USUAL_NAME[key]
    if key.startswith(("non", "not")):
        rest = key[3:].lstrip()
        if key[3:].startswith(" ") or rest in _USUAL_NAME:  # which leaves out "none" and "note"
            return f"not {_USUAL_NAME.get(rest, rest)}"
    return key


def match_label(name: str, known: Sequence[str]) -> str | None:
    """The one of `known` that `name` spells or is a synonym of. A number never matches a word."""
    if name in known:
        return name
    for simplify in (label_key, _meaning):
        key = simplify(name)
        matches = [other for other in known if simplify(other) == key]
        if matches:
            return matches[0] if len(matches) == 1 else None
    return None


def class_of(name: str, classes: Sequence[str]) -> str | None:
    """The class that `name` spells. As in HANS, "non-" and a class will do too."""
    found = match_label(name, classes) or match_label(name, [f"non-{c}" for c in classes])
    if not found and match_label("entailment", classes):
        return match_label(_INITIALS.get(label_key(name), name), classes)
    return found
