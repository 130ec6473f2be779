"""What sets the environments apart, in words and numbers."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from ..data import Pairs
from ..output.tables import Report, Table, percent, shortened
from .overlap import overlaps, words
from .word_counts import Word, find_words, least_z, z_score

_SAMPLE = 100_000  # rows are enough to describe any number of them


def report(
    pairs: Pairs,
    envs: dict[int, Tensor],
    reference: Tensor,
    labels: Tensor,
    names: Sequence[str] = (),
) -> Report:
    """For each partition a table, and then each environment's telling words and examples.

    Each of `envs` (D,) has the number of each row's environment, and `names` their names, if any.
    `reference` (D, K) has the reference model's logits, and is empty if the run trained none.
    """
    sampled = torch.randperm(len(pairs), generator=torch.Generator().manual_seed(0))[:_SAMPLE]
    sample = pairs.take(sampled.tolist())
    found = find_words(sample, labels[sampled].numpy(), top=20)
    columns = {"words": torch.tensor([len(words(f"{a} {b}")) for a, b, _ in sample.rows()])}
    if sample.text_b:
        columns["overlap %"] = 100 * overlaps(sample)
    if len(reference):
        columns["reference right %"] = 100 * (reference.argmax(dim=1) == labels)[sampled]

    parts: Report = []
    for n, env in envs.items():
        lines = []
        details: Report = []
        for e in env[sampled].unique().tolist():
            name = names[e] if names else str(e)
            rows = (env == e).nonzero()[:, 0]
            is_inside = env[sampled] == e
            means = [f"{column[is_inside].float().mean():.0f}" for column in columns.values()]
            counts = Counter(pairs.labels[i] for i in rows.tolist()).most_common(3)
            shares = ", ".join(f"{label} {count / len(rows):.0%}" for label, count in counts)
            lines.append([name, f"{len(rows):,}", *means, shares])

            telling = ", ".join(_telling(found, sample, is_inside, n)) or "none"
            details.append(f"Environment {name} of {n}. Telling words: {telling}. Some rows:")
            details.append(_examples(pairs, rows, reference, labels))
        summary = Table(["environment", "rows", *columns, "labels"], lines)
        parts += [f"The partition into {n}:", summary, *details]
    return parts


def _telling(found: list[Word], pairs: Pairs, is_inside: Tensor, num_envs: int) -> list[str]:
    """The five words that one environment has most surely more often than the others do.

    Only words that go with a label are tested, because a reference model also learns noise and
    sorts rows by it. Rows are compared within a label: a shortcut word sets an environment apart
    by going with another label there, not by being more common.
    """
    inside = is_inside.tolist()
    rows_of_label = Counter(pairs.labels)
    rows_inside = Counter(label for i, label in enumerate(pairs.labels) if inside[i])
    needed = least_z(len(found) * num_envs * len(rows_of_label))  # more tests, a higher bar
    z_of = {}
    for word in found:
        with_word = Counter(pairs.labels[i] for i in word.rows)
        for label, hits in Counter(pairs.labels[i] for i in word.rows if inside[i]).items():
            z = z_score(hits, with_word[label], rows_inside[label], rows_of_label[label])
            if z >= needed:
                z_of[f'"{word.text}" with {label} (z = {z:.0f})'] = z
    return sorted(z_of, key=lambda phrase: -z_of[phrase])[:5]


def _examples(pairs: Pairs, rows: Tensor, reference: Tensor, labels: Tensor) -> Table:
    """Three of these rows, evenly spaced, with the reference model's probability of their label."""
    lines = []
    for i in rows[:: max(len(rows) // 3, 1)][:3].tolist():
        texts = [pairs.text_a[i], pairs.text_b[i] if pairs.text_b else "", pairs.labels[i]]
        probability = float(reference[i].softmax(dim=0)[labels[i]]) if len(reference) else None
        lines.append([*(shortened(text, 200) for text in texts), percent(probability)])
    return Table(["first text", "second text", "label", "reference, %"], lines)
