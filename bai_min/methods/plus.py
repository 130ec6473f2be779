"""bai-plus: the environments are a barely trained model's answers, and Eq. 2 becomes an offset.

Shapes: D training rows, K classes. `cell` (D,) numbers each row's environment.
docs/bai-plus.md has the reasons and the limits.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data import Batch, label_ids
from ..irm import Model
from ..output.messages import note
from ..run import Run
from ..shortcuts.environment_report import summary
from ..stratify import partition
from ..train import cross_entropy, naive, train
from .adjust import draw, offset_loss

_MOST_SHORTCUTS = 3
_SAMPLE = 256  # rows that are enough to judge a model's answers


def bai_plus(run: Run) -> Model:
    """Find the shortcuts one by one, then train a model that has nothing to gain from them."""
    if run.options.dynamic:
        return dynamic(run)
    found = peel(run)
    for depth, cells in reversed(list(enumerate(found, start=1))):
        model = adjusted(run, f"adjusted-{depth}", cells["train"])
        logits = run.logits[f"adjusted-{depth}"]["dev"]
        if evidence(logits, label_ids(run.splits["dev"], run.classes), cells["dev"]) > 2:
            membership = partition(cells["train"])
            run.partitions[membership.shape[1]] = membership
            note(summary(run.splits["train"], membership.argmax(1), run.reference, run.labels))
            return model
        note(f"Nothing is left to learn without shortcut {depth}: it may be the task itself.")
    if not found:
        note(
            "The probe saw no shortcut, but sees only sharp ones: python -m bai_min.audit has more."
        )
    note("Nothing is removed, so this is naive training.")
    return naive(run)


def peel(run: Run) -> list[dict[str, Tensor]]:
    """Each split's cells by the first shortcut, by the first two, and so on while there are any."""
    o, found = run.options, []
    cells = {
        split: torch.zeros(len(pairs), dtype=torch.long) for split, pairs in run.splits.items()
    }
    for depth in range(1, _MOST_SHORTCUTS + 1):
        # In these rows the shortcuts so far are useless, so a probe learns the next easiest thing.
        rows = balanced_rows(run, cells["train"], _SAMPLE + o.probe_steps * o.batch_size)
        name, probe = f"probe-{depth}", run.new_model()
        train(run, name, probe, cross_entropy, rows=rows[_SAMPLE:], epochs=1, scored=False)
        if not takes_a_shortcut(run, probe, rows[:_SAMPLE]):
            break
        answers = {split: run.outputs(name, probe, split).argmax(1) for split in cells}
        cells = {split: len(run.classes) * cells[split] + answers[split] for split in cells}
        found.append(cells)
    return found


def adjusted(run: Run, name: str, cell: Tensor) -> Model:
    """Train a fresh model to which the cells say nothing of the label."""
    # Half is undone by drawing rare rows more often, which spends the steps where there is most
    # to learn. The other half is added to the logits, which repeats no row.
    o, half = run.options, offsets(cell, run.labels, len(run.classes)) / 2
    rows = draw(run, (-half).exp(), o.steps * o.batch_size if o.steps else o.epochs * len(cell))
    loss = offset_loss(half.to(run.device))
    return train(run, name, run.new_model(), loss, rows=rows, epochs=1, membership=partition(cell))


def dynamic(run: Run) -> Model:
    """One run, in which the model is its own probe until it has taken a shortcut."""
    o, model, classes = run.options, run.new_model(), len(run.classes)
    offset = torch.zeros(len(run.labels), classes, device=run.device)
    model.register_buffer("offset", offset)  # so that a checkpoint holds it
    judged = balanced_rows(run, torch.zeros_like(run.labels), _SAMPLE)
    # A long run warms up slowly, so look at ever longer intervals. Late, it has learnt too much.
    looks = {round(o.probe_steps / 2 * 1.25**i) for i in range(40)}

    def loss(model: Model, batch: Batch) -> Tensor:
        looking = batch.step in looks and batch.progress < 1 / 3 and not offset.any()
        if looking and takes_a_shortcut(run, model, judged):
            answers = run.outputs(f"dynamic-{batch.step}", model)
            offset.copy_(offsets(answers.argmax(1), run.labels, classes))
        torch.clear_autocast_cache()  # of weights that the look cast without gradients
        return F.cross_entropy(model(batch.inputs) + offset[batch.rows], batch.labels)

    train(run, "dynamic", model, loss)
    if not offset.any():
        note("The first third of the steps showed no sharp shortcut, so this is naive training.")
    return model


def label_shares(cell: Tensor, labels: Tensor, classes: int) -> Tensor:
    """P(y | c) for each row's cell c, (D, K). A cell counts one more row, shaped like P(y)."""
    members, hot = partition(cell), F.one_hot(labels, classes).float()
    counts = members.T @ hot + (hot.sum(0) + 1) / (len(hot) + classes)
    return members @ (counts / counts.sum(1, keepdim=True))


def offsets(cell: Tensor, labels: Tensor, classes: int) -> Tensor:
    """log P(y | c) − log P(y), (D, K): all that a row's cell says about its label."""
    prior = label_shares(torch.zeros_like(cell), labels, classes)
    return (label_shares(cell, labels, classes) / prior).log()


def balanced_rows(run: Run, cell: Tensor, count: int) -> Tensor:
    """Training rows in which every label is as likely as any other, within each cell."""
    return draw(run, 1 / label_shares(cell, run.labels, len(run.classes)), count)


def takes_a_shortcut(run: Run, model: Model, rows: Tensor) -> bool:
    """Whether the model answers by one discrete feature, and on balanced rows well above chance."""
    logits = run.predict(model, rows)
    accuracy = float((logits.argmax(1) == run.labels[rows]).float().mean())
    return sharpness(logits) >= run.options.sharpness and accuracy > 1 / len(run.classes) + 0.1


def sharpness(logits: Tensor) -> float:
    """The share of the logits' variance that their argmax explains: 1 if they take K values."""
    logits = logits - logits.mean(1, keepdim=True)
    total = (logits - logits.mean(0)).square().sum()
    return float(
        (total - _within(logits, logits.argmax(1)).square().sum()) / total.clamp(min=1e-12)
    )


def evidence(logits: Tensor, labels: Tensor, cell: Tensor) -> float:
    """A z-score: how surely the logits know more about the labels than the cells do."""
    hot = F.one_hot(labels, logits.shape[1]).float()
    agreement = (_within(logits, cell) * _within(hot, cell)).sum(1)
    return float(agreement.sum() / agreement.norm().clamp(min=1e-12))


def _within(values: Tensor, cell: Tensor) -> Tensor:
    """Each row of values (D, K), less the mean of its cell."""
    members = partition(cell)
    return values - members @ (members.T @ values / members.sum(0)[:, None])
