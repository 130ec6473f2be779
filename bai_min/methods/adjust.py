"""Train a model that does not use a shortcut which the user has named.

Say that the task is to tell whether two questions are duplicates. In the training data, a shortcut
s such as "they share most of their words" (high overlap) goes with the label Y. We want to train as
if s and Y were independent. There are two ways.

A. Weigh the rows, for overlap, length, group, text-a and text-b.
   Say that 90% of the rows with high overlap are duplicates. We add log 0.9 and log 0.1 to their
   two logits in training, as an "offset". A model that outputs zeros now gives them 90%, so it
   gains nothing from reading the overlap. Its gradient is 0.1 on each duplicate and 0.9 on each
   exception: the exceptions weigh nine times as much. In predicting, the offset is left out.

B. Make the rows, for word:, words: and order. These are the "interventions".
   If no row is an exception, there is nothing to weigh. But we can set the text ourselves. For
   word:bird, a coin decides which rows have the word, and then it says nothing of the label.
   Setting a thing from outside is written do(word). _made_rows.py goes further, and adds new rows
   to each step.

Both aim at the paper's Eq. 2, in which each s counts as it does overall, whatever the text X is:

    P(Y | do(X)) = Σ_s P(Y | X, s) P(s)

Shapes: D training rows, K classes. docs/adjust.md has the figures and the limits.
"""

import math
import random
import zlib
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data import Batch, InputError, Pairs, Tokens, draw
from ..irm import Model
from ..output.messages import flag, note
from ..run import Run
from ..shortcuts import named
from ..shortcuts.interventions import intervention_named, is_intervention, pairs_of, texts_of
from ..shortcuts.order import Order
from ..shortcuts.terms import Terms, terms_of
from ..train import Loss, naive, train
from ._made_rows import pool_of, with_made_rows
from .removal_checks import failure_rate, ranking

_WORD_RATE = 0.25  # the least share of rows to get a word: a rare one would go unnoticed


def adjust(run: Run) -> Model:
    """Train a model that has no use for the shortcuts in --shortcut, and check that it has none."""
    names = shortcuts_of(run)
    note(f"Removing {', '.join(names)}.")
    train_rows = run.splits["train"]
    interventions = {
        name: intervention_named(name, train_rows, run.classes)
        for name in names
        if is_intervention(name)
    }

    model = naive(run)  # to be judged against
    before = {name: failure_rate(run, change, model) for name, change in interventions.items()}
    del model  # it would fill memory while the next one trains

    model = _train_without(run, names)
    for name, change in interventions.items():
        after = failure_rate(run, change, model)
        run.checks.setdefault("removed", {})[name] = {"before": before[name], "after": after}
        ranked = ranking(run, change)
        if ranked:
            run.checks.setdefault("ranking", {})[name] = ranked
    return model


def _train_without(run: Run, names: list[str]) -> Model:
    options = run.options
    to_weigh = [name for name in names if not is_intervention(name)]

    # 1. Set each word and each term at random, so that it says nothing of the label.
    pairs = _with_random_words(run, names)
    tokens = Tokens(pairs, run.tokenizer, options.max_length)

    # 2. Estimate what the other shortcuts say about each row's label: log P(Y | s).
    bias = _log_propensity(run, to_weigh, pairs)

    # 3. Choose the rows to train on. A short run should see the exceptions more often.
    visits = _visits(run, bias, crowding(to_weigh, pairs), tokens.lengths)
    rows = draw(of_own_label(visits, run.labels), run.steps * options.batch_size, options.seed)

    # 4. The offset is what s says about the label among the rows that were drawn, where the odds
    # are P(y | s) · visits(y). If they were 9 : 1, and each exception is drawn three times, they
    # are now 9 : 3. That is why `visits` has a column for every label, and not just the row's own.
    offset = bias + visits.log()
    loss = offset_loss(offset.to(run.device))

    # 5. Add the rows that the data lacks: one context with several terms, or in several orders.
    for name in names:
        if name == "order" or name.startswith("words:"):
            intervention = intervention_named(name, pairs, run.classes)
            loss = with_made_rows(loss, run, intervention, pairs)

    inputs = run.tokens | {"train": tokens}
    return train(run, "adjust", run.new_model(), loss, inputs=inputs, rows=rows, epochs=1)


# Setting words at random


def _with_random_words(run: Run, names: list[str]) -> Pairs:
    """The training rows after do(word) and do(term). They keep their labels."""
    options = run.options
    pairs = run.splits["train"]
    for name in names:
        if named.word_of(name):
            pairs = randomised(name, pairs, options.strength, options.seed)
        elif name.startswith("words:"):
            terms = Terms(terms_of(name))
            pairs = _with_random_terms(terms, pairs, options.strength, options.seed)
    return pairs


def randomised(name: str, pairs: Pairs, strength: float, seed: int) -> Pairs:
    """do(word): a coin says which rows have it. Below full strength, some are left as they were."""
    had_word = named.strata(name, pairs).bool()
    rate = had_word.float().mean().clamp(min=_WORD_RATE)
    generator = torch.Generator().manual_seed(seed + zlib.crc32(name.encode()))
    word_coin, strength_coin = torch.rand(2, len(pairs), generator=generator)
    gets_word = torch.where(strength_coin < strength, word_coin < rate, had_word)
    return named.set_word(name, pairs, gets_word.tolist(), seed)


def _with_random_terms(terms: Terms, pairs: Pairs, strength: float, seed: int) -> Pairs:
    """do(term): where a row has one, it gets any. Below full strength, some keep their own."""
    rng = random.Random(seed)
    rows = []
    for i in range(len(pairs)):
        texts = texts_of(pairs, i)
        rows.append(terms.shuffled(texts, rng) if rng.random() < strength else texts)
    changed = pairs_of(rows, pairs.labels)
    return replace(pairs, text_a=changed.text_a, text_b=changed.text_b)


# Weighing the rows


def offset_loss(offset: Tensor) -> Loss:
    """The loss of the logits plus each row's offset (D, K). What that explains is not learnt."""

    def loss(model: Model, batch: Batch) -> Tensor:
        return F.cross_entropy(model(batch.inputs) + offset[batch.rows], batch.labels)

    return loss


def _log_propensity(run: Run, names: list[str], pairs: Pairs) -> Tensor:
    """(D, K): --strength times log P(Y | s), where s is all of these shortcuts."""
    num_classes = len(run.classes)
    if not names:
        return torch.zeros(len(pairs), num_classes)
    bias = run.options.strength * named.propensity(names, pairs, run.labels, num_classes)
    # If the offset ruled out a class that has no rows, the model would not learn to do so itself.
    has_rows = run.labels.bincount(minlength=num_classes) > 0
    neutral = bias[:, has_rows].mean(dim=1, keepdim=True)
    return torch.where(has_rows, bias, neutral)


def _visits(run: Run, bias: Tensor, crowded: Tensor, lengths: Tensor) -> Tensor:
    """(D, K): visits[i, y] is how often we train on a row like row i, if its label is y.

    A short run cannot visit every row, so it should spend its steps where they teach most.
    """
    surprise = (-bias).softmax(dim=1)  # high for a label that the shortcut does not expect
    cost = crowded * lengths  # a row of a large stratum is one of many, and a long row is slow
    total = run.steps * run.options.batch_size
    return capped(surprise / cost[:, None], run.labels, total, most=run.options.epochs)


def crowding(names: list[str], pairs: Pairs) -> Tensor:
    """(D,): the share of the rows that are in each row's stratum, multiplied over the shortcuts."""
    share = torch.ones(len(pairs))
    for name in named.STRATA:
        if name in names:
            stratum = named.strata(name, pairs)
            share *= stratum.bincount()[stratum] / len(pairs)
    return share


def of_own_label(values: Tensor, labels: Tensor) -> Tensor:
    """From a value for each row and label (D, K), each row's for the label that it has (D,)."""
    return values.gather(1, labels[:, None])[:, 0]


def capped(wanted: Tensor, labels: Tensor, total: int, most: float) -> Tensor:
    """`wanted` (D, K) times a factor, so that the rows get `total` visits under their own labels.

    No row gets more than `most`, or it would be learnt by heart. With enough steps, every row
    reaches that limit, and this is plain training.
    """
    most = max(most, total / len(labels))
    wanted_of_own_label = of_own_label(wanted, labels)
    low, high = -20.0, 60.0  # bounds on the logarithm of the factor
    for _ in range(40):  # bisection
        middle = (low + high) / 2
        visits = (wanted_of_own_label * math.exp(middle)).clamp(max=most)
        if visits.sum() >= total:
            high = middle
        else:
            low = middle
    return (wanted * math.exp(high)).clamp(min=1e-20, max=most)


# The names in --shortcut


def shortcuts_of(run: Run) -> list[str]:
    """The names in --shortcut, with the audit's findings in place of auto."""
    names = [name for name in run.options.shortcut if name != "auto"]
    if "auto" in run.options.shortcut:
        for name in named.OF_PAIRS:
            log_p = named.propensity([name], run.splits["train"], run.labels, len(run.classes))
            if named.is_found(log_p, run.labels):
                names.append(name)
    if not names:
        raise InputError(
            f"None of {', '.join(named.OF_PAIRS)} says enough about these labels to be removed. "
            f"The audit lists the words that do. Name one, as in {flag('shortcut', 'word-b:not')}."
        )
    return list(dict.fromkeys(names))


def check_shortcuts(run: Run) -> None:
    """Refuse, before any training, a shortcut that cannot be removed from these rows."""
    names = run.options.shortcut
    pairs = run.splits["train"]
    if "auto" in names and pairs.text_b is None:
        raise InputError(
            'In single texts no count can tell a shortcut such as "bird" from a true cue such '
            'as "awful", so you must name it. The audit lists the words. Then give, say, '
            f"{flag('shortcut', 'word:bird')} or {flag('shortcut', 'words:India,Iraq')}."
        )
    for name in names:
        if name != "auto":
            named.check_shortcut(name, pairs)
    if "order" in names:
        _check_order(run)
    if "auto" in names or not names:
        shortcuts_of(run)  # refuses if it finds none


def _check_order(run: Run) -> None:
    pairs = _with_random_words(run, list(run.options.shortcut))
    order = Order(pairs, run.classes)
    if len(pool_of(order, pairs)) == 0:
        raise InputError(
            f"The shortcut order needs rows with the label {order.label!r} whose texts share two "
            f"uncommon words that are not adjacent. {pairs.source} has none. Give more rows."
        )
    note(f"order: exchanging two words in one text takes away the label {order.label!r}.")
