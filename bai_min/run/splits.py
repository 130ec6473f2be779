"""From a task or your own files to the rows of a run: loaded, held out, sampled and planted."""

import random
from collections.abc import Sequence
from pathlib import Path

from ..data import InputError, Pairs
from ..output.messages import note
from ..reader import read_files, read_pairs
from ..reader.download import task_files
from ..reader.tasks import TASKS
from ..shortcuts import toy
from ..shortcuts.planting import plant
from .options import Options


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
        splits, known = toy.make_toy(o.toy_rates, o.seed), toy.CLASSES
    files = {name: path for name, path in (("train", o.train), ("dev", o.dev)) if path}
    for path in o.ood:
        name = Path(path).name.split(".")[0] or "ood"
        while name in (*splits, *files, "dev", "planted"):
            name += "_ood"
        files[name] = path
    read = read_files(list(files.values()), o, task, task.labels if task else known)
    return splits | dict(zip(files, read, strict=True))


def class_names(options: Options, train: Pairs) -> tuple[str, ...]:
    """The classes in the order of the model's outputs."""
    if options.task:
        return toy.CLASSES if options.task == "toy" else TASKS[options.task].labels
    return options.labels or tuple(sorted(set(train.labels), key=lambda s: (s.zfill(9), s)))


def prepare(splits: dict[str, Pairs], classes: Sequence[str], options: Options) -> dict[str, Pairs]:
    """Hold out a dev set if there is none, take the samples, and plant the shortcuts."""
    o = options
    if "train" in splits and "dev" not in splits:
        train, dev = hold_out(splits["train"], o.seed)
        splits = {"train": train, "dev": dev} | {k: v for k, v in splits.items() if k != "train"}
    splits = {
        name: sample(pairs, o.max_train if name == "train" else o.max_eval, o.seed)
        for name, pairs in splits.items()
    }
    if o.plant and "dev" in splits:
        chance = [1 / len(classes)] * len(o.plant)
        splits["planted"] = plant(splits["dev"], classes, chance, f"{o.seed} planted")
        for name in {"train", "dev"} & set(splits):
            splits[name] = plant(splits[name], classes, o.plant, f"{o.seed} {name}")
    return splits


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
