"""Parquet and Excel files, which the optional libraries pyarrow and openpyxl read."""

import gzip
import io
import json
import re
import warnings
from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from ..data import InputError
from ..output.messages import warn
from .columns import column_key, listed
from .tables import MAX_TITLE, Record
from .text import open_bytes


@contextmanager
def _library(path: Path, kind: str, remedy: str) -> Iterator[None]:
    """Around the calls to an optional library, which may fail in any way on a damaged file."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f'{path} is {kind}, which needs the extra "files": pip install pyarrow openpyxl'
        ) from error
    except (MemoryError, InputError):
        raise
    except Exception as error:
        raise InputError(f"{path} cannot be read as {kind} ({error}). {remedy}.") from None


@contextmanager
def _seekable(path: Path) -> Iterator[Any]:
    """Both formats are read by jumping about, so a gzipped file is first unpacked in memory."""
    with open_bytes(path) as file:
        yield io.BytesIO(file.read()) if isinstance(file, gzip.GzipFile) else file


@contextmanager
def _open_parquet(path: Path) -> Iterator[Any]:
    with _library(path, "Parquet", "If it was cut short, copy it again"), _seekable(path) as file:
        from pyarrow.parquet import ParquetFile

        yield ParquetFile(file)


def _parquet_records(path: Path) -> Generator[Record, None, None]:
    with _open_parquet(path) as file:
        batches = file.iter_batches(_batch_size(file.metadata))
        rows = (row for batch in batches for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield f"row {number}", tuple(row), list(row.values())


def _batch_size(metadata: Any) -> int:
    """How many rows to unpack at once.

    Parquet stores a repeated text once, so every row may be as large as its whole group of rows.
    """
    sizes = [metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups)]
    rows_in_100_mb = 10**8 // max([1, *sizes])
    return min(max(rows_in_100_mb, 16), 1024)  # fewer than 16 would be slow


def _parquet_classes(path: Path) -> dict[str, list[str]]:
    """A column's key -> the names of its 0, 1..., which a file from the Hugging Face Hub holds."""
    with _open_parquet(path) as file:
        metadata = file.schema_arrow.metadata or {}
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
    except (LookupError, ValueError):
        return {}
    classes = {}
    for name, feature in features.items():
        if "feature" in feature:  # a list of labels
            feature = feature["feature"]
        if "names" in feature:
            classes[column_key(name)] = feature["names"]
    return classes


def _excel_lines(
    path: Path, wanted: str | None, expected: Collection[str]
) -> tuple[str, list[str]]:
    """A sheet's name, and its rows as lines of CSV. Its header is then found as any table's is."""
    remedy = "If it is a zip archive, unpack it; if not, save it as .xlsx or CSV"
    quietly = warnings.catch_warnings(action="ignore")  # openpyxl warns about styles and charts
    with _library(path, "an Excel workbook", remedy), _seekable(path) as file, quietly:
        from openpyxl import load_workbook

        book = load_workbook(file, read_only=True, data_only=True)
        for sheet in book:
            sheet.reset_dimensions()  # some programs write wrong ones
        visible = [sheet for sheet in book if sheet.sheet_state == "visible"]
        filled = [sheet for sheet in visible if any(map(any, sheet.values))]
        if wanted and wanted in book:
            chosen = book[wanted]
        else:
            with_header = [sheet for sheet in filled if _has_header(sheet, expected)]
            chosen = (with_header or filled or book.worksheets)[0]
        rows = _filled_cells(chosen)

    if chosen.title != wanted and len(filled) > 1:
        titles = listed(sheet.title for sheet in filled)
        warn(f"{path}: read {chosen.title!r} of the sheets {titles}. Choose with --sheet NAME.")
    return chosen.title, _as_csv(rows)


def _has_header(sheet: Any, expected: Collection[str]) -> bool:
    """Whether a row near the top has two of the `expected` column keys."""
    for row in islice(sheet.values, MAX_TITLE):
        if sum(column_key(str(cell)) in expected for cell in row if cell) > 1:
            return True
    return False


def _filled_cells(sheet: Any) -> dict[int, dict[int, str]]:
    """Row -> column -> text. One stray cell can give a sheet a million rows, all but empty."""
    from openpyxl.utils.escape import unescape

    rows = {}
    for number, row in enumerate(sheet.values):
        if row:
            filled = [(i, cell) for i, cell in enumerate(row) if cell not in (None, "")]
            rows[number] = {i: unescape(str(cell)) for i, cell in filled}
    return {number: cells for number, cells in rows.items() if cells}


def _as_csv(rows: dict[int, dict[int, str]]) -> list[str]:
    """A line for each row. Beyond the first 100, a column is left out if it is wholly empty."""
    filled = {i for cells in rows.values() for i in cells}
    last_near = max((i for i in filled if i < 100), default=-1)
    columns = sorted(filled | set(range(last_near + 1)))

    lines = ["\n"] * (max(rows, default=-1) + 1)
    for number, cells in rows.items():
        quoted = ['"' + cells.get(i, "").replace('"', '""') + '"' for i in columns]
        lines[number] = re.sub("\r\n?", "\n", ",".join(quoted)) + "\n"
    return lines
