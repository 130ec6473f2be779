"""Files -> Pairs. Each file is read on its own terms, and an option applies where it fits.

`_read` has the steps: find each file's columns, read them, and then name the labels of all the
files together, so that they agree on the classes.
"""

import hashlib
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..data import InputError, Pairs
from ..output.messages import note, warn
from ._inputs import _Input
from .columns import (
    EXTRA,
    _flag,
    choose_columns,
    column_key,
    expected_columns,
    listed,
    named_columns,
    refuse,
)
from .formats import open_source
from .labels import Meaning, name_labels
from .options import FileOptions
from .tasks import Task

UNOFFICIAL_PAWS = "f65890ccffd7a6432520c009dd3e5c03a96205c80a8f89b04bb58f44c1f35c8f"  # SHA-256

_OPTIONS = frozenset(spec.name for spec in fields(FileOptions))


def read_files(
    paths: Sequence[str | Path],
    options: FileOptions,
    task: Task | None = None,
    known: Sequence[str] = (),
    unlabelled: bool = False,
    strict: bool = True,
) -> list[Pairs]:
    """All of a user's files in one command. Without `known`, the first one has the classes.

    With `unlabelled`, rows without a label are kept, with the label "". With `strict`, an option
    that fits no file is an error.
    """
    if not paths:
        return []
    return _read_paths(paths, options, task, known, unlabelled, _must_fit(options, task, strict))


def read_pairs(
    path: str | Path,
    task: Task | None = None,
    *,
    text_a: str | None = None,
    text_b: str | None = None,
    label: str | None = None,
    labels: Sequence[str] = (),
    known: Sequence[str] = (),
    **others: Any,
) -> Pairs:
    """Read labelled pairs or single texts, and say what was taken and what was dropped.

    `text_a`, `text_b` ("none" for single texts) and `label` name columns. `labels` names the
    file's integer labels. A label outside `known`, the task or `labels` is an error. The `others`
    are those of FileOptions. `labels` and `group` are passed over if they do not fit.
    """
    options = FileOptions(text_a=text_a, text_b=text_b, label=label, labels=tuple(labels), **others)
    (pairs,) = _read_paths([path], options, task, known, False, _OPTIONS - {"labels", "group"})
    return pairs


def _must_fit(options: FileOptions, task: Task | None, strict: bool) -> frozenset[str]:
    """The names of the options that are an error if they fit no file."""
    if not strict:
        return frozenset()
    group = column_key(options.group or "")
    if group == "negation" or (task and group in EXTRA):  # computed, or in the task's own files
        return _OPTIONS - {"group"}
    return _OPTIONS


def _read_paths(
    paths: Sequence[str | Path],
    options: FileOptions,
    task: Task | None,
    known: Sequence[str],
    unlabelled: bool,
    must_fit: Collection[str],
) -> list[Pairs]:
    alone = len(paths) == 1 and "encoding" in must_fit
    with ExitStack() as stack:
        inputs = [_open_file(path, options, alone, stack) for path in paths]
        meanings = _read(inputs, options, task, known, unlabelled, must_fit)
    read = [one.finish(meaning, unlabelled) for one, meaning in zip(inputs, meanings, strict=True)]
    if not task and not known:
        _warn_of_lone_labels(read[0], options.labels)
    return read


def _open_file(path: Any, options: FileOptions, alone: bool, stack: ExitStack) -> _Input:
    """`stack` closes the file, even after a refusal. Windows cannot move or delete an open one."""
    path = Path(path).expanduser()
    source = open_source(path, expected_columns(options), options, alone)
    stack.callback(source._close)
    return _Input(path, source)


def _read(
    inputs: list[_Input],
    options: FileOptions,
    task: Task | None,
    known: Sequence[str],
    unlabelled: bool,
    must_fit: Collection[str],
) -> list[Meaning]:
    """Read each input's rows, and return what its labels mean."""
    _check_fit(inputs, options, must_fit)
    for one in inputs:
        if not one.roles:
            paired = bool(task)
            one.roles = choose_columns(
                one.name, one.header, options, paired, unlabelled, one.hint()
            )
        one.read()
        one.pairs.remark = _remark(one)
        if one.pairs.remark:
            note(f"{one.name} is {one.pairs.remark}.")
    _keep_splits(inputs, options.keep_split, "keep_split" in must_fit)
    spellings = [one.spellings() for one in inputs]
    return name_labels(spellings, task, options.labels, known, "labels" in must_fit)


def _check_fit(inputs: list[_Input], options: FileOptions, must_fit: Collection[str]) -> None:
    """Refuse an option that applies to none of the inputs: it is probably a slip."""
    applies_to = {"header": "a table without a header", "sheet": "a workbook with it"}
    for option, kind in applies_to.items():
        is_used = any(option in one.source.used for one in inputs)
        if getattr(options, option) and option in must_fit and not is_used:
            names = ", ".join(str(one.name) for one in inputs)
            raise InputError(f"{names}: --{option} fits no file, as none is {kind}. Leave it out.")

    keys = {column_key(name) for one in inputs for name in one.header}
    for role, key in named_columns(options).items():
        if role in must_fit and key not in keys:
            problem = f"there is no column {getattr(options, role)!r}, which {_flag(role)} names"
            if len(inputs) > 1:
                problem += ", here or in the others"
            first = inputs[0]
            raise refuse(first.name, first.header, problem, first.hint())


def _keep_splits(inputs: list[_Input], wanted: Sequence[str], must_fit: bool) -> None:
    """Of each input whose rows are of several splits, keep the one that is `wanted` of it."""
    mixed = [one for one in inputs if len(_split_names(one)) > 1]
    if not wanted:
        for one in mixed:
            _warn_of_mixed_splits(one)
    elif len(wanted) == len(mixed):
        for one, split in zip(mixed, wanted, strict=True):
            _keep_split(one, split)
    elif mixed or must_fit:
        names = ", ".join(str(one.name) for one in mixed) or "none"
        raise InputError(
            "--keep-split takes one name for each file whose split column has several, in order. "
            f"Those files are: {names}."
        )


def _split_names(one: _Input) -> list[str]:
    return list(dict.fromkeys(one.pairs.extra.get("split", ())))


def _keep_split(one: _Input, split: str) -> None:
    column = one.pairs.extra["split"]
    rows = [i for i, name in enumerate(column) if name.casefold() == split.casefold()]
    if not rows:
        raise InputError(f"{one.name}: --keep-split must be one of {listed(_split_names(one))}.")
    one.pairs = one.pairs.take(rows)
    note(f"{one.name}: kept the {len(rows):,} rows of the split {split!r}")


def _warn_of_mixed_splits(one: _Input) -> None:
    splits = _split_names(one)
    if not any(name.casefold().startswith(("train", "test")) for name in splits):
        return  # a column called "set" or "subset" may mean something else
    remedy = "Choose with --keep-split"
    if isinstance(one.name, Path):
        remedy += ", as in --train FILE --dev FILE --keep-split train test"
    warn(f"{one.name}: the rows of the splits {listed(splits)} were all read. {remedy}.")


def _warn_of_lone_labels(train: Pairs, declared: Sequence[str]) -> None:
    """A class of one row is often a typing slip, or a spreadsheet's row of totals."""
    sizes = Counter(label for label in train.labels if label)
    lone = [label for label, size in sizes.items() if size == 1 and label not in declared]
    has_enough_rows = sizes.total() > min(2 * len(sizes), 50)
    if lone and has_enough_rows:
        warn(
            f"{train.source}: only one row has the label {listed(lone)}. Is it a slip, or a total?"
        )


def _remark(one: _Input) -> str:
    """A caveat for two known stand-ins for the paper's data, or else ""."""
    if one.has_evidence_lists:
        return "laid out as copenlu/fever_gold_evidence, a substitute for the paper's FEVER files"
    path = one.name
    if isinstance(path, Path) and path.stat().st_size < 200_000:
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        if digest == UNOFFICIAL_PAWS:
            return "an unofficial copy of PAWS-QQP, under Quora's terms of service"
    return ""
