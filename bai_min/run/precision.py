"""Half precision: which kind to train in, and the scaling of gradients that float16 needs.

bfloat16 has the range of float32, and needs no care. In float16 a small gradient rounds to 0. So
the loss is multiplied by a large number, the loss scale, and each gradient is divided by it again.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.torch_version import TorchVersion

from .devices import fast_bfloat16

_FIRST_SCALE = 2.0**12  # low enough that a short run loses few steps in finding its own
_DOUBLES_EVERY = 1000  # steps without an overflow


def half_type(precision: str, device: torch.device) -> torch.dtype | None:
    """What --precision means on this device, or None for float32."""
    if precision == "float32":
        return None
    if precision != "auto":
        return getattr(torch, precision)
    if fast_bfloat16(device):
        return torch.bfloat16
    if _fast_float16(device):
        return torch.float16
    return None


def _fast_float16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (7, 0)  # it has tensor cores
    return device.type == "mps" and _adam_can_skip_a_step(device)


def _adam_can_skip_a_step(device: torch.device) -> bool:
    """Whether fused Adam reads `found_inf`. On Apple's GPUs it did not, before pytorch#186360."""
    return device.type != "mps" or TorchVersion(torch.__version__) >= "2.13"


def autocast(device: torch.device, half: torch.dtype | None) -> ExitStack:
    """A context in which the model computes in `half`. With None, it changes nothing."""
    stack = ExitStack()
    if half:
        stack.enter_context(torch.autocast(device.type, half))
    return stack


def loss_scale(optimizer: torch.optim.Optimizer) -> Tensor:
    """The current scale. It is kept among the optimizer's settings, which a checkpoint holds."""
    group = optimizer.param_groups[0]
    scale = group.get("loss_scale", torch.tensor(_FIRST_SCALE))
    group["loss_scale"] = scale.to(group["params"][0].device)
    return group["loss_scale"]


@contextmanager
def unscaling(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """Within this, each gradient is divided by `loss_scale` as it reaches its weight.

    So the loop sees true gradients. A step in which they overflowed is skipped, and halves the
    scale. Any other step raises it a little.
    """
    weights = [weight for weight in optimizer.param_groups[0]["params"] if weight.requires_grad]

    def unscale(gradient: Tensor) -> Tensor:
        return gradient / loss_scale(optimizer)

    def before_step(*_: object) -> None:
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        finite = nn.utils.get_total_norm(gradients).isfinite()
        _skip_step_unless(finite, optimizer)
        loss_scale(optimizer).mul_(torch.where(finite, 2 ** (1 / _DOUBLES_EVERY), 0.5))

    with ExitStack() as hooks:
        hooks.enter_context(optimizer.register_step_pre_hook(before_step))
        for weight in weights:
            hooks.enter_context(weight.register_hook(unscale))
        yield


def _skip_step_unless(finite: Tensor, optimizer: torch.optim.Optimizer) -> None:
    if _adam_can_skip_a_step(finite.device):
        # Adam reads this on the device, so the loop need not wait for the answer.
        optimizer.found_inf = (~finite).float()  # type: ignore[attr-defined]
    elif not finite:
        optimizer.zero_grad()  # Adam leaves alone a weight that has no gradient
