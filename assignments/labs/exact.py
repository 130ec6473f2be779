"""Assignment 3's main task: solve Eq. 5 exactly, with a floor under each environment's size.

The objective is Σ_e ‖the mean of g over the rows of e‖². A partition is given as `env` (D,), each
row's environment as a number from 0. Shapes: D rows, K classes, n environments.
"""

import torch
from torch import Tensor


def best_split(g: Tensor, min_size: int) -> Tensor:
    """The best partition `env` (D,) into environments 0 and 1, each of at least `min_size` rows.

    g is (D,), one number for each row. min_size is at least 1, and at most D / 2.
    """
    num_rows = len(g)
    ordered, order = g.double().sort()
    lower_sizes = torch.arange(min_size, num_rows - min_size + 1)
    lower_sums = ordered.cumsum(dim=0)[lower_sizes - 1]
    lower_means = lower_sums / lower_sizes
    upper_means = (ordered.sum() - lower_sums) / (num_rows - lower_sizes)
    cut = lower_sizes[(lower_means.square() + upper_means.square()).argmax()]
    env = torch.zeros(num_rows, dtype=torch.long)
    env[order[cut:]] = 1
    return env


def best_partition(g: Tensor, n: int, min_size: int) -> Tensor:
    """The best partition `env` (D,) into environments 0 to n − 1, each of at least `min_size` rows.

    g is (D,), one number for each row. min_size is at least 1, and at most D / n.
    """
    num_rows = len(g)
    ordered, order = g.double().sort()
    sums = torch.cat([ordered.new_zeros(1), ordered.cumsum(dim=0)])
    # best[e, end] is the best objective of e environments that share the first `end` sorted rows,
    # and last_start[e, end] is where the last of them then begins.
    best = torch.full((n + 1, num_rows + 1), -torch.inf, dtype=torch.float64)
    best[0, 0] = 0
    last_start = torch.zeros(n + 1, num_rows + 1, dtype=torch.long)
    for end in range(min_size, num_rows + 1):
        starts = torch.arange(end - min_size + 1)
        last_means = (sums[end] - sums[starts]) / (end - starts)
        best[1:, end], last_start[1:, end] = (best[:-1, starts] + last_means.square()).max(dim=1)

    env = torch.zeros(num_rows, dtype=torch.long)
    end = num_rows
    for e in reversed(range(n)):
        start = int(last_start[e + 1, end])
        env[order[start:end]] = e
        end = start
    return env


def move_gains(gradient: Tensor, env: Tensor, n: int) -> Tensor:
    """(D, n): how much the objective would rise if row i alone moved to environment e.

    gradient is (D, K), and the result has its dtype. Staying gains 0. An environment may be empty,
    before the move or after it, and then adds nothing to the objective.
    """
    sizes = env.bincount(minlength=n)  # (n,)
    sums = gradient.new_zeros(n, gradient.shape[1]).index_add(0, env, gradient)  # (n, K)

    def term(total: Tensor, size: Tensor) -> Tensor:
        return total.square().sum(dim=-1) / size.clamp(min=1).square()

    now = term(sums, sizes)
    by_leaving = term(sums[env] - gradient, sizes[env] - 1) - now[env]  # (D,)
    by_joining = term(sums + gradient[:, None], sizes + 1) - now  # (D, n)
    gains = by_leaving[:, None] + by_joining
    gains[torch.arange(len(env)), env] = 0
    return gains
