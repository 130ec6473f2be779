"""Files that are either whole or absent, and CSV that is safe to open in a spreadsheet."""

import csv
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import sleep
from typing import BinaryIO

_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")  # how a cell starts that a spreadsheet would run
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?")


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, and take its place only once every byte is on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        move(partial, path)
    except OSError as error:
        # Name the file that the user knows, not our temporary one. A full disk names none.
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def move(source: Path, target: Path) -> None:
    """Rename. Windows refuses while a virus scanner has either open, so wait up to ten seconds."""
    if sys.platform == "win32":
        for _ in range(100):
            try:
                os.replace(source, target)
                return
            except PermissionError:
                sleep(0.1)
    os.replace(source, target)


def write_text(path: Path, text: str) -> None:
    """Write the whole text as UTF-8, or leave the file as it was."""
    with atomic_write(path) as file:
        file.write(text.encode(errors="replace"))


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    plain = csv.writer(text, lineterminator="\n")  # HANS's official scorer knows no quotes
    quoted = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for row in [header, *rows]:
        # Some spreadsheets would start a new cell, and so a formula, at one of these.
        may_split = any(isinstance(cell, str) and re.search("[;\t\r]", cell) for cell in row)
        writer = quoted if may_split else plain
        writer.writerow(_guard(cell) for cell in row)
    return text.getvalue()


def _guard(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def unguard(cell: str) -> str:
    """A cell without the apostrophe that `as_csv` gave it."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
