"""What the user is told: refusals, notes and warnings, all on standard error."""

import errno
import os
import signal
import sys
from collections.abc import Callable


class InputError(ValueError):
    """Something that the user can mend. The message names the cause and the remedy."""


def note(text: str) -> None:
    """Tell the user something. Of several processes, only the first speaks."""
    if os.environ.get("RANK", "0") == "0":
        print(text, file=sys.stderr, flush=True)


def warn(text: str) -> None:
    note(f"warning: {text}")


def run_command(main: Callable[[], object]) -> None:
    """Run a command line's `main`, turning what the user can mend into a message."""

    def interrupt(number: int, frame: object) -> None:
        raise KeyboardInterrupt(number)

    signal.signal(signal.SIGTERM, interrupt)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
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
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space" if full else "Check the path and its permissions"
        place = f"{error.filename}: " if error.filename else ""
        message = f"{place}{error.strerror or error}. {remedy}, then run the same command again."
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)
