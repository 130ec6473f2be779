"""Shortcuts that have a name, and what each of them says about the label: P(Y | s).

    overlap  length  group       which of a few strata the row is in
    text-a  text-b               whatever the words of one text of a pair say
    word:W  word-a:W  word-b:W   a word or two adjacent ones, in a single text or in one of a pair

A stratum is the rows that share one value of a shortcut, such as an overlap of 60% to 80%.

`words:A,B,C` and `order` are names too. The rows say little of those, so we change the text to
learn about them: see interventions.py.

Shapes: D rows, K classes.
"""

import random
from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data import InputError, Pairs
from .bag_of_words import FOLDS, bag_of_words
from .edits import delete_phrase, insert_phrase, space_of
from .overlap import cut_at_words, has_phrase, overlaps, words
from .terms import terms_of

OF_PAIRS = ("overlap", "length", "text-a", "text-b")  # none of these should decide a pair's label
STRATA = ("overlap", "length", "group")
ENOUGH = 0.01  # the share of the label's entropy that a shortcut must explain, to be worth a name
_COLUMN_OF = {"word": "text_a", "word-a": "text_a", "word-b": "text_b"}


# Names


def word_of(name: str) -> tuple[str, str] | None:
    """For a word's name, the column of Pairs that it is in, and the word. Otherwise None."""
    kind, _, word = name.partition(":")
    if kind not in _COLUMN_OF:
        return None
    return _COLUMN_OF[kind], " ".join(words(word))


def check_shortcut(name: str, pairs: Pairs) -> None:
    """Refuse a name that means nothing for these rows."""
    check_name(name, pairs)
    if name.startswith("words:"):
        terms_of(name)
    elif word_of(name) and not strata(name, pairs).any():
        raise InputError(
            f"No row of {pairs.source} has {name}. The audit lists the words it has. "
            "For terms that should be interchangeable, and need not occur, give words:A,B,C."
        )


def check_name(name: str, pairs: Pairs) -> None:
    """Refuse a name of the wrong form. A word that no row has is let through."""
    if name == "group":
        if "group" not in pairs.extra:
            raise InputError(f"--shortcut group needs --group COLUMN, a column of {pairs.source}.")
        return

    if pairs.text_b:
        rows = "pairs"
        forms = [*OF_PAIRS, "order", "word-a:W", "word-b:W", "words:A,B,C"]
    else:
        rows = "single texts"
        forms = ["length", "word:W", "words:A,B,C"]
    if _prefix(name) not in [_prefix(form) for form in forms]:
        raise InputError(
            f"--shortcut cannot be {name!r} for {rows}. Expected {', '.join(forms)}, group or auto."
        )
    if word_of(name):
        _check_word(name)


def _prefix(name: str) -> str:
    """A name without its argument: "word:" for "word:bird", and "overlap" for "overlap"."""
    kind, colon, _ = name.partition(":")
    return kind + colon


def _check_word(name: str) -> None:
    """Refuse a word that would be taken for another, as "C++" would for "c"."""
    kind, _, given = name.partition(":")
    gaps = cut_at_words(given.strip())[::2]  # around the words: "", "'" and "!" in "don't!"
    if len(gaps) == 1:
        raise InputError(f"--shortcut {name} names no word. Give letters, digits or an emoji.")
    first_gap, *inner_gaps, last_gap = gaps
    has_sign_at_an_end = bool(first_gap or last_gap)
    # "don't" and "well-made" are let through: they mean two adjacent words, and match as expected.
    has_sign_inside = any(gap.strip(" '’-.") for gap in inner_gaps)
    if has_sign_at_an_end or has_sign_inside:
        word = " ".join(words(given))
        raise InputError(
            f"--shortcut {name} would mean {word!r}, because a word has no punctuation. If you "
            f"want that, give '{kind}:{word}'. The terms of words:A,B,C may have any characters."
        )


# What a shortcut says about the label


def strata(name: str, pairs: Pairs, train: Pairs | None = None) -> Tensor:
    """(D,): the number of each row's stratum. text-a and text-b have no strata.

    Give the `train` rows if `pairs` are others, so that a number means the same in both.
    """
    train = train or pairs
    column_and_word = word_of(name)
    if column_and_word:  # 1 where the row has it
        column, word = column_and_word
        has_word = [has_phrase(words(text), word.split()) for text in getattr(pairs, column)]
        return torch.tensor(has_word).long()
    if name == "overlap":  # five bins of 20%, and a sixth for 100%. 1e-4 guards against rounding.
        return (5 * overlaps(pairs) + 1e-4).long()
    if name == "length":  # fifths of the training rows
        lengths = _lengths(train).sort().values
        edges = lengths[torch.arange(1, 5) * len(lengths) // 5]
        return torch.bucketize(_lengths(pairs), edges, right=True)
    number_of = {group: i for i, group in enumerate(sorted(set(train.extra["group"])))}
    unseen = len(number_of)
    return torch.tensor([number_of.get(group, unseen) for group in pairs.extra["group"]])


def _lengths(pairs: Pairs) -> Tensor:
    """The number of words in each row's last text."""
    return torch.tensor([len(words(text)) for text in pairs.text_b or pairs.text_a])


def propensity(names: Sequence[str], pairs: Pairs, labels: Tensor, classes: int) -> Tensor:
    """log P(Y | s), (D, K), where s is all of these shortcuts together.

    Each shortcut casts a `vote`. Two shortcuts may say the same thing, and must not count twice,
    so a logistic regression learns one weight for each shortcut and one bias for each class.
    """
    votes = torch.stack([vote(name, pairs, labels, classes) for name in names], dim=2)
    weight = (torch.ones(len(names)) / len(names)).requires_grad_()
    bias = torch.zeros(classes, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=50, line_search_fn="strong_wolfe")

    def logits() -> Tensor:
        return votes @ weight.abs() + bias  # no weight is negative, so no vote is reversed

    def closure() -> Tensor:
        optimizer.zero_grad()
        # The small penalty keeps the bias finite for a class that has no rows.
        loss = F.cross_entropy(logits(), labels) + 1e-6 * bias @ bias
        loss.backward()
        return loss

    optimizer.step(closure)
    return logits().detach().log_softmax(dim=1)


def vote(name: str, pairs: Pairs, labels: Tensor, classes: int) -> Tensor:
    """log P(Y | s) − log P(Y), (D, K), for one shortcut.

    For text-a and text-b the scale is arbitrary, and `propensity` learns it.

    A row's vote is learnt from other rows. Otherwise a rare word or group would give away the
    label of the very row that it is asked about.
    """
    one_hot = F.one_hot(labels, classes).float()
    prior = (one_hot.sum(dim=0) + 1) / (len(labels) + classes)  # P(Y)
    if name == "text-a":
        return bag_of_words(pairs.text_a, one_hot, prior)
    if name == "text-b":
        return bag_of_words(pairs.text_b or [], one_hot, prior)

    counts = _counts_in_other_folds(strata(name, pairs), one_hot)
    counts = counts + classes * prior  # a few imagined rows, so that a small stratum says little
    given_stratum = counts / counts.sum(dim=1, keepdim=True)  # P(Y | s)
    return (given_stratum / prior).log()


def _counts_in_other_folds(stratum: Tensor, one_hot: Tensor) -> Tensor:
    """(D, K): how often each label occurs in a row's stratum, outside the row's own fold."""
    num_rows, num_classes = one_hot.shape
    fold = torch.randperm(num_rows, generator=torch.Generator().manual_seed(0)) % FOLDS
    counts = torch.zeros(int(stratum.max()) + 1, FOLDS, num_classes)
    counts.index_put_((stratum, fold), one_hot, accumulate=True)
    return counts.sum(dim=1)[stratum] - counts[stratum, fold]


def explained(log_p: Tensor, labels: Tensor) -> tuple[float, float]:
    """The share of the label's entropy that a `propensity` explains, and the z-score of that."""
    log_prior = (labels.bincount() / len(labels)).log()[labels]
    entropy = -log_prior.mean()
    gain = log_p[torch.arange(len(labels)), labels] - log_prior  # (D,): from knowing the shortcut
    standard_error = gain.std().clamp(min=1e-6) / len(gain) ** 0.5
    return float(gain.mean() / entropy), float(gain.mean() / standard_error)


def is_found(log_p: Tensor, labels: Tensor) -> bool:
    """Whether a shortcut's `propensity` is both sure and large enough to be named."""
    share, z = explained(log_p, labels)
    return share >= ENOUGH and z >= 3


# Setting a word


def set_word(
    name: str, pairs: Pairs, present: Sequence[bool], seed: int = 0, like: Pairs | None = None
) -> Pairs:
    """Delete the word from every row, then put it in a random place where `present` says.

    The inserted word copies a spelling, such as "Don't", from `like` or else from these rows.
    """
    column, word = word_of(name) or ("", "")
    spellings = spellings_of(getattr(like or pairs, column), word)
    if not spellings:
        spellings = [word.replace(" ", space_of(word))]
    place_rng = random.Random(f"{seed} {name}")
    spelling_rng = random.Random(seed)
    texts = []
    for text, is_wanted in zip(getattr(pairs, column), present, strict=True):
        text, _ = delete_phrase(text, word.split())
        if is_wanted:
            text = insert_phrase(text, word, place_rng, spelling_rng.choice(spellings))
        texts.append(text.strip())
    return replace(pairs, **{column: texts})  # type: ignore[arg-type]


def spellings_of(texts: Sequence[str], word: str) -> list[str]:
    """How the texts spell the word, once for each time that it occurs."""
    return [spelling for text in texts for spelling in delete_phrase(text, word.split())[1]]
