"""One file, or one table in memory, on its way from records to Pairs."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from ..data import InputError, Pairs
from ..output.messages import note, warn
from ._cells import _FLATTEN, _as_text, _decode_literal, _is_nested
from .columns import _MAIN_ROLES, _flag, column_key, listed
from .formats import Source
from .labels import MAX_CLASSES, Meaning, Spellings, too_many_classes
from .predictions import is_guarded, unguard
from .tables import Record
from .tasks import label_key
from .text import MAX_LINE

_SURROGATE = re.compile("[\ud800-\udfff]")
_SPREADSHEET_ERRORS = set(
    "#NAME? #REF! #VALUE! #DIV/0! #N/A #NUM! #NULL! #SPILL! #CALC! #ERROR!".split()
)
# What annotation tools write when a person has reviewed a row's label.
_ACCEPTED = {"accept", "accepted", "approve", "approved", "pending"}
_REJECTED = set("reject rejected ignore ignored skip skipped discard discarded".split())
_REVIEW = "_review"  # the role of such a column


class _Tally:
    """How many rows have some trait, and where the first of them is."""

    def __init__(self) -> None:
        self.count = 0
        self.first = ""

    def add(self, place: str, count: int = 1) -> None:
        self.count += count
        self.first = self.first or place

    def rows(self) -> str:
        return "1 row" if self.count == 1 else f"{self.count:,} rows"


class _Input:
    """It is opened, then `read` with its labels as they are spelled, then `finish` names them.

    `name` is a file's Path, or what messages call a table in memory.
    """

    def __init__(self, name: Path | str, source: Source) -> None:
        self.name = name
        self.source = source
        self.head = _first_records(source.records)
        if not self.head:
            remedy = "a header line, or --header, and " if source._has_header_line else ""
            raise InputError(f"{name} has no rows. It needs {remedy}at least one row.")
        # A row of JSON need not have every key, so the header is gathered from many.
        self.header = list(dict.fromkeys(column for _, row, _ in self.head for column in row))

        self.roles: dict[str, list[str]] = {}  # "text_a", "label"... -> the keys of its columns
        self.pairs = Pairs([], None, [])
        self.label_places: dict[str, str] = {}  # where each label is first seen
        self.has_evidence_lists = False
        self.empty = _Tally()
        self.rejected = _Tally()
        self.errors = _Tally()

    def hint(self) -> str | None:
        """The likely cause if a column is not found. None stands for a missing header line."""
        if self.source._has_header_line:
            return None
        nested = [name for name, values in self._head_columns() if any(map(_is_nested, values))]
        if nested:
            return f"The fields within {listed(nested)} are nested, and are not read. {_FLATTEN}."
        return ""

    def read(self) -> None:
        """Fill `pairs` from the columns in `roles`."""
        columns: dict[str, list[str]] = {role: [] for role in self.roles}
        review = self._review_columns()
        roles = self.roles | {_REVIEW: review} if review else self.roles
        for place, row in self._rows(roles):
            is_rejected = row.pop(_REVIEW, "").strip().lower() in _REJECTED
            texts = [row["text_a"], row["text_b"]] if "text_b" in row else [row["text_a"]]
            if not all(map(str.strip, texts)):
                self.empty.add(place)
                continue
            if is_rejected:
                self.rejected.add(place)
            if not _SPREADSHEET_ERRORS.isdisjoint(texts):
                self.errors.add(place)
            self.label_places.setdefault(row["label"], place)
            if len(self.label_places) > 10 * MAX_CLASSES:  # too many, however they are spelled
                raise too_many_classes(self.name)
            for role, text in row.items():
                repeats = role not in ("text_a", "text_b", "id")
                columns[role].append(sys.intern(text) if repeats else text)  # saves memory
        self.pairs = _as_pairs(columns, str(self.name))
        self._warn_of_doubtful_rows(review)

    def spellings(self) -> Spellings:
        commonest_first = [label for label, _ in Counter(self.pairs.labels).most_common()]
        places = {label: self.label_places[label] for label in commonest_first}
        column = self.roles["label"][0] if self.roles["label"] else ""
        may_lack_header = self.source._has_header_line and "header" not in self.source.used
        if may_lack_header and column and column in map(column_key, places):
            warn(
                f"{self.name}: the name of the label's column is also a label. If the first line "
                "is a row, give --header NAME NAME ... in place of --text-a and --label."
            )
        names = self.source.classes.get(column, ())
        return Spellings(self.name, places, names, hans="heuristic" in self.roles)

    def finish(self, meaning: Meaning, unlabelled: bool) -> Pairs:
        """Name the labels, drop the rows that have none unless `unlabelled`, and say so."""
        pairs = self.pairs
        counts = Counter(pairs.labels)
        pairs.labels = [meaning[label] or "" for label in pairs.labels]
        pairs.extra.pop("split", None)

        dropped = {"an empty text": self.empty}
        blanks = [label for label in counts if meaning[label] is None]
        if blanks and not unlabelled:
            pairs = pairs.take([i for i, label in enumerate(pairs.labels) if label])
            for label in blanks:
                tally = dropped[f"no label ({label!r})"] = _Tally()
                tally.add(self.label_places[label], counts[label])
        for reason, tally in dropped.items():
            if tally.count:
                note(f"{self.name}: dropped {tally.rows()} with {reason}, first at {tally.first}")
        if not pairs:
            raise InputError(
                f"{self.name} has no row with both text and a label. Give labelled rows."
            )

        taken = [
            f"{role} is {self.spelled(keys[0])!r}"
            for role, keys in self.roles.items()
            if keys and role in _MAIN_ROLES
        ]
        note(f"{self.name}: {', '.join(taken)}; {_describe_labels(meaning)}")
        return pairs

    def _rows(self, roles: dict[str, list[str]]) -> Iterator[tuple[str, dict[str, str]]]:
        """Each record's place, and its text for each role."""

        @lru_cache(1000)  # most records have the same names
        def positions(names: tuple[str, ...]) -> dict[str, list[int]]:
            keys = [column_key(name) for name in names]
            return {role: [i for i, key in enumerate(keys) if key in roles[role]] for role in roles}

        guarded = is_guarded(Path(self.name), self.header)
        for record in chain(self.head, self.source.records):
            place, names, _ = record
            row = {}
            for role, found in positions(names).items():
                text = self._cell(record, role, found) if found else ""
                if guarded:
                    text = unguard(text)
                if not text.isascii():  # half of an emoji, which JSON can hold, stops a tokenizer
                    text = _SURROGATE.sub("\ufffd", text)
                row[role] = text
            yield place, row

    def _cell(self, record: Record, role: str, found: list[int]) -> str:
        """The text for one role. `found` are the positions of its candidate columns."""
        place, names, values = record
        text = values[found[0]]
        if type(text) is not str:
            text = self._convert(record, role, found[0])
        if len(found) > 1 and role in _MAIN_ROLES:
            others = [self._convert(record, role, i) for i in found[1:]]
            if not all(_agree(text, other, role) for other in others):
                both = " and ".join(repr(names[i]) for i in found)
                raise InputError(
                    f"{self.name}, {place}: the columns {both} differ, and either could be the "
                    f"{role}. Choose with {_flag(role)} NAME, or remove one."
                )
        if len(text) > MAX_LINE:
            raise InputError(f"{self.name}, {place}: over {MAX_LINE:,} characters. Shorten it.")
        return text

    def _convert(self, record: Record, role: str, position: int) -> str:
        place, names, values = record
        value = values[position]
        try:
            text = _as_text(value, role, f"{self.name}, {place}: {names[position]!r}")
        except InputError:
            if role in _MAIN_ROLES:
                raise
            return ""  # an id or a genre is not worth a refusal
        if column_key(names[position]) == "evidence" and isinstance(value, list):
            self.has_evidence_lists |= any(isinstance(item, list) for item in value)
        return text

    def _head_columns(self) -> list[tuple[str, list[Any]]]:
        """Each column's name, with its values in the first records."""
        columns: dict[str, list[Any]] = {name: [] for name in self.header}
        for _, names, values in self.head:
            for name, value in zip(names, values, strict=False):
                columns[name].append(value)
        return list(columns.items())

    def _review_columns(self) -> list[str]:
        """The key of an unused column that says "accept" or "reject", as a list of one or none."""
        used = set(chain(*self.roles.values()))
        for name, values in self._head_columns():
            words = {value.strip().lower() for value in values if isinstance(value, str)} - {""}
            if words and words <= _ACCEPTED | _REJECTED and column_key(name) not in used:
                return [column_key(name)]
        return []

    def _warn_of_doubtful_rows(self, review: list[str]) -> None:
        if self.rejected.count:
            warn(
                f"{self.name}: the column {self.spelled(review[0])!r} marks "
                f"{self.rejected.rows()} as rejected or skipped, first at {self.rejected.first}. "
                "Their labels were read like the others, and may be wrong. Remove those rows."
            )
        if self.errors.count:
            warn(
                f"{self.name}: {self.errors.rows()} with a spreadsheet's error, such as #NAME?, in "
                f"place of a text, first at {self.errors.first}. A text that starts with =, + or - "
                "is taken for a formula. Format the column as text, and enter those again."
            )
        for label in sorted(self.label_places.keys() & _SPREADSHEET_ERRORS - {"#N/A"}):
            place = self.label_places[label]
            warn(f"{self.name}, {place}: the label {label} is a spreadsheet's error. Mend it.")

    def spelled(self, key: str) -> str:
        """A column's name as the header spells it."""
        return next(name for name in self.header if column_key(name) == key)


def _first_records(records: Iterator[Record]) -> list[Record]:
    """The first 1,000 records, or fewer if their texts are so long that they would fill memory."""
    head = []
    characters = 0
    for record in records:
        head.append(record)
        characters += sum(len(value) for value in record[2] if isinstance(value, str | bytes))
        if len(head) == 1000 or characters > 50 * MAX_LINE:
            break
    return head


def _agree(text: str, other: str, role: str) -> bool:
    """Whether two candidate columns say the same. The labels 1 and 1.0 do."""
    return text == other or (role == "label" and label_key(text) == label_key(other))


def _as_pairs(columns: dict[str, list[str]], source: str) -> Pairs:
    text_a = [_decode_literal(text) for text in columns.pop("text_a")]
    text_b = None
    if "text_b" in columns:
        text_b = [_decode_literal(text) for text in columns.pop("text_b")]
    labels = columns.pop("label")
    extra = {
        name: [cell.strip() for cell in cells] for name, cells in columns.items() if any(cells)
    }
    return Pairs(text_a, text_b, labels, extra, source)


def _describe_labels(meaning: Meaning) -> str:
    """Such as "labels 0 as 'bad', 1 as 'good'"."""
    described = set()
    for spelling, name in meaning.items():
        if name and label_key(spelling) == label_key(name):
            described.add(listed([name]))
        elif name:
            described.add(f"{label_key(spelling)} as {listed([name])}")
    if not described:
        return "no labels"
    shown = sorted(described)[:12]
    if len(described) > 12:
        shown.append("...")
    return f"labels {', '.join(shown)}"
