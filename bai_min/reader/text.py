"""From bytes to lines, and from the lines of a CSV or TSV to its header and rows."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

from charset_normalizer import from_bytes

from ..data import InputError
from ..output.messages import flag, note

MAX_TEXT = 1_000_000  # characters
MAX_ROWS = 10_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 100_000_000

_SEPARATORS = "\t,;|"
_ENCODINGS = ["utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252"]  # with more, it guesses badly
_UTF8_LETTER = re.compile(rb"\xc3[\x80-\xbf]|\xe2\x80[\x80-\xbf]|\xf0\x9f")  # as in é, ’ or 😀
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"((?:[^"]|"")*+)"(?![^\t\n])')  # in a TSV

_Rows = dict[int, tuple[str, ...]]  # the cells of each row, by the line that it starts on


def column_key(name: str) -> str:
    """What the spellings of one column's name share: " Gold Label" and "gold_label"."""
    return re.sub(r"[\W_]", "", name.casefold()) or name.strip()


def listed(names: Iterable[str]) -> str:
    """The first 20 names in quotes, for a message."""
    shown = [repr(name[:40]) for name in islice(names, 21)]
    return ", ".join(shown if len(shown) <= 20 else [*shown[:20], "..."])


def check_size(name: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{name} is past the limit of {MAX_ROWS:,} lines, {MAX_COLUMNS:,} columns or "
            f"{MAX_CELLS:,} cells. Save fewer rows, or only the columns that you need."
        )


def decode(name: str, data: bytes, encoding: str | None) -> tuple[list[str], bool]:
    """The lines, and whether they are what `encoding` gives. Unicode is always read as such."""
    check_size(name, max(data.count(b"\n"), data.count(b"\r")), 1)
    as_asked = _lines(data, encoding) if encoding else None
    lines = _lines(data, "utf-8")
    if lines is None and not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        lines = as_asked
    if lines is None:
        match = from_bytes(data, cp_isolation=_ENCODINGS, threshold=0.5).best()
        # Windows-1252 also decodes a damaged UTF-8 file, into garbage.
        if match and not (match.encoding == "cp1252" and _UTF8_LETTER.search(data)):
            note(f"{name} is read as {match.encoding}. For another, give {flag('encoding')}.")
            lines = _lines(data, match.encoding)
    if lines is None:
        good_part = re.split("[\0\ufffd]", data.decode(errors="replace"), maxsplit=1)[0]
        line = good_part.count("\n") + 1
        raise InputError(
            f"{name}, line {line} is binary or not UTF-8. Save the file as UTF-8 CSV or .xlsx, "
            f"or name its encoding, as in {flag('encoding', 'cp1251')}."
        )
    return lines, lines == as_asked


def _lines(data: bytes, encoding: str) -> list[str] | None:
    """None if the bytes are no text in this encoding. Only \\n, \\r\\n and \\r end a line."""
    try:
        file = io.TextIOWrapper(io.BytesIO(data), encoding)
        lines = [line.lstrip("\ufeff") for line in file]  # joined files have several such marks
    except UnicodeError:
        return None
    except LookupError:
        raise InputError(f"{flag('encoding', encoding)} is unknown. Try cp1251 or gbk.") from None
    return None if any("\0" in line for line in lines) else lines


def find_header(lines: list[str], expected: set[str]) -> tuple[int, int, str]:
    """The first line with the most `expected` names: how many, its index, and its separator."""
    top = _top(lines)
    cut = {(i, s): _cells(lines[i], s) for i in top for s in _SEPARATORS}
    widths = Counter((separator, len(cells)) for (_, separator), cells in cut.items())
    candidates = []
    for (i, separator), cells in cut.items():
        names = len(expected.intersection(map(column_key, cells)))
        is_like_the_rows = len(cells) > 1 and widths[separator, len(cells)] > len(top) / 2
        merit = (names, is_like_the_rows, -i, len(cells))
        candidates.append((merit, (names, i, separator)))
    return max(candidates, key=lambda candidate: candidate[0], default=((), (0, -1, ",")))[1]


def _top(lines: list[str]) -> list[int]:
    """The lines that could be the header. Excel may write "sep=;" above it."""
    top = enumerate(lines[:100])
    return [i for i, line in top if line.strip(_SEPARATORS + ' "\n') and "sep=" not in line[:5]]


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))


def split_lines(
    name: str, lines: list[str], expected: set[str], header: Sequence[str]
) -> tuple[list[str], _Rows, bool]:
    """The columns' names, the rows, and whether `header` gave those names."""
    found, start, separator = find_header(lines, expected)
    if start < 0:
        raise InputError(f"{name} is empty. It needs a header and at least one row.")
    top = [lines[i] for i in _top(lines)]
    # One expected name is no proof of a header: "question" may be a row's label.
    first_line = set(map(column_key, _cells(lines[start], separator)))
    is_headless = bool(header) and found < 2 and first_line.isdisjoint(map(column_key, header))
    if is_headless:
        start = _top(lines)[0]
        fitting = {s: sum(len(_cells(x, s)) == len(header) for x in top) for s in _SEPARATORS}
        separator = max(fitting, key=lambda s: fitting[s])
    sample = top if is_headless else [lines[start]]
    is_spaced = separator != "\t" and all(separator + " " in line for line in sample)

    rows = _parse(name, lines, start, separator, is_spaced)
    names = tuple(header) if is_headless else rows[min(rows)]
    check_size(name, len(rows), len(names))  # before short rows are filled
    rows = {line: row for line, row in rows.items() if row != names}  # a header may be repeated
    _even_out(name, rows, [column_key(column) in expected for column in names])
    _refuse_swallowed_rows(name, rows, separator)
    return [column.strip() for column in names], rows, is_headless


def _parse(name: str, lines: list[str], start: int, separator: str, is_spaced: bool) -> _Rows:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT))
    longest = max(lines, key=len)
    if len(longest) > MAX_TEXT:
        line = lines.index(longest) + 1
        raise InputError(f"{name}, line {line} is past {MAX_TEXT:,} characters. Shorten it.")
    is_quoted = separator != "\t" or _is_quoted(lines[start:])
    reader = csv.reader(
        lines[start:],
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=is_spaced,
        strict=True,
    )
    rows: _Rows = {}
    line = start + 1
    try:
        for row in reader:
            if len(row) * MAX_ROWS > MAX_CELLS:  # narrower rows cannot pass a limit
                check_size(name, len(rows), len(row))
            if any(map(str.strip, row)):
                rows[line] = tuple(row)  # which the garbage collector need not visit
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise _bad_row(name, line, str(error)) from None
    return rows


def _is_quoted(lines: list[str]) -> bool:
    """Whether a TSV's quotes are quoting, as spreadsheets write it, or plain text, as in GLUE."""
    text = "".join(line for line in lines if '"' in line or "\t" not in line)
    if '"' in _QUOTED_CELL.sub("", text):  # quoting leaves no quote outside a quoted cell
        return False
    cells = _QUOTED_CELL.findall(text)
    is_on_every_row = len(cells) >= sum(not line.isspace() for line in lines) - 1
    return is_on_every_row or any(re.search('[",\t\n]', cell) for cell in cells)


def _even_out(name: str, rows: _Rows, is_needed: list[bool]) -> None:
    """Editors trim empty cells off a row's end, and some programs end every row in a separator."""
    width = len(is_needed)
    first_width = len(next(iter(rows.values()), []))
    for line, row in rows.items():
        if len(row) == width:
            continue
        is_trimmed = len(row) < width and any(is_needed) and not any(is_needed[len(row) :])
        is_broken = len(row) + len(rows.get(line + 1, ())) == width + 1  # by a stray line break
        is_padded = len(row) == first_width > width and not "".join(row[width:]).strip()
        if not is_padded and (is_broken or not is_trimmed):
            raise _bad_row(name, line, f"{listed(row)} are not the header's {width} cells")
        rows[line] = (row + ("",) * width)[:width]


def _refuse_swallowed_rows(name: str, rows: _Rows, separator: str) -> None:
    """A stray quote joins lines. Each of them is then a whole row, with a label like the others."""
    values: list[set[str]] = []  # of each column
    for line, row in rows.items():
        if line + 1 in rows or len(row) == 1 or "\n" not in "".join(row):
            continue
        parts = [part.split(separator) for part in separator.join(row).split("\n") if part]
        if any(len(part) != len(row) for part in parts):
            continue
        values = values or [set(map(str.strip, c)) - {""} for c in zip(*rows.values(), strict=True)]
        for column, usual in zip(zip(*parts, strict=True), values, strict=True):
            if sum(cell.strip() in usual for cell in column) > 1:
                problem = f"a quote joins {len(parts)} lines that each look like a row"
                raise _bad_row(name, line, f"{problem} (if they are one, save the file as .xlsx)")


def _bad_row(name: str, line: int, problem: str) -> InputError:
    return InputError(
        f"{name}, line {line}: {problem}. Mend or remove that row. A text that holds a separator, "
        "a quote or a line break goes in double quotes, with its own doubled. If the file has no "
        f"header, name its columns in order, as in {flag('header', 'text', 'label')}."
    )
