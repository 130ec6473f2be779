import math
import random
from itertools import islice

import exact
import pytest
import torch
import torch.nn.functional as F
from checks import close, differentiable, gradient, require, seeded  # noqa: F401
from torch.optim.optimizer import register_optimizer_step_pre_hook

from bai_min import stratify

pytestmark = pytest.mark.a3

DRAWS = 40_000  # a share's standard error is then at most 0.0025, a sixth of the tolerance
NO_GRADIENT = "No gradient reaches M through the draw, so M could never be learnt."


# The warm-ups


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
    why += " Check the noise's signs, and that its logarithms are natural."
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
    optimizers = []

    def restore_epsilon(optimizer, *_):
        """A smaller ε would hide an objective that was not rescaled."""
        optimizers.append(optimizer)
        for group in optimizer.param_groups:
            group["eps"] = 1e-8

    with register_optimizer_step_pre_hook(restore_epsilon):
        found = [m.detach().clone() for m in islice(stratify.ascend(g, n, **how), steps + 1)]
    require(len(found) > steps, "It should go on yielding. The caller decides when to stop.")
    require(optimizers, "Take the steps with torch.optim.Adam.")
    return found


def test_ascend_starts_from_noise():
    start = next(stratify.ascend(torch.randn(2000, 2), 3, lr=5.0))
    require(start.shape == (2000, 3), f"M is (D, n) = (2000, 3), not {tuple(start.shape)}.")
    require(not start.requires_grad, "Yield M without its graph: callers only read it.")
    close(start.std(), 1, "The first M should be standard normal, before any step.", 0.05)


@pytest.mark.parametrize("scale", [1.0, 1e-4])
def test_ascend_takes_steps_of_adam(scale):
    before, after = matrices(scale * torch.randn(500, 2), 3, 1, lr=0.05)
    why = f"Adam's first step is lr, unless ε = 1e-8 swamps it. Here g is about {scale}."
    close((after - before).abs().median(), 0.05, why, 0.005)


def test_ascend_keeps_its_step_with_many_rows():
    before, after = matrices(torch.randn(100_000, 2), 3, 1, lr=0.05)
    why = "With 100,000 rows, ε = 1e-8 swamps Adam's first step. Do you cancel the 1/D too?"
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


# The main task. Its tests score a partition with `disagreement`, so write that first.


def objective(g, env, n):
    membership = F.one_hot(env, n).double()
    return stratify.disagreement(membership, g.double().reshape(len(g), -1))


def check_partition(env, g, n, min_size):
    __tracebackhide__ = True
    is_column = isinstance(env, torch.Tensor) and env.shape == g.shape and env.dtype == torch.long
    require(is_column, "Return one whole number for each row: a tensor (D,) of torch.long.")
    require(env.min() >= 0 and env.max() < n, f"The environments are numbered from 0 to {n - 1}.")
    sizes = env.bincount(minlength=n).tolist()
    require(min(sizes) >= min_size, f"The sizes are {sizes}, and the floor is {min_size}.")


def check_optimal(env, g, n, min_size):
    """Compare with every partition of these few rows, contiguous or not."""
    __tracebackhide__ = True
    check_partition(env, g, n, min_size)
    memberships = F.one_hot(torch.cartesian_prod(*[torch.arange(n)] * len(g))).double()
    sizes = memberships.sum(dim=1)
    means = (memberships * g[:, None]).sum(dim=1) / sizes
    best = means[sizes.amin(dim=1) >= min_size].square().sum(dim=1).max()
    why = f"With g = {[round(x, 2) for x in g.tolist()]} and a floor of {min_size}, one is better."
    close(objective(g, env, n), best, why)


def shuffled(values, counts):
    g = torch.tensor(values).repeat_interleave(torch.tensor(counts))
    return g[torch.randperm(len(g))]


@pytest.mark.parametrize(("min_size", "expected"), [(1, 25.0073), (50, 3.24)])
def test_best_split_of_question_3(min_size, expected):
    g = shuffled([5.0, 1, 0], [10, 40, 950])
    env = exact.best_split(g, min_size)
    check_partition(env, g, 2, min_size)
    close(objective(g, env, 2), expected, "The rows are shuffled: is `env` in their order?", 2e-5)


@pytest.mark.parametrize("min_size", [1, 3, 5])
def test_best_split_beats_every_other(min_size):
    for shift in (-2, 0, 2):
        g = torch.randn(10) + shift
        check_optimal(exact.best_split(g, min_size), g, 2, min_size)


def test_best_split_may_be_larger_than_the_floor():
    few = random.randint(300, 900)
    g = shuffled([1.0, -1], [few, 20_000 - few]) * random.choice([-1, 1])
    env = exact.best_split(g, 10)
    check_partition(env, g, 2, 10)
    close(objective(g, env, 2), 2, f"{few} of 20,000 rows have the opposite g of all the others.")


def test_best_partition_by_hand():
    g = shuffled([-3.0, 0, 4], [2, 5, 2])
    env = exact.best_partition(g, 3, 3)
    check_partition(env, g, 3, 3)
    close(objective(g, env, 3), 4 + 64 / 9, "The rows at both ends need a 0 to reach the floor.")


@pytest.mark.parametrize(("rows", "n", "min_size"), [(8, 3, 1), (8, 3, 2), (6, 4, 1), (9, 2, 3)])
def test_best_partition_beats_every_other(rows, n, min_size):
    for shift in (-1, 0, 1):
        g = torch.randn(rows) + shift
        check_optimal(exact.best_partition(g, n, min_size), g, n, min_size)


def test_best_partition_of_many_rows():
    few = random.randint(81, 150)
    g = shuffled([-2.0, 1], [few, 600 - few])
    env = exact.best_partition(g, 5, 20)
    check_partition(env, g, 5, 20)
    why = f"{few} rows have g = −2, which is enough to fill four environments. The others have 1."
    close(objective(g, env, 5), 17, why)


def test_move_gains_by_hand():
    got = exact.move_gains(torch.tensor([[0.0], [2], [4], [6]]), torch.tensor([0, 0, 1, 1]), 2)
    why = "The objective is 1 + 25. A move changes the sums and the sizes of both environments."
    close(got, [[0, -98 / 9], [0, -10], [14, 0], [-26 / 9, 0]], why)


def check_moves(gradient, env, n, rows, why, tolerance=1e-4):
    """Make each move of these rows, and score the partition again."""
    __tracebackhide__ = True
    got = exact.move_gains(gradient, env.clone(), n)
    require(got.shape == (len(env), n), f"The result is (D, n), and not {tuple(got.shape)}.")
    before = objective(gradient, env, n)
    for row in rows:
        moved = [env.index_fill(0, torch.tensor(row), e) for e in range(n)]
        after = torch.stack([objective(gradient, other, n) for other in moved])
        close(got[row], after - before, why, tolerance)


def test_move_gains_with_several_classes():
    why = "The squared length of a mean g sums over its K entries, and staying gains 0."
    check_moves(torch.randn(9, 4), torch.arange(9) % 3, 3, range(9), why)


def test_move_gains_into_an_empty_environment():
    why = "The last environment has no row yet. A row that moves there is its mean."
    check_moves(torch.randn(6, 2), torch.arange(6) % 2, 3, range(6), why)


def test_move_gains_of_a_row_that_is_alone():
    why = "If the only row of an environment leaves, that environment adds nothing."
    check_moves(torch.randn(5, 2), torch.tensor([1, 0, 1, 1, 1]), 2, range(5), why)


def test_move_gains_of_many_rows():
    env = torch.randint(3, (50_000,))
    gradient = 100 * (torch.randn(50_000, 2, dtype=torch.float64) + env[:, None])
    why = "With 50,000 rows a gain is small beside the objective. Do you keep the input's float64?"
    check_moves(gradient, env, 3, random.sample(range(50_000), 2), why, 1e-5)
