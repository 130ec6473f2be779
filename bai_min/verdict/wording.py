"""The verdict in plain sentences. Nothing is decided here."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..output.tables import Report, Table, percent, shortened, title_of
from .measures import ENOUGH_IN_A_CLASS, ENOUGH_IN_A_GROUP, ENOUGH_ROWS, Evidence, Split
from .rule import Advice, Decision, Finding


def advice(evidence: Evidence, decision: Decision) -> str:
    new = _named(evidence.new)
    old = _named(evidence.old or "")
    gains = _points(evidence, decision, Finding.GAIN, "better")
    losses = _points(evidence, decision, Finding.LOSS, "worse")
    gone = _listed([shortened(name) for name in decision.gone])
    merit = f"is {gains}" if gains else f"is less prone to the shortcut {gone}"

    match decision.advice:
        case Advice.NONE if all(split.seen.all() for split in evidence.splits):
            return "No advice: every scored row was also trained on, and so counts as no gain."
        case Advice.NONE:
            return "No advice: there are too few rows to judge by."
        case Advice.NEITHER if evidence.old is None:
            return f"Do not rely on {new}: nothing here shows that it beats a constant answer."
        case Advice.NEITHER:
            return "Use neither: nothing here shows that they beat a constant answer."
        case Advice.USABLE:
            useful = _listed([title_of(name) for name in evidence.useful_on[evidence.new]])
            return f"You can use {new} on rows like {useful}, where it beats a constant answer."
        case Advice.NEW:
            return f"Use {new}: against {old} it {merit}, and shows no sure loss."
        case Advice.DEPENDS:
            return f"Use {new} if the gain is worth it: against {old} it {merit}, but is {losses}."

    by_threshold = _where(decision, Finding.THRESHOLD_MAY_MATCH)
    by_constant = _where(decision, Finding.CONSTANT_MAY_MATCH)
    if by_threshold:
        return f"Keep {old}: moving its threshold may gain as much as {new} on {by_threshold}."
    if by_constant:
        return f"Keep {old}: on {by_constant}, {new} may be no better than a constant answer."
    if losses:
        return f"Keep {old}: {new} is {losses}, and shows no sure gain."
    return f"Keep {old}: {new} shows no sure gain."


def _where(decision: Decision, finding: Finding) -> str:
    names = [name for name, found in decision.findings.items() if found is finding]
    return _listed([title_of(name) for name in names])


def _points(evidence: Evidence, decision: Decision, finding: Finding, word: str) -> str:
    """As in "3.1 points better on dev and 9.0 points better on ood". Empty if there is none."""
    phrases = []
    for measure in evidence.measures:
        if decision.findings[measure.name] is finding:
            change = measure.changes[evidence.old or "majority"].value
            phrases.append(f"{percent(abs(change))} points {word} on {title_of(measure.name)}")
    return _listed(phrases)


def removals(evidence: Evidence) -> list[str]:
    """A sentence on what is left of each shortcut that was removed."""
    sentences = []
    for name, rates in evidence.removed.items():
        before, after = rates["before"], rates["after"]
        if not (before["rows"] and after["rows"]):
            sentences.append(f"No held-out row could test whether {shortened(name)} is gone.")
            continue
        failure = "misses an exchange of words" if name == "order" else "changes its answer"
        sentences.append(
            f"Tested for {shortened(name)} on {after['rows']:,} held-out rows, the model {failure} "
            f"in {_rate(after)}, where it did in {_rate(before)}."
        )
        if after["rate"] > before["rate"] / 2:
            sentences[-1] += " So more than half of the shortcut is left."
    return sentences


def _rate(rate: Mapping[str, Any]) -> str:
    return f"{percent(rate['rate'])}% ({percent(rate['low'])} to {percent(rate['high'])})"


def notes(evidence: Evidence, decision: Decision) -> list[str]:
    """How to read the table of changes."""
    kinds = {measure.kind for measure in evidence.measures}
    notes = []
    if evidence.old is None:
        notes.append('"Majority" always gives the commonest label.')
    if "balanced" in kinds:
        notes.append('"With balanced classes", a rare class counts as much as a common one.')
    if "worst group" in kinds:
        notes.append('The "worst group" is the class within a group on which a model does worst.')
    if any(split.distinct_rows < (~split.seen).sum() for split in evidence.splits):
        notes.append("The copies of a row count once.")
    looks = sum(measure.enough_rows for measure in evidence.measures)
    if looks > 1:
        notes.append(
            f"Of {looks} measures, one may look like a gain by luck. So a gain must also hold "
            f"with a {100 - 5 / looks:.1f}% interval."
        )
    if evidence.old is not None:
        notes.append("Training again with another seed can move a score by more than this.")
    if (
        decision.advice is Advice.OLD
        and list(decision.findings) == ["dev"]
        and not evidence.removed
    ):
        notes.append(
            "Dev has the shortcuts of the training rows, so it cannot show that one is gone. "
            "To test that, use the audit, rows from another source, or groups."
        )
    return notes


def control(evidence: Evidence) -> list[str]:
    if "moved threshold" not in evidence.measures[0].changes:
        return []
    return [
        f'"Moved threshold" is {_named(str(evidence.old))}, merely nudged to give each answer as '
        f"often as {_named(evidence.new)} does. It has learnt nothing, so a real gain must beat it."
    ]


def warnings(evidence: Evidence) -> list[str]:
    """Why a score may not mean what it seems to."""
    warnings = []
    for split in evidence.splits:
        warnings += _of_rows(split)
    for measure in evidence.measures:
        if measure.split.enough_rows and not measure.enough_rows:
            warnings.append(
                f"{title_of(measure.name)} is too small to judge by: each class within a group "
                f"needs {ENOUGH_IN_A_GROUP} distinct rows."
            )
    for name, ranking in evidence.ranking.items():
        if ranking["worse"]:
            warnings.append(
                f"The {ranking['rows']:,} held-out rows that contain {shortened(name)} are now "
                f"ranked worse: their AUC fell from {percent(ranking['before'])} to "
                f"{percent(ranking['after'])}. The removal may have taken away a true cue."
            )
    return warnings


def _of_rows(split: Split) -> list[str]:
    name = title_of(split.name)
    warnings = []
    if split.seen.any():
        warnings.append(
            f"{int(split.seen.sum()):,} of the {len(split.pairs):,} rows of {name} were "
            "trained on. They flatter the scores, so the verdict leaves them out."
        )
    if not split.enough_rows and not split.seen.all():
        warnings.append(
            f"{name} is too small to judge by. It has {split.distinct_rows} distinct rows "
            f"that were not trained on, and needs {ENOUGH_ROWS}, with two classes of "
            f"{ENOUGH_IN_A_CLASS} or more."
        )
    return warnings


def reasons(judged: Mapping[str, Any]) -> Report:
    """The table behind a verdict's advice, with its notes."""
    rows = []
    for name, finding in judged["findings"].items():
        changes = [by_measure[name] for by_measure in judged["changes"].values()]
        cells = [_change(**change) if judged["rows"][name] else "" for change in changes]
        rows.append([title_of(name), f"{judged['rows'][name]:,}", *cells, finding])
    rivals = [f"against {rival}" for rival in judged["changes"]]
    return [
        "The points of accuracy that the new model gains on each rival, with 95% intervals:",
        Table(["on", "rows", *rivals, "finding"], rows),
        " ".join(judged["notes"]),
    ]


def warning_lines(judged: Mapping[str, Any]) -> list[str]:
    return [f"Warning: {text}" for text in judged.get("warnings", [])]


def _change(value: float, low: float, high: float) -> str:
    return f"{100 * value:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"


def _named(model: str) -> str:
    return {"naive": "the naive model", "bai": "BAI"}.get(model, model)


def _listed(items: Sequence[str]) -> str:
    if len(items) <= 1:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"
