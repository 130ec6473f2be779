"""What the user is told: refusals, notes, warnings and progress, all on standard error."""

import errno
import json
import os
import shlex
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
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
    before = _quiet
    _quiet = True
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


def _with_values(flag: str, values: Iterable[str]) -> str:
    """An option with a list of values, as the user would type it: in a shell, or in Python."""
    if _reword is not str:
        keyword = flag.removeprefix("--").replace("-", "_")
        return f"{keyword}={list(values)}"
    typed = [f'"{value}"' if " " in value else value for value in values]
    return " ".join([flag, *typed])


def _speaks() -> bool:
    return not _quiet and os.environ.get("RANK", "0") == "0"


def _in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def note(text: str, end: str = "\n") -> None:
    """Tell the user something. Of several processes, only the first speaks."""
    if _speaks():
        file = sys.stdout if _in_notebook() else sys.stderr  # a notebook paints the latter red
        tqdm.write(_reword(text), file, end)  # above any progress bar
        file.flush()


def warn(text: str) -> None:
    note(f"warning: {text}")


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} hours"


class _NotebookLine:
    """The one line of a notebook cell's output on which all its progress is shown.

    It is plain text that is replaced in place, so it needs no widgets, and a saved notebook holds
    none of its earlier states. It is emptied when the cell ends, even by an error.
    """

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, text: str) -> None:
        from IPython import get_ipython
        from IPython.display import display

        if self._handle is None:
            self._handle = display({"text/plain": text}, raw=True, display_id=True)
            get_ipython().events.register("post_run_cell", self._end_of_cell)
        else:
            self._handle.update({"text/plain": text}, raw=True)

    def empty(self) -> None:
        if self._handle is not None:
            self.show("")

    def _end_of_cell(self, _: object) -> None:
        from IPython import get_ipython

        self.empty()
        self._handle = None
        get_ipython().events.unregister("post_run_cell", self._end_of_cell)


_notebook_line = _NotebookLine()


class Progress:
    """The time left: a bar in a terminal or a notebook, and a line every half minute in a log."""

    def __init__(self, name: str, total: int, done: int = 0) -> None:
        self.name = name
        self.total = total
        self.first = done  # where a resumed run started
        self.started = self.shown = time.monotonic()
        self.live = sys.stderr.isatty() and not _in_notebook()  # a terminal, where tqdm draws
        self.bar = tqdm(
            desc=name,
            total=total,
            initial=done,
            leave=False,
            delay=0.25,
            position=0,  # a bar within another takes its line, and does not move the cursor
            disable=not (self.live and _speaks()),
        )

    def update(self, done: int) -> None:
        if self.live:
            self._update_terminal(done)
        elif _in_notebook():
            self._update_notebook(done)
        elif self._is_due(done, every=30):
            self.write(f"{self.name}: {self._status(done)}")

    def write(self, text: str) -> None:
        if text.strip():
            note(text.strip())

    def _update_terminal(self, done: int) -> None:
        self.bar.update(done - self.bar.n)
        if done == self.total:
            self.bar.close()

    def _update_notebook(self, done: int) -> None:
        if not _speaks():
            return
        if done == self.total:
            _notebook_line.empty()
        elif self._is_due(done, every=0.25):
            filled = 30 * done // self.total
            bar = "█" * filled + "░" * (30 - filled)
            _notebook_line.show(f"{bar} {self.name}: {self._status(done)}")

    def _is_due(self, done: int, every: float) -> bool:
        """True at most once in `every` seconds, while the work is under way."""
        now = time.monotonic()
        if now - self.shown < every or not self.first < done < self.total:
            return False
        self.shown = now
        return True

    def _status(self, done: int) -> str:
        seconds_each = (time.monotonic() - self.started) / (done - self.first)
        left = duration(seconds_each * (self.total - done))
        return f"{done:,} of {self.total:,}, {left} left"


def run_command(main: Callable[[], object]) -> None:
    """Run a command line's `main`, turning what the user can mend into a message."""
    global _on_command_line

    def interrupt(number: int, frame: object) -> None:
        raise KeyboardInterrupt(number)

    signal.signal(signal.SIGTERM, interrupt)  # `kill` then stops us as cleanly as Ctrl-C does
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    _on_command_line = True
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
        message = _explain_file_error(error)
    finally:
        _on_command_line = False
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)


def _explain_file_error(error: OSError) -> str:
    disk_is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    remedy = "Free some space" if disk_is_full else "Check the path and its permissions"
    place = f"{error.filename}: " if error.filename else ""
    return f"{place}{error.strerror or error}. {remedy}, then run the same command again."


def flag(name: str, *values: object) -> str:
    """An option as the user types it: `--text-a body` in a shell, `text_a="body"` in Python."""
    if _on_command_line:
        return " ".join(["--" + name.replace("_", "-"), *(shlex.quote(str(v)) for v in values)])
    if not values:
        return f"{name}="
    return f"{name}={json.dumps(values[0] if len(values) == 1 else values, ensure_ascii=False)}"
