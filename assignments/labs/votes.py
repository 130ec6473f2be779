"""Assignment 4's main task: judge and mix the heads on held-out rows, with no challenge set.

Eq. 9 gives each of the m heads the same vote, 1 / m. Here `votes` (m,) may be any numbers that are
not negative and sum to 1. Shapes: D training rows, B held-out rows, K classes.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def place_rows(gradient: Tensor, env: Tensor, new_gradient: Tensor, neighbours: int) -> Tensor:
    """(B,): an environment for each held-out row, from the training rows that are most like it.

    gradient (D, K) and env (D,) describe the training rows, and new_gradient (B, K) the held-out
    ones. A row's `neighbours` nearest training rows, by Euclidean distance, each support their own
    environment with the weight 1 / (that environment's number of training rows). The environment
    with the most support wins.
    """
    distances = torch.cdist(new_gradient.double(), gradient.double())
    nearest = distances.topk(neighbours, largest=False).indices  # (B, neighbours)
    sizes = env.bincount()
    supporters = F.one_hot(env[nearest], len(sizes)).sum(dim=1)  # (B, n)
    return (supporters / sizes.clamp(min=1)).argmax(dim=1)


def environment_losses(votes: Tensor, head_logits: Tensor, labels: Tensor, env: Tensor) -> Tensor:
    """The mean cross-entropy of the head Σ_j votes_j W_j within each environment.

    head_logits (m, B, K) holds what each head says of each row. The result has one entry for each
    environment that occurs in env (B,), in rising order, and can be differentiated by `votes`.
    """
    mixed = (votes[:, None, None] * head_logits).sum(dim=0)
    losses = F.cross_entropy(mixed, labels, reduction="none")
    return torch.stack([losses[env == e].mean() for e in env.unique()])


def fair_votes(head_logits: Tensor, labels: Tensor, env: Tensor) -> Tensor:
    """The votes (m,) for which the largest of the `environment_losses` is as small as possible.

    That loss must come within 0.02 of its minimum. The result is detached.
    """
    scores = torch.zeros(len(head_logits), requires_grad=True)  # the votes are their softmax
    optimizer = torch.optim.LBFGS([scores], max_iter=25, line_search_fn="strong_wolfe")
    # A maximum has corners, at which a descent gets stuck. So we minimise a smooth maximum, which
    # is at most log(n) / sharpness too high, and make it sharper each time.
    for sharpness in (3, 30, 300):

        def smooth_maximum(sharpness: float = sharpness) -> Tensor:
            optimizer.zero_grad()
            losses = environment_losses(scores.softmax(dim=0), head_logits, labels, env)
            # The second term keeps a vote from getting so small that it has no gradient left.
            value = ((sharpness * losses).logsumexp(0) - scores.log_softmax(0).mean()) / sharpness
            value.backward()
            return value

        optimizer.state.clear()
        optimizer.step(smooth_maximum)
    return scores.detach().softmax(dim=0)
