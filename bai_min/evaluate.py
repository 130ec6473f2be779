"""From a model to its logits, and from those to scores that are hard to fool.

Accuracy alone can mislead. A model that merely says "no" more often gains on any test set whose
answer is mostly "no", although it has learnt nothing. Two things here guard against that. `score`
also reports each class's accuracy, and how well the model ranks the rows (`auc`). And
`matching_offsets` shifts an ordinary model's logits until it says "no" just as often. A new method
has gained something only if it beats that "moved threshold".

Shapes: D rows in a split, K classes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .data import Features, InputError, Pairs, Tokens, progress, to_device


@torch.no_grad()
def predict(
    model: nn.Module,
    inputs: Tokens | Features,
    rows: Tensor | None = None,
    batch_size: int = 64,
    title: str = "scoring",
) -> Tensor:
    """The model's outputs for `rows` (by default all), in that order, without dropout."""
    if rows is None:
        rows = torch.arange(len(inputs.lengths))
    device = next(model.parameters()).device
    by_length = inputs.lengths[rows].argsort(stable=True)  # so that little of a batch is padding

    was_training = model.training
    model.eval()
    outputs = torch.empty(0)
    for places in progress(by_length.split(batch_size), title):
        batch_outputs = model(to_device(inputs[rows[places]], device))
        if len(outputs) == 0:  # the first batch shows how wide they are
            outputs = torch.empty(len(rows), *batch_outputs.shape[1:])
        outputs[places] = batch_outputs.float().cpu()
    model.train(was_training)
    return outputs


def answers(logits: Tensor, classes: Sequence[str], labels: Iterable[str]) -> list[str]:
    """Each row's predicted class by name, in the terms of a split that has these labels.

    A split may merge classes. A model may know entailment, neutral and contradiction, while the
    test set HANS has only entailment and "non-entailment". The argmax comes first and the merge
    second, so probabilities of 0.4, 0.3 and 0.3 mean entailment.

    A split can have one merged label. It is spelled "non-X", and means every class but X.
    """
    names = list(classes)
    for merged_label in set(labels) - set(classes):
        kept_class = merged_label.removeprefix("non-")
        if kept_class not in classes:
            raise InputError(
                f"The label {merged_label!r} is none of the classes {', '.join(classes)}."
            )
        names = [name if name == kept_class else merged_label for name in classes]
    return [names[k] for k in logits.argmax(dim=1).tolist()]


def auc(scores: Tensor, positive: Tensor) -> float:
    """The chance that a positive row outscores a negative one, with ties counting half.

    This is the AUC, the "area under the curve". No threshold can change it.
    scores is (D,), and positive is (D,) of booleans.
    """
    positives = scores[positive]
    negatives = scores[~positive].sort().values
    # For each positive row, count the negative rows below it: without its ties, and with them.
    below = torch.searchsorted(negatives, positives)
    below_or_tied = torch.searchsorted(negatives, positives, right=True)
    wins = int((below + below_or_tied).sum()) / 2
    pairs = len(positives) * len(negatives)
    return wins / pairs if pairs else torch.nan  # with one class, there is nothing to rank


def accuracy_by(groups: Iterable[Any], correct: Iterable[bool]) -> dict[Any, float]:
    """Each group's share of correct rows, for the groups that occur."""
    outcomes = defaultdict(list)
    for group, is_correct in zip(groups, correct, strict=True):
        outcomes[group].append(is_correct)
    return {group: sum(outcomes[group]) / len(outcomes[group]) for group in sorted(outcomes)}


def score(logits: Tensor, classes: Sequence[str], pairs: Pairs) -> dict[str, Any]:
    """Accuracy on one split, and what it takes to judge it. `classes` names the logits' columns."""
    labels = pairs.labels
    label_counts = Counter(labels)
    predictions = answers(logits, classes, label_counts)
    correct = [prediction == label for prediction, label in zip(predictions, labels, strict=True)]
    per_class = accuracy_by(labels, correct)

    scores: dict[str, Any] = {
        "rows": len(labels),
        "accuracy": sum(correct) / len(labels),
        "majority": max(label_counts.values()) / len(labels),  # the best constant answer's accuracy
        "per_class": per_class,
        "macro_f1": _macro_f1(predictions, labels),
    }
    if len(label_counts) == 2:
        scores["auc"] = _auc_of_two_labels(logits, classes, labels)
    return scores | _scores_by_extra_columns(pairs, correct)


def _macro_f1(predictions: list[str], labels: list[str]) -> float:
    """The mean over the classes of F1 = 2 · hits / (rows of the class + predictions of it)."""
    hits = Counter(label for label, said in zip(labels, predictions, strict=True) if said == label)
    mentions = Counter(labels) + Counter(predictions)
    return sum(2 * hits[name] / mentions[name] for name in mentions) / len(mentions)


def _auc_of_two_labels(logits: Tensor, classes: Sequence[str], labels: list[str]) -> float:
    """The AUC of a split that has two labels. The model may have more classes than that."""
    positive, negative = dict.fromkeys(labels)  # the two labels
    if positive not in classes:  # either can be the positive one, if the model has a logit for it
        positive, negative = negative, positive
    if negative in classes:
        rival_logit = logits[:, classes.index(negative)]
    else:  # a merged label, such as "non-entailment": rank by the positive class's log-probability
        rival_logit = logits.logsumexp(dim=1)
    margin = logits[:, classes.index(positive)] - rival_logit
    return auc(margin, torch.tensor([label == positive for label in labels]))


def _scores_by_extra_columns(pairs: Pairs, correct: list[bool]) -> dict[str, Any]:
    """Accuracy within each kind of row, for those of the optional columns that the split has.

    "worst_group" is the lowest accuracy of any label within any group. It exposes a shortcut that
    the mean hides: calling every text in one dialect toxic scores 0 on its harmless texts.
    data.py's `Pairs` says what the columns hold.
    """
    scores: dict[str, Any] = {}
    if "heuristic" in pairs.extra:
        scores["by_heuristic"] = _accuracy_table(pairs, "heuristic", correct)
    if "subcase" in pairs.extra:
        scores["by_subcase"] = accuracy_by(pairs.extra["subcase"], correct)

    if "group" in pairs.extra:
        table = _accuracy_table(pairs, "group", correct)
        sizes = Counter(zip(pairs.extra["group"], pairs.labels, strict=True))
        scores["by_group"] = {group: {} for group in table}
        for group, by_label in table.items():
            for label, accuracy in by_label.items():
                cell = {"accuracy": accuracy, "rows": sizes[group, label]}
                scores["by_group"][group][label] = cell
        scores["worst_group"] = _lowest(table)
    elif "shortcut" in pairs.extra:  # rows that a known shortcut gives one label are a group
        scores["worst_group"] = _lowest(_accuracy_table(pairs, "shortcut", correct))
    return scores


def _accuracy_table(pairs: Pairs, column: str, correct: list[bool]) -> dict[str, dict[str, float]]:
    """{a value of the column: {label: the accuracy on the rows that have both}}"""
    cells = zip(pairs.extra[column], pairs.labels, strict=True)
    table: dict[str, dict[str, float]] = defaultdict(dict)
    for (value, label), accuracy in accuracy_by(cells, correct).items():
        table[value][label] = accuracy
    return dict(table)


def _lowest(table: dict[str, dict[str, float]]) -> float:
    return min(min(by_label.values()) for by_label in table.values())


def matching_offsets(naive_dev: Tensor, method_dev: Tensor) -> Tensor:
    """The moved-threshold control: offsets (K,) to add to the naive model's logits.

    The arguments are logits (D, K) on the same dev rows: of the plainly trained, "naive" model,
    and of a method that claims to be better. With the offsets, the naive model predicts each class
    as often as the method does. It has learnt nothing new, so a real gain must beat it.
    """
    num_rows, num_classes = naive_dev.shape
    wanted = _prediction_counts(method_dev)
    offsets = torch.zeros(num_classes)
    # One class's offset changes the others' counts, so we go round until all match. With hundreds
    # of classes a round is slow, and we settle for fewer rounds and a rough match.
    work_of_a_round = num_rows * num_classes**2
    work_allowed = 10**9
    rounds = min(100, 1 + work_allowed // work_of_a_round)
    for _ in range(rounds):
        if _prediction_counts(naive_dev + offsets) == wanted:
            break
        for k in range(num_classes):
            offsets[k] = _offset_that_wins(naive_dev, offsets, k, wanted[k])
    return offsets


def _prediction_counts(logits: Tensor) -> list[int]:
    return logits.argmax(dim=1).bincount(minlength=logits.shape[1]).tolist()


def _offset_that_wins(logits: Tensor, offsets: Tensor, k: int, count: int) -> Tensor:
    """The offset with which class k wins `count` rows, while the other offsets stay as they are."""
    rivals = logits + offsets
    rivals[:, k] = -torch.inf
    needed = rivals.amax(dim=1) - logits[:, k]  # class k wins a row once its offset exceeds this
    needed = needed.sort().values
    # An offset between edges[i] and edges[i + 1] wins i rows. The two ends allow for none and all.
    edges = torch.cat([needed[:1] - 1, needed, needed[-1:] + 1])
    return (edges[count] + edges[count + 1]) / 2


if __name__ == "__main__" and __package__ == "bai_min":  # a copy of the five files has no commands
    from .commands import main

    main("evaluate")
