"""bai-plus: find the shortcuts that a model learns first, and make them useless.

A probe is a model that has been trained for only a few steps. If it already sorts the rows into
sharply separate answers, it has found a shortcut. Its answers then split the rows into cells, which
take the place of BAI's environments. The final model is trained so that a row's cell says nothing
about its label, which is the adjustment of Eq. 2.

Shapes: D training rows, K classes. `cell` (D,) has the number of each row's cell.
docs/bai-plus.md has the reasons and the limits.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data import Batch, draw, label_ids
from ..evaluate import predict
from ..irm import Model
from ..output.messages import note
from ..run import Run
from ..stratify import partition
from ..train import cross_entropy, naive, train
from .adjust import of_own_label, offset_loss

_MOST_SHORTCUTS = 3
_SAMPLE = 256  # rows that are enough to judge a model's answers
_LEAST_EVIDENCE = 2  # a z-score, which chance exceeds about once in 40 times


def bai_plus(run: Run) -> Model:
    """Find the shortcuts one by one, then train a model that has nothing to gain from them."""
    if run.options.dynamic:
        return dynamic(run)
    found = peel(run)
    dev_labels = label_ids(run.splits["dev"], run.classes)

    # Remove them all. If the model then learns nothing, the last was the task: try one fewer.
    for depth in range(len(found), 0, -1):
        cells = found[depth - 1]
        name = f"adjusted-{depth}"
        model = adjusted(run, name, cells["train"])
        if evidence(run.logits[name]["dev"], dev_labels, cells["dev"]) > _LEAST_EVIDENCE:
            membership = partition(cells["train"])
            run.partitions[membership.shape[1]] = membership
            return model
        note(f"Nothing is left to learn without shortcut {depth}: it may be the task itself.")

    if not found:
        note("The probe saw no shortcut, but sees only sharp ones. The audit finds more.")
    note("Nothing is removed, so this is naive training.")
    return naive(run)


def peel(run: Run) -> list[dict[str, Tensor]]:
    """Each split's cells by the first shortcut, by the first two, and so on while there are any."""
    probe_rows = run.options.probe_steps * run.options.batch_size
    num_classes = len(run.classes)
    cells = {
        split: torch.zeros(len(pairs), dtype=torch.long) for split, pairs in run.splits.items()
    }
    found = []
    for depth in range(1, _MOST_SHORTCUTS + 1):
        # In these rows the shortcuts so far are useless, so a probe learns the next easiest thing.
        rows = balanced_rows(run, cells["train"], _SAMPLE + probe_rows)
        judged_rows, training_rows = rows[:_SAMPLE], rows[_SAMPLE:]
        name = f"probe-{depth}"
        probe = run.new_model()
        train(run, name, probe, cross_entropy, rows=training_rows, epochs=1, scored=False)
        if not takes_a_shortcut(run, probe, judged_rows):
            break
        # Divide each cell into K, by the probe's answer.
        answers = {split: run.outputs(name, probe, split).argmax(dim=1) for split in cells}
        cells = {split: num_classes * cells[split] + answers[split] for split in cells}
        found.append(cells)
    return found


def adjusted(run: Run, name: str, cell: Tensor) -> Model:
    """Train a fresh model to which the cells say nothing of the label."""
    options = run.options
    num_rows = options.steps * options.batch_size if options.steps else options.epochs * len(cell)
    half_offset = offsets(cell, run.labels, len(run.classes)) / 2
    # Half of what the cells say is undone by drawing rare rows more often. That spends the steps
    # where there is most to learn.
    rows = draw(of_own_label((-half_offset).exp(), run.labels), num_rows, options.seed)
    # The other half is added to the logits, so that no row must be repeated too often.
    loss = offset_loss(half_offset.to(run.device))
    return train(run, name, run.new_model(), loss, rows=rows, epochs=1, membership=partition(cell))


def dynamic(run: Run) -> Model:
    """One run, in which the model is its own probe until it has taken a shortcut.

    The offset is zero until then. From then on, it holds what the model's answers said at the time.
    """
    num_classes = len(run.classes)
    model = run.new_model()
    offset = torch.zeros(len(run.labels), num_classes, device=run.device)
    model.register_buffer("offset", offset)  # so that a checkpoint holds it
    one_cell = torch.zeros_like(run.labels)
    judged_rows = balanced_rows(run, one_cell, _SAMPLE)
    # A long run warms up slowly, so we look at the model at ever longer intervals.
    steps_to_look = {round(run.options.probe_steps / 2 * 1.25**i) for i in range(40)}

    def loss(model: Model, batch: Batch) -> Tensor:
        early = batch.progress < 1 / 3  # later, the model has learnt more than the shortcut
        looking = batch.step in steps_to_look and early and not offset.any()
        if looking and takes_a_shortcut(run, model, judged_rows):
            answers = run.outputs(f"dynamic-{batch.step}", model).argmax(dim=1)
            offset.copy_(offsets(answers, run.labels, num_classes))
        # A look leaves half-precision copies of the weights in this cache, and they have no
        # gradient. The step must not use them.
        torch.clear_autocast_cache()
        return F.cross_entropy(model(batch.inputs) + offset[batch.rows], batch.labels)

    train(run, "dynamic", model, loss)
    if not offset.any():
        note("The first third of the steps showed no sharp shortcut, so this is naive training.")
    return model


def label_shares(cell: Tensor, labels: Tensor, classes: int) -> Tensor:
    """P(y | c) for each row's cell c, (D, K).

    Each cell counts one extra row, which is divided among the labels as P(y) is. So no share is 0.
    """
    members = partition(cell)  # (D, cells)
    one_hot = F.one_hot(labels, classes).float()
    extra_row = (one_hot.sum(dim=0) + 1) / (len(labels) + classes)
    counts = members.T @ one_hot + extra_row  # (cells, K)
    shares = counts / counts.sum(dim=1, keepdim=True)
    return members @ shares


def offsets(cell: Tensor, labels: Tensor, classes: int) -> Tensor:
    """log P(y | c) − log P(y), (D, K): all that a row's cell says about its label."""
    one_cell = torch.zeros_like(cell)
    prior = label_shares(one_cell, labels, classes)  # P(y)
    return (label_shares(cell, labels, classes) / prior).log()


def balanced_rows(run: Run, cell: Tensor, count: int) -> Tensor:
    """Training rows in which every label is as likely as any other, within each cell."""
    shares = of_own_label(label_shares(cell, run.labels, len(run.classes)), run.labels)
    return draw(1 / shares, count, run.options.seed)


def takes_a_shortcut(run: Run, model: Model, rows: Tensor) -> bool:
    """Whether the model answers by one discrete feature, and on balanced rows well above chance."""
    with run.autocast():
        logits = predict(model, run.tokens["train"], rows)
    accuracy = float((logits.argmax(dim=1) == run.labels[rows]).float().mean())
    chance = 1 / len(run.classes)
    return sharpness(logits) >= run.options.sharpness and accuracy > chance + 0.1


def sharpness(logits: Tensor) -> float:
    """The share of the logits' variance that their argmax explains.

    It is 1 if all rows with the same answer have the same logits, as when a model reads one word.
    """
    logits = logits - logits.mean(dim=1, keepdim=True)  # a shift of all classes changes no answer
    total = (logits - logits.mean(dim=0)).square().sum()
    unexplained = _within(logits, logits.argmax(dim=1)).square().sum()
    return float((total - unexplained) / total.clamp(min=1e-12))


def evidence(logits: Tensor, labels: Tensor, cell: Tensor) -> float:
    """A z-score: how surely the logits know more about the labels than the cells do.

    If they know no more, then within a cell they do not go with the label. Each row's agreement is
    then noise around 0, and their sum over its standard deviation is standard normal.
    """
    one_hot = F.one_hot(labels, logits.shape[1]).float()
    agreement = (_within(logits, cell) * _within(one_hot, cell)).sum(dim=1)
    return float(agreement.sum() / agreement.norm().clamp(min=1e-12))


def _within(values: Tensor, cell: Tensor) -> Tensor:
    """Each row of values (D, K), less the mean of its cell."""
    members = partition(cell)  # (D, cells)
    cell_means = members.T @ values / members.sum(dim=0)[:, None]
    return values - members @ cell_means
