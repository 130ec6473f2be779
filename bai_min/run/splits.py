"""From a task or your own files to the rows of a run: loaded, held out, sampled and planted."""

import random
import re
from collections import defaultdict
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
from ._copies import _copy_keys
from ._editions import _keeps_copies_together
from .options import Options

_NEGATIONS = {"no", "never", "nobody", "nothing"}


def load_splits(
    options: Options, only: Sequence[str] = (), known: Sequence[str] = ()
) -> dict[str, Pairs]:
    """Every row of the task or of the user's files: train, dev, then the OOD splits.

    `known` holds the classes, where a model has them already.
    """
    task = TASKS.get(options.task or "")
    splits = {}
    if task:
        for name, file in task_files(task, options.data_dir, only=only).items():
            splits[name] = read_pairs(file, task, labels=options.labels, group=options.group)
    elif options.task == "toy":
        splits = toy.make_toy(options.toy_rates, options.seed)

    files = _own_files(options, taken=list(splits))
    read = read_files(list(files.values()), options, task, task_classes(options) or known)
    return splits | dict(zip(files, read, strict=True))


def _own_files(options: Options, taken: Sequence[str]) -> dict[str, str]:
    """{split: path} for the user's files. One from --ood is named after its file."""
    files = {}
    if options.train:
        files["train"] = options.train
    if options.dev:
        files["dev"] = options.dev
    for path in options.ood:
        name = Path(path).name.split(".")[0] or "ood"
        while name in (*taken, *files, "dev", "planted"):
            name += "_ood"
        files[name] = path
    return files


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
    splits = dict(splits)
    if "train" in splits and "dev" not in splits:
        together = _keeps_copies_together(options)
        train, dev = _hold_out(splits.pop("train"), options.seed, copies_together=together)
        splits = {"train": train, "dev": dev} | splits

    for name, pairs in splits.items():
        most_rows = options.max_train if name == "train" else options.max_eval
        splits[name] = sample(pairs, most_rows, options.seed)

    if options.group:
        splits = {name: with_groups(pairs, options.group, name) for name, pairs in splits.items()}
        if "train" in splits and not any("group" in pairs.extra for pairs in splits.values()):
            raise InputError(f"No split has the column {options.group!r}, which --group names.")

    if options.plant and "dev" in splits:
        # The test of a planted word is a copy of dev in which it is right only by chance.
        by_chance = [1 / len(classes)] * len(options.plant)
        splits["planted"] = plant(splits["dev"], classes, by_chance, f"{options.seed} planted")
        for name in {"train", "dev"} & set(splits):
            splits[name] = plant(splits[name], classes, options.plant, f"{options.seed} {name}")
    return splits


def with_groups(pairs: Pairs, column: str, split: str) -> Pairs:
    """The rows with extra["group"]. The column "negation" need not exist."""
    groups = pairs.extra.get("group") or pairs.extra.get(column)
    if not groups and column == "negation":
        groups = [_negation_group(text) for text in pairs.text_b or pairs.text_a]
    if not groups:
        note(f"{split} has no column {column!r}, so it is scored without groups.")
        return pairs
    groups = [group or "(none)" for group in groups]
    return replace(pairs, extra=pairs.extra | {"group": groups})


def _negation_group(text: str) -> str:
    """The two groups of the MultiNLI benchmark (Sagawa et al., 2020)."""
    words = re.sub(r"[^\w\s]", "", text.lower()).split()
    return "negation" if _NEGATIONS.intersection(words) else "no negation"


def sample(pairs: Pairs, rows: int | None, seed: int) -> Pairs:
    """At most `rows` rows, drawn at random, in their own order."""
    if rows is None or rows >= len(pairs):
        return pairs
    chosen = random.Random(seed).sample(range(len(pairs)), rows)
    return pairs.take(sorted(chosen))


def hold_out(pairs: Pairs, seed: int) -> tuple[Pairs, Pairs]:
    """Train and dev. Dev takes a tenth of the rows, but never the last of a class.

    All copies of a row go to the same side. Otherwise dev would reward learning by heart.
    """
    return _hold_out(pairs, seed, copies_together=True)


def _hold_out(pairs: Pairs, seed: int, copies_together: bool) -> tuple[Pairs, Pairs]:
    order = random.Random(seed).sample(range(len(pairs)), len(pairs))
    last_of_class = {pairs.labels[row]: row for row in order}
    must_stay = set(last_of_class.values())

    # A bundle is a list of rows that go to the same side.
    bundles = []
    if copies_together:
        bundles = [rows for rows in _copies(pairs, order) if must_stay.isdisjoint(rows)]
    if not bundles:  # as when each class has only one text. The verdict then warns of the copies.
        bundles = [[row] for row in order if row not in must_stay]
    if not bundles:
        raise InputError(f"{pairs.source}: too few rows to hold any out. Give more, or --dev.")

    wanted = max(len(pairs) // 10, 1)
    dev: set[int] = set()
    for bundle in bundles:
        if len(dev) < wanted and len(bundle) <= wanted:
            dev.update(bundle)
    if not dev:  # every text has more copies than dev should have rows
        smallest = min(bundles, key=len)
        dev.update(smallest)

    note(f"No --dev: holding out {len(dev):,} of the {len(pairs):,} training rows.")
    train = [row for row in range(len(pairs)) if row not in dev]
    return pairs.take(train), pairs.take(sorted(dev))


def _copies(pairs: Pairs, order: list[int]) -> list[list[int]]:
    """The rows in `order`, gathered by their texts. Case and spacing do not tell texts apart."""
    keys = [hash(key) for key in _copy_keys(pairs)]  # hashes, so as not to hold every text twice
    rows_with = defaultdict(list)
    for row in order:
        rows_with[keys[row]].append(row)
    return list(rows_with.values())
