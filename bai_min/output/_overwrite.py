"""The check that a command's outputs leave its inputs, and each other, alone."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..data import InputError


def _check_outputs(
    outputs: Mapping[str, str | Path | None], inputs: Iterable[str | Path | None]
) -> None:
    """Refuse to write over an input, over another output, or over what is not a plain file.

    `outputs` is {the flag that names a file: its path}. Paths that are None are passed over.
    """
    sources = [source for source in inputs if source]
    earlier: dict[str, Path] = {}
    for flag, given in outputs.items():
        if not given:
            continue
        path = Path(given).expanduser()
        remedy = f"Give {flag} another name."
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a folder or a device, not a file. {remedy}")
        if any(_same_file(path, source) for source in sources):
            raise InputError(f"{path} is one of the inputs, and would be overwritten. {remedy}")
        for other_flag, other in earlier.items():
            if _same_file(path, other):
                raise InputError(f"{other_flag} and {flag} would both write {path}. {remedy}")
        earlier[flag] = path


def _same_file(first: str | Path, second: str | Path) -> bool:
    """Whether two paths lead to one file, however they are spelled or linked."""
    first = os.path.realpath(os.path.expanduser(first))
    second = os.path.realpath(os.path.expanduser(second))
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return first.casefold() == second.casefold()  # macOS and Windows ignore case
