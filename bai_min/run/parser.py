"""The options as the flags of a command."""

import argparse
import sys
from typing import Any, NoReturn

from ..data import InputError
from .options import FIELDS, takes_several, value_type

# The order of their values means nothing, so giving the flag again adds to them.
_REPEATABLE = ("ood", "shortcut", "keep_split")


class Parser(argparse.ArgumentParser):
    """Parses the options that were given and no others, so that a flag overrides its preset.

    `first` names the options that --help shows, and `more` those that only --help-all does.
    """

    def __init__(self, command: str, description: str, first: str = "", more: str = "") -> None:
        super().__init__(
            f"python {command}" if command.endswith(".py") else f"python -m bai_min.{command}",
            usage="%(prog)s [options]",
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self.more: list[argparse.Action] = []
        self.add_argument("--help-all", action="store_true", default=argparse.SUPPRESS)
        self._actions[-1].help = "show every option"
        for name in first.split():
            self.add_option(name)
        self.more += [self.add_option(name) for name in more.split() if name not in first.split()]

    def add_option(self, name: str, help: str = "") -> argparse.Action:
        spec = FIELDS[name]
        argument: dict[str, Any] = {"default": argparse.SUPPRESS, "help": help}
        if not help:
            argument["help"] = spec.metadata["help"] + _default_text(spec.default)
        if spec.type is bool:
            argument["action"] = "store_true"
        else:
            argument["type"] = value_type(spec)
        if takes_several(spec):
            argument["nargs"] = "+"
        if name in _REPEATABLE:
            argument["action"] = "extend"
        return self.add_argument("--" + name.replace("_", "-"), **argument)

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        args = sys.argv[1:] if args is None else args
        if "--help-all" in args:
            args = ["--help"]
        else:
            for action in self.more:
                action.help = argparse.SUPPRESS
        return super().parse_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def _default_text(default: Any) -> str:
    if default in (None, (), False) and type(default) is not int:
        return ""
    values = default if isinstance(default, tuple) else [default]
    typed = [f"{value:g}" if isinstance(value, float) else str(value) for value in values]
    return f" (default: {' '.join(typed)})"
