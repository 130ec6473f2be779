"""Shortcuts that have a name, and what each of them says about the label: P(Y | c).

    word:W  word-a:W  word-b:W   a word or two adjacent ones, in a single text or in one of a pair
    overlap  length  group       a few strata
    text-a  text-b               whatever the words of one text of a pair say

Shapes: D rows, K classes.
"""

import random
import re
import zlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data import InputError, Pairs
from .overlap import cut_at_words, overlaps, words

OF_PAIRS = ("overlap", "length", "text-a", "text-b")  # none of these should decide a pair's label
STRATA = ("overlap", "length", "group")
ENOUGH = 0.01  # the share of the label's entropy that a shortcut must explain, to be worth a name
_FOLDS = 5


def word_of(name: str) -> tuple[str, str] | None:
    """For a word's name, the column of Pairs that it is in, and the word. Otherwise None."""
    kind, _, word = name.partition(":")
    column = {"word": "text_a", "word-a": "text_a", "word-b": "text_b"}.get(kind)
    return (column, " ".join(words(word))) if column else None


def check_shortcut(name: str, pairs: Pairs) -> None:
    """Refuse a name that means nothing for these rows."""
    usual = [*OF_PAIRS, "word-a:W", "word-b:W"] if pairs.text_b else ["length", "word:W"]
    if name == "group":
        if "group" not in pairs.extra:
            raise InputError(f"--shortcut group needs --group COLUMN, a column of {pairs.source}.")
    elif re.sub(":.*", ":W", name) not in usual:
        raise InputError(
            f"--shortcut cannot be {name!r} for {'pairs' if pairs.text_b else 'single texts'}. "
            f"Expected {', '.join(usual)}, group or auto."
        )
    elif word_of(name) and not strata(name, pairs).any():
        raise InputError(f"No row of {pairs.source} has {name}. The audit lists the words it has.")


def strata(name: str, pairs: Pairs, train: Pairs | None = None) -> Tensor:
    """Each row's stratum (D,), for any name but a text's. They are numbered as for `train`."""
    train = train or pairs
    if word := word_of(name):
        texts = getattr(pairs, word[0])
        return torch.tensor([f" {word[1]} " in f" {' '.join(words(t))} " for t in texts]).long()
    if name == "overlap":  # Figure 1's five bins, and a sixth for every word repeated
        return (5 * overlaps(pairs) + 1e-4).long()
    if name == "length":  # fifths of the training rows
        known = _lengths(train).sort().values
        edges = known[torch.arange(1, 5) * len(known) // 5]
        return torch.bucketize(_lengths(pairs), edges, right=True)
    groups = {group: c for c, group in enumerate(sorted(set(train.extra["group"])))}
    return torch.tensor([groups.get(group, len(groups)) for group in pairs.extra["group"]])


def _lengths(pairs: Pairs) -> Tensor:
    """Words in the last text. In a pair that is the one which was written to fit the label."""
    return torch.tensor([len(words(text)) for text in pairs.text_b or pairs.text_a])


def propensity(names: Sequence[str], pairs: Pairs, labels: Tensor, classes: int) -> Tensor:
    """log P(Y | c), (D, K), where c is all of these shortcuts together.

    Each one votes from other rows than the one that it is asked about, or a text's rare words
    would give its label away. A regression then weighs the votes, so that none counts twice.
    """
    votes = torch.stack([vote(name, pairs, labels, classes) for name in names], 2)
    weight, bias = torch.ones(len(names)) / len(names), torch.zeros(classes)

    def logits() -> Tensor:
        return votes @ weight.abs() + bias

    def loss() -> Tensor:
        optimizer.zero_grad()
        (value := F.cross_entropy(logits(), labels) + 1e-6 * bias @ bias).backward()
        return value

    learnt = [weight.requires_grad_(), bias.requires_grad_()]
    optimizer = torch.optim.LBFGS(learnt, max_iter=50, line_search_fn="strong_wolfe")
    optimizer.step(loss)
    return logits().detach().log_softmax(1)


def vote(name: str, pairs: Pairs, labels: Tensor, classes: int) -> Tensor:
    """log P(Y | c) − log P(Y), (D, K), for one shortcut. A text's is not yet calibrated."""
    hot = F.one_hot(labels, classes).float()
    prior = (hot.sum(0) + 1) / (len(hot) + classes)
    if name in ("text-a", "text-b"):
        return _bag_of_words(pairs.text_a if name == "text-a" else pairs.text_b or [], hot, prior)
    stratum = strata(name, pairs)
    counts = torch.zeros(int(stratum.max()) + 1, classes).index_add(0, stratum, hot)
    fold = torch.randperm(len(hot), generator=torch.Generator().manual_seed(0)) % _FOLDS
    cell = stratum * _FOLDS + fold
    own = torch.zeros(len(counts) * _FOLDS, classes).index_add(0, cell, hot)
    others = counts[stratum] - own[cell] + classes * prior  # a few rows more, shaped like P(Y)
    return (others / others.sum(1, keepdim=True) / prior).log()


def _bag_of_words(texts: Sequence[str], hot: Tensor, prior: Tensor) -> Tensor:
    """A linear model of words and word pairs: one for each fold, fitted to the other folds."""
    ids: dict[object, int] = {}
    bags = [
        [ids.setdefault(item, len(ids)) for item in dict.fromkeys([*w, *pairwise(w)])]
        for w in map(words, texts)
    ]
    item = torch.tensor([i for bag in bags for i in bag], dtype=torch.long)
    row = torch.arange(len(bags)).repeat_interleave(torch.tensor(list(map(len, bags))))
    keep = item.bincount()[item] >= 3
    row, (kept, item) = row[keep], item[keep].unique(return_inverse=True)
    # A text that is repeated, as premises are, stays within one fold.
    fold = torch.tensor([zlib.crc32(text.encode(errors="replace")) % _FOLDS for text in texts])
    fitted = (fold[:, None] != torch.arange(_FOLDS))[..., None]  # (D, folds, 1)
    weight = torch.zeros(len(kept), _FOLDS * len(prior))
    starts = torch.searchsorted(row, torch.arange(len(bags)))
    by_item = item.argsort(stable=True)
    rows, item_starts = row[by_item], torch.searchsorted(item[by_item], torch.arange(len(kept)))

    def votes() -> Tensor:
        return F.embedding_bag(item, weight, starts, mode="sum").view(len(bags), _FOLDS, -1)

    def loss() -> Tensor:  # with its gradient by hand: autograd would sort the words at each step
        log_p = (votes() + prior.log()).log_softmax(2)
        error = ((log_p.exp() - hot[:, None]) * fitted).flatten(1)
        weight.grad = F.embedding_bag(rows, error, item_starts, mode="sum") + 10 * weight
        return 5 * weight.square().sum() - (log_p * hot[:, None] * fitted).sum()

    if not len(kept):
        return torch.zeros_like(hot)
    optimizer = torch.optim.LBFGS([weight], 1, 50, history_size=8, line_search_fn="strong_wolfe")
    optimizer.step(loss)
    return votes()[torch.arange(len(bags)), fold]


def explained(log_p: Tensor, labels: Tensor) -> tuple[float, float]:
    """The share of the label's entropy that a `propensity` explains, and the z-score of that."""
    log_prior = (labels.bincount() / len(labels)).log()[labels]
    gain = log_p[torch.arange(len(labels)), labels] - log_prior
    error = gain.std().clamp(min=1e-6) / len(gain) ** 0.5
    return float(gain.mean() / -log_prior.mean()), float(gain.mean() / error)


def is_found(log_p: Tensor, labels: Tensor) -> bool:
    """Whether a shortcut's `propensity` is both sure and large enough to be named."""
    share, z = explained(log_p, labels)
    return share >= ENOUGH and z >= 3


def set_word(
    name: str, pairs: Pairs, present: Sequence[bool], seed: int = 0, like: Pairs | None = None
) -> Pairs:
    """do(word): delete it from every row, then put it in a random place where `present` says.

    It is spelled in the ways of these rows, or of those that it is to be `like`: "Don't".
    """
    column, word = word_of(name) or ("", "")
    space = "" if words(word.replace(" ", "") * 2) == words(word) * 2 else " "  # as its script has
    cut = [_without(text, word.split()) for text in getattr(pairs, column)]
    models = [_without(text, word.split()) for text in getattr(like, column)] if like else cut
    spellings = [s for _, found in models for s in found] or [word.replace(" ", space)]
    place, spelling, texts = random.Random(f"{seed} {name}"), random.Random(seed), []
    for (text, _), wanted in zip(cut, present, strict=True):
        if wanted:
            parts = text.split(" ") if space else cut_at_words(text)
            parts.insert(place.randint(0, len(parts)), spelling.choice(spellings))
            text = space.join(parts)
        texts.append(text.strip())
    return replace(pairs, **{column: texts})  # type: ignore[arg-type]


def _without(text: str, phrase: list[str]) -> tuple[str, list[str]]:
    """The text without these adjacent words, and how it spelled them each time."""
    spelled = []
    while f" {' '.join(phrase)} " in f" {' '.join(found := words(text))} ":
        first = next(i for i in range(len(found)) if found[i : i + len(phrase)] == phrase)
        pieces, start, end = cut_at_words(text), 2 * first + 1, 2 * (first + len(phrase))
        spelled.append("".join(pieces[start:end]))
        text = "".join(pieces[:start]) + "".join(pieces[end:]).removeprefix(" ")
    return text, spelled
