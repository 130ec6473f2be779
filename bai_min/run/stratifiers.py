"""The values of --stratifier: other ways than Eq. 5 to split the rows into environments.

`random`, `confidence`, `overlap` and `domain` are the paper's controls, in its Tables 2 and 3.
`by-class` solves Eq. 5 within each class, and `group` takes a column of the user's.

Shapes: D training rows, K classes, n environments.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data import InputError, Pairs
from ..output.messages import flag, note
from ..shortcuts.overlap import overlaps
from ..stratify import best_matrix, partition
from ..train import search
from .options import MAX_ENVS
from .own_code import function_named

COLUMNS = {"domain": "genre", "group": "group"}  # the column that each of these two reads


def _by_column(run: Any, n: int) -> Tensor:
    column = run.splits["train"].extra[COLUMNS[run.options.stratifier]]
    number = {name: e for e, name in enumerate(sorted(set(column)))}
    return torch.tensor([number[name] for name in column])


def by_class(run: Any, n: int) -> Tensor:
    """Each row's environment (D,), from Eq. 5 within each class. So none can stand for a label.

    Each class gets n environments of its own, which we then join by their mean loss: environment
    n − 1 has the hardest of every class, n − 2 the second hardest, and so on.
    """
    logits, labels, options = run.reference, run.labels, run.options
    losses = F.cross_entropy(logits, labels, reduction="none")
    env = torch.zeros_like(labels)
    for label in labels.unique():
        rows = labels == label
        matrix = best_matrix(logits[rows], labels[rows], n, options.stratify_steps, options.tries)
        members = partition(matrix.argmax(dim=1))
        mean_losses = losses[rows] @ members / members.sum(dim=0)
        hardest_first = mean_losses.argsort(descending=True)
        rank = hardest_first.argsort()  # each environment's place in that order
        env[rows] = n - 1 - rank[members.argmax(dim=1)]
    return env


def kmeans(points: Tensor, n: int, steps: int = 50) -> Tensor:
    """Split the points (D, features) into at most n clusters, and return each one's (D,)."""
    # Start from points that lie far apart. The noise keeps an outlier from always being chosen.
    centres = points[torch.randint(len(points), (1,))]
    for _ in range(n - 1):
        to_nearest = _squared_distances(points, centres).amin(dim=1)
        chosen = (to_nearest / torch.rand_like(to_nearest)).argmax()
        centres = torch.cat([centres, points[chosen][None]])

    for _ in range(steps):
        cluster = _squared_distances(points, centres).argmin(dim=1)
        members = partition(cluster)
        centres = members.T @ points / members.sum(dim=0)[:, None]
    return cluster


def _squared_distances(points: Tensor, centres: Tensor) -> Tensor:
    """(points, centres): from each point to each centre."""
    return (points[:, None] - centres).square().sum(dim=2)


def confidences(logits: Tensor, labels: Tensor) -> Tensor:
    """(D, 2): the probability of the top class, and of the true one."""
    probabilities = logits.softmax(dim=1)
    of_top_class = probabilities.amax(dim=1)
    of_true_class = probabilities.gather(1, labels[:, None])[:, 0]
    return torch.stack([of_top_class, of_true_class], dim=1)


# Each gives every training row's environment as a number (D,), or a whole membership (D, n).
STRATIFIERS: dict[str, Callable[[Any, int], Tensor]] = {
    "auto": search,
    "by-class": by_class,
    "random": lambda run, n: torch.randint(n, run.labels.shape),
    "confidence": lambda run, n: kmeans(confidences(run.reference, run.labels), n),
    "overlap": lambda run, n: kmeans(overlaps(run.splits["train"])[:, None], n),
    "domain": _by_column,
    "group": _by_column,
}


def stratified(run: Any, n: int) -> Tensor:
    """The membership (D, n) that the run's --stratifier gives the training rows."""
    name = run.options.stratifier
    found = function_named(name, STRATIFIERS, "stratifier")(run, n)
    mistake = InputError(
        f"{flag('stratifier', name)} must give the {len(run.labels):,} training rows at most "
        f"{MAX_ENVS} environments: a number for each row, or probabilities (rows, environments)."
    )
    try:
        found = torch.as_tensor(found).detach().cpu()
    except (RuntimeError, TypeError, ValueError):
        raise mistake from None
    if found.ndim == 1 and len(found.unique()) <= MAX_ENVS:
        found = partition(found)
    if found.ndim != 2 or len(found) != len(run.labels) or found.shape[1] > MAX_ENVS:
        raise mistake
    if found.min() < 0 or not ((found.sum(dim=1) - 1).abs() < 0.01).all():
        raise mistake
    return found[:, found.sum(dim=0) > 0].float()  # without the empty environments


def with_genre(pairs: Pairs) -> Pairs:
    """The rows that have a genre."""
    genres = pairs.extra.get("genre", [])
    if not any(genres):
        problem = f"{flag('stratifier', 'domain')} needs a column named genre"
        raise InputError(f"{pairs.source}: {problem}. Add one, or choose another stratifier.")
    if "" in genres:
        note(f"Leaving out {genres.count(''):,} training rows that have no genre.")
    return pairs.take([i for i, genre in enumerate(genres) if genre])
