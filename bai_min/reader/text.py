"""Bytes -> lines, of a file that may be gzipped. charset_normalizer tells the encoding."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from charset_normalizer import CharsetMatch, from_bytes

from ..data import InputError
from ..output.messages import note, warn

MAX_LINE = 1_000_000  # characters

_GZIP = b"\x1f\x8b"
_BYTE_ORDER_MARK = "\ufeff"
_UNDECODED = re.compile("[\udc80-\udcff]")  # what "surrogateescape" makes of a bad byte
_REMEDY = "Save the file as UTF-8, or name its encoding, as in --encoding cp1251"


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """The file for reading bytes, unpacked if it is gzipped."""
    with path.open("rb") as file:
        opener: Any = gzip.open if file.read(2) == _GZIP else open
    try:
        with opener(path, "rb") as file:
            yield file
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Copy it again.") from None


class Text:
    """A text file, to be read any number of times.

    `encoding` is for a file that is not plainly Unicode or, with `force`, for any.
    """

    def __init__(self, path: Path, encoding: str | None = None, force: bool = True) -> None:
        if encoding:
            _check_encoding(encoding)
        self.path = path
        self._opened: list[Any] = []

        match = _detect(_sample(path))
        is_unicode = match is not None and (match.encoding == "utf_8" or match.bom)
        if encoding and (force or not is_unicode):
            self.encoding = encoding
            self.guessed = False
        else:
            self.encoding = match.encoding if match else "utf_8"  # lines() will name the bad line
            self.guessed = True
        self.name = self.encoding.upper().replace("_", "-")

        if self.guessed and self.encoding == "cp1252":
            example = re.findall(r".{0,15}[^\0-\x7f].{0,15}", str(match))[0]
            warn(
                f"{path} is not UTF-8, and is read as Windows-1252 (cp1252). "
                f"Does {example!r} look wrong? {_REMEDY}."
            )
        elif self.encoding != "utf_8":
            note(f"{path} is read as {self.name}.")

    def start(self) -> str:
        """The first few thousand characters, to tell the format by."""
        with self._open() as file:
            return file.read(4096).lstrip(_BYTE_ORDER_MARK + " \t\n")

    def lines(self, limit: int = MAX_LINE) -> Iterator[str]:
        """Each line, of at most `limit` characters."""
        first_line_in: dict[str, int] = {}  # by encoding
        with self._open() as file:
            for number, line in enumerate(iter(lambda: file.readline(limit + 1), ""), 1):
                if len(line) > limit and not line.endswith("\n"):
                    problem = f"is longer than the limit of {limit:,} characters"
                    raise self._refuse(number, problem, "Put one row on each line")
                if "\0" in line:
                    raise self._refuse(number, "holds binary data, or is cut short", _REMEDY)
                if not line.isascii():
                    self._check_decoding(line, number, first_line_in)
                    line = line.lstrip(_BYTE_ORDER_MARK)  # joined files have several
                yield line

    def _check_decoding(self, line: str, number: int, first_line_in: dict[str, int]) -> None:
        if _UNDECODED.search(line):
            problem = f"is not {self.name}: it is binary, damaged or in another encoding"
            raise self._refuse(number, problem, _REMEDY)
        if self.guessed and self.encoding == "cp1252":
            for encoding in _encodings(line.encode("cp1252")):
                first_line_in.setdefault(encoding, number)
            if len(first_line_in) == 2:
                problem = f"is not UTF-8, but there is UTF-8 on line {first_line_in['utf_8']}"
                remedy = "Mend it or, if all of the file is in one encoding, give --encoding"
                raise self._refuse(first_line_in["cp1252"], problem, remedy)

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        with open_bytes(self.path) as raw:
            self._opened.append(raw)
            # Bad bytes are kept, so that their line can be named. Only \n, \r\n and \r end one.
            yield io.TextIOWrapper(raw, self.encoding, "surrogateescape")

    def _close(self) -> None:
        """End every reading that was left half-way."""
        for file in self._opened:
            file.close()

    def _refuse(self, number: int, problem: str, remedy: str) -> InputError:
        return InputError(f"{self.path}, line {number} {problem}. {remedy}.")


def _check_encoding(name: str) -> None:
    try:
        "a".encode(name)
    except (LookupError, UnicodeError):
        raise InputError(
            f"--encoding cannot be {name!r}. Expected a name such as utf-8 or cp1251."
        ) from None


def _sample(path: Path) -> bytes:
    """A block from where the file stops being plain ASCII, which says nothing of its encoding."""
    with open_bytes(path) as file:
        while block := file.read(2**16):
            not_plain = re.search(rb"[^\x01-\x7f]", block)
            if not not_plain:
                continue
            start = max(not_plain.start() - 64, 0)  # with some words before it
            start -= start % 4  # a character of UTF-32 has four bytes
            sample = bytearray(block[start:] + file.read(2**12))
            while not sample[-2:].isascii():  # go on to the end of a character
                more = file.read(4)
                if not more:
                    break
                sample += more
            return bytes(sample)
    return b""


def _detect(sample: bytes) -> CharsetMatch | None:
    # Given every encoding to choose from, the library guesses wrongly on short files.
    allowed = ["utf_8", "cp1252"]
    may_be_wide = b"\0" in sample
    if may_be_wide:
        allowed += ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
    matches = from_bytes(sample, cp_isolation=allowed, threshold=100, preemptive_behaviour=False)
    best = matches.best() if may_be_wide else min(matches, key=_utf8_first, default=None)
    # "Chaos" is how garbled it looks. As Windows-1252, Western prose has 0.05 and other scripts 2.
    if best is not None and best.encoding == "cp1252" and best.chaos > 0.5:
        return None
    return best


def _utf8_first(match: CharsetMatch) -> tuple[bool, float]:
    """Bytes that are valid UTF-8 are meant so, even if the library finds "â‚¹5" neater than "₹5".

    The exception is German in Windows-1252: ß before a quote or a dash spells a letter of N'Ko.
    """
    is_chance = set(match.alphabets) - {"Basic Latin", "Control character"} == {"NKo"}
    is_utf8 = match.encoding == "utf_8" and not is_chance
    return not is_utf8, match.chaos


def _encodings(line: bytes) -> list[str]:
    """Windows-1252 decodes UTF-8 too, into garbage. Which of the two does this line hold?"""
    valid_part = line.decode("utf-8", "ignore")
    if valid_part.encode() == line:
        match = _detect(line)
        return [match.encoding if match else "cp1252"]
    # Some of it is not UTF-8. If the rest spells a Western letter, such as é, it holds both.
    has_western_letter = not valid_part.encode("cp1252", "ignore").isascii()
    return ["cp1252", "utf_8"] if has_western_letter else ["cp1252"]
