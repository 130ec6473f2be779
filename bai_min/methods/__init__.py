"""Every method by name, and what each of them needs."""

from collections.abc import Callable
from pkgutil import resolve_name

from ..data import InputError
from ..irm import Model
from ..output.messages import warn
from ..run import Run
from ..run.devices import processes
from ..run.options import Options
from ..run.presets import EDITION
from ..train import bai, naive
from . import adjust, baselines
from .plus import bai_plus

METHODS: dict[str, Callable[[Run], Model]] = {
    "bai": bai,
    "naive": naive,
    "adjust": adjust.adjust,
    "bai-plus": bai_plus,
    "reweight": baselines.reweight,
    "poe": baselines.poe,
    "learned-mixin": baselines.learned_mixin,
    "conf-reg": baselines.conf_reg,
    "forgettable": baselines.forgettable,
    "self-debias": baselines.self_debias,
    "eiil": baselines.eiil,
    "jtt": baselines.jtt,
    "group-dro": baselines.group_dro,
    "naive-heads": baselines.naive_heads,
}
WITH_BIAS = ("reweight", "poe", "learned-mixin", "conf-reg")
# Their losses are not sums over rows, or they keep a state that one process must see whole.
_WHOLE_BATCHES = ("forgettable", "eiil", "group-dro")
# Rough costs in naive runs, for the estimate of the time. The others cost a little over one.
_PASSES = {"naive": 1.0, "bai": 2.3, "conf-reg": 2.4, "eiil": 2.2, "group-dro": 2.2, "jtt": 1.7}
_PASSES |= {"bai-plus": 1.5, "adjust": 2.0}
# They watch a model learn from nothing, or give it new heads.
_NO_REPAIR = ("bai-plus", "forgettable", "naive-heads")


def passes(method: str) -> float:
    return _PASSES.get(method, 1.3)


def edition_of(o: Options) -> int:
    """The edition in which this method last changed. Results from before it are another's."""
    known_bias = o.method in WITH_BIAS and o.bias == "known"
    changed = o.method in ("bai", "group-dro") or known_bias or o.method not in METHODS
    return EDITION if changed else 1


def apply(run: Run) -> Model:
    """Train the run's method. A repair first scores the model as it was given."""
    if run.options.repair:
        naive(run)
    return method_named(run.options.method)(run)


def method_named(name: str) -> Callable[[Run], Model]:
    """One of METHODS, or for "module.function" the user's own."""
    if name in METHODS:
        return METHODS[name]
    reason = f"Expected one of {', '.join(METHODS)}, or your own module.function."
    if "." in name:
        try:
            if callable(method := resolve_name(name)):
                return method
        except (ImportError, AttributeError, ValueError) as error:
            reason = f"{error}. Run the command in the folder that has your module."
    raise InputError(f"--method cannot be {name!r}. {reason}")


def check_name(method: str) -> None:
    method_named(method)


def check_method(run: Run) -> None:
    """Refuse, before any training, a method that cannot work on this run."""
    o = run.options
    check_name(o.method)
    if o.method in _WHOLE_BATCHES and o.accumulate * processes() > 1:
        raise InputError(
            f"--method {o.method} needs whole batches. Run it in one process without "
            "--accumulate, if need be with a smaller --batch-size."
        )
    if o.dynamic and o.method != "bai-plus":
        raise InputError("--dynamic is a variant of bai-plus. Add --method bai-plus.")
    if o.method == "adjust":
        adjust.check_shortcuts(run)
    elif o.shortcut != ("auto",) or o.strength != 1:
        raise InputError("--shortcut and --strength are for adjust. Add --method adjust.")
    if o.repair and o.method in _NO_REPAIR:
        raise InputError(f"--method {o.method} needs a fresh model. Leave out --repair.")
    if o.repair and o.method in WITH_BIAS and (o.bias == "unknown" or o.task == "fever"):
        raise InputError(
            f"With --repair, {o.method} cannot train a weak model of its bias. "
            "Use --method adjust, or for lexical overlap --bias known."
        )
    if o.partitions and o.method not in ("bai", "naive"):
        raise InputError(f"--method {o.method} takes no partitions. Leave out --partitions.")
    if o.method in WITH_BIAS and o.bias == "known":
        if run.splits["train"].text_b is None:
            raise InputError("Single texts have no known bias such as overlap. Use --bias unknown.")
        if o.plant or o.train:
            warn(
                f"{o.method}'s known bias is lexical overlap (on FEVER, the claim alone), which "
                "may not be this data's shortcut. --bias unknown assumes none."
            )
