"""A table in memory -> records, as formats.py makes them of a file.

No library is imported here. If a program holds a DataFrame, it has imported pandas itself.
Rows are counted from 0, as Python counts them.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

from ..data import InputError
from .columns import column_key
from .formats import Source
from .tables import Record


def _is_a(value: Any, library: str, *class_names: str) -> bool:
    module = sys.modules.get(library)
    classes = tuple(getattr(module, name) for name in class_names if hasattr(module, name))
    return isinstance(value, classes)


def _is_frame(value: Any) -> bool:
    """Whether this is a table of one of the libraries that are known here."""
    return (
        _is_a(value, "pandas", "DataFrame")
        or _is_a(value, "polars", "DataFrame", "LazyFrame")
        or _is_a(value, "datasets", "Dataset", "IterableDataset")
        or _is_a(value, "pyarrow", "Table")
    )


def _is_column(value: Any) -> bool:
    """Whether this holds one value for each row, as a list, an array or a Series does."""
    if isinstance(value, str | bytes | Mapping | set) or getattr(value, "ndim", 1) == 0:
        return False
    return isinstance(value, Sized) and isinstance(value, Iterable)


def _open_table(table: Any, title: str) -> Source:
    if _is_a(table, "pandas", "DataFrame"):
        return Source(_pandas_records(table))
    if _is_a(table, "polars", "DataFrame", "LazyFrame"):
        frame = table.lazy().collect()
        return Source(_records(frame.columns, frame.iter_rows()))
    if _is_a(table, "datasets", "Dataset", "IterableDataset"):
        # As Arrow, whatever format it was given: no tensors are made and no images decoded.
        batches = table.with_format("arrow").iter(batch_size=1024)
        return Source(_arrow_records(batches, title), classes=_class_names(table.features or {}))
    if _is_a(table, "pyarrow", "Table"):
        return Source(_arrow_records(table.to_batches(1024), title))
    if isinstance(table, Mapping):
        return _open_columns(table, title)
    return Source(_dict_records(table, title))


def _open_columns(columns: Mapping[Any, Any], title: str) -> Source:
    for name, column in columns.items():
        if not _is_column(column):
            raise InputError(f"{title}: the column {name!r} must be a list, with one value a row.")
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"{name!r} has {len(column):,}" for name, column in columns.items())
        raise InputError(f"{title}: each column needs one value a row, but {lengths}.")
    values = [column.to_pylist() if _is_arrow(column) else column for column in columns.values()]
    return Source(_records(columns, zip(*values, strict=True)))


def _is_arrow(column: Any) -> bool:
    return _is_a(column, "pyarrow", "Array", "ChunkedArray")


def _records(names: Iterable[Any], rows: Iterable[Iterable[Any]]) -> Iterator[Record]:
    header = tuple(map(str, names))
    for number, row in enumerate(rows):
        yield f"row {number}", header, list(row)


def _dict_records(rows: Iterable[Any], title: str) -> Iterator[Record]:
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            example = '{"text": "...", "label": 1}'
            raise InputError(f"{title}, row {number}: each row must be a dict, like {example}.")
        yield f"row {number}", tuple(map(str, row)), list(row.values())


def _arrow_records(batches: Iterable[Any], title: str) -> Iterator[Record]:
    return _dict_records((row for batch in batches for row in batch.to_pylist()), title)


def _pandas_records(frame: Any) -> Iterator[Record]:
    """An index that has a name counts as a column, as it does in the file that pandas saves."""
    columns = list(frame.items())
    for level, name in enumerate(frame.index.names):
        if name is not None and name not in frame.columns:
            columns.append((name, frame.index.get_level_values(level)))
    names = [name for name, _ in columns]
    rows = zip(*(column.tolist() for _, column in columns), strict=True)
    records = zip(_records(names, rows), frame.index, strict=False)  # no columns, no records
    for number, ((place, header, values), index) in enumerate(records):
        if str(index) != str(number):  # after a filter or a shuffle
            place += f" (index {index})"
        yield place, header, values


def _class_names(features: Mapping[str, Any]) -> dict[str, list[str]]:
    """The key of each of a Dataset's ClassLabel columns -> the names of its 0, 1..."""
    classes = {}
    for name, feature in features.items():
        feature = getattr(feature, "feature", feature)  # a list of labels
        if getattr(feature, "names", None):
            classes[column_key(name)] = list(feature.names)
    return classes
