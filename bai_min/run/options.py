"""Every option of a run, for the command line and for Python alike."""

import math
import os
from dataclasses import Field, asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, get_args, get_origin

import numpy as np

from ..data import InputError
from ..output.messages import check_keywords, flag
from ..train import Hyperparameters as Paper
from .devices import can_use_float16, fastest_precision, pick_device
from .encoders import is_toy, model_of
from .presets import LAPTOP_TIME, preset

MAX_ENVS = 100
_AT_LEAST_ONE = (1, math.inf)
_NOT_NEGATIVE = (0, math.inf)

FILE_OPTIONS = "text_a text_b label labels group header encoding sheet keep_split".split()
MACHINE = "device precision accumulate checkpoint_every".split()
# These may change when a run resumes. Of those that name files or columns, we compare the content.
_INCIDENTAL = [*MACHINE, "out", "data_dir", "train", "dev", "ood", "partitions"]
_INCIDENTAL += [name for name in FILE_OPTIONS if name not in ("labels", "group")]


def _option(default: Any, help: str, *choices: str, within: Any = None) -> Any:
    """A field that is also a flag. `choices` or the range `within` limit its values."""
    return field(default=default, metadata={"help": help, "choices": choices, "within": within})


@dataclass(kw_only=True, init=False)
class Options(Paper):
    """What to train, and how: the defaults below, then the preset's values, then those given."""

    # fmt: off
    task: str | None = _option(None, "a built-in data set: toy (made up, takes seconds), mnli (does one sentence follow from another?), fever (does the evidence support a claim?) or qqp (are two questions the same?)", "toy", "mnli", "fever", "qqp")
    train: str | None = _option(None, "your own file of texts and labels, in place of a task")
    preset: str = _option("paper", f"a set of defaults: paper (BERT-base, for a GPU), laptop (six layers, {LAPTOP_TIME} on a CPU), small (a tiny model) or released (the authors' code)", "paper", "released", "small", "laptop")
    method: str = _option("bai", "bai finds a shortcut by itself, adjust removes a --shortcut that you name, and naive is ordinary training, the default for your own data. docs/methods.md has more, and your own module.function")
    out: str | None = _option(None, "the folder for the model and its scores (default: under runs/)")

    dev: str | None = _option(None, "your own file of rows like the training rows, to score on (default: a tenth of --train, held out)")
    ood: tuple[str, ...] = _option((), "more files to score on, which are out of distribution: rows on which a shortcut would fail")
    data_dir: str | None = _option(None, "the folder that holds the tasks' data (default: the environment variable BAI_DATA, or your cache)")
    max_train: int | None = _option(None, "use a random sample of this many training rows", within=_AT_LEAST_ONE)
    short_rows: int | None = _option(None, "use only the training rows of at most this many words, which are quicker", within=_AT_LEAST_ONE)
    max_eval: int | None = _option(None, "score on a random sample of this many rows of each split", within=_AT_LEAST_ONE)
    max_length: int = _option(Paper.max_length, "cut each row to this many tokens; a trained classifier keeps its own limit", within=(8, math.inf))
    plant: tuple[float, ...] = _option((), "add an artificial shortcut: a word that gives the label away in this share of the rows, such as 0.9", within=(0, 1))
    toy_rates: tuple[float, ...] = _option((0.95,), "the share of rows in which the toy's shortcut is right; a second value adds a second shortcut", within=(0, 1))

    text_a: str | None = _option(None, "the column that holds the text, or the first of two (default: found by its name)")
    text_b: str | None = _option(None, "the column that holds the second text, or none")
    label: str | None = _option(None, "the column that holds each row's class")
    labels: tuple[str, ...] = _option((), "names for the labels 0, 1 and so on, as in --labels bad good, or for any numbers, as in bad=1 good=2")
    group: str | None = _option(None, "a column that sorts the rows into groups, such as dialects, which are also scored apart; the word negation groups them by whether the last text says no, never, nobody or nothing")
    header: tuple[str, ...] = _option((), "a name for each column, in order, if the file does not name them")
    encoding: str | None = _option(None, "the character set of a file that is not Unicode or Western, such as cp1251")
    sheet: str | None = _option(None, "the sheet to read from an Excel workbook")
    keep_split: tuple[str, ...] = _option((), "if a column marks the rows as train, test, rejected or the like: the mark to keep, or all; one for each such column")

    model: str = _option(Paper.model, "the pretrained model to fine-tune: a Hugging Face name, a folder, or toy")
    repair: str | None = _option(None, "go on training this finished classifier or run, and keep its last layer")
    model_labels: tuple[str, ...] = _option((), "a classifier's classes in the order of its outputs, if it does not name them")
    frozen_layers: int | None = _option(None, "train neither the word embeddings nor this many of the lowest layers, to save time", within=_NOT_NEGATIVE)
    epochs: int = _option(Paper.epochs, "passes over the training rows, for each model", within=_AT_LEAST_ONE)
    steps: int | None = _option(None, "training steps for each model, in place of --epochs", within=_AT_LEAST_ONE)
    lr: float = _option(Paper.lr, "the highest learning rate", within=(1e-12, 100))
    batch_size: int = _option(Paper.batch_size, "rows in a training step; scoring takes twice as many", within=_AT_LEAST_ONE)
    dropout: float = _option(Paper.dropout, "every dropout rate of the model", within=(0, 0.99))
    select: str = _option("last", "which checkpoint to keep: the last, or the best on dev, on dev's worst --group, or on the first --ood file. ood peeks at the test, as the paper does", "last", "dev", "ood", "worst-group")
    seed: int = _option(0, "seeds the samples, the weights and the batches", within=(0, 2**31))

    shortcut: tuple[str, ...] = _option(("auto",), "for adjust, what the model must not rely on: word:W, words:A,B,C (terms that should be interchangeable), overlap, length, group and others that docs/adjust.md lists")
    strength: float = _option(1.0, "for adjust, how much of the shortcut to remove: 0 is none and 1 is all", within=(0, 4))

    reference: str = _option("naive", "the model by whose errors BAI finds its environments: the naive one, as in the paper, or a shallow one, which is a linear classifier on an early layer", "naive", "shallow")
    reference_layer: int | None = _option(None, "the layer below the last that a shallow reference reads (default: a third of the way up)", within=_AT_LEAST_ONE)
    envs: tuple[int, ...] = _option(Paper.envs, "the number of BAI's environments in each round: the first trains the whole model, and the later, coarse ones only new heads", within=(1, MAX_ENVS))
    penalty: tuple[float, ...] = _option(Paper.penalty, "how strongly the heads are made to agree in each round (the paper's lambda); the last value repeats", within=_NOT_NEGATIVE)
    coarse_steps: int | None = _option(Paper.coarse_steps, "steps in a coarse round; if you give --epochs or --steps, it follows them", within=_AT_LEAST_ONE)
    coarse_lr: float | None = _option(Paper.coarse_lr, "the learning rate of a coarse round; if you give --lr, it follows that", within=(1e-12, 100))
    stratifier: str = _option("auto", "how to find the environments: auto (BAI's search), by-class (that search within each class), random, confidence (the reference model's), overlap (shared words), domain (MNLI's genres), group, or your own module.function")
    stratify_steps: int = _option(Paper.stratify_steps, "steps of the search for environments", within=_NOT_NEGATIVE)
    tries: int = _option(Paper.tries, "run that search this many times, and keep the best", within=_AT_LEAST_ONE)
    partitions: str | None = _option(None, "take the environments from this finished run")
    loss: str = _option("paper", "the loss as the paper prints it, or as the authors' released code has it", "paper", "released")
    membership: str = _option("argmax", "put a row in its likeliest environment, or draw one anew at every step", "argmax", "drawn")
    head_init: str = _option("mean", "start a round's heads at the mean of the earlier ones, or at random; a repair's first round starts from the model's own head", "mean", "random")

    bias: str = _option("unknown", "for reweight, poe, learned-mixin and conf-reg: build their helper model from the task's known shortcut, or from a few rows", "known", "unknown")
    probe_steps: int = _option(64, "for bai-plus, which looks for shortcuts in briefly trained models: the steps of each", within=_AT_LEAST_ONE)
    sharpness: float = _option(0.9, "for bai-plus: how cleanly such a model must split the rows, to count as a shortcut", within=(0, 1))
    dynamic: bool = _option(False, "for bai-plus: train only once, and remove at most one shortcut")

    device: str = _option("auto", "cpu, cuda, cuda:1 or mps; auto takes the fastest, and the CPU for the toy")
    precision: str = _option("auto", "the kind of numbers to train with; auto takes 16 bits where that is faster", "auto", "float32", "bfloat16", "float16")
    accumulate: int = _option(1, "split each batch into this many parts, to save memory", within=_AT_LEAST_ONE)
    checkpoint_every: float = _option(Paper.checkpoint_every, "seconds between checkpoints", within=_NOT_NEGATIVE)
    # Not a flag: the first two releases held out dev without regard to the copies of a row.
    parts_copies: bool = _option(False, "")
    # fmt: on

    def __init__(self, **given: Any) -> None:
        check_keywords(given, FIELDS)
        values = checked(given)
        if len(values) < len(FIELDS):  # a copy and a stored run have them all
            _check_together(values)
            values = _DEFAULTS | preset(values) | values
        vars(self).update(values)

        too_small_to_gain = is_toy(self.model)
        device = pick_device("cpu" if too_small_to_gain and self.device == "auto" else self.device)
        self.device = str(device)
        if self.precision == "auto":
            self.precision = "float32" if too_small_to_gain else fastest_precision(device)
        if self.precision == "float16" and not can_use_float16(device):
            raise InputError(
                f"On this GPU, float16 needs torch 2.13. Leave out {flag('precision')}."
            )

    @classmethod
    def stored(cls, config: dict[str, Any], **changes: Any) -> "Options":
        """The options in a run's folder, on this machine. An older run lacks some."""
        lacking = {
            "coarse_steps": None,
            "coarse_lr": None,
            "frozen_layers": 0 if config["preset"] == "laptop" else None,
            "parts_copies": config.get("edition", 1) < 3,
        }
        values = _DEFAULTS | lacking | {name: config[name] for name in FIELDS if name in config}
        if values["train"] == "<lists>":  # so older runs marked a table in memory
            values["train"] = None
        machine = {name: _DEFAULTS[name] for name in MACHINE}
        if values["device"] == "cpu":  # the user may have had a reason to leave the GPU alone
            machine["device"] = "cpu"
        return cls(**values | machine | changes)

    def essentials(self) -> dict[str, Any]:
        """The options that decide the result."""
        return {name: value for name, value in asdict(self).items() if name not in _INCIDENTAL}

    def file_flags(self) -> dict[str, Any]:
        """Those that were given to say how files are read."""
        return {name: getattr(self, name) for name in FILE_OPTIONS if getattr(self, name)}


FIELDS = {spec.name: spec for spec in fields(Options)}
_DEFAULTS = {name: spec.default for name, spec in FIELDS.items()}


def _check_together(given: dict[str, Any]) -> None:
    for one, other in [("task", "train"), ("task", "dev"), ("repair", "model")]:
        if given.get(one) and given.get(other):
            raise InputError(f"Give {flag(one)} or {flag(other)}, not both.")
    if given.get("dev") and not given.get("train"):
        raise InputError(f"{flag('dev')} needs {flag('train')}.")
    if () in (given.get("envs"), given.get("penalty")) or len(given.get("toy_rates", ())) > 2:
        raise InputError("envs and penalty take one value or more, and toy_rates one or two.")


# Checking a value against its option


def checked(given: dict[str, Any]) -> dict[str, Any]:
    """Each value as its option's own type, or a refusal. None leaves out one that needs a value."""
    values: dict[str, Any] = {}
    for name, value in given.items():
        spec = FIELDS[name]
        if value is None:
            if type(None) in get_args(spec.type):
                values[name] = None
        elif takes_several(spec):
            items = value if isinstance(value, list | tuple) else [value]
            values[name] = tuple(_checked_one(spec, item) for item in items)
        else:
            values[name] = _checked_one(spec, value)
    return values


def takes_several(spec: Field[Any]) -> bool:
    return get_origin(spec.type) is tuple


def value_type(spec: Field[Any]) -> Any:
    """int, float, str or bool: the type of an option, or of each of its values."""
    parts = get_args(spec.type)  # of `int | None`, or of `tuple[int, ...]`
    return parts[0] if parts else spec.type


def _checked_one(spec: Field[Any], value: Any) -> Any:
    is_path = spec.name in ("out", "model", "repair", "partitions", "data_dir")
    if isinstance(value, Path) or (is_path and isinstance(value, str)):
        value = model_of(str(value)) if spec.name == "model" else os.path.expanduser(value)
    if isinstance(value, np.generic):  # as from a sweep over np.arange
        value = value.item()
    kind = value_type(spec)
    choices = spec.metadata["choices"]
    limits = spec.metadata["within"]

    if not isinstance(value, (int, float) if kind is float else kind):
        expected = f"a value of type {kind.__name__}"
    elif choices and value not in choices:
        expected = "one of " + ", ".join(choices)
    elif limits and not (limits[0] <= value <= limits[1] and math.isfinite(value)):
        low, high = limits
        expected = f"{low} or more" if high == math.inf else f"a value from {low} to {high}"
    else:
        return kind(value)
    shown = repr(value) if isinstance(value, str | int | float) else f"a {type(value).__name__}"
    raise InputError(f"{flag(spec.name).rstrip('=')} cannot be {shown}. Expected {expected}.")
