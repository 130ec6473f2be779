"""The options that say how to read a user's files. Every command that reads one has them all."""

from dataclasses import dataclass, field
from typing import Any


def option(
    default: Any, help: str, *choices: str, within: tuple[float, float] | None = None
) -> Any:
    """A dataclass field that is also a flag. `choices` or the range `within` limit its values."""
    return field(default=default, metadata={"help": help, "choices": choices, "within": within})


@dataclass(kw_only=True)
class FileOptions:
    # fmt: off
    text_a: str | None = option(None, "the column that holds the text, or the first of two texts (default: found by its name)")
    text_b: str | None = option(None, "the column that holds the second text, or the word none if each row has one text")
    label: str | None = option(None, "the column that holds each row's class (default: found by its name)")
    labels: tuple[str, ...] = option((), "names for the labels 0, 1 and so on: with --labels bad good, 0 is bad and 1 is good")
    group: str | None = option(None, "a column that sorts the rows into groups, such as dialects, which are also scored apart; the word negation groups them by whether the last text says no, never, nobody or nothing")
    header: tuple[str, ...] = option((), "a name for each column, in order, if the file's first line does not name them")
    encoding: str | None = option(None, "the character set of a file that is not UTF-8, such as cp1251 for Cyrillic")
    sheet: str | None = option(None, "the sheet to read from an Excel workbook (default: the first that names a text and a label column)")
    keep_split: tuple[str, ...] = option((), "if a file has a column that marks its rows as train, test and so on: the mark to keep, one for each such file")
    # fmt: on
