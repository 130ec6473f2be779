"""Assignment 3's first experiment: which rows does the environment matrix set apart, and when?

python lab3.py [SEED]
"""

import sys
from itertools import islice

import torch

from bai_min.stratify import ascend, disagreement, dummy_gradient, fit_linear

ROWS = 4000
CUE, SHORTCUT = 0.85, 0.95  # how often each feature agrees with the label
LOOKS = (0, 100, 300, 1000, 3000)  # the steps at which the partition is printed


def make_rows():
    """The reference model's dummy gradient (D, 2), and where the cue and the shortcut are wrong."""
    seed = int(sys.argv[1]) if len(sys.argv) > 1 else 0
    torch.manual_seed(seed)
    labels = torch.randint(2, (ROWS,))
    wrong = torch.rand(ROWS, 2) >= torch.tensor([CUE, SHORTCUT])
    features = 2.0 * (labels[:, None] ^ wrong) - 1  # ±1: the label, flipped where it is wrong
    reference = fit_linear(features, labels, 2, balance=None, decay=1e-5)
    return dummy_gradient(reference(features), labels), wrong


def describe(env, wrong):
    """Each environment's rows, smallest first, and how often each feature is wrong in them."""
    members = sorted((wrong[env == e] for e in env.unique()), key=len)
    descriptions = []
    for rows in members:
        cue_wrong, shortcut_wrong = 100 * rows.float().mean(dim=0)
        descriptions.append(f"{len(rows):4} ({shortcut_wrong:3.0f},{cue_wrong:3.0f})")
    return " ".join(descriptions)


def part_a(gradient, wrong):
    print("A. The reference model's dummy gradient, summed over the classes")
    kind = wrong[:, 0] + 2 * wrong[:, 1]
    for number, name in enumerate(("neither", "the cue", "the shortcut", "both")):
        slopes = gradient[kind == number].sum(dim=1)
        print(f"  {name + ' wrong:':20} {len(slopes):5} rows, mean {slopes.mean():+.2f}")


def part_b(gradient, wrong, n):
    print(f"\nB. {n} environments, smallest first: rows (% shortcut wrong, % cue wrong)")
    for step, matrix in enumerate(islice(ascend(gradient, n), max(LOOKS) + 1)):
        if step in LOOKS:
            env = matrix.argmax(dim=1)
            objective = disagreement(torch.eye(n)[env], gradient)
            print(f"  step {step}: Eq. 5 is {objective:.2f}\n    {describe(env, wrong)}")


def main():
    gradient, wrong = make_rows()
    part_a(gradient, wrong)
    for n in (2, 5):
        part_b(gradient, wrong, n)


if __name__ == "__main__":
    main()
