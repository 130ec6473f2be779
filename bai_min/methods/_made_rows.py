"""Training on rows that an intervention makes, beside the real ones.

No weighting can teach a model about Iraq if no row mentions it. So at each step we take a few
training rows, write each in four versions (shortcuts/interventions.py), and add a loss on those.
For words:India,Iraq,Peru,Chad, one row and a model's two logits might give:

    "filmed in India"   -2   2
    "filmed in Iraq"     2  -2        The loss is the distance of these logits from their
    "filmed in Peru"    -1   1        mean, which is (0, 0). No label is needed.
    "filmed in Chad"     1  -1

For `order`, the versions have labels (see shortcuts/order.py), and the loss is the cross-entropy.

Shapes: V versions of a row, K classes.
"""

import random

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data import Batch, Pairs, Tokens, to_device
from ..irm import Model
from ..run import Run
from ..shortcuts.interventions import Intervention, pairs_of, texts_of
from ..train import Loss

_VERSIONS = 4  # at most, of each row
_POOL = 30_000  # training rows are enough to choose from
_BLOCK = 100  # rows of similar length. A step takes its rows from one block, and so pads little.
# The rule behind `order` mislabels some rows, so they count for less than the real ones.
_ORDER_WEIGHT = 0.25


def _pairing_loss(logits: Tensor) -> Tensor:
    """The versions of a row should get the same logits (V, K). This needs no label."""
    # Squared for a small distance, so that it lets the real rows lead once the terms are alike.
    return F.smooth_l1_loss(logits, logits.mean(dim=0).expand_as(logits))


def _order_loss(logits: Tensor, k: int) -> Tensor:
    """Of the logits (4, K), the first and last version have class k, and the others any other."""
    log_p = logits.log_softmax(dim=1)
    log_same = log_p[:, k]
    is_other = torch.arange(logits.shape[1], device=logits.device) != k
    log_other = log_p[:, is_other].logsumexp(dim=1)  # log(1 − p)
    return -(log_same[0] + log_other[1] + log_other[2] + log_same[3]) / 4


def with_made_rows(real_loss: Loss, run: Run, intervention: Intervention, pairs: Pairs) -> Loss:
    """`real_loss`, plus --strength times the loss on as many made rows as there are real ones."""
    options = run.options
    blocks = _blocks(intervention, pool_of(intervention, pairs))

    def versions_for(step: int, host: int) -> list[list[str]]:
        # Nothing but these numbers decides, so a resumed run makes the same rows.
        step_rng = random.Random(f"{options.seed} {step}")
        host_rng = random.Random(f"{options.seed} {step} {host}")
        (block,) = step_rng.choices(blocks, weights=[len(block) for block in blocks])
        return intervention.versions(host_rng.choice(block), host_rng)

    def loss_of_one_row(logits: Tensor) -> Tensor:
        if intervention.label is None:
            return _pairing_loss(logits)
        return _ORDER_WEIGHT * _order_loss(logits, run.classes.index(intervention.label))

    def loss(model: Model, batch: Batch) -> Tensor:
        total = real_loss(model, batch)
        hosts, weight = _hosts(batch)
        made = [versions_for(batch.step, host) for host in hosts]
        for logits in _logits_of_versions(run, model, made):
            total = total + options.strength * weight * loss_of_one_row(logits)
        return total

    return loss


def pool_of(intervention: Intervention, pairs: Pairs) -> Pairs:
    """The training rows that the made ones come from."""
    if len(pairs) > _POOL:
        pairs = pairs.take(random.Random(0).sample(range(len(pairs)), _POOL))
    return pairs.take(intervention.usable(pairs))


def _blocks(intervention: Intervention, pool: Pairs) -> list[list[list[str]]]:
    """The texts of the pool's rows, in blocks whose versions are about equally long."""
    rng = random.Random(0)

    def length(texts: list[str]) -> int:
        first_version = intervention.versions(texts, rng)[0]
        return len("".join(first_version))

    rows = sorted((texts_of(pool, i) for i in range(len(pool))), key=length)
    return [rows[start : start + _BLOCK] for start in range(0, len(rows), _BLOCK)]


def _hosts(batch: Batch) -> tuple[list[int], float]:
    """The real rows of this batch that bring made ones along, and the weight of each one's loss.

    The first quarter of a step's rows are hosts. When --accumulate or several processes split the
    step, the made rows go where their host goes, so the gradient is that of the whole step.
    """
    whole = batch.whole.tolist()
    first_quarter = set(whole[: max(len(whole) // _VERSIONS, 1)])
    hosts_in_step = sum(row in first_quarter for row in whole)  # a row may be drawn twice
    hosts = [row for row in batch.rows.tolist() if row in first_quarter]
    # The loop weighs a part by its share of the step's rows, which this undoes.
    share_of_step = len(batch.rows) / len(whole)
    return hosts, 1 / (hosts_in_step * share_of_step)


def _logits_of_versions(run: Run, model: Model, made: list[list[list[str]]]) -> list[Tensor]:
    """For each chosen row, the logits (V, K) of its versions."""
    if not made:
        return []
    rows = [texts for versions in made for texts in versions]
    tokens = Tokens(pairs_of(rows, [""] * len(rows)), run.tokenizer, run.options.max_length)
    model.eval()  # dropout would make the versions differ, however well the model did
    logits = model(to_device(tokens[torch.arange(len(rows))], run.device))
    model.train()
    return list(logits.split([len(versions) for versions in made]))
