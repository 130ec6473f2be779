"""An audit for people: as text for a terminal, and as one page that needs no other file.

`audit` is the dict that --json prints. The sentences are in _wording.py, and the page in _page.py.
"""

import shutil
import textwrap
from collections.abc import Sequence
from typing import Any

from ..data import Pairs
from ..output.tables import printable
from . import _page, _wording
from ._marks import _excerpt, _mark_difference
from ._wording import CAUTION as CAUTION

_WIDEST = 100  # columns
_EXAMPLES = 3


def as_text(audit: dict[str, Any]) -> str:
    opening = _wording._introduction(audit) + _wording._warnings(audit)
    paragraphs = [_wrapped(text) for text in opening]
    for number, shortcut in enumerate(audit["shortcuts"], start=1):
        paragraphs.append(_finding(number, shortcut, audit))
    paragraphs.append(_wrapped(" ".join(_wording._remarks(audit))))
    for sentences, command in _wording._advice(audit):
        paragraphs.append(_wrapped(sentences))
        if command:
            paragraphs[-1] += f"\n  {printable(command)}"  # on one line, to be copied
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)


def as_html(audit: dict[str, Any], examples: Sequence[Pairs]) -> str:
    """`examples` holds some training rows for each finding."""
    return _page._whole_page(audit, examples)


def _finding(number: int, shortcut: dict[str, Any], audit: dict[str, Any]) -> str:
    name = _wording._shortened(shortcut["name"], 60)
    lines = [_wrapped(f"{_wording._headline(shortcut, audit)}. [{name}]", f"{number}. ")]
    for topic, sentences in _wording._evidence(shortcut, audit):
        lines.append(_wrapped(sentences, f"   {topic + ':':<10}"))

    # The page has examples for every word. Here they would bury the list.
    examples = shortcut.get("model", {}).get("examples")
    if examples and (shortcut.get("named") or shortcut.get("removed")):
        lines.append(_wrapped(_wording._examples_title(shortcut), "   "))
        for example in examples[:_EXAMPLES]:
            lines += _before_and_after(example, audit)
    return "\n".join(lines)


def _before_and_after(example: dict[str, Any], audit: dict[str, Any]) -> list[str]:
    answer_before, answer_after = _wording._answers(example, audit)
    before = _row(example["before"], example["after"])
    after = _row(example["after"], example["before"])
    return [
        _wrapped(f"{before} → {answer_before}", "   - "),
        _wrapped(f"{after} → {answer_after}", "     "),
    ]


def _row(texts: list[str | None], other_texts: list[str | None]) -> str:
    """A row on one line, with stars around the words in which it differs from the other row."""
    shown = []
    for text, other in zip(texts, other_texts, strict=True):
        if text is not None and other is not None:
            pieces = _excerpt(_mark_difference(text, other), 150)
            shown.append("".join(_starred(p) if is_marked else p for p, is_marked in pieces))
    return " | ".join(shown)


def _starred(piece: str) -> str:
    words = piece.strip()
    return piece.replace(words, f"*{words}*") if words else piece


def _wrapped(text: str, opening: str = "") -> str:
    """The text in lines that fit the terminal. Later lines start where it does in the first."""
    width = max(min(shutil.get_terminal_size((_WIDEST, 24)).columns, _WIDEST), 30)
    return textwrap.fill(
        printable(text),
        width,
        initial_indent=opening,
        subsequent_indent=" " * len(opening),
        break_on_hyphens=False,
        break_long_words=False,
    )
