"""What sets the environments apart, in words and numbers."""

import math
from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from ..data import Pairs
from ..output.tables import literal, percent, table
from .overlap import overlaps, words

_SAMPLE = 20_000  # rows that are enough to describe any number of them


def _sample(pairs: Pairs, env: Tensor) -> tuple[Pairs, Tensor, Tensor]:
    rows = torch.randperm(len(env), generator=torch.Generator().manual_seed(0))[:_SAMPLE]
    return pairs.take(rows.tolist()), env[rows], rows


def summary(
    pairs: Pairs, env: Tensor, reference: Tensor, labels: Tensor, names: Sequence[str] = ()
) -> str:
    """A table of each environment's size, labels, overlap, length and difficulty."""
    sizes = env.bincount().tolist()
    pairs, env, kept = _sample(pairs, env)
    columns = {"words": torch.tensor([len(words(f"{a} {b}")) for a, b, _ in pairs.rows()])}
    if pairs.text_b:
        columns["overlap %"] = 100 * overlaps(pairs)
    if len(reference):
        columns["reference right %"] = 100 * (reference[kept].argmax(1) == labels[kept])
    rows = []
    for e in env.unique().tolist():
        counts = Counter(pairs.labels[i] for i in (env == e).nonzero()[:, 0].tolist())
        shares = [f"{literal(k)} {v / counts.total():.0%}" for k, v in counts.most_common(3)]
        means = [f"{column[env == e].float().mean():.0f}" for column in columns.values()]
        rows.append(
            [
                literal(names[e]) if names else f"{e} of {len(sizes)}",
                f"{sizes[e]:,}",
                *means,
                ", ".join(shares),
            ]
        )
    return table(["environment", "rows", *columns, "labels"], rows)


def telling_words(
    pairs: Pairs, env: Tensor, top: int = 5
) -> dict[int, list[tuple[str, str, float]]]:
    """For each environment, the (word, label, z) that it holds more often than the others do.

    Rows are compared within a label, because a shortcut sets an environment apart by going with
    another label there. z is the test statistic for two proportions; those under 4 are left out.
    """
    pairs, env, _ = _sample(pairs, env)
    rows: Counter[tuple[int | None, str]] = Counter()
    hits: Counter[tuple[int | None, str, str]] = Counter()
    for (a, b, label), e in zip(pairs.rows(), env.tolist(), strict=True):
        rows.update([(e, label), (None, label)])
        hits.update((place, label, word) for word in set(words(f"{a} {b}")) for place in (e, None))
    found: dict[int, list[tuple[str, str, float]]] = {e: [] for e in env.unique().tolist()}
    for (place, label, word), count in hits.items():
        inside, everywhere = rows[place, label], rows[None, label]
        rate = hits[None, label, word] / everywhere
        if place is not None and count >= 5 and inside < everywhere and rate < 1:
            spread = math.sqrt(inside * rate * (1 - rate) * (1 - inside / everywhere))
            if (z := (count - inside * rate) / spread) >= 4:
                found[place].append((word, label, z))
    return {e: sorted(found[e], key=lambda item: (-item[2], item))[:top] for e in found}


def report(
    pairs: Pairs,
    envs: dict[int, Tensor],
    reference: Tensor,
    labels: Tensor,
    names: Sequence[str] = (),
) -> str:
    """A Markdown page on every partition: its table, telling words and examples."""
    lines = ["# What sets the environments apart"]
    for n, env in envs.items():
        lines += [f"## The partition into {n}", summary(pairs, env, reference, labels, names)]
        for e, telling in telling_words(pairs, env).items():
            named = [f"**{literal(w)}** with {literal(y)} (z = {z:.0f})" for w, y, z in telling]
            lines += [
                f"### Environment {literal(names[e]) if names else e}",
                f"Telling words: {', '.join(named) or 'none'}.",
            ]
            members = (env == e).nonzero()[:, 0]
            examples = []
            for i in members[:: max(len(members) // 3, 1)][:3].tolist():
                texts = [pairs.text_a[i], pairs.text_b[i] if pairs.text_b else "", pairs.labels[i]]
                sure = percent(float(reference[i].softmax(0)[labels[i]])) if len(reference) else ""
                examples.append([*(literal(text[:200]) for text in texts), sure])
            lines.append(table(["first text", "second text", "label", "reference, %"], examples))
    return "\n\n".join(lines) + "\n"
