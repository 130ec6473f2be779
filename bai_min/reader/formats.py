"""A file -> records. The format is told from the content, not the name."""

import io
import json
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..data import InputError
from ..output.messages import warn
from .columns import column_key, listed
from .options import FileOptions
from .tables import MAX_TITLE, Record, Table
from .text import MAX_LINE, Text, open_bytes

MAX_JSON = 500_000_000  # characters of a JSON document, which cannot be streamed

_NOT_SPACE = re.compile(r"\S")
_NOT_READ = {  # by their first bytes
    rb"\xd0\xcf\x11": "an old or encrypted Excel file. Save it as .xlsx or CSV",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": "an archive. Unpack it",
    rb"ARROW1|\xff{4}": "an Arrow file. Save it as Parquet, as with Dataset.to_parquet",
}


@dataclass
class Source:
    """A file that has been opened."""

    records: Iterator[Record]
    used: set[str] = field(default_factory=set)  # of the options header and sheet
    classes: dict[str, list[str]] = field(default_factory=dict)  # of a column's 0, 1...


def read_records(path: Path, expected: Collection[str]) -> Iterator[Record]:
    """Each row of a file. The `expected` column keys tell a header from a title."""
    return open_source(path, expected, FileOptions()).records


def open_source(
    path: Path, expected: Collection[str], options: FileOptions, alone: bool = False
) -> Source:
    """The options apply where they fit. The encoding fits any file that is `alone`."""
    if not path.is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Give a CSV, TSV, JSON, Parquet or Excel file.")
    with open_bytes(path) as file:
        magic = file.read(4096)
    for pattern, problem in _NOT_READ.items():
        if re.match(pattern, magic):
            raise InputError(f"{path} is {problem}.")
    if magic.startswith(b"PAR1"):
        return _parquet(path)
    if magic.startswith(b"PK\3\4"):
        sheet, rows = _excel(path, options.sheet, expected)
        table = Table(path, rows.__iter__, expected, options.header)
        used = {"sheet"} if sheet == options.sheet else set()
        return Source(table.records(), used | ({"header"} if table.headless else set()))

    text = Text(path, options.encoding, force=alone)
    start = text.start()
    if re.match(r"<(!doctype|html|head|body|\?xml)|version https://git-lfs", start, re.I):
        raise InputError(f"{path} is a web page or a link, not the data. Download the raw file.")
    find = re.search if {".json", ".jsonl"} & set(path.suffixes) else re.match
    if find(r'(?m)^(\{\s*["\'}]|\[\s*[\[\]{"])', start):
        return Source(_json(text))
    if re.match(r"__label__[^\s,;|]+ ", start):
        raise InputError(
            f"{path} is in fastText's format, which is not read. Put a tab in place of the space "
            "after each label, and give --header label text."
        )
    table = Table(path, text.lines, expected, options.header)
    return Source(table.records(), {"header"} if table.headless else set())


@contextmanager
def _library(path: Path, kind: str, remedy: str) -> Iterator[None]:
    """Around the calls to an optional library, which may fail in any way on a damaged file."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f'{path} is {kind}, which needs the extra "files": pip install pyarrow openpyxl'
        ) from error
    except MemoryError:
        raise
    except Exception as error:
        raise InputError(f"{path} cannot be read as {kind} ({error}). {remedy}.") from None


def _parquet(path: Path) -> Source:
    def records() -> Iterator[Record]:
        with _library(path, "Parquet", "Copy it again"), ParquetFile(path) as file:
            rows = chain.from_iterable(batch.to_pylist() for batch in file.iter_batches(1024))
            for number, row in enumerate(rows, 1):
                yield f"row {number}", tuple(row), list(row.values())

    with _library(path, "Parquet", "Copy it again"):
        from pyarrow.parquet import ParquetFile, read_schema

        metadata = read_schema(path).metadata or {}
    source = Source(records())
    with suppress(LookupError, ValueError):  # the Hub's files name their classes
        for name, feature in json.loads(metadata[b"huggingface"])["info"]["features"].items():
            if "names" in feature:
                source.classes[column_key(name)] = feature["names"]
    return source


def _excel(path: Path, wanted: str | None, expected: Collection[str]) -> tuple[str, list[str]]:
    """A sheet's name, and its rows as lines of CSV: its header is found as any table's is."""

    def has_header(name: str) -> bool:
        top = islice(book[name].values, MAX_TITLE)
        return any(sum(column_key(str(cell)) in expected for cell in row) > 1 for row in top)

    remedy = "If it is a zip archive, unpack it; if not, save it as .xlsx or CSV"
    calm = warnings.catch_warnings(action="ignore")  # about styles and charts
    with _library(path, "an Excel workbook", remedy), open_bytes(path) as file, calm:
        from openpyxl import load_workbook
        from openpyxl.utils.escape import unescape

        book = load_workbook(file, read_only=True, data_only=True)
        for sheet in book:
            sheet.reset_dimensions()  # some programs write wrong ones
        filled = [s.title for s in book if s.sheet_state == "visible" and any(map(any, s.values))]
        name = max(filled, key=has_header, default=book.worksheets[0].title)
        name = wanted if wanted and wanted in book else name
        rows = [["" if c is None else unescape(str(c)) for c in row] for row in book[name].values]
    if name != wanted and len(filled) > 1:
        warn(f"{path}: read {name!r} of the sheets {listed(filled)}. Choose with --sheet NAME.")
    width = max((i + 1 for row in rows for i, cell in enumerate(row) if cell), default=0)
    cells = ([cell.replace('"', '""') for cell in (row + [""] * width)[:width]] for row in rows)
    return name, [re.sub("\r\n?", "\n", '"' + '","'.join(row) + '"\n') for row in cells]


def _unique_keys(items: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(items)
    if len(record) < len(items) and any(record[key] != value for key, value in items):
        raise ValueError("an object has the same key twice")
    return record


# Numbers stay as they are spelled, as in a table; NaN is how pandas writes a missing value.
_DECODER = json.JSONDecoder(
    object_pairs_hook=_unique_keys, parse_int=str, parse_float=str, parse_constant=lambda _: None
)


def _json(file: Text) -> Iterator[Record]:
    path, top = file.path, list(islice(filter(str.strip, file.lines(MAX_JSON)), 2))
    values: Iterable[tuple[str, Any]]
    if len(top) == 2 and re.fullmatch(r"\{.*\}|\[.*\]", top[0].strip()):
        lines = enumerate(file.lines(MAX_LINE), 1)
        values = (value for number, line in lines for value in _parse(path, line, number))
    else:
        text = io.StringIO()
        for line in file.lines(MAX_JSON):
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
