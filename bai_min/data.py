"""From labelled texts to batches.

`Pairs` holds the texts and labels of one split. `Tokens` holds the same texts as token ids.
`shuffled_batches` chooses the rows of each training step, and a `Batch` carries them to the loss.
The end of the file has the little plumbing that the other four need.

Shapes: D rows in a split, B rows in a batch, H features from the encoder.
"""

import hashlib
import json
import logging
import math
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from tqdm.auto import tqdm  # it comes with transformers

log = logging.getLogger(__package__)


class InputError(ValueError):
    """Something that the user can mend. The message names the cause and the remedy."""

    def _render_traceback_(self) -> list[str]:
        return [f"InputError: {self}"]  # all that a notebook shows


@dataclass
class Pairs:
    """One split, such as the training set, column by column.

    A row has two texts, such as a premise and a hypothesis. For single texts, such as reviews,
    `text_b` is None. Labels are names, never numbers, so that a model and a file cannot disagree
    about which class is number 0.

    `extra` holds optional columns, with "" where a row has no value:

        id, genre            as the data's publishers give them
        heuristic, subcase   in a test set that is built to defeat shortcuts: which one a row tests
        group                what the row is about, such as a dialect or an identity
        shortcut             where we made the shortcuts ourselves: the label that each one would
                             give the row, such as "entailment|neutral" for two of them
    """

    text_a: list[str]
    text_b: list[str] | None
    labels: list[str]
    extra: dict[str, list[str]] = field(default_factory=dict)
    source: str = ""  # where the rows came from, for messages
    remark: str = ""  # a caveat to print beside their scores, such as "an unofficial copy"

    def __len__(self) -> int:
        return len(self.labels)

    def rows(self) -> "zip[tuple[str, str, str]]":
        """(text_a, text_b, label) for each row. For single texts, text_b is "" here."""
        text_b = self.text_b or [""] * len(self)
        return zip(self.text_a, text_b, self.labels, strict=True)

    def take(self, rows: Sequence[int]) -> "Pairs":
        """The rows with these numbers, in this order."""

        def pick(column: list[str]) -> list[str]:
            return [column[i] for i in rows]

        return replace(
            self,
            text_a=pick(self.text_a),
            text_b=pick(self.text_b) if self.text_b else self.text_b,
            labels=pick(self.labels),
            extra={name: pick(column) for name, column in self.extra.items()},
        )

    def sha256(self) -> str:
        """A fingerprint of the rows, whatever file format they came in."""
        digest = hashlib.sha256()
        for row in self.rows():
            digest.update(json.dumps(row).encode())
        return digest.hexdigest()


def label_ids(pairs: Pairs, classes: Sequence[str]) -> Tensor:
    """(D,): each row's label as its index in `classes`."""
    index_of = {name: k for k, name in enumerate(classes)}
    unknown = set(pairs.labels) - set(classes)
    if unknown:
        raise InputError(f"{pairs.source}: {min(unknown)!r} is not one of {list(classes)}.")
    return torch.tensor([index_of[name] for name in pairs.labels])


class Tokens:
    """A split as token ids. It is tokenised once, and `tokens[rows]` gives a padded batch.

    To save memory, all rows lie end to end without padding. For the rows [5, 6, 7] and [8, 9]:

        columns["input_ids"] = [5, 6, 7, 8, 9]    starts = [0, 3]    lengths = [3, 2]

    `columns` also has "token_type_ids", if the tokenizer gives them. The tokenizer is one of
    Hugging Face's, or is called like one and has a `pad_token_id` and a `padding_side`.
    """

    def __init__(self, pairs: Pairs, tokenizer: Any, max_length: int = 128) -> None:
        self.pad_id = tokenizer.pad_token_id
        self.pad_left = tokenizer.padding_side == "left"
        self.max_length = max_length

        pieces = defaultdict(list)
        lengths: list[int] = []
        for start in range(0, len(pairs), 256):  # Python lists of all the ids would fill memory
            chunk = pairs.take(range(start, min(start + 256, len(pairs))))
            encoded = tokenizer(
                chunk.text_a,
                chunk.text_b,
                max_length=max_length,
                truncation=True,
                return_attention_mask=False,
            )
            for key, rows in encoded.items():
                end_to_end = chain.from_iterable(rows)
                pieces[key].append(np.fromiter(end_to_end, np.int32))
            lengths += [len(ids) for ids in encoded["input_ids"]]

        self.columns = {key: torch.from_numpy(np.concatenate(pieces[key])) for key in pieces}
        self.lengths = torch.tensor(lengths)
        self.starts = self.lengths.cumsum(0) - self.lengths

    def __getitem__(self, rows: Tensor) -> dict[str, Tensor]:
        """The encoder's inputs for these rows: a dict of tensors, each (B, width)."""
        starts = self.starts[rows]
        lengths = self.lengths[rows]
        spans = list(zip(starts.tolist(), (starts + lengths).tolist(), strict=True))

        # Round the width up to a multiple of 4, because every new shape costs time and memory.
        width = min(4 * math.ceil(lengths.max() / 4), self.max_length)
        is_token = torch.arange(width) < lengths[:, None]  # False where there is padding
        if self.pad_left:
            is_token = is_token.flip(1)

        batch = {"attention_mask": is_token.long()}
        for key, column in self.columns.items():
            values = torch.cat([column[start:end] for start, end in spans])
            padding = self.pad_id if key == "input_ids" else 0
            batch[key] = torch.full(is_token.shape, padding)
            batch[key][is_token] = values.long()
        return batch


class Features:
    """A frozen encoder's output (D, H). It stands in for Tokens when only the heads are trained."""

    def __init__(self, values: Tensor) -> None:
        self.values = values
        self.lengths = torch.ones(len(values), dtype=torch.long)  # batching asks for them

    def __getitem__(self, rows: Tensor) -> Tensor:
        return self.values[rows]


@dataclass
class Batch:
    """What a loss is given. That is all the rows of a step or, to save memory, a part of them."""

    inputs: Any  # for the encoder: what Tokens or Features gives for `rows`
    labels: Tensor  # (B,)
    rows: Tensor  # (B,) indices into the training set, to look up anything that is kept per row
    # BAI's losses need no more. The rest is for other methods, whose losses change as they train.
    whole: Tensor  # the indices of all the step's rows: the same as `rows`, unless this is a part
    step: int  # counted from 0 in each call of the training loop
    progress: float  # from 0 at the first step to nearly 1 at the last


def to_device(value: Any, device: torch.device) -> Any:
    """The value with its tensors on the device, also those within a dict or a Batch."""
    if isinstance(value, Tensor):
        return value.to(device, non_blocking=device.type == "cuda")
    if isinstance(value, dict):
        return {key: to_device(item, device) for key, item in value.items()}
    if isinstance(value, Batch):
        return Batch(**to_device(vars(value), device))
    return value


def shuffled_batches(rows: Tensor, lengths: Tensor, size: int, seed: int) -> Iterator[Tensor]:
    """One epoch over `rows`, in random batches. `lengths` (D,) is for the whole split.

    The rows of a batch are of similar length, so that little of it is padding. We sort within
    random pools of 100 batches, and not overall, so that each epoch has different batches.
    """
    generator = torch.Generator().manual_seed(seed)
    shuffled = rows[torch.randperm(len(rows), generator=generator)]
    batches: list[Tensor] = []
    for pool in shuffled.split(100 * size):
        by_length = pool[lengths[pool].argsort(stable=True)]
        batches += by_length.split(size)
    for i in torch.randperm(len(batches), generator=generator).tolist():
        yield batches[i]


def draw(weights: Tensor, count: int, seed: int) -> Tensor:
    """`count` rows in a random order, each about as often as its share of the weights (D,) says.

    Lay the rows end to end, each as long as its weight, and take the row at each of `count` evenly
    spaced points. Unlike independent draws, that never repeats a row more often than it must.
    """
    generator = torch.Generator().manual_seed(seed)
    order = torch.randperm(len(weights), generator=generator)
    ends = weights[order].double().cumsum(dim=0)
    points = (torch.arange(count).double() + 0.5) * ends[-1] / count
    rows = order[torch.searchsorted(ends, points)]
    return rows[torch.randperm(count, generator=generator)]


# Several GPUs. `torchrun` starts one process for each, and all of them run the same code.


def rank() -> int:
    """This process's number, from 0."""
    return dist.get_rank() if processes() > 1 else 0


def processes() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def my_parts(rows: Tensor, parts: int) -> Iterator[tuple[Tensor, float]]:
    """This process's rows of a step in this many parts, each with its share of the step's rows."""
    for part in range(parts):
        mine = rows[rank() * parts + part :: processes() * parts]
        if len(mine) > 0:
            yield mine, len(mine) / len(rows)
        else:  # every process needs gradients to add up, so it takes one row, with no weight
            yield rows[:1], 0.0


def add_up(tensor: Tensor) -> Tensor:
    """Replace the tensor with its sum over the processes."""
    if processes() > 1:
        dist.all_reduce(tensor)
    return tensor


def by_first(compute: Callable[[], Any]) -> Any:
    """Call `compute` in the first process only. Every process gets its result, or its error."""
    if processes() == 1:
        return compute()
    message: list[Any] = [None]
    if rank() == 0:
        try:
            message = [compute()]
        except (InputError, OSError) as error:
            message = [error]
    dist.broadcast_object_list(message)
    if isinstance(message[0], Exception):
        raise message[0]
    return message[0]


# Progress, and files


def progress(items: Iterable[Any], title: str, **more: Any) -> Iterable[Any]:
    """The items, under a bar that shows the time left. A log file gets it every half minute."""
    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    seconds = 0.5 if is_watched else 30
    is_quiet = not title or log.level > logging.INFO or rank() > 0
    timing = dict(delay=seconds, mininterval=seconds, maxinterval=seconds)
    return tqdm(items, title, leave=False, disable=is_quiet, **timing, **more)


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, and take its place only once every byte is on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename = str(path)  # the name that the user knows
        raise
    finally:
        partial.unlink(missing_ok=True)


if __name__ == "__main__" and __package__ == "bai_min":  # a copy of the five files has no commands
    from .commands import main

    main("data")
