"""Predictions files in the official HANS format, and CSV that is safe to open in a spreadsheet."""

import codecs
import csv
import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..data import InputError, Pairs
from ..output.atomic import atomic_write
from ..output.messages import note
from .columns import EXTRA, column_key
from .formats import open_source
from .labels import Spellings, numbering
from .options import FileOptions
from .tasks import Task

_IDS = EXTRA["id"]
# A prediction comes before a label, for a file that holds both.
_NAMES = ["prediction", "predicted", "predictedlabel", "pred", "goldlabel", "label"]
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?")
_OUR_HEADER = re.compile(
    r"(id,)?text_a,(text_b,)?(label,)?(environment_of_[0-9]|reference_prediction,|prediction,p_)"
)
_MADE_UP = "text-"  # starts the id that a row without one gets from its texts


def write_csv(path: str | Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a whole file or none. A text that a spreadsheet would run gets a leading apostrophe."""

    def guard(cell: object) -> object:
        risky = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
        return f"'{cell}" if risky else cell

    with atomic_write(Path(path)) as file:
        text = codecs.getwriter("utf-8")(file, "replace")
        plain = csv.writer(text, lineterminator="\n")  # the HANS scorer knows no quotes
        quoted = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        for part in ([header], rows):
            for row in part:
                # Some spreadsheets would start a new cell, and so a formula, at one of these.
                splits = any(isinstance(cell, str) and re.search("[;\t\r]", cell) for cell in row)
                (quoted if splits else plain).writerow(map(guard, row))


def is_guarded(path: Path, header: Sequence[str]) -> bool:
    """Whether `write_csv` wrote these rows, for a run or for `evaluate --save-rows`."""
    bare = path.name == "rows.csv" and {*header} <= {"id", "text_a", "text_b", "label"}
    return (bare and "text_a" in header) or bool(_OUR_HEADER.match(",".join(header)))


def unguard(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell


def write_predictions(path: str | Path, pairs: Pairs, names: Sequence[str]) -> None:
    write_csv(path, ["pairID", "gold_label"], zip(_ids(pairs), names, strict=True))


def read_predictions(
    path: str | Path, pairs: Pairs, task: Task | None = None, options: FileOptions | None = None
) -> tuple[Pairs, list[str]]:
    """The rows of `pairs` that the file can be matched to, and its label name for each."""
    options = options or FileOptions()
    ids, names = _read(Path(path).expanduser(), options.encoding)
    names = _named(path, names, pairs, task, options.labels)
    own = pairs.extra.get("id", [""] * len(pairs))
    ours = any(key.startswith(_MADE_UP) for key in ids)
    if not any(ids) or not (any(own) or ours):
        if len(names) != len(pairs):
            raise InputError(
                f"{path} has {len(names):,} predictions for {len(pairs):,} rows, and no ids in "
                "common. Give one prediction for each labelled row in order, or ids in both files."
            )
        note(f"{path}: no ids to match by, so the predictions are taken in order")
        if set(ids) == set(map(str, range(len(ids)))):  # row numbers, as in GLUE's submissions
            names = [name for _, name in sorted(zip(map(int, ids), names, strict=True))]
        return pairs, names

    if not ours and not all(own):
        pairs = pairs.take([i for i, key in enumerate(own) if key])
        note(f"{path}: scoring only the {len(pairs):,} of {len(own):,} rows that have an id")
    keys = _ids(pairs)
    # pandas turns the id 7 into 7.0 as soon as one id is missing.
    ids, keys = ([re.sub(r"^([0-9]+)\.0$", r"\1", key) for key in side] for side in (ids, keys))
    given: dict[str, list[str]] = {}
    for key, name in zip(ids, names, strict=True):
        given.setdefault(key, []).append(name)
    if missing := [key for key in keys if key not in given]:
        raise InputError(
            f"{path} has no prediction for {len(missing):,} of the {len(keys):,} rows, such as id "
            f"{missing[0]!r}. Check that it was made for this split, and for all of its rows."
        )
    for key, count in Counter(keys).items():  # MNLI repeats some ids: those go in order
        if len(set(given[key])) > 1 and len(given[key]) != count:
            raise InputError(f"{path} has different predictions for id {key!r}. Keep one.")
        given[key] = given[key][::-1] if len(given[key]) == count else given[key][:1] * count
    return pairs, [given[key].pop() for key in keys]


def _ids(pairs: Pairs) -> list[str]:
    """A missing id comes from the texts, not the position, so that it survives sampling."""
    own = pairs.extra.get("id", [""] * len(pairs))
    return [
        key or _MADE_UP + hashlib.sha256(json.dumps([a, b]).encode()).hexdigest()[:16]
        for key, (a, b, _) in zip(own, pairs.rows(), strict=True)
    ]


def _named(
    path: str | Path, names: list[str], pairs: Pairs, task: Task | None, labels: Sequence[str]
) -> list[str]:
    """Integers are named as a file's labels would be. Those that fit no order stay as they are."""
    hans = "heuristic" in pairs.extra and "non-entailment" in pairs.labels
    file = Spellings(path, dict.fromkeys(names, ""), hans=hans)
    classes = list(dict.fromkeys([*(task.labels if task else labels), *pairs.labels]))
    order, numbered = numbering(file, classes, task, labels)
    if not order:
        return names
    senses = [f"{number} as {name!r}" for number, name in numbered.items()]
    note(f"{path}: predictions {', '.join(senses)}")
    return [numbered.get(file.keys[name], name) for name in names]


def _read(path: Path, encoding: str | None) -> tuple[list[str], list[str]]:
    ids, names = [], []
    source = open_source(path, {*_IDS, *_NAMES}, FileOptions(encoding=encoding))
    for place, header, values in source.records:
        row = {column_key(name): value for name, value in zip(header, values, strict=False)}
        key, name = (next((row[k] for k in usual if k in row), "") for usual in (_IDS, _NAMES))
        key, name = (str(cell) if type(cell) in (int, float) else cell for cell in (key, name))
        if not isinstance(key, str) or not isinstance(name, str) or not name.strip():
            raise InputError(
                f"{path}, {place}: found no prediction. The file needs the header "
                "pairID,gold_label and then an id and a label on each line."
            )
        ids.append(unguard(key).strip())
        names.append(unguard(name).strip())
    return ids, names
