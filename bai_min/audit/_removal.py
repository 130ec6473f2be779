"""What to type to remove a shortcut: a command line, or for a table in memory a call of `fit`."""

import json
import re
import shlex
import sys
from dataclasses import fields
from typing import Any

from ..reader.options import FileOptions
from ..run.classifier import NO_DATA
from ..run.options import Options, flag

# The options that decide which rows are read, and how. The audit takes them as training does.
_DATA_OPTIONS = [
    *("task", "train", "dev", "plant", "toy_rates", "max_train", "max_eval", "max_length"),
    *("data_dir", "seed", "model_labels"),
    *(spec.name for spec in fields(FileOptions)),
]


def removal(name: str, o: Options, model: str | None) -> str:
    """The command that trains on the same data without this shortcut, or repairs the model."""
    defaults = {spec.name: spec.default for spec in fields(o)}
    settings = {}
    for key in [*_DATA_OPTIONS, "ood"]:
        if getattr(o, key) != defaults[key]:
            settings[key] = getattr(o, key)

    settings["method"] = "adjust"
    settings["shortcut"] = (name,)
    if model:
        settings["repair"] = model
    elif o.task != "toy":
        settings["preset"] = "small"

    if o.train == NO_DATA:
        del settings["train"]
        return _python_call(settings)
    return _command_line(settings)


def _python_call(settings: dict[str, Any]) -> str:
    keywords = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]
    return f"fit(data, {', '.join(keywords)})"


def _command_line(settings: dict[str, Any]) -> str:
    arguments = ["python", "-m", "bai_min.train"]
    for key, value in settings.items():
        if isinstance(value, tuple):
            arguments += [flag(key), *map(str, value)]
        elif str(value).startswith("-"):  # on its own, it would be taken for a flag
            arguments.append(f"{flag(key)}={value}")
        else:
            arguments += [flag(key), str(value)]
    return " ".join(map(_quoted, arguments))


def _quoted(argument: str) -> str:
    """The argument for a shell. Where we can, we write it so that sh and cmd.exe both read it."""
    if re.fullmatch(r"[\w./:=+-]+", argument):
        return argument
    if not re.search(r'["$`\\!%]', argument):  # cmd.exe knows double quotes, but no single ones
        return f'"{argument}"'
    if sys.platform == "win32":
        return _quoted_for_cmd(argument)
    return shlex.quote(argument)


def _quoted_for_cmd(argument: str) -> str:
    """Windows wants a quote doubled, and any backslashes that stand before a quote.

    cmd.exe expands %NAME% even within quotes, so each % goes outside them, escaped by a caret.
    """
    parts = []
    for part in argument.split("%"):
        part = re.sub(r'(\\+)(?="|\Z)', r"\1\1", part).replace('"', '""')
        parts.append(f'"{part}"')
    return "^%".join(parts)
