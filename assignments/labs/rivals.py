"""Assignment 2's main task: two rivals of IRM, which ask for other kinds of invariance.

Shapes: D rows, H features, B rows in a batch, K classes. Logarithms are natural.
"""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor


def conditional_entropy(features: Tensor, labels: Tensor) -> float:
    """H(Y | A) for features A: the mean over the rows of −log P(its label | its features).

    P is a share among the rows whose features are all equal to this row's. features (D, H) holds
    any whole numbers, and labels (D,) numbers from 0. With H = 0 the result is the entropy of Y.
    """
    cell = torch.zeros_like(labels)  # rows with equal features get the same number
    for column in features.T:
        values, value = column.unique(return_inverse=True)
        _, cell = (cell * len(values) + value).unique(return_inverse=True)
    cell_and_label = cell * (labels.max() + 1) + labels
    rows_alike = cell.bincount()[cell]
    rows_with_the_label = cell_and_label.bincount()[cell_and_label]
    return float(-(rows_with_the_label.double() / rows_alike).log().mean())


def invariant_features(
    features: Tensor, labels: Tensor, env: Tensor, tolerance: float
) -> list[int] | None:
    """The invariant set of columns that says most about the label, in rising order.

    A set A is invariant if its gap, H(Y | A) − H(Y | A, E), is at most `tolerance`. Of those sets,
    the empty one included, take the one with the lowest H(Y | A). If several are within 1e-6 of
    the lowest, take one with the fewest columns. If no set is invariant, return None.
    """
    num_features = features.shape[1]
    invariant = []  # (entropy, columns), the small sets first
    for size in range(num_features + 1):
        for columns in itertools.combinations(range(num_features), size):
            chosen = features[:, list(columns)]
            entropy = conditional_entropy(chosen, labels)
            entropy_given_env = conditional_entropy(torch.column_stack([chosen, env]), labels)
            if entropy - entropy_given_env <= tolerance:
                invariant.append((entropy, list(columns)))
    if not invariant:
        return None
    lowest = min(entropy for entropy, _ in invariant)
    return next(columns for entropy, columns in invariant if entropy <= lowest + 1e-6)


def rex_loss(logits: Tensor, labels: Tensor, env: Tensor, penalty: float) -> Tensor:
    """V-REx: the mean of the environments' losses XE_e, plus λ times their variance.

    Both are over the n environments that occur in env (B,), and the variance divides by n.
    logits is (B, K), and the result can be differentiated by it.
    """
    losses = F.cross_entropy(logits, labels, reduction="none")
    risks = torch.stack([losses[env == e].mean() for e in env.unique()])
    return risks.mean() + penalty * risks.var(correction=0)
