"""Check this machine, offline and in under ten minutes, and print a report to paste into a bug."""

import os
import platform
import random
import re
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import peers
import torch
import transformers
from run import OURS, PEERS, ours
from torch import Tensor

from bai_min import METHODS, InputError, Options, Pairs, fit
from bai_min.output.messages import note, quiet, run_command
from bai_min.run import Run
from bai_min.run.devices import on_device, pick_device
from bai_min.run.parser import Parser
from bai_min.train import BasicRun

WORDS = [f"w{i}" for i in range(200)]
TINY = dict(hidden_size=32, intermediate_size=64, num_attention_heads=2, num_hidden_layers=2)
# How far logits may lie from the CPU's in float32, as a share of their size.
TOLERANCE = {"float32": 0.005, "bfloat16": 0.05, "float16": 0.02}
OF_METHOD: dict[str, dict[str, Any]] = {
    "bai": {"stratify_steps": 10},
    "adjust": {"shortcut": "overlap"},
    "bai-plus": {"probe_steps": 4},
}
STEPS = 20  # of the runs whose logits are compared
PADDED_PASSES = 7  # about what all the contestants together cost, in epochs of the bare loop


def generated(rows: int) -> dict[str, Pairs]:
    """Pairs about as long as MNLI's. A second text's words lean towards its label's third."""
    rng = random.Random(0)

    def text(words: list[str], typical: int) -> str:
        return " ".join(rng.choices(words, k=min(1 + int(rng.gammavariate(3, typical / 3)), 60)))

    def pairs(count: int) -> Pairs:
        labels = [i % 3 for i in range(count)]
        second = [text(WORDS[k::3], 10) for k in labels]
        return Pairs([text(WORDS, 25) for _ in labels], second, ["abc"[k] for k in labels])

    return {"train": pairs(rows), "dev": pairs(min(rows, 12))}


def random_bert(folder: Path, **sizes: Any) -> str:
    """Without sizes, BERT-base."""
    vocab = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    config = transformers.BertConfig(**sizes)
    vocab += [f"[unused{i}]" for i in range(config.vocab_size - len(vocab))]
    transformers.BertTokenizer(vocab={w: i for i, w in enumerate(vocab)}).save_pretrained(folder)
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(folder)
    return str(folder)


def trained(**options: Any) -> Tensor:
    """The final model's logits on dev."""
    quick = dict(method="naive", lr=2e-3, batch_size=16)
    logits = fit(generated(96), **quick | options).logits["final"]["dev"]
    if not logits.isfinite().all():
        raise ArithmeticError("the logits are not finite")
    return logits


def compared(logits: Tensor, expected: Tensor, tolerance: float) -> str:
    error = float((logits - expected).norm() / expected.norm())
    if not error <= tolerance:
        raise ArithmeticError(f"the logits are off by {error:.2%}, and {tolerance:.0%} is allowed")
    return f"off by {error:.2%}"


def check_method(method: str, **options: Any) -> str:
    trained(method=method, **OF_METHOD.get(method, {}), **options)
    return ""


@cache
def on_the_cpu(model: str) -> Tensor:
    return trained(model=model, device="cpu", precision="float32", steps=STEPS, dropout=0)


def check_precision(precision: str, model: str, device: str) -> str:
    """Without dropout, whose random numbers differ from one device to another."""
    logits = trained(model=model, device=device, precision=precision, steps=STEPS, dropout=0)
    return compared(logits, on_the_cpu(model), TOLERANCE[precision])


def check_resuming(folder: Path, **options: Any) -> str:
    """Stop half-way, as Ctrl-C would, and go on."""
    options |= dict(steps=STEPS, checkpoint_every=0)
    save, saved = BasicRun.save, []

    class Stop(Exception):
        pass

    def save_and_stop(run: BasicRun, name: str, value: Any) -> None:
        save(run, name, value)
        if name == "reference" and "optimizer" in value:
            saved.append(value["step"])
            if len(saved) == STEPS // 2:
                raise Stop

    with patch.object(BasicRun, "save", save_and_stop):
        with suppress(Stop):
            trained(**options, out=folder)
        logits = trained(**options, out=folder)
    if saved != list(range(1, STEPS + 1)):
        raise RuntimeError("the run did not go on from where it stopped")
    return compared(logits, trained(**options), TOLERANCE["float16"])  # a GPU's sums vary in order


def check_speed(folder: Path, sizes: dict[str, Any], device: str, budget: float) -> str:
    """One round of run.py's contestants, with as many steps as fit into the budget."""
    roomy = device.startswith("cuda") and torch.cuda.mem_get_info(device)[0] > 7e9
    model, batch = random_bert(folder, **sizes), 32 if roomy else 8
    options = Options(task=None, model=model, device=device, epochs=1, batch_size=batch)
    run = Run(options, generated(batch))
    ours(Run(options, generated(batch)), "naive")  # a device's first steps are nobody's cost
    a_step = peers.bare_loop(run)[0]
    if a_step < budget / 50:
        a_step = peers.bare_loop(run)[0]
    steps = min(max(int(budget / PADDED_PASSES / a_step), 2), 200)

    data, seconds = generated(steps * batch), {}
    for name, method in OURS.items():
        seconds[name] = ours(Run(options, data), method)["seconds"]
    lines = []
    for name, peer in PEERS.items():
        if "Trainer" in name and not transformers.utils.is_accelerate_available():
            lines.append(f"{name}: skipped, for want of `pip install accelerate`")
            continue
        rival = "our BAI" if "BAI" in name else "our naive"
        lines.append(f"{name} / {rival}: {peer(Run(options, data))[0] / seconds[rival]:.2f}")
    lines += [f"{name}: {steps * batch / seconds[name]:.1f} pairs a second" for name in OURS]
    return "\n      ".join([f"{steps} steps of {batch} in {run.half or torch.float32}", *lines])


def attempt(name: str, check: Callable[[], str], device: torch.device) -> tuple[bool, str]:
    """Whether the check passed, and what it found. One that fails does not stop the others."""
    note(f"Checking {name}")
    try:
        with quiet(), on_device(device):
            return True, check()
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        text = without_paths(str(error).strip().partition("\n")[0])[:300]
        return False, f"{type(error).__name__} in {Path(frame.filename).name}: {text}"


def without_paths(text: str) -> str:
    """A path may hold the user's name, and even spaces: all to the next quote or comma goes."""
    return re.sub(r"""(?<![\w/])([A-Za-z]:)?[/\\][^\s'",][^'",]*""", "<path>", text)


def machine(device: torch.device) -> str:
    name = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        name = f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GB, CUDA {torch.version.cuda}"
    return (
        f"{device} ({name}), {torch.get_num_threads()} of {os.cpu_count()} threads\n"
        f"{platform.system()} {platform.release()}, Python {platform.python_version()}, "
        f"torch {torch.__version__}, transformers {transformers.__version__}"
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("benchmarks/device.py", __doc__, "device")
    add = parser.add_argument
    add("--steps", type=int, default=4, help="of each method's stages (default: 4)")
    add("--seconds", type=float, default=240, help="for the speed ratios (default: 240)")
    add("--tiny", action="store_true", help="time a tiny model in place of BERT-base")
    args, start = parser.parse_args(argv), time.perf_counter()
    if not (args.steps > 0 and 0 < args.seconds < 10**6):
        raise InputError("--steps and --seconds must be positive numbers.")
    device = pick_device(getattr(args, "device", "auto"))
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder, tiny = Path(name), TINY | {"vocab_size": 256}
        here: dict[str, Any] = dict(model=random_bert(folder / "tiny", **tiny), device=str(device))
        checks = {name: partial(check_method, name, **here, steps=args.steps) for name in METHODS}
        checks["resuming"] = partial(check_resuming, folder / "run", **here)
        for precision in TOLERANCE:
            checks[f"{precision} against the CPU"] = partial(check_precision, precision, **here)
        checks[f"speed of {'a tiny BERT' if args.tiny else 'BERT-base'}"] = partial(
            check_speed, folder / "timed", tiny if args.tiny else {}, str(device), args.seconds
        )
        results = {name: attempt(name, check, device) for name, check in checks.items()}

    print(machine(device))
    fine = [name for name in METHODS if results[name][0]]
    print(f"\n{len(fine)} of {len(METHODS)} methods ran, with {args.steps} steps in each stage.")
    for name, (passed, text) in results.items():
        if name not in fine:
            print(f"{'ok' if passed else 'FAIL':5} {name}: {text}")
    failed = sum(not passed for passed, _ in results.values())
    print(f"\n{failed} of {len(results)} checks failed, in {time.perf_counter() - start:.0f} s.")
    if failed:
        sys.exit(1)


if __name__ == "__main__":
    run_command(main)
