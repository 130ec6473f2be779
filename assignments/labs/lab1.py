"""Assignment 1's experiment: seeing against doing, then the size of a shortcut.

python lab1.py [FILE ...]     with files of labelled pairs, part B measures those and not the toy
"""

import sys

import torch

from bai_min.output.messages import run_command
from bai_min.reader import read_pairs
from bai_min.shortcuts.causal import backdoor_adjust, condition, frequencies
from bai_min.shortcuts.overlap import overlaps
from bai_min.shortcuts.toy import make_toy

ROWS = 100_000
HIGH = 0.8  # an overlap from here up counts as high


def coin(p):
    return (torch.rand(ROWS) < p).long()


def world(forced=None):
    """X: the pair has a negation. C: its writer was hurried. Y: it is labelled a contradiction."""
    c = coin(0.5)
    x = coin(0.1 + 0.8 * c if forced is None else forced)
    return x, c, coin(0.2 + 0.6 * c - 0.1 * x)


def effects(x, c, y):
    """How much likelier Y = 1 is with X = 1 than with X = 0: as seen, and adjusted for C."""
    joint = frequencies(x, c, y)
    p_xc = joint.sum(2)
    p_y_given_xc = joint / p_xc[..., None]
    seen = condition(p_y_given_xc, p_xc / p_xc.sum(1, keepdim=True))
    adjusted = backdoor_adjust(p_y_given_xc, p_xc.sum(0))
    return [float(table[1, 1] - table[0, 1]) for table in (seen, adjusted)]


def main():
    torch.manual_seed(0)
    print("A. The effect of X on P(Y = 1)")
    x, c, y = world()
    print(f"X set by hand:            {(world(1.0)[2] - world(0.0)[2]).float().mean():+.2f}")
    for noise in (0.0, 0.05, 0.2, 0.5):
        seen, adjusted = effects(x, c ^ coin(noise), y)
        print(f"C misread in {noise:3.0%} of rows: {adjusted:+.2f} adjusted, {seen:+.2f} seen")

    print("\nB. Labels by overlap")
    splits = {path: read_pairs(path) for path in sys.argv[1:]} or make_toy()
    rule = None
    for name, pairs in splits.items():
        share, classes = overlaps(pairs), sorted(set(pairs.labels))
        high, y = (share >= HIGH).long(), torch.tensor([classes.index(k) for k in pairs.labels])
        joint = frequencies(high, 0 * y, y)[:, 0]
        print(f"{name}: overlap runs from {share.min():.2f} to {share.max():.2f}")
        for level, row in zip(("low", "high"), joint, strict=False):
            if not row.sum():
                continue
            shares = (f"{k} {p:.0%}" for k, p in zip(classes, row / row.sum(), strict=True))
            print(f"  {level:4} ({row.sum():.0%} of rows): {', '.join(shares)}")
        rule = rule or [classes[k] for k in joint.argmax(1)]  # learnt on the first split only
        guesses = [rule[min(level, len(rule) - 1)] for level in high.tolist()]
        right = sum(a == b for a, b in zip(guesses, pairs.labels, strict=True)) / len(pairs)
        print(f"  overlap alone scores {right:.1%}, the majority class {joint.sum(0).max():.1%}")
        if not sys.argv[1:]:
            genres = sorted(set(pairs.extra["genre"]))
            genre = torch.tensor([genres.index(g) for g in pairs.extra["genre"]])
            seen, adjusted = effects(high, genre, 1 - y)
            print(f"  high overlap on P(entailment): {seen:+.2f} seen, {adjusted:+.2f} given genre")


if __name__ == "__main__":
    run_command(main)
