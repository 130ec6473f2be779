"""The verdict in words: the advice, a table, notes and warnings. Nothing is decided here.

The text reads well both in a terminal and as Markdown.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ..output.tables import literal, percent, printable, table
from ._evidence import (
    _ENOUGH_IN_A_CLASS,
    _ENOUGH_IN_A_GROUP,
    _ENOUGH_ROWS,
    _Evidence,
    _Measure,
    _smallest_group,
    _Split,
)
from ._rule import _Advice, _Decision, _Finding


def _text(evidence: _Evidence, decision: _Decision, repair: bool) -> str:
    old = _old_model(evidence, repair)
    parts = [literal(_advice(evidence, decision, old)), _table_of_changes(evidence, decision)]
    if evidence.removed:
        parts.append(_table_of_removals(evidence.removed))
    notes = _notes_on_the_table(evidence, decision, old) + _notes_on_the_rows(evidence, decision)
    if evidence.old is not None:
        notes.append(
            "The intervals allow for the choice of rows, not for the seed. Training again with "
            "another seed can move a score by far more, and one run cannot show that."
        )
    parts.append("\n".join(f"- {literal(note)}" for note in notes))
    return "\n\n".join(parts)


def _old_model(evidence: _Evidence, repair: bool) -> str:
    if repair:
        return "the original model"
    return "the naive model" if evidence.old == "naive" else str(evidence.old)


# The advice


def _advice(evidence: _Evidence, decision: _Decision, old: str) -> str:
    new = evidence.new
    gains = _where(decision, _Finding.GAIN)
    losses = _where(decision, _Finding.LOSS)
    gone = _listed([_shortened(name) for name in decision.gone])

    match decision.advice:
        case _Advice.NONE if all(split.seen.all() for split in evidence.splits):
            return "No advice: every scored row was also trained on, and so counts as no gain."
        case _Advice.NONE:
            return "No advice: there are too few rows to judge by."
        case _Advice.NEITHER if evidence.old is None:
            return f"Do not rely on {new}: nothing here shows that it beats a constant answer."
        case _Advice.NEITHER:
            return "Use neither: nothing here shows that they beat a constant answer."
        case _Advice.USABLE:
            useful = _listed([_place(name) for name in evidence.useful_on[new]])
            return f"{new} can be used on rows like {useful}, where it beats a constant answer."
        case _Advice.NEW if gains:
            return f"Use {new}: it gains on {gains}, and shows no sure loss."
        case _Advice.NEW:
            return f"Use {new}: it is less prone to the shortcut {gone}, and shows no sure loss."
        case _Advice.DEPENDS if gains:
            return f"Use {new} if what matters is like {gains}, and {old} if it is like {losses}."
        case _Advice.DEPENDS:
            return f"Use {new} if avoiding the shortcut {gone} is worth its loss on {losses}."
    return f"Keep {old}: {_reason_to_keep(evidence, decision)}."


def _reason_to_keep(evidence: _Evidence, decision: _Decision) -> str:
    by_threshold = _where(decision, _Finding.THRESHOLD_MAY_MATCH)
    by_constant = _where(decision, _Finding.CONSTANT_MAY_MATCH)
    losses = _where(decision, _Finding.LOSS)
    if by_threshold:
        return f"moving its threshold may gain as much on {by_threshold}"
    if by_constant:
        return f"{evidence.new} gains on {by_constant}, but may be no better than a constant answer"
    if losses:
        return f"{evidence.new} loses on {losses}, and shows no sure gain"
    return f"{evidence.new} shows no sure gain"


def _where(decision: _Decision, finding: _Finding) -> str:
    """The measures that have this finding, as a phrase. Empty if there are none."""
    return _listed([_place(name) for name, found in decision.findings.items() if found is finding])


# The tables


def _table_of_changes(evidence: _Evidence, decision: _Decision) -> str:
    rivals = [f"against {literal(rival)}" for rival in evidence.measures[0].changes]
    lines = []
    for measure in evidence.measures:
        rows = round(measure.weights.sum())
        changes = [str(change) if rows else "" for change in measure.changes.values()]
        finding = decision.findings[measure.name].value
        lines.append([literal(_place(measure.name)), f"{rows:,}", *changes, finding])
    return table(["accuracy on", "rows", *rivals, "finding"], lines)


def _table_of_removals(removed: Mapping[str, Any]) -> str:
    lines = []
    for name, rates in removed.items():
        if name == "order":
            meaning = "answers that ignore an exchange of words"
        elif name.startswith("words:"):
            meaning = "answers that change with the term"
        else:
            meaning = "answers that change with the word"
        figures = [f"{rates['after']['rows']:,}", _rate(rates["before"]), _rate(rates["after"])]
        lines.append([literal(_shortened(name)), meaning, *figures])
    return table(["shortcut", "measure (lower is better)", "rows", "before", "after"], lines)


def _rate(rate: Mapping[str, Any]) -> str:
    if not rate["rows"]:
        return ""
    return f"{percent(rate['rate'])}% ({percent(rate['low'])} to {percent(rate['high'])})"


# The notes


def _notes_on_the_table(evidence: _Evidence, decision: _Decision, old: str) -> list[str]:
    new = evidence.new
    kinds = {measure.kind for measure in evidence.measures}
    notes = [f"The table gives the points that {new} gains on each rival, with 95% intervals."]
    if evidence.old is None:
        notes.append('"Majority" always answers the commonest class.')
    elif evidence.old == "naive" and old != "the naive model":
        notes.append(f'"Naive" is {old}.')
    if "moved threshold" in evidence.measures[0].changes:
        notes.append(
            f'"Moved threshold" is {old}, shifted to answer each class as often as {new} does.'
        )
    if "balanced" in kinds:
        notes.append('"With balanced classes", a rare class counts as much as a common one.')
    if "worst group" in kinds:
        notes.append('The "worst group" is the class within a group on which a model does worst.')
    if evidence.removed:
        notes.append("A shortcut is measured on the run's own held-out rows, with a 95% interval.")

    looks = sum(measure.enough_rows for measure in evidence.measures)
    if any(_is_sure_only_alone(measure, decision) for measure in evidence.measures):
        notes.append(
            f"Of {looks} measures, one may look like a gain by luck. So a gain must also hold "
            f"with a {100 - 5 / looks:.1f}% interval."
        )
    return notes


def _is_sure_only_alone(measure: _Measure, decision: _Decision) -> bool:
    """Whether the table's intervals look like a gain, although the finding is none."""
    doubted = decision.findings[measure.name] in (_Finding.NOT_SURE, _Finding.THRESHOLD_MAY_MATCH)
    return doubted and any(
        change.low > 0 >= measure.strict_changes[rival].low
        for rival, change in measure.changes.items()
    )


def _notes_on_the_rows(evidence: _Evidence, decision: _Decision) -> list[str]:
    new = evidence.new
    notes = []
    for split in evidence.splits:
        unseen = len(split.pairs) - int(split.seen.sum())
        if split.distinct_rows < unseen:
            notes.append(
                f"Copies count once, so {unseen:,} rows of {_place(split.name)} count as "
                f"{split.distinct_rows:,}."
            )
        if split.name in evidence.useful_on[new]:
            notes += _of_imbalance(split, evidence)

    only_dev = [measure.name for measure in evidence.measures] == ["dev"]
    if decision.advice is _Advice.OLD and only_dev and not evidence.removed:
        notes.append(
            "Dev has the shortcuts of the training rows, so it cannot show that one is gone. "
            "To test that, use the audit, --ood or --group."
        )
    if evidence.old is None and new != "naive":
        notes.append("No naive model was trained: compare with one by evaluate --against.")
    return notes


def _of_imbalance(split: _Split, evidence: _Evidence) -> list[str]:
    """Beside a large majority class, a model that is better than chance can have poor accuracy.

    It may be only a little better, so the note claims no more than that.
    """
    fact = f"On {_place(split.name)}, {evidence.new} tells the classes apart better than chance"
    right = split.weights @ split.right(evidence.answers[split.name])
    if right <= split.weights @ split.majority_right:
        return [f"{fact}. But always answering {split.majority!r} is at least as accurate there."]
    return [f"{fact}, as no constant answer does."] if split.imbalanced else []


# The warnings


def _warnings(evidence: _Evidence, repair: bool) -> list[str]:
    new = evidence.new
    warnings = []
    for split in evidence.splits:
        warnings += _of_training_rows(split)
        warnings += _of_one_class(split, new, evidence.answers[split.name])
        warnings += _of_few_rows(split)

    judged = [split.name for split in evidence.splits if split.enough_rows]
    useless = [_place(name) for name in judged if name not in evidence.useful_on[new]]
    if useless:
        warnings.append(f"{new} shows no gain on the majority class, on {_listed(useless)}.")

    if evidence.old is not None:
        changes = [measure.changes[evidence.old] for measure in evidence.measures]
        if all(c.value < 0 for c in changes) and any(c.high < 0 for c in changes):
            old = _old_model(evidence, repair).replace("the naive model", "naive training")
            warnings.append(f"{new} is worse than {old} on every split.")
        if repair and evidence.useful_on[new] and not evidence.useful_on[evidence.old]:
            warnings.append(
                "The original model does not beat a constant answer here. If it should, check the "
                "order of its classes and of the two texts: the gain may only undo that mistake."
            )
    warnings += _of_removals(evidence)
    return [printable(warning) for warning in warnings]


def _of_training_rows(split: _Split) -> list[str]:
    if not split.seen.any():
        return []
    return [
        f"{int(split.seen.sum()):,} of the {len(split.pairs):,} rows of {_place(split.name)} were "
        "trained on. They flatter the scores, so the verdict counts them as no gain."
    ]


def _of_one_class(split: _Split, model: str, answers: Sequence[str]) -> list[str]:
    answer, times = Counter(answers).most_common(1)[0]
    other_answers = len(answers) - times
    other_labels = len(answers) - split.pairs.labels.count(answer)
    if other_answers >= 0.02 * other_labels:
        return []
    rows = "nearly every row" if other_answers else "every row"
    return [f"{model} predicts one class, {answer!r}, for {rows} of {_place(split.name)}."]


def _of_few_rows(split: _Split) -> list[str]:
    place = _place(split.name)
    if split.seen.all():
        return []  # that has its own warning
    if split.distinct_rows < _ENOUGH_ROWS:
        return [
            f"{place} is too small to judge by: it needs {_ENOUGH_ROWS} distinct rows that were "
            f"not trained on, and has {split.distinct_rows}."
        ]
    if not split.enough_rows:
        return [
            f"{place} is too small to judge by: it needs two classes with {_ENOUGH_IN_A_CLASS} "
            "distinct rows each."
        ]

    warnings = []
    rare = [label for label in split.class_sizes if label not in split.sizable_classes]
    if rare:
        others = f" or of {len(rare) - 1:,} more" if rare[1:] else ""
        warnings.append(
            f"{place} says little of the class {rare[0]!r}{others}: it has fewer than "
            f"{_ENOUGH_IN_A_CLASS} such rows."
        )
    if "group" in split.pairs.extra and _smallest_group(split) < _ENOUGH_IN_A_GROUP:
        warnings.append(
            f"{place}'s worst group is too small to judge by: each class within a group needs "
            f"{_ENOUGH_IN_A_GROUP} distinct rows, and one has {_smallest_group(split)}."
        )
    return warnings


def _of_removals(evidence: _Evidence) -> list[str]:
    warnings = []
    for name, rates in evidence.removed.items():
        before = rates["before"]
        after = rates["after"]
        if not (before["rows"] and after["rows"]):
            warnings.append(f"No held-out row could test whether {_shortened(name)} is gone.")
        elif after["rate"] > before["rate"] / 2:
            warnings.append(
                f"More than half of the shortcut {_shortened(name)} is left: its measure went "
                f"from {percent(before['rate'])}% to {percent(after['rate'])}%."
            )
    for name, ranking in evidence.ranking.items():
        if ranking["worse"]:
            warnings.append(
                f"The {ranking['rows']:,} held-out rows that contain {_shortened(name)} are now "
                f"ranked worse: their AUC fell from {percent(ranking['before'])} to "
                f"{percent(ranking['after'])}. The removal may have taken away a true cue."
            )
    return warnings


def _place(name: str) -> str:
    """A split or a measure, as a sentence calls it. A lone table or --file is the split "file"."""
    if name in ("file", "file's worst group", "file with balanced classes"):
        return name.replace("file", "this data")
    return name


def _shortened(name: str) -> str:
    return name if len(name) <= 40 else name[:39] + "…"


def _listed(items: Sequence[str]) -> str:
    if len(items) <= 1:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"
