"""A model's outputs for many rows: shared among the processes, with progress, and resumable."""

import torch
from torch import Tensor, nn

from ..data import Features, Tokens
from ..evaluate import predict
from ..output.messages import Progress
from .devices import add_up, my_share
from .folder import Store
from .precision import autocast

_CHUNK = 4096  # rows in each file of the cache
_BLOCK = 2**19  # rows that are sorted together, so that a table on the disk fills piece by piece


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
    store, table, device = store or Store(), None, next(module.parameters()).device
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

    blocks = enumerate(inputs.lengths[rows].split(_BLOCK))
    order = torch.cat([i * _BLOCK + lengths.argsort(stable=True) for i, lengths in blocks])
    name += ".blocks" * (len(rows) > _BLOCK)  # an older cache has these rows in another order
    for i, places in enumerate(order.split(_CHUNK)):
        if (part := store.load(f"{name}.{i}")) is None:
            store.save(f"{name}.{i}", part := compute(rows[places], i * _CHUNK))
        if table is None:
            table = store.table(len(rows), part.shape[1])
        table[places] = part
    progress.update(len(rows))
    assert table is not None
    return table
