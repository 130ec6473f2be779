"""Shortcuts that have a name, and what each of them says about the label: P(Y | s).

    overlap  length  group       which of a few strata the row is in
    text-a  text-b               whatever the words of one text of a pair say
    word:W  word-a:W  word-b:W   a word or two adjacent ones, in a single text or in one of a pair

A stratum is the rows that share one value of a shortcut, such as an overlap of 60% to 80%.

`words:A,B,C` and `order` are names too. The rows say little of those, so we change the text to
learn about them: see interventions.py.

Shapes: D rows, K classes, V items (an item is a word or two adjacent words).
"""

import random
import zlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data import InputError, Pairs
from ..output.messages import flag
from .overlap import cut_at_words, has_phrase, overlaps, words
from .terms import delete_phrase, insert_phrase, space_of, terms_of

OF_PAIRS = ("overlap", "length", "text-a", "text-b")  # none of these should decide a pair's label
STRATA = ("overlap", "length", "group")
_ENOUGH = 0.01  # the share of the label's entropy that a shortcut must explain, to be worth a name
_FOLDS = 5
_FEWEST_ROWS = 3  # that an item must be in, to get a weight
_DECAY = 10  # of those weights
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
    typed = flag("shortcut", name)
    if name == "group" and "group" not in pairs.extra:
        raise InputError(f"{typed} needs {flag('group', 'COLUMN')}, a column of {pairs.source}.")

    rows, forms = "single texts", ["length", "group", "word:W", "words:A,B,C"]
    if pairs.text_b:
        rows, forms = "pairs", [*OF_PAIRS, "group", "order", "word-a:W", "word-b:W", "words:A,B,C"]
    kind, colon, given = name.partition(":")
    if (kind, colon) not in [form.partition(":")[:2] for form in forms]:
        raise InputError(f"{typed} means nothing for {rows}. Expected {', '.join(forms)}.")
    if kind not in _COLUMN_OF:
        return

    gaps = cut_at_words(given.strip())[::2]  # around the words: "", "'" and "!" in "don't!"
    if len(gaps) == 1:
        raise InputError(f"{typed} names no word. Give letters, digits or an emoji.")
    # "C++" would be taken for "c". But "don't" means two adjacent words, and matches as expected.
    if gaps[0] or gaps[-1] or any(gap.strip(" '’-.") for gap in gaps):
        word = " ".join(words(given))
        raise InputError(
            f"{typed} would mean {word!r}, because a word has no punctuation. If you want that, "
            f"give {flag('shortcut', f'{kind}:{word}')}. The terms of words:A,B,C may have any."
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

    Each shortcut casts a vote. Two shortcuts may say the same thing, and must not count twice,
    so a logistic regression learns one weight for each shortcut and one bias for each class.
    """
    votes = torch.stack([_vote(name, pairs, labels, classes) for name in names], dim=2)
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


def _vote(name: str, pairs: Pairs, labels: Tensor, classes: int) -> Tensor:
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

    stratum = strata(name, pairs)
    fold = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0)) % _FOLDS
    by_fold = torch.zeros(int(stratum.max()) + 1, _FOLDS, classes)
    by_fold.index_put_((stratum, fold), one_hot, accumulate=True)
    counts = by_fold.sum(dim=1)[stratum] - by_fold[stratum, fold]  # (D, K): in the other folds
    counts = counts + classes * prior  # a few imagined rows, so that a small stratum says little
    given_stratum = counts / counts.sum(dim=1, keepdim=True)  # P(Y | s)
    return (given_stratum / prior).log()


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
    return share >= _ENOUGH and z >= 3


# What the words of one text say about the label


def bag_of_words(texts: Sequence[str], one_hot: Tensor, prior: Tensor) -> Tensor:
    """(D, K): what each text adds to the log of the prior (K,), by a logistic regression.

    Each row must be judged by a model that never saw it. So the rows are dealt into five folds, and
    five models are fitted side by side, each to all folds but its own.

    `one_hot` (D, K) holds the labels. A row of zeros there gets a vote, but is not learnt from.
    """
    rows, items = _items_in_rows(texts)
    if len(items) == 0:
        return torch.zeros_like(one_hot)
    num_items = int(items.max()) + 1
    # X @ W adds up the weights of each row's items, which is what `embedding_bag` does.
    row_starts = torch.searchsorted(rows, torch.arange(len(texts)))
    by_item = items.argsort(stable=True)  # the same for X.T
    item_starts = torch.searchsorted(items[by_item], torch.arange(num_items))
    rows_by_item = rows[by_item]

    # By the text's hash, so that a repeated text, such as a premise, stays within one fold.
    fold = torch.tensor([zlib.crc32(text.encode(errors="replace")) % _FOLDS for text in texts])
    is_seen = fold[:, None, None] != torch.arange(_FOLDS)[:, None]  # (D, folds, 1): by each model
    is_seen &= one_hot.any(dim=1)[:, None, None]
    weight = torch.zeros(num_items, _FOLDS * len(prior))
    y = one_hot[:, None]

    def votes() -> Tensor:
        return F.embedding_bag(items, weight, row_starts, mode="sum").view(len(texts), _FOLDS, -1)

    def closure() -> Tensor:
        log_p = (votes() + prior.log()).log_softmax(dim=2)  # (D, folds, K)
        # The gradient is X.T @ (p − y) + decay · W. Autograd would sort all of X at every step.
        error = ((log_p.exp() - y) * is_seen).flatten(1)
        gradient = F.embedding_bag(rows_by_item, error, item_starts, mode="sum")
        weight.grad = gradient + _DECAY * weight
        return -(log_p * y * is_seen).sum() + _DECAY / 2 * weight.square().sum()

    optimizer = torch.optim.LBFGS(
        [weight], max_iter=50, history_size=8, line_search_fn="strong_wolfe"
    )
    optimizer.step(closure)
    return votes()[torch.arange(len(texts)), fold]  # from the model that did not see the row


def _items_in_rows(texts: Sequence[str]) -> tuple[Tensor, Tensor]:
    """The places (row, item) of the ones in X (D, V), the matrix of which row has which item."""
    ids: dict[object, int] = {}
    row_of_entry = []
    item_of_entry = []
    for row, text in enumerate(texts):
        text_words = words(text)
        for item in dict.fromkeys([*text_words, *pairwise(text_words)]):
            row_of_entry.append(row)
            item_of_entry.append(ids.setdefault(item, len(ids)))
    rows = torch.tensor(row_of_entry, dtype=torch.long)
    items = torch.tensor(item_of_entry, dtype=torch.long)
    is_frequent = items.bincount()[items] >= _FEWEST_ROWS
    _, numbered_anew = items[is_frequent].unique(return_inverse=True)
    return rows[is_frequent], numbered_anew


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
