"""What each experiment compares. A row is a name, and the options that set it apart."""

from typing import Any

from ..methods import WITH_BIAS
from ..run import Run
from ..run.options import Options
from ._protocol import _protocol_rows
from .natural import Rows

_NAIVE: Rows = {"naive": {"method": "naive"}}
_BAI: Rows = {"bai": {"method": "bai"}}
_BAI_PLUS: Rows = {"bai-plus": {"method": "bai-plus"}}


def rows_of(name: str, run: Run, second: dict[str, Any]) -> Rows:
    """What an experiment compares on this run's data. `second` holds table5's encoder."""
    one_round = {"envs": run.options.envs[:1]}
    match name:
        case "paper":
            return _protocol_rows(run.options)
        case "table1":
            return _every_method("known", "unknown") | _BAI_PLUS
        case "table2":
            return {
                **_NAIVE,
                "random environments": {"stratifier": "random"},
                "no regulariser": {"penalty": 0},
                "one intervention": one_round,
                "naive, several heads": {"method": "naive-heads"},
                **_BAI,
            }
        case "table3":
            stratifiers = ["confidence", "overlap", "auto"]
            if _has_genre(run):
                stratifiers.insert(0, "domain")
            return _NAIVE | {kind: {"stratifier": kind} | one_round for kind in stratifiers}
        case "table4":
            orders = [(2, 5), (5, 3), (5, 3, 2), (5, 2)]
            return _NAIVE | {" then ".join(map(str, envs)): {"envs": envs} for envs in orders}
        case "table5":
            return {row: options | second for row, options in (_NAIVE | _BAI).items()}
        case "figure4":
            return {str(n): {"envs": n} for n in range(1, 11)}
        case "readings":
            return _readings(run.options)
        case _:
            return _known_shortcuts(run)


def _every_method(*biases: str) -> Rows:
    rows = dict(_NAIVE)
    for bias in biases:
        for method in WITH_BIAS:
            rows[f"{method}, {bias}"] = {"method": method, "bias": bias}
    for method in ("forgettable", "self-debias", "eiil", "jtt", "group-dro", "bai"):
        rows[method] = {"method": method}
    return rows


def _readings(options: Options) -> Rows:
    """The paper as printed and as coded, on one encoder, under each rule for the checkpoint."""
    readings = dict(_NAIVE)
    for preset in ("paper", "released"):
        readings[preset] = {"preset": preset} | _coarse_round(options, preset, options.model)
    encoder = {"model": options.model, "lr": options.lr, "epochs": options.epochs}
    if options.preset == "laptop":  # these rows have another preset, so we spell its sizes out
        for name in ("repair", "steps", "max_train", "max_eval"):
            encoder[name] = getattr(options, name)

    rows = {}
    for select in ("last", "dev", "ood"):
        for name, reading in readings.items():
            rows[f"{name}, select {select}"] = reading | encoder | {"select": select}
    return rows


def _known_shortcuts(run: Run) -> Rows:
    """Every method, and the ceiling: the same rows, with shortcuts that are right by chance."""
    options = run.options
    rows = _every_method("unknown") | _BAI_PLUS
    rows["bai-plus, dynamic"] = {"method": "bai-plus", "dynamic": True}
    if options.plant:
        by_chance = [1 / len(run.classes)] * len(options.plant)
        rows["ceiling"] = {"method": "naive", "plant": by_chance}
    elif options.task == "toy":
        by_chance = [0.5] * len(options.toy_rates)
        rows["ceiling"] = {"method": "naive", "toy_rates": by_chance}
    return rows


def _second_encoder(options: Options, model: str, lr: float | None) -> dict[str, Any]:
    """The options of table5's rows. Unless `lr` is given, it is the paper's and not a preset's."""
    if lr is None:
        lr = Options(task=options.task or "qqp", model=model).lr
    return {"model": model, "lr": lr} | _coarse_round(options, "paper", model)


def _coarse_round(options: Options, preset: str, model: str) -> dict[str, Any]:
    """A preset's own coarse round.

    A row that sets `lr` or `epochs` needs it, or the coarse round would follow those. It still
    follows them where the user gave them.
    """
    of_preset = Options(task=options.task or "qqp", preset=preset, model=model)
    names = [name for name in ("coarse_steps", "coarse_lr") if getattr(options, name) is not None]
    return {name: getattr(of_preset, name) for name in names}


def _has_genre(run: Run) -> bool:
    return any(run.splits["train"].extra.get("genre", ()))
