import math
from itertools import islice

import pytest
import torch
import torch.nn.functional as F
from checks import close, differentiable, gradient, require, seeded  # noqa: F401

from bai_min import stratify

pytestmark = pytest.mark.a3

DRAWS = 40_000  # a share's standard error is then at most 0.0025, a sixth of the tolerance
NO_GRADIENT = "No gradient reaches M through the draw, so M could never be learnt."


def test_dummy_gradient_by_hand():
    got = stratify.dummy_gradient(torch.tensor([[math.log(4), 0]] * 2), torch.tensor([0, 1]))
    why = "The logits are (log 4, 0) in both rows. Sharpening them helps one and harms the other."
    close(got, [[-0.2773, 0], [1.1090, 0]], why)


def test_dummy_gradient_against_finite_differences():
    logits, labels = 2 * torch.randn(6, 3), torch.randint(3, (6,))
    got = stratify.dummy_gradient(logits, labels)
    require(got.shape == (6, 3), f"The result is (D, K) = (6, 3), not {tuple(got.shape)}.")
    for k, step in enumerate(1e-4 * torch.eye(3).double()):
        up, down = (
            F.cross_entropy(w * logits, labels, reduction="none") for w in (1 + step, 1 - step)
        )
        why = "Column k should be the slope of each row's own loss as logit k is scaled."
        close(got[:, k], (up - down) / 2e-4, why, 1e-3)


def test_dummy_gradient_with_an_absent_class_and_large_logits():
    got = stratify.dummy_gradient(torch.tensor([[200.0, 0, 0]]), torch.tensor([0]))
    close(got, torch.zeros(1, 3), "A row that is certain and right has nothing to gain.")


def test_gumbel_softmax_draws_one_environment_for_each_row():
    drawn = stratify.gumbel_softmax(torch.randn(50, 4))
    require(drawn.shape == (50, 4), f"The result is (D, n) = (50, 4), not {tuple(drawn.shape)}.")
    why = "Each row's value should be a single 1 among 0s."
    close(drawn.sort(1).values, [[0, 0, 0, 1]] * 50, why)


def test_gumbel_softmax_draws_afresh():
    first, second = (stratify.gumbel_softmax(torch.zeros(100, 2)).argmax(1) for _ in range(2))
    require((first != second).any(), "Two calls gave the same draw. Each needs new noise.")


@pytest.mark.parametrize("temperature", [1.0, 0.3])
def test_gumbel_softmax_draws_with_the_right_odds(temperature):
    odds = torch.tensor([0.7, 0.2, 0.08, 0.02])[torch.randperm(4)]
    drawn = stratify.gumbel_softmax(odds.log().repeat(DRAWS, 1) + torch.randn(()), temperature)
    why = "Environments should be drawn with probabilities softmax(M), at any temperature."
    close(drawn.mean(0), odds, why, 0.015)


@pytest.mark.parametrize(("temperature", "expected"), [(1.0, 0.1667), (0.5, 0.2146)])
def test_gumbel_softmax_passes_the_soft_gradient(temperature, expected):
    matrix = torch.zeros(DRAWS, 2, requires_grad=True)
    found = gradient(stratify.gumbel_softmax(matrix, temperature)[:, 0].sum(), matrix, NO_GRADIENT)
    why = f"At M = 0 and τ = {temperature}, the mean gradient is not that of the noisy soft sample."
    close(found[:, 0].mean(), expected, why, 0.005)
    close(found.sum(1), torch.zeros(DRAWS), "Adding a constant to a row of M changes nothing.")


def test_gumbel_softmax_takes_value_and_gradient_from_one_sample():
    matrix = torch.zeros(200, 3, requires_grad=True)
    drawn = stratify.gumbel_softmax(matrix)
    found = gradient(drawn[:, 0].sum(), matrix, NO_GRADIENT)[drawn[:, 1] > 0.5]
    why = "The gradient belongs to another draw than the value. Is the noise drawn twice?"
    require((found[:, 1] <= found[:, 2] + 1e-6).all(), why)


def test_disagreement_by_hand():
    membership = torch.tensor([[1.0, 0], [1, 0], [0, 1]])
    got = stratify.disagreement(membership, torch.tensor([[1.0, 4], [3, -4], [-1, 2]]))
    close(got, 9, "Two rows are in one environment and one in another: work it on paper.")


def test_disagreement_does_not_grow_with_the_rows():
    g = torch.randn(4, 3)
    got = stratify.disagreement(torch.eye(4).repeat(5, 1), g.repeat(5, 1))
    why = "Five copies of every row leave each environment's mean loss as it was."
    close(got, stratify.disagreement(torch.eye(4), g), why)
    close(got, g.norm() ** 2, "In each environment all rows have the same g.")


def test_disagreement_with_an_empty_environment():
    g = torch.tensor([[3.0, 4]])
    got = stratify.disagreement(torch.tensor([[0.0, 1, 0]]), g)
    close(got, 25, "An empty environment adds nothing.")
    got = stratify.disagreement(torch.tensor([[0.5, 0.5]]), g)
    close(got, 12.5, "An environment with less than one row divides by 1.")


def test_disagreement_passes_gradients():
    g, membership = torch.randn(6, 2), 0.3 + 0.4 * torch.rand(6, 3)
    why = "Gradients must reach the membership, through the environments' sizes too."
    differentiable(lambda m: stratify.disagreement(m, g), membership, why)


def matrices(g, n, steps, **how):
    """Copies of M at the start and after each step."""
    found = [m.detach().clone() for m in islice(stratify.ascend(g, n, **how), steps + 1)]
    require(
        len(found) > steps, "It should go on yielding for ever. The caller decides when to stop."
    )
    return found


def test_ascend_starts_from_noise():
    start = next(stratify.ascend(torch.randn(2000, 2), 3, lr=5.0))
    require(start.shape == (2000, 3), f"M is (D, n) = (2000, 3), not {tuple(start.shape)}.")
    require(not start.requires_grad, "Yield M without its graph: callers only read it.")
    close(start.std(), 1, "The first M should be standard normal, before any step.", 0.05)


@pytest.mark.parametrize("scale", [1.0, 1e-4])
def test_ascend_takes_steps_of_adam(scale):
    before, after = matrices(scale * torch.randn(500, 2), 3, 1, lr=0.05)
    why = (
        f"Adam's first step moves an entry by lr, if ε does not swamp it. Here g is about {scale}."
    )
    close((after - before).abs().median(), 0.05, why, 0.005)


def test_ascend_keeps_its_step_with_many_rows():
    before, after = matrices(torch.randn(100_000, 2), 3, 1, lr=0.05)
    why = "With 100,000 rows, ε swamps Adam's first step. Does your factor cancel the 1/D too?"
    close((after - before).abs().median(), 0.05, why, 0.002)


def test_ascend_parts_two_kinds_of_row():
    kind = torch.rand(400) < 0.5
    g = torch.where(kind, 1.0, -1.0)[:, None] + 0.1 * torch.randn(400, 2)
    found = matrices(g, 2, 100, lr=0.1)[-1].argmax(1).bool()
    agreement = max((found == kind).float().mean(), (found != kind).float().mean())
    why = f"Rows with opposite g should part, but only {agreement:.0%} did. Which way does M move?"
    require(agreement > 0.9, why)


def test_ascend_forgets_old_gradients(monkeypatch):
    real, calls = stratify.disagreement, []

    def flat_after_one_step(membership, gradient):
        calls.append(None)
        return real(membership, gradient) if len(calls) == 1 else 1 + 0 * membership.sum()

    monkeypatch.setattr(stratify, "disagreement", flat_after_one_step)
    *_, before, after = matrices(torch.randn(50, 2), 2, 40, lr=0.1)
    why = "M keeps moving long after the objective went flat. Do gradients pile up across steps?"
    require(not calls or (after - before).abs().median() < 0.02, why)
