"""From labelled texts to batches: Pairs, then Tokens, then a Batch at a time."""

import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor


class InputError(ValueError):
    """Something that the user can mend. The message names the cause and the remedy."""


@dataclass
class Pairs:
    """One split, column by column. `text_b` is None for single texts.

    Labels are names, never numbers, so that no two parts can disagree on an order.
    `extra` holds optional columns, with "" where a row has none: id, genre, heuristic, subcase,
    group, and shortcut (the class that each known shortcut points to, joined by "|").
    """

    text_a: list[str]
    text_b: list[str] | None
    labels: list[str]
    extra: dict[str, list[str]] = field(default_factory=dict)
    source: str = ""  # where the rows came from, for messages
    remark: str = ""  # what a reader of their scores should know

    def __len__(self) -> int:
        return len(self.labels)

    def rows(self) -> "zip[tuple[str, str, str]]":
        """(text_a, text_b or "", label) for each row."""
        return zip(self.text_a, self.text_b or [""] * len(self), self.labels, strict=True)

    def take(self, rows: Sequence[int]) -> "Pairs":
        def pick(column: list[str]) -> list[str]:
            return [column[i] for i in rows]

        return replace(
            self,
            text_a=pick(self.text_a),
            text_b=self.text_b and pick(self.text_b),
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
    """(D,): each row's label as its place in `classes`."""
    index = {name: k for k, name in enumerate(classes)}
    if unknown := set(pairs.labels) - set(index):
        raise InputError(f"{pairs.source}: {min(unknown)!r} is not one of {list(classes)}.")
    return torch.tensor([index[name] for name in pairs.labels])


class Tokens:
    """A split, tokenised once and kept end to end without padding. `tokens[rows]` pads a batch.

    The tokenizer is one of Hugging Face's, or is called like one. It needs a `pad_token_id` and a
    `padding_side`.
    """

    def __init__(self, pairs: Pairs, tokenizer: Any, max_length: int = 128) -> None:
        self.pad_id, self.pad_left = tokenizer.pad_token_id, tokenizer.padding_side == "left"
        self.truncated = 0  # rows that were longer than max_length
        pieces: dict[str, list[np.ndarray]] = {}
        lengths: list[int] = []
        for start in range(0, len(pairs), 256):  # many lists of ids at once are large and slow
            a = pairs.text_a[start : start + 256]
            b = pairs.text_b and pairs.text_b[start : start + 256]
            encode = partial(tokenizer, truncation=True, return_attention_mask=False)
            encoded = encode(a, b, max_length=max_length)
            for key, rows in encoded.items():  # segment ids too, for the models that take them
                pieces.setdefault(key, []).append(np.fromiter(chain(*rows), np.int32))
            lengths += map(len, encoded["input_ids"])
            # A row that fills max_length was cut only if one more token would have been taken.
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
    """What a loss is given: a step's rows or, where memory is short, a part of them."""

    inputs: Any  # for the encoder
    labels: Tensor  # (B,)
    rows: Tensor  # (B,) places in the training set, to look up anything that is kept per row
    whole: Tensor  # the rows of the whole batch
    step: int  # within the stage
    progress: float  # from 0 to 1 over the stage


def to_device(value: Any, device: torch.device) -> Any:
    """The value with its tensors on the device, also those within a dict or a Batch."""
    if isinstance(value, dict):
        return {key: to_device(item, device) for key, item in value.items()}
    if isinstance(value, Batch):
        return Batch(**to_device(vars(value), device))
    if isinstance(value, Tensor):
        return value.to(device, non_blocking=device.type == "cuda")
    return value


def shuffled_batches(rows: Tensor, lengths: Tensor, size: int, seed: int) -> Iterator[Tensor]:
    """One epoch over `rows`, in random batches whose rows are of similar length."""
    generator = torch.Generator().manual_seed(seed)
    batches: list[Tensor] = []
    # Sort within random pools, not overall, so that a row meets other rows in each epoch.
    for pool in rows[torch.randperm(len(rows), generator=generator)].split(100 * size):
        batches += pool[lengths[pool].argsort(stable=True)].split(size)
    for i in torch.randperm(len(batches), generator=generator).tolist():
        yield batches[i]


if __name__ == "__main__":  # python -m bai_min.data. A copy of the five files needs none of it.
    from .commands import main

    main("data")
