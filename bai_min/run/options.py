"""Every option of a run, for the command line and for Python alike."""

import argparse
import math
import os
import textwrap
from contextlib import AbstractContextManager
from dataclasses import Field, asdict, dataclass, fields
from pathlib import Path
from typing import Any, NoReturn, get_args, get_origin

import numpy as np

from ..data import InputError
from ..reader.options import FileOptions, option
from ..train import Hyperparameters
from ._calls import _check_keywords as _check_keywords
from ._calls import _flags_as_keywords
from .encoders import is_toy, model_of, repair_rate
from .presets import EDITION, preset

MAX_ENVS = 100
REPAIR_STEPS = 100
_AT_LEAST_ONE = (1, math.inf)
_NOT_NEGATIVE = (0, math.inf)

# These may change when a run resumes. Most say only where and how fast it goes. For those that
# name files, we compare the files' rows in place of their paths.
_INCIDENTAL = (
    "out device precision accumulate checkpoint_every data_dir train dev ood partitions"
).split()


@dataclass(kw_only=True)
class Options(Hyperparameters, FileOptions):
    """What to train, and how. An option whose default is None takes that of the preset.

    Each line is `option(default, help, *choices)`. The glossary in notebooks/ explains the terms.
    """

    # fmt: off
    task: str | None = option(None, "a built-in data set: toy is made up and takes seconds; mnli asks whether one sentence follows from another, fever whether evidence supports a claim, and qqp whether two questions are the same (default: toy)", "toy", "mnli", "fever", "qqp")
    train: str | None = option(None, "your own file of texts and labels to train on, in place of a task")
    preset: str = option("paper", "a set of defaults: paper is BERT-base with the paper's settings, and needs a GPU; laptop is a six-layer model for half an hour on a CPU; small is a tiny model, to try things out; released has the settings of the authors' code", "paper", "released", "small", "laptop")
    method: str = option("bai", "how to train: bai finds a shortcut by itself, naive is ordinary training, and adjust removes a --shortcut that you name. docs/methods.md lists the others, and how to give your own module.function")
    out: str | None = option(None, "the folder for the model and its scores (default: under runs/, named from the options)")

    dev: str | None = option(None, "your own file of rows like the training rows, to score on (default: a tenth of --train, held out)")
    ood: tuple[str, ...] = option((), "more files to score on, which are out of distribution: rows on which a shortcut would fail")
    data_dir: str | None = option(None, "the folder that holds the tasks' data (default: the environment variable BAI_DATA, or your cache)")
    max_train: int | None = option(None, "train on a random sample of this many rows (default: all, or the laptop preset's)", within=_AT_LEAST_ONE)
    max_eval: int | None = option(None, "score on a random sample of this many rows of each file (default: all, or the laptop preset's)", within=_AT_LEAST_ONE)
    max_length: int = option(128, "cut each row to this many tokens", within=(8, 8192))
    plant: tuple[float, ...] = option((), "add an artificial shortcut: a word that gives the label away in this share of the rows, such as 0.9", within=(0, 1))
    toy_rates: tuple[float, ...] = option((0.95,), "the share of rows in which the toy's shortcut is right; a second value adds a second shortcut", within=(0, 1))

    model: str = option(None, "the pretrained model to fine-tune: a Hugging Face name, a folder, or toy")
    repair: str | None = option(None, "go on training this finished classifier or run, and keep its last layer")
    model_labels: tuple[str, ...] = option((), "a classifier's classes in the order of its outputs, if it does not name them")
    epochs: int = option(None, "passes over the training rows, for each model that is trained", within=_AT_LEAST_ONE)
    steps: int | None = option(None, f"training steps for each model, in place of --epochs (default with --repair: {REPAIR_STEPS})", within=_AT_LEAST_ONE)
    lr: float = option(None, "the highest learning rate", within=(1e-12, 100))
    batch_size: int = option(32, "rows in a training step", within=_AT_LEAST_ONE)
    dropout: float = option(0.1, "every dropout rate of the model", within=(0, 0.99))
    select: str = option(None, "which checkpoint to keep: the last, or the best on dev, on dev's worst --group, or on the first --ood file. ood peeks at the test, as the paper does", "last", "dev", "ood", "worst-group")
    seed: int = option(0, "seeds the samples, the weights and the batches", within=(0, 2**31))

    shortcut: tuple[str, ...] = option(("auto",), "what the model must not rely on: overlap (the words that two texts share), length, text-a or text-b (one text alone), group (the --group column), word:W (one word; word-a:W or word-b:W for one text), words:A,B,C or words:FILE (terms that should be interchangeable), order (ignoring the order of words), or auto (those of overlap, length, text-a and text-b that predict the label)")
    strength: float = option(1.0, "how much of the shortcut to remove: 0 is none, 1 is all, and more overshoots. Less of it costs less accuracy on dev", within=(0, 4))

    # BAI splits the rows into environments, and trains one last layer, or head, for each. Its
    # first round trains the whole model. The later, coarse rounds train only new heads.
    envs: tuple[int, ...] = option(None, "the number of environments in each round", within=(1, MAX_ENVS))
    penalty: tuple[float, ...] = option(None, "how strongly the heads are made to agree in each round (the paper's lambda); the last value repeats", within=_NOT_NEGATIVE)
    coarse_steps: int | None = option(None, "steps in a coarse round; if you give --epochs or --steps, it follows them", within=_AT_LEAST_ONE)
    coarse_lr: float | None = option(None, "the learning rate of a coarse round; if you give --lr, it follows that", within=(1e-12, 100))
    stratifier: str = option("auto", "how to split the rows into environments: by BAI's search (auto), by that search within each class, at random, by the reference model's confidence, by the words that two texts share, by MNLI's genres (domain), or by --group", "auto", "by-class", "random", "confidence", "overlap", "domain", "group")
    stratify_steps: int = option(None, "steps of the search for environments", within=_NOT_NEGATIVE)
    tries: int = option(None, "run that search this many times, and keep the best", within=_AT_LEAST_ONE)
    partitions: str | None = option(None, "take the environments from this finished run")
    loss: str = option(None, "the loss as the paper prints it, or as the authors' released code has it", "paper", "released")
    membership: str = option(None, "put a row in its likeliest environment, or draw one anew at every step", "argmax", "drawn")
    head_init: str = option(None, "start a round's heads at the mean of the earlier ones, or at random", "mean", "random")

    bias: str = option("unknown", "for reweight, poe, learned-mixin and conf-reg, which learn from a helper model that takes the shortcut: build that model from the task's known shortcut, or from a few rows", "known", "unknown")
    probe_steps: int = option(64, "for bai-plus, which looks for shortcuts in briefly trained models: the steps of each", within=_AT_LEAST_ONE)
    sharpness: float = option(0.9, "for bai-plus: how cleanly such a model must split the rows into right and wrong, to count as a shortcut", within=(0, 1))
    dynamic: bool = option(False, "for bai-plus: train only once, and remove at most one shortcut")

    device: str = option("auto", "cpu, cuda, cuda:1 or mps; auto takes the fastest, and the CPU for the toy")
    precision: str = option("auto", "the kind of numbers to train with; auto takes 16 bits where that is faster", "auto", "float32", "bfloat16", "float16")
    accumulate: int = option(1, "split each batch into this many parts, to save memory", within=_AT_LEAST_ONE)
    checkpoint_every: float = option(120.0, "seconds between checkpoints; from 120 up, the wait grows if writing one is slow", within=_NOT_NEGATIVE)
    edition: int = option(EDITION, "a lower number gives the defaults of an earlier release; a resumed run keeps its own", within=(1, EDITION))
    # fmt: on

    def __post_init__(self) -> None:
        self._choose_data()
        self._choose_model()
        self._fill_from_preset()
        for spec in fields(self):
            setattr(self, spec.name, _checked(spec, getattr(self, spec.name)))
        if self.device == "auto" and is_toy(self.model):  # too small to gain from a GPU
            self.device = "cpu"
        if not (self.envs and self.penalty and 1 <= len(self.toy_rates) <= 2):
            raise InputError("--envs and --penalty take one value or more, --toy-rates one or two.")

    def _choose_data(self) -> None:
        if self.task and (self.train or self.dev):
            raise InputError("--task brings its own train and dev. Leave it out to use your files.")
        if self.dev and not self.train:
            raise InputError("--dev needs --train.")
        if not self.train and not self.task:
            self.task = "toy"

    def _choose_model(self) -> None:
        if not self.repair:
            return
        if self.model is None:
            self.model = model_of(self.repair)
        elif Path(self.model) not in (Path(self.repair), Path(self.repair, "model")):
            raise InputError("--repair names the model to start from. Leave out --model.")

    def _fill_from_preset(self) -> None:
        values = preset(self)
        if self.repair and self.lr is None:
            values["lr"] = repair_rate(self.model)
        if self.repair and self.epochs is None and values["steps"] is None:
            values["steps"] = REPAIR_STEPS
        for spec in fields(self):
            left_out = spec.default is None and getattr(self, spec.name) is None
            if left_out and spec.name in values:
                setattr(self, spec.name, values[spec.name])

    def essentials(self) -> dict[str, Any]:
        """The options that decide the result."""
        return {name: value for name, value in asdict(self).items() if name not in _INCIDENTAL}

    def settings(self) -> dict[str, Any]:
        """The essentials that differ from their defaults.

        A digest of these names an experiment's stored results. Leaving the defaults out keeps that
        name the same when we add an option.
        """
        defaults = {spec.name: spec.default for spec in fields(self)}
        defaults["edition"] = 1  # its default moves, so we compare with one that does not
        return {name: value for name, value in self.essentials().items() if value != defaults[name]}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _keywords() -> AbstractContextManager[None]:
    """Within this, messages name an option as Python does: `text_a=`, and not `--text-a`."""
    return _flags_as_keywords({spec.name: spec.metadata["choices"] for spec in fields(Options)})


# Checking a value against its option


def _takes_several(spec: Field[Any]) -> bool:
    return get_origin(spec.type) is tuple


def _value_type(spec: Field[Any]) -> Any:
    """int, float, str or bool: the type of an option, or of each of its values."""
    parts = get_args(spec.type)  # of `int | None`, or of `tuple[int, ...]`
    return parts[0] if parts else spec.type


def _checked(spec: Field[Any], value: Any) -> Any:
    """The value as its option's own type, or a refusal."""
    if _takes_several(spec):
        values = value if isinstance(value, list | tuple) else [value]
        return tuple(_checked_one(spec, item) for item in values)
    if value is None and spec.default is None:
        return None
    return _checked_one(spec, value)


def _checked_one(spec: Field[Any], value: Any) -> Any:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, np.generic):  # as from a sweep over np.arange
        value = value.item()
    value_type = _value_type(spec)
    accepted_types = (int, float) if value_type is float else value_type
    choices = spec.metadata["choices"]
    limits = spec.metadata["within"]

    if not isinstance(value, accepted_types):
        expected = f"a value of type {value_type.__name__}"
    elif choices and value not in choices:
        expected = "one of " + ", ".join(choices)
    elif limits and not (limits[0] <= value <= limits[1] and math.isfinite(value)):
        low, high = limits
        expected = f"{low} or more" if high == math.inf else f"a value from {low} to {high}"
    else:
        return value_type(value)
    raise InputError(f"{flag(spec.name)} cannot be {value!r}. Expected {expected}.")


# The command line

# The sections of --help, in order: a title, the options under it, and perhaps an introduction.
_SECTIONS = [
    ("start here", "task train preset method out", ""),
    ("the data", "dev ood data_dir max_train max_eval max_length plant toy_rates", ""),
    ("reading your own files", " ".join(FileOptions.__annotations__), ""),
    (
        "the model and its training",
        "model repair model_labels epochs steps lr batch_size dropout select seed",
        "",
    ),
    ("a shortcut that you name, for --method adjust", "shortcut strength", ""),
    (
        "BAI",
        "envs penalty coarse_steps coarse_lr stratifier stratify_steps tries partitions "
        "loss membership head_init",
        "BAI first trains an ordinary model, the reference model. It then splits the training "
        "rows into subsets that this model treats differently, called environments. Each "
        "environment gets its own last layer, or head, and the heads are made to agree. The first "
        "round trains the whole model. The later, coarse rounds train only new heads.",
    ),
    ("other methods", "bias probe_steps sharpness dynamic", ""),
    ("the machine", "device precision accumulate checkpoint_every edition", ""),
]
# The order of their values means nothing, so giving the flag again adds to them.
_REPEATABLE = ("ood", "shortcut", "keep_split")


class Parser(argparse.ArgumentParser):
    """Parses the options that were given and no others, so that a flag overrides its preset.

    `only` lists the options to take, with FILES for all those of FileOptions. In --help, the
    description keeps its line breaks.
    """

    def __init__(self, prog: str, description: str, only: str = "") -> None:
        super().__init__(
            prog,
            usage="%(prog)s [options]",
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        wanted = only.replace("FILES", " ".join(FileOptions.__annotations__)).split()
        for title, names, introduction in _SECTIONS:
            taken = [name for name in names.split() if name in wanted or not wanted]
            if not taken:
                continue
            section = self.add_argument_group(title, textwrap.fill(introduction, 76) or None)
            for name in taken:
                section.add_argument(flag(name), **_argument(Options.__dataclass_fields__[name]))

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def _argument(spec: Field[Any]) -> dict[str, Any]:
    """What argparse needs to know of an option."""
    argument = {"default": argparse.SUPPRESS, "help": spec.metadata["help"] + _default_text(spec)}
    if spec.type is bool:
        return argument | {"action": "store_true"}
    argument["type"] = _value_type(spec)
    if spec.metadata["choices"]:
        argument["choices"] = spec.metadata["choices"]
    if _takes_several(spec):
        argument["nargs"] = "+"
    if spec.name in _REPEATABLE:
        argument["action"] = "extend"
    return argument


def _default_text(spec: Field[Any]) -> str:
    if spec.type is bool or spec.default == ():
        return ""
    if spec.default is not None:
        return f" (default: {_as_typed(spec.default)})"
    papers_value = getattr(Options(task="qqp"), spec.name)
    if papers_value is None or spec.name == "task":
        return ""
    return f" (default: {_as_typed(papers_value)}, unless the preset or task has its own)"


def _as_typed(value: Any) -> str:
    if isinstance(value, tuple):
        return " ".join(_as_typed(item) for item in value)
    return f"{value:g}" if isinstance(value, float) else str(value)
