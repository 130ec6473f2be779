"""What each --preset means, for any encoder. docs/equations.md gives the reasons."""

from dataclasses import asdict
from typing import Any

from ..train import Hyperparameters
from .encoders import width_of

EDITION = 2  # of the defaults and the rivals. Raise it with any change that moves their results.
_BASE_WIDTH = 768
# The authors' fine λ, learning rate, steps in a round, and steps of Eq. 5.
_AUTHORS = {
    "mnli": (1e4, 5e-5, 36_816, 3000),
    "fever": (1e5, 2e-5, 22_773, 1000),
    "qqp": (1e3, 2e-5, 34_113, 1000),
}


def preset(o: Any) -> dict[str, Any]:
    """A value for each of the Options `o` that may have been left out."""
    values = asdict(Hyperparameters()) | {"select": "last"}
    if o.task == "mnli":
        values.update(lr=5e-5)
    if o.preset == "small":
        values.update(model="google/bert_uncased_L-2_H-128_A-2", epochs=2, lr=3e-4)
        # At 100, a narrow encoder's heads drift apart and their mean is the naive head again.
        values.update(penalty=(1000.0, 0.1), coarse_lr=1e-2, tries=5)
    if o.model == "toy" or (o.task == "toy" and o.model is None):
        values.update(model="toy", epochs=5, lr=1e-2)
        if o.preset != "released" and o.edition != 1:
            values.update(penalty=(1000.0, 0.1), coarse_lr=1e-2, tries=5)
    if o.preset == "released":
        values.update(_released(o, o.model or values["model"]))
    elif o.edition == 1:
        values.update(penalty=values["penalty"][:1])

    # What is given for the stages holds in the coarse rounds too.
    if o.edition == 1 or o.epochs is not None or o.steps is not None:
        values.update(coarse_steps=None)
    if o.edition == 1 or o.lr is not None:
        values.update(coarse_lr=None)
    return values


def _released(o: Any, model: str) -> dict[str, Any]:
    """The authors' code: its numbers with BERT-base, and what has their effect at other widths."""
    penalty, lr, steps, stratify_steps = _AUTHORS.get(o.task, _AUTHORS["mnli"])
    narrow = 1.0
    if o.edition == 1:
        stratify_steps = 3000
    elif model != Hyperparameters.model:
        narrow = width_of(model) / _BASE_WIDTH
    return dict(
        envs=(5, 2, 2, 2) if o.task == "mnli" else (5, 2),
        penalty=(_rounded(penalty * narrow**2), _rounded(100 * narrow**2)),
        # A head can move a logit by lr × steps × width, and that stays the same.
        coarse_steps=round(steps * narrow),
        coarse_lr=_rounded(lr / narrow**2),
        stratify_steps=stratify_steps,
        loss="released",
        membership="drawn",
        head_init="random",
    )


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
