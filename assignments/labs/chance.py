"""Assignment 5's code: could the luck of the seeds explain a gain?

A gain is a method's score less the naive model's, with the same seed. Shapes: N seeds, at most 12,
and R rows of a test set.
"""

import itertools

import torch
from torch import Tensor


def sign_flip_p(gains: Tensor) -> float:
    """The p-value of the gains (N,), if each was as likely to come out with the opposite sign.

    It is the share of all 2^N ways to flip signs, flipping none included, whose mean gain is at
    least the one that was seen. A mean that falls short by less than 1e-6 counts as equal.
    """
    signs = torch.tensor(list(itertools.product([1.0, -1.0], repeat=len(gains))))
    flipped_means = (signs * gains.double()).mean(dim=1)
    return float((flipped_means >= gains.double().mean() - 1e-6).double().mean())


def best_of_p(gains: Tensor) -> Tensor:
    """(methods,): each method's p-value, allowing for the others that were tried.

    gains is (methods, N). A flip of a seed changes the signs of all methods' gains with that seed.
    A method's p-value is the share of the 2^N ways in which the mean gain of *some* method is at
    least the one that this method showed, again to within 1e-6.
    """
    num_seeds = gains.shape[1]
    patterns = torch.tensor(list(itertools.product([1.0, -1.0], repeat=num_seeds)))
    by_luck = patterns.double() @ gains.double().T / num_seeds  # (2^N, methods)
    best_by_luck = by_luck.amax(dim=1, keepdim=True)
    return (best_by_luck >= gains.double().mean(dim=1) - 1e-6).float().mean(dim=0)


def bootstrap_gains(new: Tensor, old: Tensor, draws: int) -> Tensor:
    """(draws,): the gain in accuracy in each of many imagined repeats of the whole study.

    new and old are (N, R), and True where that seed's model is right on that row. One repeat draws
    N seeds and R rows, both with replacement. It scores every drawn seed on all of the drawn rows,
    for both methods alike. A gain of one point is 0.01.
    """
    num_seeds, num_rows = new.shape
    difference = new.float() - old.float()
    drawn_seeds = torch.randint(num_seeds, (draws, num_seeds))
    drawn_rows = torch.randint(num_rows, (draws, num_rows))
    mean_over_seeds = difference[drawn_seeds].mean(dim=1)  # (draws, R)
    return mean_over_seeds.gather(1, drawn_rows).mean(dim=1)
