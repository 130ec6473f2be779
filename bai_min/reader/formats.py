"""A file -> records. The format is told from the content, not the name.

A record is one row: its place, such as "line 7", the names of its columns, and their values.
"""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..data import InputError
from ._binary import _excel_lines, _parquet_classes, _parquet_records
from ._json import _json_records
from .columns import column_key  # noqa: F401  # the first release had it here
from .options import FileOptions
from .tables import Record, Table
from .text import (
    MAX_LINE,  # noqa: F401  # likewise
    Text,
    open_bytes,
)

MAX_JSON = 500_000_000  # characters of a JSON document, which cannot be streamed

_NOT_READ = {  # by their first bytes
    rb"\xd0\xcf\x11": "an old or encrypted Excel file. Save it as .xlsx or CSV",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": "an archive. Unpack it",
    rb"ARROW1|\xff{4}": "an Arrow file. Save it as Parquet, as with Dataset.to_parquet",
}
_PARQUET = b"PAR1"
_ZIP = b"PK\3\4"  # an Excel workbook is a zip archive
_WEB_PAGE = re.compile(r"<(!doctype|html|head|body|\?xml)|version https://git-lfs", re.IGNORECASE)
_JSON_START = re.compile(r"""^(\{\s*["'}]|\[\s*[\[\]{"])""", re.MULTILINE)  # such as {" or [{
_CODE_FENCE = re.compile(r"```\w*\n")
_FASTTEXT = re.compile(r"__label__[^\s,;|]+ ")


@dataclass
class Source:
    """A file that has been opened."""

    records: Iterator[Record]
    used: set[str] = field(default_factory=set)  # which of the options header and sheet applied
    classes: dict[str, list[str]] = field(default_factory=dict)  # column -> names of its 0, 1...
    _has_header_line: bool = False  # as CSV and Excel do. Other formats name their columns.
    _close: Callable[[], None] = lambda: None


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
        first_bytes = file.read(4096)
    for pattern, problem in _NOT_READ.items():
        if re.match(pattern, first_bytes):
            raise InputError(f"{path} is {problem}.")

    if first_bytes.startswith(_PARQUET):
        records = _parquet_records(path)
        return Source(records, classes=_parquet_classes(path), _close=records.close)
    if first_bytes.startswith(_ZIP):
        sheet, lines = _excel_lines(path, options.sheet, expected)
        source = _table_source(Table(path, lambda: iter(lines), expected, options.header))
        if sheet == options.sheet:
            source.used.add("sheet")
        return source

    text = Text(path, options.encoding, force=alone)
    source = _text_source(text, expected, options)
    source._close = text._close
    return source


def _text_source(text: Text, expected: Collection[str], options: FileOptions) -> Source:
    path = text.path
    start = text.start()
    if _WEB_PAGE.match(start):
        raise InputError(f"{path} is a web page or a link, not the data. Download the raw file.")
    if _CODE_FENCE.match(start):
        raise InputError(f"{path} is wrapped in Markdown's ``` marks. Remove those two lines.")
    # A file that is called JSON counts as JSON even if its first line is broken.
    is_called_json = ".json" in path.suffixes or ".jsonl" in path.suffixes
    if _JSON_START.match(start) or (is_called_json and _JSON_START.search(start)):
        return Source(_json_records(text, MAX_JSON))
    if _FASTTEXT.match(start):
        raise InputError(
            f"{path} is in fastText's format, which is not read. Put a tab in place of the space "
            "after each label, and give --header label text."
        )
    return _table_source(Table(path, text.lines, expected, options.header))


def _table_source(table: Table) -> Source:
    used = {"header"} if table.headless else set()
    return Source(table.records(), used, _has_header_line=True)
