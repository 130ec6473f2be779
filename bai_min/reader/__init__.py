"""From files and tables to Pairs.

tables.py makes a DataFrame of anything, columns.py finds its texts and labels, and labels.py says
what the labels mean. The keywords are the flags of docs/files.md, such as `text_a="body"`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from ..data import InputError, Pairs
from ..output.messages import note
from .columns import Reading, open_tables, plain_flags, spelled_rows
from .labels import label_rows, usable_rows
from .tables import is_table
from .tasks import Task

__all__ = ["Reading", "is_table", "named_tables", "read_all_rows", "read_pairs", "read_splits"]

_DEV_NAMES = ("dev", "validation", "validation_matched", "valid", "val")


def named_tables(data: Any) -> dict[str, Any]:
    """The tables by the names of their splits, in the order train, dev, the rest."""
    if is_table(data) or not isinstance(data, Mapping):
        return {"train": data}
    tables = {str(name): table for name, table in data.items()}
    dev = next((name for name in _DEV_NAMES if name in tables), None)
    if dev and not isinstance(tables[dev], Pairs):  # stored runs know Pairs by their own names
        tables["dev"] = tables.pop(dev)
    return {name: tables[name] for name in ("train", "dev", *tables) if name in tables}


def read_pairs(
    table: Any, task: Task | None = None, *, known: Sequence[str] = (), **flags: Any
) -> Pairs:
    """The labelled rows of one table. Its labels must be among `known` or the task's, if given."""
    splits, _ = read_splits({"train": table}, task=task, known=Reading(list(known)), **flags)
    return splits["train"]


def read_splits(
    sources: Mapping[str, Any], task: Task | None = None, known: Reading | None = None, **flags: Any
) -> tuple[dict[str, Pairs], Reading]:
    """Each table's labelled rows. Without a task or known classes, the first has the classes."""
    if not sources:
        raise InputError("There is no table to read. Give one.")
    flags = plain_flags(flags)
    tables, reading = open_tables(sources, task, known, flags)
    all_rows = label_rows(tables, task, reading, flags.get("labels", []))
    splits: dict[str, Pairs] = {}
    for name, table, pairs in zip(sources, tables, all_rows, strict=True):
        if splits and not any(pairs.labels) and not table.is_file:  # as the Hub's tests, of -1s
            note(f"The split {name!r} has no labelled rows, so it is left out.")
        else:
            splits[name] = pairs.take(usable_rows(table, pairs))
    return splits, reading


def read_all_rows(
    source: Any, task: Task | None = None, known: Reading | None = None, **flags: Any
) -> tuple[pd.DataFrame, Pairs]:
    """Every cell as text, and Pairs with a row for each row. A row without a text has no label."""
    flags = plain_flags(flags)
    (table,), reading = open_tables({"train": source}, task, known, flags, to_answer=True)
    (pairs,) = label_rows([table], task, reading, flags.get("labels", []))
    frame = pd.DataFrame({i: table.cells(i) for i in range(len(table.keys))})
    return frame.set_axis(table.frame.columns, axis=1), pairs


def read_texts(source: Any, known: Reading) -> Pairs:
    """Every row's texts, whatever its label may be."""
    (table,), _ = open_tables({"train": source}, None, known, {}, to_answer=True)
    table.roles.pop("label", None)
    return spelled_rows(table)
