"""Good manners for a call from Python: speak of keywords, and leave the process as it was."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import torch

from ..data import InputError
from ..output import messages

# Values that follow a flag in our messages, beside numbers and the option's own choices.
_VALUES = re.compile(r"adjust|bai-plus|naive|auto|group|order|overlap|none|cpu|words?(-[ab])?:\w+")
_NUMBER_OR_PLACEHOLDER = re.compile(r"\d+(\.\d+)?(e-\d+)?|[A-Z]{3,}")
_FLAG = re.compile(r"(?<![\w'\"/-])--(?P<flag>[a-z][a-z-]*[a-z])( (?P<next>[\w:.-]*\w))?")


def _check_keywords(given: Collection[str], allowed: Collection[str]) -> None:
    for name in given:
        if name not in allowed:
            similar = difflib.get_close_matches(name, allowed, n=1)
            remedy = f"Did you mean {similar[0]}=?" if similar else "See help(bai_min.Options)."
            raise InputError(f"There is no option {name!r}. {remedy}")


@contextmanager
def _flags_as_keywords(choices: Mapping[str, Sequence[str]]) -> Iterator[None]:
    """Reword errors, notes and warnings, unless a command line is running.

    Our messages are written once, with flags. `choices` has each option's name and its choices.
    """
    if messages._on_command_line:
        yield
        return
    reword = partial(_reworded, choices=choices)
    try:
        with messages._rewording(reword):
            yield
    except InputError as error:
        error.args = (reword(str(error)),)
        raise


def _reworded(message: str, choices: Mapping[str, Sequence[str]]) -> str:
    """For example, `Add --method adjust.` becomes `Add method="adjust".`"""

    def as_keyword(match: re.Match[str]) -> str:
        name = match["flag"].replace("-", "_")
        next_word = match["next"]
        if name not in choices:
            return match[0]
        if next_word is None:
            return f"{name}="
        if _NUMBER_OR_PLACEHOLDER.fullmatch(next_word):
            return f"{name}={next_word}"
        if next_word in choices[name] or _VALUES.fullmatch(next_word):
            return f'{name}="{next_word}"'
        if next_word.startswith("--"):  # another flag
            return f"{name}=, {_FLAG.sub(as_keyword, next_word)}"
        return f"{name}= {next_word}"

    message = message.replace("he same command", "he same call")
    message = re.sub(r"--(labels|header) NAME NAME \.\.\.", r"\1=[NAME, NAME, ...]", message)
    lines = []
    for line in message.split("\n"):
        if "python -m bai_min.train" in line:  # a whole command, to be typed as it stands
            lines.append(line)
        else:
            lines.append(_FLAG.sub(as_keyword, line))
    return "\n".join(lines)


@contextmanager
def _keeping_random_state() -> Iterator[None]:
    """A run seeds torch many times. Afterwards the caller's random numbers go on as before."""
    with ExitStack() as restore:
        restore.callback(torch.set_rng_state, torch.get_rng_state())
        if torch.cuda.is_available():
            restore.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        if torch.backends.mps.is_available():
            restore.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
        yield
