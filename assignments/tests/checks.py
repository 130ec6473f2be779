"""What the assignments' tests share. BAI_SEED varies their inputs, as it does in grading."""

import math
import os
import random
import sys
from pathlib import Path

import pytest
import torch

SEED = int(os.environ.get("BAI_SEED", "0"))
_ROOT = Path(__file__).resolve().parents[1]
_IS_A_STUDENTS_COPY = (_ROOT / "handouts").is_dir() and not (_ROOT / "build.py").exists()

# A result in another base, or in other units, is the right one times a constant.
BASES = {1 / math.log(2): "base 2", 1 / math.log(10): "base 10"}
_SLIPS = {
    **{
        factor: f"Your logarithms seem to be in {base}. Use natural ones."
        for factor, base in BASES.items()
    },
    -1: "The sign is the opposite of the right one.",
    100: "That is in percent. Give a share, from 0 to 1.",
}


@pytest.fixture(autouse=True)
def seeded():
    random.seed(SEED)
    torch.default_generator.manual_seed(SEED)  # torch.manual_seed, for the CPU alone
    if _IS_A_STUDENTS_COPY:  # then an installed bai_min must not pass their tests for them
        for name, module in list(sys.modules.items()):
            if name.startswith("bai_min.") and _ROOT not in Path(module.__file__).resolve().parents:
                pytest.exit(f"{name} came from {module.__file__}. Put yours back in {_ROOT}.", 2)


def require(holds, why):
    __tracebackhide__ = True
    if not holds:
        pytest.fail(why)


def _show(x):
    if x.dim() == 0:
        return f"{x.item():.4g}"
    return "[" + ", ".join(_show(part) for part in x) + "]"


def _slip(got, expected):
    """A sentence on the constant by which `got` is off, if it is a familiar one."""
    for factor, hint in _SLIPS.items():
        if torch.allclose(got, factor * expected, rtol=1e-3):
            return hint + " "
    return ""


def close(got, expected, why, tolerance=1e-4):
    """Fail with `why` unless the shapes agree, and the values to within rounding."""
    __tracebackhide__ = True
    require(isinstance(got, torch.Tensor | float | int), f"Expected numbers, and got {got!r}.")
    got, expected = (torch.as_tensor(x).detach().double() for x in (got, expected))
    shapes = f"The shape is {tuple(got.shape)}, and should be {tuple(expected.shape)}."
    require(got.shape == expected.shape, shapes)
    require(got.isfinite().all(), f"{why} Got NaN or infinity.")
    seen = f" Got {_show(got)}, expected {_show(expected)}." if got.numel() <= 8 else ""
    require(torch.allclose(got, expected, tolerance, tolerance), _slip(got, expected) + why + seen)


def gradient(value, by, why):
    """∂ value / ∂ by, or a failure with `why` if autograd finds no path between them."""
    __tracebackhide__ = True
    require(isinstance(value, torch.Tensor) and value.requires_grad, why)
    (found,) = torch.autograd.grad(value, by, allow_unused=True)
    require(found is not None, why)
    return found


def differentiable(function, x, why):
    """Autograd's gradient of a scalar function must agree with finite differences."""
    __tracebackhide__ = True
    leaf = x.clone().requires_grad_()
    found = gradient(function(leaf), leaf, why)
    steps = 0.01 * torch.eye(x.numel()).reshape(-1, *x.shape)
    slopes = [(function(x + step) - function(x - step)).detach() / 0.02 for step in steps]
    close(found, torch.stack(slopes).reshape(x.shape), why, 5e-3)
