"""What a Python program hands over -> the splits of a data set, read as files are."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from ..data import InputError, Pairs
from ..output.messages import note, quiet
from ._frames import _is_column, _is_frame, _open_columns, _open_table
from ._inputs import _Input
from .columns import choose_columns, column_key, listed
from .labelled import _must_fit, _open_file, _read, _warn_of_lone_labels
from .labels import classes_of
from .lists import checked
from .options import FileOptions
from .tasks import Task

_DEV_NAMES = ("dev", "validation", "validation_matched", "valid", "val")


def _is_table(value: Any) -> bool:
    """Whether this is one table, as against a mapping of names to tables, or something else."""
    if isinstance(value, Pairs | str | os.PathLike) or _is_frame(value):
        return True
    if isinstance(value, list | tuple):
        return all(isinstance(row, Mapping) for row in value[:1])
    if isinstance(value, Mapping) and "train" not in value:
        # A dict of columns has at least one that is not a table, such as its list of texts.
        return any(_is_column(part) and not _is_table(part) for part in value.values())
    return False


def _read_splits(
    data: Any,
    options: FileOptions,
    classes: Sequence[str] = (),
    *,
    to_train: bool = False,
    task: Task | None = None,
    strict: bool = True,
) -> dict[str, Pairs]:
    """Name -> rows, in the order train, dev, the rest. One table becomes {"train": ...}.

    `classes` are a model's, and the labels take their spelling. Without them or a `task`, the
    split "train" has the classes. `strict` is as in `read_files`.

    `to_train` is for `fit`: "train" is needed even with `classes`, and Pairs keep their spelling.
    """
    train_has_classes = to_train or not (classes or task)
    tables = _named_tables(data)
    if train_has_classes and "train" not in tables:
        has = listed(tables) if tables else "none"
        raise InputError(f'The data needs a split named "train". It has {has}.')

    splits = {}
    if train_has_classes:
        for name, table in tables.items():
            if isinstance(table, Pairs) and all(isinstance(label, str) for label in table.labels):
                splits[name] = checked(table, name)
    ready = list(splits)
    if "train" in ready:
        classes = classes_of(splits["train"].labels, options.labels)

    unread = {name: table for name, table in tables.items() if name not in ready}
    if unread:
        titles = {"train": "the table"} if _is_table(data) else {name: name for name in unread}
        splits |= _read_tables(unread, titles, next(iter(tables)), options, classes, task, strict)
    for name in ready:
        _check_labels(splits[name], name, splits["train"])
    return {name: splits[name] for name in tables if name in splits}


def _text_names(data: Any, options: FileOptions) -> list[str]:
    """What the first split calls its texts, such as ["claim", "evidence"]. Pairs give []."""
    table = next(iter(_named_tables(data).values()))
    if isinstance(table, Pairs):
        return []
    with quiet(), ExitStack() as stack:
        one = _open(table, "the table", options, False, stack)
        roles = choose_columns(one.name, one.header, options, paired=False, unlabelled=True)
    return [one.spelled(roles[role][0]) for role in ("text_a", "text_b") if role in roles]


def _named_tables(data: Any) -> dict[str, Any]:
    """The tables by the names of their splits, in the order train, dev, the rest."""
    if _is_table(data):
        return {"train": data}
    if not isinstance(data, Mapping):
        raise _not_a_table("The data", data)
    tables = {str(name): table for name, table in data.items()}
    for name, table in tables.items():
        if not _is_table(table):
            raise _not_a_table(f"The split {name!r}", table)

    # Pairs keep the names that they were given, which stored runs know them by.
    dev = next((name for name in _DEV_NAMES if name in tables), "dev")
    if dev in tables and not isinstance(tables[dev], Pairs):
        tables["dev"] = tables.pop(dev)
    order = sorted(tables, key=lambda name: (name != "train", name != "dev"))
    return {name: tables[name] for name in order}


def _not_a_table(what: str, value: Any) -> InputError:
    kind = type(value).__name__
    if isinstance(value, list | tuple):
        kind += f" of {type(value[0]).__name__}"
    return InputError(
        f"{what} is a {kind}, which is not read. Give a DataFrame, a Dataset, a list of dicts, "
        'a path, or a dict of columns such as {"text": [...], "label": [...]}.'
    )


def _read_tables(
    tables: dict[str, Any],
    titles: dict[str, str],
    first: str,
    options: FileOptions,
    classes: Sequence[str],
    task: Task | None,
    strict: bool,
) -> dict[str, Pairs]:
    """`titles` are what messages call them. Any but the `first` split may be unlabelled."""
    alone = len(tables) == 1 and strict
    with ExitStack() as stack:
        inputs = [_open(tables[name], titles[name], options, alone, stack) for name in tables]
        meanings = _read(inputs, options, task, classes, False, _must_fit(options, task, strict))

    splits = {}
    for name, one, meaning in zip(tables, inputs, meanings, strict=True):
        if name != first and not any(meaning.values()):  # as the Hub's test splits, of -1s
            note(f"The split {name!r} has no labelled rows, so it is left out.")
            continue
        splits[name] = one.finish(meaning, unlabelled=False)
        if isinstance(tables[name], Pairs):
            splits[name].remark = tables[name].remark
    if "train" in splits and not task and not classes:
        _warn_of_lone_labels(splits["train"], options.labels)
    return splits


def _open(table: Any, title: str, options: FileOptions, alone: bool, stack: ExitStack) -> _Input:
    if isinstance(table, str | os.PathLike):
        return _open_file(table, options, alone, stack)
    if isinstance(table, Pairs):
        return _open_pairs(table, title)
    return _Input(title, _open_table(table, title))


def _open_pairs(pairs: Pairs, title: str) -> _Input:
    """Pairs whose labels are yet to be named. Their columns need no search."""
    title = pairs.source or title
    columns: dict[str, Any] = {"text_a": pairs.text_a}
    if pairs.text_b is not None:
        columns["text_b"] = pairs.text_b
    columns["label"] = pairs.labels
    columns |= pairs.extra
    one = _Input(title, _open_columns(columns, title))
    one.roles = {role: [column_key(role)] for role in columns}
    return one


def _check_labels(pairs: Pairs, name: str, train: Pairs) -> None:
    """Every label must be one of train's or, as in HANS, "non-" and one of train's."""
    known = set(train.labels)
    for label in sorted(set(pairs.labels) - known):
        if label.removeprefix("non-") not in known:
            raise InputError(f"{name} has the label {label!r}, which train lacks. Mend either.")
