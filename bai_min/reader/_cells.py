"""One cell -> text. A CSV holds only text, but JSON, Parquet and DataFrames hold any value."""

import ast
import re
import warnings
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from ..data import InputError
from .labels import SEVERAL

_FLATTEN = (
    "Export a flat table, with one row for each text and plain columns for its text and its label. "
    "Annotation tools offer that as CSV"
)
_BYTES_LITERAL = re.compile(r"""b'(?:[^'\\\n]|\\.)*'|b"(?:[^"\\\n]|\\.)*\"""")


def _as_text(value: Any, role: str, where: str) -> str:
    """A value as a CSV spells it, or "" if it is missing. `where` ends in its column's name."""
    if hasattr(value, "tolist"):  # a number or an array of numpy's or torch's
        value = value.tolist()
    if _is_missing(value):
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, bytes):
        return _decode(value, where)
    if _is_nested(value):
        raise InputError(f"{where} holds nested fields. {_FLATTEN}.")
    if isinstance(value, list | tuple | set):
        return _list_as_text(list(value), role, where)
    return str(value)


def _is_missing(value: Any) -> bool:
    if isinstance(value, float | Decimal):
        return value != value  # only NaN differs from itself
    return value is None or type(value).__name__ in ("NAType", "NaTType")  # pandas' NA and NaT


def _is_nested(value: Any) -> bool:
    """Whether a value has fields of its own, or is a list of such values."""
    if isinstance(value, list):
        return any(isinstance(item, Mapping) for item in value)
    return isinstance(value, Mapping)


def _decode(value: bytes, where: str) -> str:
    try:
        return value.decode("utf-8")
    except UnicodeDecodeError:
        raise InputError(f"{where} holds bytes that are not UTF-8. Store it as text.") from None


def _list_as_text(items: list[Any], role: str, where: str) -> str:
    if where.lower().endswith("'evidence'"):
        return _join_evidence(items, where)
    if not items:
        return ""
    if len(items) == 1:  # annotation tools write ["positive"], as a row could have several
        return _as_text(items[0], role, where)
    remedy = SEVERAL if role == "label" else "Give one text there"
    raise InputError(f"{where} is a list. {remedy}.")


def _join_evidence(items: list[Any], where: str) -> str:
    """FEVER's evidence is a list. Each item is a sentence, or [page, line, sentence]."""
    sentences = []
    for item in items:
        if hasattr(item, "tolist"):
            item = item.tolist()
        sentence = item[2] if isinstance(item, list) and len(item) > 2 else item
        if not isinstance(sentence, str):
            raise InputError(
                f"{where} holds pointers into Wikipedia and no evidence text, as FEVER's raw files "
                "do. Use a copy with the sentences, such as the one that --task fever downloads."
            )
        sentences.append(sentence)
    return " ".join(sentences)


def _decode_literal(text: str) -> str:
    """The text within b'...'. PAWS-QQP's script writes Python's repr of bytes."""
    if not _BYTES_LITERAL.fullmatch(text.strip()):
        return text
    literal = text.strip().encode().decode("ascii", "backslashreplace")
    try:
        with warnings.catch_warnings(action="error"):
            return ast.literal_eval(literal).decode("utf-8")
    except (SyntaxError, ValueError):
        return text  # not a repr after all
