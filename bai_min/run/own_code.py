"""A user's own functions, and a fingerprint of all the code that a result depends on."""

import ast
import hashlib
import inspect
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import resolve_name as absolute_name
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from ..data import InputError
from ..output.messages import flag

_PACKAGE = Path(__file__).parents[1]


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


def module_of(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return function.__module__


def code_digest(own_modules: Iterable[str] = ()) -> str:
    """It changes with any file of this package, of these modules, or of one that they import."""
    files = set(_PACKAGE.rglob("*.py"))
    for name in own_modules:
        if not hasattr(sys.modules.get(name), "__file__"):
            return os.urandom(8).hex()  # a notebook's cell may have changed in any way
        _add_with_imports(name, files)
    contents = sorted(hashlib.sha256(file.read_bytes()).digest() for file in files)
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]


def _add_with_imports(name: str, files: set[Path], is_own: bool = True) -> None:
    """Add the module's file, and those that it imports, unless they are installed libraries."""
    try:
        module = sys.modules.get(name) or resolve_name(name)
        file = Path(inspect.getsourcefile(module) or "")
    except (ImportError, AttributeError, TypeError, ValueError):  # a name that is no module's
        return
    is_library = "site-packages" in file.parts or file.is_relative_to(sysconfig.get_path("stdlib"))
    if file in files or not file.is_file() or (is_library and not is_own):
        return
    files.add(file)
    for node in ast.walk(ast.parse(file.read_bytes())):
        imported = []
        if isinstance(node, ast.Import):
            imported = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = absolute_name("." * node.level + (node.module or ""), module.__package__)
            imported = [base, *(f"{base}.{alias.name}" for alias in node.names)]
        for other in imported:
            _add_with_imports(other, files, is_own=False)
