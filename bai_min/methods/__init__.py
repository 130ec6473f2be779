"""Every method by name, and what each of them needs."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from ..data import InputError, processes
from ..irm import Model
from ..output.messages import flag
from ..run import Run
from ..run.encoders import is_toy
from ..run.options import FILE_OPTIONS, Options
from ..run.own_code import PROGRAM, function_named
from ..run.stratifiers import STRATIFIERS
from ..train import bai, naive


def _on_first_use(module: str, function: str) -> Callable[[Any], Any]:
    """A function of a file in this folder, which is imported only if a run needs it."""
    return lambda run: getattr(import_module(f".{module}", __name__), function)(run)


# These learn from a second model, which takes the shortcut.
WITH_BIAS = ("reweight", "poe", "learned-mixin", "conf-reg")
_RIVALS = (*WITH_BIAS, "forgettable", "self-debias", "eiil", "jtt", "group-dro", "naive-heads")
METHODS: dict[str, Callable[[Any], Model]] = {
    "bai": bai,
    "naive": naive,
    "adjust": _on_first_use("adjust", "adjust"),
    "bai-plus": _on_first_use("plus", "bai_plus"),
    **{name: _on_first_use("baselines", name.replace("-", "_")) for name in _RIVALS},
}
_BUILT_IN = [*METHODS.values(), *STRATIFIERS.values()]  # a user may add to both
# Their loss is not a sum over rows, or they keep a state that one process must see whole.
_NEED_WHOLE_BATCHES = ("forgettable", "eiil", "group-dro")
# They watch a model learn from nothing, or give it new heads.
_NEED_A_FRESH_MODEL = ("bai-plus", "forgettable", "naive-heads")


def apply(run: Run) -> Model:
    """Train the run's method. A repair first scores the model as it was given."""
    if run.options.repair:
        naive(run)
    model = function_named(run.options.method, METHODS, "method")(run)
    if not isinstance(model, Model):
        raise InputError(
            f"The method {run.options.method} returned {type(model).__name__}, and not a Model. "
            "End it with: return train(run, name, run.new_model(), loss)"
        )
    return model


def own_modules(options: Options) -> list[str]:
    """Where the user wrote the run's method or its stratifier, if anywhere."""
    modules = []
    known: dict[str, Any] = {"method": METHODS, "stratifier": STRATIFIERS}
    for option, functions in known.items():
        name = getattr(options, option)
        if function_named(name, functions, option) not in _BUILT_IN:
            modules.append(PROGRAM if name in functions or name.startswith(PROGRAM) else name)
    return modules


def unused(options: Options, own_rows: bool = False) -> dict[str, str]:
    """{option: what it needs}, for the options that would have no effect on this run."""
    method = options.method
    needs: dict[str, str] = {}

    def need(names: str, is_met: Any, what: str) -> None:
        if not is_met:
            needs.update({name: needs.get(name, what) for name in names.split()})

    is_real_task = options.task not in (None, "toy")
    has_files = own_rows or options.task != "toy" or options.ood
    need(" ".join(set(FILE_OPTIONS) - {"group"}), has_files, flag("train", "FILE"))
    need("data_dir", is_real_task, flag("task", "mnli") + ", fever or qqp")
    need("toy_rates", options.task == "toy", "the toy")
    need("model_labels", options.repair, flag("repair", "MODEL"))
    need("frozen_layers reference_layer", not is_toy(options.model), "a model other than the toy's")
    is_for_the_toy = options.preset in ("paper", "released")
    need("preset", options.model != "toy" or is_for_the_toy, "a task or model other than the toy")
    search = "stratify_steps tries membership"
    need(f"stratifier reference_layer {search}", not options.partitions, f"no {flag('partitions')}")
    if METHODS.get(method) in _BUILT_IN:
        need("stratifier", method == "bai", flag("method", "bai"))
    if own_modules(options):  # a user's function may read any option
        return needs

    coarse = "coarse_steps coarse_lr"
    of_bai = f"reference reference_layer penalty partitions loss head_init {search} {coarse}"
    need(of_bai, method == "bai", flag("method", "bai"))
    need("envs", method in ("bai", "naive-heads"), flag("method", "bai"))
    need(coarse, len(options.envs) > 1, f"a coarse round, as in {flag('envs', 5, 2)}")
    adds_heads = len(options.envs) > 1 or not options.repair
    need("head_init", adds_heads, "a coarse round, since a repair starts from the model's own head")
    need("reference_layer", options.reference == "shallow", flag("reference", "shallow"))
    by_default = flag("stratifier", "auto")
    need("reference_layer", options.stratifier in ("auto", "by-class", "confidence"), by_default)
    need("stratify_steps tries", options.stratifier in ("auto", "by-class"), by_default)
    need("membership", options.stratifier == "auto", by_default)
    need("shortcut strength", method == "adjust", flag("method", "adjust"))
    need("bias", method in WITH_BIAS, flag("method", "poe") + " or one like it")
    need("probe_steps sharpness dynamic", method == "bai-plus", flag("method", "bai-plus"))
    trains = not options.repair or method != "naive"
    training = "epochs steps lr dropout select frozen_layers"
    need(training, trains, f"a method that trains, as in {flag('method', 'bai')}")
    need("epochs", not options.steps or method == "adjust", f"no {flag('steps')}")
    return needs


def check_method(run: Run) -> None:
    """Refuse, before any training, a method that cannot work on this run."""
    options = run.options
    train = run.splits["train"]
    method = flag("method", options.method)

    def require(is_met: Any, message: str) -> None:
        if not is_met:
            raise InputError(message)

    if options.select == "ood":
        require(run.ood, f"{flag('select', 'ood')} needs a test to look at: {flag('ood', 'FILE')}.")
    if options.select == "worst-group":
        has_groups = "group" in run.splits["dev"].extra
        require(has_groups, f"{flag('select', 'worst-group')} needs {flag('group', 'COLUMN')}.")
    if options.stratifier == "group":
        has_groups = "group" in train.extra
        require(has_groups, f"{flag('stratifier', 'group')} needs {flag('group', 'COLUMN')}.")
    if options.stratifier == "overlap":
        require(train.text_b, f"{flag('stratifier', 'overlap')} needs pairs of texts.")
    if options.method == "bai":
        require(max(options.envs) <= len(train), "There are more environments than training rows.")
    if options.method == "adjust":
        _on_first_use("adjust", "check_shortcuts")(run)
    if options.method in _NEED_WHOLE_BATCHES:
        remedy = f"Run it in one process without {flag('accumulate')}"
        require(options.accumulate * processes() == 1, f"{method} needs whole batches. {remedy}.")
    if options.method in _NEED_A_FRESH_MODEL:
        remedy = f"Give {flag('model', 'NAME')} to start from"
        require(not options.repair, f"{method} cannot repair a trained model. {remedy}.")
    if options.method in WITH_BIAS:
        trains_an_encoder = options.bias == "unknown" or options.task == "fever"
        remedy = f"Use {flag('method', 'adjust')}, or for shared words {flag('bias', 'known')}"
        problem = f"In a repair, {method} cannot train a weak model of the bias"
        require(not (options.repair and trains_an_encoder), f"{problem}. {remedy}.")
        problem = f"Single texts have no known bias. Use {flag('bias', 'unknown')}."
        require(options.bias == "unknown" or train.text_b, problem)
