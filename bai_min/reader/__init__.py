"""From files and tables to Pairs.

tables.py makes a DataFrame of anything, columns.py finds its texts and labels, and labels.py says
what the labels mean. Here those steps are taken for all the tables of a command together.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from ..data import InputError, Pairs
from ..output.messages import flag, note
from . import columns
from .columns import cells, column_error, role_cells
from .labels import Column, Reading, name_groups, name_labels
from .tables import Table, is_table, open_table
from .tasks import Task, label_key
from .text import column_key, listed

__all__ = ["Reading", "is_table", "named_tables", "read_all_rows", "read_pairs", "read_splits"]

_DEV_NAMES = ("dev", "validation", "validation_matched", "valid", "val")
# How the name of a split starts, or what an annotation tool writes when a label is reviewed.
_MARK = re.compile("$|train|dev|val|test|hold|eval|accept|approv|pending|reject|ignor|skip|discard")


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
    if not tables:
        raise InputError("There is no table to read. Give one.")
    flags = plain_flags(flags)
    opened, reading = open_tables(tables, task, known, flags, every_column=False)
    splits: dict[str, Pairs] = {}
    all_rows = label_rows(opened, task, reading, flags)
    for name, table, pairs in zip(tables, opened, all_rows, strict=True):
        if splits and not any(pairs.labels) and not table.is_file:  # as the Hub's tests, of -1s
            note(f"The split {name!r} has no labelled rows, so it is left out.")
        else:
            splits[name] = pairs if all(pairs.labels) else pairs.take(usable_rows(table, pairs))
    return splits, reading


def read_all_rows(
    table: Any, *, task: Task | None = None, known: Reading | None = None, **flags: Any
) -> tuple[pd.DataFrame, Pairs]:
    """Every cell as text, and Pairs with a row for each row. A row without a text has no label."""
    flags = plain_flags(flags)
    (opened,), reading = open_tables({"train": table}, task, known, flags, every_row=True)
    (pairs,) = label_rows([opened], task, reading, flags)
    names = opened.frame.columns
    frame = pd.DataFrame({i: cells(opened, i, strict=False) for i in range(len(names))})
    return frame.set_axis(names, axis=1), pairs


def read_texts(table: Any, known: Reading) -> Pairs:
    """Every row's texts, whatever its label may be."""
    (opened,), reading = open_tables({"train": table}, None, known, {}, every_row=True)
    opened.roles["label"] = []
    return label_rows([opened], None, reading, {})[0]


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
    every_column: bool = True,
) -> tuple[list[Table], Reading]:
    """The tables with their columns chosen, and a Reading for `label_rows` to complete."""
    known = known or Reading()
    inherited = plain_flags(known.flags | {"keep_split": None, "sheet": None})
    flags = {**inherited, **given}
    named = [column_key(flags[role]) for role in ("text_a", "text_b", "label") if role in flags]
    expected = {*columns.TEXTS, *columns.LABELS, *named} - {"none"}
    in_use = {*expected, *columns.IDS, *columns.EXTRA, column_key(flags.get("group", ""))}

    tables = []
    for name, source in sources.items():
        title = name if len(sources) > 1 else "your data"
        table = open_table(source, title, expected, flags, () if every_column else in_use)
        table.is_a_tasks = task is not None and table.is_file and task.owns(table.name)
        tables.append(table)
    _refuse_unfit(tables, given, task)
    for table in tables:
        table.roles = columns.choose_columns(table, flags, task, needs_label=not every_row)
    if not every_row or "keep_split" in given:
        _keep_splits(tables, given.get("keep_split", []))

    texts = [tables[0].spelled(role) for role in _text_roles(tables[0])]
    needed = known.texts or (task.texts if task else texts)
    if "text_b" in given or column_key(flags.get("text_b", "")) == "none":
        needed = texts
    for table in tables:
        if len(_text_roles(table)) != len(needed):
            remedy = f"Give {flag('text_b', 'NAME')}, or {flag('text_b', 'none')} for single texts"
            raise column_error(table, f"its texts must be like {listed(needed)}. {remedy}")
    classes = list(known.classes or (task.labels if task else ()))
    return tables, Reading(classes, dict(known.numbers), flags, texts)


def _text_roles(table: Table) -> list[str]:
    return [role for role in ("text_a", "text_b") if role in table.roles]


def _refuse_unfit(tables: list[Table], given: Mapping[str, Any], task: Task | None) -> None:
    keys = {key for table in tables for key in table.keys}
    texts = keys | set(task.texts if task else ())
    choices = {"text_a": texts, "text_b": texts | {"none"}, "label": keys}
    choices["group"] = keys | {"negation"}  # which is computed from the texts
    used = {"labels", "keep_split"}.union(*(table.used for table in tables))  # checked later
    for name, value in given.items():
        typed = flag(name, *value) if isinstance(value, list) else flag(name, value)
        if name in choices and column_key(value) not in choices[name]:
            raise column_error(tables[0], f"there is no such column as {typed} names")
        if name not in choices and name not in used:
            names = ", ".join(table.name for table in tables)
            raise InputError(f"{typed} does not fit {names}. Correct it, or leave it out.")


def _keep_splits(tables: list[Table], wanted: list[str]) -> None:
    """A column may mark rows as train and test, or as accepted and rejected. The user chooses."""
    mixed = [(t, i) for t in tables for i in range(t.frame.shape[1]) if len(set(_marks(t, i))) > 1]
    if wanted and not mixed:
        raise InputError(f"No column marks several splits. Leave out {flag('keep_split')}.")
    found = [sorted(set(_marks(table, i))) for table, i in mixed]
    for number, (table, i) in enumerate(mixed):
        mark = wanted[number].casefold() if len(wanted) == len(mixed) else None
        if mark in found[number]:
            table.frame = table.frame.loc[[m.strip().casefold() == mark for m in cells(table, i)]]
        elif mark != "all":
            raise InputError(
                f"{table.name}: the column {table.frame.columns[i]!r} marks rows as "
                f"{listed(found[number])}. Say which to keep, or all, once for each such column: "
                f"{flag('keep_split', *['MARK'] * len(mixed))}."
            )


def _marks(table: Table, position: int) -> list[str]:
    """An unused column's cells, if it is called "split" or holds only such marks."""
    key = column_key(table.frame.columns[position])
    if table.pairs is not None or any(key in keys for keys in table.roles.values()):
        return []
    values = table.frame.iloc[:, position].dropna()
    are_marks = (isinstance(v, str) and _MARK.match(v.strip().casefold()) for v in values)
    if key in ("split", "datasplit") or all(are_marks):
        return [cell.strip().casefold() for cell in cells(table, position)]
    return []


def label_rows(
    tables: list[Table], task: Task | None, reading: Reading, given: Mapping[str, Any]
) -> list[Pairs]:
    """All the rows of each table, with "" for no label. It completes `reading`."""
    all_pairs = [_spelled_rows(table) for table in tables]
    labels = []
    for table, pairs in zip(tables, all_pairs, strict=True):
        names = table.class_names.get(table.spelled("label"), []) if table.roles["label"] else []
        labels.append(Column(table, pairs.labels, names))
    meanings = name_labels(labels, task, reading, given.get("labels", []))
    for column, meaning, pairs in zip(labels, meanings, all_pairs, strict=True):
        pairs.labels = [meaning[cell] for cell in column.cells]
        if column.table.pairs is None:
            _say_what_was_read(column, meaning)
    return all_pairs


def _spelled_rows(table: Table) -> Pairs:
    """The rows, with their labels as the table spells them."""
    texts = {role: role_cells(table, role) for role in _text_roles(table)}
    labels = role_cells(table, "label") if table.roles["label"] else [""] * len(table.frame)
    is_odd = table.has_header_line and set(table.roles["label"]) - set(columns.LABELS)
    if is_odd and table.spelled("label") in labels:
        raise column_error(table, "the name of the labels' column is also a label")
    if table.pairs is not None:  # a program made them, so their texts stay as they are
        extra = {name: cells(table, list(table.frame).index(name)) for name in table.pairs.extra}
    else:
        for role, column in texts.items():
            texts[role] = columns.decode_literals(column)
            if not all(map(str.strip, column)):
                labels = [y if text.strip() else "" for text, y in zip(column, labels, strict=True)]
        extra = columns.extra_cells(table)
    if "group" in table.roles:
        extra["group"] = name_groups(Column(table, role_cells(table, "group")))
    extra = {role: column for role, column in extra.items() if any(column)}
    return Pairs(texts["text_a"], texts.get("text_b"), labels, extra, table.name, table.remark)


def _say_what_was_read(column: Column, meaning: dict[str, str]) -> None:
    table = column.table
    taken = [f"{role} is {table.spelled(role)!r}" for role in table.roles if table.roles[role]]
    named = sorted({(column.keys[spelling], name) for spelling, name in meaning.items() if name})
    senses = [repr(name) if key == label_key(name) else f"{key} as {name!r}" for key, name in named]
    shown = ", ".join(senses if len(senses) <= 12 else [*senses[:12], "..."])
    note(f"{table.name}: {', '.join(taken)}; labels {shown or 'missing'}")
    if table.remark:
        note(f"{table.name} is {table.remark}.")


def usable_rows(table: Table, pairs: Pairs) -> list[int]:
    """The rows that have a label, and so their texts. A note counts the others."""
    rows = [row for row, label in enumerate(pairs.labels) if label]
    if not rows:
        raise InputError(f"{table.name} has no row with both text and a label. Give some.")
    if len(rows) < len(pairs):
        dropped = f"{len(pairs) - len(rows):,} of {len(pairs):,} rows"
        first = f"{table.unit} {table.frame.index[pairs.labels.index('')]}"
        note(f"{table.name}: dropped {dropped} for no text or no label, first at {first}")
    return rows
