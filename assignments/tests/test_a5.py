import math
import random

import chance
import pytest
import torch
from checks import close, require, seeded  # noqa: F401

pytestmark = pytest.mark.a5

DRAWS = 4000  # a standard deviation is then off by about 1%, a sixth of the tolerance


def test_sign_flip_p_by_hand():
    got = chance.sign_flip_p(torch.tensor([3.0, -1, 1.5]))
    close(
        got, 2 / 8, "Of the 8 ways, only (3, 1, 1.5) and the gains themselves sum to 3.5 or more."
    )


def test_sign_flip_p_when_every_seed_gains():
    seeds = random.randint(4, 10)
    got = chance.sign_flip_p(torch.rand(seeds) + 0.1)
    close(got * 2**seeds, 1, f"Flipping none is one of the 2^{seeds} ways. Shown times 2^{seeds}.")


def test_sign_flip_p_when_every_seed_loses():
    got = chance.sign_flip_p(-torch.rand(5) - 0.1)
    close(got, 1, "We ask for a gain, so a large loss is no evidence: every way does as well.")


def test_sign_flip_p_of_equal_sizes():
    wins = random.randint(5, 8)
    got = chance.sign_flip_p(torch.tensor([0.5] * wins + [-0.5] * (9 - wins)))
    expected = sum(math.comb(9, heads) for heads in range(wins, 10)) / 2**9
    close(got, expected, f"This is the chance of {wins} heads or more in 9 tosses of a coin.")


def test_sign_flip_p_allows_for_rounding():
    got = chance.sign_flip_p(torch.tensor([0.3, 0.6, -0.9, 0.8]))
    close(got, 6 / 16, "0.3 + 0.6 − 0.9 is 0 with either sign, although floats may not say so.")


def test_best_of_p_by_hand():
    got = chance.best_of_p(torch.tensor([[1.0, 3], [3, -2]]))
    close(got, [2 / 4, 3 / 4], "In the four ways, the best mean gains are 2, 2.5, 1 and −0.5.")


def test_best_of_p_of_one_method():
    gains = torch.randn(1, 6) + 0.5
    close(chance.best_of_p(gains), [chance.sign_flip_p(gains[0])], "Nothing else was tried.")


def test_best_of_p_does_not_charge_for_copies():
    gains = torch.tensor([0.3, 0.6, -0.9, 0.8]).repeat(3, 1)
    why = "One method under three names has no more luck than under one. Seeds flip as a whole."
    close(chance.best_of_p(gains), [6 / 16] * 3, why)


def test_best_of_p_charges_for_other_tries():
    gains = torch.tensor([[1.0, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1]])
    got = chance.best_of_p(random.uniform(0.1, 2) * gains)
    close(got[0], 3 / 16, "Each of three methods has one way in which all four seeds gain.")


def test_best_of_p_keeps_the_methods_order():
    gains = torch.tensor([[-9.0, -9, -9], [1, 1, 1], [5, 5, 5]])
    order = torch.randperm(3)
    expected = torch.tensor([1, 1, 2 / 8])[order]
    why = "Each method's own mean gain is held against the best of all methods' flipped ones."
    close(chance.best_of_p(gains[order]), expected, why)


def repeats(new, old):
    gains = chance.bootstrap_gains(new, old, DRAWS)
    require(gains.shape == (DRAWS,), f"The result is ({DRAWS},), and not {tuple(gains.shape)}.")
    return gains.double()


def check_spread(gains, mean, deviation, why):
    __tracebackhide__ = True
    close((gains.mean() - mean) / deviation, 0, f"The repeats should centre on {mean:.3f}.", 0.1)
    close(gains.std() / deviation, 1, f"{why} This is your spread over the right one.", 0.035)


def test_bootstrap_gains_keep_the_methods_paired():
    right = torch.rand(4, 50) < 0.5
    why = "Two methods that agree everywhere never differ, if they meet the same seeds and rows."
    close(repeats(right, right.clone()), torch.zeros(DRAWS), why)
    always = torch.ones(4, 50, dtype=torch.bool)
    close(repeats(~always, always), -torch.ones(DRAWS), "The gain is new less old, as a share.")


def test_bootstrap_gains_vary_with_the_rows():
    new = (torch.arange(100) < 30).repeat(4, 1)
    why = "All seeds are alike, and they share the drawn rows, so four are no surer than one."
    check_spread(repeats(new, torch.zeros_like(new)), 0.3, math.sqrt(0.21 / 100), why)


def test_bootstrap_gains_vary_with_the_seeds():
    old = torch.zeros(5, 40, dtype=torch.bool)
    old[random.sample(range(5), 2)] = True
    why = "All rows are alike, so the spread is that of a mean of five seeds."
    check_spread(repeats(torch.zeros_like(old), old), -0.4, math.sqrt(0.24 / 5), why)


def test_bootstrap_gains_vary_with_both():
    new = (torch.arange(4) % 2 == 0)[:, None] & (torch.arange(6) % 2 == 0)
    mean_square = (0.25 + 0.25 / 4) * (0.25 + 0.25 / 6)  # of a product of two independent shares
    why = "Half of the seeds gain on half of the rows. Draw both, and each repeat afresh."
    check_spread(repeats(new, torch.zeros_like(new)), 0.25, math.sqrt(mean_square - 1 / 16), why)


def test_bootstrap_gains_draw_whole_seeds_and_rows():
    new = torch.tensor([[True, False], [False, True]])
    gains = repeats(new, ~new)
    why = "Only one seed twice on one row twice gives ±1, each in 1 of 8 repeats. The rest give 0."
    shares = torch.stack([(gains - gain).abs().lt(1e-4).double().mean() for gain in (-1, 0, 1)])
    close(shares, [1 / 8, 6 / 8, 1 / 8], why, 0.03)
