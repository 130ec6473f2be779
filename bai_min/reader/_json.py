"""JSON Lines, or one JSON document -> records."""

import io
import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..data import InputError
from .tables import Record
from .text import MAX_LINE, Text

_NOT_SPACE = re.compile(r"\S")


def _unique_keys(items: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(items)
    if len(record) < len(items) and any(record[key] != value for key, value in items):
        raise ValueError("an object has the same key twice")
    return record


# Numbers stay as they are spelled, as in a CSV. NaN is how pandas writes a missing value.
_DECODER = json.JSONDecoder(
    object_pairs_hook=_unique_keys, parse_int=str, parse_float=str, parse_constant=lambda _: None
)


def _json_records(file: Text, limit: int) -> Iterator[Record]:
    """A document may have `limit` characters. JSON Lines is streamed, and may have more."""
    rows = _line_by_line(file) if _is_json_lines(file, limit) else _all_at_once(file, limit)
    for place, row in rows:
        if not isinstance(row, dict):
            example = '{"text": "...", "label": 1}'
            raise InputError(f"{file.path}, {place}: each row must be an object, like {example}.")
        yield place, tuple(row), list(row.values())


def _is_json_lines(file: Text, limit: int) -> bool:
    """Whether the first line is a whole value, and more follow."""
    filled = (line.strip() for line in file.lines(limit) if line.strip())
    top = list(islice(filled, 2))
    return len(top) == 2 and bool(re.fullmatch(r"\{.*\}|\[.*\]", top[0]))


def _line_by_line(file: Text) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(file.lines(MAX_LINE), 1):
        yield from _parse(file.path, line, number)


def _all_at_once(file: Text, limit: int) -> Iterator[tuple[str, Any]]:
    text = io.StringIO()
    for line in file.lines(limit):
        text.write(line)
        if text.tell() > limit:
            raise InputError(f"{file.path} is over {limit:,} characters. Save it as JSON Lines.")

    values = _parse(file.path, text.getvalue(), 1)
    first_two = list(islice(values, 2))
    if len(first_two) != 1:  # indented rows, one after another, as jq writes them
        yield from chain(first_two, values)
        return
    ((_, document),) = first_two
    for number, row in enumerate(_rows(document), 1):
        yield f"record {number}", row


def _parse(path: Path, text: str, line: int) -> Iterator[tuple[str, Any]]:
    """The place and the value of each JSON value in `text`, which starts on `line`."""
    start = end = 0  # of the last value
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            line += text.rstrip().count("\n", start, getattr(error, "pos", start))
            reason = getattr(error, "msg", error)
            raise InputError(
                f"{path}, line {line} is not valid JSON ({reason}). Mend it."
            ) from None
        yield f"line {line}", value


def _rows(document: Any) -> list[Any]:
    """The rows of a JSON document, in any of its usual layouts."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return [document]
    parts = list(document.values())

    # {"columns": ["text", "label"], "data": [["good", 1], ...]}: pandas' "split"
    names = document.get("columns")
    data = document.get("data")
    if isinstance(names, list) and isinstance(data, list) and _all_lists_of(len(names), data):
        return [dict(zip(map(str, names), row, strict=True)) for row in data]

    # {"version": 1, "data": [{"text": "good", "label": 1}, ...]}
    tables = [part for part in parts if isinstance(part, list) and part and type(part[0]) is dict]
    if len(tables) == 1:
        return tables[0]

    # {"text": ["good", ...], "label": [1, ...]}
    if not tables and parts and isinstance(parts[0], list) and _all_lists_of(len(parts[0]), parts):
        return [dict(zip(document, row, strict=True)) for row in zip(*parts, strict=True)]

    if all(isinstance(part, dict) for part in parts):
        inner_keys = dict.fromkeys(key for part in parts for key in part)
        # {"text": {"0": "good", ...}, "label": {"0": 1, ...}}: pandas' "columns"
        if all(key.isdigit() for key in inner_keys):
            return [{name: part.get(key) for name, part in document.items()} for key in inner_keys]
        # {"0": {"text": "good", "label": 1}, ...}: pandas' "index"
        return parts

    return [document]  # a single row


def _all_lists_of(length: int, values: list[Any]) -> bool:
    return all(isinstance(value, list) and len(value) == length for value in values)
