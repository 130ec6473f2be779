"""Assignment 1's first experiment: seeing against doing, then the size of a shortcut.

python lab1.py [FILE ...]     with CSV files of pairs, part B measures those and not the toy
"""

import csv
import sys

import torch

from bai_min.data import Pairs
from bai_min.shortcuts.causal import backdoor_adjust, condition, frequencies
from bai_min.shortcuts.overlap import overlaps
from bai_min.shortcuts.toy import make_toy

ROWS = 100_000
HIGH = 0.8  # an overlap from here up counts as high


def coin(p):
    return (torch.rand(ROWS) < p).long()


def world(forced=None):
    """X: the text has a negation. C: its writer was hurried. Y: it is labelled a contradiction."""
    c = coin(0.5)
    x = coin(0.1 + 0.8 * c if forced is None else forced)
    y = coin(0.2 + 0.6 * c - 0.1 * x)
    return x, c, y


def effect(p_y_given_x):
    """How much likelier Y = 1 is with X = 1 than with X = 0."""
    return float(p_y_given_x[1, 1] - p_y_given_x[0, 1])


def effects(x, c, y):
    """The effect of X on Y as it is seen (Eq. 1), and adjusted for C (Eq. 2)."""
    return effects_in(frequencies(x, c, y))


def effects_in(joint):
    """The same, from the table P(X, C, Y)."""
    p_xc = joint.sum(dim=2)
    p_y_given_xc = joint / p_xc[:, :, None]
    p_c_given_x = p_xc / p_xc.sum(dim=1, keepdim=True)
    p_c = p_xc.sum(dim=0)
    seen = condition(p_y_given_xc, p_c_given_x)
    adjusted = backdoor_adjust(p_y_given_xc, p_c)
    return [effect(seen), effect(adjusted)]


def part_a():
    print("A. The effect of X on P(Y = 1)")
    x, c, y = world()
    _, _, y_with_x = world(forced=1.0)
    _, _, y_without_x = world(forced=0.0)
    print(f"X set by hand:            {(y_with_x - y_without_x).float().mean():+.2f}")
    for noise in (0.0, 0.05, 0.2, 0.5):
        record = c ^ coin(noise)  # flipped wherever the coin shows 1
        seen, adjusted = effects(x, record, y)
        print(f"C misread in {noise:3.0%} of rows: {adjusted:+.2f} adjusted, {seen:+.2f} seen")


def numbered(column):
    """A column's distinct values in order, and each row's place among them."""
    values = sorted(set(column))
    return values, torch.tensor([values.index(value) for value in column])


def print_labels_by_overlap(joint, classes):
    """joint is (2, K): the shares of the rows, by low or high overlap and by label."""
    for level, row in zip(("low", "high"), joint, strict=False):
        if row.sum() > 0:
            shares = [f"{name} {p:.0%}" for name, p in zip(classes, row / row.sum(), strict=True)]
            print(f"  {level:4} ({row.sum():.0%} of rows): {', '.join(shares)}")


def part_b(splits, with_genre):
    print("\nB. Labels by overlap")
    rule = None  # the commonest label at low and at high overlap, in the first split
    for name, pairs in splits.items():
        overlap = overlaps(pairs)
        high = (overlap >= HIGH).long()
        classes, y = numbered(pairs.labels)
        joint = frequencies(high, torch.zeros_like(y), y)[:, 0]  # one stratum, so no adjustment
        print(f"{name}: overlap runs from {overlap.min():.2f} to {overlap.max():.2f}")
        print_labels_by_overlap(joint, classes)

        if rule is None:
            rule = [classes[k] for k in joint.argmax(dim=1)]
        guesses = [rule[-1] if is_high else rule[0] for is_high in high.tolist()]
        right = sum(guess == label for guess, label in zip(guesses, pairs.labels, strict=True))
        majority = joint.sum(dim=0).max()
        print(f"  overlap alone scores {right / len(pairs):.1%}, the majority class {majority:.1%}")

        if with_genre:
            _, genre = numbered(pairs.extra["genre"])
            entailed = (y == classes.index("entailment")).long()
            seen, adjusted = effects(high, genre, entailed)
            print(f"  high overlap on P(entailment): {seen:+.2f} seen, {adjusted:+.2f} given genre")


def read_pairs(path):
    names = ("text_a", "text_b", "label")
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
    except (OSError, UnicodeError, csv.Error) as error:
        sys.exit(f"Cannot read {path} as a CSV file in UTF-8: {error}")
    columns = [[row.get(name) for row in rows] for name in names]
    has_extra_cells = any(None in row for row in rows)
    if not rows or has_extra_cells or not all(all(column) for column in columns):
        sys.exit(f"{path} needs the columns {', '.join(names)}, with one value each in every row.")
    return Pairs(*columns)


def main():
    torch.manual_seed(0)
    part_a()
    paths = sys.argv[1:]
    if paths:
        part_b({path: read_pairs(path) for path in paths}, with_genre=False)
    else:
        part_b(make_toy(), with_genre=True)


if __name__ == "__main__":
    main()
