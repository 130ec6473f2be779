"""What each --preset means. docs/equations.md gives the reasons for the values."""

from dataclasses import asdict
from typing import Any

from ..train import Hyperparameters
from . import _editions
from .encoders import width_of

EDITION = _editions._NEWEST

# A public model with six layers, which was trained on all of MNLI.
_LAPTOP_MODEL = "cross-encoder/nli-MiniLM2-L6-H768"
# As much as two cores can do in half an hour. Longer texts get fewer rows.
_LAPTOP_SIZES = {
    "mnli": dict(max_train=6400, steps=200, lr=2e-5),
    "fever": dict(max_train=4000, steps=125, lr=5e-5),
    "qqp": dict(max_train=8000, steps=250, lr=5e-5),
    None: dict(max_train=4800, steps=150, lr=5e-5),  # a user's own files
}

# λ in the fine round, and in the coarse one. With two classes, the head of the reference model's
# errors learns the opposite of that model. After a short fine round it can outweigh the other
# heads, and reverse the answers. A very strong coarse λ prevents that.
_LAPTOP_PENALTY = (100.0, 1000.0)

# At λ = 100, a narrow encoder's heads drift apart, and their mean is the naive head again.
_FOR_NARROW_ENCODERS = dict(penalty=(1000.0, 0.1), coarse_lr=1e-2, tries=5)

# The settings in the authors' code, which are for BERT-base.
_BASE_WIDTH = 768
_AUTHORS = {
    "mnli": dict(fine_penalty=1e4, lr=5e-5, steps=36_816, stratify_steps=3000),
    "fever": dict(fine_penalty=1e5, lr=2e-5, steps=22_773, stratify_steps=1000),
    "qqp": dict(fine_penalty=1e3, lr=2e-5, steps=34_113, stratify_steps=1000),
}


def preset(o: Any) -> dict[str, Any]:
    """A value for each of the Options `o` that may have been left out."""
    old_values = _editions._old_preset(o)
    if old_values is not None:
        return old_values

    values = asdict(Hyperparameters())  # the paper's
    values.update(select="last")
    if o.task == "mnli":
        values.update(lr=5e-5)

    if o.model == "toy" or (o.task == "toy" and o.model is None):
        values.update(model="toy", epochs=5, lr=1e-2)
        if o.preset != "released":
            values.update(_FOR_NARROW_ENCODERS)
    elif o.preset == "small":
        values.update(model="google/bert_uncased_L-2_H-128_A-2", epochs=2, lr=3e-4)
        values.update(_FOR_NARROW_ENCODERS)
    elif o.preset == "laptop":
        values.update(_laptop(o))

    if o.preset == "released":
        values.update(_released(o.task, o.model or values["model"]))

    # What the user gives for the stages holds in the coarse rounds too.
    if o.epochs is not None or o.steps is not None:
        values.update(coarse_steps=None)
    if o.lr is not None:
        values.update(coarse_lr=None)
    return values


def _laptop(options: Any) -> dict[str, Any]:
    values: dict[str, Any] = dict(model=_LAPTOP_MODEL, max_eval=2000, tries=5)
    values.update(_LAPTOP_SIZES.get(options.task, _LAPTOP_SIZES[None]))
    if options.epochs is not None:
        values.update(steps=None)
    if options.task != "mnli":
        values.update(penalty=_LAPTOP_PENALTY)
    if options.task == "mnli" and options.model is None:
        values.update(repair=_LAPTOP_MODEL)  # it knows this task already, so it keeps its head
    return values


def _released(task: str | None, model: str) -> dict[str, Any]:
    """The authors' code: its numbers with BERT-base, and what has their effect at other widths."""
    authors = _AUTHORS.get(task or "", _AUTHORS["mnli"])
    relative_width = 1.0
    if model != Hyperparameters.model:
        relative_width = width_of(model) / _BASE_WIDTH
    fine_penalty = _rounded(authors["fine_penalty"] * relative_width**2)
    coarse_penalty = _rounded(100 * relative_width**2)
    return dict(
        envs=(5, 2, 2, 2) if task == "mnli" else (5, 2),
        penalty=(fine_penalty, coarse_penalty),
        # A head can move a logit by lr × steps × width, and that stays the same.
        coarse_steps=round(authors["steps"] * relative_width),
        coarse_lr=_rounded(authors["lr"] / relative_width**2),
        stratify_steps=authors["stratify_steps"],
        loss="released",
        membership="drawn",
        head_init="random",
    )


def _rounded(value: float) -> float:
    """To three significant digits."""
    return float(f"{value:.3g}")
