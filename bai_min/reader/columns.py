"""Which of a file's columns hold the texts, the label and the rest."""

import re
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path

from ..data import InputError
from ..output.messages import note, warn
from .options import FileOptions

# The usual names, as column_key spells them.
_PAIRS = [
    ("claim", "evidence"),
    ("claim", "evidencesentence"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("text", "textpair"),
    ("text", "hypothesis"),
    *[(stem + "1", stem + "2") for stem in ("sentence", "question", "text", "sent", "s", "q")],
    *[(stem + "a", stem + "b") for stem in ("sentence", "text")],
    ("1string", "2string"),  # MRPC's, whose label is its "quality"
]
_LAST_PAIRS = [("context", "hypothesis")]  # ANLI's. Beside another pair, a context is no text.
_SINGLES = ["text", "sentence", "texta", "review", "comment", "tweet", "content", "document"]
_TEXTS = {*chain(*_PAIRS), *_SINGLES}
_SURE_LABELS = ["label", "goldlabel", "labels", "isduplicate"]
_LABELS = [*_SURE_LABELS, "class", "target", "sentiment", "gold"]
_RIVALS = {"stance", "polarity", "category", "verdict", "emotion", "intent", "rating", "y"}
EXTRA = {
    "id": ["pairid", "id", "uid", "guid", "idx", "index"],
    "genre": ["genre"],
    "heuristic": ["heuristic"],
    "subcase": ["subcase"],
    "split": ["split", "datasplit", "set", "subset", "partition"],
}


def column_key(name: str) -> str:
    """What the spellings of one column's name share: " Gold Label" and "gold_label"."""
    return re.sub(r"[\W_]", "", name.casefold()) or name.strip()


def listed(names: Iterable[str]) -> str:
    shown = [repr(name[:40]) for name in islice(names, 21)]
    return ", ".join(shown[:20] + ["..."] * (len(shown) > 20)) or "missing"


def named_columns(options: FileOptions) -> dict[str, str]:
    """Role -> the key of the column that an option names for it."""
    roles = ("text_a", "text_b", "label", "group")
    named = {role: column_key(getattr(options, role) or "") for role in roles}
    return {role: key for role, key in named.items() if key and (role, key) != ("text_b", "none")}


def expected_columns(options: FileOptions) -> set[str]:
    """The keys that a header is known by, and that no row may stop short of."""
    named = named_columns(options)
    return {*_TEXTS, *_LABELS, *(key for role, key in named.items() if role != "group")}


def refuse(path: Path, header: list[str], problem: str) -> InputError:
    message = f"{path}: {problem}. Its columns are {listed(header)}."
    if len({*map(column_key, header)} & {*_TEXTS, *_LABELS}) < 2:
        message += (
            " If that is a row and not a header, give only --header NAME NAME ...: a name for each "
            "column in order, with text (or text_a and text_b) and label among them."
        )
    return InputError(message)


def choose_columns(
    path: Path, header: list[str], options: FileOptions, paired: bool, unlabelled: bool
) -> dict[str, list[str]]:
    """Role -> keys of its candidate columns. Several are fine for as long as they agree.

    An option applies if the file has its column. `paired` says that two texts are expected.
    """
    keys = {column_key(name) for name in header}
    named = {role: key for role, key in named_columns(options).items() if key in keys}
    if len({*named.values()}) < len(named):
        problem = "--text-a, --text-b, --label and --group must name different columns"
        raise refuse(path, header, problem)
    free = keys - {named.get("label"), named.get("group")}
    a, b = named.get("text_a", ""), named.get("text_b", "")
    single = column_key(options.text_b or "") == "none"

    pairs = _pairs(free, a, b)
    roles = {"text_a": [p for p, _ in pairs], "text_b": [q for _, q in pairs]}
    if single and pairs and options.text_a and not a:
        problem = f"which of its two texts is to be the single one? Call it {options.text_a!r}"
        raise refuse(path, header, problem)
    if single or not pairs:
        found = [a] if a else roles["text_a"] or [key for key in _SINGLES if key in free]
        if not found or b:
            remedy = "Name their columns with --text-a NAME and, for pairs, --text-b NAME"
            raise refuse(path, header, f"found no texts. {remedy}")
        if not single and (paired or (free & _TEXTS) - {*found, *_SINGLES}):
            remedy = "Give --text-b NAME for pairs, or --text-b none"
            raise refuse(path, header, f"found one text only. {remedy}")
        roles = {"text_a": found}

    usual = _LABELS if "1string" not in keys or keys & {*_LABELS} else ["quality"]
    roles["label"] = [key for key in usual if key in free - {a, b}]
    roles |= {role: [named[role]] for role in ("label", "group") if role in named}
    if not roles["label"] and not unlabelled:
        remedy = "Name their column with --label NAME, or use a labelled file"
        raise refuse(path, header, f"found no labels. {remedy}")
    for role, usual in EXTRA.items():
        if found := [key for key in usual if key in keys]:
            roles[role] = found[:1]

    unused = [name for name in header if name and column_key(name) not in chain(*roles.values())]
    if "text_b" not in roles and unused and not single:
        note(f"{path}: read as single texts, without {listed(unused)}. For pairs, give --text-b.")
    rivals = [name for name in unused if column_key(name) in _RIVALS]
    if rivals and roles["label"] and "label" not in named and not free & {*_SURE_LABELS}:
        warn(f"{path}: {listed(rivals)} could be the label too. Choose with --label NAME.")
    return roles


def _pairs(free: set[str], a: str, b: str) -> list[tuple[str, str]]:
    """The candidate pairs among the `free` columns. `a` and `b` are those named, or ""."""
    for usual in (_PAIRS, _LAST_PAIRS):
        if pairs := [(p, q) for p, q in usual if {p, q} <= free and a in ("", p) and b in ("", q)]:
            # FEVER Symmetric repeats its claim and evidence, swapped, as sentence1 and 2.
            return [(p, q) for p, q in pairs if (pairs[0][0], p) != ("claim", "sentence1")]
    firsts = [a] if a else [key for key in _SINGLES if key in free - {b}]
    return [(first, b) for first in firsts if b]
