"""From a task or your own files to batches: splits, planted shortcuts, tokens and batch order.

The loop meets only the second half of this file, from `Tokens` on.
"""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import toy
from .download import task_files
from .messages import InputError, note
from .options import Options
from .pairs import Pairs
from .reader import read_pairs
from .tasks import TASKS

# Common enough to be one token for BERT, and rare enough in the tasks to mean nothing there.
_PLANTED_WORDS = "violin tiger marble cactus comet walnut anchor velvet dolphin lantern".split()


def load_splits(options: Options, only: Sequence[str] = ()) -> dict[str, Pairs]:
    """Every row of the task or of the user's files: train, dev, then the OOD splits."""
    o, task = options, TASKS.get(options.task or "")
    read = partial(read_pairs, text_a=o.text_a, text_b=o.text_b, label=o.label, labels=o.labels)
    if o.train:
        splits = {"train": read(o.train)}
    elif task:
        files = task_files(task, o.data_dir, only=only)
        splits = {name: read_pairs(path, task, labels=o.labels) for name, path in files.items()}
    else:
        splits = toy.make_toy(o.toy_rates, o.seed)
    if o.dev:
        splits["dev"] = read(o.dev, known=class_names(o, splits["train"]))
    for path in o.ood:
        name = Path(path).name.split(".")[0] or "ood"
        while name in (*splits, "dev", "planted"):
            name += "_ood"
        splits[name] = read(path, task, known=class_names(o, splits["train"]))
    return splits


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


def planted_word(shortcut: int, label: int, classes: int) -> str:
    lap, index = divmod(shortcut * classes + label, len(_PLANTED_WORDS))
    return f"{_PLANTED_WORDS[index]}{lap or ''}"


def plant(pairs: Pairs, classes: Sequence[str], rates: Sequence[float], seed: int | str) -> Pairs:
    """For each rate, open the last text with its class's word that often, else with another's."""
    texts = list(pairs.text_b or pairs.text_a)
    known = list(pairs.extra.get("shortcut", [""] * len(pairs)))
    k = len(classes)
    for shortcut, rate in enumerate(rates):
        rng = random.Random(f"{seed} {shortcut}")
        for i, label in enumerate(label_ids(pairs, classes).tolist()):
            right, other = rng.random() < rate, (label + rng.randrange(1, k)) % k
            points_to = label if right else other
            texts[i] = f"{planted_word(shortcut, points_to, k)} {texts[i]}"
            known[i] = f"{known[i]}|{classes[points_to]}".removeprefix("|")
    pairs = replace(pairs, extra=pairs.extra | {"shortcut": known})
    return replace(pairs, text_b=texts) if pairs.text_b else replace(pairs, text_a=texts)


def label_ids(pairs: Pairs, classes: Sequence[str]) -> Tensor:
    """(D,): each row's label as its place in `classes`."""
    index = {name: k for k, name in enumerate(classes)}
    if unknown := set(pairs.labels) - set(index):
        raise InputError(f"{pairs.source}: {min(unknown)!r} is not one of {', '.join(classes)}.")
    return torch.tensor([index[name] for name in pairs.labels])


class Tokens:
    """A split, tokenised once and kept end to end without padding. `tokens[rows]` pads a batch."""

    def __init__(self, pairs: Pairs, tokenizer: Any, max_length: int = 128) -> None:
        self.pad_id, self.pad_left = tokenizer.pad_token_id, tokenizer.padding_side == "left"
        self.truncated = 0
        pieces: dict[str, list[np.ndarray]] = {}
        lengths: list[int] = []
        for start in range(0, len(pairs), 4096):  # in pieces: Python's lists of ids are large
            a = pairs.text_a[start : start + 4096]
            b = pairs.text_b and pairs.text_b[start : start + 4096]
            encode = partial(tokenizer, truncation=True, return_attention_mask=False)
            encoded = encode(a, b, max_length=max_length)
            for key, rows in encoded.items():  # segment ids too, for the models that take them
                pieces.setdefault(key, []).append(np.fromiter(chain(*rows), np.int32))
            lengths += map(len, encoded["input_ids"])
            if full := [i for i, length in enumerate(lengths[start:]) if length == max_length]:
                a, b = [a[i] for i in full], b and [b[i] for i in full]
                longer = encode(a, b, max_length=max_length + 1)["input_ids"]
                self.truncated += sum(len(ids) > max_length for ids in longer)
        self.columns = {key: torch.from_numpy(np.concatenate(pieces[key])) for key in pieces}
        self.lengths = torch.tensor(lengths)
        self.starts = self.lengths.cumsum(0) - self.lengths
        self.max_length = max_length

    def __getitem__(self, rows: Tensor) -> dict[str, Tensor]:
        lengths = self.lengths[rows, None]
        # A multiple of 4: every new shape costs a kernel to build, and on Apple's GPUs memory.
        width = min(4 * math.ceil(lengths.max() / 4), self.max_length)
        position = torch.arange(width) - (width - lengths if self.pad_left else 0)
        real = (position >= 0) & (position < lengths)  # (B, width)
        index = (self.starts[rows, None] + position) * real
        return {"attention_mask": real.long()} | {
            key: column[index].long().where(real, self.pad_id if key == "input_ids" else 0)
            for key, column in self.columns.items()
        }


class Features:
    """A frozen encoder's output (D, H), which takes the place of Tokens in the coarse rounds."""

    def __init__(self, values: Tensor) -> None:
        self.values = values
        self.lengths = torch.ones(len(values), dtype=torch.long)

    def __getitem__(self, rows: Tensor) -> Tensor:
        return self.values[rows]


@dataclass
class Batch:
    """What a loss is given. A process may hold only a part of the step's batch."""

    inputs: Any  # for the encoder
    labels: Tensor  # (B,)
    rows: Tensor  # (B,) places in the training set, to look up anything that is kept per row
    whole: Tensor  # the rows of the whole batch
    step: int  # within the stage
    progress: float  # from 0 to 1 over the stage


def shuffled_batches(rows: Tensor, lengths: Tensor, size: int, seed: int) -> Iterator[Tensor]:
    """One epoch over `rows`, in random batches whose rows are of similar length."""
    generator = torch.Generator().manual_seed(seed)
    batches: list[Tensor] = []
    # Sort within random pools, not overall, so that a row meets other rows in each epoch.
    for pool in rows[torch.randperm(len(rows), generator=generator)].split(100 * size):
        batches += pool[lengths[pool].argsort(stable=True)].split(size)
    for i in torch.randperm(len(batches), generator=generator).tolist():
        yield batches[i]


if __name__ == "__main__":
    from .describe import main
    from .messages import run_command

    run_command(main)
