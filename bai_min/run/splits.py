"""From a task or your own files to the rows of a run: loaded, held out, sampled and planted."""

import random
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..data import InputError, Pairs
from ..output.messages import note
from ..reader import read_files, read_pairs
from ..reader.download import task_files
from ..reader.labels import classes_of
from ..reader.tasks import TASKS
from ..shortcuts import toy
from ..shortcuts.planting import plant
from .options import Options

_NEGATIONS = {"no", "never", "nobody", "nothing"}


def load_splits(
    options: Options, only: Sequence[str] = (), known: Sequence[str] = ()
) -> dict[str, Pairs]:
    """Every row of the task or of the user's files: train, dev, then the OOD splits.

    `known` holds the classes, where a model has them already.
    """
    o, task, splits = options, TASKS.get(options.task or ""), {}
    if task:
        for name, file in task_files(task, o.data_dir, only=only).items():
            splits[name] = read_pairs(file, task, labels=o.labels, group=o.group)
    elif o.task:
        splits = toy.make_toy(o.toy_rates, o.seed)
    files = {name: path for name, path in (("train", o.train), ("dev", o.dev)) if path}
    for path in o.ood:
        name = Path(path).name.split(".")[0] or "ood"
        while name in (*splits, *files, "dev", "planted"):
            name += "_ood"
        files[name] = path
    read = read_files(list(files.values()), o, task, task_classes(o) or known)
    return splits | dict(zip(files, read, strict=True))


def task_classes(options: Options) -> tuple[str, ...]:
    """The task's classes, or none without a task."""
    if options.task == "toy":
        return toy.CLASSES
    return TASKS[options.task].labels if options.task else ()


def class_names(options: Options, train: Pairs) -> tuple[str, ...]:
    """The classes in the order of the model's outputs."""
    return task_classes(options) or classes_of(train.labels, options.labels)


def prepare(splits: dict[str, Pairs], classes: Sequence[str], options: Options) -> dict[str, Pairs]:
    """Hold out a dev set if there is none, take the samples, mark groups and plant shortcuts."""
    o = options
    if "train" in splits and "dev" not in splits:
        train, dev = hold_out(splits["train"], o.seed)
        splits = {"train": train, "dev": dev} | {k: v for k, v in splits.items() if k != "train"}
    splits = {
        name: sample(pairs, o.max_train if name == "train" else o.max_eval, o.seed)
        for name, pairs in splits.items()
    }
    if o.group:
        splits = {name: with_groups(pairs, o.group, name) for name, pairs in splits.items()}
        if "train" in splits and not any("group" in pairs.extra for pairs in splits.values()):
            raise InputError(f"No split has the column {o.group!r}, which --group names.")
    if o.plant and "dev" in splits:
        chance = [1 / len(classes)] * len(o.plant)
        splits["planted"] = plant(splits["dev"], classes, chance, f"{o.seed} planted")
        for name in {"train", "dev"} & set(splits):
            splits[name] = plant(splits[name], classes, o.plant, f"{o.seed} {name}")
    return splits


def with_groups(pairs: Pairs, column: str, split: str) -> Pairs:
    """The rows with extra["group"]. The column "negation" need not exist."""
    groups = pairs.extra.get("group") or pairs.extra.get(column)
    if not groups and column == "negation":  # the groups of the MultiNLI benchmark
        plain = (re.sub(r"[^\w\s]", "", text.lower()) for text in pairs.text_b or pairs.text_a)
        groups = ["negation" if _NEGATIONS & set(text.split()) else "no negation" for text in plain]
    if not groups:
        note(f"{split} has no column {column!r}, so it is scored without groups.")
        return pairs
    return replace(pairs, extra=pairs.extra | {"group": [group or "(none)" for group in groups]})


def sample(pairs: Pairs, rows: int | None, seed: int) -> Pairs:
    """At most `rows` rows, drawn at random, in their own order."""
    if rows is None or rows >= len(pairs):
        return pairs
    return pairs.take(sorted(random.Random(seed).sample(range(len(pairs)), rows)))


def hold_out(pairs: Pairs, seed: int) -> tuple[Pairs, Pairs]:
    """Train and dev. Dev takes a tenth of the rows, but never the last of a class."""
    order = random.Random(seed).sample(range(len(pairs)), len(pairs))
    keep = set({pairs.labels[i]: i for i in order}.values())  # one row of each class
    dev = set([i for i in order if i not in keep][: max(len(pairs) // 10, 1)])
    if not dev:
        raise InputError(f"{pairs.source}: too few rows to hold any out. Give more, or --dev.")
    note(f"No --dev: holding out {len(dev):,} of the {len(pairs):,} training rows.")
    return pairs.take([i for i in range(len(pairs)) if i not in dev]), pairs.take(sorted(dev))
