"""Whether a model got better: one sentence of advice, and the figures behind it.

measures.py   measures each change, and its interval
rule.py       decides what to advise
wording.py    says it

docs/verdict.md explains the rule, and shows by simulation how often it is wrong.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from ..data import Pairs
from ..output.tables import as_markdown
from . import wording
from .measures import Answers, copy_keys, gather
from .rule import decide


def verdict(
    models: Mapping[str, Answers],
    splits: Mapping[str, Pairs],
    seen: Mapping[str, Sequence[bool]] | None = None,
    checks: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Judge the last of the models against the first. docs/runs.md lists the result's keys.

    `models` holds each model's answers, as in {"naive": {"dev": [...]}, "bai": {"dev": [...]}}.
    Between the two may be "moved threshold": the first model, shifted to answer each class as often
    as the last. A model that is alone is judged against always giving the commonest label.

    `seen` marks each split's rows that a model trained on. By default those are the copies of rows
    of the split "train". `checks` has what `adjust` measured of the shortcuts that it removed.
    """
    if seen is None:
        training = set(copy_keys(splits["train"])) if "train" in splits else set()
        seen = {name: [key in training for key in copy_keys(splits[name])] for name in splits}
    evidence = gather(models, splits, seen, checks or {})
    decision = decide(evidence)

    changes: dict[str, dict[str, Any]] = {}
    for measure in evidence.measures:
        for rival, change in measure.changes.items():
            changes.setdefault(rival, {})[measure.name] = vars(change)
    judged: dict[str, Any] = {
        "choice": decision.advice.name.lower(),
        "advice": wording.advice(evidence, decision),
        "changes": changes,
        "findings": {name: finding.value for name, finding in decision.findings.items()},
        "rows": {measure.name: round(measure.weights.sum()) for measure in evidence.measures},
        "control": wording.control(evidence),
        "removals": wording.removals(evidence),
        "notes": wording.notes(evidence, decision),
        "warnings": wording.warnings(evidence),
    }
    report = [judged["advice"], *wording.reasons(judged), *judged["control"], *judged["removals"]]
    return judged | {"text": as_markdown(report)}
