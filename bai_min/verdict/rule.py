"""The rule that turns what was measured into advice. It computes no figure and writes no word."""

from dataclasses import dataclass
from enum import Enum, auto

from .measures import Evidence, Measure


class Advice(Enum):
    NONE = auto()  # there are too few rows to judge by
    NEITHER = auto()  # no model beats a constant answer
    USABLE = auto()  # there is just one model, and it beats a constant answer
    NEW = auto()
    DEPENDS = auto()  # the new model gains in one place and loses in another
    OLD = auto()


class Finding(Enum):
    """What one measure says of the new model. The values are shown in the verdict's table."""

    GAIN = "gain"
    LOSS = "loss"
    NOT_SURE = "not sure"
    TOO_FEW_ROWS = "too few rows"
    CONSTANT_MAY_MATCH = "a constant may match it"
    THRESHOLD_MAY_MATCH = "a threshold may match it"


@dataclass
class Decision:
    advice: Advice
    findings: dict[str, Finding]  # for each measure, by its name
    gone: list[str]  # the shortcuts that were removed with success


def decide(evidence: Evidence) -> Decision:
    """Advise the new model only for a sure gain, or for a shortcut that is surely gone.

    `evidence.useful_on[model]` lists the splits on which a model beats a constant answer.
    """
    findings = {measure.name: _finding(measure, evidence) for measure in evidence.measures}
    gone = [name for name in evidence.removed if _is_gone(name, evidence)]
    better = Finding.GAIN in findings.values() or bool(gone)
    worse = Finding.LOSS in findings.values()

    if not any(split.enough_rows for split in evidence.splits):
        advice = Advice.NONE
    elif not any(evidence.useful_on.values()):
        advice = Advice.NEITHER
    elif evidence.old is None:
        advice = Advice.USABLE
    elif better and worse:
        advice = Advice.DEPENDS
    elif better:
        advice = Advice.NEW
    else:
        advice = Advice.OLD
    return Decision(advice, findings, gone)


def _finding(measure: Measure, evidence: Evidence) -> Finding:
    """A gain must pass every test. A loss needs only its own interval, as that is the safe side.

    `changes` has a 95% interval against each rival. Those of `strict_changes` are wider, to allow
    for the number of measures.
    """
    old = evidence.old or "majority"
    if measure.changes[old].high < 0:
        return Finding.LOSS
    if not measure.enough_rows:
        return Finding.TOO_FEW_ROWS
    if measure.strict_changes[old].low <= 0:
        return Finding.NOT_SURE
    if measure.split.name not in evidence.useful_on[evidence.new]:
        return Finding.CONSTANT_MAY_MATCH
    # The only rival beside the old model is that model with a moved threshold.
    if any(change.low <= 0 for change in measure.strict_changes.values()):
        return Finding.THRESHOLD_MAY_MATCH
    return Finding.GAIN


def _is_gone(shortcut: str, evidence: Evidence) -> bool:
    """Whether a shortcut's rate surely fell, to half or less, without harm to the model.

    The rate is how often the shortcut decides: say, the share of answers that change when "India"
    becomes "Iraq". The harm would be a "worse ranking": on the rows that name a country, the model
    now tells the classes apart less well.
    """
    before = evidence.removed[shortcut]["before"]
    after = evidence.removed[shortcut]["after"]
    if not (before["rows"] and after["rows"]):
        return False
    return (
        after["high"] < before["low"]
        and after["rate"] <= before["rate"] / 2
        and not evidence.ranking.get(shortcut, {}).get("worse")
        and bool(evidence.useful_on[evidence.new])  # a constant answer takes no shortcut either
    )
