"""Automatic stratification: from a reference model's logits to environments (Eq. 5, 6).

Shapes: D training rows, K classes, n environments. A membership (D, n) gives each row's
probability of being in each environment; in a hard partition its rows are one-hot.
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor


def dummy_gradient(logits: Tensor, labels: Tensor) -> Tensor:
    """∇_w XE(w ⊙ z_i, y_i) at w = 1 for every row i, with one dummy scale w_k for each class.

    logits z is (D, K), labels y is (D,), and the result g is (D, K). The closed form needs no
    autograd, and the reference model is fixed, so Eq. 5 computes it only once.
    """
    # g = (softmax(z) − onehot(y)) ⊙ z
    return (logits.softmax(1) - F.one_hot(labels, logits.shape[1])) * logits


def gumbel_softmax(matrix: Tensor, temperature: float = 1.0) -> Tensor:
    """Eq. 6: draw one environment for each row of M (D, n), in a way that passes gradients.

    With soft = softmax((M + G) / τ) and Gumbel noise G = −log(−log U), the value is the one-hot
    argmax of soft, and the gradient is that of soft itself ("straight through").
    """
    scores = matrix.T  # (n, D): a CPU reduces over short rows slowly, and over long ones fast
    uniform = torch.rand_like(scores).clamp_(min=1e-20)
    noise = uniform.log_().neg_().log_().neg_()  # in place: at MNLI's size, new memory is slow
    soft = noise.add_(scores).div_(temperature).softmax(0)
    hard = torch.zeros_like(soft).scatter_(0, soft.max(0, keepdim=True).indices, 1.0)
    return hard.add_(soft - soft.detach()).T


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
    matrix = torch.randn(n, rows).to(gradient.device).T.requires_grad_()  # laid out for speed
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


def kmeans(points: Tensor, n: int, steps: int = 50) -> Tensor:
    """Each of the points' (D, F) cluster, of at most n: the stratifier of Table 3's rivals."""
    centres = points[torch.randint(len(points), (1,))]
    for _ in range(n - 1):  # start far apart
        distance = (points[:, None] - centres).square().sum(2).amin(1)
        centres = torch.cat(
            [centres, points[(distance / torch.rand_like(distance)).argmax()][None]]
        )
    for _ in range(steps):
        cluster = (points[:, None] - centres).square().sum(2).argmin(1)
        members = partition(cluster)
        centres = members.T @ points / members.sum(0)[:, None]
    return cluster


def confidences(logits: Tensor, labels: Tensor) -> Tensor:
    """(D, 2): the probability of the top class, and of the true one."""
    p = logits.softmax(1)
    return torch.stack([p.amax(1), p.gather(1, labels[:, None])[:, 0]], dim=1)


def eiil_matrix(logits: Tensor, labels: Tensor, steps: int = 300, lr: float = 0.1) -> Tensor:
    """EIIL (Creager et al., 2021), which Eq. 5 grew from: M (D, 2) for two soft environments.

    It has one scalar dummy scale, and divides each environment's loss by all D rows.
    """
    gradient = dummy_gradient(logits, labels).sum(1)
    matrix = (0.01 * torch.randn(len(labels), 2)).to(logits.device).requires_grad_()
    optimizer = torch.optim.Adam([matrix], lr=lr, eps=1e-16, maximize=True)
    for _ in range(steps):
        optimizer.zero_grad()
        (gradient @ matrix.softmax(1) / len(labels)).square().sum().backward()
        optimizer.step()
    return matrix.detach()
