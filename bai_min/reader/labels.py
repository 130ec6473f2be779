"""What each label means: a class, another spelling of one, its number, or no label.

With the classes "bad" and "good", a file's "Good" is a spelling, its "1" a number, and its "-1"
no label. A label's key is what its spellings share: see `label_key`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from ..data import InputError, Pairs
from ..output.messages import flag, note
from .columns import ROLES, Reading, role_cells, spelled_rows
from .tables import Table
from .tasks import HANS, TASKS, Task, class_of, label_key, match_label
from .text import listed

FRACTION = re.compile(r"-?[0-9]*[.,][0-9]+(e-[0-9]+)?|[0-9]e-[0-9]+")
_INTEGER = re.compile("-?[0-9]+")
_UNLABELLED = {"", "-", "-1"}  # MNLI writes "-", and the Hugging Face Hub -1
_MISSING = {"nan", "na", "n/a", "#n/a", "<na>", "null", "?", ".", "\\n", "[]"}  # from R, pandas...


class Column:
    """A table's labels, predictions or groups, as it spells them."""

    def __init__(self, table: Table, cells: list[str], names: Sequence[str] = ()) -> None:
        self.table = table
        self.cells = cells
        self.names = _counted(names)  # what the table itself says that its numbers are
        counts = Counter(cells)
        if len(counts.keys() - _UNLABELLED) > 1000 or max(map(len, counts)) > 1000:
            raise InputError(
                f"{table.name} is past the limit of 1,000 different labels or groups, of 1,000 "
                "characters each. Name another column, or cut scores into ranges."
            )
        self.keys = {spelling: label_key(spelling) for spelling, _ in counts.most_common()}
        found = set(self.keys.values()) - _UNLABELLED - _MISSING
        if found & {"0", "1"} and found <= {"0", "1", "false", "true"}:  # two programs wrote it
            bits = {"false": "0", "true": "1"}
            self.keys = {spelling: bits.get(key, key) for spelling, key in self.keys.items()}

        self.used = set(self.keys.values())
        self.numbers = set(filter(_INTEGER.fullmatch, self.used))
        self.words = self.used - self.numbers - _UNLABELLED - _MISSING
        if self.numbers and self.words == {"none"}:  # Python's None
            self.words = set()
        self.gaps = self.used - self.numbers - self.words  # no label, unless they are a class

    def spellings(self) -> dict[str, str]:
        """Key -> its commonest spelling, or the plain number."""
        names = {key: spelling.strip() for spelling, key in reversed(self.keys.items())}
        return names | {number: number for number in self.numbers}

    def has_doubtful_minus_one(self) -> bool:
        """Whether -1 may be a class or no label. In -1 and 1, or -2 to 2, it is plainly a class."""
        others = self.numbers - {"-1"}
        is_scale = others == {"1"} or any(number.startswith("-") for number in others)
        return "-1" in self.numbers and bool(others) and not is_scale

    def error(self, key: str, message: str) -> InputError:
        row = next(row for row, cell in enumerate(self.cells) if self.keys[cell] == key)
        return self.table.error(row, f"{self.cells[row][:60]!r} {message}")

    def doubt(self, key: str, keep: str, drop: str) -> InputError:
        remedy = f"Give {keep} to keep those rows, or {drop} to drop them"
        return self.error(key, f"could be a class, or mean no label. {remedy}.")


def label_rows(
    tables: list[Table], task: Task | None, reading: Reading, given: Sequence[str]
) -> list[Pairs]:
    """All the rows of each table, with "" for no label. `given` is the flag `labels`."""
    all_pairs = [spelled_rows(table) for table in tables]
    columns = []
    for table, pairs in zip(tables, all_pairs, strict=True):
        title = table.column_name("label") if "label" in table.roles else ""
        columns.append(Column(table, pairs.labels, table.class_names.get(title, ())))
    meanings = name_labels(columns, task, reading, given)
    for column, meaning, pairs in zip(columns, meanings, all_pairs, strict=True):
        pairs.labels = [meaning[cell] for cell in column.cells]
        if "group" in column.table.roles:
            pairs.extra["group"] = _groups(column.table)
        pairs.extra = {name: cells for name, cells in pairs.extra.items() if any(cells)}
        if column.table.pairs is None:
            _say_what_was_read(column, meaning)
    return all_pairs


def name_labels(
    columns: list[Column], task: Task | None, reading: Reading, given: Sequence[str]
) -> list[dict[str, str]]:
    """For each column, spelling -> class, or "" for no label. It completes `reading`.

    `given` is the flag `labels`, if it was given now. It names numbers, or else lists the classes.
    """
    names, _ = parse_labels(given)
    # A task's own files ignore the flag, unless there is no other table for it.
    flagged = [c for c in columns if not (task and task.owns(c.table.name))]
    if given and not flagged:
        flagged = columns
    may_merge = flagged
    if not reading.classes:
        reading.classes = _choose_classes(columns, names)
        may_merge = flagged[1:]  # but not the training table's classes
    classes = reading.classes
    for name in names:
        if not class_of(name, classes):
            raise InputError(f"{flag('labels', *given)}: {name!r} is none of {listed(classes)}.")

    for column in columns:
        column.names = _own_names(column, classes, names)
        if task and column not in flagged:
            column.names = column.names or task.numbers
    _name_numbers(columns, task, reading, given)
    return [_match_classes(c, classes, names if c in may_merge else []) for c in columns]


def _name_numbers(
    columns: list[Column], task: Task | None, reading: Reading, given: Sequence[str]
) -> None:
    """Numbers mean what their own table says, or else the flag, the training table or the task."""
    unnamed = [column for column in columns if not column.names]
    usual = reading.numbers or (task.numbers if task else {})
    if given or not reading.numbers:  # a run that had no numbers may still have the flag
        labels = given or reading.flags.get("labels", [])
        reading.numbers = _numbers_of(labels, unnamed, usual) or reading.numbers
    if columns[0].numbers:
        reading.numbers = reading.numbers or columns[0].names
    for column in unnamed:
        column.names = reading.numbers or usual
        if not parse_labels(given)[1]:  # as bad=1 good=2 leaves no doubt
            _refuse_other_scales(column, reading.classes, task, given)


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


def _in_order(names: Iterable[str]) -> list[str]:
    """Padding with zeros puts 2 before 10. Stored runs have this order, so it must not change."""
    return sorted(set(names) - {""}, key=lambda name: (name.zfill(9), name))


def _choose_classes(columns: list[Column], names: list[str]) -> list[str]:
    """The flag's `names`, or else the labels of the first column, which is the training table's."""
    training, *others = columns
    # If the training table has other words, the names may be only for the others' numbers.
    words_fit = all(class_of(word, names) for word in training.words)
    if names and (words_fit or not any(column.numbers for column in others)):
        return names
    pairs = training.table.pairs
    if pairs is not None and all(isinstance(label, str) for label in pairs.labels):
        return _in_order(pairs.labels)
    return _find_classes(training)


def _find_classes(column: Column) -> list[str]:
    keys = column.words | column.numbers
    if column.names or column.numbers == {"-1"}:
        keys.discard("-1")
    if "+" in keys and "-" in column.gaps:
        keys.add("-")
    doubtful = column.gaps & _MISSING if column.words else set()
    if "-1" in keys and column.has_doubtful_minus_one():
        doubtful.add("-1")

    spellings = column.spellings() | column.names
    if doubtful:
        keep = flag("labels", *_in_order(spellings[key] for key in keys | doubtful))
        drop = flag("labels", *_in_order(spellings[key] for key in keys - doubtful))
        raise column.doubt(min(doubtful), keep, drop)
    _check_classes(column, keys)
    for usual in [*(task.labels for task in TASKS.values()), HANS]:
        if keys <= set(map(label_key, usual)):  # spell a task's classes as the task does
            spellings |= {label_key(name): name for name in usual}
    return _in_order(spellings[key] for key in keys)


def _check_classes(column: Column, keys: set[str]) -> None:
    sizes = Counter(map(column.keys.get, column.cells))
    for key in sorted(keys):
        parts = set(re.split(r" and |[\s,;|#/+&]+", key)) - {""}
        is_list = len(parts) > 1 and (parts <= keys or key[0] + key[-1] in ("[]", "()", "{}"))
        is_slip = sizes[key] == 1 and key in column.words and len(column.numbers) > 1
        if is_list or is_slip or FRACTION.fullmatch(key) or re.fullmatch("#.+[!?]", key):
            remedy = f"Correct it or, if it is a class, list them all with {flag('labels')}"
            raise column.error(key, f"looks like a score, several labels or a slip. {remedy}.")
    lone = [key for key in sorted(keys) if sizes[key] == 1]
    if lone and len(column.cells) > 2 * len(keys):
        note(f"{column.table.name}: only one row has the label {listed(lone)}. Is it a slip?")


def _own_names(column: Column, classes: list[str], names: list[str]) -> dict[str, str]:
    """What the table says that its numbers are, if that fits the classes."""
    in_use = [name for number, name in column.names.items() if number in column.numbers]
    if column.names and all(class_of(name, classes) for name in in_use):
        return column.names
    is_hans = "heuristic" in column.table.keys and column.numbers <= {"-1", "0", "1"}
    if is_hans and len(classes) > 2 and len(names) != 2:
        return _counted(HANS)  # its 1 is not MNLI's "neutral"
    return {}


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


def _refuse_other_scales(
    column: Column, classes: list[str], task: Task | None, given: Sequence[str]
) -> None:
    """Refuse numbers that fit the classes, but may well be counted as another data set's are."""
    numbers = column.names or {name: name for name in classes if _INTEGER.fullmatch(name)}
    as_usual = _stating(numbers.values(), numbers)
    drops_some = "-1" in column.numbers - numbers.keys() and not task
    if drops_some and len(column.numbers) == len(numbers):
        keep = _stating(numbers.values(), sorted(column.numbers, key=int))
        raise column.doubt("-1", keep, as_usual)
    is_mnlis = [label_key(numbers.get(number, "")) for number in "01"] == ["entailment", "neutral"]
    if is_mnlis and column.numbers - {"-1"} == {"0", "1"} and not given:
        remedy = f"Give {as_usual}, or {flag('labels', *HANS)}"
        raise column.error("1", f"could be neutral or, as in RTE, non-entailment. {remedy}.")


def _match_classes(column: Column, classes: list[str], names: list[str]) -> dict[str, str]:
    """If the flag's `names` are X and non-X, the other classes all count as non-X."""
    meaning = {}
    for spelling, key in column.keys.items():
        name = key if key in column.numbers and spelling not in classes else spelling
        found = class_of(column.names.get(key, name), classes)
        if not found and key not in column.gaps | {"-1"}:
            remedy = f"Correct it, remove its rows, or list the classes with {flag('labels')}"
            if key in column.names:
                remedy = (
                    f"It stands for {column.names[key]!r}. Name the classes with {flag('labels')}"
                )
            elif key in column.numbers:
                example = _stating(classes, ["N"] * len(classes))
                remedy = f"Correct it, or give each class its number: {example}"
            raise column.error(key, f"is none of the classes {listed(classes)}. {remedy}.")
        meaning[spelling] = found or ""

    if len(names) == 2 < len(classes):
        for kept in classes:
            if match_label(kept, names) and match_label(f"non-{kept}", names):
                meaning |= {s: f"non-{kept}" for s in meaning if meaning[s] not in (kept, "")}
    return meaning


def _groups(table: Table) -> list[str]:
    """Each row's group. Spellings are merged as those of labels are."""
    column = Column(table, role_cells(table, "group"))
    scores = sorted(filter(FRACTION.fullmatch, column.used))
    if scores:
        raise column.error(scores[0], "is a score, and no group. Cut that column into ranges.")
    names = column.spellings()
    if not column.words:
        names |= dict.fromkeys(column.gaps, "")
    return [names[column.keys[cell]] for cell in column.cells]


def _say_what_was_read(column: Column, meaning: dict[str, str]) -> None:
    table = column.table
    taken = [f"{role} is {table.column_name(role)!r}" for role in ROLES if role in table.roles]
    named = sorted({(column.keys[spelling], name) for spelling, name in meaning.items() if name})
    senses = [repr(name) if key == label_key(name) else f"{key} as {name!r}" for key, name in named]
    shown = ", ".join(senses if len(senses) <= 12 else [*senses[:12], "..."])
    note(f"{table.name}: {', '.join(taken)}; labels {shown or 'missing'}")
    if table.remark:
        note(f"{table.name} is {table.remark}.")


def usable_rows(table: Table, pairs: Pairs) -> list[int]:
    """The rows that have a label, and so their texts. A note counts the others."""
    rows = [row for row, label in enumerate(pairs.labels) if label]
    if not rows:
        raise InputError(f"{table.name} has no row with both text and a label. Give some.")
    if len(rows) < len(pairs):
        dropped = f"{len(pairs) - len(rows):,} of {len(pairs):,} rows"
        first = f"{table.unit} {table.frame.index[pairs.labels.index('')]}"
        note(f"{table.name}: dropped {dropped} for no text or no label, first at {first}")
    return rows
