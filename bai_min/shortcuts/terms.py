"""Changing the words of a text, in any script: deleting one, inserting one, or swapping terms.

A "phrase" is one word or several adjacent ones, as `words` gives them: ["don", "t"].
The "terms" of `words:India,Iraq` should be interchangeable, so swapping them keeps the label.
"""

import os
import random
import re
from collections.abc import Sequence
from pathlib import Path

from ..data import InputError, Pairs
from ..output.messages import flag
from .overlap import UNSPACED, composed, cut_at_words, has_phrase, word_pattern, words

_SPAN = (2, 8)  # the fewest and the most words in a context that is cut from a row
_LONGEST_TERM = 100  # characters
_SLOT = "\0"  # stands for the term, while a context is being made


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


def terms_of(name: str) -> list[str]:
    """The terms of `words:A,B,C`, or of `words:FILE`, which has one on each line."""
    given = name.removeprefix("words:")
    path = os.path.expanduser(given)
    if os.path.isfile(path):
        entries = _lines_of(Path(path))
    elif "," in given:
        entries = given.split(",")
    else:
        raise InputError(
            f"{flag('shortcut', name)}: there is no file {given!r}. Give a file with one term on "
            "each line, or terms with only commas between them, as in words:India,Iraq."
        )

    terms: dict[tuple[str, ...], str] = {}  # by their symbols, so that a repeat counts once
    for entry in entries:
        term = " ".join(composed(entry).split())
        if term:
            terms.setdefault(_key(_symbols(term)), term)
    if len(terms) < 2:
        raise InputError(
            f"{flag('shortcut', name)} needs two or more different terms, and has {len(terms)}. "
            "In a file, put each on a line of its own. In a list, put only commas between them."
        )
    return list(terms.values())


def _lines_of(path: Path) -> list[str]:
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    for number, line in enumerate(lines, start=1):
        if "\ufffd" in line or "\0" in line:
            raise InputError(f"{path}, line {number}: this is not UTF-8 text. Save it as UTF-8.")
        if len(line) > _LONGEST_TERM or "\t" in line.strip():
            raise InputError(
                f"{path}, line {number}: this is more than a term. "
                "Give a file with one term on each line, and nothing else."
            )
    return lines


def _symbols(text: str) -> list[re.Match[str]]:
    """The text's words and its other signs, one by one. So "C++" is three, and can be a term."""
    return list(re.finditer(rf"{word_pattern().pattern}|\S", text))


def _key(symbols: Sequence[re.Match[str]]) -> tuple[str, ...]:
    return tuple(symbol[0].casefold() for symbol in symbols)


class Terms:
    """The intervention that writes one context with different terms."""

    label = None  # no exchange should change the label

    def __init__(self, terms: Sequence[str]) -> None:
        self.terms = list(terms)
        self._by_key = {_key(_symbols(term)): term for term in terms}
        self._first_symbols = {key[0] for key in self._by_key}
        self._most_symbols = max(len(key) for key in self._by_key)

    def usable(self, pairs: Pairs) -> list[int]:
        return list(range(len(pairs)))  # a row that has no term can be given one

    def versions(self, texts: Sequence[str], rng: random.Random) -> list[list[str]]:
        """The row's context with each of four terms, or with all if there are fewer."""
        texts = [text.replace(_SLOT, " ") for text in texts]
        found = self.found_in(texts)
        others = [term for term in self.terms if term not in found[1:]]
        if len(others) < 2:
            others = self.terms
        chosen = rng.sample(others, min(4, len(others)))

        if found:
            context = [self._replaced(text, {found[0]: _SLOT}) for text in texts]
        elif len(texts) == 1:
            # A term matters most where the rest says little, so we keep only a few words.
            context = [insert_phrase(_span_of(texts[0], chosen[0], rng), chosen[0], rng, _SLOT)]
        else:
            context = [insert_phrase(text, chosen[0], rng, _SLOT) for text in texts]
        return [[text.replace(_SLOT, term) for text in context] for term in chosen]

    def shuffled(self, texts: Sequence[str], rng: random.Random) -> list[str]:
        """The row with a random term for each of its own. Different terms stay different."""
        found = self.found_in(texts)
        if not found:
            return list(texts)
        new_terms = dict(zip(found, rng.sample(self.terms, len(found)), strict=True))
        return [self._replaced(text, new_terms) for text in texts]

    def found_in(self, texts: Sequence[str]) -> list[str]:
        """The terms that a row's one or two texts contain, each once."""
        found = [term for text in texts for term, _, _ in self._places(composed(text))]
        return list(dict.fromkeys(found))

    def _replaced(self, text: str, new_terms: dict[str, str]) -> str:
        """The text with new_terms[term] wherever it had one of those terms."""
        text = composed(text)
        pieces = []
        copied = 0
        for term, start, end in self._places(text):
            if term in new_terms:
                pieces += [text[copied:start], new_terms[term]]
                copied = end
        return "".join(pieces) + text[copied:]

    def _places(self, text: str) -> list[tuple[str, int, int]]:
        """(term, start, end) for each term in the text. "South Sudan" wins over "Sudan"."""
        symbols = _symbols(text)
        places = []
        end = 0
        for i, symbol in enumerate(symbols):
            if symbol.start() < end or symbol[0].casefold() not in self._first_symbols:
                continue
            for length in range(self._most_symbols, 0, -1):
                candidate = symbols[i : i + length]
                term = self._by_key.get(_key(candidate), "")
                spelling = text[symbol.start() : candidate[-1].end()]
                # Case does not matter, except in a short acronym: "US" is not "us".
                is_acronym = term.isalpha() and term.isupper() and len(term) <= 3
                if term and (spelling.isupper() or not is_acronym):
                    end = candidate[-1].end()
                    places.append((term, symbol.start(), end))
                    break
        return places


def _span_of(text: str, term: str, rng: random.Random) -> str:
    """A few adjacent words of the text, which is taken to be in the script of the term."""
    space = space_of(term)
    parts = text.split() if space else [piece for piece in cut_at_words(text) if piece]
    length = rng.randint(*_SPAN)
    start = rng.randint(0, max(len(parts) - length, 0))
    return space.join(parts[start : start + length])
