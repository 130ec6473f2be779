"""Automatic stratification: from a reference model's logits to environments (Eq. 5, 6).

An environment is a subset of the training rows. We look for those on which the reference model
behaves least alike. A membership (D, n) gives each row's probability of being in each
environment; in a hard partition its rows are one-hot.
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor


def dummy_gradient(logits: Tensor, labels: Tensor) -> Tensor:
    """∇_w XE(w ⊙ z_i, y_i) at w = 1 for every row i, with one dummy scale w_k for each class.

    logits z is (D, K), labels y is (D,), and the result g is (D, K). It is near 0 for a confident
    right answer and large for a confident wrong one, so Eq. 5 sets the errors apart. The
    reference model is fixed, so this closed form is computed only once.
    """
    # g = (softmax(z) − onehot(y)) ⊙ z
    return (logits.softmax(1) - F.one_hot(labels, logits.shape[1])) * logits


def gumbel_softmax(matrix: Tensor, temperature: float = 1.0) -> Tensor:
    """Eq. 6: draw one environment for each row of M (D, n), in a way that passes gradients.

    With soft = softmax((M + G) / τ) and Gumbel noise G = −log(−log U), the value is the one-hot
    argmax of soft, and the gradient is that of soft itself ("straight through").
    """
    uniform = torch.rand_like(matrix).clamp(min=1e-20)
    noise = -torch.log(-torch.log(uniform))
    # Each row's softmax. Written as softmax(1), a CPU takes several times as long over it.
    soft = ((matrix + noise) / temperature).T.softmax(0).T
    hard = torch.zeros_like(soft).scatter(1, soft.max(1, keepdim=True).indices, 1.0)
    return hard + (soft - soft.detach())  # the bracket is 0, but has soft's gradient


def disagreement(membership: Tensor, gradient: Tensor) -> Tensor:
    """Eq. 5's objective, Σ_e ‖∇_w XE_e‖², from a membership (D, n) and `dummy_gradient` (D, K).

    XE_e is the mean loss within environment e, so its gradient is the mean of its rows' g.
    An environment with less than one row divides by 1, so that an empty one adds nothing.
    """
    size = membership.sum(0).clamp(min=1)
    return (membership.T @ gradient / size[:, None]).square().sum()


def ascend(gradient: Tensor, n: int, lr: float = 1e-2) -> Iterator[Tensor]:
    """Eq. 5: yield the environment matrix M (D, n) at the start and after each step, for ever.

    M starts as standard normal noise. A step is one of Adam, up the `disagreement` of a fresh draw.
    The objective is rescaled, so that a step's size depends on neither the size of g nor D.
    """
    rows = len(gradient)
    # A row's gradient shrinks like g²/D. Rescaled, it stays above Adam's epsilon at any size.
    scale = rows / gradient.square().mean().clamp(min=1e-20)
    matrix = torch.randn(n, rows).to(gradient.device).T.requires_grad_()  # (D, n), by columns
    optimizer = torch.optim.Adam([matrix], lr=lr, maximize=True)
    while True:
        yield matrix.detach()
        optimizer.zero_grad()
        (scale * disagreement(gumbel_softmax(matrix), gradient)).backward()
        optimizer.step()


def learn_matrix(
    logits: Tensor, labels: Tensor, n: int, steps: int = 200, lr: float = 1e-2
) -> Tensor:
    """Eq. 5 and 6: the matrix M (D, n) whose environments the reference model treats least alike.

    `steps` is a regulariser. A mean is largest over the few most extreme rows, so the longer
    this runs, the smaller some environments become.
    """
    matrices = ascend(dummy_gradient(logits, labels), n, lr)
    for _ in range(steps):
        next(matrices)
    return next(matrices)


def best_matrix(logits: Tensor, labels: Tensor, n: int, steps: int, tries: int) -> Tensor:
    """Of several `learn_matrix`, the one whose partition does best on Eq. 5.

    Eq. 5 has local optima. The noise that M starts from decides how many environments the
    reference model's errors fill, and with that how much the errors will weigh.
    """
    gradient = dummy_gradient(logits, labels)
    matrices = (learn_matrix(logits, labels, n, steps) for _ in range(tries))
    return max(matrices, key=lambda m: float(disagreement(partition(m.argmax(1)), gradient)))


def partition(env: Tensor) -> Tensor:
    """The hard membership (D, n) of each row's environment (D,). Empty ones get no column."""
    return F.one_hot(env.unique(return_inverse=True)[1]).float()
