"""Files that are either whole or absent."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import sleep
from typing import BinaryIO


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
        file.write(text.encode())
