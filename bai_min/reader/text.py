"""From bytes to lines, and from the lines of a CSV or TSV to its header and rows."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from charset_normalizer import from_bytes

from ..data import InputError
from ..output.messages import flag, note

MAX_TEXT = 1_000_000  # characters
_MAX_ROWS = 10_000_000
_MAX_COLUMNS = 10_000
_MAX_CELLS = 100_000_000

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
    shown = [repr(name[:40]) for name in names]
    return ", ".join(shown[:20]) + (", ..." if len(shown) > 20 else "")


def check_size(name: str, rows: int, columns: int) -> None:
    if rows > _MAX_ROWS or columns > _MAX_COLUMNS or rows * columns > _MAX_CELLS:
        raise InputError(
            f"{name} is past the limit of {_MAX_ROWS:,} lines, {_MAX_COLUMNS:,} columns or "
            f"{_MAX_CELLS:,} cells. Save fewer rows, or only the columns that you need."
        )


def decode(name: str, data: bytes, encoding: str | None) -> tuple[list[str], bool]:
    """The lines, and whether they are what `encoding` gives. Unicode is always read as such."""
    check_size(name, max(data.count(b"\n"), data.count(b"\r")), 1)
    as_asked = _lines(data, encoding) if encoding else None
    lines = _lines(data, "utf-8")
    if lines is None:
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


def find_header(lines: list[str], expected: set[str]) -> tuple[int, str, set[str]]:
    """The first line with the most `expected` names: its index, its separator and those names."""
    best: tuple[int, str, set[str]] = (0, ",", set())
    for index, line in enumerate(lines[:100]):
        # The commonest separator comes first, or ",prediction" would pass for a single name.
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
            names = expected.intersection(map(column_key, _cells(line, separator)))
            if len(names) > len(best[2]):
                best = (index, separator, names)
    return best


def _cells(line: str, separator: str) -> list[str]:
    start = line[:10_000].replace("\n", " ")  # a sheet's row may hold line breaks
    return next(csv.reader([start], delimiter=separator, skipinitialspace=True))


def split_lines(
    name: str, lines: list[str], expected: set[str], header: Sequence[str]
) -> tuple[list[str], _Rows, bool]:
    """The columns' names, the rows, and whether `header` gave those names."""
    start, separator, found = find_header(lines, expected)
    # One expected name is no proof of a header: "question" may be a row's label.
    is_headless = bool(header) and len(found) < 2 and found.isdisjoint(map(column_key, header))
    if is_headless:
        start = 0
        widths = {s: [len(_cells(line, s)) for line in lines[:100]] for s in _SEPARATORS}
        separator = max(widths, key=lambda s: widths[s].count(len(header)))
    elif not found:
        raise InputError(
            f"{name} starts with {''.join(lines[:3])[:200]!r}, and has no usual name of a column, "
            f"such as text, label or prediction. Give {flag('text_a', 'NAME')} and "
            f"{flag('label', 'NAME')}. {header_remedy()}"
        )

    rows = _parse(name, lines, start, separator)
    names = tuple(header) if is_headless else rows[start + 1]
    check_size(name, len(rows), len(names))
    rows = {line: row for line, row in rows.items() if row != names}  # a header may be repeated
    _even_out(name, rows, [column_key(column) in expected for column in names])
    _refuse_joined_rows(name, rows, separator)
    return [column.strip() for column in names], rows, is_headless


def _parse(name: str, lines: list[str], start: int, separator: str) -> _Rows:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT))
    longest = max(lines, key=len)
    if len(longest) > MAX_TEXT:
        line = lines.index(longest) + 1
        raise InputError(f"{name}, line {line} is past {MAX_TEXT:,} characters. Shorten it.")
    is_quoted = separator != "\t" or _is_quoted(lines[start:])
    _, *later_cells = lines[start].split(separator)
    is_spaced = separator != "\t" and all(cell.startswith(" ") for cell in later_cells)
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
            if len(row) * _MAX_ROWS > _MAX_CELLS:  # narrower rows cannot pass a limit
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
    # A program quotes either the cells that need it, or some cell of every row.
    cells = _QUOTED_CELL.findall(text)
    rows = sum(not line.isspace() for line in lines) - 1
    return any(re.search('[",\t\n]', cell) for cell in cells) or len(cells) >= rows


def _even_out(name: str, rows: _Rows, is_needed: list[bool]) -> None:
    """Give every row the header's width, if only empty cells are missing or left over."""
    width = len(is_needed)
    first_row = next(iter(rows.values()), ())
    for line, row in rows.items():
        if len(row) == width:
            continue
        if len(row) > width:  # some programs end every row in a separator
            is_sound = len(row) == len(first_row) and not "".join(row[width:]).strip()
        else:  # editors trim a row's end, but a stray line break also leaves two short halves
            is_half = len(row) + len(rows.get(line + 1, ())) == width + 1
            is_sound = not is_half and not any(is_needed[len(row) :])
        if not is_sound:
            raise _bad_row(name, line, f"{listed(row)} are not the header's {width} cells")
        rows[line] = (row + ("",) * width)[:width]


def _refuse_joined_rows(name: str, rows: _Rows, separator: str) -> None:
    """A stray quote joins lines. Each of them is then a whole row, with a label like the others."""
    values: list[set[str]] = []  # of each column, which few files need
    for line, row in rows.items():
        if line + 1 in rows or len(row) == 1:
            continue
        parts = [part.split(separator) for part in separator.join(row).split("\n") if part]
        if len(parts) == 1 or any(len(part) != len(row) for part in parts):
            continue
        if not values:
            values = [set(map(str.strip, c)) - {""} for c in zip(*rows.values(), strict=True)]
        for i, usual in enumerate(values):
            if sum(part[i].strip() in usual for part in parts) > 1:
                problem = f"a quote joins {len(parts)} lines that each look like a row"
                raise _bad_row(name, line, f"{problem} (if they are one, save the file as JSON)")


def _bad_row(name: str, line: int, problem: str) -> InputError:
    return InputError(
        f"{name}, line {line}: {problem}. Mend or remove that row. A text that holds a separator, "
        "a quote or a line break goes in double quotes, with its own doubled. " + header_remedy()
    )


def header_remedy() -> str:
    return f"If the file has no header, add one, or give {flag('header', 'text', 'label')} or such."
