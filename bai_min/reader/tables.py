"""From a file of any format, or any table in memory, to a DataFrame."""

import gzip
import hashlib
import io
import json
import os
import re
import warnings
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like

from ..data import InputError, Pairs
from ..output.files import unguard
from ..output.messages import flag
from .tasks import UNOFFICIAL_PAWS
from .text import MAX_TEXT, check_size, column_key, decode, find_header, listed, split_lines

_MAX_BYTES = 2_000_000_000
_JSON_START = re.compile(r"""^(\{\s*["'}]|\[\s*[\[\]{"])""", re.MULTILINE)  # such as {" or [{
_OUR_COLUMNS = re.compile(r",(environment_of_\d|reference_prediction,|prediction,p_)")


@dataclass
class Table:
    name: str  # for messages
    frame: pd.DataFrame  # of any values. Its index is each row's place, for messages.
    unit: str = "row"  # what that index counts
    class_names: dict[str, list[str]] = field(default_factory=dict)  # of a column's 0, 1...
    used: set[str] = field(default_factory=set)  # the flags that fitted it
    roles: dict[str, list[str]] = field(default_factory=dict)  # see columns.py
    remark: str = ""
    pairs: Pairs | None = None  # if it was made from those
    is_file: bool = False

    @property
    def keys(self) -> list[str]:
        return [column_key(name) for name in self.frame.columns]

    def column_name(self, role: str) -> str:
        return self.frame.columns[self.keys.index(self.roles[role][0])]

    def error(self, row: int, message: str) -> InputError:
        return InputError(f"{self.name}, {self.unit} {self.frame.index[row]}: {message}")

    def column_error(self, problem: str) -> InputError:
        return InputError(f"{self.name}: {problem}. Its columns are {listed(self.frame.columns)}.")

    def cells(self, position: int, strict: bool = False) -> list[str]:
        """A column as a CSV would spell it. If `strict`, nested or huge values are refused."""
        name = self.frame.columns[position]
        texts = self.frame.iloc[:, position].tolist()
        for row, value in enumerate(texts):
            try:
                if type(value) is not str:
                    texts[row] = value = _as_text(value, strict)
                if strict and len(value) > MAX_TEXT:
                    raise ValueError(f"it is past {MAX_TEXT:,} characters. Shorten it")
            except (ValueError, RecursionError) as error:
                raise self.error(row, f"{name!r} cannot be read: {error}.") from None
        _check_bytes(self.name, sum(map(len, texts)), _MAX_BYTES)
        return texts


def _as_text(value: Any, strict: bool) -> str:
    if hasattr(value, "tolist"):  # a number or an array of numpy's or torch's
        value = value.tolist()
    if isinstance(value, list | tuple | set) and len(value) <= 1:
        value = next(iter(value), None)  # annotation tools write ["good"], as there may be several
    if is_list_like(value):
        if strict:
            raise ValueError("it holds several values or nested fields. Give one value a cell")
        return str(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, bytes):
        return value.decode(errors="strict" if strict else "replace")
    return "" if pd.isna(value) else str(value)


def is_table(value: Any) -> bool:
    """Whether this is one table, as against a dict of named tables, or something else."""
    if isinstance(value, list | tuple):
        return all(isinstance(row, Mapping) for row in value[:1])
    if isinstance(value, Mapping):  # a dict of columns has at least a list of texts
        columns = filter(is_list_like, value.values())
        return "train" not in value and not all(map(is_table, columns))
    is_foreign = any(hasattr(type(value), name) for name in ("lazy", "features", "to_batches"))
    return is_foreign or isinstance(value, str | os.PathLike | Pairs | pd.DataFrame)


def open_table(
    source: Any, name: str, expected: set[str], flags: Mapping[str, Any], needed: set[str] | None
) -> Table:
    """`expected` column keys tell a header from a title. Columns not `needed` may be left out."""
    if not is_table(source):
        raise InputError(
            f"{name} is a {type(source).__name__}, and no table. Give a path, a DataFrame, a "
            'Dataset, a list of dicts, or columns such as {"text": [...], "label": [...]}.'
        )
    try:
        if isinstance(source, str | os.PathLike):
            name = str(Path(source).expanduser())
            table = _from_file(name, expected, flags, needed)
            table.is_file = True
        elif isinstance(source, Pairs):
            table = _from_pairs(source.source or name, source, flags)
        else:
            table = _from_memory(name, source)
    except ImportError:
        raise InputError(f"To read {name}, run: pip install pyarrow openpyxl") from None
    except (InputError, MemoryError):
        raise
    except Exception as error:  # on a damaged file, a library may fail in any way
        raise InputError(f"{name} cannot be read ({error}). Unpack it, or save it again.") from None
    if len(table.frame) == 0:
        raise InputError(f"{name} has no rows. It needs a header and at least one row.")
    table.frame.columns = [str(column) for column in table.frame.columns]
    return table


def _from_pairs(name: str, pairs: Pairs, flags: Mapping[str, Any]) -> Table:
    """The extra columns are left out unless a flag names them, so that they take no role."""
    columns = {"text_a": pairs.text_a, "text_b": pairs.text_b, "label": pairs.labels}
    named = {
        "heuristic",
        *(column_key(str(value)) for value in flags.values()),
    }  # HANS has the first
    columns |= {key: column for key, column in pairs.extra.items() if column_key(key) in named}
    frame = _from_memory(name, {key: c for key, c in columns.items() if c is not None}).frame
    return Table(name, frame, remark=pairs.remark, pairs=pairs)


def _from_memory(name: str, source: Any) -> Table:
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
        return _from_arrow(name, arrow.replace_schema_metadata(metadata))
    return _from_arrow(name, source)


def _as_list(column: Any) -> list[Any]:
    if hasattr(column, "to_pylist"):
        return column.to_pylist()
    return list(column) if is_list_like(column) else [column]


def _from_arrow(name: str, arrow: Any) -> Table:
    table = _from_memory(name, arrow.to_pandas(integer_object_nulls=True))
    about = json.loads((arrow.schema.metadata or {}).get(b"huggingface", "{}"))
    for column, feature in about.get("info", {}).get("features", {}).items():
        if isinstance(feature, dict):
            table.class_names[column] = feature.get("feature", feature).get("names", [])
    return table


def _from_records(name: str, records: dict[Any, Any], unit: str) -> Table:
    for place, record in records.items():
        if not isinstance(record, (dict, Mapping)):  # the first is quicker to tell
            example = '{"text": "...", "label": 1}'
            raise InputError(f"{name}, {unit} {place}: write each row like {example}.")
    check_size(name, len(records), len(set().union(*records.values())))
    return Table(name, pd.DataFrame(list(records.values()), list(records), dtype=object), unit)


def _from_file(
    name: str, expected: set[str], flags: Mapping[str, Any], needed: set[str] | None
) -> Table:
    """The format is told from the content, not the name."""
    path = Path(name)
    if not path.is_file():
        raise InputError(f"There is no file {name}. Give a CSV, TSV, JSON, Parquet or Excel file.")
    limit = min(50_000_000 + 100 * path.stat().st_size, _MAX_BYTES)  # prose packs to a third
    _check_bytes(name, path.stat().st_size, limit)
    data = path.read_bytes()
    is_paws = len(data) < 200_000 and hashlib.sha256(data).hexdigest() == UNOFFICIAL_PAWS
    if data.startswith(b"\x1f\x8b"):
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit + 1)
        _check_bytes(name, len(data), limit)

    if data.startswith(b"PAR1"):
        return _from_parquet(name, data, limit)
    if data.startswith(b"PK\3\4"):  # a workbook is a zip archive
        sheets = _sheets(name, data, limit)
        lines = sheets[_choose_sheet(name, sheets, expected, flags.get("sheet"))]
        used = {"sheet"} if flags.get("sheet") in sheets else set()
    else:
        lines, is_as_asked = decode(name, data, flags.get("encoding"))
        used = {"encoding"} if is_as_asked else set()
    del data  # to make room for the rows

    table = _from_lines(name, lines, expected, flags.get("header", []), needed)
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


def _from_lines(
    name: str, lines: list[str], expected: set[str], header: list[str], needed: set[str] | None
) -> Table:
    if all(map(str.isspace, lines)):
        raise InputError(f"{name} is empty. It needs a header and at least one row.")
    start = "".join(line[:99] for line in lines[:99]).lstrip()
    is_called_json = ".json" in Path(name).name  # then a broken first line is reported as JSON's
    if _JSON_START.match(start) or (is_called_json and _JSON_START.search(start)):
        return _from_json(name, lines, expected, needed)

    names, rows, is_headless = split_lines(name, lines, expected, header)
    frame = pd.DataFrame(list(rows.values()), list(rows), names, dtype=object)
    is_a_runs = Path(name).name == "rows.csv" and "text_a" in names
    if is_a_runs or _OUR_COLUMNS.search(",".join(names)):  # we wrote it, and guarded its texts
        frame = frame.map(unguard).astype(object).rename(columns=unguard)
    return Table(name, frame, "line", used={"header"} if is_headless else set())


def _from_parquet(name: str, data: bytes, limit: int) -> Table:
    from pyarrow import parquet

    about = parquet.read_metadata(io.BytesIO(data))
    check_size(name, about.num_rows, about.num_columns)
    sizes = [about.row_group(i).total_byte_size for i in range(about.num_row_groups)]
    _check_bytes(name, sum(sizes), limit)
    # Parquet stores a repeated text once. As a dictionary, it stays so in memory.
    file = parquet.ParquetFile(io.BytesIO(data), read_dictionary=about.schema.names)
    return _from_arrow(name, file.read())


def _sheets(name: str, data: bytes, limit: int) -> dict[str, list[str]]:
    """Each sheet's rows as lines of CSV. Its header is then found as any other is."""
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    size = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist())
    _check_bytes(name, size, limit)
    sheets = {}
    with warnings.catch_warnings(action="ignore"):  # of styles and charts
        for sheet in load_workbook(io.BytesIO(data), read_only=True, data_only=True):
            sheet.reset_dimensions()  # some programs write wrong ones
            rows, width = [], 0
            for values in sheet.values:
                rows.append(["" if value is None else unescape(str(value)) for value in values])
                width = max(width, len(values))
                size += sum(map(len, rows[-1]))  # a workbook stores a repeated text once
                check_size(name, len(rows), width)
                _check_bytes(name, size, limit)
            sheets[sheet.title] = [_as_line(row + [""] * (width - len(row))) for row in rows]
    return sheets


def _as_line(cells: list[str]) -> str:
    quoted = ['"' + cell.replace('"', '""') + '"' for cell in cells]
    return re.sub("\r\n?", "\n", ",".join(quoted)) + "\n"


def _choose_sheet(
    name: str, sheets: dict[str, list[str]], expected: set[str], asked: str | None
) -> str:
    if asked in sheets:
        return str(asked)
    merits = {}
    for title, lines in sheets.items():
        _, _, names = find_header(lines, expected)
        merits[title] = (min(len(names), 2), bool(lines))  # two names are as good as more
    titles = [title for title in sheets if merits[title] == max(merits.values())]
    if len(titles) > 1:
        remedy = flag("sheet", titles[0])
        raise InputError(f"{name} has the sheets {listed(titles)}. Choose one, as in {remedy}.")
    return titles[0]


def _from_json(name: str, lines: list[str], expected: set[str], needed: set[str] | None) -> Table:
    filled = {number: line for number, line in enumerate(lines, 1) if not line.isspace()}
    if len(filled) > 1 and re.fullmatch(r"\{.*\}|\[.*\]", filled[min(filled)].strip()):
        return _from_json_lines(name, filled, needed)

    check_size(name, sum(line.count("},") for line in lines), 1)
    document = _parse_json(name, "".join(lines), 1)
    if isinstance(document, list):
        return _from_records(name, dict(enumerate(document, 1)), "record")
    parts = list(document.values())
    tables = [part for part in parts if isinstance(part, list) and part and is_table(part)]
    if len(tables) == 1:  # {"version": 1, "data": [{"text": "good", "label": 1}, ...]}
        return _from_records(name, dict(enumerate(tables[0], 1)), "record")
    if {"columns", "data"} <= document.keys():  # pandas' "split"
        rows = [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
        return _from_memory(name, rows)
    if all(isinstance(part, list) for part in parts):
        return _from_memory(name, document)
    if not all(isinstance(part, dict) for part in parts):  # JSON Lines with one line
        return _from_memory(name, [document])
    if expected.isdisjoint(map(column_key, document)):  # pandas' "index"
        return _from_records(name, document, "record")
    check_size(name, len(set().union(*parts)), len(parts))
    return Table(name, pd.DataFrame(document, dtype=object))  # pandas' "columns"


def _from_json_lines(name: str, lines: dict[int, str], needed: set[str] | None) -> Table:
    """Long fields that are not needed, such as MNLI's parse trees, would fill memory."""
    start = min(lines)
    records = {start: _parse_json(name, lines.pop(start), start)}
    first = _from_records(name, records, "line").frame.iloc[0]
    long = [key for key, value in first.items() if len(str(value)) > 40]
    unneeded = [key for key in long if needed and column_key(key) not in needed]
    for number, line in lines.items():
        record = records[number] = _parse_json(name, line, number)
        if isinstance(record, dict):
            for key in unneeded:
                record.pop(key, None)
    return _from_records(name, records, "line")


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
    except json.JSONDecodeError as error:
        line, reason = line + error.lineno - 1, error.msg
    except RecursionError:
        reason = "nested too deeply"
    except ValueError as error:
        reason = str(error)
    raise InputError(f"{name}, line {line} is not valid JSON ({reason}). Mend it.")
