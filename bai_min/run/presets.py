"""What each --preset means. docs/equations.md gives the reasons for the values."""

from typing import Any

from ..train import Hyperparameters
from .encoders import model_of, open_model

REPAIR_STEPS = 100

# A public model with six layers, which was trained on all of MNLI.
LAPTOP_MODEL = "cross-encoder/nli-MiniLM2-L6-H768"
LAPTOP_TIME = "a quarter of an hour"  # on two recent cores
# The shallow reference is cheap, so it looks through more rows than training will visit. Longer
# texts get fewer. The model has MNLI's lower layers already, so there it trains only the top two.
_LAPTOP_SIZES = {
    "mnli": dict(max_train=18_000, short_rows=26, steps=300, frozen_layers=4),
    "fever": dict(max_train=8000, steps=125),
    "qqp": dict(max_train=16_000, steps=250),
    None: dict(max_train=4800, steps=150),  # a user's own files
}

# At λ = 100, a narrow encoder's heads drift apart, and their mean is the naive head again.
_FOR_NARROW_ENCODERS = dict(penalty=(1000.0, 0.1), coarse_lr=1e-2, tries=5)

# The settings in the authors' code, which are for BERT-base.
_BASE_WIDTH = 768
_AUTHORS = {
    "mnli": dict(fine_penalty=1e4, lr=5e-5, steps=36_816, stratify_steps=3000),
    "fever": dict(fine_penalty=1e5, lr=2e-5, steps=22_773, stratify_steps=1000),
    "qqp": dict(fine_penalty=1e3, lr=2e-5, steps=34_113, stratify_steps=1000),
}


def preset(given: dict[str, Any]) -> dict[str, Any]:
    """The values that lie between the defaults and the options that were `given`."""
    name = given.get("preset", "paper")
    task = given.get("task", None if given.get("train") else "toy")
    values: dict[str, Any] = {"task": task, "model": Hyperparameters.model}
    if task is None:  # without a strong shortcut BAI unlearns the task, so it must be asked for
        values.update(method="adjust" if "shortcut" in given else "naive")
    if task == "mnli":
        values.update(lr=5e-5)

    model = model_of(given["repair"]) if given.get("repair") else given.get("model")
    if model == "toy" or (task == "toy" and model is None):
        values.update(model="toy", epochs=5, lr=1e-2)
        if name != "released":
            values.update(_FOR_NARROW_ENCODERS)
    elif name == "small":
        values.update(model="google/bert_uncased_L-2_H-128_A-2", epochs=2, lr=3e-4)
        values.update(_FOR_NARROW_ENCODERS)
    elif name == "laptop":
        values.update(_laptop(task, model))

    if given.get("repair"):
        values.update(_repair(model_of(given["repair"]), values.get("steps")))
    if name == "released":
        values.update(released(task, model or values["model"], given))

    # What the user gives for the stages holds in the coarse rounds too.
    if "epochs" in given:
        values.update(steps=None)
    if "epochs" in given or given.get("steps"):
        values.update(coarse_steps=None)
    if "lr" in given:
        values.update(coarse_lr=None)
    return values


def _laptop(task: str | None, model: str | None) -> dict[str, Any]:
    values: dict[str, Any] = dict(model=LAPTOP_MODEL, max_eval=2000, lr=5e-5, frozen_layers=0)
    values.update(_LAPTOP_SIZES.get(task, _LAPTOP_SIZES[None]))
    # A coarse round would double the time, and gained nothing. If one is asked for, its λ must be
    # very strong: after a short fine round, the head of the errors can outweigh all the others.
    values.update(reference="shallow", stratify_steps=600, tries=3, envs=(5,), penalty=(100.0, 1e3))
    if model is not None:  # it may have fewer layers, and they have more to learn
        values.update(frozen_layers=0)
    elif task == "mnli":  # it knows this task already, so it keeps its head
        values.update(repair=LAPTOP_MODEL, max_length=512)
    return values


def _repair(model: str, steps: int | None) -> dict[str, Any]:
    """Going on from a trained classifier. A narrower one needs a higher learning rate."""
    files = open_model(model)
    lr = _rounded(2e-5 * (_BASE_WIDTH / files.width) ** 1.5, digits=1)
    return dict(model=model, lr=lr, steps=steps or REPAIR_STEPS, max_length=files.reads)


def released(task: str | None, model: str, given: dict[str, Any]) -> dict[str, Any]:
    """The authors' code: its numbers at their size, and what has their effect in a smaller run."""
    is_cut = any(given.get(name) for name in ("max_train", "short_rows", "steps"))
    is_full = task in _AUTHORS and model == Hyperparameters.model and not is_cut
    is_full = is_full and given.get("epochs", Hyperparameters.epochs) >= Hyperparameters.epochs
    authors = _AUTHORS.get(task or "", _AUTHORS["mnli"])
    relative_width = 1.0
    if model not in (Hyperparameters.model, LAPTOP_MODEL):
        relative_width = open_model(model).width / _BASE_WIDTH
    fine_penalty = _rounded(authors["fine_penalty"] * relative_width**2)
    coarse_penalty = _rounded(100 * relative_width**2)
    return dict(
        envs=(5, 2, 2, 2) if task == "mnli" else (5, 2),
        penalty=(fine_penalty, coarse_penalty),
        # A head can move a logit by lr × steps × width, and that stays the same.
        coarse_steps=round(authors["steps"] * relative_width),
        coarse_lr=_rounded(authors["lr"] / relative_width**2),
        # Their steps would leave the hardest environment of a sample only a handful of rows.
        stratify_steps=authors["stratify_steps"] if is_full else 300,
        reference="naive",
        loss="released",
        membership="drawn",
        head_init="random" if is_full else "mean",  # random ones need 20,000 steps to agree
    )


def _rounded(value: float, digits: int = 3) -> float:
    return float(f"{value:.{digits}g}")
