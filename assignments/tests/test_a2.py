import math
import random

import pytest
import rivals
import torch
import torch.nn.functional as F
from checks import BASES, close, differentiable, gradient, require, seeded  # noqa: F401

from bai_min import irm

pytestmark = pytest.mark.a2

LOG3 = math.log(3)
SURE = torch.tensor([[LOG3, 0.0]])  # one row, with probabilities of 3/4 and 1/4


def batch(rows=8, classes=3):
    return torch.randn(rows, classes), torch.randint(classes, (rows,))


# The warm-ups


def test_irmv1_penalty_of_one_row():
    got = irm.irmv1_penalty(SURE, torch.tensor([1]))
    close(got, 0.6789, "The logits are (log 3, 0) and the label is 1: work it on paper.")


def test_irmv1_penalty_is_zero_when_calibrated():
    got = irm.irmv1_penalty(SURE.repeat(4, 1), torch.tensor([0, 0, 0, 1]))
    close(got, 0, "A model that says 3/4 and is right 3 times in 4 gains nothing by rescaling.")


def test_irmv1_penalty_against_finite_differences():
    logits, labels = batch()
    up, down = (F.cross_entropy(w * logits.double(), labels) for w in (1.0001, 0.9999))
    why = "It should measure how steeply the mean loss changes as all logits are scaled together."
    close(irm.irmv1_penalty(logits, labels), ((up - down) / 0.0002) ** 2, why, 1e-3)


def test_irmv1_penalty_passes_gradients():
    logits, labels = batch()
    why = "The penalty must be differentiable by the logits, or it trains nothing."
    differentiable(lambda z: irm.irmv1_penalty(z, labels), logits, why)


def test_irmv1_loss_by_hand():
    got = irm.irmv1_loss(SURE.repeat(3, 1), torch.tensor([0, 0, 1]), torch.tensor([0, 0, 1]), 2.0)
    close(got, 3.1827, "Two right rows are in one environment, a wrong one in another, and λ = 2.")


def test_irmv1_loss_without_a_penalty():
    logits, labels = batch()
    got = irm.irmv1_loss(logits, labels, torch.zeros(8, dtype=torch.long), 0.0)
    close(got, F.cross_entropy(logits, labels), "With λ = 0 and one environment it is plain XE.")


def test_irmv1_loss_adds_over_the_environments_that_occur():
    (logits, labels), env = batch(), torch.tensor([4, 1, 4, 4, 1, 4, 4, 4])
    parts = [irm.irmv1_loss(logits[r], labels[r], 0 * env[r], 3.0) for r in (env == 1, env == 4)]
    why = "Each environment that occurs adds its own loss, whatever its size or number."
    close(irm.irmv1_loss(logits, labels, env, 3.0), sum(parts), why)


def test_irmv1_loss_passes_gradients():
    (logits, labels), env = batch(), torch.arange(8) % 2
    why = "Both terms must be differentiable by the logits."
    differentiable(lambda z: irm.irmv1_loss(z, labels, env, 2.0), logits, why)


def test_environment_logits_by_hand():
    weights = torch.tensor([[[1.0, 0], [0, 1]], [[0, 10], [-1, 0]]])
    got = irm.environment_logits(torch.tensor([[1.0, 2], [3, 4]]), weights, torch.tensor([1, 0]))
    close(got, [[20, -1], [3, 4]], "A head is (K, H), and the rows keep their order.")


def test_environment_logits_use_only_the_rows_own_head():
    weights, env = torch.randn(4, 3, 5), torch.randint(4, (5,))
    got = irm.environment_logits(torch.eye(5), weights, env)
    why = "A row whose only feature is h should read off column h of its own head."
    close(got, weights[env, :, range(5)], why)


def test_environment_logits_pass_gradients():
    features, weights, env = torch.randn(4, 5), torch.randn(3, 2, 5), torch.tensor([2, 0, 2, 2])
    why = "Gradients must reach both the heads and the features."
    differentiable(lambda w: irm.environment_logits(features, w, env).sum(), weights, why)
    differentiable(lambda x: irm.environment_logits(x, weights, env).sum(), features, why)


def test_head_variance_of_numbers():
    got = irm.head_variance(torch.tensor([1.0, 2, 6]).reshape(3, 1, 1))
    close(got, 14 / 3, "The heads are the numbers 1, 2 and 6. How are they averaged?")


def test_head_variance_is_zero_for_equal_heads():
    for n in (1, 3):
        got = irm.head_variance(torch.randn(1, 2, 4).repeat(n, 1, 1))
        close(got, 0, f"Equal heads do not vary, whatever their entries. Here n = {n}.")


def test_head_variance_grows_with_the_entries():
    size, centre = random.uniform(0.5, 2), torch.randn(3, 4)
    got = irm.head_variance(torch.stack([centre + size, centre - size]))
    close(got, 12 * size**2, f"Each of a head's 12 entries is {size:.3f} from the mean head's.")


def test_head_variance_passes_gradients():
    why = "The variance must be differentiable by the heads."
    differentiable(irm.head_variance, torch.randn(3, 2, 2), why)


def test_environment_risk_weighs_environments_equally():
    labels = env = torch.tensor([0, 0, 0, 1])
    got = irm.environment_risk(SURE.repeat(4, 1), labels, env, torch.tensor([0.75, 0.25]))
    close(got, 0.8370, "On the whole set, an environment of 1 row counts as much as one of 3.")


def test_environment_risk_is_unbiased():
    (logits, labels), env = batch(), torch.tensor([0, 0, 1, 0, 2, 0, 1, 0])
    share = torch.tensor([5, 2, 1]) / 8
    halves = [(logits[r], labels[r], env[r], share) for r in (slice(4), slice(4, 8))]
    got = sum(irm.environment_risk(*half) for half in halves) / 2
    why = "Over an epoch, batches must average to the whole set's risk. One lacks an environment."
    close(got, sum(F.cross_entropy(logits[env == e], labels[env == e]) for e in range(3)) / 3, why)


def test_environment_risk_of_equal_environments():
    (logits, labels), env, share = batch(), torch.arange(8) % 4, torch.full((4,), 0.25)
    got = irm.environment_risk(logits, labels, env, share)
    close(got, F.cross_entropy(logits, labels), "With equal shares it is the plain mean loss.")
    why = "The risk must be differentiable by the logits."
    differentiable(lambda z: irm.environment_risk(z, labels, env, share), logits, why)


def problem():
    """Features, labels, environments and shares, for two heads of (3, 4)."""
    env, share = torch.tensor([0, 0, 0, 1] * 2), torch.tensor([0.75, 0.25])
    return torch.randn(8, 4), torch.randint(3, (8,)), env, share


def test_irmv2_loss_without_a_penalty():
    heads = irm.Heads(torch.tensor([[[LOG3], [0]], [[0], [0]]]))
    labels = env = torch.tensor([0, 0, 0, 1])
    got = irm.irmv2_loss(heads, torch.ones(4, 1), labels, env, torch.tensor([0.75, 0.25]), 0.0)
    close(got, 0.4904, "Each row meets its own head, and each environment counts the same.")


def test_irmv2_loss_scales_the_penalty():
    heads, data, strength = irm.Heads(torch.randn(2, 3, 4)), problem(), random.uniform(1, 9)
    on, off = (irm.irmv2_loss(heads, *data, x, lambda _: torch.tensor(1.0)) for x in (strength, 0))
    why = f"With λ = {strength:.3f}, n = 2 and a `variance` that returns 1, what does λ add?"
    close(on - off, strength / 2, why)


def test_irmv2_loss_counts_the_frozen_heads():
    heads, data = irm.Heads(torch.zeros(2, 3, 4), frozen=torch.ones(2, 3, 4)), problem()
    added = irm.irmv2_loss(heads, *data, 1.0) - irm.irmv2_loss(heads, *data, 0.0)
    require(added > 1e-3, "New heads that agree with each other but not with the old must pay.")
    close(added, 1.5, "Var covers all four heads, and n is this round's two.")


def test_irmv2_loss_passes_gradients():
    heads, (features, *rest) = irm.Heads(torch.randn(2, 3, 4)), problem()
    why = "The loss must train the encoder, by way of the features."
    differentiable(lambda x: irm.irmv2_loss(heads, x, *rest, 1.0), features, why)
    why = "The penalty must pull on the heads."
    losses = (irm.irmv2_loss(heads, features, *rest, x) for x in (1.0, 0.0))
    on, off = (gradient(loss, heads.weight, why) for loss in losses)
    require(not torch.allclose(on, off), why)


# The main task


def test_conditional_entropy_by_hand():
    features, labels = torch.tensor([[0], [0], [0], [0], [1]]), torch.tensor([0, 0, 0, 1, 1])
    why = "Four rows are alike and split 3 to 1, and the fifth is alone. Every row counts once."
    close(rivals.conditional_entropy(features, labels), 0.4499, why)


def close_in_any_base(got, expected, why):
    """The test above checks the logarithm's base, so the others do not charge for it again."""
    __tracebackhide__ = True
    for factor in BASES:
        if isinstance(got, torch.Tensor | float) and abs(got / factor - expected) < 1e-4:
            return
    close(got, expected, why)


def test_conditional_entropy_without_features():
    got = rivals.conditional_entropy(torch.zeros(4, 0).long(), torch.tensor([0, 0, 1, 3]))
    why = "With no columns, all rows are alike. A label may be missing."
    close_in_any_base(got, 1.5 * math.log(2), why)


def test_conditional_entropy_reads_the_columns_together():
    features = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]]).repeat(3, 1)
    labels = features.sum(dim=1) % 2
    why = "The label says whether two features differ. Both decide it, and one says nothing."
    close(rivals.conditional_entropy(features, labels), 0, why)
    close_in_any_base(rivals.conditional_entropy(features[:, :1], labels), math.log(2), why)


def test_conditional_entropy_takes_any_whole_numbers():
    features = torch.tensor([[-1, 10**6], [10**6, -1], [0, 1], [1, 0], [2, -1]]).repeat(4, 1)
    labels = torch.arange(20) // 5
    labels[::5] = 0
    why = "There are five kinds of row. One has a single label, and the others four, equally often."
    close_in_any_base(rivals.conditional_entropy(features, labels), 0.8 * math.log(4), why)


def test_conditional_entropy_of_noisy_copies():
    wrong, classes = random.randint(1, 9), random.randint(2, 5)
    features = torch.arange(classes).repeat_interleave(20)
    labels = (features + (torch.arange(len(features)) % 20 < wrong)) % classes
    order = torch.randperm(len(labels))
    p = wrong / 20
    got = rivals.conditional_entropy(features[order, None], labels[order])
    why = f"The label is the feature in {20 - wrong} of 20 rows, and otherwise the next number."
    close_in_any_base(got, -p * math.log(p) - (1 - p) * math.log(1 - p), why)


def environments(*rates):
    """Features, labels and env. rates[e][h] is how many of 4 rows have feature h = the label."""
    rows = []
    for e, rates_here in enumerate(rates):
        for label, *draws in torch.cartesian_prod(torch.arange(2), *[torch.arange(4)] * 3).tolist():
            features = [
                label ^ (draw >= rate) for draw, rate in zip(draws, rates_here, strict=True)
            ]
            rows.append([*features, label, e])
    table = torch.tensor(rows)[torch.randperm(len(rows))]
    return table[:, :3], table[:, 3], table[:, 4]


def same_columns(got, expected, why):
    __tracebackhide__ = True
    got = list(got) if isinstance(got, tuple) else got
    require(got == expected, f"{why} Got {got}, expected {expected}.")


def test_invariant_features_drop_the_shortcut():
    got = rivals.invariant_features(*environments((4, 3, 3), (3, 3, 3)), 1e-3)
    same_columns(got, [1, 2], "Column 0 is the strongest, but its strength varies.")


def test_invariant_features_leave_out_what_adds_nothing():
    cue = random.randrange(3)
    rates = [3 if column == cue else 2 for column in range(3)]
    got = rivals.invariant_features(*environments(rates, rates), 1e-3)
    same_columns(got, [cue], "Two columns are coin flips. They are invariant, and useless.")


def test_invariant_features_take_a_near_tie_for_a_tie():
    rows = torch.tensor([[0, 0], [1, 1]] * 601 + [[0, 1], [1, 0]] * 600)
    got = rivals.invariant_features(rows[:, :1], rows[:, 1], 0 * rows[:, 1], 1e-3)
    same_columns(got, [], "The only column lowers the entropy by less than 1e-6.")


def test_invariant_features_may_be_none_of_them():
    got = rivals.invariant_features(*environments((3, 3, 1), (1, 2, 3), (1, 1, 2)), 1e-3)
    same_columns(got, [], "Every column varies, but the labels' shares do not.")


def test_invariant_features_when_no_set_is_invariant():
    features, labels, _ = environments((3, 3, 3))
    got = rivals.invariant_features(features, labels, labels, 1e-3)
    same_columns(got, None, "The environment gives the label away, whatever the features are.")


def test_invariant_features_obey_the_tolerance():
    got = rivals.invariant_features(*environments((3, 3, 2), (2, 3, 2)), 0.1)
    same_columns(got, [0, 1], "Column 0 varies, but its gap is within the tolerance.")


def test_invariant_features_accept_a_gap_that_equals_the_tolerance():
    labels = torch.arange(4) % 2
    got = rivals.invariant_features(labels[:, None], labels, labels, 0.0)
    same_columns(
        got, [0], "Column 0 is the label, so its gap is 0. That is at most a tolerance of 0."
    )


def test_invariant_features_try_every_set():
    first, second, env = torch.cartesian_prod(*[torch.arange(2)] * 3).T
    second = torch.where(env == 1, 0, second)
    features = torch.stack([first, torch.zeros_like(env), second], dim=1)
    got = rivals.invariant_features(features, first ^ second, env, 1e-3)
    same_columns(got, [0, 2], "Column 0 alone is not invariant, but with column 2 it is.")


def test_rex_loss_by_hand():
    got = rivals.rex_loss(SURE.repeat(3, 1), torch.tensor([0, 0, 1]), torch.tensor([0, 0, 1]), 2.0)
    close(got, 1.4405, "Two right rows are in one environment, a wrong one in another, and λ = 2.")


def test_rex_loss_of_one_environment():
    logits, labels = batch()
    got = rivals.rex_loss(logits, labels, torch.full((8,), 3), 5.0)
    close(got, F.cross_entropy(logits, labels), "One environment has no variance. Its number is 3.")


def test_rex_loss_ignores_the_sizes():
    (logits, labels), env = batch(), torch.tensor([0, 0, 2, 2, 2, 5, 5, 5])
    rows = torch.tensor([0, 1] * 4 + [2, 3, 4, 5, 6, 7])
    once = rivals.rex_loss(logits, labels, env, 3.0)
    repeated = rivals.rex_loss(logits[rows], labels[rows], env[rows], 3.0)
    close(repeated, once, "Repeating all rows of one environment changes nothing.")


def test_rex_loss_scales_the_penalty():
    (logits, labels), strength = batch(rows=2), random.uniform(1, 9)
    first, second = F.cross_entropy(logits, labels, reduction="none")
    on, off = (rivals.rex_loss(logits, labels, torch.arange(2), x) for x in (strength, 0.0))
    close(
        on - off, strength * (first - second) ** 2 / 4, "The variance of two losses divides by 2."
    )


def test_rex_loss_passes_gradients():
    (logits, labels), env = batch(), torch.arange(8) % 3
    why = "Both terms must be differentiable by the logits."
    differentiable(lambda z: rivals.rex_loss(z, labels, env, 2.0), logits, why)
