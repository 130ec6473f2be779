import random

import pytest
import torch
from checks import close, require, seeded  # noqa: F401

from bai_min.shortcuts import causal, overlap

pytestmark = pytest.mark.a1

# P(Y | X, C) for two values of each, in the order (X, C, Y).
TABLE = torch.tensor([[[0.9, 0.1], [0.5, 0.5]], [[0.8, 0.2], [0.3, 0.7]]])


def distribution(*shape):
    return torch.randn(shape).softmax(-1)


def test_frequencies_of_four_rows():
    x, c, y = torch.tensor([[0, 0, 1, 0], [1, 1, 0, 0], [0, 0, 1, 1]])
    expected = [[[0, 0.25], [0.5, 0]], [[0, 0.25], [0, 0]]]
    why = "Each cell is a share of all rows, and a row that occurs twice counts twice."
    close(causal.frequencies(x, c, y), expected, why)


def test_frequencies_keep_a_place_for_values_that_never_occur():
    joint = causal.frequencies(*torch.tensor([[0, 3], [2, 2], [1, 0]]))
    require(joint.shape == (4, 3, 2), "Each axis runs from 0 to its column's largest value.")
    close(joint[1:3].sum(), 0, "A value that never occurs has probability 0.")


def test_frequencies_recover_the_table_that_made_the_rows():
    counts = torch.randint(1, 6, (2, 3, 4))
    rows = counts.nonzero().repeat_interleave(counts.flatten(), 0)
    joint = causal.frequencies(*rows[torch.randperm(len(rows))].T)
    close(joint.sum(), 1, "A joint distribution sums to 1 over all its cells.")
    close(joint * len(rows), counts, "The axes are X, C and Y, and every row counts once.")


def test_condition_by_hand():
    got = causal.condition(TABLE, torch.tensor([[0.75, 0.25], [0.4, 0.6]]))
    close(got, [[0.8, 0.2], [0.5, 0.5]], "Each value of X has its own weights on the strata.")


def test_condition_gives_distributions():
    got = causal.condition(distribution(2, 3, 4), distribution(2, 3))
    require(got.shape == (2, 4), f"The result is (X, Y) = (2, 4), not {tuple(got.shape)}.")
    close(got.sum(1), torch.ones(2), "For each X, the probabilities of Y sum to 1.")


def test_condition_when_x_reveals_c():
    table, c = distribution(5, 3, 4), torch.randint(3, (5,))
    got = causal.condition(table, torch.eye(3)[c])
    close(got, table[range(5), c], "If X leaves one stratum possible, only that one matters.")


def test_backdoor_adjust_by_hand():
    got = causal.backdoor_adjust(TABLE, torch.tensor([0.75, 0.25]))
    why = "Every value of X meets the strata in the same proportions, those of the prior."
    close(got, [[0.8, 0.2], [0.675, 0.325]], why)


def test_backdoor_adjust_with_a_certain_confounder():
    table = distribution(2, 3, 4)
    for c in range(3):
        got = causal.backdoor_adjust(table, torch.eye(3)[c])
        close(got, table[:, c], "If the prior allows one stratum, only that one matters.")


def test_backdoor_adjust_when_c_does_not_matter():
    table = distribution(2, 1, 4)
    got = causal.backdoor_adjust(table.repeat(1, 3, 1), distribution(3))
    close(got, table[:, 0], "If Y does not depend on C, adjusting for C changes nothing.")


@pytest.mark.parametrize(
    ("first", "second", "expected", "why"),
    [
        ("the cat saw a dog", "the dog", 1, "The share is of the second text's words."),
        ("the dog", "the cat saw a dog", 0.4, "The share is of the second text's words."),
        ("a cat", "a a a dog", 0.75, "A word that the second text repeats counts each time."),
        ("The Cat, asleep.", "the cat!", 1, "Case and punctuation do not count: see `words`."),
        ("concatenate", "cat", 0, "Only whole words match."),
        ("a cat", "?", 0, "A second text without words has no overlap."),
    ],
    ids=["inside", "outside", "repeats", "case", "parts", "empty"],
)
def test_overlap_by_hand(first, second, expected, why):
    close(overlap.overlap(first, second), expected, why)


def test_overlap_of_shuffled_words():
    known, shared, new = [f"w{i}" for i in range(20)], random.randint(1, 9), random.randint(1, 9)
    second = random.choices(known, k=shared) + ["other"] * new
    random.shuffle(second)
    got = overlap.overlap(" ".join(known), " ".join(second))
    close(got, shared / (shared + new), f"{shared} words are shared and {new} are not.")
