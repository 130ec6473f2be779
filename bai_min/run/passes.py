"""A model's outputs for many rows: shared among the processes, with progress, and resumable.

The rows are cut up three times, each time for a reason of its own:

    a block   is sorted by length, so that batches have little padding. Sorting all the rows at
              once would scatter the writes to a table that is too large for memory.
    a chunk   of a block is saved when it is done, so that a stopped pass can resume.
    a piece   of a chunk is shared among the processes, and moves the progress bar.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import torch
from torch import Tensor, nn

from ..data import Features, Tokens
from ..evaluate import predict
from ..output.messages import Progress
from ._editions import _in_old_cache
from .devices import add_up, my_share
from .folder import Store
from .precision import autocast

_CHUNK = 4096  # rows
_BLOCK = 16 * _CHUNK
_CLOSE_CALL = 0.3  # a gap between two logits that half precision might reverse
_EXACT_ROWS = 16  # a split's first rows, by whose logits results.py recognises a model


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
    """The module's outputs (rows, width), in the order of `rows`.

    It computes in the precision `half`, if that is given. A `store` keeps the finished chunks
    under `name`.
    """
    if store is None:
        store = Store()
    if rows is None:
        rows = torch.arange(len(inputs.lengths))
    # The first release cached its chunks without blocks. To reuse those, we take one big block.
    block_size = len(rows)
    if len(rows) > _BLOCK and not _in_old_cache(store, name, len(rows)):
        block_size = _BLOCK
        name = f"{name}.by{_BLOCK}"

    progress = Progress(title, len(rows))
    blocks = _Pass(module, inputs, batch_size, half, store, name, progress).blocks(rows, block_size)
    first_block = next(blocks)  # it tells us how wide the outputs are
    table = store.table(len(rows), first_block.shape[1], chain([first_block], blocks))
    progress.update(len(rows))
    return table


def _quick_logits(
    model: nn.Module,
    inputs: Tokens,
    batch_size: int,
    title: str,
    half: torch.dtype,
    store: Store | None = None,
    name: str = "",
) -> Tensor:
    """Logits (rows, K) at the speed of half precision, with the answers of float32.

    Half precision moves a logit by a few hundredths. That can change an answer only where the two
    largest logits are close, so we compute those few rows again in float32.
    """
    logits = one_pass(model, inputs, batch_size, title, half=half, store=store, name=name)
    largest, second = logits.topk(2, dim=1).values.T
    is_clear = (largest - second > _CLOSE_CALL) & logits.isfinite().all(dim=1)
    is_clear[:_EXACT_ROWS] = False
    again = (~is_clear).nonzero()[:, 0]
    logits = logits.clone()  # so as not to change what the store holds
    logits[again] = one_pass(model, inputs, batch_size, f"{title}, close calls", rows=again)
    return logits


@dataclass
class _Pass:
    module: nn.Module
    inputs: Tokens | Features
    batch_size: int
    half: torch.dtype | None
    store: Store
    name: str
    progress: Progress

    def blocks(self, rows: Tensor, block_size: int) -> Iterator[Tensor]:
        """The outputs for one block after another, each in the order of its rows."""
        chunk_number = 0
        for block in rows.split(block_size):
            by_length = self.inputs.lengths[block].argsort(stable=True)
            outputs = None
            for places in by_length.split(_CHUNK):
                compute = partial(self.chunk, block[places], chunk_number * _CHUNK)
                chunk = self.store.remember(f"{self.name}.{chunk_number}", compute)
                if outputs is None:
                    outputs = torch.empty(len(block), chunk.shape[1])
                outputs[places] = chunk
                chunk_number += 1
            assert outputs is not None
            yield outputs

    def chunk(self, rows: Tensor, rows_done: int) -> Tensor:
        """Each process fills in its own rows and leaves zeros elsewhere. The sum has them all."""
        device = next(self.module.parameters()).device
        pieces = []
        for piece in rows.split(8 * self.batch_size):
            # `share` is a number, which is 0 if the piece has too few rows for this process. It
            # then computes one row all the same, only to learn how wide the outputs are.
            mine, share = my_share(torch.arange(len(piece)))
            with autocast(device, self.half):
                my_outputs = predict(self.module, self.inputs, piece[mine], self.batch_size)
            outputs = my_outputs.new_zeros(len(piece), my_outputs.shape[1])
            if share > 0:
                outputs[mine] = my_outputs
            pieces.append(outputs)
            rows_done += len(piece)
            self.progress.update(rows_done)
        return add_up(torch.cat(pieces).to(device)).cpu()
