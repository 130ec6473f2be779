"""Assignment 5's experiment: how often luck passes for a gain, and whether yours is luck.

python lab5.py            simulates studies in which no method is any better
from lab5 import judge    tests the gains of your own study, in its notebook
"""

import torch
from chance import best_of_p, bootstrap_gains, sign_flip_p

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


def judge(comparisons):
    """Print each fix's gains over one rival, their interval and their p-values.

    `comparisons` is {a fix: (new, old)}. Each of those is (seeds, rows), and 1 or True where that
    seed's model is right on that row. All have the same seeds, in the same order.
    """
    torch.manual_seed(0)
    gains = torch.stack([gain_by_seed(new, old) for new, old in comparisons.values()])
    allowing_for_all = best_of_p(gains)
    for number, (name, (new, old)) in enumerate(comparisons.items()):
        low, high = interval(new.bool(), old.bool(), draws=2000)
        print(f"{name}: {' '.join(f'{100 * gain:+.1f}' for gain in gains[number])} points")
        print(f"  over seeds and rows: from {100 * low:+.1f} to {100 * high:+.1f}")
        print(f"  p {sign_flip_p(gains[number]):.3f}, or {allowing_for_all[number]:.3f} among all")


if __name__ == "__main__":
    torch.manual_seed(0)
    simulate()
