"""Lexical overlap: the best-known shortcut in pairs of sentences."""

import re
import unicodedata
from functools import cache

import torch
from torch import Tensor

from ..data import InputError, Pairs

_UNSPACED = (  # Thai and Lao, Burmese, Khmer, kana, Han
    r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\uff66-\uff9f"
    r"\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
)


@cache
def _word_pattern() -> re.Pattern[str]:
    # \w leaves out accents and vowel signs, and re has no name for them.
    marks = "".join(c for c in map(chr, range(0xFE00)) if unicodedata.category(c)[0] == "M")
    return re.compile(rf"(?:[^\W{_UNSPACED}]+[{marks}]*)+|\w[{marks}]*")


def words(text: str) -> list[str]:
    """A text's words, in lower case. In a script without spaces, each character counts as one."""
    if text.isascii():  # the same words, sooner
        return re.findall(r"\w+", text.lower())
    return _word_pattern().findall(_composed(text.lower()))


def cut_at_words(text: str) -> list[str]:
    """The text in pieces: its words at the odd places, and what lies around them at the even."""
    return re.split(f"({_word_pattern().pattern})", _composed(text))


def _composed(text: str) -> str:
    # A joiner changes the shapes of letters, within a word.
    return unicodedata.normalize("NFC", text.replace("\u200c", "").replace("\u200d", ""))


def overlap(text_a: str, text_b: str) -> float:
    """The share of the second text's `words`, repeats counted, that are also in the first.

    A second text without words has an overlap of 0.
    """
    first, second = set(words(text_a)), words(text_b)
    return sum(word in first for word in second) / max(len(second), 1)


def overlaps(pairs: Pairs) -> Tensor:
    """(D,): every pair's `overlap`."""
    if pairs.text_b is None:
        raise InputError(
            f"{pairs.source}: single texts have no lexical overlap. "
            "Use --bias unknown and a --stratifier other than overlap."
        )
    return torch.tensor([overlap(a, b) for a, b, _ in pairs.rows()])


def overlap_features(pairs: Pairs) -> Tensor:
    """(D, 4): the second text is a run of the first; has only its words; overlap; length gap."""
    share, rows = overlaps(pairs), []
    for text_a, text_b, _ in pairs.rows():
        a, b = words(text_a), words(text_b)
        rows.append((f" {' '.join(b)} " in f" {' '.join(a)} ", len(a) - len(b)))
    inside, gap = torch.tensor(rows, dtype=torch.float32).T
    return torch.stack([inside, share == 1, share, gap.sign() * gap.abs().log1p()], dim=1)
