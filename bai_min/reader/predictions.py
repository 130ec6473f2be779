"""Predictions files in the official HANS format, and CSV that is safe to open in a spreadsheet."""

import codecs
import csv
import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from ..data import InputError, Pairs
from ..output.files import atomic_write
from ..output.messages import note
from ._answers import _Answers
from .labels import Spellings, numbering
from .options import FileOptions
from .tasks import Task, match_label

_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")  # how a cell starts that a spreadsheet would run
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?")
_OUR_HEADER = re.compile(
    r"(id,)?text_a,(text_b,)?(label,)?(environment_of_[0-9]|reference_prediction,|prediction,p_)"
)
_MADE_UP = "text-"  # starts the id that a row without one gets from its texts


def write_csv(path: str | Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a whole file or none. A text that a spreadsheet would run gets a leading apostrophe."""
    with atomic_write(Path(path)) as file:
        text = codecs.getwriter("utf-8")(file, "replace")
        plain = csv.writer(text, lineterminator="\n")  # the HANS scorer knows no quotes
        quoted = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        for row in chain([header], rows):
            # Some spreadsheets would start a new cell, and so a formula, at one of these.
            may_split = any(isinstance(cell, str) and re.search("[;\t\r]", cell) for cell in row)
            writer = quoted if may_split else plain
            writer.writerow(_guard(cell) for cell in row)


def _guard(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def unguard(cell: str) -> str:
    """A cell without the apostrophe that `write_csv` gave it."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def is_guarded(path: Path, header: Sequence[str]) -> bool:
    """Whether `write_csv` wrote these rows, for a run or for `evaluate --save-rows`."""
    if _OUR_HEADER.match(",".join(header)):
        return True
    # The rows.csv of a method without a reference model has no column that gives it away.
    has_only_rows = "text_a" in header and set(header) <= {"id", "text_a", "text_b", "label"}
    return path.name == "rows.csv" and has_only_rows


def write_predictions(path: str | Path, pairs: Pairs, names: Sequence[str]) -> None:
    """HANS's scorer wants this header, although the second column holds predictions."""
    write_csv(path, ["pairID", "gold_label"], zip(_ids(pairs), names, strict=True))


def read_predictions(
    path: str | Path, pairs: Pairs, task: Task | None = None, options: FileOptions | None = None
) -> tuple[Pairs, list[str]]:
    """The rows of `pairs` that the file can be matched to, and its label name for each."""
    options = options or FileOptions()
    classes = list(dict.fromkeys([*(task.labels if task else options.labels), *pairs.labels]))
    answers = _Answers(Path(path).expanduser(), options.encoding, classes)
    ids = [unguard(cell).strip() for cell in answers.ids]
    names = [unguard(cell).strip() for cell in answers.predictions]
    names = _name_numbers(path, names, pairs, classes, task, options.labels)

    has_our_ids = any(key.startswith(_MADE_UP) for key in ids)
    if has_our_ids:
        names = _match_by_id(path, ids, names, pairs)
    elif any(ids) and any(_own_ids(pairs)):
        pairs = _rows_with_ids(path, pairs)
        names = _match_by_id(path, ids, names, pairs)
    else:
        names = _match_in_order(path, ids, names, pairs)

    answered = set(zip(names, pairs.labels, strict=True))
    all_correct = all(match_label(name, classes) == label for name, label in answered)
    answers.check_not_the_truth(all_correct)
    return pairs, names


def _own_ids(pairs: Pairs) -> list[str]:
    return pairs.extra.get("id", [""] * len(pairs))


def _ids(pairs: Pairs) -> list[str]:
    """A missing id comes from the texts, not the position, so that it survives sampling."""
    ids = []
    for own, (text_a, text_b, _) in zip(_own_ids(pairs), pairs.rows(), strict=True):
        texts = json.dumps([text_a, text_b]).encode()
        ids.append(own or _MADE_UP + hashlib.sha256(texts).hexdigest()[:16])
    return ids


def _rows_with_ids(path: str | Path, pairs: Pairs) -> Pairs:
    rows = [i for i, own in enumerate(_own_ids(pairs)) if own]
    if len(rows) < len(pairs):
        note(f"{path}: scoring only the {len(rows):,} of {len(pairs):,} rows that have an id")
    return pairs.take(rows)


def _match_in_order(path: str | Path, ids: list[str], names: list[str], pairs: Pairs) -> list[str]:
    if len(names) != len(pairs):
        raise InputError(
            f"{path} has {len(names):,} predictions for {len(pairs):,} rows, and no ids in "
            "common. Give one prediction for each labelled row in order, or ids in both files."
        )
    note(f"{path}: no ids to match by, so the predictions are taken in order")
    row_numbers = [str(number) for number in range(len(names))]
    if set(ids) == set(row_numbers):  # as in GLUE's submissions
        by_number = dict(zip(ids, names, strict=True))
        return [by_number[number] for number in row_numbers]
    return names


def _match_by_id(path: str | Path, ids: list[str], names: list[str], pairs: Pairs) -> list[str]:
    given: dict[str, list[str]] = {}
    for key, name in zip(ids, names, strict=True):
        given.setdefault(_plain_id(key), []).append(name)
    wanted = [_plain_id(key) for key in _ids(pairs)]
    missing = [key for key in wanted if key not in given]
    if missing:
        raise InputError(
            f"{path} has no prediction for {len(missing):,} of the {len(wanted):,} rows, such as "
            f"id {missing[0]!r}. Check that it was made for this split, and for all of its rows."
        )

    # MNLI repeats some ids. Such rows take their predictions in order, or all take the same.
    for key, count in Counter(wanted).items():
        if len(given[key]) != count:
            if len(set(given[key])) > 1:
                raise InputError(f"{path} has different predictions for id {key!r}. Keep one.")
            given[key] = [given[key][0]] * count
    in_turn = {key: iter(predictions) for key, predictions in given.items()}
    return [next(in_turn[key]) for key in wanted]


def _plain_id(key: str) -> str:
    """pandas turns the id 7 into 7.0 as soon as one id is missing."""
    return re.sub(r"^([0-9]+)\.0$", r"\1", key)


def _name_numbers(
    path: str | Path,
    names: list[str],
    pairs: Pairs,
    classes: Sequence[str],
    task: Task | None,
    labels: Sequence[str],
) -> list[str]:
    """Integers are named as a file's labels would be. Those that fit no order stay as they are."""
    hans = "heuristic" in pairs.extra and "non-entailment" in pairs.labels
    file = Spellings(path, dict.fromkeys(names, ""), hans=hans)
    order, numbered = numbering(file, classes, task, labels)
    if not order:
        return names
    senses = [f"{number} as {name!r}" for number, name in numbered.items()]
    note(f"{path}: predictions {', '.join(senses)}")
    return [numbered.get(file.keys[name], name) for name in names]
