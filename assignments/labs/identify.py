"""Assignment 1's main task: the effect of X on Y, in three cases where Eq. 2 is not enough.

Every table is a tensor of probabilities, with one axis for each variable.
"""

import torch
from torch import Tensor


def restore(joint: Tensor, p_r_given_c: Tensor) -> Tensor:
    """P(X, C, Y), when only a noisy record R of the confounder C was kept.

    joint is P(X, R, Y), shaped (X, R, Y). p_r_given_c is (C, R), square and invertible: its row c
    says how the value c gets recorded. The result is (X, C, Y).

    If `joint` comes from a sample, some cells can come out below 0. Set those to 0, and then
    rescale the whole table so that it sums to 1.
    """
    # For each x and y, P(x, r, y) = Σ_c P(r | c) P(x, c, y) is a system of linear equations.
    restored = torch.linalg.solve(p_r_given_c.T, joint)
    restored = restored.clamp(min=0)
    return restored / restored.sum()


def front_door(joint: Tensor) -> Tensor:
    """P(Y | do(X)), when C was not recorded at all, but X acts on Y only through a mediator M.

    joint is P(X, M, Y), shaped (X, M, Y), and every pair (x, m) occurs. The result is (X, Y).
    """
    p_xm = joint.sum(dim=2)
    p_x = p_xm.sum(dim=1)
    p_m_given_x = p_xm / p_x[:, None]  # nothing confounds X and M, so this is P(M | do(X))
    p_y_given_xm = joint / p_xm[:, :, None]
    p_y_do_m = torch.einsum("xmy,x->my", p_y_given_xm, p_x)  # Eq. 2, with X as the confounder
    return p_m_given_x @ p_y_do_m


def bounds(joint: Tensor) -> tuple[Tensor, Tensor]:
    """The lowest and the highest P(Y | do(X)) that the data allow, if some (x, c) never occur.

    joint is P(X, C, Y), shaped (X, C, Y). Each of the two results is (X, Y).
    """
    p_xc = joint.sum(dim=2)
    p_c = p_xc.sum(dim=0)
    never_seen = p_xc == 0
    # Where (x, c) never occurs, P(y | x, c) may be anything from 0 to 1.
    p_y_given_xc = (joint / p_xc[:, :, None]).nan_to_num(nan=0.0)
    lowest = (p_y_given_xc * p_c[:, None]).sum(dim=1)
    unknown_share = (never_seen * p_c).sum(dim=1, keepdim=True)
    return lowest, lowest + unknown_share
