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

_UNDECODED = re.compile("[\udc80-\udcff]")
_REMEDY = "Save the file as UTF-8, or name its encoding, as in --encoding cp1251"


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        opener: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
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
        try:
            "a".encode(encoding or "utf-8")
        except (LookupError, UnicodeError):
            raise InputError(
                f"--encoding cannot be {encoding!r}. Expected a name such as utf-8 or cp1251."
            ) from None
        self._opened: list[Any] = []
        self.path, match = path, _detect(_sample(path))
        self.encoding = match.encoding if match else "utf_8"  # lines() then names the line
        unicode = match is not None and (match.encoding == "utf_8" or match.bom)
        self.guessed = not encoding or (unicode and not force)
        if encoding and not self.guessed:
            self.encoding = encoding
        self.name = self.encoding.upper().replace("_", "-")
        if match and self.guessed and self.encoding == "cp1252":
            sample = re.findall(r".{0,15}[^\0-\x7f].{0,15}", str(match))[0]
            warn(
                f"{path} is not UTF-8, and is read as Windows-1252 (cp1252). "
                f"Does {sample!r} look wrong? {_REMEDY}."
            )
        elif self.encoding != "utf_8":
            note(f"{path} is read as {self.name}.")

    def start(self) -> str:
        with self._open() as file:
            return file.read(4096).lstrip("\ufeff \t\n")

    def lines(self, limit: int = MAX_LINE) -> Iterator[str]:
        first: dict[str, int] = {}  # the first line in each encoding
        with self._open() as file:
            for number, line in enumerate(iter(lambda: file.readline(limit + 1), ""), 1):
                if len(line) > limit and line[-1] != "\n":
                    problem = f"is longer than the limit of {limit:,} characters"
                    raise self._refuse(number, problem, "Put one row on each line")
                if "\0" in line:
                    raise self._refuse(number, "holds binary data, or is cut short", _REMEDY)
                if not line.isascii():
                    if _UNDECODED.search(line):
                        problem = (
                            f"is not {self.name}: it is binary, damaged or in another encoding"
                        )
                        raise self._refuse(number, problem, _REMEDY)
                    if self.guessed and self.encoding == "cp1252":
                        first = dict.fromkeys(_encodings(line.encode("cp1252")), number) | first
                    if len(first) == 2:
                        problem = f"is not UTF-8, but there is UTF-8 on line {first['utf_8']}"
                        remedy = (
                            "Mend it or, if all of the file is in one encoding, give --encoding"
                        )
                        raise self._refuse(first["cp1252"], problem, remedy)
                    line = line.lstrip("\ufeff")  # joined files have such marks further down too
                yield line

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


def _sample(path: Path) -> bytes:
    """A block from where the file stops being plain ASCII, which says nothing of its encoding."""
    with open_bytes(path) as file:
        while block := bytearray(file.read(2**16)):
            if not block.isascii() or b"\0" in block:
                plain = len(block) - len(block.lstrip(bytes(range(1, 128))))
                block = block[max(plain - 64, 0) // 4 * 4 :] + file.read(2**12)
                while not block[-2:].isascii() and (more := file.read(4)):
                    block += more  # to the end of a character
                return bytes(block)
    return b""


def _detect(sample: bytes) -> CharsetMatch | None:
    # Given every encoding to choose from, the library guesses wrongly on short files.
    wide = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"] if b"\0" in sample else []
    allowed = ["utf_8", "cp1252", *wide]
    matches = from_bytes(sample, cp_isolation=allowed, threshold=100, preemptive_behaviour=False)

    def rank(match: CharsetMatch) -> tuple[bool, float]:
        # It finds "â‚¹5" less garbled than "₹5". But bytes are valid UTF-8 by chance only where
        # German has ß before a quote or a dash, which spells a letter of N'Ko.
        chance = {*match.alphabets} - {"Basic Latin", "Control character"} == {"NKo"}
        return match.encoding != "utf_8" or chance, match.chaos

    best = matches.best() if wide else min(matches, key=rank, default=None)
    # As Windows-1252, Western prose scores about 0.05 and other scripts about 2.
    return None if best is None or (best.encoding == "cp1252" and best.chaos > 0.5) else best


def _encodings(line: bytes) -> list[str]:
    """Windows-1252 decodes UTF-8 too, into garbage. Which of the two does this line hold?"""
    text = line.decode("utf-8", "ignore")
    if text.encode() == line:
        match = _detect(line)
        return [match.encoding if match else "cp1252"]
    western = not text.encode("cp1252", "ignore").isascii()  # no chance spells such letters
    return ["cp1252", "utf_8"] if western else ["cp1252"]
