"""From a task or your own files to the rows of a run: loaded, held out, sampled and planted."""

import random
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..data import InputError, Pairs
from ..output.messages import flag, note
from ..shortcuts import toy
from ..shortcuts.toy import plant
from ..verdict.measures import copy_keys
from .options import Options

_NEGATIONS = {"no", "never", "nobody", "nothing"}

Splits = dict[str, Pairs]
Reading = dict[str, Any]  # the fields of reader.Reading: the classes, and what the labels mean


def load_splits(options: Options, only: Sequence[str] = ()) -> Splits:
    """Every row of the task or of the user's files: train, dev, then the OOD splits."""
    return read_rows(options, only=only)[0]


def read_rows(
    options: Options, data: Any = None, known: Reading | None = None, only: Sequence[str] = ()
) -> tuple[Splits, Reading]:
    """The splits of `data`, which is one table or several, or else those that the options name.

    With {"train": None, "ood": table}, they are those that the options name and that table.
    `known` is how a model has read its rows before. `only` spares a task's other downloads.
    """
    others = [(Path(path).name.split(".")[0] or "ood", path) for path in options.ood]
    if isinstance(data, dict) and "train" in data and data["train"] is None:
        others += [(name, table) for name, table in data.items() if name != "train"]
        data = None
    splits = {}
    if options.task == "toy" and data is None:
        splits = toy.make_toy(options.toy_rates, options.seed)
        known = known or {"classes": toy.CLASSES}
        if not others:
            return splits, known

    from .. import reader  # here, because the toy does without it, and without pandas
    from ..reader.download import task_files
    from ..reader.tasks import TASKS

    task = TASKS.get(options.task or "")
    if data is not None:
        tables = reader.named_tables(data)
    elif task:
        tables = task_files(task, options.data_dir, only)
    else:
        tables = {name: getattr(options, name) for name in ("train", "dev")}
        tables = {name: path for name, path in tables.items() if path}
    for name, table in others:
        while name in (*splits, *tables, "dev", "planted"):
            name += "_ood"
        tables[name] = table

    before = reader.Reading(**known) if known else None
    read, reading = reader.read_splits(tables, task=task, known=before, **options.file_flags())
    return splits | read, asdict(reading)


def with_tables(data: Any, keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A call's data, and its other keywords that have a value. `dev=` and its like take a table."""
    given = {name: value for name, value in keywords.items() if value is not None}
    if (data is not None) + len({"task", "train"} & set(given)) > 1:
        raise InputError("Give the training rows once: as the first argument, train= or task=.")
    if data is not None:
        given["train"] = data
    if all(_are_paths(given[name]) for name in ("train", "dev", "ood") if name in given):
        return None, given

    from .. import reader

    tables: dict[str, Any] = {"train": None}
    if "train" in given:
        tables = reader.named_tables(given.pop("train"))
        given["task"] = None
    elif "dev" in given:
        raise InputError("dev= needs your own training rows. Beside a task, give yours as ood=.")
    more = {"dev": given.pop("dev")} if "dev" in given else {}
    if not _are_paths(given.get("ood", [])):
        ood = given.pop("ood")
        several = ood if isinstance(ood, list | tuple) and not reader.is_table(ood) else [ood]
        more |= {f"ood{i + 1}" if i else "ood": table for i, table in enumerate(several)}
    for name in tables.keys() & more.keys():
        raise InputError(f"The data has a split {name!r} already. Leave out {name}=.")
    return tables | more, given


def _are_paths(value: Any) -> bool:
    values = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(item, str | Path) for item in values)


def options_to_score(metrics: dict[str, Any], given: dict[str, Any], own_rows: bool) -> Options:
    """The options that choose the rows to test a model on. By default they are a run's own."""
    config = metrics.get("config", {})
    task = given.get("task", config.get("task"))
    if own_rows or not config or task != config["task"] or "train" in given:
        # The toy's encoder, since no model is to be looked up. A run's task only names its labels.
        return Options(**{"model": "toy", "task": None if "train" in given else task} | given)
    return Options.stored(config, repair=None, **given)


def task_classes(options: Options) -> Sequence[str]:
    """The task's classes, or none without a task."""
    if options.task in (None, "toy"):
        return toy.CLASSES if options.task else ()
    from ..reader.tasks import TASKS

    return TASKS[str(options.task)].labels


def prepare(splits: Splits, classes: Sequence[str], options: Options) -> Splits:
    """Hold out a dev set if there is none, take the samples, mark groups and plant shortcuts."""
    splits = dict(splits)
    if "train" in splits and "dev" not in splits:
        train, dev = hold_out(splits.pop("train"), options.seed, options.parts_copies)
        splits = {"train": train, "dev": dev} | splits

    for name, pairs in splits.items():
        if name == "train" and options.short_rows:
            lengths = [len(f"{text_a} {text_b}".split()) for text_a, text_b, _ in pairs.rows()]
            pairs = pairs.take(
                [i for i, words in enumerate(lengths) if words <= options.short_rows]
            )
        most_rows = options.max_train if name == "train" else options.max_eval
        splits[name] = with_groups(sample(pairs, most_rows, options.seed), options.group)
    if options.group and "train" in splits and not any("group" in p.extra for p in splits.values()):
        raise InputError(f"No split has the column of {flag('group', options.group)}.")

    if options.plant and "dev" in splits:
        # The test of a planted word is a copy of dev in which it is right only by chance.
        by_chance = [1 / len(classes)] * len(options.plant)
        splits["planted"] = plant(splits["dev"], classes, by_chance, f"{options.seed} planted")
        for name in {"train", "dev"} & set(splits):
            splits[name] = plant(splits[name], classes, options.plant, f"{options.seed} {name}")
    return splits


def with_groups(pairs: Pairs, column: str | None) -> Pairs:
    """The rows with extra["group"], if they have this column. "negation" need not exist."""
    groups = pairs.extra.get("group") or pairs.extra.get(column or "")
    if not groups and column == "negation":
        groups = [_negation_group(text) for text in pairs.text_b or pairs.text_a]
    if not column or not groups:
        return pairs
    return replace(pairs, extra=pairs.extra | {"group": [group or "(none)" for group in groups]})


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


def hold_out(pairs: Pairs, seed: int, parts_copies: bool = False) -> tuple[Pairs, Pairs]:
    """Train and dev. Dev takes a tenth of the rows, but never the last of a class.

    All copies of a row go to the same side. Otherwise dev would reward learning by heart.
    """
    order = random.Random(seed).sample(range(len(pairs)), len(pairs))
    last_of_class = {pairs.labels[row]: row for row in order}
    must_stay = set(last_of_class.values())
    keys = list(copy_keys(pairs))
    copies = defaultdict(list)
    for row in order:
        copies[keys[row]].append(row)

    # A bundle is a list of rows that go to the same side.
    bundles = [rows for rows in copies.values() if must_stay.isdisjoint(rows)]
    if parts_copies or not bundles:  # as when each class has only one text
        bundles = [[row] for row in order if row not in must_stay]
    if not bundles:
        raise InputError(f"{pairs.source}: too few rows to hold any out. Give more.")

    wanted = max(len(pairs) // 10, 1)
    dev: set[int] = set()
    for bundle in bundles:
        if len(dev) < wanted and len(bundle) <= wanted:
            dev.update(bundle)
    if not dev:  # every text has more copies than dev should have rows
        smallest = min(bundles, key=len)
        dev.update(smallest)

    note(f"Holding out {len(dev):,} of the {len(pairs):,} rows as dev, to score on.")
    train = [row for row in range(len(pairs)) if row not in dev]
    return pairs.take(train), pairs.take(sorted(dev))
