"""Describe the public interface of the bai_min in the current folder, as JSON.

Run it once in a checkout of each release, and keep what it prints as tests/stored/api/COMMIT.json:

    python -c "import runpy; runpy.run_path('PATH/TO/record_api.py', run_name='__main__')"

test_releases.py then holds every later version to that description.
"""

import ast
import inspect
import json
import textwrap
from dataclasses import fields, is_dataclass
from importlib import import_module
from pathlib import Path


def parameters(function):
    """["name KIND=default", ...]. A default that is not a plain value is written as "..."."""
    described = []
    for parameter in inspect.signature(function).parameters.values():
        text = f"{parameter.name} {parameter.kind.name}"
        if isinstance(parameter.default, int | float | str | tuple | None):
            text += f"={parameter.default!r}"
        elif parameter.default is not parameter.empty:
            text += "=..."
        described.append(text)
    return described


def is_ours(value):
    return getattr(value, "__module__", "").startswith("bai_min")


def assigned_attributes(cls):
    """The public names that the class's own code assigns as `self.name`."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(cls)))
    names = set()
    for node in ast.walk(tree):
        is_assigned = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if is_assigned and ast.unparse(node.value) == "self":
            names.add(node.attr)
    return names


def describe_class(cls):
    methods = {}
    attributes = set()
    for base in reversed([base for base in cls.__mro__ if is_ours(base)]):
        attributes |= assigned_attributes(base)
        for name, member in vars(base).items():
            if not inspect.isfunction(member):
                attributes.add(name)
            elif not name.startswith("_") or name in ("__init__", "__call__", "__getitem__"):
                methods[name] = parameters(member)
    if is_dataclass(cls):
        attributes |= {field.name for field in fields(cls)}
    public = sorted(name for name in attributes if not name.startswith("_"))
    return {"methods": methods, "attributes": public}


def defined_names(module):
    """The public names that a module defines, as against those that it imports."""
    names = []
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.append(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for part in ast.walk(node):
                if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                    names.append(part.id)
    names += vars(module).get("__all__", [])
    return [name for name in names if not name.startswith("_") and hasattr(module, name)]


def describe_module(module):
    described = {}
    for name in defined_names(module):
        value = getattr(module, name)
        if inspect.isclass(value) and is_ours(value):
            described[name] = describe_class(value)
        elif callable(value) and is_ours(value):
            described[name] = {"parameters": parameters(value)}
        else:
            described[name] = {}
    return described


if __name__ == "__main__":
    api = {}
    for path in sorted(Path("bai_min").rglob("*.py")):
        name = ".".join(path.with_suffix("").parts).removesuffix(".__init__")
        if not any(part.startswith("_") for part in name.split(".")):
            api[name] = describe_module(import_module(name))
    lines = [f"{json.dumps(name)}: {json.dumps(names)}" for name, names in api.items()]
    print("{\n" + ",\n".join(lines) + "\n}")
