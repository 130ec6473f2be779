"""Which columns hold the texts, the label and the rest, and their cells as text.

A column's role is what it is used for: "text_a", "text_b", "label" or "group".
"""

import ast
import re
import warnings
from collections.abc import Mapping
from itertools import chain, filterfalse
from typing import Any

import pandas as pd

from ..data import InputError
from ..output.messages import flag
from .tables import MAX_BYTES, Table
from .tasks import Task, label_key
from .text import MAX_TEXT, column_key, listed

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
_SINGLES = ["text", "sentence", "texta", "review", "comment", "tweet", "content", "document"]
TEXTS = {*chain(*_PAIRS), *_SINGLES}
LABELS = "label goldlabel labels isduplicate class target sentiment gold stance".split()
IDS = ["pairid", "id", "uid", "guid", "idx", "index"]
EXTRA = {"id": IDS, "genre": ["genre"], "heuristic": ["heuristic"], "subcase": ["subcase"]}

_BYTES_LITERAL = re.compile(r"""\s*(b'(?:[^'\\\n]|\\.)*+'|b"(?:[^"\\\n]|\\.)*+")\s*""")
_SURROGATE = re.compile("[\ud800-\udfff]")


def choose_columns(
    table: Table, flags: Mapping[str, Any], task: Task | None, needs_label: bool
) -> dict[str, list[str]]:
    """Role -> the keys of its columns. A role may have several, which must then agree."""
    keys = set(table.keys)
    roles = ("text_a", "text_b", "label", "group")
    asked = {role: column_key(flags[role]) for role in roles if role in flags}
    if task:  # whatever a file calls its two texts, they answer to the task's names as well
        aliases = dict(zip(task.texts, chain(*_pairs(keys)[:1]), strict=False))
        asked |= {r: aliases[key] for r, key in asked.items() if key in aliases.keys() - keys}
    named = {role: key for role, key in asked.items() if key in keys}
    if len(set(named.values())) < len(named):
        raise column_error(table, f"{', '.join(map(flag, named))} must name different columns")

    free = keys - {named.get("label"), named.get("group")}
    if table.pairs is not None:
        free &= {"texta", "textb", "label", *named.values()}
    columns = _text_columns(table, free, asked, named)
    usual_labels = [key for key in LABELS if key in free - set(named.values())]
    if not usual_labels and {"1string", "quality"} <= keys:
        usual_labels = ["quality"]
    columns["label"] = [named["label"]] if "label" in named else usual_labels
    if needs_label and not columns["label"]:
        raise column_error(table, f"found no labels. Give {flag('label', 'NAME')}")
    if "group" in named:
        columns["group"] = [named["group"]]
    return columns


def _pairs(keys: set[str]) -> list[tuple[str, str]]:
    pairs = [(a, b) for a, b in _PAIRS if a in keys and b in keys]
    if not pairs and {"context", "hypothesis"} <= keys:  # ANLI's
        return [("context", "hypothesis")]
    # FEVER Symmetric repeats its claim and evidence, swapped, as sentence1 and sentence2.
    return [pair for pair in pairs if pair[0] == "claim"] or pairs


def _text_columns(
    table: Table, free: set[str], asked: dict[str, str], named: dict[str, str]
) -> dict[str, list[str]]:
    first, second = named.get("text_a"), named.get("text_b")
    is_single = asked.get("text_b") == "none"
    pairs = [(a, b) for a, b in _pairs(free) if first in (None, a) and second in (None, b)]
    singles = [key for key in _SINGLES if key in free and key != second]
    choose = f"Give {flag('text_a', 'NAME')} and {flag('text_b', 'NAME')}, or "
    choose += f"{flag('text_b', 'none')} for single texts"

    # Flags that pick or swap the texts of another table leave it open which to take here.
    is_unusual = is_single or asked.get("text_a") in {b for _, b in _PAIRS}
    if pairs and is_unusual and "text_a" in asked and not first:
        raise column_error(table, f"there is no column {asked['text_a']!r}. {choose}")
    firsts = [first] if first else [a for a, _ in pairs] or singles
    if second and not firsts:
        firsts = sorted(free & TEXTS - {second})
    if not firsts:
        raise column_error(table, f"found no texts. {choose}")
    if is_single:
        return {"text_a": firsts}
    if second or pairs:
        return {"text_a": firsts, "text_b": [second] if second else [b for _, b in pairs]}
    if free & TEXTS - {*firsts, *_SINGLES}:
        raise column_error(table, f"one text or two could be meant. {choose}")
    return {"text_a": firsts}


def column_error(table: Table, problem: str) -> InputError:
    message = f"{table.name}: {problem}. Its columns are {listed(table.frame.columns)}."
    if any(isinstance(value, Mapping) for value in table.frame.iloc[0]):
        message += " Fields within fields are not read: export a flat table."
    elif table.has_header_line and len({*TEXTS, *LABELS}.intersection(table.keys)) < 2:
        message += (
            f" If those are a row, name the columns, as in {flag('header', 'text', 'label')}."
        )
    return InputError(message)


def role_cells(table: Table, role: str) -> list[str]:
    """The cells of a role's columns. They must agree, wherever a row has more than one of them."""
    first, *others = [i for i, key in enumerate(table.keys) if key in table.roles[role]]
    texts = cells(table, first)
    is_absent = table.frame.iloc[:, first].isna().tolist() if others else []
    for other in others:
        is_there = table.frame.iloc[:, other].notna().tolist()
        for row, text in enumerate(cells(table, other)):
            if not is_there[row] or text == texts[row]:
                continue
            if is_absent[row] and not texts[row]:
                texts[row] = text
            elif role != "label" or label_key(text) != label_key(texts[row]):
                both = listed(table.frame.columns[[first, other]])
                remedy = f"Choose with {flag(role, 'NAME')}, or remove one"
                raise table.error(row, f"the columns {both} differ. {remedy}.")
    return texts


def extra_cells(table: Table) -> dict[str, list[str]]:
    """The optional columns of Pairs. An id or a genre is not worth a refusal."""
    extra = {}
    for role, usual in EXTRA.items():
        found = [table.keys.index(key) for key in usual if key in table.keys]
        if found:
            extra[role] = [cell.strip() for cell in cells(table, found[0], strict=False)]
    return extra


def cells(table: Table, position: int, strict: bool = True) -> list[str]:
    """A column as a CSV would spell it. Unless `strict`, any value will do."""
    name = table.frame.columns[position]
    texts = table.frame.iloc[:, position].tolist()
    is_evidence = strict and column_key(name) == "evidence"
    for row, value in enumerate(texts):
        try:
            if type(value) is not str:
                texts[row] = _evidence(table, value) if is_evidence else _as_text(value, strict)
        except (ValueError, RecursionError) as error:
            raise table.error(row, f"{name!r} cannot be read: {error}.") from None

    lengths = list(map(len, texts))
    if (strict and max(lengths, default=0) > MAX_TEXT) or sum(lengths) > MAX_BYTES:
        limits = f"{MAX_TEXT:,} characters a text, or 2 GB in all"
        row = lengths.index(max(lengths))
        raise table.error(row, f"{name!r} is past the limit of {limits}. Shorten it.")
    try:
        "".join(filterfalse(str.isascii, texts)).encode()
    except UnicodeEncodeError:  # half of an emoji, which JSON can hold, would stop a tokenizer
        return [_SURROGATE.sub("\ufffd", text) for text in texts]
    return texts


def _as_text(value: Any, strict: bool) -> str:
    if hasattr(value, "tolist"):  # a number or an array of numpy's or torch's
        value = value.tolist()
    if isinstance(value, list | tuple | set) and len(value) <= 1:
        value = next(iter(value), None)  # annotation tools write ["good"], as there may be several
    if isinstance(value, list | tuple | set | Mapping):
        if strict:
            raise ValueError("it holds several values or nested fields. Give one value a cell")
        return str(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, bytes):
        return value.decode(errors="strict" if strict else "replace")
    return "" if pd.isna(value) else str(value)


def _evidence(table: Table, value: Any) -> str:
    """FEVER's evidence may be a list. Each item is a sentence, or [page, line, sentence]."""
    if not pd.api.types.is_list_like(value):
        return _as_text(value, strict=True)
    sentences = []
    for item in value:
        if pd.api.types.is_list_like(item) and len(item) > 2:
            item = list(item)[2]
            table.remark = (
                "laid out as copenlu/fever_gold_evidence, a substitute for the paper's FEVER files"
            )
        if not isinstance(item, str):
            raise ValueError(
                "it holds pointers into Wikipedia and no evidence text, as FEVER's raw files do. "
                f"Use a copy with the sentences, as {flag('task', 'fever')} does"
            )
        sentences.append(item)
    return " ".join(sentences)


def decode_literals(texts: list[str]) -> list[str]:
    """The texts within b'...'. The script that made PAWS-QQP wrote Python's repr of bytes."""
    matches = zip(texts, map(_BYTES_LITERAL.fullmatch, texts), strict=True)
    return [_decode_literal(match) if match else text for text, match in matches]


def _decode_literal(match: re.Match[str]) -> str:
    try:
        with warnings.catch_warnings(action="error"):
            return ast.literal_eval(match[1].encode().decode("ascii", "backslashreplace")).decode()
    except (SyntaxError, ValueError):
        return match[0]  # no repr after all
