"""Lines -> the rows of a table: where its header is, what parts its cells, how they are quoted."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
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
_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')  # a whole cell in quotes, with its own doubled


class _BadRow(Exception):
    def __init__(self, line: int, problem: str) -> None:
        self.line = line
        self.problem = problem


class Table:
    """A CSV or TSV. `lines()` starts from the top each time that it is called.

    The `expected` column keys tell a header from a title. `header` is for a table with none.
    """

    def __init__(
        self,
        path: Path,
        lines: Callable[[], Iterator[str]],
        expected: Collection[str],
        header: Sequence[str] = (),
    ) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        self.path = path
        self.lines = lines
        top = list(islice(lines(), MAX_TITLE))
        first, self.delimiter, self.headless = _find_start(path, top, expected, header)

        # Spaces after delimiters are no part of the cells if the header has them, or every row.
        samples = [line for line in top[first:] if line.strip()] if self.headless else [top[first]]
        spaced = self.delimiter != "\t" and all(f"{self.delimiter} " in line for line in samples)
        self.dialect: dict[str, Any] = {"delimiter": self.delimiter, "skipinitialspace": spaced}

        if self.headless:
            self.header = list(header)
            self.skip = first  # how many lines come before the rows
            self.quoted_header = False
        else:
            self.header = next(csv.reader([top[first]], **self.dialect))
            self.skip = first + 1
            self.quoted_header = '"' in top[first]
        self.keys = [column_key(name) for name in self.header]
        # How many cells a row needs to reach its texts and its label.
        self.needed = max((i + 1 for i, key in enumerate(self.keys) if key in expected), default=0)

    def records(self) -> Iterator[Record]:
        names = tuple(name.strip() for name in self.header)
        has_warned = False
        try:
            for first_line, last_line, row in self._rows(self._quoting()):
                if last_line > first_line and not has_warned and self._looks_like_rows(row):
                    has_warned = True
                    warn(
                        f"{self.path}: lines {first_line} to {last_line} are one row, as a quote "
                        "opens on the first. If they are several, put each text that holds a "
                        "quote in double quotes, with its own doubled."
                    )
                if row == self.header:
                    note(f"{self.path}, line {first_line}: skipped a repeated header")
                else:
                    yield f"line {first_line}", names[: len(row)], row
        except _BadRow as bad:
            raise InputError(
                f"{self.path}, line {bad.line}: {bad.problem}. Mend or remove that row. "
                f"A text with {self.delimiter!r} or a line break goes in double quotes, with its "
                "own doubled. Every column needs a name, in a header line or else in --header; "
                "from R, write with row.names=FALSE."
            ) from None

    def _split(self, quoting: Any) -> Iterator[tuple[int, int, list[str]]]:
        """The first line, the last line and the cells of each row that is not empty."""
        lines = islice(self.lines(), self.skip, None)
        reader = csv.reader(lines, strict=True, quoting=quoting, **self.dialect)
        last_line = self.skip
        try:
            for row in reader:
                first_line = last_line + 1
                last_line = self.skip + reader.line_num
                if row and any(map(str.strip, row)):
                    yield first_line, last_line, row
        except csv.Error as error:
            raise _BadRow(last_line + 1, str(error)) from None

    def _rows(self, quoting: Any) -> Iterator[tuple[int, int, list[str]]]:
        """As `_split`, but a row must have as many cells as the header, or a reason not to."""
        columns = len(self.header)
        # GLUE's SNLI has as many votes as there were annotators, and then the label.
        has_votes = self.keys[-1:] == ["goldlabel"] and "label1" in self.keys
        width = 0  # of a whole row
        previous = 0  # how many cells the row before had
        for first_line, last_line, row in self._split(quoting):
            if has_votes and len(row) != columns and row[-1]:
                row = _last_as_label(row, self.keys.index("label1"), columns)
            # A delimiter may end every row, but not just one: that one's cells have moved.
            width = width or max(columns, len(row))
            is_whole = len(row) in (columns, width) and not "".join(row[columns:]).strip()
            # Editors trim empty cells off the end. But a stray line break makes short rows too.
            is_second_half = previous + len(row) == width + 1
            is_trimmed = self.needed <= len(row) < columns and not is_second_half
            if not is_whole and not is_trimmed:
                raise _BadRow(first_line, f"{len(row)} cells under a header of {columns}")
            previous = len(row)
            yield first_line, last_line, row

    def _looks_like_rows(self, row: list[str]) -> bool:
        """Whether each line of a row could be a row itself, which a stray quote has swallowed."""
        delimiter = re.escape(self.delimiter) + "(?! )"  # in prose, a space follows a comma
        lines = self.delimiter.join(row).split("\n")
        widths = {len(re.split(delimiter, line)) for line in lines if line}
        return len(self.header) > 1 and widths == {len(self.header)}

    def _quoting(self) -> int:
        """A TSV's quotes are CSV quoting (spreadsheets, pandas), or just text (GLUE)."""
        if self.delimiter != "\t" or self.quoted_header:
            return csv.QUOTE_MINIMAL
        ways = _likely_quoting(self.path, islice(self.lines(), self.skip, None))
        if len(ways) == 1:
            return ways[0]

        working = []
        faults = []
        for quoting in ways:
            try:
                for _ in self._rows(quoting):
                    pass
                working.append(quoting)
            except _BadRow as fault:
                faults.append(fault)
        if not working:
            raise max(faults, key=lambda fault: (fault.line, fault.problem))  # it read further
        if not faults and working[0] == csv.QUOTE_NONE:
            warn(f"{self.path}: quotes were kept as text. If a row spans lines, save it as CSV.")
        return working[0]


def _find_start(
    path: Path, top: list[str], expected: Collection[str], header: Sequence[str]
) -> tuple[int, str, bool]:
    """The table's first line, its delimiter, and whether `header` stands for one that it lacks."""
    # Every line near the top, cut at every delimiter, is a candidate for the header.
    candidates = {
        (number, delimiter): _cells(line, delimiter)
        for number, line in enumerate(top)
        for delimiter in _DELIMITERS
        if not _is_blank(line, delimiter) and not re.match(r'"?sep=', line)  # Excel's own line
    }
    if not candidates:
        raise InputError(f"{path} is empty. It needs a header line and at least one row.")
    keys = {where: set(map(column_key, cells)) - {""} for where, cells in candidates.items()}
    known = {where: sum(key in expected for key in keys[where]) for where in candidates}
    lines_with = Counter((delimiter, len(cells)) for (_, delimiter), cells in candidates.items())

    def merit(where: tuple[int, str]) -> tuple[int, ...]:
        """Each item only breaks the ties of those before it."""
        number, delimiter = where
        return (
            known[where],  # the most known names
            len(keys[where]) > 1,  # several cells, unlike a title
            -number,  # the earliest
            lines_with[delimiter, len(candidates[where])],  # as many cells as other lines have
            len(keys[where]),
        )

    best = max(candidates, key=merit)
    number, delimiter = best
    # One known name is not enough: it may be a row's label, such as "question".
    repeats_header = number == 0 and not keys[best].isdisjoint(map(column_key, header))
    if header and known[best] <= 1 and not repeats_header:
        # The delimiter that cuts the most lines as `header` says, or leaves the fewest uncut.
        delimiter = max(_DELIMITERS, key=lambda d: (lines_with[d, len(header)], -lines_with[d, 1]))
        first = min(number for number, _ in candidates)
        return first, delimiter, True
    if not all(_is_blank(line, delimiter) for line in top[:number]):
        note(f"{path}: took line {number + 1} as the header, and skipped the lines above it")
    return number, delimiter, False


def _is_blank(line: str, delimiter: str) -> bool:
    return not line.strip(delimiter + ' "\n')


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _last_as_label(row: list[str], first_vote: int, columns: int) -> list[str]:
    """A row with its votes cut or padded, so that its last cell falls in the last column."""
    if len(row) <= first_vote + 1 or any(" " in cell for cell in row[first_vote:]):
        return row  # a broken row, not one with more votes or fewer
    *others, label = row
    padded = others + [""] * columns
    return [*padded[: columns - 1], label]


def _likely_quoting(path: Path, lines: Iterator[str]) -> list[int]:
    """The ways to try on a TSV's lines, the likelier first."""
    seen = _count_quotes(lines)
    is_quoted = seen["doubled"] > seen["stray"]
    if seen["wrapped"] and not (seen["doubled"] or seen["halves"] or seen["stray"]):
        # It could be either. Excel wraps the texts with a comma, and some programs wrap them all.
        is_quoted = seen["wrapped with a comma"] == seen["wrapped"] or not seen["plain lines"]
        warn(f"{path}: the quotes around whole texts were {'removed' if is_quoted else 'kept'}.")
    if is_quoted:
        return [csv.QUOTE_MINIMAL, csv.QUOTE_NONE]
    if seen["halves"]:
        return [csv.QUOTE_NONE, csv.QUOTE_MINIMAL]
    return [csv.QUOTE_NONE]


def _count_quotes(lines: Iterator[str]) -> Counter[str]:
    """How many of a TSV's cells use quotes in each way."""
    seen: Counter[str] = Counter()
    for line in lines:
        if '"' not in line:
            if not line.isspace():
                seen["plain lines"] += 1
            continue
        for cell in line.rstrip("\n").split("\t"):
            if _QUOTED.fullmatch(cell):
                seen["wrapped"] += 1  # "Yes."
                if '"' in cell[1:-1]:
                    seen["doubled"] += 1  # "She said ""no"" twice", which only quoting writes
                if "," in cell:
                    seen["wrapped with a comma"] += 1
            elif '"' in cell.strip('"').replace('""', ""):
                seen["stray"] += 1  # She said "no" twice, which quoting never writes
            elif '"' in cell:
                seen["halves"] += 1  # "One side of a tab or a line break, perhaps
                if '""' in cell:
                    seen["doubled"] += 1
    return seen
