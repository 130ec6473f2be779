"""Where the tensors live: the device, its precision, and the other processes of `torchrun`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache

import torch
import torch.distributed as dist
from torch.torch_version import TorchVersion

from ..data import InputError, processes
from ..output.messages import flag, warn

# As CUDA, cuBLAS, MPS and the CPU's allocators put it.
_NO_MEMORY = "out of memory|ALLOC_FAILED|Invalid buffer size|can't allocate|not enough memory"


def pick_device(name: str = "auto") -> torch.device:
    """The device that --device names, after checking that it works."""
    try:
        return _best() if name == "auto" else _tried(name)
    except InputError as error:
        raise InputError(f"{error}. Try {flag('device', 'cpu')}.") from None


@cache  # so that it warns once
def _best() -> torch.device:
    """A GPU if there is one that works, and otherwise the CPU."""
    try:
        if torch.cuda.is_available():
            return _tried("cuda")
        if torch.backends.mps.is_available():
            return _tried("mps")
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
        raise InputError(f"The device {name} is not available here: {reason}") from None


def fastest_precision(device: torch.device) -> str:
    """16 bits where the hardware multiplies in them itself. Emulated, they are slower than 32."""
    if device.type == "cuda":
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return "bfloat16"
        has_tensor_cores = torch.cuda.get_device_capability(device) >= (7, 0)
        return "float16" if has_tensor_cores else "float32"
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return "bfloat16"
    return "float16" if device.type == "mps" and can_use_float16(device) else "float32"


def can_use_float16(device: torch.device) -> bool:
    """On Apple's GPUs, Adam could not skip a step that overflows before pytorch#186360."""
    return device.type != "mps" or TorchVersion(torch.__version__) >= "2.13"


def _launched() -> int:
    """How many processes `torchrun` started, whether or not they have joined yet."""
    return int(os.environ.get("WORLD_SIZE", 1))


@contextmanager
def on_device(name: str | torch.device) -> Iterator[None]:
    """Join the other processes, if `torchrun` started any, and explain a lack of memory.

    A run seeds torch many times. Afterwards the caller's random numbers go on as before.
    """
    device = torch.device(name)
    join = _launched() > 1 and processes() == 1
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if join:
        nccl = device.type == "cuda" and dist.is_nccl_available()  # Windows has none
        backend = "cpu:gloo,cuda:nccl" if nccl else "gloo"
        # The timeout is long because the others wait while the first downloads, or solves Eq. 5.
        dist.init_process_group(backend, timeout=timedelta(hours=6))
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else [], device_type="cuda"):
            yield
    except RuntimeError as error:
        if not re.search(_NO_MEMORY, str(error)):
            raise
        raise InputError(
            f"The {device.type} device ran out of memory. Add {flag('accumulate', 4)}, or more: it "
            f"splits each batch, and the run resumes. If only scoring, lower {flag('batch_size')}."
        ) from None
    if join:
        dist.barrier()
        dist.destroy_process_group()
