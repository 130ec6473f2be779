"""What sets the environments apart, in words and numbers.

`env` (D,) has the number of each row's environment, and `reference` (D, K) the reference model's
logits. `reference` is empty if the run trained none. `names` are the environments' own, if any.
"""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from ..data import Pairs, label_ids
from ..output.tables import Report, Table, percent, shortened
from .overlap import overlaps, words
from .word_counts import Word, find_words, least_z, z_score

_SAMPLE = 20_000  # rows that are enough to describe any number of them
_COUNTED = 100_000  # rows in which words are counted: a rare word needs more
_WORDS = 20  # that go with a label, at most

_Telling = dict[int, list[tuple[str, str, float]]]  # {environment: [(word, label, z-score)]}


def _sample(pairs: Pairs, most: int) -> tuple[Pairs, Tensor]:
    """Some of the pairs, always the same, and their places among all."""
    rows = torch.randperm(len(pairs), generator=torch.Generator().manual_seed(0))[:most]
    return pairs.take(rows.tolist()), rows


def summary(
    pairs: Pairs, env: Tensor, reference: Tensor, labels: Tensor, names: Sequence[str] = ()
) -> Table:
    """A table of each environment's size, labels, overlap, length and difficulty."""
    sizes = env.bincount().tolist()
    sample, sampled_rows = _sample(pairs, _SAMPLE)
    sample_env = env[sampled_rows]

    columns = {"words": torch.tensor([len(words(f"{a} {b}")) for a, b, _ in sample.rows()])}
    if sample.text_b:
        columns["overlap %"] = 100 * overlaps(sample)
    if len(reference):
        right = reference[sampled_rows].argmax(dim=1) == labels[sampled_rows]
        columns["reference right %"] = 100 * right

    lines = []
    for e in sample_env.unique().tolist():
        members = (sample_env == e).nonzero()[:, 0]
        name = names[e] if names else str(e)
        means = [f"{column[members].float().mean():.0f}" for column in columns.values()]
        common_labels = _most_common([sample.labels[i] for i in members.tolist()])
        lines.append([name, f"{sizes[e]:,}", *means, common_labels])
    return Table(["environment", "rows", *columns, "labels"], lines)


def _most_common(labels: list[str]) -> str:
    """As in "neutral 60%, entailment 40%"."""
    counts = Counter(labels).most_common(3)
    return ", ".join(f"{label} {count / len(labels):.0%}" for label, count in counts)


def _label_words(pairs: Pairs) -> list[Word]:
    """The words that go with a label more than chance allows."""
    labels = label_ids(pairs, sorted(set(pairs.labels)))
    return find_words(pairs, labels.numpy(), _WORDS)


def _telling(found: list[Word], pairs: Pairs, env: Tensor, top: int = 5) -> _Telling:
    """For each environment, the (word, label, z-score) that it has more often than the others do.

    Only words that go with a label are tested, because a reference model also learns noise and
    sorts rows by it. Rows are compared within a label: a shortcut word sets an environment apart
    by going with another label there, not by being more common.
    """
    cells = list(zip(env.tolist(), pairs.labels, strict=True))  # each row's (environment, label)
    rows_in_cell = Counter(cells)
    rows_of_label = Counter(pairs.labels)
    needed = least_z(len(found) * len(rows_in_cell))  # the more tests, the higher the bar

    telling: _Telling = {e: [] for e in env.unique().tolist()}
    for word in found:
        hits_in_cell = Counter(cells[i] for i in word.rows)
        hits_of_label = Counter(pairs.labels[i] for i in word.rows)
        for (e, label), hits in hits_in_cell.items():
            z = z_score(hits, hits_of_label[label], rows_in_cell[e, label], rows_of_label[label])
            if z >= needed:
                telling[e].append((word.text, label, float(z)))

    for entries in telling.values():
        entries.sort(key=lambda entry: (-entry[2], entry))  # the highest z first, then by word
    return {e: entries[:top] for e, entries in telling.items()}


def _example_table(pairs: Pairs, members: Tensor, reference: Tensor, labels: Tensor) -> Table:
    """Three of these rows, evenly spaced, with the reference model's probability of their label."""
    spacing = max(len(members) // 3, 1)
    lines = []
    for i in members[::spacing][:3].tolist():
        texts = [pairs.text_a[i], pairs.text_b[i] if pairs.text_b else "", pairs.labels[i]]
        probability = None
        if len(reference):
            probability = float(reference[i].softmax(dim=0)[labels[i]])
        lines.append([*(shortened(text, 200) for text in texts), percent(probability)])
    return Table(["first text", "second text", "label", "reference, %"], lines)


def report(
    pairs: Pairs,
    envs: dict[int, Tensor],
    reference: Tensor,
    labels: Tensor,
    names: Sequence[str] = (),
) -> Report:
    """Every partition's table, and each environment's telling words and examples."""
    sample, sampled_rows = _sample(pairs, _COUNTED)
    found = _label_words(sample)
    parts: Report = []
    for n, env in envs.items():
        parts += [f"The partition into {n}:", summary(pairs, env, reference, labels, names)]
        for e, entries in _telling(found, sample, env[sampled_rows]).items():
            phrases = [f'"{word}" with {label} (z = {z:.0f})' for word, label, z in entries]
            telling = ", ".join(phrases) or "none"
            name = names[e] if names else e
            parts.append(f"Environment {name} of {n}. Telling words: {telling}. Three of its rows:")
            parts.append(_example_table(pairs, (env == e).nonzero()[:, 0], reference, labels))
    return parts
