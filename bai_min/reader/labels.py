"""What each label in a file means: a class, another spelling of one, its number, or no label.

With the classes "bad" and "good", a file's "Good" is a spelling, its "1" a number, and its "-1"
no label. A label's key is what its spellings share: see `label_key`.

The option --labels has two uses. `--labels bad good` names the numbers 0 and 1. In a file that
has words for labels, it only lists the classes, in the order of the model's outputs.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..data import InputError
from ..output.messages import _with_values, warn
from .columns import listed
from .tasks import TASKS, Task, label_key, match_label

MAX_CLASSES = 1_000
SEVERAL = "Several labels for a row are not supported: keep one, or train a model for each"

Meaning = dict[str, str | None]  # a spelling -> its class, or None for no label

# Keys that may stand for no label.
_UNLABELLED = {"", "-", "-1"}  # MNLI writes "-", and the Hugging Face Hub -1
_MISSING = {"nan", "na", "n/a", "#n/a", "<na>", "null", "?", ".", "\\n", "[]"}  # from R, pandas...

# The built-in task MNLI, and data sets like it (HANS, ANLI, RTE), ask whether one text entails
# another. That is called natural language inference, or NLI.
_HANS = ("entailment", "non-entailment")
_INITIALS = {"e": "entailment", "n": "neutral", "c": "contradiction"}  # ANLI's

_INTEGER = re.compile("-?[0-9]+")
_FRACTION = re.compile(r"-?[0-9]*[.,][0-9]+(e-[0-9]+)?")
# Such as [0, 1] or [0 1], and ('a', 'b') or {'a', 'b'}
_BRACKETED_LIST = re.compile(r"""\[.*(,|[\d'] [\d']).*\]|[({]['"].*,.*[)}]""")
_LIST_OF_NUMBERS = re.compile(r"[0-9]+([,;|] ?[0-9]+)+")  # such as 1,3
_JOINERS = ("[,;|]", "#+", "/", r"\+", "&+", " and ", r"\s")  # as in "angry#sad"


@dataclass
class Spellings:
    """The labels of one file, as it spells them."""

    path: str | Path
    places: dict[str, str]  # where each is first seen, the commonest first
    names: Sequence[str] = ()  # what the file itself says that 0, 1... are
    hans: bool = False  # whether it has HANS's column of heuristics

    def __post_init__(self) -> None:
        self.keys = {spelling: label_key(spelling) for spelling in self.places}
        if _mixes_bits_and_booleans(set(self.keys.values())):  # two programs wrote one column
            bits = {"false": "0", "true": "1"}
            self.keys = {spelling: bits.get(key, key) for spelling, key in self.keys.items()}
        self.used = set(self.keys.values()) - {""}
        self.numbers = {key for key in self.used if _INTEGER.fullmatch(key)}


def _mixes_bits_and_booleans(keys: set[str]) -> bool:
    has_bits = "0" in keys or "1" in keys
    return has_bits and keys - _UNLABELLED - _MISSING <= {"0", "1", "false", "true"}


def classes_of(names: Iterable[str], labels: Sequence[str] = ()) -> tuple[str, ...]:
    """A training set's classes: `labels` if they hold all its names, or else those in order."""
    found = set(names) - {""}
    if labels and found <= set(labels):
        return tuple(labels)
    # Padding with zeros puts 2 before 10, and a short word before a long one. Stored runs have
    # their classes in this order, so it must not change.
    return tuple(sorted(found, key=lambda name: (name.zfill(9), name)))


def name_labels(
    files: Sequence[Spellings],
    task: Task | None,
    labels: Sequence[str],
    known: Sequence[str],
    strict: bool,
) -> list[Meaning]:
    """Each file's meanings. The classes are `known`, the task's, `labels` or the first file's.

    `labels` is the option --labels. With `strict`, it is an error if it fits no file.
    """
    flag = _with_values("--labels", labels)
    if len({label_key(name) for name in labels} - {""}) < len(labels):
        raise InputError(f"{flag}: give each class one name, and only once.")

    classes = _given_classes(files, task, labels, known)
    meanings: list[Meaning] = []
    sources = []
    for file in files:
        _check_are_classes(file, classes)
        source, numbered = numbering(file, classes, task, labels, files)
        sources.append(source)
        blanks = _blanks(file, classes, labels, task)
        if classes:
            meanings.append(_match_to_classes(file, numbered, blanks, classes))
        else:
            meanings.append(_find_classes(file, numbered, blanks))
            classes = classes_of(name for name in meanings[0].values() if name)

    # `sources` says for each file who named its numbers: the "file", the "option" or the "task".
    option_named_numbers = "option" in sources
    all_are_classes = all(match_label(name, classes) for name in labels)
    option_listed_classes = all_are_classes and "task" not in sources
    if strict and labels and not option_named_numbers and not option_listed_classes:
        raise InputError(
            f"{flag} fits no file. It must name the labels 0, 1... Expected {listed(classes)}."
        )
    return meanings


def _given_classes(
    files: Sequence[Spellings], task: Task | None, labels: Sequence[str], known: Sequence[str]
) -> Sequence[str]:
    """The classes, or () if they are to be found in the first file."""
    if known:
        return known
    if task:
        return task.labels
    # The training file may say good and bad, while a test file says 0 and 1. If --labels does not
    # hold the training file's words, it is only there to name the test file's numbers.
    first, *others = files
    if not _class_numbers(first) and any(_class_numbers(file) for file in others):
        words = first.used - _UNLABELLED - _MISSING
        if not all(_class_of(word, labels) for word in words):
            return ()
    return labels


def _class_of(name: str, classes: Sequence[str]) -> str | None:
    """The class that `name` spells. As in HANS, "non-" and a class will do too."""
    found = match_label(name, classes) or match_label(name, [f"non-{c}" for c in classes])
    if not found and _is_nli(classes):
        return match_label(_INITIALS.get(label_key(name), name), classes)
    return found


def _is_nli(classes: Sequence[str]) -> bool:
    return bool(match_label("entailment", classes))


def _find_classes(file: Spellings, numbered: dict[str, str], blanks: set[str]) -> Meaning:
    """The meanings in a training file, whose labels make the classes."""
    names: dict[str, str] = {}  # key -> class
    for spelling, key in file.keys.items():
        names.setdefault(key, spelling.strip())  # the commonest spelling comes first
    for key in file.numbers:
        names[key] = numbered.get(key, key)
    for usual in [*(task.labels for task in TASKS.values()), _HANS]:
        usual_names = {label_key(name): name for name in usual}
        if file.used - blanks <= usual_names.keys():  # spell a task's classes as the task does
            names |= usual_names

    doubtful = [names[key] for key in sorted((file.used & _MISSING) - blanks)]
    if doubtful:
        warn(
            f"{file.path}: {listed(doubtful)} became a class. If it marks a missing label, "
            "list the other classes with --labels, and its rows are dropped."
        )
    return {spelling: None if key in blanks else names[key] for spelling, key in file.keys.items()}


def _match_to_classes(
    file: Spellings, numbered: dict[str, str], blanks: set[str], classes: Sequence[str]
) -> Meaning:
    """The meanings in a file whose labels must all be among the `classes`."""
    meaning: Meaning = {}
    for spelling, key in file.keys.items():
        if key in blanks:
            meaning[spelling] = None
            continue
        if key in numbered:
            name = numbered[key]
        elif key in file.numbers and spelling not in classes:
            name = key  # "1" for "1.0" or "TRUE"
        else:
            name = spelling
        meaning[spelling] = _class_of(name, classes)
        if not meaning[spelling]:
            remedy = "Correct it or remove its rows, or see --label and --labels"
            if key in file.numbers or _all_integers(classes):
                remedy = "Give --labels NAME NAME ..., the names of the labels 0, 1 and so on"
            raise InputError(
                f"{file.path}, {file.places[spelling]}: label {name[:60]!r} is not one of the "
                f"classes {listed(classes)}. {remedy}."
            )
    return meaning


# Labels that are numbers


def numbering(
    file: Spellings,
    classes: Sequence[str],
    task: Task | None,
    labels: Sequence[str],
    files: Sequence[Spellings] = (),
) -> tuple[str, dict[str, str]]:
    """Who names a file's integers, and each one's name, as in ("task", {"0": "neutral", ...}).

    The first source of names that fits is taken: the file itself, the option --labels, or the
    task. If none fits, the source is "", and the names are those that were expected. `files` are
    all that are read together.

        the file has   --labels    the result
        0 and 1        bad good    ("option", {"0": "bad", "1": "good"})
        1 and 2        bad good    ("option", {"1": "bad", "2": "good"})
        0 and 1        1 0         ("", {}), since those numbers are the classes themselves
    """
    numbers = _class_numbers(file)
    if not numbers:
        return "", {}
    training_file = files[:1]
    if _only_lists_classes(labels, [file, *training_file]):
        labels = ()
    # A small file may lack both ends of the range. Then the other files show where it starts.
    start = _first_number(labels, [file, *files])  # None if no file does
    names_by_source = {
        "file": _count(_own_names(file, classes, labels), 0),
        "option": _count(labels, start or 0),
        "task": _count(task.labels if task and task.numbered else (), 0),
    }
    for source, numbered in names_by_source.items():
        if not numbers <= numbered.keys():
            continue
        if classes and not all(_class_of(numbered[number], classes) for number in numbers):
            continue
        if source == "option" and start is None:
            warn(f"{file.path} has no label 0, but --labels was counted from 0.")
        elif _is_nli(classes) and len(numbered) == 3 and numbers == {"0", "1"}:
            remedy = _with_values("--labels", ["entailment", "non-entailment"])
            warn(
                f"{file.path} has no label 2, and its 1 is read as {numbered['1']!r}. If it "
                f"has two classes, as HANS and RTE do, give {remedy}."
            )
        return source, numbered
    return "", names_by_source["option"] or names_by_source["task"]


def _class_numbers(file: Spellings) -> set[str]:
    return file.numbers - {"-1"}


def _all_integers(names: Sequence[str]) -> bool:
    return all(_INTEGER.fullmatch(name) for name in names)


def _count(names: Sequence[str], start: int) -> dict[str, str]:
    return {str(number): name for number, name in enumerate(names, start)}


def _only_lists_classes(labels: Sequence[str], files: Sequence[Spellings]) -> bool:
    """Whether the numbers are classes themselves, as with --labels 0.5 1 1.5."""
    keys = {label_key(name) for name in labels}
    return _all_integers(labels) or all(_class_numbers(file) <= keys for file in files)


def _first_number(labels: Sequence[str], files: Sequence[Spellings]) -> int | None:
    """Whether `labels` count from 0 or from 1, by the first file that shows it."""
    for file in files:
        if "0" in file.numbers:
            return 0
        if str(len(labels)) in file.numbers:  # three classes that count from 0 have no 3
            return 1
    return None


def _own_names(file: Spellings, classes: Sequence[str], labels: Sequence[str]) -> Sequence[str]:
    """What the file itself says that 0, 1... are, or () if it does not, or they are no classes."""
    names = file.names
    # HANS's 1 is "non-entailment", whereas that of MNLI is "neutral".
    is_numbered_hans = file.hans and not names and _class_numbers(file) <= {"0", "1"}
    if is_numbered_hans and len(labels) != 2:
        if set(classes) == {"0", "1", "2"}:
            example = _with_values("--labels", ["entailment", "neutral", "contradiction"])
            raise InputError(
                f"{file.path} is laid out as HANS, whose 1 is not one of the classes 0, 1 and 2. "
                f"Name those in order, as in {example}."
            )
        if _is_nli(classes):
            names = _HANS
    if classes and not all(_class_of(name, classes) for name in names):
        return ()
    return names


# Labels that mean no label


def _blanks(
    file: Spellings, classes: Sequence[str], labels: Sequence[str], task: Task | None
) -> set[str]:
    """The keys that mean no label in this file. A mark that is also a class never does.

    "NA"   no label among numbers, or once the classes are known. Otherwise it may be a class.
    "-"    no label, unless the file also has "+"
    "-1"   no label, unless it is the low end of a scale. If we cannot tell, we ask.
    """
    blanks = set(_UNLABELLED)
    words = file.used - file.numbers
    if file.numbers and words <= {"-", "none", *_MISSING}:
        blanks |= {"none", *_MISSING}  # among numbers, "NA" is a gap
    elif classes:
        blanks |= _MISSING  # among words, only known classes can tell it from one of them

    # A mark that is a class is no blank.
    blanks = {key for key in blanks if key == "" or not match_label(key, [*classes, *labels])}
    if not classes and "+" in file.used:
        blanks.discard("-")

    if task or file.names:  # their -1 always means unlabelled
        return blanks
    if not classes and _is_scale(file.numbers):
        blanks.discard("-1")
    if "-1" in blanks and _minus_one_is_unclear(file, blanks, classes, labels):
        keep = _with_values("--labels", sorted(file.numbers))
        drop = _with_values("--labels", ["0", "1"])
        raise InputError(
            f"{file.path}: label -1 could be a class or mean unlabelled. "
            f"Give {keep} to keep it, or {drop} to drop those rows."
        )
    return blanks


def _is_scale(numbers: set[str]) -> bool:
    """Whether -1 is a point on a scale, as in -1 and 1, or -2 to 2."""
    other_negatives = [number for number in numbers - {"-1"} if number.startswith("-")]
    return numbers == {"-1", "1"} or bool(other_negatives)


def _minus_one_is_unclear(
    file: Spellings, blanks: set[str], classes: Sequence[str], labels: Sequence[str]
) -> bool:
    """-1, 0 and 1 could be negative, neutral and positive, or two classes and unlabelled rows."""
    others = file.used - blanks
    if "-1" not in file.used or others not in ({"0"}, {"1"}, {"0", "1"}):
        return False
    if labels:  # with as many names as numbers, one name may be meant for -1
        return len(labels) == len(file.numbers) and not _all_integers(labels)
    if classes:  # beside the classes 0 and 1, a file of -1 and 1 may use -1 for 0
        return "0" not in file.used
    return True


# Labels that are not classes at all


def _check_are_classes(file: Spellings, classes: Sequence[str]) -> None:
    """Object to labels that are lists or scores, unless they are among the `classes`."""
    _refuse_lists(file, classes)
    if not classes:
        _warn_of_joined_labels(file)
        _object_to_scores(file)
    if len(file.used - _UNLABELLED) > MAX_CLASSES:
        raise too_many_classes(file.path)


def _refuse_lists(file: Spellings, classes: Sequence[str]) -> None:
    all_labels = {spelling.strip() for spelling in file.places}
    for spelling, place in file.places.items():
        label = spelling.strip()
        if _LIST_OF_NUMBERS.fullmatch(label):  # "1,3" is a list if 1 or 3 is a label too
            is_list = not all_labels.isdisjoint(re.findall("[0-9]+", label))
        else:
            is_list = bool(_BRACKETED_LIST.fullmatch(label))
        if is_list and label not in classes:
            raise InputError(
                f"{file.path}, {place}: {spelling[:60]!r} is a list. {SEVERAL}. "
                "If each label is one class after all, name them all with --labels."
            )


def _warn_of_joined_labels(file: Spellings) -> None:
    """Warn of the first label that is made of others, as "angry#sad" is of "angry" and "sad"."""
    for spelling, place in file.places.items():
        for joiner in _JOINERS:
            parts = {label_key(part) for part in re.split(joiner, spelling)} - {""}
            if len(parts) > 1 and parts <= file.used:
                problem = f"{spelling[:60]!r} became a class of its own"
                warn(f"{file.path}, {place}: {problem}. {SEVERAL}.")
                return


def _object_to_scores(file: Spellings) -> None:
    """A few fractions may be classes, such as half stars. Many are surely scores."""
    fractions = sorted(key for key in file.used if _FRACTION.fullmatch(key))
    is_mostly_numeric = len(fractions) + len(file.numbers) > len(file.used) / 2
    if not fractions or not is_mostly_numeric:
        return
    message = (
        f"{file.path}: {listed(fractions[:3])}. These look like scores, not classes. "
        "Round them to a few classes, name another column with --label NAME or, if they are "
        "classes, list them all with --labels."
    )
    is_spelled_twice = len({key.rstrip("0") for key in fractions}) < len(fractions)  # 0.5, 0.50
    if len(fractions) > 20 or is_spelled_twice:
        raise InputError(message)
    warn(message)


def too_many_classes(path: str | Path) -> InputError:
    return InputError(
        f"{path} has more than the limit of {MAX_CLASSES:,} classes. Check that its labels are "
        "classes, not scores or ids, or name another column with --label NAME."
    )
