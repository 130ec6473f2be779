"""From a file of any format, or any table in memory, to a DataFrame."""

import gzip
import hashlib
import io
import json
import os
import re
import warnings
import zipfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from ..data import InputError, Pairs
from ..output.files import unguard
from ..output.messages import flag
from .tasks import UNOFFICIAL_PAWS
from .text import check_size, column_key, decode, find_header, listed, split_lines

MAX_BYTES = 2_000_000_000
_JSON_START = re.compile(r"""^(\{\s*["'}]|\[\s*[\[\]{"])""", re.MULTILINE)  # such as {" or [{
_OUR_COLUMNS = re.compile(r",(environment_of_\d|reference_prediction,|prediction,p_)")


@dataclass
class Table:
    name: str  # for messages
    frame: pd.DataFrame  # of any values. Its index is each row's line, for messages.
    unit: str = "row"  # what that index counts
    class_names: dict[str, list[str]] = field(default_factory=dict)  # of a column's 0, 1...
    used: set[str] = field(default_factory=set)  # the flags that fitted it
    remark: str = ""
    pairs: Pairs | None = None  # if it was made from those
    is_file: bool = False
    has_header_line: bool = False  # which might be a row after all
    is_a_tasks: bool = False  # whether it is a built-in task's own file
    roles: dict[str, list[str]] = field(default_factory=dict)  # see columns.py

    @property
    def keys(self) -> list[str]:
        return [column_key(name) for name in self.frame.columns]

    def spelled(self, role: str) -> str:
        return self.frame.columns[self.keys.index(self.roles[role][0])]

    def error(self, row: int, message: str) -> InputError:
        return InputError(f"{self.name}, {self.unit} {self.frame.index[row]}: {message}")


def is_table(value: Any) -> bool:
    """Whether this is one table, as against a dict of named tables, or something else."""
    if isinstance(value, list | tuple):
        return all(isinstance(row, Mapping) for row in value[:1])
    if isinstance(value, Mapping):  # a dict of columns has at least a list of texts
        columns = [part for part in value.values() if pd.api.types.is_list_like(part)]
        return "train" not in value and not all(map(is_table, columns))
    is_foreign = any(hasattr(type(value), name) for name in ("lazy", "features", "to_batches"))
    return is_foreign or isinstance(value, str | os.PathLike | Pairs | pd.DataFrame)


def open_table(
    source: Any,
    name: str,
    expected: set[str],
    flags: Mapping[str, Any],
    needed: Collection[str] = (),
) -> Table:
    """`expected` column keys tell a header from a title. If only some are `needed`, say which."""
    is_file = isinstance(source, str | os.PathLike)
    if is_file:
        name = str(Path(source).expanduser())
    elif not is_table(source):
        raise InputError(
            f"{name} is a {type(source).__name__}, and no table. Give a path, a DataFrame, a "
            'Dataset, a list of dicts, or columns such as {"text": [...], "label": [...]}.'
        )
    try:
        table = _from_file(name, expected, flags, needed) if is_file else _from_memory(name, source)
    except ImportError:
        raise InputError(f"To read {name}, run: pip install pyarrow openpyxl") from None
    except (InputError, MemoryError):
        raise
    except Exception as error:  # on a damaged file, a library may fail in any way
        raise InputError(f"{name} cannot be read ({error}). Unpack it, or save it again.") from None
    if len(table.frame) == 0:
        raise InputError(f"{name} has no rows. It needs a header and at least one row.")
    table.frame.columns = [str(column) for column in table.frame.columns]
    table.is_file = is_file
    return table


def _from_memory(name: str, source: Any) -> Table:
    if isinstance(source, Pairs):
        columns: dict[str, Any] = {"text_a": source.text_a, "text_b": source.text_b}
        columns["label"] = source.labels
        columns = {key: column for key, column in columns.items() if column is not None}
        frame = _from_memory(source.source or name, columns | source.extra).frame
        return Table(source.source or name, frame, remark=source.remark, pairs=source)
    if isinstance(source, pd.DataFrame):
        named = [n for n in source.index.names if n is not None and n not in source.columns]
        return Table(name, source.reset_index(named).astype(object))
    if isinstance(source, list | tuple):
        return _from_records(name, dict(enumerate(source)), "row")
    if isinstance(source, Mapping):
        columns = {key: pd.Series(_as_list(column), dtype=object) for key, column in source.items()}
        if len({len(column) for column in columns.values()}) > 1:
            lengths = ", ".join(f"{key!r} has {len(column):,}" for key, column in columns.items())
            raise InputError(f"{name}: each column needs one value a row, but {lengths}.")
        return Table(name, pd.DataFrame(columns))
    if hasattr(source, "lazy"):  # polars
        return _from_memory(name, source.lazy().collect().to_dict(as_series=False))
    if hasattr(source, "features"):  # a Dataset. As Arrow, no tensors are made or images decoded.
        import pyarrow

        arrow = pyarrow.concat_tables(source.with_format("arrow").iter(10_000))
        metadata = source.features.arrow_schema.metadata if source.features else None
        source = arrow.replace_schema_metadata(metadata)

    table = _from_memory(name, source.to_pandas(integer_object_nulls=True))  # from Arrow
    about = json.loads((source.schema.metadata or {}).get(b"huggingface", "{}"))
    for column, feature in about.get("info", {}).get("features", {}).items():
        if isinstance(feature, dict):
            table.class_names[column] = feature.get("feature", feature).get("names", [])
    return table


def _as_list(column: Any) -> list[Any]:
    if hasattr(column, "to_pylist"):
        return column.to_pylist()
    return list(column) if pd.api.types.is_list_like(column) else [column]


def _from_records(name: str, records: dict[int, Any], unit: str) -> Table:
    for place, record in records.items():
        if not isinstance(record, (dict, Mapping)):  # the first is quicker to tell
            example = '{"text": "...", "label": 1}'
            raise InputError(f"{name}, {unit} {place}: write each row like {example}.")
    check_size(name, len(records), len(set().union(*records.values())))
    return Table(name, pd.DataFrame(list(records.values()), list(records), dtype=object), unit)


def _from_file(
    name: str, expected: set[str], flags: Mapping[str, Any], needed: Collection[str]
) -> Table:
    """The format is told from the content, not the name."""
    path = Path(name)
    if not path.is_file():
        raise InputError(f"There is no file {name}. Give a CSV, TSV, JSON, Parquet or Excel file.")
    limit = min(50_000_000 + 100 * path.stat().st_size, MAX_BYTES)  # prose packs to a third
    _check_bytes(name, path.stat().st_size, limit)
    data = path.read_bytes()
    is_paws = len(data) < 200_000 and hashlib.sha256(data).hexdigest() == UNOFFICIAL_PAWS
    if data.startswith(b"\x1f\x8b"):
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit + 1)
        _check_bytes(name, len(data), limit)

    if data.startswith(b"PAR1"):
        return _from_parquet(name, data, limit)
    if data.startswith(b"PK\3\4"):  # a workbook is a zip archive
        sheet, lines = _sheet_as_lines(name, data, limit, expected, flags.get("sheet"))
        used = {"sheet"} if sheet == flags.get("sheet") else set()
    else:
        lines, is_as_asked = decode(name, data, flags.get("encoding"))
        used = {"encoding"} if is_as_asked else set()
    del data  # to make room for the rows

    start = "".join(line[:99] for line in lines[:99]).lstrip()
    is_called_json = ".json" in path.name  # then a broken first line is reported as JSON's
    if _JSON_START.match(start) or (is_called_json and _JSON_START.search(start)):
        table = _from_json(name, lines, needed)
    else:
        table = _from_lines(name, lines, expected, flags.get("header", ()))
    table.used |= used
    if is_paws:
        table.remark = "an unofficial copy of PAWS-QQP, under Quora's terms of service"
    return table


def _check_bytes(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"{name} holds over {limit:,} bytes. The limit is 2 GB or, for a packed file, 50 MB "
            "and 100 times its size. Save fewer rows or columns, as plain CSV."
        )


def _from_lines(name: str, lines: list[str], expected: set[str], header: Sequence[str]) -> Table:
    names, rows, is_headless = split_lines(name, lines, expected, header)
    frame = pd.DataFrame(list(rows.values()), list(rows), names, dtype=object)
    is_a_runs = Path(name).name == "rows.csv" and "text_a" in names
    if is_a_runs or _OUR_COLUMNS.search(",".join(names)):  # we wrote it, and guarded its texts
        frame = frame.map(unguard).astype(object).rename(columns=unguard)
    used = {"header"} if is_headless else set()
    return Table(name, frame, "line", used=used, has_header_line=not is_headless)


def _from_parquet(name: str, data: bytes, limit: int) -> Table:
    from pyarrow import parquet

    about = parquet.read_metadata(io.BytesIO(data))
    check_size(name, about.num_rows, about.num_columns)
    sizes = [about.row_group(i).total_byte_size for i in range(about.num_row_groups)]
    _check_bytes(name, sum(sizes), limit)
    # Parquet stores a repeated text once. As a dictionary, it stays so in memory.
    file = parquet.ParquetFile(io.BytesIO(data), read_dictionary=about.schema.names)
    return _from_memory(name, file.read())


def _sheet_as_lines(
    name: str, data: bytes, limit: int, expected: set[str], wanted: str | None
) -> tuple[str, list[str]]:
    """A sheet's title, and its rows as lines of CSV. Its header is then found as any other is."""
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    parts = zipfile.ZipFile(io.BytesIO(data)).infolist()
    _check_bytes(name, sum(part.file_size for part in parts), limit)
    sheets = {}
    with warnings.catch_warnings(action="ignore"):  # of styles and charts
        book = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        visible = [sheet for sheet in book if sheet.sheet_state == "visible"]
        for sheet in [book[wanted]] if wanted in book else visible:
            sheet.reset_dimensions()  # some programs write wrong ones
            rows, width, size = [], 0, 0
            for values in sheet.values:
                rows.append(["" if value is None else unescape(str(value)) for value in values])
                width = max(width, len(values))
                size += sum(map(len, rows[-1]))
                check_size(name, len(rows), width)
                _check_bytes(name, size, limit)
            sheets[sheet.title] = [_as_line(row + [""] * (width - len(row))) for row in rows]

    filled = {title: find_header(lines, expected) for title, lines in sheets.items()}
    merit = {title: min(names, 2) for title, (names, line, _) in filled.items() if line >= 0}
    best = [title for title in merit if merit[title] == max(merit.values())] or list(sheets)[:1]
    if len(best) > 1:
        remedy = flag("sheet", best[0])
        raise InputError(f"{name} has the sheets {listed(best)}. Choose one, as in {remedy}.")
    return best[0], sheets[best[0]]


def _as_line(cells: list[str]) -> str:
    quoted = ['"' + cell.replace('"', '""') + '"' for cell in cells]
    return re.sub("\r\n?", "\n", ",".join(quoted)) + "\n"


def _from_json(name: str, lines: list[str], needed: Collection[str]) -> Table:
    filled = [number for number, line in enumerate(lines, 1) if not line.isspace()]
    if len(filled) > 1 and re.fullmatch(r"\{.*\}|\[.*\]", lines[filled[0] - 1].strip()):
        records = {filled[0]: _parse_json(name, lines[filled[0] - 1], filled[0])}
        # Long fields that are not needed, such as MNLI's parse trees, would fill memory.
        first = _from_records(name, records, "line").frame.iloc[0]
        bulky = [key for key, value in first.items() if len(str(value)) > 40]
        unneeded = [key for key in bulky if needed and column_key(key) not in needed]
        for number in filled[1:]:
            records[number] = record = _parse_json(name, lines[number - 1], number)
            for key in unneeded if isinstance(record, dict) else ():
                record.pop(key, None)
        return _from_records(name, records, "line")

    check_size(name, sum(line.count("},") for line in lines), 1)
    document = _parse_json(name, "".join(lines), 1)
    if isinstance(document, dict):
        parts = list(document.values())
        tables = [part for part in parts if isinstance(part, list) and part and is_table(part)]
        if len(tables) == 1:  # {"version": 1, "data": [{"text": "good", "label": 1}, ...]}
            document = tables[0]
        elif {"columns", "data"} <= document.keys():  # pandas' "split"
            document = [dict(zip(document["columns"], r, strict=True)) for r in document["data"]]
        elif all(isinstance(part, dict) for part in parts):  # pandas' "index" or "columns"
            inner = list(dict.fromkeys(key for part in parts for key in part))
            if all(key.isdigit() for key in inner):
                check_size(name, len(inner), len(parts))
                return _from_memory(name, {c: [*map(document[c].get, inner)] for c in document})
            document = parts
        elif all(isinstance(part, list) for part in parts):
            return _from_memory(name, document)
        else:
            document = [document]
    return _from_records(name, dict(enumerate(document, 1)), "record")


def _unique_keys(items: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(items)
    if len(record) < len(items) and any(record[key] != value for key, value in items):
        raise ValueError("an object has the same key twice")
    return record


# Numbers stay as they are spelled, as in a CSV. As floats, long ids would be rounded.
_JSON = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_int=str, parse_float=str)


def _parse_json(name: str, text: str, line: int) -> Any:
    try:
        return _JSON.decode(text.rstrip())
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        reason = "nested too deeply" if isinstance(error, RecursionError) else error
        reason = getattr(error, "msg", reason)
        raise InputError(f"{name}, line {line} is not valid JSON ({reason}). Mend it.") from None
