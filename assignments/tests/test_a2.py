import math
import random

import pytest
import torch
import torch.nn.functional as F
from checks import close, differentiable, gradient, require, seeded  # noqa: F401

from bai_min import irm

pytestmark = pytest.mark.a2

LOG3 = math.log(3)
SURE = torch.tensor([[LOG3, 0.0]])  # one row, with probabilities of 3/4 and 1/4


def batch(rows=8, classes=3):
    return torch.randn(rows, classes), torch.randint(classes, (rows,))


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
