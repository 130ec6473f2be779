"""Assignment 3's second experiment: Eq. 5's true optimum, beside what the ascent finds.

python lab3b.py [SEED]
"""

from itertools import islice

import torch
from exact import best_partition, best_split, move_gains
from lab3 import describe, make_rows

from bai_min.stratify import ascend, disagreement

STEPS = (100, 200, 300)
FLOORS = (1, 40, 200, 400)


def report(name, env, n, gradient, wrong):
    objective = disagreement(torch.eye(n)[env], gradient)
    best_move = move_gains(gradient.double(), env, n).max()
    print(f"  {name}: Eq. 5 is {objective:.2f}, best move {best_move:+.3f}")
    print(f"    {describe(env, wrong)}")


def main():
    gradient, wrong = make_rows()
    gradient = gradient.sum(dim=1, keepdim=True)  # one dummy scale for all classes, as in IRMv1
    for n in (2, 5):
        print(f"{n} environments, smallest first: rows (% shortcut wrong, % cue wrong)")
        for step, matrix in enumerate(islice(ascend(gradient, n), max(STEPS) + 1)):
            if step in STEPS:
                report(f"ascent, step {step}", matrix.argmax(dim=1), n, gradient, wrong)
        for floor in FLOORS:
            if n == 2:
                env = best_split(gradient[:, 0], floor)
            else:
                env = best_partition(gradient[:, 0], n, floor)
            report(f"exact, floor {floor}", env, n, gradient, wrong)
        print()


if __name__ == "__main__":
    main()
