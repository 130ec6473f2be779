"""A model's outputs for many rows: shared among the processes, with progress, and resumable."""

from functools import partial
from itertools import chain

import torch
from torch import Tensor, nn

from ..data import Features, Tokens
from ..evaluate import predict
from ..output.messages import Progress
from .devices import add_up, my_share
from .folder import Store
from .precision import autocast

_CHUNK = 4096  # rows in each file of the cache
_BLOCK = 16 * _CHUNK  # rows that are sorted together, so that a table on the disk fills in order


def one_pass(
    module: nn.Module,
    inputs: Tokens | Features,
    batch_size: int,
    title: str,
    *,
    rows: Tensor | None = None,
    half: torch.dtype | None = None,
    store: Store | None = None,
    name: str = "",
) -> Tensor:
    """What `predict` gives. A `store` keeps the finished chunks under `name`."""
    store, device = store or Store(), next(module.parameters()).device
    rows = torch.arange(len(inputs.lengths)) if rows is None else rows
    progress = Progress(title, len(rows))

    def compute(chunk: Tensor, done: int) -> Tensor:
        pieces = []
        for piece in chunk.split(8 * batch_size):
            mine, share = my_share(torch.arange(len(piece)))
            with autocast(device, half):
                output = predict(module, inputs, piece[mine], batch_size)
            pieces.append(output.new_zeros(len(piece), output.shape[1]))
            if share:
                pieces[-1][mine] = output
            progress.update(done := done + len(piece))
        return add_up(torch.cat(pieces).to(device)).cpu()

    # Up to 2**19 rows may be in a cache that has all of them sorted together, under the bare name.
    if len(rows) <= _BLOCK or (len(rows) <= 2**19 and store.load(f"{name}.0") is not None):
        size = len(rows)
    else:
        size, name = _BLOCK, f"{name}.by{_BLOCK}"

    def block(start: int) -> Tensor:
        order = inputs.lengths[rows[start : start + size]].argsort(stable=True)
        for i, places in enumerate(order.split(_CHUNK), start // _CHUNK):
            part = store.remember(f"{name}.{i}", partial(compute, rows[start + places], i * _CHUNK))
            if i * _CHUNK == start:
                outputs = torch.empty(len(order), part.shape[1])
            outputs[places] = part
        return outputs

    first, rest = block(0), map(block, range(size, len(rows), size))
    table = store.table(len(rows), first.shape[1], chain([first], rest))
    progress.update(len(rows))
    return table
