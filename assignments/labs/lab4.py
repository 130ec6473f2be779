"""Assignment 4's first experiment: your BAI on the toy, and three ablations, with three seeds."""

import io
import sys
from contextlib import redirect_stderr

from bai_min import fit
from bai_min.output.messages import run_command
from bai_min.run.options import Parser

SEEDS = (0, 1, 2)
VARIANTS = {
    "BAI, 5 then 2": {},
    "random environments": {"stratifier": "random"},
    "no penalty": {"penalty": 0},
    "2 environments only": {"envs": 2},
}


def _describe(stage):
    accuracy = stage["accuracy"]
    return f"{stage['name']} {accuracy['dev']:.1%} / {accuracy['ood']:.1%}"


def compare(shared):
    print("Accuracy after each stage, dev / ood. The reference is the naive model.")
    for name, changes in VARIANTS.items():
        print(name)
        for seed in SEEDS:
            with redirect_stderr(io.StringIO()):  # twelve runs' progress would bury the results
                result = fit(seed=seed, device="cpu", **shared, **changes)
            stages = [_describe(stage) for stage in result.metrics["stages"]]
            print(f"  seed {seed}: {'   '.join(stages)}", flush=True)


def main():
    parser = Parser(
        "python lab4.py", __doc__, only="toy_rates max_train max_eval epochs tries stratify_steps"
    )
    try:
        compare(vars(parser.parse_args()))
    except KeyboardInterrupt:  # `run_command` would promise to resume
        sys.exit("\nStopped. This lab keeps nothing, so it will start again from the first run.")


if __name__ == "__main__":
    run_command(main)
