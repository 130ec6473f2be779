"""Every method by name, and what each of them needs."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name

from ..data import InputError
from ..irm import Model
from ..output.messages import warn
from ..run import Run
from ..run._editions import _last_changed
from ..run.devices import processes
from ..run.options import Options
from ..train import bai, naive
from . import adjust, baselines
from .plus import bai_plus


@dataclass(frozen=True)
class _Method:
    """A method, and all that the rest of the package must know of it."""

    function: Callable[[Run], Model]
    cost: float = 1.3  # roughly, in naive runs, for the estimate of the time
    # It learns from a second model, which takes the shortcut: see --bias.
    has_bias_model: bool = False
    # Its loss is not a sum over rows, or it keeps a state that one process must see whole.
    needs_whole_batches: bool = False
    # It watches a model learn from nothing, or gives it new heads. So it cannot --repair.
    needs_fresh_model: bool = False


_BUILT_IN = {
    "bai": _Method(bai, cost=2.3),
    "naive": _Method(naive, cost=1.0),
    "adjust": _Method(adjust.adjust, cost=2.0),
    "bai-plus": _Method(bai_plus, cost=1.5, needs_fresh_model=True),
    "reweight": _Method(baselines.reweight, has_bias_model=True),
    "poe": _Method(baselines.poe, has_bias_model=True),
    "learned-mixin": _Method(baselines.learned_mixin, has_bias_model=True),
    "conf-reg": _Method(baselines.conf_reg, cost=2.4, has_bias_model=True),
    "forgettable": _Method(baselines.forgettable, needs_whole_batches=True, needs_fresh_model=True),
    "self-debias": _Method(baselines.self_debias),
    "eiil": _Method(baselines.eiil, cost=2.2, needs_whole_batches=True),
    "jtt": _Method(baselines.jtt, cost=1.7),
    "group-dro": _Method(baselines.group_dro, cost=2.2, needs_whole_batches=True),
    "naive-heads": _Method(baselines.naive_heads, needs_fresh_model=True),
}
METHODS: dict[str, Callable[[Run], Model]] = {
    name: method.function for name, method in _BUILT_IN.items()
}
WITH_BIAS = tuple(name for name, method in _BUILT_IN.items() if method.has_bias_model)


def _record_of(name: str) -> _Method:
    """A user's own method is taken to need nothing special."""
    return _BUILT_IN.get(name) or _Method(method_named(name))


def passes(method: str) -> float:
    """A method's rough cost, in naive runs."""
    return _BUILT_IN[method].cost if method in _BUILT_IN else _Method.cost


def edition_of(o: Options) -> int:
    """The edition in which this method last changed. Results from before it are another's."""
    known_bias = o.method in WITH_BIAS and o.bias == "known"
    return _last_changed(o, known_bias, users_own=o.method not in METHODS)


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
            method = resolve_name(name)
            if callable(method):
                return method
        except (ImportError, AttributeError, ValueError) as error:
            reason = f"{error}. Run the command in the folder that has your module."
    raise InputError(f"--method cannot be {name!r}. {reason}")


def check_name(method: str) -> None:
    method_named(method)


def check_method(run: Run) -> None:
    """Refuse, before any training, a method that cannot work on this run."""
    options = run.options
    name = options.method
    method = _record_of(name)

    if options.dynamic and name != "bai-plus":
        raise InputError("--dynamic is a variant of bai-plus. Add --method bai-plus.")
    if name == "adjust":
        adjust.check_shortcuts(run)
    elif options.shortcut != ("auto",) or options.strength != 1:
        raise InputError("--shortcut and --strength are for adjust. Add --method adjust.")
    if options.partitions and name not in ("bai", "naive"):
        raise InputError(f"--method {name} takes no partitions. Leave out --partitions.")

    if method.needs_whole_batches and options.accumulate * processes() > 1:
        raise InputError(
            f"--method {name} needs whole batches. Run it in one process without "
            "--accumulate, if need be with a smaller --batch-size."
        )
    if method.needs_fresh_model and options.repair:
        remedy = "Leave out --repair."
        if options.preset == "laptop" and options.task == "mnli":
            remedy = "On MNLI, the laptop preset is a --repair. Give a --model to start afresh."
        raise InputError(f"--method {name} needs a fresh model. {remedy}")
    if method.has_bias_model:
        _check_bias_model(run)


def _check_bias_model(run: Run) -> None:
    options = run.options
    trains_an_encoder = options.bias == "unknown" or options.task == "fever"
    if options.repair and trains_an_encoder:
        raise InputError(
            f"With --repair, {options.method} cannot train a weak model of its bias. "
            "Use --method adjust, or for lexical overlap --bias known."
        )
    if options.bias == "known" and run.splits["train"].text_b is None:
        raise InputError("Single texts have no known bias such as overlap. Use --bias unknown.")
    if options.bias == "known" and (options.plant or options.train):
        warn(
            f"{options.method}'s known bias is lexical overlap (on FEVER, the claim alone), which "
            "may not be this data's shortcut. --bias unknown assumes none."
        )
