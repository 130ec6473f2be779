"""Half precision: which kind to train in, and the scaling of gradients that float16 needs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from .devices import fast_bfloat16

_FIRST_SCALE = 2.0**12  # low enough that a short run loses few steps in finding its own
_DOUBLES_EVERY = 1000  # steps without an overflow


def half_type(precision: str, device: torch.device) -> torch.dtype | None:
    """What --precision means on this device, or None for float32."""
    if precision != "auto":
        return None if precision == "float32" else getattr(torch, precision)
    if fast_bfloat16(device):
        return torch.bfloat16
    tensor_cores = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0)
    return torch.float16 if tensor_cores or device.type == "mps" else None


def autocast(device: torch.device, half: torch.dtype | None) -> ExitStack:
    stack = ExitStack()
    if half:
        stack.enter_context(torch.autocast(device.type, half))
    return stack


def loss_scale(optimizer: torch.optim.Optimizer) -> Tensor:
    """It is kept among the optimizer's settings, so that a checkpoint holds it."""
    group = optimizer.param_groups[0]
    scale = group.get("loss_scale", torch.tensor(_FIRST_SCALE))
    group["loss_scale"] = scale.to(group["params"][0].device)
    return group["loss_scale"]


@contextmanager
def unscaling(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """Small gradients vanish in float16, so they pass through the model times `loss_scale`.

    Within this, each is divided again as it reaches its weight, and the loop sees the true one.
    A step that overflowed is skipped, and halves the scale. None of it waits for the device.
    """
    weights = [w for w in optimizer.param_groups[0]["params"] if w.requires_grad]

    def before_step(*_: object) -> None:
        fine = nn.utils.get_total_norm([w.grad for w in weights if w.grad is not None]).isfinite()
        optimizer.found_inf = (~fine).float()  # type: ignore[attr-defined]  # fused Adam reads it
        loss_scale(optimizer).mul_(torch.where(fine, 2 ** (1 / _DOUBLES_EVERY), 0.5))

    with ExitStack() as hooks:
        hooks.enter_context(optimizer.register_step_pre_hook(before_step))
        for weight in weights:
            hooks.enter_context(weight.register_hook(lambda grad: grad / loss_scale(optimizer)))
        yield
