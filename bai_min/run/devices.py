"""Where the tensors live: the device, its precision, and the other processes of `torchrun`.

`torchrun` starts one process for each GPU, and numbers them from 0: that is a process's rank. All
of them run the same code on their own share of each batch. Without it there is one, of rank 0.
"""

import ctypes
import os
import platform
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ..data import InputError
from ..data import to_device as to_device  # the first release had it here
from ..output.messages import warn

T = TypeVar("T")
# As CUDA, cuBLAS, MPS and the CPU's allocators put it.
_NO_MEMORY = "out of memory|ALLOC_FAILED|Invalid buffer size|can't allocate|not enough memory"


def pick_device(name: str = "auto") -> torch.device:
    """The device that --device names, after checking that it works."""
    try:
        return _best() if name == "auto" else _tried(name)
    except InputError as error:
        raise InputError(f"--device {error}. Try --device cpu.") from None


@cache  # so that it warns once
def _best() -> torch.device:
    """A GPU if there is one that works, and otherwise the CPU."""
    if torch.cuda.is_available():
        name = "cuda"
    elif torch.backends.mps.is_available():
        name = "mps"
    else:
        name = "cpu"
    try:
        return _tried(name)
    except InputError as error:
        if _launched() > 1:  # the others would wait for this one on their GPUs
            raise
        warn(f"{error}. Using the CPU instead.")
        return torch.device("cpu")


def _tried(name: str) -> torch.device:
    """The device of this name, once it has computed a small product."""
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    try:
        one = torch.ones(1, 1, device=name)
        (one @ one).item()  # a GPU reports its errors only when it is waited for
        return one.device
    except (RuntimeError, AssertionError, ImportError, torch.cuda.DeferredCudaCallError) as error:
        first_line = str(error).strip().partition("\n")[0]
        reason = first_line[:300].rstrip(".")
        raise InputError(f"{name} is not available here: {reason}") from None


def fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16 itself. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def rank() -> int:
    """This process's number, from 0."""
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


def processes() -> int:
    """How many processes have joined each other."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def _launched() -> int:
    """How many processes `torchrun` started, whether or not they have joined yet."""
    return int(os.environ.get("WORLD_SIZE", 1))


@contextmanager
def on_device(device: torch.device) -> Iterator[None]:
    """Join the other processes, if `torchrun` started any, and explain a lack of memory."""
    join = _launched() > 1 and processes() == 1
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if join:
        nccl = device.type == "cuda" and dist.is_nccl_available()  # Windows has none
        # The timeout is long because the others wait while the first downloads, or solves Eq. 5.
        dist.init_process_group("nccl" if nccl else "gloo", timeout=timedelta(hours=6))
    try:
        yield
    except RuntimeError as error:
        if not re.search(_NO_MEMORY, str(error)):
            raise
        raise InputError(
            f"The {device.type} device ran out of memory. Run the same command with a higher "
            "--accumulate, such as 4: it splits each batch, and the run resumes. "
            "When only scoring, lower --batch-size."
        ) from None
    if join:
        dist.barrier()
        dist.destroy_process_group()


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Keep freed memory for the next tensor, in a loop that makes large ones at every step.

    glibc hands them back to the system, and getting them again takes longer than Eq. 5 itself.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc, trim_threshold, mmap_threshold, mmap_max = ctypes.CDLL(None), -1, -3, -4  # malloc.h
    libc.mallopt(mmap_max, 0)
    libc.mallopt(trim_threshold, -1)
    try:
        yield
    finally:  # the values that glibc reaches by itself, once it has seen large tensors
        libc.mallopt(mmap_max, 2**16)
        libc.mallopt(mmap_threshold, 2**25)
        libc.mallopt(trim_threshold, 2**26)
        libc.malloc_trim(0)


def by_first(compute: Callable[[], T]) -> T:
    """Call `compute` in the first process only. Every process gets its result, or its error."""
    if processes() == 1:
        return compute()
    outcome: Any = None
    if rank() == 0:
        try:
            outcome = compute()
        except (InputError, OSError) as error:
            outcome = error
    message = [outcome]
    dist.broadcast_object_list(message)  # fills the list with what the first process has in it
    outcome = message[0]
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def my_share(rows: Tensor, part: int = 0, parts: int = 1) -> tuple[Tensor, float]:
    """This process's rows of one part of a batch, and the weight that their mean loss has.

    Gradients are averaged over the processes and summed over the parts, so these weights give
    the whole batch's mean however unevenly it divides. A process without rows must still take
    part in the average: it gets one row, with no weight.
    """
    num_shares = processes() * parts
    first_row = rank() * parts + part
    mine = rows[first_row::num_shares]
    if len(mine) == 0:
        return rows[:1], 0.0
    return mine, len(mine) / len(rows) * processes()


def add_up(tensor: Tensor) -> Tensor:
    """The sum over the processes."""
    if processes() > 1:
        dist.all_reduce(tensor)
    return tensor


def seed_step(seed: int, step: int, device: torch.device) -> None:
    """Make this step's random numbers depend on nothing that came before it."""
    value = hash((seed, step, rank())) % 2**32
    if device.type == "cpu":
        # torch.manual_seed visits every kind of device, which takes longer than a step of the toy.
        torch.default_generator.manual_seed(value)
    else:
        torch.manual_seed(value)


class _Objective(nn.Module):
    """A model and its loss as one module, since DistributedDataParallel sees only `forward`."""

    def __init__(self, model: nn.Module, loss: Callable[..., Tensor]) -> None:
        super().__init__()
        self.model = model
        self.loss = loss

    def forward(self, batch: Any) -> Tensor:
        return self.loss(self.model, batch)


def parallel(model: nn.Module, loss: Callable[..., Tensor]) -> nn.Module:
    """A module that computes `loss(model, batch)`, and averages gradients over the processes."""
    objective = _Objective(model, loss)
    return objective if processes() == 1 else nn.parallel.DistributedDataParallel(objective)
