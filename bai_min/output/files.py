"""Files that are either whole or absent, and CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..data import InputError, atomic_write
from .messages import note

_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")  # how a cell starts that a spreadsheet would run
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?")


def write_text(path: Path, text: str) -> None:
    """Write the whole text as UTF-8, or leave the file as it was."""
    with atomic_write(path) as file:
        file.write(text.encode(errors="replace"))


def write_new(name: str | Path, text: str) -> None:
    """Write a file that the user named. One that exists is never replaced by other content."""
    path = Path(name).expanduser()
    loses_nothing = path.is_file() and path.read_bytes() in (b"", text.encode(errors="replace"))
    if path.exists() and not loses_nothing:
        raise InputError(f"{path} exists, and holds something else. Choose another name.")
    write_text(path, text)
    note(f"Wrote {path}.")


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
