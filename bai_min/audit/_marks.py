"""Which words of an example to mark. A marked text is a list of (piece, whether it is marked)."""

from difflib import SequenceMatcher
from itertools import takewhile

from ..shortcuts import named
from ..shortcuts.overlap import cut_at_words, words

_Marked = list[tuple[str, bool]]


def _mark_shortcut(name: str, texts: list[str]) -> list[_Marked]:
    """A row's one or two texts, with the word of a shortcut marked, or the words they share."""
    marked = [[(text, False)] for text in texts]
    column_and_word = named.word_of(name)
    if column_and_word:
        column, word = column_and_word
        side = 1 if column == "text_b" else 0
        marked[side] = _mark_phrase(texts[side], word.split())
    elif name == "overlap":
        shared = set(words(texts[0]))
        marked[1] = [(piece, piece.lower() in shared) for piece in cut_at_words(texts[1])]
    return marked


def _mark_phrase(text: str, phrase: list[str]) -> _Marked:
    pieces = cut_at_words(text)  # the words are at the odd places
    text_words = [word.lower() for word in pieces[1::2]]
    places: set[int] = set()
    for i in range(len(text_words)):
        if text_words[i : i + len(phrase)] == phrase:
            places.update(range(2 * i + 1, 2 * (i + len(phrase))))
    return [(piece, place in places) for place, piece in enumerate(pieces)]


def _mark_difference(text: str, other: str) -> _Marked:
    """The text, marked where it differs from the other."""
    own = cut_at_words(text)
    matcher = SequenceMatcher(None, own, cut_at_words(other), autojunk=len(own) > 1000)
    return [("".join(own[i:j]), how != "equal") for how, i, j, _, _ in matcher.get_opcodes()]


def _excerpt(pieces: _Marked, letters: int) -> _Marked:
    """At most this many letters of a text, around its first mark."""
    length = sum(len(piece) for piece, _ in pieces)
    unmarked_start = takewhile(lambda piece: not piece[1], pieces)
    first_mark = sum(len(piece) for piece, _ in unmarked_start)
    if not any(is_marked for _, is_marked in pieces):
        first_mark = 0
    start = max(min(first_mark - letters // 3, length - letters), 0)
    end = start + letters

    shown = [("…", False)] if start > 0 else []
    place = 0
    for piece, is_marked in pieces:
        part = piece[max(start - place, 0) : max(end - place, 0)]
        if part:
            shown.append((part, is_marked))
        place += len(piece)
    if end < length:
        shown.append(("…", False))
    return shown
