"""Other ways to find environments: Eq. 5 by class, groups, and the rivals of Table 3."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data import InputError, Pairs
from ..output.messages import note
from ..shortcuts.overlap import overlaps
from ..stratify import best_matrix, partition
from .options import MAX_ENVS, Options

_COLUMNS = {"domain": "genre", "group": "group"}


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
            number = {name: e for e, name in enumerate(environment_names(o, pairs))}
            env = torch.tensor([number[name] for name in pairs.extra[_COLUMNS[o.stratifier]]])
    return partition(env)


def environment_names(o: Options, pairs: Pairs) -> list[str]:
    """The environments' own names, if they come from a column."""
    return sorted(set(pairs.extra.get(_COLUMNS.get(o.stratifier, ""), ())))


def by_class(logits: Tensor, labels: Tensor, n: int, steps: int, tries: int) -> Tensor:
    """Eq. 5 within each class, so that no environment (D,) can stand for a label.

    The classes' environments are joined in the order of their mean loss: the hardest together.
    """
    env, losses = torch.zeros_like(labels), F.cross_entropy(logits, labels, reduction="none")
    for rows in (labels == k for k in labels.unique()):
        members = partition(best_matrix(logits[rows], labels[rows], n, steps, tries).argmax(1))
        rank = (losses[rows] @ members / members.sum(0)).argsort(descending=True).argsort()
        env[rows] = n - 1 - rank[members.argmax(1)]
    return env


def label_told(membership: Tensor, labels: Tensor) -> float:
    """The share of the label's entropy that a row's environment tells: 1 if they split by label."""
    joint = membership.T @ F.one_hot(labels).float() / len(labels)
    both, env, label = (torch.special.entr(p).sum() for p in (joint, joint.sum(1), joint.sum(0)))
    return float((env + label - both) / label)


def kmeans(points: Tensor, n: int, steps: int = 50) -> Tensor:
    """Each of the points' (D, F) cluster, of at most n."""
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


def with_genre(pairs: Pairs) -> Pairs:
    """The rows that have a genre."""
    genres = pairs.extra.get("genre", [])
    if not 0 < len(set(genres) - {""}) <= MAX_ENVS:
        raise InputError(
            f"{pairs.source}: --stratifier domain needs a column named genre, with 1 to "
            f"{MAX_ENVS} different values. Add one, or choose another stratifier."
        )
    if "" not in genres:
        return pairs
    note(f"Leaving out {genres.count(''):,} training rows that have no genre.")
    return pairs.take([i for i, genre in enumerate(genres) if genre])
