"""A file of some program's answers, joined to the rows that they are for."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from ..data import InputError, Pairs
from ..output.files import as_csv, unguard
from ..output.messages import flag, note
from .columns import IDS, LABELS, TEXTS, Reading, mended, open_tables, plain_flags, role_cells
from .labels import FRACTION, Column, label_rows, name_labels, parse_labels, usable_rows
from .tables import Table, open_table
from .tasks import TASKS, Task, class_of, label_key
from .text import listed

_PREDICTIONS = "prediction predicted predictedlabel predlabel pred predictions preds ypred".split()
_MADE_UP = "text-"  # starts the id that a row without one gets from its texts

_Columns = dict[str, list[str]]  # by their keys


def predictions_csv(pairs: Pairs, answers: Sequence[str]) -> str:
    """HANS's official scorer wants this header, although the second column holds predictions."""
    return as_csv(["pairID", "gold_label"], zip(_ids(pairs), answers, strict=True))


def _ids(pairs: Pairs) -> list[str]:
    """A missing id comes from the texts, not the position, so that it survives sampling."""
    ids = pairs.extra.get("id", [""] * len(pairs))
    digests = (hashlib.sha256(json.dumps([a, b]).encode()).hexdigest() for a, b, _ in pairs.rows())
    return [own or _MADE_UP + digest[:16] for own, digest in zip(ids, digests, strict=True)]


def read_predictions(
    predictions: Any, table: Any, *, task: Task | None = None, **flags: Any
) -> tuple[Pairs, Tensor, list[str], bool]:
    """The scored rows, their logits (rows, K), the classes, and whether the logits are real.

    They are real if the file has each class's probability. Otherwise they are one-hot.
    """
    flags = plain_flags(flags)
    (data,), reading = open_tables({"table": table}, task, None, flags, every_column=True)
    expected = {*_PREDICTIONS, *LABELS, *IDS, *TEXTS, *data.roles["label"]}
    encoding = {"encoding": flags.get("encoding")}
    file = open_table(predictions, "the predictions", expected, encoding, needed=None)
    position = _answer_column(file, data)
    answers = [unguard(cell).strip() for cell in file.cells(position, strict=True)]

    truth = Column(data, role_cells(data, "label"))
    labels = flags.get("labels", [])
    if not (task or labels or truth.words or data.class_names) and truth.has_doubtful_minus_one():
        # It is a class if the program answers so, and otherwise no label.
        unused = {"-1"} - Column(file, answers).numbers
        labels = sorted(truth.numbers - unused, key=int)
    (pairs,) = label_rows([data], task, reading, labels)

    lines = _join(file, position, answers, data, pairs)
    pairs = pairs.take(list(lines))
    file.frame = file.frame.iloc[list(lines.values())]
    answers = [answers[line] for line in lines.values()]
    is_like_the_data = data.roles["text_a"][0] in file.keys and "pred" not in file.keys[position]
    if is_like_the_data and answers == [truth.cells[row] for row in lines]:
        raise file.column_error("it repeats the true labels. Add a column called prediction")

    classes, answers = _name_answers(file, answers, pairs, task, reading, labels)
    chosen = torch.tensor([classes.index(answer) for answer in answers])
    shares = _probabilities(file, classes)
    if shares is not None and torch.equal(shares.argmax(1), chosen):
        return pairs, shares.clamp(min=1e-12).log().float(), classes, True
    return pairs, torch.eye(len(classes))[chosen], classes, False


def _answer_column(file: Table, data: Table) -> int:
    """The danger is a column called "label", which may hold the answers or the true labels."""
    keys = {i: key for i, key in enumerate(file.keys) if not _is_scores(file.cells(i))}
    found = [i for i, key in enumerate(file.keys) if key == "prediction"]
    found = found or [i for i, key in keys.items() if key in _PREDICTIONS]
    found = found or [i for i, key in keys.items() if "pred" in key]
    if not found and set(keys.values()) <= {*LABELS, *IDS, *TEXTS, *data.keys, ""}:
        found = [i for i, key in keys.items() if key in (*LABELS, *data.roles["label"])]
    if len(found) != 1:
        raise file.column_error("call the column of the answers prediction")
    note(f"{file.name}: the predictions are the column {file.frame.columns[found[0]]!r}")
    return found[0]


def _is_scores(column: list[str]) -> bool:
    decimals = filter(FRACTION.fullmatch, column)
    return any(FRACTION.fullmatch(label_key(cell)) for cell in decimals)  # 1.0 is no score


def _plain(column: list[str]) -> list[str]:
    """Without what saving changes. pandas turns the id 7 into 7.0 as soon as one id is missing."""
    texts = (" ".join(mended(cell).lstrip("'").split()) for cell in column)
    return [text[:-2] if re.fullmatch(r"[0-9]+\.0", text) else text for text in texts]


def _join(
    file: Table, position: int, answers: list[str], data: Table, pairs: Pairs
) -> dict[int, int]:
    """Row of the data -> row of the file. They must agree in every id and text that both have."""
    theirs = {key: _plain(file.cells(i)) for i, key in enumerate(file.keys) if i != position}
    ours = _our_columns(data, pairs, theirs)
    shared = [key for key in theirs if key in ours and key not in ("", *data.roles["label"])]
    links = [key for key in shared if _tells_rows_apart(key, ours[key])]
    their_keys = [tuple(theirs[key][i] for key in links) for i in range(len(answers))]
    our_keys = [tuple(ours[key][i] for key in links) for i in range(len(pairs))]

    rows = usable_rows(data, pairs)
    order = range(len(pairs)) if len(answers) == len(pairs) else rows  # dropped rows may have some
    if their_keys == [our_keys[row] for row in order]:
        if not links:
            _check_order(file, theirs, {key: [ours[key][i] for i in order] for key in ours})
        return {row: line for line, row in enumerate(order) if pairs.labels[row]}
    if not links:
        raise _no_join(file, f"it has {len(answers):,} answers for {len(rows):,} rows")

    with_key = [row for row in rows if any(our_keys[row])] or rows
    if len(with_key) < len(rows):
        note(f"{file.name}: scoring only the {len(with_key):,} of {len(rows):,} rows with an id")
    lines_of = defaultdict(list)
    for line, row_key in enumerate(their_keys):
        lines_of[row_key].append(line)
    for row_key in dict.fromkeys(our_keys[row] for row in with_key):
        different = {answers[line] for line in lines_of[row_key]}
        if len(different) != 1:
            count = "different answers" if different else "no answer"
            raise _no_join(file, f"it has {count} for {listed(links)} = {listed(row_key)}")
    return {row: lines_of[our_keys[row]][0] for row in with_key}


def _our_columns(data: Table, pairs: Pairs, theirs: _Columns) -> _Columns:
    """The data's columns. Its texts and ids also answer to the names that saved answers use."""
    ours = {"texta": pairs.text_a, "textb": pairs.text_b or []}
    ids = pairs.extra.get("id", [])
    ours |= {key: ids for key in IDS if key in theirs and not _are_row_numbers(theirs[key])}
    ours |= {key: data.cells(i) for i, key in enumerate(data.keys)}
    has_made_up_ids = any(cell.startswith(_MADE_UP) for cell in theirs.get("pairid", ()))
    ours["pairid"] = _ids(pairs) if has_made_up_ids else ids
    return {key: _plain(column) for key, column in ours.items() if column}


def _tells_rows_apart(key: str, column: list[str]) -> bool:
    filled = [cell for cell in column if cell]
    is_varied = 2 * len(set(filled)) > len(filled) and not _is_scores(filled)
    return bool(filled) and (key in IDS or key in TEXTS or is_varied)


def _check_order(file: Table, theirs: _Columns, ours: _Columns) -> None:
    """With no ids, the answers are taken in order, unless a column leaves that in doubt."""
    for key, column in theirs.items():
        if key in ours:  # such as the true labels
            is_sound = list(map(label_key, column)) == list(map(label_key, ours[key]))
        elif _are_row_numbers(column):  # or are they ids? No matter, if neither file is shuffled.
            counters = [column, *filter(_are_row_numbers, ours.values())]
            is_sound = all(counter == sorted(counter, key=int) for counter in counters)
        else:
            is_sound = not _tells_rows_apart(key, column)
        if not is_sound:
            raise _no_join(file, f"by its column {key!r}, the rows may be in another order")


def _are_row_numbers(column: list[str]) -> bool:
    """Whether a column holds 0, 1, 2... or 1, 2, 3..., in any order."""
    return any(set(column) == set(map(str, range(start, len(column) + start))) for start in (0, 1))


def _no_join(file: Table, problem: str) -> InputError:
    return InputError(
        f"{file.name} does not fit the data: {problem}. Give both files a column of the same "
        "name with a different id for each row, or give only the answers, in the order of the rows."
    )


def _name_answers(
    file: Table,
    answers: list[str],
    pairs: Pairs,
    task: Task | None,
    reading: Reading,
    labels: list[str],
) -> tuple[list[str], list[str]]:
    """The classes, and each answer as one of them. Its numbers mean what the labels' do."""
    classes = reading.classes
    merged = [name for name in set(pairs.labels) if name.startswith("non-") and name[4:] in classes]
    names: Sequence[str] = ()
    if "non-entailment" in merged:  # HANS takes the answers of a model with MNLI's three classes
        classes = list(dict.fromkeys([*classes, *TASKS["mnli"].labels]))
        names = () if labels else TASKS["mnli"].labels
    if all(re.fullmatch("LABEL_[0-9]+", answer) and answer not in classes for answer in answers):
        # A Hugging Face pipeline counts a model's outputs from 0, however the data is numbered.
        names = parse_labels(labels)[0] or list(reading.numbers.values())
        if not names and not task and "0" not in classes:
            remedy = f"Give {flag('labels')} with the classes in the order of the model's outputs"
            raise file.error(0, f"{answers[0]!r} is none of {listed(classes)}. {remedy}.")
        answers = [answer.removeprefix("LABEL_") for answer in answers]

    column = Column(file, answers, names)
    (meaning,) = name_labels([column], task, replace(reading, classes=classes), labels)
    for spelling, name in meaning.items():
        if not name:
            raise column.error(column.keys[spelling], "is no answer. Give a class on each line.")
    answers = [meaning[cell] for cell in answers]
    if len(merged) == 1 and set(pairs.labels) <= {merged[0], merged[0][4:]}:
        kept = merged[0][4:]
        return [kept, merged[0]], [kept if answer == kept else merged[0] for answer in answers]
    others = sorted({*pairs.labels, *answers} - set(classes))
    if others:
        remedy = f"Give {flag('labels', others[0].removeprefix('non-'), others[0])}"
        raise InputError(f"{file.name}: {others[0]!r} stands for several classes. {remedy}.")
    return classes, answers


def _probabilities(file: Table, classes: list[str]) -> Tensor | None:
    """(rows, K), if each class has a column of them, such as p_good."""
    named = {class_of(name[2:], classes): name for name in file.frame if name.startswith("p_")}
    if not named.keys() >= set(classes) or not file.frame.columns.is_unique:
        return None
    frame = file.frame[[named[name] for name in classes]].apply(pd.to_numeric, errors="coerce")
    shares = torch.tensor(frame.to_numpy(dtype=float))
    is_sound = (shares >= 0).all() and ((shares.sum(1) - 1).abs() < 0.02).all()
    return shares if is_sound else None
