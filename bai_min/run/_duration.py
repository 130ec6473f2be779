"""How long a run will take: a rough guess before its first step, and a better one soon after."""

import time
from typing import TYPE_CHECKING

import torch
from torch import nn

from ..output.messages import duration, note, warn
from .options import Options

if TYPE_CHECKING:
    from .full import Run

_HOURS = 6000  # seconds. A run on a CPU that is longer than this gets a warning.


def _warn_if_slow(run: "Run", model: nn.Module) -> None:
    """Before the first step on a CPU, say so if the run will take hours."""
    if run.device.type != "cpu":
        return
    linear_layers = [module for module in model.modules() if isinstance(module, nn.Linear)]
    num_weights = sum(layer.weight.numel() for layer in linear_layers)
    tokens_a_row = float(run.tokens["train"].lengths.float().mean())
    # A weight costs a token two operations on the way forward, and four on the way back.
    operations = 6 * num_weights * tokens_a_row * run.naive_rows * run.passes
    if operations < 1e9 * _HOURS:  # no CPU is that slow, so we need not time this one
        return
    seconds = operations / _operations_a_second(run.half or torch.float32)
    if seconds >= _HOURS:
        warn(f"on this CPU, the run will take roughly {duration(seconds)}. {_remedy(run.options)}")


def _operations_a_second(dtype: torch.dtype) -> float:
    """The speed of this CPU in training, which is about 70% of that in one matrix product."""
    size = 768
    matrix = torch.ones(size, size, dtype=dtype)
    times = []
    for _ in range(5):
        started = time.perf_counter()
        torch.mm(matrix, matrix)
        times.append(time.perf_counter() - started)
    return 0.7 * 2 * size**3 / min(times)


def _remedy(options: Options) -> str:
    if options.preset == "laptop" or options.repair:
        return "Fewer --steps, and a lower --max-train and --max-eval, make it shorter."
    if options.task is None:
        return "With --preset laptop, a smaller model learns from a sample in about half an hour."
    command = f"python -m bai_min.train --task {options.task} --preset laptop"
    if options.data_dir:
        folder = f'"{options.data_dir}"' if " " in options.data_dir else options.data_dir
        command += f" --data-dir {folder}"
    return f"This command takes about half an hour:\n    {command}"


def _announce_time(run: "Run", seconds_a_step: float) -> None:
    steps = run.passes * run.naive_rows / run.options.batch_size
    note(f"The whole run should take about {duration(steps * seconds_a_step)} on {run.device}.")
