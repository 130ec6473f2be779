"""From labelled texts to batches.

`Pairs` holds the texts and labels of one split. `Tokens` holds the same texts as token ids.
`shuffled_batches` chooses the rows of each training step, and a `Batch` carries them to the loss.

Shapes: D rows in a split, B rows in a batch, H features from the encoder.
"""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, is_dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor


class InputError(ValueError):
    """Something that the user can mend. The message names the cause and the remedy."""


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
        self.truncated = 0  # how many rows were longer than max_length

        pieces = defaultdict(list)
        lengths: list[int] = []
        for start in range(0, len(pairs), 256):  # Python lists of all the ids would fill memory
            chunk = pairs.take(range(start, min(start + 256, len(pairs))))
            encoded = _tokenize(chunk, tokenizer, max_length)
            for key, rows in encoded.items():
                end_to_end = chain.from_iterable(rows)
                pieces[key].append(np.fromiter(end_to_end, np.int32))
            chunk_lengths = [len(ids) for ids in encoded["input_ids"]]
            lengths += chunk_lengths
            self.truncated += _count_truncated(chunk, chunk_lengths, tokenizer, max_length)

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


def _tokenize(pairs: Pairs, tokenizer: Any, max_length: int) -> dict[str, list[list[int]]]:
    return tokenizer(
        pairs.text_a,
        pairs.text_b,
        max_length=max_length,
        truncation=True,
        return_attention_mask=False,
    )


def _count_truncated(pairs: Pairs, lengths: list[int], tokenizer: Any, max_length: int) -> int:
    """How many rows lost tokens.

    A row of exactly max_length may just have fitted. So we tokenise those with room for one more.
    """
    full_rows = [i for i, length in enumerate(lengths) if length == max_length]
    if not full_rows:
        return 0
    with_one_more = _tokenize(pairs.take(full_rows), tokenizer, max_length + 1)
    return sum(len(ids) > max_length for ids in with_one_more["input_ids"])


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
    """The value with its tensors on the device, also those within a dict or a dataclass."""
    if isinstance(value, Tensor):
        return value.to(device, non_blocking=device.type == "cuda")
    if isinstance(value, dict):
        return {key: to_device(item, device) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        moved_fields = to_device(vars(value), device)
        return type(value)(**moved_fields)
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


# A copy of the five files needs nothing below this line.

if __name__ == "__main__":  # python -m bai_min.data
    from .commands import main

    main("data")
