"""Lexical overlap: the best-known shortcut in pairs of sentences."""

import re
import unicodedata
from functools import cache

import torch
from torch import Tensor

from ..data import InputError, Pairs

UNSPACED = (  # Thai and Lao, Burmese, Khmer, kana, Han
    r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\uff66-\uff9f"
    r"\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
)
_PICTURE = r"[\u231a-\u23ff\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff]"
_SKIN_TONE = r"[\U0001f3fb-\U0001f3ff]"
_FLAG = r"[\U0001f1e6-\U0001f1ff]{2}"  # a flag is written as its country's two letters


@cache
def word_pattern() -> re.Pattern[str]:
    # \w leaves out accents and vowel signs, and re has no name for them.
    marks = "".join(c for c in map(chr, range(0xFE00)) if unicodedata.category(c)[0] == "M")
    run_of_letters = rf"(?:[^\W{UNSPACED}]+[{marks}]*)+"
    unspaced_character = rf"\w[{marks}]*"
    emoji = f"{_FLAG}|{_PICTURE}{_SKIN_TONE}?"
    return re.compile(f"{run_of_letters}|{unspaced_character}|{emoji}")


def words(text: str) -> list[str]:
    """A text's words, in lower case.

    An emoji counts as a word. So does each character of a script without spaces, such as Chinese.
    """
    if text.isascii():  # the same words, sooner
        return re.findall(r"\w+", text.lower())
    return word_pattern().findall(composed(text.lower()))


def cut_at_words(text: str) -> list[str]:
    """The text in pieces: its words at the odd places, and what lies around them at the even."""
    return re.split(f"({word_pattern().pattern})", composed(text))


def composed(text: str) -> str:
    """The text in one standard spelling, so that words which look the same are equal."""
    # Two joiners and the emoji selector: they only change how their neighbours are drawn.
    for invisible in "\u200c\u200d\ufe0f":
        text = text.replace(invisible, "")
    return unicodedata.normalize("NFC", text)


def overlap(text_a: str, text_b: str) -> float:
    """The share of the second text's `words`, repeats counted, that are also in the first.

    A second text without words has an overlap of 0.
    """
    first = set(words(text_a))
    second = words(text_b)
    repeated = [word for word in second if word in first]
    return len(repeated) / max(len(second), 1)


def overlaps(pairs: Pairs) -> Tensor:
    """(D,): every pair's `overlap`."""
    if pairs.text_b is None:
        raise InputError(f"{pairs.source}: single texts have no lexical overlap. Give pairs.")
    return torch.tensor([overlap(a, b) for a, b, _ in pairs.rows()])


def overlap_features(pairs: Pairs) -> Tensor:
    """(D, 4): what a model of the overlap shortcut may know about each pair."""
    share = overlaps(pairs)
    is_subsequence = []
    length_gaps = []
    for text_a, text_b, _ in pairs.rows():
        first = words(text_a)
        second = words(text_b)
        is_subsequence.append(has_phrase(first, second))
        length_gaps.append(len(first) - len(second))
    gap = torch.tensor(length_gaps, dtype=torch.float32)
    features = [
        torch.tensor(is_subsequence),  # the second text is an unbroken part of the first
        share == 1,  # all its words are in the first
        share,
        gap.sign() * gap.abs().log1p(),  # how much longer the first is, on a log scale
    ]
    return torch.stack(features, dim=1)


def has_phrase(text: list[str], phrase: list[str]) -> bool:
    """Whether the words of `phrase` stand next to each other in `text`, in that order."""
    return f" {' '.join(phrase)} " in f" {' '.join(text)} "
