"""What the words of one text say about the label: a logistic regression on words and word pairs.

Each row must be judged by a model that never saw it. So the rows are dealt into five folds, and
five models are fitted side by side, each to all folds but its own.

Shapes: D rows, K classes, V items (an item is a word or two adjacent words).
"""

import zlib
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from .overlap import words

FOLDS = 5
_FEWEST_ROWS = 3  # that an item must be in, to get a weight
_DECAY = 10  # of the weights


class _Bags:
    """The matrix X (D, V) that has a 1 where a row contains an item. Only the ones are stored."""

    def __init__(self, texts: Sequence[str]) -> None:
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
        rows = rows[is_frequent]
        kept, items = items[is_frequent].unique(return_inverse=True)  # numbered anew, from 0
        self.num_items = len(kept)

        # Each row's items, and each item's rows, end to end as `embedding_bag` wants them.
        self._items = items
        self._row_starts = torch.searchsorted(rows, torch.arange(len(texts)))
        by_item = items.argsort(stable=True)
        self._rows = rows[by_item]
        self._item_starts = torch.searchsorted(items[by_item], torch.arange(self.num_items))

    def times(self, matrix: Tensor) -> Tensor:
        """X @ matrix"""
        return F.embedding_bag(self._items, matrix, self._row_starts, mode="sum")

    def transposed_times(self, matrix: Tensor) -> Tensor:
        """X.T @ matrix"""
        return F.embedding_bag(self._rows, matrix, self._item_starts, mode="sum")


def bag_of_words(texts: Sequence[str], one_hot: Tensor, prior: Tensor) -> Tensor:
    """(D, K): what each text adds to the log of the prior (K,).

    `one_hot` (D, K) holds the labels. A row of zeros there gets a vote, but is not learnt from.
    """
    bags = _Bags(texts)
    if bags.num_items == 0:
        return torch.zeros_like(one_hot)

    # By the text's hash, so that a repeated text, such as a premise, stays within one fold.
    fold = torch.tensor([zlib.crc32(text.encode(errors="replace")) % FOLDS for text in texts])
    is_seen = fold[:, None, None] != torch.arange(FOLDS)[:, None]  # (D, folds, 1): by each model
    is_seen &= one_hot.any(dim=1)[:, None, None]  # a row without a label is only judged
    weight = torch.zeros(bags.num_items, FOLDS * len(prior))  # the five models, side by side

    def closure() -> Tensor:
        loss, weight.grad = _loss_and_gradient(bags, weight, one_hot, prior, is_seen)
        return loss

    optimizer = torch.optim.LBFGS(
        [weight], max_iter=50, history_size=8, line_search_fn="strong_wolfe"
    )
    optimizer.step(closure)
    votes = bags.times(weight).view(len(texts), FOLDS, -1)
    return votes[torch.arange(len(texts)), fold]  # from the model that did not see the row


def _loss_and_gradient(
    bags: _Bags, weight: Tensor, one_hot: Tensor, prior: Tensor, is_seen: Tensor
) -> tuple[Tensor, Tensor]:
    """Cross-entropy plus weight decay, and its textbook gradient, X.T @ (p − y) + decay · W.

    Autograd finds the same gradient, but it would sort all the entries of X at every step.
    """
    votes = bags.times(weight).view(len(one_hot), FOLDS, -1)
    log_p = (votes + prior.log()).log_softmax(dim=2)  # (D, folds, K)
    y = one_hot[:, None]

    cross_entropy = -(log_p * y * is_seen).sum()
    loss = cross_entropy + _DECAY / 2 * weight.square().sum()

    error = (log_p.exp() - y) * is_seen
    gradient = bags.transposed_times(error.flatten(1)) + _DECAY * weight
    return loss, gradient
