"""Whether a model got better, in plain sentences, with the uncertainty that the rows leave.

The intervals are over the choice of rows. Another seed can move a result as much again.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data import Pairs
from ..output.tables import printable

Answers = Mapping[str, Sequence[str]]  # {split: a model's answer to each row}
_DRAWS = 2000
_FEW_ROWS, _FEW_OF_A_CLASS = 100, 10


@dataclass
class Change:
    """A difference of two accuracies, and the ends of its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{100 * self.value:+.1f} ({100 * self.low:+.1f} to {100 * self.high:+.1f})"


def paired_change(new: Sequence[bool], old: Sequence[bool], cells: Sequence[Any] = ()) -> Change:
    """By the bootstrap, from whether each model is right on each row.

    With `cells`, it is the change of the worst cell's accuracy. A row is one of four kinds (both
    right, only one, neither), so drawing rows is drawing four counts, however many rows there are.
    """
    cells = cells or [0] * len(new)
    kinds = Counter(zip(cells, new, old, strict=True))
    counts = np.array(
        [[kinds[c, a, b] for a in (True, False) for b in (True, False)] for c in sorted(set(cells))]
    )
    rows = counts.sum(1)
    drawn = np.random.default_rng(0).multinomial(rows, counts / rows[:, None], (_DRAWS, len(rows)))

    def change(counts: np.ndarray) -> np.ndarray:
        both, only_new, only_old = (counts[..., kind] / rows for kind in range(3))
        return (both + only_new).min(-1) - (both + only_old).min(-1)

    return Change(float(change(counts)), *np.quantile(change(drawn), [0.025, 0.975]).tolist())


def changes(new: Answers, old: Answers, splits: Mapping[str, Pairs]) -> dict[str, Change]:
    """On each split, and on the worst group of each that has groups."""
    found = {}
    for split in new:
        pairs = splits[split]
        right = [list(map(str.__eq__, said[split], pairs.labels)) for said in (new, old)]
        found[split] = paired_change(right[0], right[1])
        if "group" in pairs.extra:
            cells = list(zip(pairs.extra["group"], pairs.labels, strict=True))
            found[f"{split}'s worst group"] = paired_change(right[0], right[1], cells)
    return found


def verdict(
    models: Mapping[str, Answers], splits: Mapping[str, Pairs], old: str = "naive"
) -> dict[str, Any]:
    """Judge the last of the models: {"text", "warnings", "changes"}.

    Its rivals are the `old` one and "moved threshold" if they are there, or else the majority.
    """
    *_, name = models
    said = models[name]
    majority = {k: [Counter(splits[k].labels).most_common(1)[0][0]] * len(said[k]) for k in said}
    rivals = {rival: models[rival] for rival in models if rival != name}
    against = {k: changes(said, v, splits) for k, v in (rivals or {"majority": majority}).items()}
    called = {"naive": "naive training", "moved threshold": "the moved threshold"}
    called["majority"] = "the majority class"
    sentences = [
        f"Against {called.get(rival, rival)}, {name} scores "
        + _listed([f"{change} on {place}" for place, change in found.items()])
        + (", in points with 95% intervals." if rival == next(iter(against)) else ".")
        for rival, found in against.items()
    ]

    useless, unsure, warnings = _not_above(said, majority, splits), [], []
    for split, answers in said.items():
        (answer, times), sizes = Counter(answers).most_common(1)[0], Counter(splits[split].labels)
        if len(answers) - times < 0.02 * (len(answers) - sizes[answer]):  # of the others' due
            rows = "every row" if times == len(answers) else "nearly every row"
            warnings.append(f"{name} predicts one class, {answer!r}, for {rows} of {split}.")
        rare, few = sizes.most_common()[-1]
        if len(answers) < _FEW_ROWS or few < _FEW_OF_A_CLASS:
            size = f"{few} of {rare!r}, and {len(answers):,} in all"
            warnings.append(f"{split} is too small to judge by: of rows it has {size}.")
        groups = splits[split].extra.get("group", ())
        cell = min(Counter(zip(groups, splits[split].labels, strict=False)).values(), default=None)
        if cell and cell < _FEW_OF_A_CLASS:  # the bootstrap cannot vary what it has not seen
            warnings.append(
                f"{split}'s worst group is too small to judge by: a group × label has only {cell}."
            )
            unsure.append(f"{split}'s worst group")
    if useless:
        warnings.append(f"{name} shows no gain on the majority class, on {_listed(useless)}.")

    if rivals:
        from_old = against[old].values()
        if all(c.value < 0 for c in from_old) and any(c.high < 0 for c in from_old):
            warnings.append(f"{name} is worse than {called.get(old, old)} on every split.")
        hopeless = len(useless) == len(_not_above(models[old], majority, splits)) == len(said)
        sentences.append(_advice(name, old, against, useless + unsure, hopeless))
    elif len(useless) == len(said):
        sentences.append("Do not rely on it: nothing here shows that it beats a constant answer.")
    elif name == "naive":
        sentences.append("It can be used on rows like those where it gains.")
    else:
        sentences.append("No naive model was trained: compare with one by evaluate --against.")
    return {
        "text": printable(" ".join(sentences)),
        "warnings": [printable(warning) for warning in warnings],
        "changes": {k: {place: vars(c) for place, c in v.items()} for k, v in against.items()},
    }


def _not_above(said: Answers, majority: Answers, splits: Mapping[str, Pairs]) -> list[str]:
    """The splits on which a model is not surely better than the majority class."""
    gains = changes(said, majority, splits)
    return [split for split in said if gains[split].low <= 0]


def _advice(
    name: str, old: str, against: dict[str, dict[str, Change]], useless: list[str], hopeless: bool
) -> str:
    """Which model to use. A gain counts if it is sure, and survives every control."""
    keep = "the naive model" if old == "naive" else old
    gains = [place for place, c in against[old].items() if c.low > 0 and place not in useless]
    real = [place for place in gains if all(found[place].low > 0 for found in against.values())]
    losses = [place for place, c in against[old].items() if c.high < 0]
    if hopeless:
        return "Use neither: nothing here shows that they beat a constant answer."
    if real and losses:
        return (
            f"Use {name} if what matters is like {_listed(real)}, "
            f"and {keep} if it is like {_listed(losses)}."
        )
    if real:
        return f"Use {name}: it gains on {_listed(real)}, and shows no loss."
    if gains:
        return f"Keep {keep}: moving its threshold may gain as much on {_listed(gains)}."
    if list(against[old]) == ["dev"] and not useless:
        return f"Keep {keep}, unless the audit, --ood or --group shows a gain: dev alone cannot."
    return f"Keep {keep}: {name} shows no gain that survives the controls."


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def as_text(judged: Mapping[str, Any]) -> str:
    return "\n".join([judged["text"], *(f"warning: {text}" for text in judged["warnings"])])
