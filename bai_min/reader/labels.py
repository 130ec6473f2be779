"""What each label means: a class, another spelling of one, its number, or no label.

With the classes "bad" and "good", a file's "Good" is a spelling, its "1" a number, and its "-1"
no label. A label's key is what its spellings share: see `label_key`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from ..data import InputError
from ..output.messages import flag
from .tables import Table
from .tasks import HANS, TASKS, label_key, match_label
from .text import listed

MAX_CLASSES = 1_000
FRACTION = re.compile(r"-?[0-9]*[.,][0-9]+(e-[0-9]+)?|[0-9]e-[0-9]+")

_INTEGER = re.compile("-?[0-9]+")
_UNLABELLED = {"", "-", "-1"}  # MNLI writes "-", and the Hugging Face Hub -1
_MISSING = {"nan", "na", "n/a", "#n/a", "<na>", "null", "?", ".", "\\n", "[]"}  # from R, pandas...
_INITIALS = {"e": "entailment", "n": "neutral", "c": "contradiction"}  # ANLI's


class Column:
    """A table's labels, predictions or groups, as it spells them."""

    def __init__(self, table: Table, cells: list[str], names: Sequence[str] = ()) -> None:
        self.table = table
        self.cells = cells
        self.names = names  # what the table itself says that 0, 1... are
        counts = Counter(cells)
        if len(counts) > 10 * MAX_CLASSES:  # too many, however they are spelled
            raise self.too_many()
        self.keys = {spelling: label_key(spelling) for spelling, _ in counts.most_common()}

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

    def too_many(self) -> InputError:
        return InputError(
            f"{self.table.name} has more than the limit of {MAX_CLASSES:,} classes or groups. "
            "If they are scores or ids, name another column."
        )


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


def counted(names: Sequence[str], start: int = 0) -> dict[str, str]:
    return {str(number): name for number, name in enumerate(names, start)}


def parse_labels(labels: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The names in the flag `labels`, and the numbers that it states, as in bad=1 good=2."""
    stated = [re.fullmatch("(.+)=(-?[0-9]+)", label) for label in labels]
    if all(stated):
        names = [match[1] for match in stated if match]
        numbers = {match[2]: match[1] for match in stated if match}
    else:
        names = list(labels)
        numbers = {name: name for name in names} if all(map(_INTEGER.fullmatch, names)) else {}
    if len({label_key(name) for name in names} - {""}) < len(names) or 0 < len(numbers) < len(
        names
    ):
        raise InputError(f"{flag('labels', *labels)}: name each class once.")
    return names, numbers


def numbers_of(
    labels: Sequence[str], columns: list[Column], usual: dict[str, str]
) -> dict[str, str]:
    """What the flag `labels` says that the numbers in these columns mean.

    The names count from 0 or from 1, whichever fits. If both do, the `usual` meaning decides.
    """
    names, stated = parse_labels(labels)
    found = {number for column in columns for number in column.numbers} - {"-1"}
    if stated or not found or not names:
        return stated
    if found <= set(map(label_key, names)):  # as with 0.5 1 1.5, they are classes themselves
        return {number: number for number in found}
    readings = [counted(names, start) for start in (0, 1)]
    fitting = [reading for reading in readings if found <= reading.keys()]
    if len(fitting) < 2:
        return (fitting or readings)[0]
    for reading in fitting:
        if all(match_label(usual.get(number, ""), [name]) for number, name in reading.items()):
            return reading
    column = next(column for column in columns if column.numbers & found)
    raise column.error(
        min(column.numbers & found),
        f"could be counted from 0 or from 1. Give {_stating(names, readings[0])}, "
        f"or {_stating(names, readings[1])}.",
    )


def _stating(names: Iterable[str], numbers: Iterable[str]) -> str:
    return flag("labels", *(f"{name}={n}" for name, n in zip(names, numbers, strict=False)))


def find_classes(column: Column) -> dict[str, str]:
    """Spelling -> class, or "" for no label, in a training table whose labels make the classes."""
    names = column.spellings() | counted(column.names)
    blanks = column.gaps | {"-1"}
    if "+" in column.used:
        blanks.remove("-")
    if is_scale(column.numbers) and not column.names:
        blanks.remove("-1")
    kept = column.used - blanks

    doubtful = column.used & _MISSING if column.words else set()
    if column.numbers > {"-1"} and "-1" in blanks and not column.names:
        doubtful.add("-1")
    if doubtful:
        keep = flag("labels", *classes_of(names[key] for key in kept | doubtful))
        drop = flag("labels", *classes_of(names[key] for key in kept))
        remedy = f"Give {keep} to keep those rows, or {drop} to drop them"
        raise column.error(min(doubtful), f"could be a class, or mean no label. {remedy}.")
    if len(kept) > MAX_CLASSES:
        raise column.too_many()
    for key in sorted(kept):
        parts = set(re.split(r" and |[\s,;|#/+&]+", key)) - {""}
        is_list = len(parts) > 1 and (parts <= kept or key[0] + key[-1] in ("[]", "()", "{}"))
        if is_list or FRACTION.fullmatch(key):
            raise column.error(
                key,
                "looks like a score or several labels. Give each row one class or, if this is "
                f"one, list all the classes with {flag('labels')}.",
            )

    for usual in [*(task.labels for task in TASKS.values()), HANS]:
        usual_names = {label_key(name): name for name in usual}
        if kept <= usual_names.keys():  # spell a task's classes as the task does
            names |= usual_names
    return {spelling: names[key] if key in kept else "" for spelling, key in column.keys.items()}


def is_scale(numbers: set[str]) -> bool:
    """Whether -1 is plainly a point on a scale, as in -1 and 1, or -2 to 2."""
    return numbers == {"-1", "1"} or any(number[0] == "-" for number in numbers - {"-1"})


def match_classes(
    column: Column, classes: Sequence[str], numbers: dict[str, str]
) -> dict[str, str]:
    """Spelling -> class, or "" for no label. `numbers` say what 0, 1... mean."""
    meaning = {}
    for spelling, key in column.keys.items():
        name = key if key in column.numbers and spelling not in classes else spelling
        found = class_of(numbers.get(key, name), classes) if key else None
        if not found and (key in numbers or key not in column.gaps | {"-1"}):
            remedy = f"Correct it, remove its rows, or list the classes with {flag('labels')}"
            if key in column.numbers:
                remedy = f"Say what each number means, as in {_stating(classes, counted(classes))}"
            name = f"(that is, {numbers[key]!r}) " if key in numbers else ""
            raise column.error(key, f"{name}is none of the classes {listed(classes)}. {remedy}.")
        meaning[spelling] = found or ""
    return meaning


def refuse_other_scales(column: Column, classes: Sequence[str], numbers: dict[str, str]) -> None:
    """Refuse numbers that fit the classes, but may well be another data set's."""
    names = [numbers[n] for n in sorted(numbers, key=int)] or classes
    as_usual = _stating(names, sorted(numbers, key=int) or names)
    is_dropped = "-1" in column.numbers and "-1" not in (*numbers, *classes)
    if is_dropped and len(column.numbers) == len(classes):
        keep = _stating(names, sorted(column.numbers, key=int))
        remedy = f"Give {keep} to keep those rows, or {as_usual} to drop them"
        raise column.error("-1", f"could be a class, or mean no label. {remedy}.")
    if column.numbers == {"0", "1"} and match_label(numbers.get("1", ""), ["neutral"]):
        if match_label(numbers.get("0", ""), ["entailment"]):
            remedy = f"Give {as_usual}, or {flag('labels', *HANS)}"
            raise column.error("1", f"could be neutral or, as in RTE, non-entailment. {remedy}.")


def name_groups(column: Column) -> list[str]:
    """Each row's group. Spellings are merged as those of labels are."""
    for key in filter(FRACTION.fullmatch, sorted(column.used)):
        raise column.error(key, "is a score, and no group. Cut that column into ranges.")
    names = column.spellings()
    if not column.words:
        names |= dict.fromkeys(column.gaps, "")
    return [names[column.keys[cell]] for cell in column.cells]
