"""Which of a table's columns hold the texts, the label and the rest.

A column's role is what it is used for: "text_a", "text_b", "label", "group" or one of EXTRA.
Its key is its name without case, spaces or punctuation.
"""

import re
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path

from ..data import InputError
from ..output.messages import note, warn
from .options import FileOptions

_MAIN_ROLES = ("text_a", "text_b", "label", "group")  # those that an option can name

# The usual names, as keys.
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
_FALLBACK_PAIRS = [("context", "hypothesis")]  # ANLI's, tried only if no pair above is present
_SINGLES = ["text", "sentence", "texta", "review", "comment", "tweet", "content", "document"]
_TEXTS = {*chain(*_PAIRS), *_SINGLES}
_SURE_LABELS = ["label", "goldlabel", "labels", "isduplicate"]
_LABELS = [*_SURE_LABELS, "class", "target", "sentiment", "gold"]
# Never taken for the label, but a reason to doubt a "class" or a "target".
_MAYBE_LABELS = {"stance", "polarity", "category", "verdict", "emotion", "intent", "rating", "y"}
EXTRA = {
    "id": ["pairid", "id", "uid", "guid", "idx", "index"],
    "genre": ["genre"],
    "heuristic": ["heuristic"],
    "subcase": ["subcase"],
    "split": ["split", "datasplit", "set", "subset", "partition"],
}


class _Unclear(Exception):
    """The columns cannot be chosen. `choose_columns` adds the file's name and its columns."""


def column_key(name: str) -> str:
    """What the spellings of one column's name share: " Gold Label" and "gold_label"."""
    return re.sub(r"[\W_]", "", name.casefold()) or name.strip()


def listed(names: Iterable[str]) -> str:
    """The first 20 names in quotes, for a message."""
    shown = [repr(name[:40]) for name in islice(names, 21)]
    if len(shown) > 20:
        shown[20] = "..."
    return ", ".join(shown) or "missing"


def named_columns(options: FileOptions) -> dict[str, str]:
    """Role -> the key of the column that an option names for it."""
    named = {role: column_key(getattr(options, role) or "") for role in _MAIN_ROLES}
    if _wants_single_texts(options):
        del named["text_b"]
    return {role: key for role, key in named.items() if key}


def expected_columns(options: FileOptions) -> set[str]:
    """The keys of the columns that matter.

    We recognise a header line by them. A row with too few fields is refused if it lacks one.
    """
    named = [key for role, key in named_columns(options).items() if role != "group"]
    return {*_TEXTS, *_LABELS, *named}


def refuse(
    path: Path | str, header: list[str], problem: str, hint: str | None = None
) -> InputError:
    """The error for a problem with the columns. The default `hint` is about a missing header."""
    usual_names = {column_key(name) for name in header} & {*_TEXTS, *_LABELS}
    if hint is None and len(usual_names) < 2:  # then the first line may be data
        hint = (
            "If that is a row and not a header, give only --header NAME NAME ...: a name for each "
            "column in order, with text (or text_a and text_b) and label among them."
        )
    message = f"{path}: {problem}. Its columns are {listed(header)}."
    return InputError(f"{message} {hint}" if hint else message)


def choose_columns(
    path: Path | str,
    header: list[str],
    options: FileOptions,
    paired: bool,
    unlabelled: bool,
    hint: str | None = None,
) -> dict[str, list[str]]:
    """Role -> keys of its candidate columns.

    A role may have several, such as "label" and "gold_label". The caller accepts that if they hold
    the same value in every row.

    An option applies if the file has its column. `paired` says that two texts are expected, and
    `unlabelled` that a label is not needed. `hint` is for `refuse`.
    """
    keys = {column_key(name) for name in header}
    named = {role: key for role, key in named_columns(options).items() if key in keys}
    try:
        if len(set(named.values())) < len(named):
            raise _Unclear("--text-a, --text-b, --label and --group must name different columns")
        roles = _text_columns(keys, named, options, paired)
        roles["label"] = _label_columns(keys, named)
        if not roles["label"] and not unlabelled:
            raise _Unclear("found no labels. Name their column with --label NAME, or add one")
    except _Unclear as problem:
        raise refuse(path, header, str(problem), hint) from None

    if "group" in named:
        roles["group"] = [named["group"]]
    for role, usual in EXTRA.items():
        found = [key for key in usual if key in keys]
        if found:
            roles[role] = [found[0]]
    _mention_unused(path, header, roles, named, options)
    return roles


def _flag(role: str) -> str:
    return "--" + role.replace("_", "-")


def _wants_single_texts(options: FileOptions) -> bool:
    return column_key(options.text_b or "") == "none"


def _text_columns(
    keys: set[str], named: dict[str, str], options: FileOptions, paired: bool
) -> dict[str, list[str]]:
    """The candidates for "text_a" and, for pairs, "text_b"."""
    free = keys - {named.get("label"), named.get("group")}
    first = named.get("text_a")
    second = named.get("text_b")
    single = _wants_single_texts(options)

    pairs = _pair_columns(free, first, second)
    if pairs and not single:
        return {"text_a": [a for a, _ in pairs], "text_b": [b for _, b in pairs]}
    if second:
        raise _Unclear("found no first text. Name its column with --text-a NAME")

    if first:
        found = [first]
    elif pairs and options.text_a:
        # The options ask for single texts, but --text-a names a column of another of the files.
        raise _Unclear(
            f"which of its two texts is to be the single one? Call it {options.text_a!r}"
        )
    elif pairs:
        found = [a for a, _ in pairs]
    else:
        found = [key for key in _SINGLES if key in free]

    halves_of_pairs = (free & _TEXTS) - {*found, *_SINGLES}
    if not found:
        problem = (
            "found only half of a usual pair of texts" if halves_of_pairs else "found no texts"
        )
        remedy = "Name their columns with --text-a NAME and, for pairs, --text-b NAME"
        raise _Unclear(f"{problem}. {remedy}")
    if not single and (paired or halves_of_pairs):
        raise _Unclear("found one text only. Give --text-b NAME for pairs, or --text-b none")
    return {"text_a": found}


def _pair_columns(free: set[str], first: str | None, second: str | None) -> list[tuple[str, str]]:
    """The candidate pairs among the `free` columns. Options may have named `first` or `second`."""
    for usual in (_PAIRS, _FALLBACK_PAIRS):
        present = [(a, b) for a, b in usual if a in free and b in free]
        pairs = [(a, b) for a, b in present if first in (None, a) and second in (None, b)]
        if pairs and pairs[0][0] == "claim":
            # FEVER Symmetric repeats its claim and evidence, swapped, as sentence1 and sentence2.
            # We ignore those two.
            return [(a, b) for a, b in pairs if a != "sentence1"]
        if pairs:
            return pairs

    if not second:
        return []
    if first:
        return [(first, second)]
    # Only the second text was named, so the first is whichever other column has a text's name.
    others = free - {second}
    firsts = [key for key in _SINGLES if key in others] or sorted(others & _TEXTS)
    return [(key, second) for key in firsts]


def _label_columns(keys: set[str], named: dict[str, str]) -> list[str]:
    if "label" in named:
        return [named["label"]]
    is_mrpc = "1string" in keys and keys.isdisjoint(_LABELS)
    usual = ["quality"] if is_mrpc else _LABELS
    return [key for key in usual if key in keys and key not in named.values()]


def _mention_unused(
    path: Path | str,
    header: list[str],
    roles: dict[str, list[str]],
    named: dict[str, str],
    options: FileOptions,
) -> None:
    """Point out a column that was passed over, and could be the second text or the label."""
    used = set(chain(*roles.values()))
    unused = [name for name in header if name and column_key(name) not in used]
    if unused and "text_b" not in roles and not _wants_single_texts(options):
        note(f"{path}: read as single texts, without {listed(unused)}. For pairs, give --text-b.")

    is_guess = roles["label"] and "label" not in named and roles["label"][0] not in _SURE_LABELS
    rivals = [name for name in unused if column_key(name) in _MAYBE_LABELS]
    if is_guess and rivals:
        warn(f"{path}: {listed(rivals)} could be the label too. Choose with --label NAME.")
