"""Automatic stratification: from a reference model's logits to environments (Eq. 5 and 6).

The reference model was trained in the usual way, so it takes shortcuts. It is right on the rows
where a shortcut holds, and confidently wrong on the few where it fails. An environment is a subset
of the training rows. We look for those on which the reference model behaves least alike.

    matrix M     (D, n)  a learnt score for each row and each environment
    membership   (D, n)  each row's probability of being in each environment
    partition    (D, n)  a membership in which every row is one-hot

Shapes: D training rows, K classes, n environments. XE is the cross-entropy. The equations are
those of Yu et al. (EMNLP 2022).
"""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor


def dummy_gradient(logits: Tensor, labels: Tensor) -> Tensor:
    """How each row's loss would change if the model were a little more confident.

    The answer g is near 0 for a confident right prediction, and large for a confident wrong one.
    So it marks the errors, and also says how bad each is. With the logits (2, −2), g is about
    (−0.04, −0.04) if class 0 is right, and (1.96, 1.96) if class 1 is.

    To get it, multiply each class's logit by a "dummy scale" w_k, which stays at 1. Then
    g_i = ∇_w XE(w ⊙ z_i, y_i). logits z is (D, K), labels y is (D,), and the result g is (D, K).
    """
    one_hot = F.one_hot(labels, num_classes=logits.shape[1])
    # g = (softmax(z) − onehot(y)) ⊙ z
    return (logits.softmax(dim=1) - one_hot) * logits


def gumbel_softmax(matrix: Tensor, temperature: float = 1.0) -> Tensor:
    """Eq. 6: draw one environment for each row of M (D, n), in a way that passes gradients.

    Add Gumbel noise G = −log(−log U) to a row, with U uniform from 0 to 1. Its argmax is then a
    sample from the row's softmax. An argmax has no gradient, so we return its one-hot value with
    the gradient of soft = softmax((M + G) / temperature). That is called "straight through".
    """
    uniform = torch.rand_like(matrix).clamp(min=1e-20)
    noise = -torch.log(-torch.log(uniform))
    soft = _softmax_of_each_row((matrix + noise) / temperature)
    chosen = soft.max(dim=1, keepdim=True).indices
    hard = torch.zeros_like(soft).scatter(1, chosen, 1.0)
    return hard + (soft - soft.detach())  # the bracket is 0, but has soft's gradient


def disagreement(membership: Tensor, gradient: Tensor) -> Tensor:
    """Eq. 5's objective, Σ_e ‖∇_w XE_e‖², from a membership (D, n) and `dummy_gradient` (D, K).

    XE_e is the mean loss within environment e, so its gradient is the mean of its rows' g. That
    mean is large only if the errors have an environment to themselves, undiluted by easy rows.
    Say that four rows have g = 0, 0, 2, 2. Mixed evenly, two environments score 1² + 1² = 2.
    With the errors apart, they score 0² + 2² = 4.

    An environment with less than one row divides by 1, so that an empty one adds nothing.
    """
    sizes = membership.sum(dim=0).clamp(min=1)  # (n,)
    summed_gradient = membership.T @ gradient  # (n, K)
    mean_gradient = summed_gradient / sizes[:, None]
    return mean_gradient.square().sum()


def ascend(gradient: Tensor, n: int, lr: float = 1e-2, clip: bool = False) -> Iterator[Tensor]:
    """Eq. 5: yield the environment matrix M (D, n) at the start and after each step, for ever.

    M starts as standard normal noise. Each step draws a partition from M with Eq. 6, and lets Adam
    raise its `disagreement`. The objective is rescaled, so that a step's size depends on neither
    the size of g nor D. With `clip`, M's gradient is cut to a norm of 1, as in the authors' code.

    It is a generator so that you can watch M learn. Every yield is the same tensor, so clone one
    to keep it.
    """
    num_rows = len(gradient)
    # The gradient of a row of M shrinks like g²/D. Unscaled, it would fall below Adam's epsilon.
    scale = num_rows / gradient.square().mean().clamp(min=1e-20)
    matrix = _standard_normal(num_rows, n).to(gradient.device).requires_grad_()
    optimizer = torch.optim.Adam([matrix], lr=lr, maximize=True)
    while True:
        yield matrix.detach()
        membership = gumbel_softmax(matrix)
        objective = scale * disagreement(membership, gradient)
        optimizer.zero_grad()
        objective.backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(matrix, max_norm=1.0)
        optimizer.step()


def learn_matrix(
    logits: Tensor, labels: Tensor, n: int, steps: int = 200, lr: float = 1e-2, clip: bool = False
) -> Tensor:
    """Eq. 5 and 6: the matrix M (D, n) whose environments the reference model treats least alike.

    We stop early on purpose. A mean is largest over the few most extreme rows, so the longer this
    runs, the smaller some environments become.
    """
    matrices = ascend(dummy_gradient(logits, labels), n, lr, clip)
    matrix = next(matrices)  # the random start
    for _ in range(steps):
        matrix = next(matrices)
    return matrix


def best_matrix(
    logits: Tensor, labels: Tensor, n: int, steps: int, tries: int, clip: bool = False
) -> Tensor:
    """Solve Eq. 5 `tries` times, and keep the matrix whose partition scores highest.

    Eq. 5 sometimes ends in a poor optimum. The noise that M starts from decides whether the
    reference model's errors fill one environment or two. In training every environment counts the
    same, so errors that fill two weigh twice as much.
    """
    gradient = dummy_gradient(logits, labels)

    def objective(matrix: Tensor) -> float:
        membership = partition(matrix.argmax(dim=1))
        return float(disagreement(membership, gradient))

    matrices = (learn_matrix(logits, labels, n, steps, clip=clip) for _ in range(tries))
    return max(matrices, key=objective)


def partition(env: Tensor) -> Tensor:
    """The one-hot membership (D, n), given each row's environment as a number (D,).

    An empty environment gets no column: [0, 3, 3] gives [[1, 0], [0, 1], [0, 1]].
    """
    _, renumbered = env.unique(return_inverse=True)
    return F.one_hot(renumbered).float()


# A reference model that is too shallow to do the task. This is our variant, and not the paper's.


def shallow_logits(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Logits (D, K) of a linear classifier on the features (D, H) of an early layer.

    Each half of the rows is predicted from the other half, so that no label is learnt by heart.
    """
    features = (features - features.mean(dim=0)) / features.std(dim=0).clamp(min=1e-6)
    balance = 1 / labels.bincount(minlength=classes).clamp(min=1)  # each class counts the same
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    first, second = order.tensor_split(2)
    logits = torch.empty(len(labels), classes)
    for seen, unseen in [(first, second), (second, first)]:
        classifier = fit_linear(features[seen], labels[seen], classes, balance, decay=0.05)
        logits[unseen] = classifier(features[unseen])
    return logits


def fit_linear(
    features: Tensor, labels: Tensor, classes: int, balance: Tensor | None, decay: float
) -> Callable[[Tensor], Tensor]:
    """Logistic regression, as a function that gives logits. `balance` (K,) weighs the classes."""
    weight = torch.zeros(features.shape[1] + 1, classes, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight], max_iter=200, line_search_fn="strong_wolfe")

    def with_ones(features: Tensor) -> Tensor:
        return F.pad(features, (0, 1), value=1.0)  # the weight of this column is the intercept

    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(inputs @ weight, labels, balance) + decay * weight.square().sum()
        loss.backward()
        return loss

    inputs = with_ones(features)
    optimizer.step(closure)
    return lambda features: with_ones(features) @ weight.detach()


# These two are only about speed. M has very many rows and a handful of columns, and a CPU is
# several times as fast on such a matrix if it is stored, and processed, column by column.


def _standard_normal(rows: int, columns: int) -> Tensor:
    """Noise like torch.randn(rows, columns)."""
    return torch.randn(columns, rows).T


def _softmax_of_each_row(matrix: Tensor) -> Tensor:
    """The same as matrix.softmax(dim=1)."""
    return matrix.T.softmax(dim=0).T
