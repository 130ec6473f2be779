"""Mistakes in a command that make a good model look bad.

A classifier's classes may have been named in the wrong order, or the two texts of a pair given in
the wrong order. We try the other orders on a small sample, and warn if one scores far higher.

Shapes: D rows, K classes.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from ..data import Pairs
from ..evaluate import answers
from ..output.messages import _with_values, quiet, warn
from ..output.tables import percent, printable
from ..reader.tasks import match_label
from .classifier import Classifier

_SAMPLE = 150  # rows, shared equally among the labels
_FAR_HIGHER = 0.15  # the least gain in accuracy that is worth a warning


@dataclass
class _Reading:
    """One way to read the model and the rows, and how well the model does with it."""

    classes: list[str]  # the names of the model's outputs
    exchanged: bool  # whether the second text comes first
    right: np.ndarray  # (D,) whether each row's answer is right
    accuracy: float  # the mean over the labels, so that a constant answer gets no more than chance


def _check_setup(model: Classifier, pairs: Pairs, may_merge: bool = False) -> None:
    """Warn if another order of the model's classes, or of the two texts, scores far higher.

    `may_merge` says that the command lets one label stand for several classes.
    """
    sample = _even_sample(pairs, model.classes)
    num_labels = len(set(sample.labels))
    if num_labels < 2 or len(sample) < 2 * num_labels:
        return
    with quiet():
        logits = model.logits(sample)
    given = _reading(logits, model.classes, sample, exchanged=False)

    best = given
    if given.accuracy <= 1 - _FAR_HIGHER:
        for other in _other_readings(model, sample, logits):
            if _is_far_higher(other, best, num_labels):
                best = other
    if best is not given:
        warn(printable(_explanation(model, given, best)))
    if may_merge and not best.exchanged:
        _check_merged_label(model, sample, logits)


def _other_readings(model: Classifier, sample: Pairs, logits: Tensor) -> list[_Reading]:
    """The likelier mistakes come first: a later one must do far better to be preferred."""
    reordered = _reading(logits, _best_order(logits, model, sample), sample, exchanged=False)
    if sample.text_b is None:
        return [reordered]
    with quiet():
        logits = model.logits(replace(sample, text_a=sample.text_b, text_b=sample.text_a))
    exchanged = _reading(logits, model.classes, sample, exchanged=True)
    both = _reading(logits, _best_order(logits, model, sample), sample, exchanged=True)
    return [exchanged, reordered, both]


def _even_sample(pairs: Pairs, classes: Sequence[str]) -> Pairs:
    """Up to as many rows of each label, with the labels spelled as the classes are."""
    known = [*classes, *(f"non-{name}" for name in classes)]
    rows_of = defaultdict(list)
    for row, label in enumerate(pairs.labels):
        rows_of[label].append(row)
    spelling = {label: match_label(label, known) for label in rows_of if label}

    per_label = max(_SAMPLE // max(len(spelling), 1), 3)
    generator = random.Random(0)
    chosen = []
    for label in spelling:
        if spelling[label]:
            chosen += generator.sample(rows_of[label], min(per_label, len(rows_of[label])))
    sample = pairs.take(sorted(chosen))
    return replace(sample, labels=[spelling[label] or label for label in sample.labels])


def _reading(logits: Tensor, classes: Sequence[str], sample: Pairs, exchanged: bool) -> _Reading:
    right = np.array(answers(logits, classes, sample.labels)) == np.array(sample.labels)
    accuracy = float(np.average(right, weights=_label_weights(sample)))
    return _Reading(list(classes), exchanged, right, accuracy)


def _label_weights(sample: Pairs) -> list[float]:
    """(D,): weights with which every label counts alike."""
    sizes = Counter(sample.labels)
    return [1 / sizes[label] for label in sample.labels]


def _best_order(logits: Tensor, model: Classifier, sample: Pairs) -> list[str]:
    """The names for the model's outputs that fit the labels best, chosen greedily."""
    classes = model.classes
    fit = 1e-9 * np.eye(len(classes))  # [output, name]. In a tie, an output keeps its name.
    outputs = logits.argmax(1).tolist()
    for output, label, weight in zip(outputs, sample.labels, _label_weights(sample), strict=True):
        if label in classes:
            fit[output, classes.index(label)] += weight
        else:  # a label such as "non-entailment" stands for all the other classes
            fit[output] += weight * (np.array(classes) != label.removeprefix("non-"))

    if not model._named_by_user:  # then no slip can concern a class that the rows lack
        for k, name in enumerate(classes):
            if name not in sample.labels:
                fit[k, k] = np.inf

    order = list(classes)
    for _ in classes:
        output, k = divmod(int(fit.argmax()), len(classes))
        order[output] = classes[k]
        fit[output, :] = -1  # both are taken
        fit[:, k] = -1
    return order


def _is_far_higher(other: _Reading, given: _Reading, num_labels: int) -> bool:
    """Whether `other` is well above chance, and beats `given` by much and by more than luck."""
    above_chance = other.accuracy >= max(1 / num_labels + 0.1, 0.5)
    gained = int((other.right & ~given.right).sum())
    lost = int((given.right & ~other.right).sum())
    beyond_luck = gained - lost > 2.5 * math.sqrt(gained + lost)
    # A file of a few rows can prove nothing, but a model that turns perfect is hint enough.
    nearly_perfect = other.accuracy >= 0.9 and other.accuracy - given.accuracy >= 0.3
    by_much = other.accuracy - given.accuracy >= _FAR_HIGHER
    return above_chance and by_much and (beyond_luck or nearly_perfect)


def _explanation(model: Classifier, given: _Reading, best: _Reading) -> str:
    changes = []
    remedies = []
    if best.exchanged:
        changes.append("the two texts exchanged")
        remedies.append(
            "A model of entailment wants the premise or the evidence first. Name the columns the "
            "other way round with --text-a and --text-b (these apply to files, not to a task)."
        )
    if best.classes != given.classes:
        changes.append("its classes in another order")
        remedies.append(
            f"Try {_with_values('--model-labels', best.classes)}. "
            "If the rows' labels are numbers, check "
            "the order of --labels first."
        )
    return (
        f"{model.name} scores {percent(given.accuracy)} on {len(given.right):,} sample rows (the "
        f"mean over their labels), but {percent(best.accuracy)} with {' and '.join(changes)}. "
        "Unless these rows were made to mislead it, the mistake is in the set-up. "
        + " ".join(remedies)
    )


def _check_merged_label(model: Classifier, sample: Pairs, logits: Tensor) -> None:
    """Warn if one of a file's two labels seems to include classes that the file lacks.

    The data set SciTail has only "entails" and "neutral", and its "neutral" includes contradiction.
    """
    labels = set(sample.labels)
    if len(labels) != 2 or not labels < set(model.classes):
        return
    predictions = answers(logits, model.classes, labels)
    outside = [row for row, answer in enumerate(predictions) if answer not in labels]
    if len(outside) < 0.02 * len(sample):
        return
    catch_all, _ = Counter(sample.labels[row] for row in outside).most_common(1)[0]
    lacking, _ = Counter(predictions[row] for row in outside).most_common(1)[0]
    (kept,) = labels - {catch_all}
    message = (
        f"{model.name} answers {len(outside):,} of {len(sample):,} sample rows with a class that "
        f"no row has, such as {lacking!r}, and those count as wrong. If {catch_all!r} here means "
        f"anything but {kept!r}, give {_with_values('--labels', [kept, f'non-{kept}'])}."
    )
    warn(printable(message))
