"""Which columns hold the texts, the label and the rest, and which rows are wanted.

A column's role is what it is used for: "text_a", "text_b", "label" or "group". `Table.roles` has
the keys of each role's columns. A role may have several, which must then agree.
"""

import ast
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like

from ..data import InputError, Pairs
from ..output.messages import flag
from .tables import Table, open_table
from .tasks import Task, label_key
from .text import column_key, header_remedy, listed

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
_EXTRA = {"id": IDS, "genre": ["genre"], "heuristic": ["heuristic"], "subcase": ["subcase"]}
ROLES = ("text_a", "text_b", "label", "group")

# How the name of a split starts, or what an annotation tool writes when a label is reviewed.
_MARK = re.compile("$|train|dev|val|test|hold|eval|accept|approv|pending|reject|ignor|skip|discard")
_BYTES_LITERAL = re.compile(r"""\s*(b'(?:[^'\\\n]|\\.)*+'|b"(?:[^"\\\n]|\\.)*+")\s*""")
_SUBSTITUTE = "laid out as copenlu/fever_gold_evidence, a substitute for the paper's FEVER files"
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass
class Reading:
    """How a run's data was read. It is stored with the run, so that later tables agree with it."""

    classes: list[str] = field(default_factory=list)  # in the order of the model's outputs
    numbers: dict[str, str] = field(default_factory=dict)  # such as {"1": "awful", "2": "poor"}
    flags: dict[str, Any] = field(default_factory=dict)
    texts: list[str] = field(default_factory=list)  # the first table's columns of texts


def open_tables(
    sources: Mapping[str, Any],
    task: Task | None,
    known: Reading | None,
    given: dict[str, Any],
    to_answer: bool = False,
    every_column: bool = False,
) -> tuple[list[Table], Reading]:
    """The tables with their roles, and a Reading for `label_rows` to complete.

    A flag applies to the tables that it fits. One that is `given` now must fit some table, and one
    that is `known` from a run need not. Tables `to_answer` keep all their rows, and need no labels.
    """
    known = known or Reading()
    flags = plain_flags(known.flags | {"keep_split": None, "sheet": None}) | given
    asked = {role: column_key(flags[role]) for role in ROLES if role in flags}
    expected = {*TEXTS, *LABELS, *asked.values()} - {"none", asked.get("group")}
    needed = None if to_answer or every_column else {*expected, *asked.values(), *IDS, *_EXTRA}

    tables = []
    for name, source in sources.items():
        title = name if len(sources) > 1 else "your data"
        tables.append(open_table(source, title, expected, flags, needed))
        _take_named_columns(tables[-1], asked, task)
    _refuse_unused(tables, given)
    for table in tables:
        _find_texts(table, asked)
        _find_label(table, is_needed=not to_answer)
    if not to_answer or "keep_split" in given:
        _keep_splits(tables, given.get("keep_split", []))

    texts = _text_names(tables[0])
    model_texts = known.texts or (task.texts if task else texts)
    if "text_b" in given or asked.get("text_b") == "none":
        model_texts = texts
    for table in tables:
        if len(_text_names(table)) != len(model_texts):
            raise _text_error(table, f"its texts must be like {listed(model_texts)}")
    classes = list(known.classes or (task.labels if task else ()))
    return tables, Reading(classes, dict(known.numbers), flags, texts)


def plain_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that have a value, each as a string or a list of strings."""
    plain: dict[str, Any] = {}
    for name, value in flags.items():
        if value is not None and name in ("labels", "header", "keep_split"):
            plain[name] = [value] if isinstance(value, str) else [str(item) for item in value]
        elif value is not None:
            plain[name] = str(value)
    return {name: value for name, value in plain.items() if value}


def _take_named_columns(table: Table, asked: dict[str, str], task: Task | None) -> None:
    pairs = _usual_pairs(set(table.keys))
    # Whatever a file calls its two texts, they answer to the task's names as well.
    aliases = dict(zip(task.texts, pairs[0], strict=True)) if task and pairs else {}
    for role, key in asked.items():
        if key not in table.keys:
            key = aliases.get(key, key)
        if [key] in table.roles.values():
            raise table.column_error(f"{flag(role)} names a column that another flag names too")
        if key in table.keys and (role, key) != ("text_b", "none"):
            table.roles[role] = [key]
        if role in table.roles or (role, key) in [("text_b", "none"), ("group", "negation")]:
            table.used.add(role)


def _refuse_unused(tables: list[Table], given: dict[str, Any]) -> None:
    used = {"labels", "keep_split"}.union(*(table.used for table in tables))  # those two come later
    for name, value in given.items():
        if name not in used:
            typed = flag(name, *value) if isinstance(value, list) else flag(name, value)
            raise tables[0].column_error(f"{typed} does not fit. Correct it, or leave it out")


def _usual_pairs(keys: set[str]) -> list[tuple[str, str]]:
    pairs = [(a, b) for a, b in _PAIRS if a in keys and b in keys]
    if not pairs and {"context", "hypothesis"} <= keys:  # ANLI's
        return [("context", "hypothesis")]
    # FEVER Symmetric repeats its claim and evidence, swapped, as sentence1 and sentence2.
    return [pair for pair in pairs if pair[0] == "claim"] or pairs


def _find_texts(table: Table, asked: dict[str, str]) -> None:
    """Give the usual columns to the texts that no flag has named in this table."""
    first, second = table.roles.get("text_a"), table.roles.get("text_b")
    free = set(table.keys).difference(table.roles.get("label", []), table.roles.get("group", []))
    pairs = _usual_pairs(free)
    pairs = [(a, b) for a, b in pairs if first in (None, [a]) and second in (None, [b])]
    is_single = asked.get("text_b") == "none"

    # If the flags pick or swap the texts of another table, it is open which to take here.
    is_swapped = any(asked.get("text_a") == b for _, b in _PAIRS)
    if pairs and not first and "text_a" in asked and (is_single or is_swapped):
        raise _text_error(table, f"there is no column {asked['text_a']!r}")
    if pairs:
        first = first or [a for a, _ in pairs]
        second = second or [b for _, b in pairs]
    usual = sorted(TEXTS) if second else _SINGLES
    first = first or [key for key in usual if key in free and [key] != second]
    if not first:
        hint = f"Nested fields are not read: export a flat table. {header_remedy()}"
        raise InputError(f"{_text_error(table, 'found no texts')} {hint}")
    if not second and not is_single and (free & TEXTS).difference(first, _SINGLES):
        raise _text_error(table, "one text or two could be meant")
    table.roles["text_a"] = first
    if second and not is_single:
        table.roles["text_b"] = second


def _text_error(table: Table, problem: str) -> InputError:
    return table.column_error(
        f"{problem}. Give {flag('text_a', 'NAME')} and {flag('text_b', 'NAME')}, or "
        f"{flag('text_b', 'none')} for single texts"
    )


def _text_names(table: Table) -> list[str]:
    return [table.column_name(role) for role in ("text_a", "text_b") if role in table.roles]


def _find_label(table: Table, is_needed: bool) -> None:
    free = set(table.keys).difference(*table.roles.values())
    usual = [key for key in LABELS if key in free]
    if not usual and "1string" in table.keys and "quality" in free:
        usual = ["quality"]
    if usual:
        table.roles.setdefault("label", usual)
    if is_needed and "label" not in table.roles:
        raise table.column_error(f"found no labels. Give {flag('label', 'NAME')}")


def _keep_splits(tables: list[Table], wanted: list[str]) -> None:
    """A column may mark rows as train and test, or as accepted and rejected. The user chooses."""
    mixed = [(table, *column) for table in tables for column in _mixed_marks(table).items()]
    if wanted and not mixed:
        raise InputError(f"No column marks several splits. Leave out {flag('keep_split')}.")
    for number, (table, position, marks) in enumerate(mixed):
        mark = wanted[number].casefold() if len(wanted) == len(mixed) else None
        if mark in marks:
            cells = table.cells(position)
            table.frame = table.frame.loc[[cell.strip().casefold() == mark for cell in cells]]
        elif mark != "all":
            raise InputError(
                f"{table.name}: the column {table.frame.columns[position]!r} marks rows as "
                f"{listed(sorted(marks))}. Say which to keep, or all, once for each such column: "
                f"{flag('keep_split', *['MARK'] * len(mixed))}."
            )


def _mixed_marks(table: Table) -> dict[int, set[str]]:
    """Position -> marks, for each unused column that is called "split" or holds only such marks."""
    mixed = {}
    for position, key in enumerate(table.keys):
        if key in chain(*table.roles.values()):
            continue
        values = table.frame.iloc[:, position].dropna()
        are_marks = all(isinstance(v, str) and _MARK.match(v.strip().casefold()) for v in values)
        if are_marks or key in ("split", "datasplit"):
            mixed[position] = {cell.strip().casefold() for cell in table.cells(position)}
    return {position: marks for position, marks in mixed.items() if len(marks) > 1}


def spelled_rows(table: Table) -> Pairs:
    """Every row, with its label as the table spells it. A row without a text has no label."""
    _join_evidence(table)
    texts = {role: role_cells(table, role) for role in ("text_a", "text_b") if role in table.roles}
    labels = role_cells(table, "label") if "label" in table.roles else [""] * len(table.frame)
    extra = {}
    if table.pairs is not None:  # a program made them, so they stay as they are
        extra = dict(table.pairs.extra)
    else:
        for role, column in texts.items():
            texts[role] = list(map(mended, column))
            labels = [y if text.strip() else "" for text, y in zip(column, labels, strict=True)]
        for name, usual in _EXTRA.items():
            found = [table.keys.index(key) for key in usual if key in table.keys]
            if found:
                extra[name] = [cell.strip() for cell in table.cells(found[0])]
    return Pairs(texts["text_a"], texts.get("text_b"), labels, extra, table.name, table.remark)


def role_cells(table: Table, role: str) -> list[str]:
    """The cells of a role's columns. They must agree, wherever several of them are filled."""
    first, *others = [i for i, key in enumerate(table.keys) if key in table.roles[role]]
    cells = table.cells(first, strict=True)
    simplify = label_key if role == "label" else str
    for other in others:
        for row, cell in enumerate(table.cells(other, strict=True)):
            if not cells[row]:
                cells[row] = cell
            elif cell and simplify(cell) != simplify(cells[row]):
                both = listed(table.frame.columns[[first, other]])
                remedy = f"Choose with {flag(role, 'NAME')}, or remove one"
                raise table.error(row, f"the columns {both} differ. {remedy}.")
    return cells


def _join_evidence(table: Table) -> None:
    """FEVER's evidence may be a list. Each item is a sentence, or [page, line, sentence]."""
    if "evidence" not in chain(*table.roles.values()):
        return
    position = table.keys.index("evidence")
    values = table.frame.iloc[:, position].tolist()
    for row, value in enumerate(values):
        if not is_list_like(value):
            continue
        sentences = []
        for item in value:
            if is_list_like(item) and len(item) > 2:
                item = list(item)[2]
                table.remark = _SUBSTITUTE
            if not isinstance(item, str):
                remedy = f"Use a copy with the sentences, as {flag('task', 'fever')} does"
                raise table.error(row, f"it has no evidence text, as in raw FEVER. {remedy}.")
            sentences.append(item)
        values[row] = " ".join(sentences)
    table.frame.isetitem(position, pd.Series(values, table.frame.index, object))


def mended(text: str) -> str:
    """The text within b'...', if any. The script that made PAWS-QQP wrote the repr of bytes."""
    if not text.isascii():  # half of an emoji, which JSON can hold, would stop a tokenizer
        text = _SURROGATE.sub("\ufffd", text)
    match = _BYTES_LITERAL.fullmatch(text)
    if not match:
        return text
    try:
        with warnings.catch_warnings(action="error"):
            return ast.literal_eval(match[1].encode().decode("ascii", "backslashreplace")).decode()
    except (SyntaxError, ValueError):
        return text  # no repr after all
