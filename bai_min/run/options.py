"""Every option of a run, for the command line and for Python alike."""

import argparse
import math
import os
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, NoReturn, get_args, get_origin

from ..data import InputError
from ..reader.options import FileOptions, option
from ..train import Hyperparameters
from .encoders import is_toy, model_of, repair_rate
from .presets import EDITION, preset

MAX_ENVS = 100
REPAIR_STEPS = 100
# These say where and how fast a run goes, not what it computes: they may change on resuming.
# Files are recognised by their rows, not by their paths.
_INCIDENTAL = (
    "out device precision accumulate checkpoint_every data_dir train dev ood partitions"
).split()
_FROM_PRESET: Any = None


_COUNT = (1, math.inf)


@dataclass(kw_only=True)
class Options(Hyperparameters, FileOptions):
    """What to train, and how. An option that is left out comes from the preset."""

    # fmt: off
    task: str | None = option(None, "a built-in task (default: toy)", "toy", "mnli", "fever", "qqp")
    train: str | None = option(None, "your own training file, in place of a task")
    dev: str | None = option(None, "your own dev file (default: a tenth of --train, held out)")
    ood: tuple[str, ...] = option((), "your own out-of-distribution files")
    data_dir: str | None = option(None, "the tasks' folder (default: BAI_DATA, or your cache)")
    plant: tuple[float, ...] = option((), "plant words that name the label this often", within=(0, 1))
    toy_rates: tuple[float, ...] = option((0.95,), "how often the toy's one or two shortcuts are right", within=(0, 1))
    max_train: int | None = option(None, "train on a seeded sample of this size", within=_COUNT)
    max_eval: int | None = option(None, "score on seeded samples of this size", within=_COUNT)
    max_length: int = option(128, "tokens kept of each pair", within=(8, 8192))

    preset: str = option("paper", "the paper's settings, its code's, or a laptop's", "paper", "released", "small")
    edition: int = option(EDITION, "1 gives the first release's defaults and rivals; a resumed run keeps its own", within=(1, EDITION))
    method: str = option("bai", "bai, naive, adjust, bai-plus, a baseline, or your own module.function (see docs/methods.md)")
    stratifier: str = option("auto", "what finds the environments", "auto", "by-class", "random", "confidence", "overlap", "domain", "group")
    envs: tuple[int, ...] = option(_FROM_PRESET, "environments in the fine round and each coarse one", within=(1, MAX_ENVS))
    penalty: tuple[float, ...] = option(_FROM_PRESET, "lambda of each round; the last one repeats", within=(0, math.inf))
    coarse_steps: int | None = option(_FROM_PRESET, "steps in a coarse round; if --epochs or --steps is given, as that says", within=_COUNT)
    coarse_lr: float | None = option(_FROM_PRESET, "a coarse round's learning rate; if --lr is given, that", within=(1e-12, 100))
    stratify_steps: int = option(_FROM_PRESET, "steps of Eq. 5", within=(0, math.inf))
    tries: int = option(_FROM_PRESET, "solve Eq. 5 this often, and keep the best", within=_COUNT)
    loss: str = option(_FROM_PRESET, "Eq. 7 and 8 as printed, or as in the authors' code", "paper", "released")
    membership: str = option(_FROM_PRESET, "a row's environment: M's argmax, or drawn each step", "argmax", "drawn")
    head_init: str = option(_FROM_PRESET, "where a round's heads start", "mean", "random")
    partitions: str | None = option(None, "a finished run whose partitions to use")
    bias: str = option("unknown", "the bias model of reweight, poe, learned-mixin and conf-reg", "known", "unknown")
    shortcut: tuple[str, ...] = option(("auto",), "what adjust removes: overlap, length, text-a, text-b, group, word:W, word-a:W, word-b:W")
    strength: float = option(1.0, "how much of a shortcut adjust removes; less costs less on dev", within=(0, 4))
    probe_steps: int = option(64, "steps that bai-plus gives a shortcut to show itself", within=_COUNT)
    dynamic: bool = option(False, "bai-plus without probes: one run, and at most one shortcut")
    sharpness: float = option(0.9, "how clean a split bai-plus takes for a shortcut", within=(0, 1))

    model: str = option(_FROM_PRESET, "a Hugging Face encoder's name or folder, or toy")
    repair: str | None = option(None, "start from this fine-tuned classifier or run, head included")
    model_labels: tuple[str, ...] = option((), "a classifier's classes in order, if it does not name them")
    epochs: int = option(_FROM_PRESET, "passes over the data in each stage", within=_COUNT)
    steps: int | None = option(None, f"steps in each stage, in place of --epochs (with --repair: {REPAIR_STEPS})", within=_COUNT)
    lr: float = option(_FROM_PRESET, "the peak learning rate", within=(1e-12, 100))
    batch_size: int = option(32, "rows in a step, over all processes", within=_COUNT)
    dropout: float = option(0.1, "every dropout rate of the encoder", within=(0, 0.99))
    select: str = option(_FROM_PRESET, "the checkpoint that a stage keeps; ood is an oracle", "last", "dev", "ood", "worst-group")
    seed: int = option(0, "seeds the samples, the weights and the batches", within=(0, 2**31))

    accumulate: int = option(1, "split each batch into this many parts, to save memory", within=_COUNT)
    device: str = option("auto", "cpu, cuda, cuda:1, mps, or the best there is; the toy takes the CPU")
    precision: str = option("auto", "for training; auto takes half precision where it is faster", "auto", "float32", "bfloat16", "float16")
    checkpoint_every: float = option(120.0, "seconds between checkpoints", within=(0, math.inf))
    out: str | None = option(None, "the run folder (default: under runs/, named from the options)")
    # fmt: on

    def __post_init__(self) -> None:
        if self.task and (self.train or self.dev):
            raise InputError("--task brings its own train and dev. Leave it out to use your files.")
        if self.dev and not self.train:
            raise InputError("--dev needs --train.")
        if not self.train:
            self.task = self.task or "toy"
        if self.repair:
            if self.model is None:
                self.model = model_of(self.repair)
            elif Path(self.model) not in (Path(self.repair), Path(self.repair, "model")):
                raise InputError("--repair names the model to start from. Leave out --model.")
        values = preset(self)
        if self.repair:
            values["lr"] = self.lr or repair_rate(self.model)
            if self.steps is None and self.epochs is None:
                self.steps = REPAIR_STEPS
        for name, value in values.items():
            if getattr(self, name) is self.__dataclass_fields__[name].default is _FROM_PRESET:
                setattr(self, name, value)
        for spec in fields(self):
            setattr(self, spec.name, _checked(spec, getattr(self, spec.name)))
        if self.device == "auto" and is_toy(self.model):  # too small to gain from a GPU
            self.device = "cpu"
        if not (self.envs and self.penalty and 1 <= len(self.toy_rates) <= 2):
            raise InputError("--envs and --penalty take one value or more, --toy-rates one or two.")

    def essentials(self) -> dict[str, Any]:
        """The options that decide the result."""
        return {name: value for name, value in asdict(self).items() if name not in _INCIDENTAL}

    def settings(self) -> dict[str, Any]:
        """The essentials that are not at a fixed default. A new option leaves them as they are."""
        defaults = {spec.name: spec.default for spec in fields(self)} | {"edition": 1}
        return {name: value for name, value in self.essentials().items() if value != defaults[name]}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _kind(spec: Any) -> type:
    """int, float, str or bool: the type of an option, or of each of its values."""
    return (get_args(spec.type) or [spec.type])[0]


def _checked(spec: Any, value: Any) -> Any:
    """The value as its option's own type, or a refusal."""
    kind, choices, within = _kind(spec), spec.metadata["choices"], spec.metadata["within"]
    many = get_origin(spec.type) is tuple

    def check(item: Any) -> Any:
        item = os.fspath(item) if isinstance(item, os.PathLike) else item
        if not isinstance(item, (int, float) if kind is float else kind):
            expected = f"a value of type {kind.__name__}"
        elif choices and item not in choices:
            expected = "one of " + ", ".join(choices)
        elif within and not (within[0] <= item <= within[1] and item != math.inf):
            low, high = within
            expected = f"{low} or more" if high == math.inf else f"a value from {low} to {high}"
        else:
            return kind(item)
        raise InputError(f"{flag(spec.name)} cannot be {item!r}. Expected {expected}.")

    if many:
        return tuple(map(check, value if isinstance(value, list | tuple) else [value]))
    return value if value is None and spec.default is None else check(value)


class Parser(argparse.ArgumentParser):
    """Parses the options that were given and no others, so that a flag overrides its preset.

    `only` lists the options to take, with FILES for all those of FileOptions.
    """

    def __init__(self, prog: str, description: str, only: str = "") -> None:
        super().__init__(prog, description=description, allow_abbrev=False)
        names = [*FileOptions.__annotations__, *Options.__annotations__]
        wanted = only.replace("FILES", " ".join(FileOptions.__annotations__)).split() or names
        for spec in (Options.__dataclass_fields__[name] for name in names if name in wanted):
            text = spec.metadata["help"]
            if spec.default and spec.type is not bool:
                default = spec.default[0] if isinstance(spec.default, tuple) else spec.default
                text += f" (default: {default})"
            how: dict[str, Any] = dict(
                type=_kind(spec),
                nargs="+" if get_origin(spec.type) is tuple else None,
                choices=spec.metadata["choices"] or None,
            )
            if spec.type is bool:
                how = dict(action="store_true")
            self.add_argument(flag(spec.name), default=argparse.SUPPRESS, help=text, **how)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")
