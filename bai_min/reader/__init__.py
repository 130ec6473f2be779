"""From files and tables to Pairs.

tables.py makes a DataFrame of anything, columns.py finds its texts and labels, and labels.py says
what the labels mean. Here those steps are taken for all the tables of a command together.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from ..data import InputError, Pairs
from ..output.messages import flag, note
from . import labels as naming
from .columns import (
    EXTRA,
    LABELS,
    TEXTS,
    cells,
    choose_columns,
    column_error,
    decode_literal,
    role_cells,
)
from .labels import Column, class_of, counted
from .tables import Table, is_table, open_table
from .tasks import HANS, Task, label_key, match_label
from .text import column_key, listed

__all__ = ["Reading", "is_table", "named_tables", "read_all_rows", "read_pairs", "read_splits"]

_DEV_NAMES = ("dev", "validation", "validation_matched", "valid", "val")
# How the name of a split starts, or what an annotation tool writes when a label is reviewed.
_MARK = re.compile("train|dev|val|test|hold|eval|accept|approv|pending|reject|ignor|skip|discard")


@dataclass
class Reading:
    """How a run's data was read. It is stored with the run, so that later tables agree with it."""

    classes: list[str] = field(default_factory=list)  # in the order of the model's outputs
    numbers: dict[str, str] = field(default_factory=dict)  # such as {"1": "awful", "2": "poor"}
    flags: dict[str, Any] = field(default_factory=dict)
    texts: list[str] = field(default_factory=list)  # the first table's columns of texts


def named_tables(data: Any) -> dict[str, Any]:
    """The tables by the names of their splits, in the order train, dev, the rest."""
    if is_table(data) or not isinstance(data, Mapping):
        return {"train": data}
    tables = {str(name): table for name, table in data.items()}
    dev = next((name for name in _DEV_NAMES if name in tables), None)
    if dev and not isinstance(tables[dev], Pairs):  # stored runs know Pairs by their own names
        tables["dev"] = tables.pop(dev)
    return dict(sorted(tables.items(), key=lambda item: (item[0] != "train", item[0] != "dev")))


def read_pairs(
    table: Any, task: Task | None = None, *, known: Sequence[str] = (), **flags: Any
) -> Pairs:
    """The labelled rows of one table. Its labels must be among `known` or the task's, if given."""
    splits, _ = read_splits({"train": table}, task=task, known=Reading(list(known)), **flags)
    return splits["train"]


def read_splits(
    tables: Mapping[str, Any],
    *,
    task: Task | None = None,
    known: Reading | None = None,
    **flags: Any,
) -> tuple[dict[str, Pairs], Reading]:
    """The labelled rows of each table. Without a task or known classes, the first has the classes.

    A flag applies to the tables that it fits, and is refused if it fits none. Those in `known`
    need not fit any.
    """
    opened, reading = open_tables(tables, task, known, flags)
    for table in opened:
        _drop_empty_texts(table)
    splits: dict[str, Pairs] = {}
    all_pairs = label_rows(opened, task, reading, flags)
    for name, table, pairs in zip(tables, opened, all_pairs, strict=True):
        if splits and not any(pairs.labels) and not table.is_file:  # as the Hub's tests, of -1s
            note(f"The split {name!r} has no labelled rows, so it is left out.")
        else:
            splits[name] = pairs.take(usable_rows(table, pairs))
    return splits, reading


def read_all_rows(
    table: Any, *, task: Task | None = None, known: Reading | None = None, **flags: Any
) -> tuple[pd.DataFrame, Pairs]:
    """Every cell as text, and Pairs with a row for each row. A missing label or text is ""."""
    (opened,), reading = open_tables({"train": table}, task, known, flags, every_row=True)
    (pairs,) = label_rows([opened], task, reading, flags)
    names = opened.frame.columns
    frame = pd.DataFrame({i: cells(opened, i, strict=False) for i in range(len(names))})
    return frame.set_axis(names, axis=1), pairs


def plain_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that have a value, each as a string or a list of strings."""
    plain: dict[str, Any] = {}
    for name, value in flags.items():
        if value is not None and name in ("labels", "header", "keep_split"):
            plain[name] = [value] if isinstance(value, str) else [str(item) for item in value]
        elif value is not None:
            plain[name] = str(value)
    return {name: value for name, value in plain.items() if value}


def open_tables(
    sources: Mapping[str, Any],
    task: Task | None,
    known: Reading | None,
    given: Mapping[str, Any],
    every_row: bool = False,
) -> tuple[list[Table], Reading]:
    """The tables with their columns chosen, and a Reading for `label_rows` to complete."""
    known = known or Reading()
    given = plain_flags(given)
    inherited = plain_flags(known.flags | {"keep_split": None, "sheet": None})
    flags = inherited | given
    named = [column_key(flags[role]) for role in ("text_a", "text_b", "label") if role in flags]
    expected = {*TEXTS, *LABELS, *named} - {"none"}

    tables = []
    for name, source in sources.items():
        table = open_table(source, name if len(sources) > 1 else "the table", expected, flags)
        table.is_a_tasks = task is not None and table.is_file and task.owns(table.name)
        tables.append(table)
    _refuse_unfit(tables, given, task)
    for table in tables:
        table.roles = choose_columns(table, flags, task, needs_label=not every_row)
    if not every_row or "keep_split" in given:
        _keep_splits(tables, given.get("keep_split", []))

    texts = [[t.spelled(r) for r in ("text_a", "text_b") if r in t.roles] for t in tables]
    usual = () if "text_b" in given else known.texts or (task and task.texts)
    if column_key(flags.get("text_b", "")) == "none" or not usual:
        usual = texts[0] if texts else []
    for table, names in zip(tables, texts, strict=True):
        if len(names) != len(usual):
            problem = f"it has the texts {listed(names)}, but {listed(usual)} are needed"
            remedy = f"Give {flag('text_b', 'NAME')}, or {flag('text_b', 'none')} for single texts"
            raise column_error(table, f"{problem}. {remedy}")
    classes = list(known.classes or (task.labels if task else ()))
    return tables, Reading(classes, dict(known.numbers), flags, texts[0] if texts else [])


def _refuse_unfit(tables: list[Table], given: dict[str, Any], task: Task | None) -> None:
    keys = {key for table in tables for key in table.keys}
    texts = keys | set(task.texts if task else ())
    columns = {"text_a": texts, "text_b": texts | {"none"}, "label": keys}
    columns["group"] = keys | {"negation"}  # which is computed from the texts
    for name, value in given.items():
        typed = flag(name, *value) if isinstance(value, list) else flag(name, value)
        if tables and name in columns:
            if column_key(value) not in columns[name]:
                raise column_error(tables[0], f"there is no such column as {typed} names")
        elif not (tables and name in ("labels", "keep_split")):  # those are checked in their turn
            if not any(name in table.used for table in tables):
                names = ", ".join(table.name for table in tables) or "no table is given"
                raise InputError(f"{typed} fits no table ({names}). Correct it, or leave it out.")


def _keep_splits(tables: list[Table], wanted: list[str]) -> None:
    """A column may mark rows as train and test, or as accepted and rejected. The user chooses."""
    mixed = []
    for table in tables:
        for i, key in enumerate(table.keys):
            if table.pairs is None and not any(key in keys for keys in table.roles.values()):
                is_split = key in ("split", "datasplit")
                some = {
                    str(value).strip().casefold() for value in table.frame.iloc[:20, i].dropna()
                }
                if is_split or all(map(_MARK.match, some - {""})):
                    marks = pd.Series(cells(table, i, False), table.frame.index).str.strip()
                    found = list(marks.str.casefold().unique())
                    if len(found) > 1 and (is_split or all(map(_MARK.match, filter(None, found)))):
                        mixed.append((table, i, found))
    if wanted and not mixed:
        raise InputError(f"No column marks several splits. Leave out {flag('keep_split')}.")
    for number, (table, i, found) in enumerate(mixed):
        mark = wanted[number].casefold() if len(wanted) == len(mixed) else None
        if mark not in (*found, "all"):
            raise InputError(
                f"{table.name}: the column {table.frame.columns[i]!r} marks rows as "
                f"{listed(found)}. Say which to keep, or all, once for each such column: "
                f"{flag('keep_split', *(marks[0] for *_, marks in mixed))}."
            )
        if mark in found:
            table.keep([cell.strip().casefold() == mark for cell in cells(table, i, False)])


def _drop_empty_texts(table: Table) -> None:
    """Before the labels are named, so that a row of totals without a text makes no class."""
    for role in ("text_a", "text_b"):
        if role in table.roles and table.pairs is None:
            has_text = [bool(text.strip()) for text in role_cells(table, role)]
            _note_dropped(table, has_text, "an empty text")
            table.keep(has_text)


def usable_rows(table: Table, pairs: Pairs) -> list[int]:
    has_label = [bool(label) for label in pairs.labels]
    if not any(has_label):
        raise InputError(f"{table.name} has no row with both text and a label. Give some.")
    _note_dropped(table, has_label, "no label")
    return [row for row, is_kept in enumerate(has_label) if is_kept]


def _note_dropped(table: Table, is_kept: list[bool], reason: str) -> None:
    if not all(is_kept):
        rows = "1 row" if is_kept.count(False) == 1 else f"{is_kept.count(False):,} rows"
        first = f"{table.unit} {table.frame.index[is_kept.index(False)]}"
        note(f"{table.name}: dropped {rows} with {reason}, first at {first}")


def label_rows(
    tables: list[Table], task: Task | None, reading: Reading, given: Mapping[str, Any]
) -> list[Pairs]:
    """All the rows of each table, with "" for no label. It completes `reading`."""
    columns = []
    for table in tables:
        if table.roles["label"]:
            own_names = table.class_names.get(table.spelled("label"), [])
            columns.append(Column(table, role_cells(table, "label"), own_names))
        else:
            columns.append(Column(table, [""] * len(table.frame)))
    meanings = name_labels(columns, task, reading, plain_flags(given).get("labels", []))
    return [_as_pairs(column, meaning) for column, meaning in zip(columns, meanings, strict=True)]


def name_labels(
    columns: list[Column], task: Task | None, reading: Reading, given: list[str]
) -> list[dict[str, str]]:
    """For each column, spelling -> class. `given` is the flag `labels`, if it was given now."""
    names, stated = naming.parse_labels(given)
    if columns and not reading.classes:
        # If the training table has other words, the names are only for the others' numbers.
        words_fit = all(class_of(word, names) for word in columns[0].words)
        if words_fit or not any(column.numbers for column in columns[1:]):
            reading.classes = names

    # Beside the user's own tables, a task's files are not what the flag speaks of.
    is_for_all = bool(given) and all(column.table.is_a_tasks for column in columns)
    theirs = [column for column in columns if is_for_all or not column.table.is_a_tasks]
    tasks_names = task.labels if task and task.numbered else ()
    for column in columns:
        is_hans = "heuristic" in column.table.keys and column.numbers <= {"-1", "0", "1"}
        if is_hans and not column.names and len(names) != 2 and len(reading.classes) > 2:
            column.names = HANS  # its 1 is not MNLI's "neutral"
        elif reading.classes and not all(class_of(n, reading.classes) for n in column.names):
            column.names = ()
        if column not in theirs:
            column.names = column.names or tasks_names

    unnamed = [column for column in theirs if not column.names]
    usual = reading.numbers or counted(tasks_names)
    if given or not reading.numbers:
        labels = given or reading.flags.get("labels", [])
        reading.numbers = naming.numbers_of(labels, unnamed, usual) or reading.numbers

    meanings = []
    for column in columns:
        numbers = counted(column.names) or reading.numbers or usual
        if reading.classes:
            if column in unnamed and not stated and not (task and "-1" in column.numbers):
                naming.refuse_other_scales(column, reading.classes, numbers)
            meanings.append(naming.match_classes(column, reading.classes, numbers))
        else:
            pairs = column.table.pairs
            is_ready = pairs is not None and all(type(label) is str for label in pairs.labels)
            meanings.append(
                {s: s for s in column.keys} if is_ready else naming.find_classes(column)
            )
            reading.classes = list(naming.classes_of(meanings[0].values()))
        if column is columns[0] and column.numbers and column.names != HANS:
            reading.numbers = reading.numbers or numbers

    for name in names:
        if not class_of(name, reading.classes):
            remedy = f"Expected {listed(reading.classes)}"
            raise InputError(f"{flag('labels', *given)}: {name!r} is no class. {remedy}.")
    # With the labels X and non-X, a model's other classes all count as non-X.
    for kept in reading.classes if len(names) == 2 < len(reading.classes) else ():
        if match_label(kept, names) and match_label(f"non-{kept}", names):
            for column, meaning in zip(columns, meanings, strict=True):
                if column in theirs:
                    meaning |= {s: f"non-{kept}" for s in meaning if meaning[s] not in (kept, "")}
    return meanings


def _as_pairs(column: Column, meaning: dict[str, str]) -> Pairs:
    table = column.table
    texts = {role: role_cells(table, role) for role in ("text_a", "text_b") if role in table.roles}
    if table.pairs is not None:
        extra = {name: cells(table, list(table.frame).index(name)) for name in table.pairs.extra}
    else:
        texts = {role: [decode_literal(text) for text in texts[role]] for role in texts}
        extra = {}
        for role, usual in EXTRA.items():
            for key in [key for key in usual if key in table.keys][:1]:
                extra[role] = [cell.strip() for cell in cells(table, table.keys.index(key), False)]
    if "group" in table.roles:
        extra["group"] = naming.name_groups(Column(table, role_cells(table, "group")))

    taken = [f"{role} is {table.spelled(role)!r}" for role in table.roles if table.roles[role]]
    senses = set()
    for spelling, name in meaning.items():
        key = column.keys[spelling]
        if name:
            senses.add(repr(name) if key == label_key(name) else f"{key} as {name!r}")
    if table.pairs is None:
        shown = sorted(senses)[:12] + ["..."] * (len(senses) > 12)
        note(f"{table.name}: {', '.join(taken)}; labels {', '.join(shown) or 'missing'}")
        if table.remark:
            note(f"{table.name} is {table.remark}.")
    labels = [meaning[cell] for cell in column.cells]
    extra = {role: values for role, values in extra.items() if any(values)}
    return Pairs(texts["text_a"], texts.get("text_b"), labels, extra, table.name, table.remark)
