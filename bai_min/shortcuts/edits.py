"""Deleting a word from a text, and inserting one, in any script.

A "phrase" here is one word or several adjacent ones, as `words` gives them: ["don", "t"].
"""

import random
import re

from .overlap import UNSPACED, cut_at_words, has_phrase, words


def delete_phrase(text: str, phrase: list[str]) -> tuple[str, list[str]]:
    """The text without the phrase, and how the text spelled it each time, such as "Don't"."""
    if not phrase or not has_phrase(words(text), phrase):
        return text, []

    # Copy the text word by word. Whenever the copy ends in the phrase, take that off again.
    pieces = cut_at_words(text)
    copy = [pieces[0]]  # like `pieces`: a gap, a word, a gap, ... and a gap at the end
    copied_words: list[str] = []
    spellings = []
    for word, gap in zip(pieces[1::2], pieces[2::2], strict=True):
        if copied_words and not copy[-1] and len(words(copy[-2] + word)) == 1:
            copy[-1] = " "  # what stood between these two is gone, and they must not fuse
        copy.append(word)
        copied_words.append("".join(words(word)))
        if copied_words[-len(phrase) :] == phrase:
            start = len(copy) - (2 * len(phrase) - 1)  # its words, and the gaps between them
            spellings.append("".join(copy[start:]))
            del copy[start:]
            del copied_words[-len(phrase) :]
            copy[-1] += gap.removeprefix(" ")
        else:
            copy.append(gap)
    return "".join(copy), spellings


def insert_phrase(text: str, phrase: str, rng: random.Random, spelling: str) -> str:
    """The text with `spelling` at a random place. `phrase` decides whether spaces go around it."""
    space = space_of(phrase)
    parts = text.split(" ") if space else cut_at_words(text)
    parts.insert(rng.randint(0, len(parts)), spelling)
    return space.join(parts).strip()


def space_of(phrase: str) -> str:
    """What stands between the words of this phrase's script: a space, or in Chinese nothing."""
    joined = phrase.replace(" ", "")
    stays_apart = words(joined * 2) == words(phrase) * 2
    return "" if stays_apart and re.search(f"[{UNSPACED}]", phrase) else " "
