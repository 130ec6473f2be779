"""Bytes -> records. Encoding, compression and format are told from the content, not the name."""

import codecs
import csv
import gzip
import io
import json
import re
import zlib
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from ..data import InputError
from ..output.messages import note, warn

MAX_LINE = 1_000_000  # characters
MAX_JSON = 500_000_000  # characters of a JSON document, which cannot be streamed
_MAX_TITLE = 100  # lines above a table's header

Record = tuple[str, tuple[str, ...], list[Any]]  # place ("line 7"), column names, values

_BINARY = {b"PK\3\4": "a zip or Excel file", b"\xd0\xcf\x11": "an Excel file", b"PAR1": "Parquet"}
_UNDECODED = re.compile("[\udc80-\udcff]")
_NOT_SPACE = re.compile(r"\S")
_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')


def column_key(name: str) -> str:
    """What the spellings of one column's name share: " Gold Label" and "gold_label"."""
    return re.sub(r"[\W_]", "", name.casefold()) or name.strip()


def read_records(path: Path, expected: Collection[str]) -> Iterator[Record]:
    """Each row of a table or of JSON. The `expected` column keys tell a header from a title."""
    if not path.is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Give a CSV, TSV, JSON Lines or JSON file.")
    with _open(path) as file:
        start = file.read(4096).lstrip("\ufeff \t\n")
    if re.match(r"<(!doctype|html|head|body|\?xml)|version https://git-lfs", start, re.I):
        raise InputError(f"{path} is a web page or a link, not the data. Download the raw file.")
    find = re.search if {".json", ".jsonl"} & set(path.suffixes) else re.match
    if find(r'(?m)^(\{\s*["\'}]|\[\s*[\[\]{"])', start):
        yield from _json(path)
    else:
        yield from _table(path, expected)


@contextmanager
def _open(path: Path) -> Iterator[TextIO]:
    with path.open("rb") as raw:
        opener: Any = gzip.open if raw.read(2) == b"\x1f\x8b" else open
    try:
        with opener(path, "rb") as raw:
            encoding = _encoding(path, raw.read(4096))
            raw.seek(0)
            # Bytes that are not UTF-8 are kept for _lines. Only \n, \r\n and \r end a line.
            errors = "surrogateescape" if encoding == "utf-8" else "strict"
            yield io.TextIOWrapper(raw, encoding=encoding, errors=errors)
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Copy it again.") from None


def _encoding(path: Path, start: bytes) -> str:
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        if start.startswith("\ufeff".encode(encoding)):
            return encoding
    for encoding in ("utf-16-le", "utf-16-be"):  # without a byte-order mark
        text = codecs.decode(start, encoding, "replace")[:20]
        if re.fullmatch(r"[\t\n\r -~]{8,}", text):
            return encoding
    kind = next((name for magic, name in _BINARY.items() if start.startswith(magic)), None)
    if kind or len(re.findall(rb"[\0-\x08]", start)) > len(start) / 100:
        raise InputError(f"{path} is {kind or 'binary'}, not text. Save it as CSV or JSON Lines.")
    return "utf-8"


def _lines(path: Path, limit: int = MAX_LINE, quiet: bool = True) -> Iterator[str]:
    with _open(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(limit + 1), ""), 1):
            if len(line) > limit and line[-1] != "\n":
                raise InputError(
                    f"{path}, line {number} is longer than the limit of {limit:,} characters. "
                    "Put one row on each line."
                )
            if "\0" in line:
                raise InputError(f"{path}, line {number} holds binary data. Save it as text.")
            if not line.isascii():
                line = line.lstrip("\ufeff")  # joined files have such marks further down too
                if bad := _UNDECODED.search(line):
                    line = _windows_line(line, f"{path}, line {number}")
                    if not quiet:
                        sample = line[max(bad.start() - 15, 0) : bad.end() + 15].strip()
                        warn(
                            f"{path} is not UTF-8, and is read as Windows-1252. If {sample!r} "
                            f"on line {number} looks wrong, save the file as UTF-8."
                        )
                    quiet = True
            yield line


def _windows_line(line: str, where: str) -> str:
    # Runs of such bytes mean another script; valid UTF-8 beside them means damage.
    if not re.search("[\udcc0-\udcff]{4}|[\udc80-\udcff]{6}|[^\0-\x7f\udc80-\udcff]", line):
        with suppress(UnicodeError):
            return line.encode("utf-8", "surrogateescape").decode("cp1252")
    raise InputError(f"{where} is neither UTF-8 nor Windows-1252. Save the file as UTF-8.")


def _table(path: Path, expected: Collection[str]) -> Iterator[Record]:
    skip, header, dialect = _find_header(path, expected)
    names = tuple(name.strip() for name in header)
    needed = max((i + 1 for i, name in enumerate(names) if column_key(name) in expected), default=0)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))

    def read(quoting: Any, quiet: bool) -> Iterator[tuple[int, list[str]]]:
        lines = islice(_lines(path, quiet=quiet), skip + 1, None)
        rows = csv.reader(lines, strict=True, quoting=quoting, **dialect)
        number, before, width = skip + 2, 0, len(header)
        try:
            for row in rows:
                if any(map(str.strip, row)):
                    # A delimiter may end every row, but not just one: that one's cells have moved.
                    if not before and not "".join(row[width:]).strip():
                        width = max(width, len(row))
                    # Editors trim empty cells off the end. The halves of a broken row add up.
                    trimmed = needed <= len(row) < width and before + len(row) != width + 1
                    if len(row) not in (width, len(header)) and not trimmed:
                        raise csv.Error(f"{len(row)} cells under a header of {len(header)}")
                    before = len(row)
                    yield number, row
                number = skip + 2 + rows.line_num
        except csv.Error as error:
            raise csv.Error(number, str(error)) from None

    def sound(ways: list[int]) -> int:
        """The first way that reads the whole file. If none does, the latest fault is raised."""
        good, faults = [], []
        for quoting in ways:
            try:
                deque(read(quoting, quiet=True), maxlen=0)
                good.append(quoting)
            except csv.Error as fault:
                faults.append(fault.args)
        if not good:
            raise csv.Error(*max(faults))
        if not faults and good[0] == csv.QUOTE_NONE:
            warn(f"{path}: quotes were kept as text. If a row spans lines, save the file as CSV.")
        return good[0]

    try:
        ways: list[int] = (
            _quoting(path, skip) if dialect["delimiter"] == "\t" else [csv.QUOTE_MINIMAL]
        )
        for number, row in read(ways[0] if len(ways) == 1 else sound(ways), quiet=False):
            if row == header:
                note(f"{path}, line {number}: skipped a repeated header")
            else:
                yield f"line {number}", names[: len(row)], row
    except csv.Error as error:
        raise InputError(
            f"{path}, line {error.args[0]}: {error.args[1]}. Mend or remove that row. A text with "
            f"{dialect['delimiter']!r} or a line break goes in double quotes, with its own doubled."
        ) from None


def _find_header(path: Path, expected: Collection[str]) -> tuple[int, list[str], dict[str, Any]]:
    """The line and delimiter that give the most known names, or else the first row of cells."""
    top = list(islice(_lines(path), _MAX_TITLE))
    choices = []
    for number, line in enumerate(top):
        for delimiter in "\t,;|":
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                keys = {column_key(cell) for cell in cells} - {""}
                if keys and not re.match(r'"?sep=', line):
                    known = sum(key in expected for key in keys)
                    rank = (known, len(keys) > 1, -number, len(keys), delimiter == ",")
                    choices.append((rank, number, delimiter))
    if not choices:
        raise InputError(f"{path} is empty. It needs a header line and at least one row.")
    _, skip, delimiter = max(choices, key=lambda choice: choice[0])
    if any(line.strip(delimiter + " \n") for line in top[:skip]):
        note(f"{path}: took line {skip + 1} as the header, and skipped the lines above it")
    spaced = delimiter != "\t" and f"{delimiter} " in top[skip]
    dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": spaced}
    return skip, next(csv.reader([top[skip]], **dialect)), dialect


def _quoting(path: Path, skip: int) -> list[int]:
    """A TSV's quotes are CSV quoting (spreadsheets, pandas) or text (GLUE): the likelier first."""
    doubled = halves = stray = wrapped = commas = bare_rows = 0
    for number, line in enumerate(islice(_lines(path), skip, None)):
        if '"' not in line:
            bare_rows += number > 0 and not line.isspace()
            continue
        if number == 0:
            return [csv.QUOTE_MINIMAL]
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


def _unique_keys(items: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(items)
    if len(record) < len(items) and any(record[key] != value for key, value in items):
        raise ValueError("an object has the same key twice")
    return record


# Numbers stay as they are spelled, as in a table; NaN is how pandas writes a missing value.
_DECODER = json.JSONDecoder(
    object_pairs_hook=_unique_keys, parse_int=str, parse_float=str, parse_constant=lambda _: None
)


def _json(path: Path) -> Iterator[Record]:
    top = list(islice(filter(str.strip, _lines(path, MAX_JSON)), 2))
    values: Iterable[tuple[str, Any]]
    if len(top) == 2 and re.fullmatch(r"\{.*\}|\[.*\]", top[0].strip()):
        lines = enumerate(_lines(path, quiet=False), 1)
        values = (value for number, line in lines for value in _parse(path, line, number))
    else:
        text = io.StringIO()
        for line in _lines(path, MAX_JSON, quiet=False):
            if text.tell() + text.write(line) > MAX_JSON:
                raise InputError(f"{path} is over {MAX_JSON:,} characters. Save it as JSON Lines.")
        values = _parse(path, text.getvalue(), 1)
        if len(head := list(islice(values, 2))) == 1:
            head = [(f"record {n}", row) for n, row in enumerate(_rows(head[0][1]), 1)]
        values = chain(head, values)
    for place, value in values:
        if not isinstance(value, dict):
            raise InputError(
                f'{path}, {place}: each row must be an object, like {{"text": "...", "label": 1}}.'
            )
        yield place, tuple(value), list(value.values())


def _parse(path: Path, text: str, number: int) -> Iterator[tuple[str, Any]]:
    """Each JSON value in `text`, which starts on line `number`."""
    end = counted = 0
    while found := _NOT_SPACE.search(text, end):
        number += text.count("\n", counted, found.start())
        counted = found.start()
        try:
            value, end = _DECODER.raw_decode(text, counted)
        except (ValueError, RecursionError) as error:
            number += text.rstrip().count("\n", counted, getattr(error, "pos", counted))
            reason = getattr(error, "msg", error)
            raise InputError(
                f"{path}, line {number} is not valid JSON ({reason}). Mend it."
            ) from None
        yield f"line {number}", value


def _rows(document: Any) -> list[Any]:
    """The rows of a JSON document: a list, a list under one key, or a layout of pandas."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    parts = list(document.values())
    with suppress(TypeError, ValueError, KeyError):
        names = list(map(str, document["columns"]))
        if all(isinstance(row, list) for row in document["data"]):
            return [dict(zip(names, row, strict=True)) for row in document["data"]]
    tables = [part for part in parts if isinstance(part, list) and part and type(part[0]) is dict]
    if len(tables) == 1:
        return tables[0]
    if all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts) and not tables:
        return [dict(zip(document, row, strict=True)) for row in zip(*parts, strict=True)]
    if all(isinstance(part, dict) for part in parts):
        index = dict.fromkeys(key for part in parts for key in part)
        if all(key.isdigit() for key in index):
            return [{name: part.get(key) for name, part in document.items()} for key in index]
        return parts
    return [document]
