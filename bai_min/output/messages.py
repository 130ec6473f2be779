"""What the user is told: refusals, notes and warnings, all on standard error."""

import errno
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from ..data import InputError

_quiet = False
_on_command_line = False
_reword: Callable[[str], str] = str  # applied to every note


@contextmanager
def quiet() -> Iterator[None]:
    """Within this, notes, warnings and progress are not shown."""
    global _quiet
    before, _quiet = _quiet, True
    try:
        yield
    finally:
        _quiet = before


@contextmanager
def _rewording(reword: Callable[[str], str]) -> Iterator[None]:
    """Within this, every note and warning passes through `reword`."""
    global _reword
    before = _reword
    _reword = reword
    try:
        yield
    finally:
        _reword = before


def _speaks() -> bool:
    return not _quiet and os.environ.get("RANK", "0") == "0"


def note(text: str, end: str = "\n") -> None:
    """Tell the user something. Of several processes, only the first speaks."""
    if _speaks():
        # A notebook paints standard error red.
        file = sys.stdout if type(sys.stderr).__module__.startswith("ipykernel") else sys.stderr
        tqdm.write(_reword(text), file, end)  # above any progress bar
        file.flush()


def warn(text: str) -> None:
    note(f"warning: {text}")


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} hours"


class Progress:
    """The time left: a bar in a terminal, and a line every half minute in a log."""

    def __init__(self, name: str, total: int, done: int = 0) -> None:
        how: dict[str, Any] = dict(delay=0.25)
        if not sys.stderr.isatty():
            line = "{desc}: {n:,} of {total:,}, {remaining} left"
            how = dict(delay=30, mininterval=30, maxinterval=60, bar_format=line, file=self)
        how |= dict(position=0)  # a nested bar would move the cursor, even in a log
        self.bar = tqdm(None, name, total, leave=False, initial=done, disable=not _speaks(), **how)

    def update(self, done: int) -> None:
        self.bar.update(done - self.bar.n)
        if done == self.bar.total:
            self.bar.close()

    def write(self, text: str) -> None:
        if text.strip():
            note(text.strip())


def run_command(main: Callable[[], object]) -> None:
    """Run a command line's `main`, turning what the user can mend into a message."""
    global _on_command_line

    def interrupt(number: int, frame: object) -> None:
        raise KeyboardInterrupt(number)

    signal.signal(signal.SIGTERM, interrupt)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    _on_command_line = True
    try:
        main()
        sys.stdout.flush()
        return
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return
    except KeyboardInterrupt as stop:
        note("\nStopped. The same command resumes a run.")
        sys.exit(128 + (stop.args[0] if stop.args else signal.SIGINT))
    except InputError as error:
        message = str(error)
    except MemoryError:
        message = "The computer ran out of memory. Close other programs, or give fewer rows."
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space" if full else "Check the path and its permissions"
        place = f"{error.filename}: " if error.filename else ""
        message = f"{place}{error.strerror or error}. {remedy}, then run the same command again."
    finally:
        _on_command_line = False
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)
