"""Did a removal work, and what did it cost? Both are measured on dev, which training never saw.

Shapes: R rows, K classes.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..evaluate import auc
from ..irm import Model
from ..run import Run
from ..run.classifier import Classifier, trained_on
from ..shortcuts.interventions import Intervention, run_trial, texts_of
from ..shortcuts.order import Order

_TRIAL_ROWS = 500  # enough to be sure that a failure rate has fallen from 8% to 2%
_RESAMPLES = 200
_MOST_ROWS = 5000  # to rank
_FEWEST_ROWS = 5  # with a class and without it, for its AUC to be worth a figure


def _held_out_rows(run: Run) -> list[int]:
    """The rows of dev that are no copy of a training row."""
    dev = run.splits["dev"]
    seen = trained_on(dev, run.splits["train"], run.options.repair)
    rows = [i for i in range(len(dev)) if not seen[i]]
    return rows or list(range(len(dev)))  # with none, the verdict says that it has no evidence


def failure_rate(run: Run, intervention: Intervention, model: Model) -> dict[str, Any]:
    """How often the model fails the trial of this intervention. Any model gets the same texts."""
    tested = Classifier(
        "the model", model, run.tokenizer, list(run.classes), run.options.max_length
    )
    rows = run.splits["dev"].take(_held_out_rows(run))
    return run_trial(intervention, rows, tested, run.options.seed, _TRIAL_ROWS).rate


def ranking(run: Run, intervention: Intervention) -> dict[str, Any] | None:
    """The AUC before and after, on the dev rows that have the word or a term. None if too few do.

    A model can treat all terms alike by no longer understanding any text that has one. The trial
    would call that a success, and accuracy on all of dev may hardly move.
    """
    if isinstance(intervention, Order):
        return None
    dev = run.splits["dev"]
    rows = [i for i in _held_out_rows(run) if intervention.found_in(texts_of(dev, i))]
    rows = rows[:_MOST_ROWS]
    before = run.logits["reference"]["dev"][rows]
    after = run.logits["adjust"]["dev"][rows]
    return _compare_rankings(before, after, dev.take(rows).labels, run.classes)


def _compare_rankings(
    before: Tensor, after: Tensor, labels: Sequence[str], classes: Sequence[str]
) -> dict[str, Any] | None:
    """Two models' AUC from their logits (R, K), and whether the second is worse beyond chance."""
    if not labels:
        return None
    is_class = torch.tensor([[label == name for name in classes] for label in labels])
    judged = (is_class.sum(dim=0) >= _FEWEST_ROWS) & ((~is_class).sum(dim=0) >= _FEWEST_ROWS)
    if not judged.any():
        return None
    is_class = is_class[:, judged]
    before = before.double().log_softmax(dim=1)[:, judged]
    after = after.double().log_softmax(dim=1)[:, judged]

    # The bootstrap: draw the rows again with replacement, and see whether the loss remains.
    generator = torch.Generator().manual_seed(0)
    changes = []
    for rows in torch.randint(len(labels), (_RESAMPLES, len(labels)), generator=generator):
        old = _mean_auc(before[rows], is_class[rows])
        new = _mean_auc(after[rows], is_class[rows])
        changes.append(new - old)
    return {
        "rows": len(labels),
        "before": _mean_auc(before, is_class),
        "after": _mean_auc(after, is_class),
        "worse": bool(torch.tensor(changes).nanquantile(0.975) < 0),
    }


def _mean_auc(scores: Tensor, is_class: Tensor) -> float:
    """The mean over the classes of the AUC of one against the rest. Both arguments are (R, K)."""
    aucs = [
        auc(class_scores, positive)
        for class_scores, positive in zip(scores.T.contiguous(), is_class.T, strict=True)
        if positive.any() and not positive.all()
    ]
    return sum(aucs) / len(aucs) if aucs else torch.nan
