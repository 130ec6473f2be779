"""Records -> Pairs: which columns hold the texts and the label, and what each label means."""

import ast
import hashlib
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..data import InputError, Pairs
from ..output.messages import note, warn
from .formats import MAX_LINE, column_key, read_records
from .options import FileOptions
from .tasks import TASKS, Task, label_key, match_label

__all__ = ["MAX_CLASSES", "MAX_LINE", "read_pairs"]

MAX_CLASSES = 1_000

# Column names, as column_key spells them.
_PAIRS = [
    ("claim", "evidence"),
    ("claim", "evidencesentence"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("text", "textpair"),
    ("text", "hypothesis"),
    *[(stem + "1", stem + "2") for stem in ("sentence", "question", "text", "sent", "s", "q")],
    *[(stem + "a", stem + "b") for stem in ("sentence", "text")],
]
_SINGLES = ["text", "sentence", "texta", "review", "comment", "tweet", "content", "document"]
_LABELS = ["label", "goldlabel", "labels", "isduplicate", "class", "target", "sentiment", "gold"]
_EXTRA = {
    "id": ["pairid", "id", "uid", "guid", "idx", "index"],
    "genre": ["genre"],
    "heuristic": ["heuristic"],
    "subcase": ["subcase"],
}
_TEXTS = {*chain(*_PAIRS), *_SINGLES}

_MISSING = {"nan", "na", "n/a", "#n/a", "null", "none"}  # only among integer labels
_BYTES = re.compile(r"""b'(?:[^'\\\n]|\\.)*'|b"(?:[^"\\\n]|\\.)*\"""")
_SURROGATE = re.compile("[\ud800-\udfff]")
UNOFFICIAL_PAWS = "f65890ccffd7a6432520c009dd3e5c03a96205c80a8f89b04bb58f44c1f35c8f"  # SHA-256


def read_files(
    paths: Sequence[str | Path],
    options: FileOptions,
    task: Task | None = None,
    known: Sequence[str] = (),
    unlabelled: bool = False,
) -> list[Pairs]:
    """All of a user's files in one command. Without `known`, the first one has the classes."""
    o, read = options, []
    for path in paths:
        columns: dict[str, Any] = dict(text_a=o.text_a, text_b=o.text_b, label=o.label)
        read.append(read_pairs(path, task, labels=o.labels, known=known, group=o.group, **columns))
        known = known or o.labels or sorted(set(read[0].labels), key=lambda s: (s.zfill(9), s))
    return read


def read_pairs(
    path: str | Path,
    task: Task | None = None,
    *,
    text_a: str | None = None,
    text_b: str | None = None,
    label: str | None = None,
    labels: Sequence[str] = (),
    known: Sequence[str] = (),
    group: str | None = None,
) -> Pairs:
    """Read labelled pairs or single texts, and say what was dropped.

    `text_a`, `text_b` ("none" for single texts) and `label` name columns. `labels` names the
    file's integer labels, from 0. A label outside `known`, the task or `labels` is an error.
    """
    path = Path(path).expanduser()
    flags = {column_key(name) for name in (text_a, text_b, label) if name} - {"none"}
    records = read_records(path, {*_TEXTS, *_LABELS, *flags})
    head = list(islice(records, 1000))  # JSON rows need not all have every key
    if not head:
        raise InputError(f"{path} has no rows. It needs a header line and at least one row.")
    header = list(dict.fromkeys(name for _, names, _ in head for name in names))
    roles = _choose_columns(path, header, task, text_a, text_b, label)
    if group and column_key(group) in map(column_key, header):
        roles["group"] = [column_key(group)]

    @lru_cache(1000)
    def positions(names: tuple[str, ...]) -> list[list[int]]:
        keys = [column_key(name) for name in names]
        return [[i for i, key in enumerate(keys) if key in role] for role in roles.values()]

    columns: dict[str, list[str]] = {role: [] for role in roles}
    first_seen: dict[str, str] = {}
    dropped: dict[str, list[Any]] = {}  # reason -> [count, first place]
    evidence_lists = False
    for place, names, values in chain(head, records):
        row = {}
        for role, found in zip(roles, positions(names), strict=True):
            value = values[found[0]] if found else ""
            if len(found) > 1 and role not in _EXTRA and any(values[i] != value for i in found):
                both = " and ".join(repr(names[i]) for i in found)
                raise InputError(
                    f"{path}, {place}: the columns {both} differ, and either could be the {role}. "
                    f"Choose with --{role.replace('_', '-')} NAME, or remove one."
                )
            if type(value) is not str and role in _EXTRA:
                value = ""
            elif type(value) is not str:
                evidence_lists |= isinstance(value, list) and list in map(type, value)
                value = _as_text(value, f"{path}, {place}: {names[found[0]]!r}")
            if len(value) > MAX_LINE:
                raise InputError(f"{path}, {place}: over {MAX_LINE:,} characters. Shorten it.")
            row[role] = value if value.isascii() else _SURROGATE.sub("\ufffd", value)
        if not row["text_a"].strip() or not row.get("text_b", "-").strip():
            dropped.setdefault("an empty text", [0, place])[0] += 1
            continue
        first_seen.setdefault(row["label"], place)
        if len(first_seen) > 10 * MAX_CLASSES:  # surely too many, however they are spelled
            raise _too_many_classes(path)
        for role, value in row.items():
            columns[role].append(value if role in ("text_a", "text_b", "id") else sys.intern(value))

    counts = Counter(columns["label"])
    spellings = {raw: first_seen[raw] for raw, _ in counts.most_common()}
    meaning = _name_labels(path, spellings, task, labels, known, hans="heuristic" in roles)
    for raw in first_seen:
        if meaning[raw] is None:
            dropped[f"no label ({raw!r})"] = [counts[raw], first_seen[raw]]
    for reason, (count, place) in dropped.items():
        rows = "1 row" if count == 1 else f"{count:,} rows"
        note(f"{path}: dropped {rows} with {reason}, first at {place}")

    pairs = Pairs(
        _unwrap(columns.pop("text_a")),
        _unwrap(columns.pop("text_b")) if "text_b" in columns else None,
        [meaning[raw] or "" for raw in columns.pop("label")],
        {name: [cell.strip() for cell in cells] for name, cells in columns.items() if any(cells)},
        str(path),
        _remark(path, evidence_lists),
    )
    if None in meaning.values():
        pairs = pairs.take([i for i, name in enumerate(pairs.labels) if name])
    if not pairs:
        raise InputError(f"{path} has no row with both text and a label. Give a labelled file.")
    sizes = Counter(pairs.labels)
    lone = [name for name, size in sizes.items() if size == 1]
    if lone and len(pairs) > 2 * len(sizes) and not (task or labels or known):
        warn(f"{path}: only one row has the label {_listed(lone)}. Is it a slip, or a total?")
    return pairs


def _choose_columns(
    path: Path, header: list[str], task: Task | None, a: str | None, b: str | None, y: str | None
) -> dict[str, list[str]]:
    """Role -> keys of its candidate columns. Several are fine for as long as they agree."""
    keys = {column_key(name) for name in header}

    def refuse(problem: str) -> InputError:
        return InputError(f"{path}: {problem}. Its columns are {_listed(header)}.")

    single = b is not None and b.lower() == "none"
    for flag, name in (("--text-a", a), ("--text-b", None if single else b), ("--label", y)):
        if name and column_key(name) not in keys:
            raise refuse(f"there is no column {name!r}, which {flag} names")
    a, b, y = (column_key(name or "") for name in (a, None if single else b, y))
    if (a and a in (b, y)) or (b and b == y):
        raise refuse("--text-a, --text-b and --label must name different columns")
    free = keys - {y}
    pairs = [(p, q) for p, q in _PAIRS if {p, q} <= free and a in ("", p) and b in ("", q)]
    if pairs and pairs[0][0] == "claim":  # Symmetric repeats the pair, swapped, as sentence1 and 2
        pairs = [pair for pair in pairs if pair[0] != "sentence1"]
    if b and not pairs:
        pairs = [(a, b)] if a else [(key, b) for key in _SINGLES if key in free - {b}]
    roles = {"text_a": [p for p, _ in pairs], "text_b": [q for _, q in pairs]}
    if single or not pairs:
        found = [a] if a else roles["text_a"] or [key for key in _SINGLES if key in free]
        if not found or b:
            raise refuse(
                "found no texts. Name their columns with --text-a NAME and, for pairs, "
                "--text-b NAME; a table's first line must name its columns"
            )
        if not single and (task or (free & _TEXTS) - {*found, *_SINGLES}):
            raise refuse("found one text only. Give --text-b NAME for pairs, or --text-b none")
        roles = {"text_a": found}
    roles["label"] = [y] if y else [key for key in _LABELS if key in keys - {a, b}]
    if not roles["label"]:
        raise refuse("found no labels. Name their column with --label NAME, or use a labelled file")
    for role, usual in _EXTRA.items():
        if found := [key for key in usual if key in keys]:
            roles[role] = found[:1]
    unused = [name for name in header if name and column_key(name) not in chain(*roles.values())]
    if "text_b" not in roles and unused and not single:
        note(f"{path}: read as single texts, without {_listed(unused)}. For pairs, give --text-b.")
    return roles


def _as_text(value: Any, where: str) -> str:
    if value is None or isinstance(value, bool):
        return "" if value is None else str(value).lower()
    if isinstance(value, list) and where.lower().endswith("'evidence'"):
        sentences = [item[2] if type(item) is list and len(item) > 2 else item for item in value]
        if all(isinstance(sentence, str) for sentence in sentences):  # [page, line, sentence]
            return " ".join(sentences)
        raise InputError(
            f"{where} holds pointers into Wikipedia and no evidence text, as FEVER's raw files do. "
            "Use a copy with the sentences, such as the one that --task fever downloads."
        )
    raise InputError(f"{where} is a list or an object. Give one text or one label there.")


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


def _name_labels(
    path: Path,
    spellings: dict[str, str],
    task: Task | None,
    labels: Sequence[str],
    known: Sequence[str],
    hans: bool,
) -> dict[str, str | None]:
    """Each spelling (commonest first, with its place) -> its class, or None for no label."""
    if len({label_key(name) for name in labels} - {""}) < len(labels):
        raise InputError(f"--labels {' '.join(labels)}: give each class one name, and only once.")
    classes = known or (task.labels if task else labels)
    keys = {raw: label_key(raw) for raw in spellings}
    used = set(keys.values()) - {""}
    if len(used - {"-", "-1"}) > MAX_CLASSES:
        raise _too_many_classes(path)
    numbers = {key for key in used if re.fullmatch("-?[0-9]+", key)}
    order = labels if not all(re.fullmatch("-?[0-9]+", name) for name in labels) else ()
    if task and task.numbered and not labels:
        order = ("entailment", "non-entailment") if hans and task.name == "mnli" else task.labels
        if numbers - {"-1"} and task.name == "mnli":
            note(f"{path}: took labels 0, 1... as {_listed(order)}. If wrong, give --labels.")
    numbered = {str(number): name for number, name in enumerate(order)}

    # "-" and -1 mean no label, unless they are one side of +/- or of a scale.
    marks = {"-", "-1"} | (_MISSING if numbers and used - numbers <= {"-", *_MISSING} else set())
    blank = {""} | {key for key in marks if not match_label(key, [*classes, *labels])}
    signs = "-1" in blank and used - (marks - {"-1"}) in (
        {"-1", "1"},
        {"-1", "0"},
        {"-1", "0", "1"},
    )
    if not classes and "+" in used:
        blank.remove("-")
    if not classes and (numbers == {"-1", "1"} or any(n < "0" and n != "-1" for n in numbers)):
        blank.remove("-1")
    elif (
        signs
        and not task
        and (len(order) == len(numbers) if labels else not known or "0" not in used)
    ):
        raise InputError(
            f"{path}: label -1 could be a class or mean unlabelled. Give --labels "
            f"{' '.join(sorted(numbers))} to keep it, or --labels 0 1 to drop those rows."
        )

    if not classes:  # the commonest spelling names a class, and a task's classes keep theirs
        names = {key: key if key in numbers else raw.strip() for raw, key in reversed(keys.items())}
        for usual in [*(t.labels for t in TASKS.values()), ("entailment", "non-entailment")]:
            if used - blank <= {label_key(name) for name in usual}:
                names |= {label_key(name): name for name in usual}
        return {raw: None if key in blank else names[key] for raw, key in keys.items()}

    meaning: dict[str, str | None] = {}
    for raw, key in keys.items():
        name = numbered.get(key, raw)
        found = match_label(name, classes) or match_label(name, [f"non-{c}" for c in classes])
        meaning[raw] = None if key in blank else found
        if key not in blank and not found:
            remedy = "Correct it or remove its rows, or see --label and --labels"
            if key in numbers:
                remedy = (
                    "Give --labels NAME NAME ..., the names of the file's labels 0, 1 and so on"
                )
            raise InputError(
                f"{path}, {spellings[raw]}: label {name[:60]!r} is not one of the classes "
                f"{_listed(classes)}. {remedy}."
            )
    return meaning


def _too_many_classes(path: Path) -> InputError:
    return InputError(
        f"{path} has more than the limit of {MAX_CLASSES:,} classes. "
        "Check that its labels are classes, or name another column with --label NAME."
    )


def _listed(names: Iterable[str]) -> str:
    shown = [repr(name[:40]) for name in islice(names, 21)]
    return ", ".join(shown[:20] + ["..."] * (len(shown) > 20)) or "missing"
