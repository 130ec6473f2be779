"""Assignment 5's experiment: how often luck passes for a gain, and whether yours is luck.

python lab5.py                    simulates studies in which no method is any better
python lab5.py runs/NAME-SEED ... tests the gains of your own runs on their OOD split
"""

import io
import sys
from collections import defaultdict
from contextlib import redirect_stderr
from pathlib import Path

import torch
from chance import best_of_p, bootstrap_gains, sign_flip_p

from bai_min import InputError, open_run
from bai_min.evaluate import answers
from bai_min.output.messages import run_command
from bai_min.run import Run

STUDIES = 400
ROWS = 700  # about as many as FEVER's challenge set has
SEED_SPREAD = 0.04  # the standard deviation of a model's true accuracy, from seed to seed
METHODS = 4
DRAWS = 200


def interval(new, old, draws):
    """The range of the middle 95% of the repeats."""
    gains = bootstrap_gains(new, old, draws).float()
    return gains.quantile(0.025), gains.quantile(0.975)


def gain_by_seed(new, old):
    return new.float().mean(dim=-1) - old.float().mean(dim=-1)


def simulated_models(num_seeds, difficulty):
    """(N, R): where each seed's model is right. All methods are made by this one recipe."""
    accuracy = 0.6 + SEED_SPREAD * torch.randn(num_seeds, 1)
    return torch.rand(num_seeds, ROWS) < accuracy - difficulty


def claims(num_seeds):
    """One study with no true gain: {a rule: whether it claims one}."""
    difficulty = 0.5 * (torch.rand(ROWS) - 0.5)
    old = simulated_models(num_seeds, difficulty)
    methods = torch.stack([simulated_models(num_seeds, difficulty) for _ in range(METHODS)])
    gains = gain_by_seed(methods, old)  # (methods, N)
    best = gains.mean(dim=1).argmax()
    return {
        "one seed's interval": interval(methods[0, :1], old[:1], DRAWS)[0] > 0,
        "all seeds' interval": interval(methods[0], old, DRAWS)[0] > 0,
        "sign_flip_p": sign_flip_p(gains[0]) <= 0.025,
        f"the same, best of {METHODS}": sign_flip_p(gains[best]) <= 0.025,
        "best_of_p": best_of_p(gains)[best] <= 0.025,
    }


def simulate():
    print(f"No method is better. Of {STUDIES} studies, 2.5% at most should claim a gain. These do:")
    for num_seeds in (3, 10):
        studies = [claims(num_seeds) for _ in range(STUDIES)]
        print(f"With {num_seeds} seeds")
        for rule in studies[0]:
            false_claims = sum(bool(study[rule]) for study in studies)
            print(f"  {rule:20} {false_claims / STUDIES:5.1%}")


def read_run(folder):
    """The run's seed, its OOD rows, and where its method and its naive model are right on them."""
    result = open_run(folder)
    with redirect_stderr(io.StringIO()):
        run = Run(result.options)  # reads the run's rows again, and trains nothing
    if run.ood is None or "reference" not in result.logits:
        raise InputError(f"{folder} lacks an OOD split or a naive model. Leave it out.")
    pairs = run.splits[run.ood]

    def is_right(stage):
        predictions = answers(result.logits[stage][run.ood], result.classes, pairs.labels)
        return torch.tensor([a == b for a, b in zip(predictions, pairs.labels, strict=True)])

    return result.options.seed, pairs.sha256(), is_right("final"), is_right("reference")


def read_runs(folders):
    """{a method's name: where it and the naive model are right, each (N, R)}"""
    by_name = defaultdict(dict)
    test_sets = set()
    for folder in folders:
        seed, test_set, new, old = read_run(folder)
        name = Path(folder).name.removesuffix(f"-{seed}")
        by_name[name][seed] = torch.stack([new, old])
        test_sets.add(test_set)
    if len(test_sets) > 1:
        raise InputError(
            "The runs differ in their OOD rows. They need the same file, and a max_eval that "
            "keeps all of its rows, as each seed would draw another sample."
        )
    if len({frozenset(by_seed) for by_seed in by_name.values()}) > 1:
        raise InputError("Every method needs the same seeds, in folders named NAME-SEED.")
    return {
        name: torch.stack([by_seed[seed] for seed in sorted(by_seed)], dim=1)
        for name, by_seed in by_name.items()
    }


def judge(folders):
    methods = read_runs(folders)
    gains = torch.stack([gain_by_seed(new, old) for new, old in methods.values()])
    allowing_for_all = best_of_p(gains)
    print("Gains in OOD accuracy over the naive model, in points")
    for number, (name, (new, old)) in enumerate(methods.items()):
        low, high = interval(new, old, draws=2000)
        print(f"{name}: {' '.join(f'{100 * gain:+.1f}' for gain in gains[number])}")
        print(f"  over seeds and rows: from {100 * low:+.1f} to {100 * high:+.1f}")
        print(f"  p {sign_flip_p(gains[number]):.3f}, or {allowing_for_all[number]:.3f} among all")


def main():
    torch.manual_seed(0)
    if len(sys.argv) > 1:
        judge(sys.argv[1:])
    else:
        simulate()


if __name__ == "__main__":
    run_command(main)
