"""Files -> Pairs. Each file is read on its own terms, and an option applies where it fits."""

import ast
import hashlib
import re
import sys
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import fields
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..data import InputError, Pairs
from ..output.messages import note, warn
from .columns import (
    EXTRA,
    choose_columns,
    column_key,
    expected_columns,
    listed,
    named_columns,
    refuse,
)
from .formats import open_source
from .labels import MAX_CLASSES, SEVERAL, Meaning, Spellings, name_labels, too_many_classes
from .options import FileOptions
from .predictions import is_guarded, unguard
from .tasks import Task, label_key
from .text import MAX_LINE

_BYTES = re.compile(r"""b'(?:[^'\\\n]|\\.)*'|b"(?:[^"\\\n]|\\.)*\"""")
_SURROGATE = re.compile("[\ud800-\udfff]")
UNOFFICIAL_PAWS = "f65890ccffd7a6432520c009dd3e5c03a96205c80a8f89b04bb58f44c1f35c8f"  # SHA-256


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
    must_fit = {spec.name for spec in fields(FileOptions)} if strict else set()
    group = column_key(options.group or "")
    if group == "negation" or (task and group in EXTRA):  # computed, or in the task's own files
        must_fit.discard("group")
    return _read(paths, options, task, known, unlabelled, must_fit) if paths else []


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
    return _read([path], options, task, known, False, {*vars(options)} - {"labels", "group"})[0]


def _read(
    paths: Sequence[str | Path],
    options: FileOptions,
    task: Task | None,
    known: Sequence[str],
    unlabelled: bool,
    must_fit: Collection[str],
) -> list[Pairs]:
    alone = len(paths) == 1 and "encoding" in must_fit
    files = [_File(Path(path).expanduser(), options, alone) for path in paths]
    _check_fit(files, options, must_fit)
    for file in files:
        file.read(choose_columns(file.path, file.header, options, bool(task), unlabelled))
    _keep_splits(files, options.keep_split, "keep_split" in must_fit)
    spellings = [file.spellings() for file in files]
    meanings = name_labels(spellings, task, options.labels, known, "labels" in must_fit)
    read = [file.finish(meaning, unlabelled) for file, meaning in zip(files, meanings, strict=True)]

    sizes = Counter(filter(None, read[0].labels))
    lone = [name for name, size in sizes.items() if size == 1 and name not in options.labels]
    if lone and sizes.total() > min(2 * len(sizes), 50) and not (task or known):
        warn(f"{paths[0]}: only one row has the label {listed(lone)}. Is it a slip, or a total?")
    return read


def _check_fit(files: list["_File"], options: FileOptions, must_fit: Collection[str]) -> None:
    for name, lacks in (("header", "a table without a header"), ("sheet", "a workbook with it")):
        given = getattr(options, name) and name in must_fit
        if given and not any(name in file.source.used for file in files):
            where = ", ".join(str(file.path) for file in files)
            raise InputError(f"{where}: --{name} fits no file, as none is {lacks}. Leave it out.")
    for role, key in named_columns(options).items():
        if role in must_fit and not any(key in map(column_key, file.header) for file in files):
            problem = (
                f"there is no column {getattr(options, role)!r}, which --{role.replace('_', '-')} "
                f"names{', here or in the other files' if files[1:] else ''}"
            )
            raise refuse(files[0].path, files[0].header, problem)


def _keep_splits(files: list["_File"], wanted: Sequence[str], must_fit: bool) -> None:
    """Of each file whose rows are of several splits, keep the one that is `wanted` of it."""
    found = [(file, Counter(file.pairs.extra.get("split", ()))) for file in files]
    mixed = [(file, splits) for file, splits in found if len(splits) > 1]
    if wanted and len(wanted) != len(mixed) and (mixed or must_fit):
        raise InputError(
            "--keep-split takes one name for each file whose split column has several, in order. "
            f"Those files are: {', '.join(str(file.path) for file, _ in mixed) or 'none'}."
        )
    for i, (file, splits) in enumerate(mixed):
        if wanted:
            keep = {name for name in splits if name.casefold() == wanted[i].casefold()}
            if not keep:
                raise InputError(f"{file.path}: --keep-split must be one of {listed(splits)}.")
            column = file.pairs.extra["split"]
            file.pairs = file.pairs.take([row for row, name in enumerate(column) if name in keep])
            note(f"{file.path}: kept the {len(file.pairs):,} rows of the split {wanted[i]!r}")
        elif any(name.casefold().startswith(("train", "test")) for name in splits):
            warn(
                f"{file.path}: the rows of the splits {listed(splits)} were all read. Choose with "
                "--keep-split, as in --train FILE --dev FILE --keep-split train test."
            )


class _File:
    """One file on its way to Pairs: opened, read with its labels as spelled, then finished."""

    def __init__(self, path: Path, options: FileOptions, alone: bool) -> None:
        self.path, self.source = path, open_source(path, expected_columns(options), options, alone)
        self.head = list(islice(self.source.records, 1000))  # JSON rows need not have every key
        if not self.head:
            raise InputError(
                f"{path} has no rows. It needs a header line, or --header, and at least one row."
            )
        self.header = list(dict.fromkeys(name for _, names, _ in self.head for name in names))
        self.places: dict[str, str] = {}  # where each label is first seen
        self.dropped: dict[str, list[Any]] = {}  # reason -> [count, first place]

    def read(self, roles: dict[str, list[str]]) -> None:
        @lru_cache(1000)
        def positions(names: tuple[str, ...]) -> list[list[int]]:
            keys = [column_key(name) for name in names]
            return [[i for i, key in enumerate(keys) if key in role] for role in roles.values()]

        path, self.roles = self.path, roles
        columns: dict[str, list[str]] = {role: [] for role in roles}
        guarded, evidence_lists = is_guarded(path, self.header), False
        for place, names, values in chain(self.head, self.source.records):
            row = {}
            for role, found in zip(roles, positions(names), strict=True):
                value = values[found[0]] if found else ""
                if len(found) > 1 and role not in EXTRA and any(values[i] != value for i in found):
                    both = " and ".join(repr(names[i]) for i in found)
                    raise InputError(
                        f"{path}, {place}: the columns {both} differ, and either could be the "
                        f"{role}. Choose with --{role.replace('_', '-')} NAME, or remove one."
                    )
                if type(value) is not str and role in EXTRA:
                    value = str(value) if type(value) is int else ""
                elif type(value) is not str:
                    evidence_lists |= isinstance(value, list) and list in map(type, value)
                    value = _as_text(value, role, f"{path}, {place}: {names[found[0]]!r}")
                if len(value) > MAX_LINE:
                    raise InputError(f"{path}, {place}: over {MAX_LINE:,} characters. Shorten it.")
                value = unguard(value) if guarded else value
                row[role] = value if value.isascii() else _SURROGATE.sub("\ufffd", value)
            if not row["text_a"].strip() or not row.get("text_b", "-").strip():
                self.dropped.setdefault("an empty text", [0, place])[0] += 1
                continue
            self.places.setdefault(row["label"], place)
            if len(self.places) > 10 * MAX_CLASSES:  # surely too many, however they are spelled
                raise too_many_classes(path)
            for role, value in row.items():
                unique = role in ("text_a", "text_b", "id")
                columns[role].append(value if unique else sys.intern(value))
        self.pairs = Pairs(
            _unwrap(columns.pop("text_a")),
            _unwrap(columns.pop("text_b")) if "text_b" in columns else None,
            columns.pop("label"),
            {
                name: [cell.strip() for cell in cells]
                for name, cells in columns.items()
                if any(cells)
            },
            str(path),
            _remark(path, evidence_lists),
        )

    def spellings(self) -> Spellings:
        places = {raw: self.places[raw] for raw, _ in Counter(self.pairs.labels).most_common()}
        column = "".join(self.roles["label"][:1])
        if column and column in map(column_key, places) and not self.source.used & {"header"}:
            warn(
                f"{self.path}: the name of the label's column is also a label. If the first line "
                "is a row, give --header NAME NAME ... in place of --text-a and --label."
            )
        names = self.source.classes.get(column, ())
        return Spellings(self.path, places, names, hans="heuristic" in self.roles)

    def finish(self, meaning: Meaning, unlabelled: bool) -> Pairs:
        """Name the labels, drop the rows that have none, and say what was done."""
        pairs, counts = self.pairs, Counter(self.pairs.labels)
        pairs.labels = [meaning[raw] or "" for raw in pairs.labels]
        pairs.extra.pop("split", None)
        if None in meaning.values() and not unlabelled:
            pairs = pairs.take([i for i, name in enumerate(pairs.labels) if name])
            for raw in (raw for raw in counts if meaning[raw] is None):
                self.dropped[f"no label ({raw!r})"] = [counts[raw], self.places[raw]]
        for reason, (count, place) in self.dropped.items():
            rows = "1 row" if count == 1 else f"{count:,} rows"
            note(f"{self.path}: dropped {rows} with {reason}, first at {place}")
        if not pairs:
            raise InputError(
                f"{self.path} has no row with both text and a label. Give a labelled file."
            )

        spelled = {column_key(name): name for name in reversed(self.header)}
        taken = [
            f"{role} is {spelled[keys[0]]!r}"
            for role, keys in self.roles.items()
            if keys and role not in EXTRA
        ]
        senses = {
            ("" if label_key(raw) == label_key(name) else f"{label_key(raw)} as ") + listed([name])
            for raw, name in meaning.items()
            if name
        }
        shown = ", ".join(sorted(senses)[:12] + ["..."] * (len(senses) > 12))
        note(f"{self.path}: {', '.join(taken)}; {f'labels {shown}' if shown else 'no labels'}")
        return pairs


def _as_text(value: Any, role: str, where: str) -> str:
    if value is None or isinstance(value, bool | int | float):
        return "" if value is None or value != value else str(value).lower()  # NaN differs from NaN
    if isinstance(value, list) and where.lower().endswith("'evidence'"):
        sentences = [item[2] if type(item) is list and len(item) > 2 else item for item in value]
        if all(isinstance(sentence, str) for sentence in sentences):  # [page, line, sentence]
            return " ".join(sentences)
        raise InputError(
            f"{where} holds pointers into Wikipedia and no evidence text, as FEVER's raw files do. "
            "Use a copy with the sentences, such as the one that --task fever downloads."
        )
    remedy = SEVERAL if role == "label" and isinstance(value, list) else "Give one text there"
    raise InputError(f"{where} is a {type(value).__name__}. {remedy}.")


def _unwrap(texts: list[str]) -> list[str]:
    """Decode b'...' in place: PAWS-QQP's script writes Python's repr of bytes."""
    for i, text in enumerate(texts):
        if _BYTES.fullmatch(text.strip()):
            literal = text.strip().encode().decode("ascii", "backslashreplace")
            try:
                with warnings.catch_warnings(action="error"):
                    texts[i] = ast.literal_eval(literal).decode("utf-8")
            except (SyntaxError, ValueError):
                continue  # not a repr after all
    return texts


def _remark(path: Path, evidence_lists: bool) -> str:
    if evidence_lists:
        remark = "laid out as copenlu/fever_gold_evidence, a substitute for the paper's FEVER files"
    elif (
        path.stat().st_size < 200_000
        and hashlib.sha256(path.read_bytes()).hexdigest() == UNOFFICIAL_PAWS
    ):
        remark = "an unofficial copy of PAWS-QQP, under Quora's terms of service"
    else:
        return ""
    note(f"{path} is {remark}.")
    return remark
