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
from . import Reading, label_rows, open_tables, plain_flags, usable_rows
from .columns import IDS, LABELS, TEXTS, cells, column_error, decode_literals, role_cells
from .labels import FRACTION, Column, class_of, classes_of, is_scale, name_labels, parse_labels
from .tables import Table, open_table
from .tasks import TASKS, Task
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
    (data,), reading = open_tables({"table": table}, task, None, flags)
    expected = {*_PREDICTIONS, *LABELS, *IDS, *TEXTS, *data.roles["label"]}
    file = open_table(predictions, "the predictions", expected, {"encoding": flags.get("encoding")})
    position = _answer_column(file, data)
    answers = [unguard(cell).strip() for cell in cells(file, position)]

    # Beside 0 and others, -1 is a class if the program answers so, and otherwise no label.
    truth = Column(data, role_cells(data, "label"))
    is_open = not (reading.classes or "labels" in flags or truth.words or data.class_names)
    if is_open and "-1" in truth.numbers and not is_scale(truth.numbers):
        unused = {"-1"} - Column(file, answers).numbers
        flags["labels"] = list(classes_of(truth.numbers - unused))
    (pairs,) = label_rows([data], task, reading, flags)
    rows = usable_rows(data, pairs)
    lines = _join(file, position, answers, data, pairs, rows)
    pairs = pairs.take(list(lines))
    file.frame = file.frame.iloc[list(lines.values())]
    answers = [answers[line] for line in lines.values()]
    is_like_the_data = data.roles["text_a"][0] in file.keys and "pred" not in file.keys[position]
    if is_like_the_data and answers == [truth.cells[row] for row in lines]:
        raise column_error(file, "it repeats the true labels. Add a column called prediction")

    classes, answers = _name_answers(file, answers, pairs, task, reading, flags)
    chosen = torch.tensor([classes.index(answer) for answer in answers])
    shares = _probabilities(file, classes)
    if shares is not None and torch.equal(shares.argmax(1), chosen):
        return pairs, shares.clamp(min=1e-12).log().float(), classes, True
    return pairs, torch.eye(len(classes))[chosen], classes, False


def _answer_column(file: Table, data: Table) -> int:
    """The danger is a column called "label", which may hold the answers or the true labels."""
    keys = file.keys
    could = [i for i in range(len(keys)) if not _is_scores(cells(file, i, strict=False))]
    found = [i for i, key in enumerate(keys) if key == "prediction"]
    found = found or [i for i in could if keys[i] in _PREDICTIONS]
    found = found or [i for i in could if "pred" in keys[i]]
    if not found:
        found = [i for i in could if keys[i] in (*LABELS, *data.roles["label"])]
        unexplained = [i for i in could if keys[i] not in (*LABELS, *IDS, *TEXTS, *data.keys, "")]
        found += unexplained if found else []
    if len(found) != 1:
        raise column_error(file, "call the column of the answers prediction, in a header line")
    note(f"{file.name}: the predictions are the column {file.frame.columns[found[0]]!r}")
    return found[0]


def _is_scores(column: list[str]) -> bool:
    return any(FRACTION.fullmatch(cell) and cell.rstrip("0")[-1] not in ".," for cell in column)


def _plain(column: list[str]) -> list[str]:
    """Without what saving changes. pandas turns the id 7 into 7.0 as soon as one id is missing."""
    texts = (" ".join(cell.lstrip("'").split()) for cell in decode_literals(column))
    return [text[:-2] if re.fullmatch(r"[0-9]+\.0", text) else text for text in texts]


def _join(
    file: Table, position: int, answers: list[str], data: Table, pairs: Pairs, rows: list[int]
) -> dict[int, int]:
    """Row of the data -> row of the file. They must agree in every id and text that both have."""
    ours = {key: _plain(cells(data, i, strict=False)) for i, key in enumerate(data.keys)}
    theirs = {key: _plain(cells(file, i, strict=False)) for i, key in enumerate(file.keys)}
    del theirs[file.keys[position]]
    if any(cell.startswith(_MADE_UP) for cell in theirs.get("pairid", ())):
        ours["pairid"] = _plain(_ids(pairs))
    elif "id" in pairs.extra:  # which `predictions_csv` calls pairID
        ours["pairid"] = _plain(pairs.extra["id"])
    links = _links(theirs, ours, data)
    their_keys = [tuple(theirs[key][i] for key in links) for i in range(len(answers))]
    our_keys = [tuple(ours[key][i] for key in links.values()) for i in range(len(pairs))]

    for order in (rows, range(len(pairs))):  # a file may have answers for the dropped rows too
        if their_keys == [our_keys[row] for row in order]:
            if not links:
                _check_order(
                    file, data, theirs, {key: [ours[key][i] for i in order] for key in ours}
                )
            line_of = {row: line for line, row in enumerate(order)}
            return {row: line_of[row] for row in rows}
    if not links:
        raise _no_join(file, data, f"it has {len(answers):,} answers for {len(rows):,} rows")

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
            raise _no_join(file, data, f"it has {count} for {listed(links)} = {listed(row_key)}")
    return {row: lines_of[our_keys[row]][0] for row in with_key}


def _links(theirs: _Columns, ours: _Columns, data: Table) -> dict[str, str]:
    """A column of the file -> the same column of the data, for those that tell rows apart."""
    texts = [*data.roles["text_a"], *data.roles.get("text_b", ())]
    telling = {}
    for key, column in ours.items():
        values = set(column) - {""}
        is_varied = 2 * len(values) > len(column) - column.count("") and not _is_scores(column)
        if values and (key in texts or key in IDS or is_varied) and key not in data.roles["label"]:
            telling[key] = values

    links = {}
    for key, column in theirs.items():
        if key and key in telling:
            links[key] = key
        elif telling and key not in LABELS and not _counts(column) and not _is_scores(column):
            # Under another name, a column is known by its values. An id or a text must be found.
            values = set(column)
            shares = {k: len(values & telling[k]) / len(telling[k]) for k in telling}
            best = max(shares, key=lambda other: shares[other])
            if shares[best] > 0.5 or key in TEXTS or (key in IDS and "pairid" in telling):
                links[key] = best
    return links


def _check_order(file: Table, data: Table, theirs: _Columns, ours: _Columns) -> None:
    """With no ids, the answers are taken in order, unless some column speaks against that."""
    for key, column in theirs.items():
        if _counts(column) and column not in ours.values():
            # Row numbers or ids? It does not matter, if neither file has such a column shuffled.
            counters = [column, *filter(_counts, ours.values())]
            is_sound = all(counter == sorted(counter, key=int) for counter in counters)
        else:  # such as the true labels, which the two may spell in different ways
            both = set(zip(column, ours.get(key, column), strict=True))
            is_swapped = any(a != b and (b, a) in both for a, b in both)
            is_sound = (len(both) == len(set(column)) and not is_swapped) or _is_scores(column)
        if not is_sound:
            raise _no_join(file, data, f"by its column {key!r}, the rows may be in another order")


def _counts(column: list[str]) -> bool:
    """Whether a column holds 0, 1, 2... or 1, 2, 3..., in any order."""
    return any(set(column) == set(map(str, range(start, len(column) + start))) for start in (0, 1))


def _no_join(file: Table, data: Table, problem: str) -> InputError:
    return InputError(
        f"{file.name} does not fit {data.name}: {problem}. Give both files a column of the same "
        "name with a different id for each row, or give only the answers, in the order of the rows."
    )


def _name_answers(
    file: Table,
    answers: list[str],
    pairs: Pairs,
    task: Task | None,
    reading: Reading,
    flags: dict[str, Any],
) -> tuple[list[str], list[str]]:
    """The classes, and each answer as one of them. Its numbers mean what the labels' do."""
    labels = flags.get("labels", [])
    classes = reading.classes
    merged = [name for name in set(pairs.labels) if name.startswith("non-") and name[4:] in classes]
    column = Column(file, answers)
    if "non-entailment" in merged:  # HANS takes the answers of a model with MNLI's three classes
        classes = list(dict.fromkeys([*classes, *TASKS["mnli"].labels]))
        column = Column(file, answers, () if labels else TASKS["mnli"].labels)
    if (
        all(re.fullmatch("LABEL_[0-9]+", answer) for answer in answers)
        and answers[0] not in classes
    ):
        # A Hugging Face pipeline counts a model's outputs from 0, however the data is numbered.
        names = parse_labels(labels)[0] or list(reading.numbers.values())
        if not names and not task and "0" not in classes:
            remedy = f"Give {flag('labels')} with the classes in the order of the model's outputs"
            raise file.error(
                0, f"{answers[0]!r} is none of the classes {listed(classes)}. {remedy}."
            )
        column = Column(file, [answer.removeprefix("LABEL_") for answer in answers], names)
    (meaning,) = name_labels([column], task, replace(reading, classes=classes), labels)
    for spelling, name in meaning.items():
        if not name:
            raise column.error(column.keys[spelling], "is no answer. Give a class on each line.")

    answers = [meaning[cell] for cell in column.cells]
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
