"""The options that say how to read a user's files. Every command that reads one has them all."""

from dataclasses import dataclass, field
from typing import Any


def option(
    default: Any, help: str, *choices: str, within: tuple[float, float] | None = None
) -> Any:
    """A dataclass field that is also a flag."""
    return field(default=default, metadata={"help": help, "choices": choices, "within": within})


@dataclass(kw_only=True)
class FileOptions:
    # fmt: off
    text_a: str | None = option(None, "the column of the first text")
    text_b: str | None = option(None, "the column of the second text, or none")
    label: str | None = option(None, "the column of the label")
    labels: tuple[str, ...] = option((), "the classes' names, in the order of integer labels")
    group: str | None = option(None, "the column of a group, or negation for MultiNLI's groups")
    header: tuple[str, ...] = option((), "the columns' names, in order, of a table with no header line")
    encoding: str | None = option(None, "the encoding of files that are not Unicode, such as cp1251")
    sheet: str | None = option(None, "the sheet of an Excel workbook (default: the first with a header)")
    keep_split: tuple[str, ...] = option((), "the rows to keep of each file with a split column, such as train test")
    # fmt: on
