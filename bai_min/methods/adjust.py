"""Eq. 2 for confounders that have a name: train on rows in which they say nothing of the label.

A model that is fitted to the data learns P(Y | X, c), which is what the text says times what the
shortcut c says. Given log P(Y | c) for free, as an offset, it is left to learn the first alone.
Shapes: D training rows, K classes. docs/adjust.md has the figures and the limits.
"""

import math
import zlib

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data import Batch, InputError, Pairs, Tokens
from ..irm import Model
from ..output.messages import note
from ..run import Run
from ..shortcuts import named
from ..train import Loss, naive, train

_WORD_RATE = 0.25  # the least share of rows to get a word: a rare one would go unnoticed


def adjust(run: Run) -> Model:
    o, pairs, names = run.options, run.splits["train"], shortcuts_of(run)
    note(f"Removing {', '.join(names)}.")
    naive(run)  # to be judged against

    # A word can be set, which needs no exception to its rule among the training rows.
    for name in filter(named.word_of, names):
        pairs = randomised(name, pairs, o.strength, o.seed)
    inputs = run.tokens | {"train": Tokens(pairs, run.tokenizer, o.max_length)}

    # The others can only be seen, so we take from each row what they say: log P(Y | c).
    bias = torch.zeros(len(pairs), len(run.classes))
    if seen := [name for name in names if not named.word_of(name)]:
        bias = o.strength * named.propensity(seen, pairs, run.labels, len(run.classes))
    present = run.labels.bincount(minlength=len(run.classes)) > 0  # an absent class must stay so
    bias = torch.where(present, bias, bias[:, present].mean(1, keepdim=True))

    # With few steps, part of that goes by drawing rare rows (and short ones, which cost less).
    # The offset is what c still says about the label among the rows that are drawn.
    wanted = (-bias).softmax(1) / (crowding(seen, pairs) * inputs["train"].lengths)[:, None]
    visits = capped(wanted, run.labels, run.steps * o.batch_size, o.epochs)
    rows = draw(run, visits, run.steps * o.batch_size)
    loss = offset_loss((bias + visits.log()).to(run.device))
    return train(run, "adjust", run.new_model(), loss, inputs=inputs, rows=rows, epochs=1)


def offset_loss(offset: Tensor) -> Loss:
    """The loss of the logits plus each row's offset (D, K). What that explains is not learnt."""

    def loss(model: Model, batch: Batch) -> Tensor:
        return F.cross_entropy(model(batch.inputs) + offset[batch.rows], batch.labels)

    return loss


def randomised(name: str, pairs: Pairs, strength: float, seed: int) -> Pairs:
    """do(word): a coin says which rows have it. Below full strength, some are left as they were."""
    generator = torch.Generator().manual_seed(seed + zlib.crc32(name.encode()))
    had, (coin, chosen) = named.strata(name, pairs), torch.rand(2, len(pairs), generator=generator)
    present = torch.where(chosen < strength, coin < had.float().mean().clamp(min=_WORD_RATE), had)
    return named.set_word(name, pairs, present.bool().tolist(), seed)


def crowding(names: list[str], pairs: Pairs) -> Tensor:
    """(D,): how many rows share each row's stratum. Dividing by it gives each the same time."""
    rows = torch.ones(len(pairs))
    for name in set(names) & set(named.STRATA):
        stratum = named.strata(name, pairs)
        rows *= stratum.bincount()[stratum] / len(pairs)
    return rows


def capped(wanted: Tensor, labels: Tensor, total: int, most: float) -> Tensor:
    """How often to visit each row, by the label that it might have had (D, K).

    In proportion to `wanted` and `total` in all, but none more than `most` times, or it would be
    learnt by heart. With enough steps for every row, that is plain training.
    """
    most, own = max(most, total / len(labels)), wanted.gather(1, labels[:, None])
    low, high = 0.0, 80.0
    for _ in range(40):  # bisect on the logarithm of the factor
        middle = (low + high) / 2
        enough = (own * math.exp(middle - 20)).clamp(max=most).sum() >= total
        low, high = (low, middle) if enough else (middle, high)
    return (wanted * math.exp(high - 20)).clamp(min=1e-20, max=most)


def shortcuts_of(run: Run) -> list[str]:
    """The names in --shortcut, with the audit's findings in place of auto."""
    pairs, names = run.splits["train"], dict.fromkeys(run.options.shortcut)
    if "auto" in names:
        votes = {
            name: named.propensity([name], pairs, run.labels, len(run.classes))
            for name in named.OF_PAIRS
        }
        names |= {name: None for name in votes if named.is_found(votes[name], run.labels)}
        del names["auto"]
    if not names:
        raise InputError(
            f"None of {', '.join(named.OF_PAIRS)} says enough about these labels to be removed. "
            "Name a word or a group with --shortcut: python -m bai_min.audit lists them."
        )
    return list(names)


def check_shortcuts(run: Run) -> None:
    for name in run.options.shortcut:
        if name != "auto":
            named.check_shortcut(name, run.splits["train"])
        elif run.splits["train"].text_b is None:
            raise InputError(
                'In single texts no count can tell a shortcut such as "bird" from a true cue such '
                'as "awful", so --shortcut auto cannot choose. See python -m bai_min.audit, then '
                "give --shortcut word:WORD, or --group COLUMN --shortcut group."
            )
    if "auto" in run.options.shortcut or not run.options.shortcut:
        shortcuts_of(run)


def draw(run: Run, weights: Tensor, count: int) -> Tensor:
    """Training rows in a random order, each about as often as weights (D, K) says of its label."""
    generator = torch.Generator().manual_seed(run.options.seed)
    order = torch.randperm(len(weights), generator=generator)
    ends = weights[order, run.labels[order]].double().cumsum(0)
    rows = order[torch.searchsorted(ends, (torch.arange(count).double() + 0.5) * ends[-1] / count)]
    return rows[torch.randperm(count, generator=generator)]
