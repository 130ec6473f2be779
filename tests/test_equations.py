"""Each equation against autograd, a case worked by hand, or a property that it must have."""

import math

import pytest
import torch
import torch.nn.functional as F
from pytest import approx
from torch import tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.testing import assert_close

from bai_min import irm, stratify
from bai_min.methods.baselines import eiil_matrix
from bai_min.run.stratifiers import kmeans
from bai_min.shortcuts import causal

LN2, LN3 = math.log(2), math.log(3)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def by_autograd(logits, labels):
    w = torch.ones(logits.shape[1], requires_grad=True)
    return torch.autograd.grad(F.cross_entropy(w * logits, labels), w)[0]


def shortcut_logits(rows):
    """A confident model that is wrong on a tenth of the rows."""
    labels, wrong = torch.randint(2, (rows,)), torch.rand(rows) < 0.1
    return 3.0 * F.one_hot(labels ^ wrong) - 1.5 + 0.1 * torch.randn(rows, 2), labels, wrong


def test_seeing_and_doing_on_the_kidney_stones():
    # Charig et al. (1986): successes and patients, by treatment and by the size of the stone.
    cured, all_ = tensor([[81.0, 192], [234, 55]]), tensor([[87.0, 263], [270, 80]])
    p_y = (cured / all_)[..., None]
    seen = causal.condition(p_y, all_ / all_.sum(1, keepdim=True))
    done = causal.backdoor_adjust(p_y, all_.sum(0) / all_.sum())
    assert seen[:, 0].tolist() == approx([273 / 350, 289 / 350])
    assert done[:, 0].tolist() == approx([0.8325, 0.7789], abs=1e-4)


@pytest.mark.parametrize("classes", [2, 3, 7])
def test_the_closed_form_is_autograds_gradient(classes):
    logits, labels = 3 * torch.randn(20, classes), torch.randint(classes, (20,))
    each = torch.stack([by_autograd(z[None], y[None]) for z, y in zip(logits, labels, strict=True)])
    assert_close(stratify.dummy_gradient(logits, labels), each)
    assert_close(irm.irmv1_penalty(logits, labels), each.mean(0).sum().square())


def test_eq_5_and_its_gradient_are_those_of_a_double_backward():
    logits, labels = torch.randn(30, 3), torch.randint(3, (30,))
    membership = torch.randn(30, 4).softmax(1).requires_grad_()
    w = torch.ones(3, requires_grad=True)
    risks = F.cross_entropy(w * logits, labels, reduction="none") @ membership / membership.sum(0)
    literal = sum(torch.autograd.grad(r, w, create_graph=True)[0].square().sum() for r in risks)
    ours = stratify.disagreement(membership, stratify.dummy_gradient(logits, labels))
    assert_close(ours, literal)
    assert_close(*(torch.autograd.grad(value, membership)[0] for value in (ours, literal)))


def test_gumbel_softmax_draws_from_the_softmax_and_has_the_soft_gradient():
    p = tensor([0.1, 0.3, 0.6])
    drawn = stratify.gumbel_softmax(p.log().expand(20_000, 3))
    assert set(drawn.unique().tolist()) == {0, 1}
    assert_close(drawn.mean(0), p, atol=0.01, rtol=0)

    weights = tensor([1.0, -2.0, 0.5])
    gradients = []
    for draw in (stratify.gumbel_softmax, F.gumbel_softmax):
        matrix = p.log().requires_grad_()
        (draw(matrix.expand(200_000, 3), 0.7) @ weights).mean().backward()
        gradients.append(matrix.grad)
    assert_close(*gradients, atol=0.01, rtol=0)


@pytest.mark.parametrize("rows", [2_000, 60_000])
def test_eq_5_sets_the_errors_apart_at_any_size(rows):
    logits, labels, wrong = shortcut_logits(rows)
    env = stratify.learn_matrix(logits, labels, 2).argmax(1)
    hard = env == env[wrong].mode().values
    assert hard[wrong].float().mean() > 0.9
    assert hard[~wrong].float().mean() < 0.15


def test_more_tries_keep_the_partition_with_the_highest_objective():
    logits, labels, _ = shortcut_logits(500)
    torch.manual_seed(1)
    envs = [stratify.learn_matrix(logits, labels, 5, 50).argmax(1) for _ in range(4)]
    values = [
        sum(by_autograd(logits[env == e], labels[env == e]).square().sum() for e in env.unique())
        for env in envs
    ]
    torch.manual_seed(1)
    best = stratify.best_matrix(logits, labels, 5, 50, tries=4).argmax(1)
    assert torch.equal(best, envs[values.index(max(values))])


@pytest.mark.parametrize("clip", [False, True])
def test_clip_cuts_the_gradient_of_m_to_a_norm_of_one(clip):
    logits, labels, _ = shortcut_logits(500)
    norms = []
    hook = register_optimizer_step_pre_hook(
        lambda adam, *_: norms.append(float(adam.param_groups[0]["params"][0].grad.norm()))
    )
    with hook:
        stratify.best_matrix(logits, labels, 5, steps=20, tries=2, clip=clip)
    assert len(norms) == 40
    assert norms == approx([1] * 40, abs=1e-4) if clip else max(norms) > 2


def test_the_shallow_reference_learns_no_label_by_heart():
    features, labels = torch.randn(400, 300), torch.randint(2, (400,))
    by_heart = stratify.fit_linear(features, labels, 2, None, decay=0.05)(features)
    assert (by_heart.argmax(1) == labels).float().mean() > 0.8
    logits = stratify.shallow_logits(features, labels, 2)
    assert (logits.argmax(1) == labels).float().mean() == approx(0.5, abs=0.08)


def test_the_shallow_reference_finds_a_signal_at_any_scale_and_favours_no_class():
    labels = (torch.rand(4000) < 0.1).long()
    signal = 2.0 * labels + torch.randn(4000)  # the best balanced accuracy is Φ(1) = 0.84
    features = torch.stack([1e-3 * signal + 5, 1e3 * torch.randn(4000), torch.ones(4000)], dim=1)
    right = stratify.shallow_logits(features, labels, 2).argmax(1) == labels
    assert [float(right[labels == k].float().mean()) for k in (0, 1)] == approx(
        [0.84] * 2, abs=0.06
    )


def test_eiil_finds_the_split_by_sign():
    logits, labels = 2 * torch.randn(500, 3), torch.randint(3, (500,))
    slopes = [by_autograd(z[None], y[None]).sum() for z, y in zip(logits, labels, strict=True)]
    same = eiil_matrix(logits, labels).argmax(1) == (torch.stack(slopes) > 0)
    assert same.all() or not same.any()


def test_kmeans_finds_clear_clusters_and_survives_too_few():
    truth = torch.arange(90) % 3
    found = kmeans(10.0 * truth[:, None] + torch.randn(90, 2), 3)
    assert torch.equal(found[:, None] == found, truth[:, None] == truth)
    assert stratify.partition(kmeans(torch.ones(9, 1), 5)).shape == (9, 1)


def test_eq_7_by_hand():
    # Environment 0 has three rows at p = 3/4, and environment 1 has one at p = 1/2.
    heads = irm.Heads(tensor([[[LN3], [0.0]], [[0.0], [0.0]]]))
    env, labels = tensor([0, 0, 0, 1]), torch.zeros(4, dtype=torch.long)
    loss = irm.irmv2_loss(heads, torch.ones(4, 1), labels, env, tensor([0.75, 0.25]), penalty=10)
    assert loss.item() == approx((math.log(4 / 3) + LN2 + 10 * (LN3 / 2) ** 2) / 2)


def test_eq_8_by_hand():
    # One frozen head at 3 and two new ones at 0: their mean is 1, their variance (4 + 1 + 1) / 3.
    heads = irm.Heads(torch.zeros(2, 2, 1), frozen=tensor([[[3.0], [0.0]]]))
    env, share = tensor([0, 1]), tensor([0.5, 0.5])
    loss = irm.irmv2_loss(heads, torch.ones(2, 1), tensor([0, 1]), env, share, penalty=10)
    assert loss.item() == approx((LN2 + LN2 + 10 * 2) / 2)


def test_the_authors_variance_by_hand():
    weights = tensor([[[3.0, 1.0]], [[1.0, 1.0]]])  # each is 1 from the mean, with L1 norms 4 and 2
    assert irm.relative_variance(weights).item() == approx((1 / 16 + 1 / 4) / 2)


def test_batches_average_to_the_mean_over_environments():
    logits, labels = torch.randn(60, 3), torch.randint(3, (60,))
    env = tensor([0] * 50 + [1] * 9 + [2])
    share = env.bincount() / 60
    batches = [
        irm.environment_risk(logits[b], labels[b], env[b], share)
        for b in torch.randperm(60).split(4)
    ]
    whole = [F.cross_entropy(logits[env == e], labels[env == e]) for e in range(3)]
    assert_close(sum(batches) / 15, sum(whole) / 3)


@pytest.mark.parametrize("env", [[0, 0, 2], [0, 1, 2], [1, 1, 1], [2]])
def test_absent_and_tiny_environments_stay_finite_in_half_precision(env):
    heads, env = irm.Heads(torch.randn(3, 2, 4)), tensor(env)
    features, labels = torch.randn(len(env), 4).bfloat16(), env % 2
    with torch.autocast("cpu", torch.bfloat16):
        loss = irm.irmv2_loss(heads, features, labels, env, tensor([0.9, 0.099, 0.001]), 100)
        loss = loss + irm.irmv1_loss(heads(features), labels, env, 100)
    loss.backward()
    assert loss.dtype == torch.float32
    assert loss.isfinite() and heads.weight.grad.isfinite().all()


def test_eq_9_is_the_mean_of_every_heads_logits():
    weights, features = torch.randn(7, 3, 4), torch.randn(5, 4)
    each = torch.stack([F.linear(features, weight) for weight in weights])
    assert_close(irm.Heads(weights[5:], frozen=weights[:5])(features), each.mean(0))
