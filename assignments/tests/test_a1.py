import random

import identify
import pytest
import torch
from checks import close, require, seeded  # noqa: F401

from bai_min.shortcuts import causal, overlap

pytestmark = pytest.mark.a1

# P(Y | X, C) for two values of each, in the order (X, C, Y).
TABLE = torch.tensor([[[0.9, 0.1], [0.5, 0.5]], [[0.8, 0.2], [0.3, 0.7]]])


def distribution(*shape):
    return torch.randn(shape).softmax(-1)


# The warm-ups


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


# The main task. Each world is a full table with the hidden C in it, so the truth is known.


def world(xs=2, cs=3, ys=4):
    """A random P(X, C, Y), and its true P(Y | do(X))."""
    p_c, p_x_given_c, p_y_given_xc = (
        distribution(cs),
        distribution(cs, xs),
        distribution(xs, cs, ys),
    )
    joint = (p_c * p_x_given_c.T)[:, :, None] * p_y_given_xc
    return joint, causal.backdoor_adjust(p_y_given_xc, p_c)


def recorded(joint, p_r_given_c):
    """P(X, R, Y): the rows of each stratum are shared out among the values of the record."""
    return sum(joint[:, c, None] * shares[:, None] for c, shares in enumerate(p_r_given_c))


def test_restore_by_hand():
    got = identify.restore(torch.tensor([[[0.55], [0.45]]]), torch.tensor([[0.9, 0.1], [0.2, 0.8]]))
    why = "C = 0 is misread in 10% of its rows and C = 1 in 20%. The record is 0 in 55% of all."
    close(got, [[[0.5], [0.5]]], why)


def test_restore_a_record_that_only_renames():
    joint, _ = world()
    got = identify.restore(joint[:, [2, 0, 1]], torch.eye(3)[[1, 2, 0]])
    close(got, joint, "The record is C + 1, and 0 for the last. Which axis of P(R | C) is C's?")


@pytest.mark.parametrize("sizes", [(2, 3, 4), (3, 3, 3)], ids=["unequal axes", "equal axes"])
def test_restore_recovers_the_hidden_table(sizes):
    joint, _ = world(*sizes)
    noise = 0.6 * torch.eye(3) + 0.4 * distribution(3, 3)
    got = identify.restore(recorded(joint, noise), noise)
    close(got, joint, "Recording the restored table with the same noise must give the one seen.")


def test_restore_mends_a_cell_below_zero():
    joint = torch.tensor([[[0.05], [0.45]], [[0.25], [0.25]]])
    got = identify.restore(joint, torch.tensor([[0.8, 0.2], [0.2, 0.8]]))
    why = "One cell comes out as −1/12. Set it to 0, and rescale the table as a whole."
    close(13 * got, [[[0], [7]], [[3], [3]]], why + " Shown times 13.")


def mediated(p_m_given_x, p_y_given_mc):
    """P(X, M, Y) and the true P(Y | do(X)), where a hidden C sways X and Y, and X → M → Y."""
    xs, cs = len(p_m_given_x), p_y_given_mc.shape[1]
    p_c = (torch.rand(cs) + 1) / 2
    p_c /= p_c.sum()
    p_x_given_c = 0.2 * distribution(cs, xs) + 0.8 * torch.eye(xs)[torch.arange(cs) % xs]
    joint, truth = 0, 0
    for c in range(cs):
        given_x_and_c = p_m_given_x[:, :, None] * p_y_given_mc[:, c]  # P(M, Y | X, c)
        joint = joint + p_c[c] * p_x_given_c[c, :, None, None] * given_x_and_c
        truth = truth + p_c[c] * given_x_and_c.sum(dim=1)
    return joint, truth


def test_front_door_by_hand():
    p_y = torch.tensor([[0.1, 0.3], [0.5, 0.9]])  # P(Y = 1 | X, M)
    p_xm = torch.tensor([[0.6, 0.15], [0.05, 0.2]])
    got = identify.front_door(p_xm[:, :, None] * torch.stack([1 - p_y, p_y], dim=2))
    close(got, [[0.75, 0.25], [0.6, 0.4]], "This is the table of the handout's question 7.")


def test_front_door_when_x_does_not_move_the_mediator():
    joint, truth = mediated(distribution(1, 3).repeat(2, 1), distribution(3, 2, 4))
    close(identify.front_door(joint), truth, "If M ignores X, X has no effect, whatever is seen.")


def test_front_door_without_confounding():
    joint, truth = mediated(distribution(2, 3), distribution(3, 1, 4).repeat(1, 2, 1))
    close(identify.front_door(joint), truth, "If C does not sway Y, doing is the same as seeing.")


@pytest.mark.parametrize("sizes", [(2, 3, 4), (3, 3, 3)], ids=["unequal axes", "equal axes"])
def test_front_door_recovers_the_true_effect(sizes):
    xs, ms, ys = sizes
    joint, truth = mediated(distribution(xs, ms), distribution(ms, 4, ys))
    why = "M and Y are confounded too, by the path M ← X ← C → Y. What closes that path?"
    close(identify.front_door(joint), truth, why)


def limits(joint):
    """The two results of `bounds`, as one tensor (2, X, Y)."""
    result = identify.bounds(joint)
    require(isinstance(result, tuple | list) and len(result) == 2, "Return (lowest, highest).")
    return torch.stack(list(result))


def test_bounds_by_hand():
    joint = torch.tensor([[[0.4, 0.1], [0, 0]], [[0.1, 0.2], [0.05, 0.15]]])
    lowest, highest = limits(joint)
    why = "X = 0 never occurs in the stratum C = 1, which holds a fifth of the rows."
    close(lowest, [[0.64, 0.16], [0.3167, 0.6833]], why, 1e-3)
    close(highest, [[0.84, 0.36], [0.3167, 0.6833]], why, 1e-3)


def test_bounds_meet_when_every_pair_occurs():
    joint, truth = world()
    close(limits(joint), torch.stack([truth, truth]), "With nothing unknown, both are Eq. 2.")


def test_bounds_when_c_decides_x():
    p_c, p_y = distribution(3), distribution(3, 2)
    lowest, highest = limits(torch.eye(3)[:, :, None] * (p_c[:, None] * p_y))
    close(lowest, p_c[:, None] * p_y, "Each X occurs in one stratum. The others may add nothing.")
    close(highest - lowest, (1 - p_c)[:, None].repeat(1, 2), "Or they may add all of their rows.")


def test_bounds_tell_a_missing_label_from_a_missing_pair():
    joint = torch.tensor([[[0.3, 0], [0.1, 0.1]], [[0.1, 0.1], [0, 0.3]]])
    why = "Every (x, c) occurs. A label that one of them never has is known to have probability 0."
    close(limits(joint), [[[0.75, 0.25], [0.25, 0.75]]] * 2, why)


def test_bounds_ignore_a_stratum_without_rows():
    joint, truth = world()
    padded = torch.cat([joint, torch.zeros(2, 1, 4)], dim=1)
    close(limits(padded), torch.stack([truth, truth]), "A stratum with P(c) = 0 adds nothing.")
