"""Lines -> the rows of a table: where its header is, what parts its cells, how they are quoted."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from ..data import InputError
from ..output.messages import note, warn
from .columns import column_key
from .text import MAX_LINE

Record = tuple[str, tuple[str, ...], list[Any]]  # place ("line 7"), column names, values

MAX_TITLE = 100  # lines above the header
_DELIMITERS = "\t,;|"
_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')


class Table:
    """The `expected` column keys tell a header from a title. `header` is for a table with none."""

    def __init__(
        self,
        path: Path,
        lines: Callable[[], Iterator[str]],
        expected: Collection[str],
        header: Sequence[str] = (),
    ) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        self.path, self.lines = path, lines
        top = list(islice(lines(), MAX_TITLE))
        first, self.delimiter, self.headless = _find_start(path, top, expected, header)
        # Spaces after delimiters are no part of the cells if the header has them, or every row.
        models = filter(str.strip, top[first:]) if self.headless else [top[first]]
        spaced = self.delimiter != "\t" and all(f"{self.delimiter} " in line for line in models)
        self.dialect: dict[str, Any] = {"delimiter": self.delimiter, "skipinitialspace": spaced}
        if self.headless:
            self.header, self.skip, self.quoted_header = list(header), first, False
        else:
            self.header = next(csv.reader([top[first]], **self.dialect))
            self.skip, self.quoted_header = first + 1, '"' in top[first]
        self.keys = [column_key(name) for name in self.header]
        self.needed = max((i + 1 for i, key in enumerate(self.keys) if key in expected), default=0)

    def records(self) -> Iterator[Record]:
        names, warned = tuple(name.strip() for name in self.header), False
        try:
            for number, last, row in self._rows(self._quoting()):
                if last > number and not warned and (warned := self._swallows(row)):
                    warn(
                        f"{self.path}: lines {number} to {last} are one row, as a quote opens on "
                        "the first. If they are several, put each text that holds a quote in "
                        "double quotes, with its own doubled."
                    )
                if row == self.header:
                    note(f"{self.path}, line {number}: skipped a repeated header")
                else:
                    yield f"line {number}", names[: len(row)], row
        except csv.Error as error:
            raise InputError(
                f"{self.path}, line {error.args[0]}: {error.args[1]}. Mend or remove that row. "
                f"A text with {self.delimiter!r} or a line break goes in double quotes, with its "
                "own doubled. Every column needs a name, in a header line or else in --header; "
                "from R, write with row.names=FALSE."
            ) from None

    def _rows(self, quoting: Any) -> Iterator[tuple[int, int, list[str]]]:
        """Each row with its first line and its last. A csv.Error holds a line and a cause."""
        lines = islice(self.lines(), self.skip, None)
        rows = csv.reader(lines, strict=True, quoting=quoting, **self.dialect)
        number, before, size = self.skip + 1, 0, len(self.header)
        width = size
        # GLUE's SNLI: as many votes as there were annotators, and then the label.
        votes = self.keys[-1:] == ["goldlabel"] and "label1" in self.keys
        try:
            for row in rows:
                if any(map(str.strip, row)):
                    if votes and len(row) != size and row[-1]:
                        row = _last_as_label(row, self.keys.index("label1"), size)
                    # A delimiter may end every row, but not just one: that one's cells have moved.
                    width = width if before else max(width, len(row))
                    whole = len(row) in (size, width) and not "".join(row[size:]).strip()
                    # Editors trim empty cells off the end. The halves of a broken row add up.
                    trimmed = self.needed <= len(row) < size and before + len(row) != width + 1
                    if not whole and not trimmed:
                        raise csv.Error(f"{len(row)} cells under a header of {size}")
                    before = len(row)
                    yield number, self.skip + rows.line_num, row
                number = self.skip + 1 + rows.line_num
        except csv.Error as error:
            raise csv.Error(number, str(error)) from None

    def _swallows(self, row: list[str]) -> bool:
        """Whether each line of a row could be a row itself. In prose, a space follows a comma."""
        cut = re.escape(self.delimiter) + "(?! )"
        lines = self.delimiter.join(row).split("\n")
        return all(len(re.split(cut, line)) == len(self.header) > 1 for line in lines if line)

    def _quoting(self) -> int:
        """A TSV's quotes are CSV quoting (spreadsheets, pandas), or text (GLUE)."""
        if self.delimiter != "\t" or self.quoted_header:
            return csv.QUOTE_MINIMAL
        ways = _likely_quoting(self.path, islice(self.lines(), self.skip, None))
        if len(ways) == 1:
            return ways[0]
        good, faults = [], []
        for quoting in ways:
            try:
                deque(self._rows(quoting), maxlen=0)
                good.append(quoting)
            except csv.Error as fault:
                faults.append(fault.args)
        if not good:
            raise csv.Error(*max(faults))  # of the way that read further
        if not faults and good[0] == csv.QUOTE_NONE:
            warn(f"{self.path}: quotes were kept as text. If a row spans lines, save it as CSV.")
        return good[0]


def _find_start(
    path: Path, top: list[str], expected: Collection[str], header: Sequence[str]
) -> tuple[int, str, bool]:
    """The table's first line, its delimiter, and whether `header` stands for one that it lacks."""
    cells = {
        (number, delimiter): _cells(line, delimiter)
        for number, line in enumerate(top)
        for delimiter in _DELIMITERS
        if line.strip(delimiter + ' "\n') and not re.match(r'"?sep=', line)  # Excel's line
    }
    if not cells:
        raise InputError(f"{path} is empty. It needs a header line and at least one row.")
    keys = {where: {*map(column_key, row)} - {""} for where, row in cells.items()}
    known = {where: sum(key in expected for key in keys[where]) for where in cells}
    widths = Counter((delimiter, len(row)) for (_, delimiter), row in cells.items())

    def as_header(where: tuple[int, str]) -> tuple[int, ...]:
        """The most known names; or else the first row of cells, cut as the others are."""
        alike = widths[where[1], len(cells[where])]
        return known[where], len(keys[where]) > 1, -where[0], alike, len(keys[where])

    number, delimiter = best = max(cells, key=as_header)
    # A single known name may be a label, such as "question".
    has_header = known[best] > 1 or (number == 0 and keys[best] & {*map(column_key, header)})
    if header and not has_header:
        delimiter = max(_DELIMITERS, key=lambda d: (widths[d, len(header)], -widths[d, 1]))
        return min(cells)[0], delimiter, True
    if any(line.strip(delimiter + ' "\n') for line in top[:number]):
        note(f"{path}: took line {number + 1} as the header, and skipped the lines above it")
    return number, delimiter, False


def _cells(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return []


def _last_as_label(row: list[str], first_vote: int, size: int) -> list[str]:
    if len(row) <= first_vote + 1 or any(" " in cell for cell in row[first_vote:]):
        return row  # a broken row, not one with more votes or fewer
    return (row[:-1] + [""] * size)[: size - 1] + row[-1:]


def _likely_quoting(path: Path, lines: Iterator[str]) -> list[int]:
    """The ways to try on a TSV's lines, the likelier first."""
    doubled = halves = stray = wrapped = commas = bare_rows = 0
    for line in lines:
        if '"' not in line:
            bare_rows += not line.isspace()
            continue
        for cell in line.rstrip("\n").split("\t"):
            if _QUOTED.fullmatch(cell):
                doubled += '"' in cell[1:-1]
                commas += "," in cell
                wrapped += 1
            elif '"' in cell.strip('"').replace('""', ""):
                stray += 1
            elif '"' in cell:  # perhaps one side of a tab or a line break
                doubled += '""' in cell
                halves += 1
    quoted = doubled > stray
    if wrapped and not doubled + halves + stray:
        quoted = commas == wrapped or not bare_rows  # as Excel does, or as quoting every text does
        warn(f"{path}: the quotes around whole texts were {'removed' if quoted else 'kept'}.")
    if quoted:
        return [csv.QUOTE_MINIMAL, csv.QUOTE_NONE]
    return [csv.QUOTE_NONE, csv.QUOTE_MINIMAL] if halves else [csv.QUOTE_NONE]
