"""What the user is told on the way: notes, warnings and refusals, all on standard error."""

import difflib
import errno
import json
import logging
import os
import shlex
import signal
import sys
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm

from ..data import InputError, log
from .tables import printable

on_command_line = False
_stopped_in_import = False


class _AboveTheBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if os.environ.get("RANK", "0") == "0":  # of several processes, only the first speaks
            in_notebook = "ipykernel" in type(sys.stdout).__module__  # which paints stderr red
            text = printable(record.getMessage(), keep="\n")
            tqdm.write(text, sys.stdout if in_notebook else sys.stderr)


log.addHandler(_AboveTheBars())
log.setLevel(logging.INFO)
log.propagate = False


def note(text: str) -> None:
    log.info(text)


def warn(text: str) -> None:
    log.warning(f"warning: {text}")


@contextmanager
def quiet() -> Iterator[None]:
    """Within this, notes, warnings and progress are not shown."""
    before = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(before)


def flag(name: str, *values: object) -> str:
    """An option as the user types it: `--text-a body` in a shell, `text_a="body"` in Python."""
    if on_command_line:
        return " ".join(["--" + name.replace("_", "-"), *(shlex.quote(str(v)) for v in values)])
    if not values:
        return f"{name}="
    value = values[0] if len(values) == 1 else values
    return f"{name}={json.dumps(value, ensure_ascii=False, default=str)}"


def check_keywords(given: Collection[str], allowed: Collection[str]) -> None:
    for name in given:
        if name not in allowed:
            similar = sorted(difflib.get_close_matches(name, allowed, n=2))
            remedy = f"Did you mean {' or '.join(map(flag, similar))}?"
            if not similar:
                remedy = f"The options are {', '.join(allowed)}."
            raise InputError(f"There is no option {name!r}. {remedy}")


def run_command(main: Callable[[], object]) -> None:
    """Run a command line's `main`, turning what the user can mend into a message."""
    global on_command_line

    def interrupt(number: int, frame: object) -> None:
        raise KeyboardInterrupt(number)

    usual_handler = signal.signal(signal.SIGTERM, interrupt)  # `kill` then acts as Ctrl-C does
    if hasattr(sys.stdout, "reconfigure"):  # a terminal may lack letters that a user's text has
        sys.stdout.reconfigure(errors="backslashreplace")
    on_command_line = True
    try:
        main()
        sys.stdout.flush()
        return
    except BrokenPipeError:  # as under `| head`. Python's last flush must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return
    except KeyboardInterrupt as stop:
        note("\nStopped. The same command resumes a run.")
        signal_number = stop.args[0] if stop.args else signal.SIGINT
        sys.exit(128 + signal_number)  # as a shell reports a signal
    except InputError as error:
        message = str(error)
    except MemoryError:
        message = "The computer ran out of memory. Close other programs, or give fewer rows."
    except OSError as error:
        disk_is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space" if disk_is_full else "Check the path and its permissions"
        place = f"{error.filename}: " if error.filename else ""
        message = f"{place}{error.strerror or error}. {remedy}, then run the same command again."
    finally:
        on_command_line = False
        signal.signal(signal.SIGTERM, usual_handler)
    print(printable(f"error: {message}", keep="\n"), file=sys.stderr)
    sys.exit(2)


@contextmanager
def interruptible() -> Iterator[None]:
    """Around a call from Python. A library whose import was stopped half-way may stay broken."""
    global _stopped_in_import
    if _stopped_in_import:
        raise InputError("A call was stopped while it imported a library. Restart the kernel.")
    try:
        yield
    except KeyboardInterrupt as stop:
        frames = traceback.extract_tb(stop.__traceback__)
        _stopped_in_import = any(frame.name == "<module>" for frame in frames)
        raise
