"""Seeing against doing, for a discrete confounder C of X and Y (Eq. 1, 2).

X is the input and Y the label. A confounder is a common cause of both. In a shape such as
(X, C, Y), each letter stands for the number of values that its variable can take.
"""

import torch
from torch import Tensor


def frequencies(x: Tensor, c: Tensor, y: Tensor) -> Tensor:
    """The joint distribution P(X, C, Y), shaped (X, C, Y), of three integer columns (D,).

    Each axis runs from 0 to its column's largest value.
    """
    shape = [int(column.max()) + 1 for column in (x, c, y)]
    counts = torch.zeros(shape)
    counts.index_put_((x, c, y), torch.ones(len(x)), accumulate=True)  # add 1 for each row
    return counts / len(x)


def condition(p_y_given_xc: Tensor, p_c_given_x: Tensor) -> Tensor:
    """Eq. 1: what seeing X says of Y. P(Y | X) = Σ_c P(Y | X, c) P(c | X).

    p_y_given_xc is (X, C, Y), p_c_given_x is (X, C), and the result is (X, Y).
    """
    return torch.einsum("xcy,xc->xy", p_y_given_xc, p_c_given_x)


def backdoor_adjust(p_y_given_xc: Tensor, p_c: Tensor) -> Tensor:
    """Eq. 2: what setting X does to Y. P(Y | do(X)) = Σ_c P(Y | X, c) P(c).

    p_y_given_xc is (X, C, Y), p_c is (C,), and the result is (X, Y).
    """
    return torch.einsum("xcy,c->xy", p_y_given_xc, p_c)
