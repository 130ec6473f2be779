"""From a model to logits, from logits to scores, and the control for a moved threshold."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from .data import Features, InputError, Pairs, Tokens, to_device


@torch.no_grad()
def predict(
    model: nn.Module,
    inputs: Tokens | Features,
    rows: Tensor | None = None,
    batch_size: int = 64,
    mixed: bool = False,
) -> Tensor:
    """The model's outputs for `rows` (by default all), in that order, without dropout.

    `mixed` computes them in bfloat16.
    """
    device, was_training = next(model.parameters()).device, model.training
    rows = torch.arange(len(inputs.lengths)) if rows is None else rows
    by_length = inputs.lengths[rows].argsort(stable=True)  # so that little is padding
    model.eval()
    with torch.autocast(device.type, torch.bfloat16) if mixed else nullcontext():
        outputs = [model(to_device(inputs[b], device)) for b in rows[by_length].split(batch_size)]
    model.train(was_training)
    return torch.cat(outputs).float().cpu()[by_length.argsort()]


def answers(logits: Tensor, classes: Sequence[str], labels: Iterable[str]) -> list[str]:
    """The predicted names, in the terms of a split with these labels.

    Where a split merges classes, as HANS does with "non-entailment", the argmax comes first and
    the merge second: probabilities of 0.4, 0.3 and 0.3 mean entailment.
    """
    names = list(classes)
    for merged in set(labels) - set(classes):
        kept = merged.removeprefix("non-")
        if kept not in classes:
            raise InputError(f"The label {merged!r} is none of the classes {', '.join(classes)}.")
        names = [name if name == kept else merged for name in classes]
    return [names[k] for k in logits.argmax(1).tolist()]


def auc(scores: Tensor, positive: Tensor) -> float:
    """The chance that a positive row outscores a negative one, with ties counting half.

    scores is (D,), and positive is (D,) of booleans. No threshold can change it.
    """
    negatives = scores[~positive].sort().values
    below = torch.searchsorted(negatives, scores[positive])
    not_above = torch.searchsorted(negatives, scores[positive], right=True)
    return int((below + not_above).sum()) / (2 * len(below) * len(negatives))


def accuracy_by(groups: Iterable[Any], correct: Iterable[bool]) -> dict[Any, float]:
    """Each group's share of correct rows, for the groups that occur."""
    members = defaultdict(list)
    for group, right in zip(groups, correct, strict=True):
        members[group].append(right)
    return {group: sum(members[group]) / len(members[group]) for group in sorted(members)}


def score(logits: Tensor, classes: Sequence[str], pairs: Pairs) -> dict[str, Any]:
    """Accuracy on one split, and what it takes to judge it. `classes` names the logits' columns."""
    gold, counts = pairs.labels, Counter(pairs.labels)
    said = answers(logits, classes, counts)
    correct = [a == b for a, b in zip(said, gold, strict=True)]
    scores: dict[str, Any] = {
        "rows": len(gold),
        "accuracy": sum(correct) / len(gold),
        "majority": max(counts.values()) / len(gold),
        "per_class": accuracy_by(gold, correct),
    }
    times_said = Counter(said)  # F1 = 2 · hits / (rows of the class + answers of the class)
    f1 = [2 * scores["per_class"][k] * n / (n + times_said[k]) for k, n in sorted(counts.items())]
    scores["macro_f1"] = sum(f1) / len(f1)
    if len(counts) == 2:
        one, other = sorted(counts, key=lambda name: name not in classes)
        own = logits[:, classes.index(one)]
        rival = logits[:, classes.index(other)] if other in classes else logits.logsumexp(1)
        scores["auc"] = auc(own - rival, torch.tensor([name == one for name in gold]))

    def within(column: str) -> dict[str, dict[str, float]]:
        """{the column's value: {label: accuracy}}"""
        table: dict[str, dict[str, float]] = defaultdict(dict)
        cells = zip(pairs.extra[column], gold, strict=True)
        for (value, label), accuracy in accuracy_by(cells, correct).items():
            table[value][label] = accuracy
        return dict(table)

    if "heuristic" in pairs.extra:  # as HANS is reported
        scores["by_heuristic"] = within("heuristic")
    if "subcase" in pairs.extra:
        scores["by_subcase"] = accuracy_by(pairs.extra["subcase"], correct)
    if "group" in pairs.extra:
        rows = Counter(zip(pairs.extra["group"], gold, strict=True))
        scores["by_group"] = {
            group: {k: {"accuracy": v, "rows": rows[group, k]} for k, v in by_label.items()}
            for group, by_label in within("group").items()
        }
    for column in ("shortcut", "group"):  # the second wins, if there are both
        if column in pairs.extra:
            scores["worst_group"] = min(min(cells.values()) for cells in within(column).values())
    return scores


def matching_offsets(naive_dev: Tensor, method_dev: Tensor) -> Tensor:
    """The moved-threshold control: offsets (K,) to add to the naive model's logits.

    With them it predicts each class on dev as often as the method does. What the method gains
    over that control is more than a changed taste for some class.
    """
    rows, classes = naive_dev.shape
    wanted = method_dev.argmax(1).bincount(minlength=classes).tolist()
    offsets = torch.zeros(classes)
    for _ in range(min(100, 1 + 10**9 // (rows * classes**2))):  # rough, with hundreds of classes
        if (naive_dev + offsets).argmax(1).bincount(minlength=classes).tolist() == wanted:
            break
        for k in range(classes):
            rivals = (naive_dev + offsets).index_fill(1, torch.tensor(k), -torch.inf).amax(1)
            needed = (rivals - naive_dev[:, k]).sort().values  # the offset that wins each row
            edges = torch.cat([needed[:1] - 1, needed, needed[-1:] + 1])
            offsets[k] = edges[wanted[k] : wanted[k] + 2].mean()
    return offsets


if __name__ == "__main__":  # python -m bai_min.evaluate. A copy of the five files needs none of it.
    from .commands import main

    main("evaluate")
