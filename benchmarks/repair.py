"""Is the repair of HANS faster in this checkout than in another, at the same accuracy?

Each checkout runs the whole command in a process of its own, from starting Python to the verdict.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bai_min import InputError
from bai_min.output.messages import run_command

THIS_CHECKOUT = Path(__file__).resolve().parents[1]
REPAIR = (
    "--task mnli --repair cross-encoder/nli-MiniLM2-L6-H768 "
    "--method adjust --shortcut overlap --max-eval 2000"
).split()


def timed_run(checkout: Path, flags: list[str]) -> tuple[float, dict[str, float]]:
    """The seconds that `train` takes with this checkout's code, and its accuracy on each split."""
    if not (checkout / "bai_min" / "train.py").exists():
        raise InputError(f"{checkout} has no bai_min/train.py. Give the top folder of a checkout.")
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "bai_min.train", *flags, "--out", out]
        started = time.perf_counter()
        # `python -m` looks in the working directory first, so it finds this checkout's package.
        finished = subprocess.run(command, cwd=checkout, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - started
        if finished.returncode != 0:
            raise InputError(f"The run in {checkout} failed. Its message is above.")
        metrics = json.loads(Path(out, "metrics.json").read_text())
    return seconds, metrics["accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the top folder of the other checkout")
    parser.add_argument("--data-dir", type=Path, help="where the tasks' files are")
    args = parser.parse_args()
    flags = list(REPAIR)
    if args.data_dir:
        flags += ["--data-dir", str(args.data_dir.resolve())]

    seconds = {}
    for name, checkout in [("other", args.other), ("this", THIS_CHECKOUT)]:
        seconds[name], accuracy = timed_run(checkout, flags)
        scores = ", ".join(f"{split} {100 * value:.1f}" for split, value in accuracy.items())
        print(f"{name}: {seconds[name]:.0f} s; {scores}", flush=True)
    print(f"this / other: {seconds['this'] / seconds['other']:.2f}")


if __name__ == "__main__":
    run_command(main)
