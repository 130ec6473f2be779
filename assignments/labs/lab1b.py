"""Assignment 1's second experiment: your three ways round Eq. 2, and what each has to assume."""

import torch
from identify import bounds, front_door, restore
from lab1 import coin, effect, effects_in, world

from bai_min.shortcuts.causal import frequencies

NOISE = 0.2  # the share of the rows in which C is misread


def part_a():
    print(f"A. C is misread in {NOISE:.0%} of the rows. The true effect is -0.10.")
    x, c, y = world()
    joint = frequencies(x, c ^ coin(NOISE), y).float()
    for assumed in (0.0, 0.1, 0.15, 0.18, 0.2, 0.22):
        p_r_given_c = torch.tensor([[1 - assumed, assumed], [assumed, 1 - assumed]])
        _, adjusted = effects_in(restore(joint, p_r_given_c))
        print(f"  assuming {assumed:3.0%}: {adjusted:+.2f}")


def mediated_world(leak, forced=None):
    """M: the labeller notices the negation. `leak` is an effect of X on Y that goes round M."""
    c = coin(0.5)
    x = coin(0.1 + 0.8 * c if forced is None else forced)
    m = coin(0.1 + 0.8 * x)
    y = coin(0.2 + 0.5 * c - 0.125 * m + leak * x)
    return x, m, y


def part_b():
    print("\nB. C is not recorded, but a mediator is.")
    for leak in (0.0, 0.2):
        joint = frequencies(*mediated_world(leak))
        seen, _ = effects_in(joint)
        _, _, y_with_x = mediated_world(leak, forced=1.0)
        _, _, y_without_x = mediated_world(leak, forced=0.0)
        true = (y_with_x - y_without_x).float().mean()
        found = effect(front_door(joint))
        print(f"  leak {leak}: {true:+.2f} true, {seen:+.2f} seen, {found:+.2f} by the front door")


def part_c():
    print("\nC. Hurried writers always use a negation. The true effect is -0.10.")
    for hurried in (0.02, 0.1, 0.3, 0.5):
        c = coin(hurried)
        x = coin(0.3 + 0.7 * c)
        y = coin(0.2 + 0.6 * c - 0.1 * x)
        lowest, highest = bounds(frequencies(x, c, y))
        least = lowest[1, 1] - highest[0, 1]
        most = highest[1, 1] - lowest[0, 1]
        print(f"  {hurried:3.0%} are hurried: the effect lies from {least:+.2f} to {most:+.2f}")


def main():
    torch.manual_seed(0)
    part_a()
    part_b()
    part_c()


if __name__ == "__main__":
    main()
