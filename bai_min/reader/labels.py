"""What each label in a file means: a class, another spelling of one, its number, or no label."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..data import InputError
from ..output.messages import warn
from .columns import listed
from .tasks import TASKS, Task, label_key, match_label

MAX_CLASSES = 1_000

_HANS = ("entailment", "non-entailment")
_INTEGER = re.compile("-?[0-9]+")
_MISSING = {"nan", "na", "n/a", "#n/a", "<na>", "null", "?", ".", "\\n"}  # as label_key spells them
_INITIALS = {"e": "entailment", "n": "neutral", "c": "contradiction"}  # ANLI's
SEVERAL = "Several labels for a row are not supported: keep one, or train a model for each"

Meaning = dict[str, str | None]  # a spelling -> its class, or None for no label


@dataclass
class Spellings:
    """The labels of one file, as it spells them."""

    path: str | Path
    places: dict[str, str]  # where each is first seen, the commonest first
    names: Sequence[str] = ()  # what the file itself says that 0, 1... are
    hans: bool = False  # whether it has HANS's column of heuristics

    def __post_init__(self) -> None:
        self.keys = {raw: label_key(raw) for raw in self.places}
        used = {*self.keys.values()}
        if used & {"0", "1"} and used - {"", "-", "-1", *_MISSING} <= {"0", "1", "false", "true"}:
            bits = {"false": "0", "true": "1"}  # two programs wrote one column
            self.keys = {raw: bits.get(key, key) for raw, key in self.keys.items()}
        self.used = {*self.keys.values()} - {""}
        self.numbers = {key for key in self.used if _INTEGER.fullmatch(key)}


def classes_of(names: Iterable[str], labels: Sequence[str] = ()) -> tuple[str, ...]:
    """A training set's classes: `labels` if they hold all its names, or else those in order."""
    found = set(names) - {""}
    if labels and found <= set(labels):
        return tuple(labels)
    return tuple(sorted(found, key=lambda name: (name.zfill(9), name)))


def name_labels(
    files: Sequence[Spellings],
    task: Task | None,
    labels: Sequence[str],
    known: Sequence[str],
    strict: bool,
) -> list[Meaning]:
    """Each file's meanings. The classes are `known`, the task's, `labels` or the first file's."""
    flag = f"--labels {' '.join(labels)}"
    if len({label_key(name) for name in labels} - {""}) < len(labels):
        raise InputError(f"{flag}: give each class one name, and only once.")
    classes = known or (task.labels if task else labels)
    first, others = files[0], [file for file in files[1:] if file.numbers - {"-1"}]
    words = first.used - {"-", "-1", *_MISSING}
    if not (known or task) and others and not words & first.numbers:
        # The option is for those other files if it does not name the first one's classes.
        classes = labels if all(_class_of(word, labels) for word in words) else ()

    meanings, orders = [], []
    for file in files:
        _check_classes(file, classes)
        order, numbered = numbering(file, classes, task, labels, files)
        blank = _blanks(file, classes, labels, settled=bool(task or file.names))
        meanings.append(
            _match(file, numbered, blank, classes) if classes else _found(file, numbered, blank)
        )
        classes = classes or classes_of(filter(None, meanings[0].values()))
        orders.append(order)
    named = all(match_label(name, classes) for name in labels) and "task" not in orders
    if strict and labels and "option" not in orders and not named:
        raise InputError(
            f"{flag} fits no file. It names the labels 0, 1... as the classes {listed(classes)}."
        )
    return meanings


def numbering(
    file: Spellings,
    classes: Sequence[str],
    task: Task | None,
    labels: Sequence[str],
    files: Sequence[Spellings] = (),
) -> tuple[str, dict[str, str]]:
    """Whose order a file's integers follow, and each one's name: the first order that fits."""
    numbers = file.numbers - {"-1"}
    if not numbers:
        return "", {}
    # --labels may just list the classes, as in --labels 0.5 1 1.5, and not name any number.
    listing = {*map(label_key, labels)} >= numbers.union(*(f.numbers - {"-1"} for f in files[:1]))
    labels = () if listing or _integers(labels) else labels
    own, nli = file.names, match_label("entailment", classes)
    if file.hans and not own and numbers <= {"0", "1"} and len(labels) != 2:
        own = _HANS if nli else ()
        if {*classes} == {"0", "1", "2"}:
            raise InputError(
                f"{file.path} is laid out as HANS, whose 1 is not one of the classes 0, 1 and 2. "
                "Name those in order, as in --labels entailment neutral contradiction."
            )
    # From 1 only if from 0 is impossible. A file that holds neither end counts as the others do.
    ends = [found for f in (file, *files) if (found := f.numbers & {"0", str(len(labels))})]
    start = int(bool(ends) and "0" not in ends[0])
    orders = {
        "file": _counted(own if not classes or all(_class_of(n, classes) for n in own) else ()),
        "option": _counted(labels, start),
        "task": _counted(task.labels if task and task.numbered else ()),
    }
    for order, numbered in orders.items():
        if numbers <= {*numbered} and all(
            not classes or _class_of(numbered[number], classes) for number in numbers
        ):
            if order == "option" and not ends:
                warn(f"{file.path} has no label 0, but --labels was counted from 0.")
            elif nli and len(numbered) == 3 and numbers == {"0", "1"}:
                warn(
                    f"{file.path} has no label 2, and its 1 is read as {numbered['1']!r}. If it "
                    "has two classes, as HANS and RTE do, give --labels entailment non-entailment."
                )
            return order, numbered
    return "", orders["option"] or orders["task"]  # for the refusal to name what does not fit


def _integers(names: Sequence[str]) -> bool:
    return all(map(_INTEGER.fullmatch, names))


def _counted(names: Sequence[str], start: int = 0) -> dict[str, str]:
    return {str(number): name for number, name in enumerate(names, start)}


def _class_of(name: str, classes: Sequence[str]) -> str | None:
    found = match_label(name, classes) or match_label(name, [f"non-{c}" for c in classes])
    if not found and match_label("entailment", classes):
        return match_label(_INITIALS.get(label_key(name), name), classes)
    return found


def _blanks(
    file: Spellings, classes: Sequence[str], labels: Sequence[str], settled: bool
) -> set[str]:
    """The keys that mean no label. A mark that is a class, or one side of + and -, is not one."""
    marks = {"", "-", "-1"}
    if file.numbers and file.used - file.numbers <= {"-", "none", *_MISSING}:
        marks |= {"none", *_MISSING}
    elif classes:
        marks |= _MISSING
    marks = {key for key in marks if not key or not match_label(key, [*classes, *labels])}
    if not classes and "+" in file.used:
        marks.discard("-")
    scale = file.numbers == {"-1", "1"} or any(n < "0" and n != "-1" for n in file.numbers)
    if not classes and scale and not settled:
        marks.discard("-1")

    if labels:
        unsure = not _integers(labels) and len(labels) == len(file.numbers)
    else:
        unsure = not classes or "0" not in file.used
    bits = set() < file.used - marks <= {"0", "1"}
    if "-1" in marks & file.used and bits and unsure and not settled:
        raise InputError(
            f"{file.path}: label -1 could be a class or mean unlabelled. Give --labels "
            f"{' '.join(sorted(file.numbers))} to keep it, or --labels 0 1 to drop those rows."
        )
    return marks


def _check_classes(file: Spellings, classes: Sequence[str]) -> None:
    """Refuse labels that are lists or scores, unless they are among the classes."""
    spelled = {raw.strip() for raw in file.places}
    for raw, place in file.places.items():
        parts = {*re.split(r"\s*[,;|]\s*", raw.strip())}
        bracketed = re.fullmatch(r"""\[.*(,|[\d'] [\d']).*\]|[({]['"].*,.*[)}]""", raw.strip())
        digits = re.fullmatch(r"[0-9]+([,;|] ?[0-9]+)+", raw.strip()) and parts & spelled
        if (bracketed or digits) and raw.strip() not in classes:
            raise InputError(
                f"{file.path}, {place}: {raw[:60]!r} is a list. {SEVERAL}. "
                "If each label is one class after all, name them all with --labels."
            )
        if len(parts) > 1 and parts <= spelled and not classes:
            warn(f"{file.path}, {place}: {raw[:60]!r} became a class of its own. {SEVERAL}.")
            break
    fractions = [key for key in file.used if re.fullmatch(r"-?[0-9]*[.,][0-9]+(e-[0-9]+)?", key)]
    if fractions and not classes and len(fractions) + len(file.numbers) > len(file.used) / 2:
        message = (
            f"{file.path}: {listed(sorted(fractions)[:3])}. These look like scores, not classes. "
            "Round them to a few classes, name another column with --label NAME or, if they are "
            "classes, list them all with --labels."
        )
        if len(fractions) > 20 or len({key.rstrip("0") for key in fractions}) < len(fractions):
            raise InputError(message)
        warn(message)
    if len(file.used - {"-", "-1"}) > MAX_CLASSES:
        raise too_many_classes(file.path)


def too_many_classes(path: str | Path) -> InputError:
    return InputError(
        f"{path} has more than the limit of {MAX_CLASSES:,} classes. Check that its labels are "
        "classes, not scores or ids, or name another column with --label NAME."
    )


def _found(file: Spellings, numbered: dict[str, str], blank: set[str]) -> Meaning:
    """The commonest spelling names a class, and a task's classes keep theirs."""
    names = {key: raw.strip() for raw, key in reversed(file.keys.items())}
    names |= {key: numbered.get(key, key) for key in file.numbers}
    for usual in [*(task.labels for task in TASKS.values()), _HANS]:
        if file.used - blank <= {label_key(name) for name in usual}:
            names |= {label_key(name): name for name in usual}
    if marks := [names[key] for key in sorted(file.used & _MISSING - blank)]:
        warn(
            f"{file.path}: {listed(marks)} became a class. If it marks a missing label, "
            "list the other classes with --labels, and its rows are dropped."
        )
    return {raw: None if key in blank else names[key] for raw, key in file.keys.items()}


def _match(
    file: Spellings, numbered: dict[str, str], blank: set[str], classes: Sequence[str]
) -> Meaning:
    meaning: Meaning = {}
    for raw, key in file.keys.items():
        name = numbered.get(key, key if key in file.numbers and raw not in classes else raw)
        meaning[raw] = None if key in blank else _class_of(name, classes)
        if key not in blank and not meaning[raw]:
            remedy = "Correct it or remove its rows, or see --label and --labels"
            if key in file.numbers or _integers(classes):
                remedy = "Give --labels NAME NAME ..., the names of the labels 0, 1 and so on"
            raise InputError(
                f"{file.path}, {file.places[raw]}: label {name[:60]!r} is not one of the classes "
                f"{listed(classes)}. {remedy}."
            )
    return meaning
