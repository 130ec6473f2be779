"""Assignment 3's experiment: which rows does the environment matrix set apart, and when?

python lab3.py [SEED]
"""

import sys
from itertools import islice

import torch

from bai_min.methods.baselines import logistic_regression
from bai_min.stratify import ascend, disagreement, dummy_gradient

ROWS = 4000
CAUSE, SHORTCUT = 0.85, 0.95  # how often each feature agrees with the label
LOOKS = (0, 100, 300, 1000, 3000)


def main():
    torch.manual_seed(int(sys.argv[1]) if sys.argv[1:] else 0)
    labels = torch.randint(2, (ROWS,))
    wrong = torch.rand(ROWS, 2) >= torch.tensor([CAUSE, SHORTCUT])
    features = 2.0 * (labels[:, None] ^ wrong) - 1
    gradient = dummy_gradient(logistic_regression(features, labels, 2), labels)

    print("A. The reference model's dummy gradient, summed over the classes")
    kind = wrong[:, 0] + 2 * wrong[:, 1]
    for k, name in enumerate(("neither", "the cause", "the shortcut", "both")):
        rows = gradient[kind == k]
        print(f"  {name + ' wrong:':20} {len(rows):5} rows, mean {rows.sum(1).mean():+.2f}")

    for n in (2, 5):
        print(f"\nB. {n} environments, smallest first: rows (% shortcut wrong, % cause wrong)")
        for step, matrix in enumerate(islice(ascend(gradient, n), max(LOOKS) + 1)):
            if step in LOOKS:
                env = matrix.argmax(1)
                members = sorted((100.0 * wrong[env == e] for e in env.unique()), key=len)
                cells = [
                    f"{len(m):4} ({m[:, 1].mean():3.0f},{m[:, 0].mean():3.0f})" for m in members
                ]
                objective = disagreement(torch.eye(n)[env], gradient)
                print(f"  step {step:4}, Eq. 5 {objective:5.2f}: {' '.join(cells)}")


if __name__ == "__main__":
    main()
