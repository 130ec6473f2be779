"""A user's own functions, and a fingerprint of all the code that a result depends on."""

import ast
import hashlib
import os
import re
import sysconfig
from collections.abc import Callable, Collection, Iterator
from importlib.util import find_spec
from importlib.util import resolve_name as absolute_name
from itertools import accumulate
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from ..data import InputError
from ..output.messages import flag

PROGRAM = "__main__"  # the running script or notebook, which no file describes in full
_PACKAGE = Path(__file__).parents[1]
_STDLIB = Path(sysconfig.get_path("stdlib"))
_first_seen: dict[Path, bytes] = {}


def function_named(name: str, built_in: dict[str, Any], option: str) -> Callable[..., Any]:
    """One of the `built_in` ones, or for "module.function" the user's own."""
    if name in built_in:
        return built_in[name]
    reason = f"Expected one of {', '.join(built_in)}, or your own module.function."
    if "." in name:
        try:
            function = resolve_name(name)
            if callable(function):
                return function
        except (ImportError, AttributeError, ValueError) as error:
            reason = f"{error}. Start Python in the folder that has your module."
    raise InputError(f"There is no {flag(option, name)}. {reason}")


def code_digest(own_modules: Collection[str] = ()) -> str:
    """It changes with any file of this package, of these modules, or of one that they import."""
    files = set(_PACKAGE.rglob("*.py"))
    for name in set(own_modules) - {PROGRAM}:
        _add_with_imports(name, files, is_named=True)
    digests = {file: hashlib.sha256(file.read_bytes()).digest() for file in files}
    # After an edit, Python may be running either version of a file. Then nothing is reused.
    edited = [file for file, now in digests.items() if _first_seen.setdefault(file, now) != now]
    if edited or PROGRAM in own_modules:
        return os.urandom(8).hex()
    return hashlib.sha256(b"".join(sorted(digests.values()))).hexdigest()[:16]


def _add_with_imports(name: str, files: set[Path], is_named: bool = False) -> None:
    """Add the files of a.b.c and of all that they import, apart from installed libraries."""
    for prefix in accumulate(re.split("[.:]", name), "{}.{}".format):
        try:
            spec = find_spec(prefix)
        except (ImportError, ValueError):  # such as the name of a function
            return
        file = Path(spec.origin or "") if spec else Path()
        is_library = {"site-packages", "dist-packages"} & set(file.parts) or _STDLIB in file.parents
        if spec is None or (is_library and not is_named):
            return
        if file.suffix == ".py" and file not in files:
            files.add(file)
            for imported in _imports(file, spec.parent or ""):
                _add_with_imports(imported, files)


def _imports(file: Path, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = absolute_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)
