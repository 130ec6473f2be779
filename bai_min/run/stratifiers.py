"""The values of --stratifier: other ways than Eq. 5 to split the rows into environments.

`random`, `confidence`, `overlap` and `domain` are the paper's controls, in its Tables 2 and 3.
`by-class` solves Eq. 5 within each class, and `group` takes a column of the user's.

Shapes: D training rows, K classes, n environments.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data import InputError, Pairs
from ..output.messages import note
from ..shortcuts.overlap import overlaps
from ..stratify import best_matrix, partition
from .options import MAX_ENVS, Options

_COLUMNS = {"domain": "genre", "group": "group"}  # the column that each of them reads


def stratified(o: Options, n: int, pairs: Pairs, reference: Tensor, labels: Tensor) -> Tensor:
    """The membership (D, n) that `o.stratifier` gives the training rows."""
    torch.manual_seed(o.seed)
    match o.stratifier:
        case "by-class":
            env = by_class(reference, labels, n, o.stratify_steps, o.tries)
        case "random":
            env = torch.randint(n, (len(pairs),))
        case "confidence":
            env = kmeans(confidences(reference, labels), n)
        case "overlap":
            env = kmeans(overlaps(pairs)[:, None], n)
        case "domain" | "group":
            column = pairs.extra[_COLUMNS[o.stratifier]]
            number = {name: e for e, name in enumerate(environment_names(o, pairs))}
            env = torch.tensor([number[name] for name in column])
    return partition(env)


def environment_names(o: Options, pairs: Pairs) -> list[str]:
    """The environments' own names, if they come from a column."""
    if o.stratifier not in _COLUMNS:
        return []
    column = pairs.extra.get(_COLUMNS[o.stratifier], [])
    return sorted(set(column))


def by_class(logits: Tensor, labels: Tensor, n: int, steps: int, tries: int) -> Tensor:
    """Each row's environment (D,), from Eq. 5 within each class. So none can stand for a label.

    Each class gets n environments of its own, which we then join by their mean loss: environment
    n − 1 has the hardest of every class, n − 2 the second hardest, and so on.
    """
    losses = F.cross_entropy(logits, labels, reduction="none")
    env = torch.zeros_like(labels)
    for label in labels.unique():
        rows = labels == label
        matrix = best_matrix(logits[rows], labels[rows], n, steps, tries)
        members = partition(matrix.argmax(dim=1))
        mean_losses = losses[rows] @ members / members.sum(dim=0)
        hardest_first = mean_losses.argsort(descending=True)
        rank = hardest_first.argsort()  # each environment's place in that order
        env[rows] = n - 1 - rank[members.argmax(dim=1)]
    return env


def label_told(membership: Tensor, labels: Tensor) -> float:
    """The share of the label's entropy that a row's environment tells: 1 if they split by label."""
    joint = membership.T @ F.one_hot(labels).float() / len(labels)  # P(environment, label)
    env_entropy = _entropy(joint.sum(dim=1))
    label_entropy = _entropy(joint.sum(dim=0))
    mutual_information = env_entropy + label_entropy - _entropy(joint)
    return float(mutual_information / label_entropy)


def _entropy(probabilities: Tensor) -> Tensor:
    """−Σ p log p."""
    return torch.special.entr(probabilities).sum()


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


def with_genre(pairs: Pairs) -> Pairs:
    """The rows that have a genre."""
    genres = pairs.extra.get("genre", [])
    num_genres = len(set(genres) - {""})
    if not 1 <= num_genres <= MAX_ENVS:
        raise InputError(
            f"{pairs.source}: --stratifier domain needs a column named genre, with 1 to "
            f"{MAX_ENVS} different values. Add one, or choose another stratifier."
        )
    if "" not in genres:
        return pairs
    note(f"Leaving out {genres.count(''):,} training rows that have no genre.")
    return pairs.take([i for i, genre in enumerate(genres) if genre])
