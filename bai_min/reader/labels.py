"""What each label means: a class, another spelling of one, its number, or no label.

With the classes "bad" and "good", a file's "Good" is a spelling, its "1" a number, and its "-1"
no label. A label's key is what its spellings share: see `label_key`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..data import InputError
from ..output.messages import flag, note
from .tables import Table
from .tasks import HANS, TASKS, Task, label_key, match_label
from .text import listed

_MAX_CLASSES = 1_000
FRACTION = re.compile(r"-?[0-9]*[.,][0-9]+(e-[0-9]+)?|[0-9]e-[0-9]+")

_INTEGER = re.compile("-?[0-9]+")
_UNLABELLED = {"", "-", "-1"}  # MNLI writes "-", and the Hugging Face Hub -1
_MISSING = {"nan", "na", "n/a", "#n/a", "<na>", "null", "?", ".", "\\n", "[]"}  # from R, pandas...
_INITIALS = {"e": "entailment", "n": "neutral", "c": "contradiction"}  # ANLI's


@dataclass
class Reading:
    """How a run's data was read. It is stored with the run, so that later tables agree with it."""

    classes: list[str] = field(default_factory=list)  # in the order of the model's outputs
    numbers: dict[str, str] = field(default_factory=dict)  # such as {"1": "awful", "2": "poor"}
    flags: dict[str, Any] = field(default_factory=dict)
    texts: list[str] = field(default_factory=list)  # the first table's columns of texts


class Column:
    """A table's labels, predictions or groups, as it spells them."""

    def __init__(self, table: Table, cells: list[str], names: Sequence[str] = ()) -> None:
        self.table = table
        self.cells = cells
        self.names = names  # what the table itself says that 0, 1... are
        self.counts = counts = Counter(cells)
        if len(counts.keys() - _UNLABELLED) > _MAX_CLASSES or max(map(len, counts)) > 1000:
            raise InputError(
                f"{table.name} is past the limit of {_MAX_CLASSES:,} different labels or groups, "
                "of 1,000 characters each. Name another column, or cut scores into ranges."
            )
        self.keys = {spelling: label_key(spelling) for spelling, _ in counts.most_common()}
        # "1,0" is 1 in German. But beside a plain "1", it is a list.
        self.keys |= {s: s for s in counts if s.endswith(",0") and s[:-2] in counts}

        found = set(self.keys.values()) - _UNLABELLED - _MISSING
        if found & {"0", "1"} and found <= {"0", "1", "false", "true"}:  # two programs wrote it
            bits = {"false": "0", "true": "1"}
            self.keys = {spelling: bits.get(key, key) for spelling, key in self.keys.items()}
        self.used = set(self.keys.values())
        self.numbers = {key for key in self.used if _INTEGER.fullmatch(key)}
        self.words = self.used - self.numbers - _UNLABELLED - _MISSING
        self.gaps = {"", "-", *_MISSING}  # the keys that are no value, unless they are a class
        if self.numbers and self.words == {"none"}:
            self.gaps.add("none")
            self.words = set()

    def spellings(self) -> dict[str, str]:
        """Key -> its commonest spelling, or the plain number."""
        names = {key: spelling.strip() for spelling, key in reversed(self.keys.items())}
        return names | {number: number for number in self.numbers}

    def error(self, key: str, message: str) -> InputError:
        row = next(row for row, cell in enumerate(self.cells) if self.keys[cell] == key)
        return self.table.error(row, f"{self.cells[row][:60]!r} {message}")


def classes_of(names: Iterable[str], labels: Sequence[str] = ()) -> tuple[str, ...]:
    """A training set's classes: `labels` if they hold all its names, or else those in order."""
    found = set(names) - {""}
    if labels and found <= set(labels):
        return tuple(labels)
    # Padding with zeros puts 2 before 10, and a short word before a long one. Stored runs have
    # their classes in this order, so it must not change.
    return tuple(sorted(found, key=lambda name: (name.zfill(9), name)))


def class_of(name: str, classes: Sequence[str]) -> str | None:
    """The class that `name` spells. As in HANS, "non-" and a class will do too."""
    found = match_label(name, classes) or match_label(name, [f"non-{c}" for c in classes])
    if not found and match_label("entailment", classes):
        return match_label(_INITIALS.get(label_key(name), name), classes)
    return found


def name_labels(
    columns: list[Column], task: Task | None, reading: Reading, given: Sequence[str]
) -> list[dict[str, str]]:
    """For each column, spelling -> class, or "" for no label. It completes `reading`.

    `given` is the flag `labels`, if it was given now. It names numbers, or else lists the classes.
    """
    names, stated = parse_labels(given)
    meanings = []
    if not reading.classes:
        # If the training table has other words, the names are only for the others' numbers.
        words_fit = all(class_of(word, names) for word in columns[0].words)
        if names and (words_fit or not any(column.numbers for column in columns[1:])):
            reading.classes = names
        else:
            meanings.append(_find_classes(columns[0]))
            reading.classes = list(classes_of(meanings[0].values()))
    classes = reading.classes
    for name in names:
        if not class_of(name, classes):
            raise InputError(f"{flag('labels', *given)}: {name!r} is none of {listed(classes)}.")

    # Numbers mean what their own table says, or else the flag, the training table or the task.
    tasks_names = task.labels if task and task.numbered else ()
    users = [column for column in columns if not column.table.is_a_tasks]
    flagged = users or (columns if given else [])  # a task's files only if there are no others
    for column in columns:
        in_use = [name for n, name in _counted(column.names).items() if n in column.numbers]
        if not all(class_of(name, classes) for name in in_use):
            column.names = ()
        is_hans = "heuristic" in column.table.keys and len(classes) > 2 and len(names) != 2
        if is_hans and not column.names and column.numbers <= {"-1", "0", "1"}:
            column.names = HANS  # its 1 is not MNLI's "neutral"
        if column not in flagged:
            column.names = column.names or tasks_names
    usual = reading.numbers or _counted(tasks_names)
    if given or not reading.numbers:
        unnamed = [column for column in flagged if not column.names]
        labels = given or reading.flags.get("labels", [])
        reading.numbers = _numbers_of(labels, unnamed, usual) or reading.numbers
    if columns[0].numbers:
        reading.numbers = reading.numbers or _counted(columns[0].names)

    for column in columns[len(meanings) :]:
        numbers = _counted(column.names) or reading.numbers or usual
        if not column.names and not stated:
            _refuse_other_scales(column, classes, numbers, task, given)
        meaning = _match_classes(column, classes, numbers)
        meanings.append(_merged(meaning, classes, names) if column in flagged else meaning)
    return meanings


def parse_labels(labels: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The names in the flag `labels`, and the numbers that it states, as in bad=1 good=2."""
    names = list(labels)
    numbers = {}
    if all(re.fullmatch(".+=-?[0-9]+", label) for label in labels):
        numbers = {number: name for name, number in (label.rsplit("=", 1) for label in labels)}
        names = list(numbers.values())
    elif all(map(_INTEGER.fullmatch, labels)):
        numbers = {name: name for name in names}
    if len(set(map(label_key, names)) - {""}) < len(labels):
        raise InputError(f"{flag('labels', *labels)}: name each class once.")
    return names, numbers


def _counted(names: Sequence[str], start: int = 0) -> dict[str, str]:
    return {str(number): name for number, name in enumerate(names, start)}


def _stating(names: Iterable[str], numbers: Iterable[str]) -> str:
    return flag("labels", *(f"{name}={n}" for name, n in zip(names, numbers, strict=False)))


def _numbers_of(
    labels: Sequence[str], columns: list[Column], usual: dict[str, str]
) -> dict[str, str]:
    """The names count from 0 or from 1, whichever fits. If both do, the `usual` meaning decides."""
    names, stated = parse_labels(labels)
    found = {number for column in columns for number in column.numbers} - {"-1"}
    if stated or not found or not names:
        return stated
    if found <= set(map(label_key, names)):  # as with 0.5 1 1.5, they are classes themselves
        return {number: number for number in found}
    from_0, from_1 = _counted(names, 0), _counted(names, 1)
    if not found <= from_1.keys():
        return from_0
    if not found <= from_0.keys():
        return from_1
    for numbers in (from_0, from_1):
        if all(match_label(usual.get(number, ""), [name]) for number, name in numbers.items()):
            return numbers
    column = next(column for column in columns if min(found) in column.numbers)
    other = sorted(column.numbers, key=int) if len(column.numbers) == len(names) else list(from_0)
    remedy = f"Give {_stating(names, other)}, or {_stating(names, from_1)}"
    raise column.error(min(found), f"could be either of two classes. {remedy}.")


def _find_classes(column: Column) -> dict[str, str]:
    """The meanings in a training table, whose labels make the classes."""
    pairs = column.table.pairs
    if pairs is not None and all(isinstance(label, str) for label in pairs.labels):
        return {spelling: spelling for spelling in column.keys}
    names = column.spellings() | _counted(column.names)
    kept = column.used - column.gaps - {"-1"}
    if "+" in kept:
        kept |= column.used & {"-"}
    doubtful = column.used & _MISSING if column.words else set()
    if column.numbers > {"-1"} and not column.names:
        (kept if is_scale(column.numbers) else doubtful).add("-1")
    if doubtful:
        keep = flag("labels", *classes_of(names[key] for key in kept | doubtful))
        drop = flag("labels", *classes_of(names[key] for key in kept))
        remedy = f"Give {keep} to keep those rows, or {drop} to drop them"
        raise column.error(min(doubtful), f"could be a class, or mean no label. {remedy}.")

    sizes: Counter[str] = Counter()
    for spelling, count in column.counts.items():
        sizes[column.keys[spelling]] += count
    for key in sorted(kept):
        parts = set(re.split(r" and |[\s,;|#/+&]+", key)) - {""}
        is_list = len(parts) > 1 and (parts <= kept or key[0] + key[-1] in ("[]", "()", "{}"))
        is_slip = sizes[key] == 1 and key in column.words and len(column.numbers) > 1
        if is_list or is_slip or FRACTION.fullmatch(key) or re.fullmatch("#.+[!?]", key):
            remedy = f"Correct it or, if it is a class, list them all with {flag('labels')}"
            raise column.error(key, f"looks like a score, several labels or a slip. {remedy}.")
    lone = [names[key] for key in sorted(kept) if sizes[key] == 1]
    if lone and sizes.total() > 2 * len(kept):
        note(f"{column.table.name}: only one row has the label {listed(lone)}. Is it a slip?")

    for usual in [*(task.labels for task in TASKS.values()), HANS]:
        usual_names = {label_key(name): name for name in usual}
        if kept <= usual_names.keys():  # spell a task's classes as the task does
            names |= usual_names
    return {spelling: names[key] if key in kept else "" for spelling, key in column.keys.items()}


def is_scale(numbers: set[str]) -> bool:
    """Whether -1 is plainly a point on a scale, as in -1 and 1, or -2 to 2."""
    return numbers == {"-1", "1"} or any(number[0] == "-" for number in numbers - {"-1"})


def _refuse_other_scales(
    column: Column,
    classes: list[str],
    numbers: dict[str, str],
    task: Task | None,
    given: Sequence[str],
) -> None:
    """Refuse numbers that fit the classes, but may well be counted as another data set's are."""
    numbers = numbers or {name: name for name in classes if _INTEGER.fullmatch(name)}
    as_usual = _stating(numbers.values(), numbers)
    drops_some = "-1" in column.numbers - numbers.keys() and not task
    if drops_some and len(column.numbers) == len(numbers):
        keep = _stating(numbers.values(), sorted(column.numbers, key=int))
        remedy = f"Give {keep} to keep those rows, or {as_usual} to drop them"
        raise column.error("-1", f"could be a class, or mean no label. {remedy}.")
    is_mnlis = [label_key(numbers.get(number, "")) for number in "01"] == ["entailment", "neutral"]
    if is_mnlis and column.numbers - {"-1"} == {"0", "1"} and not given:
        remedy = f"Give {as_usual}, or {flag('labels', *HANS)}"
        raise column.error("1", f"could be neutral or, as in RTE, non-entailment. {remedy}.")


def _match_classes(column: Column, classes: list[str], numbers: dict[str, str]) -> dict[str, str]:
    meaning = {}
    for spelling, key in column.keys.items():
        name = key if key in column.numbers and spelling not in classes else spelling
        found = class_of(numbers.get(key, name), classes)
        if not found and key not in column.gaps | {"-1"}:
            remedy = f"Correct it, remove its rows, or list the classes with {flag('labels')}"
            if key in numbers:
                remedy = f"It stands for {numbers[key]!r}. Name the classes with {flag('labels')}"
            elif key in column.numbers:
                example = _stating(classes, ["N"] * len(classes))
                remedy = f"Correct it, or give each class its number: {example}"
            raise column.error(key, f"is none of the classes {listed(classes)}. {remedy}.")
        meaning[spelling] = found or ""
    return meaning


def _merged(meaning: dict[str, str], classes: list[str], names: list[str]) -> dict[str, str]:
    """If the flag `labels` is X and non-X, a model's other classes all count as non-X."""
    for kept in classes if len(names) == 2 < len(classes) else ():
        if match_label(kept, names) and match_label(f"non-{kept}", names):
            return {s: name if name in (kept, "") else f"non-{kept}" for s, name in meaning.items()}
    return meaning


def name_groups(column: Column) -> list[str]:
    """Each row's group. Spellings are merged as those of labels are."""
    scores = sorted(filter(FRACTION.fullmatch, column.used))
    if scores:
        raise column.error(scores[0], "is a score, and no group. Cut that column into ranges.")
    names = column.spellings()
    if not column.words:
        names |= dict.fromkeys(column.gaps, "")
    return [names[column.keys[cell]] for cell in column.cells]
