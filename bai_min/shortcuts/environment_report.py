"""What sets the environments apart, in words and numbers."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from ..data import Pairs, label_ids
from ..output.tables import literal, percent, table
from .overlap import overlaps, words
from .word_counts import Word, find_words, least_z, z_score

_SAMPLE = 20_000  # rows that are enough to describe any number of them
_COUNTED, _WORDS = 100_000, 20  # rare words need more rows


def _sample(pairs: Pairs, env: Tensor, most: int = _SAMPLE) -> tuple[Pairs, Tensor, Tensor]:
    rows = torch.randperm(len(env), generator=torch.Generator().manual_seed(0))[:most]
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

    Only the audit's words are tested: a reference model also learns noise, and sorts rows by it.
    Rows are compared within a label, because a shortcut sets an environment apart by going with
    another label there.
    """
    pairs, env, _ = _sample(pairs, env, _COUNTED)
    return _telling(_label_words(pairs), pairs, env, top)


def _label_words(pairs: Pairs) -> list[Word]:
    return find_words(pairs, label_ids(pairs, sorted(set(pairs.labels))).numpy(), _WORDS)


def _telling(
    found: list[Word], pairs: Pairs, env: Tensor, top: int = 5
) -> dict[int, list[tuple[str, str, float]]]:
    cells = list(zip(env.tolist(), pairs.labels, strict=True))
    in_cell, of_label = Counter(cells), Counter(pairs.labels)
    needed = least_z(len(found) * len(in_cell))
    telling: dict[int, list[tuple[str, str, float]]] = {e: [] for e in env.unique().tolist()}
    for word in found:
        rows = Counter(pairs.labels[i] for i in word.rows)
        for (e, label), hits in Counter(cells[i] for i in word.rows).items():
            if (z := z_score(hits, rows[label], in_cell[e, label], of_label[label])) >= needed:
                telling[e].append((word.text, label, float(z)))
    return {e: sorted(telling[e], key=lambda item: (-item[2], item))[:top] for e in telling}


def _word_table(found: list[Word], pairs: Pairs) -> str:
    classes, lines = sorted(set(pairs.labels)), []
    for word in found:
        label, size = classes[word.label], len(word.rows)
        share = sum(pairs.labels[i] == label for i in word.rows) / size
        lines.append([literal(word.name), literal(label), f"{size:,}", percent(share)])
    header = ["word", "goes with", f"rows, of {len(pairs):,}", "% with that label"]
    return table(header, lines) if lines else "None, beyond what chance gives."


def report(
    pairs: Pairs,
    envs: dict[int, Tensor],
    reference: Tensor,
    labels: Tensor,
    names: Sequence[str] = (),
) -> str:
    """A Markdown page on every partition: its table, telling words and examples."""
    lines = ["# What sets the environments apart"]
    counted, _, kept = _sample(pairs, labels, _COUNTED)
    found = _label_words(counted)
    lines += ["## Words that go with a label", _word_table(found, counted)]
    lines += ["A count cannot tell a shortcut from a true cue. `python -m bai_min.audit` has more."]
    for n, env in envs.items():
        lines += [f"## The partition into {n}", summary(pairs, env, reference, labels, names)]
        for e, telling in _telling(found, counted, env[kept]).items():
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
