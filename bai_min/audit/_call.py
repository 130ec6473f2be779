"""`audit`: find or measure shortcuts in the data, test a model on them, and report."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..data import InputError, Pairs
from ..evaluate import answers
from ..output._overwrite import _check_outputs
from ..output.files import write_text
from ..output.messages import Progress, note, warn
from ..output.tables import printable
from ..run._calls import _check_keywords, _flags_as_keywords, _keeping_random_state
from ..run.classifier import NO_DATA
from ..run.folder import FORMAT, claim
from ..run.options import _keywords
from ..run.results import Result
from ..shortcuts import named
from ..shortcuts.interventions import run_trial, terms_of, worst_examples
from . import _page, _wording
from ._removal import _DATA_OPTIONS, removal
from ._subject import _doubts, _load, _Subject
from .findings import Finding, _count_terms, _joined, _measure, find_shortcuts
from .probes import _Prober
from .report import as_html, as_text

_OPTIONS = [*_DATA_OPTIONS, "device"]


class _Audit:
    """What `audit` returns. A notebook shows its report, and so does `print`."""

    def __init__(self, content: dict[str, Any], examples: Sequence[Pairs]) -> None:
        self._content = content  # what --json prints
        self._examples = examples

    @property
    def shortcuts(self) -> list[dict[str, Any]]:
        """A dict for each finding, as in --json. docs/audit.md lists the keys."""
        return self._content["shortcuts"]

    def __repr__(self) -> str:
        names = _wording._listed([shortcut["name"] for shortcut in self.shortcuts], 4)
        return printable(f"<audit: {names or 'no findings'}. Print it for the report.>")

    def __str__(self) -> str:
        return as_text(self._content)

    def _repr_html_(self) -> str:
        return _page._notebook_cell(self._content, self._examples)


def audit(
    data: Any = None,
    model: str | os.PathLike[str] | Result | None = None,
    *,
    shortcut: str | Sequence[str] = (),
    top: int = 10,
    probe_rows: int = 100,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> _Audit:
    """Find what predicts the label in a data set, and test whether a model relies on it.

        audit(df)                                               # the data alone
        audit(df, model=name, shortcut=["words:India,Iraq"])    # one suspicion about a model

    data        a DataFrame, a Dataset, a list of dicts, a dict of columns, Pairs or a path; or a
                mapping of "train" and "dev" to those. With `task=`, or with a run that was
                trained on a task or on files, it may be left out.
    model       a classifier's name or folder, a run's folder, or what `fit` returned
    shortcut    names to test in place of a search: any that the method "adjust" takes
    top         the most words that a search lists
    probe_rows  how many rows each test of the model takes
    out         a folder for report.html and audit.json. Without it, nothing is written.

    The other keywords say how to read the data, as for `fit`: `text_a`, `label`, `group` and so on.
    """
    with _flags_as_keywords({"top": (), "probe_rows": (), "shortcut": ()}):
        _check_keywords(options, [*_OPTIONS, "model", "shortcut", "top", "probe_rows", "out"])
        names = _checked_arguments(model, shortcut, top, probe_rows)
    with _keywords(), _keeping_random_state():
        subject = _load(data, model, options)
        for name in names:
            _check_name(name, subject.train)
        if out is None:
            return _audit(subject, model, names, top, probe_rows)

        folder = Path(out).expanduser()
        _check_inputs_are_safe(folder, subject, names)
        with claim(folder, "audit.json", {}):
            found = _audit(subject, model, names, top, probe_rows)
            write_text(folder / "report.html", as_html(found._content, found._examples))
            write_text(folder / "audit.json", json.dumps(found._content, indent=1) + "\n")
        note(f"Wrote {folder / 'report.html'}.")
        return found


def _checked_arguments(model: Any, shortcut: Any, top: Any, probe_rows: Any) -> list[str]:
    """Refuse a value of the wrong kind. Returns the names in `shortcut`."""
    if not isinstance(model, str | os.PathLike | Result | None):
        raise InputError(
            f"model= cannot be a {type(model).__name__}. Give a classifier's name or folder, or "
            "what fit returned. A model in memory becomes a folder by save_pretrained."
        )
    if not isinstance(top, int) or top < 0:
        raise InputError(f"--top takes a whole number of 0 or more, not {top!r}.")
    if not isinstance(probe_rows, int) or probe_rows < 1:
        raise InputError(f"--probe-rows takes a whole number of 1 or more, not {probe_rows!r}.")
    if shortcut is None:
        return []
    names = shortcut if isinstance(shortcut, list | tuple) else [shortcut]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f'--shortcut takes names such as "word:bird", not {shortcut!r}.')
    return list(dict.fromkeys(names))


def _check_name(name: str, train: Pairs) -> None:
    if name != "auto":
        named.check_name(name, train)
    elif train.text_b is None:
        raise InputError(
            "--shortcut auto is for pairs of texts. Leave it out, and the audit lists the words."
        )


def _check_inputs_are_safe(folder: Path, subject: _Subject, names: list[str]) -> None:
    term_files = [name.removeprefix("words:") for name in names if name.startswith("words:")]
    inputs = [subject.options.train, subject.options.dev, *term_files]
    for file in ("audit.json", "report.html"):
        _check_outputs({"--out": folder / file}, inputs)


def _audit(subject: _Subject, model: Any, names: list[str], top: int, rows: int) -> _Audit:
    warnings = _doubts(subject)
    for warning in warnings:
        warn(warning)
    findings, too_weak = _findings(subject, names, top)
    if subject.model:
        _test_model(subject, findings, rows)

    options = subject.options
    to_repair = _model_to_repair(model)
    for finding in findings:
        finding.figures["command"] = removal(finding.figures["name"], options, to_repair)
    source = options.task or options.train
    content = {
        "format": FORMAT,
        "data": _wording._IN_MEMORY if source == NO_DATA else source,
        "model": _model_name(model),
        "rows": {"train": len(subject.train), "dev": len(subject.dev)},
        "shortcuts": [finding.figures for finding in findings],
        "not_found": too_weak,
        "texts": subject.text_names,
        "classes": list(subject.classes),
        "warnings": warnings,
        "command": removal("NAME", options, to_repair),
    }
    return _Audit(content, [finding.examples for finding in findings])


def _model_name(model: Any) -> str | None:
    if isinstance(model, Result):
        return str(model.folder or "that fit returned")
    return None if model is None else os.fspath(model)


def _model_to_repair(model: Any) -> str | None:
    """A run that is only in memory cannot be repaired. We start again from where it started."""
    if isinstance(model, Result) and model.folder is None:
        return model.options.repair
    return _model_name(model)


def _findings(
    subject: _Subject, names: list[str], top: int
) -> tuple[list[Finding], dict[str, float]]:
    """What the user named, then what the run removed, then what a search finds if none is named."""
    train, dev, classes = subject.train, subject.dev, subject.classes
    searched: list[Finding] = []
    too_weak: dict[str, float] = {}
    removed = _removed_by_run(subject)
    if not names:
        searched, too_weak = find_shortcuts(train, dev, classes, top)
    elif "auto" in names or "auto" in removed:  # which never means a word or a group
        searched, too_weak = find_shortcuts(train, dev, classes, top=0)
        searched = [finding for finding in searched if finding.figures["name"] in named.OF_PAIRS]
    by_name = {finding.figures["name"]: finding for finding in searched}

    findings = []
    for name in dict.fromkeys([*names, *removed]):
        if name == "auto":
            continue
        if name.startswith("words:"):
            finding = _count_terms(name, _terms(subject, name, name in names), train)
        elif name in by_name:
            finding = by_name.pop(name)
        else:
            finding = _measure(name, train, dev, classes)
        finding.figures["named"] = name in names
        finding.figures["removed"] = name in removed
        too_weak.pop(name, None)
        findings.append(finding)
    return findings + list(by_name.values()), too_weak


def _removed_by_run(subject: _Subject) -> list[str]:
    config = subject.model.metrics.get("config", {}) if subject.model else {}
    if config.get("method") != "adjust":
        return []
    names = list(config["shortcut"])
    if "group" in names and "group" not in subject.train.extra:
        note("The run removed a group. To test that too, name its column with --group.")
        names.remove("group")
    return names


def _terms(subject: _Subject, name: str, is_named: bool) -> list[str]:
    """A run keeps its terms, because their file may have changed or gone since."""
    stored = subject.model.metrics.get("data", {}).get(name, {}) if subject.model else {}
    if "terms" in stored and not is_named:
        return stored["terms"]
    return terms_of(name)


def _test_model(subject: _Subject, findings: list[Finding], rows: int) -> None:
    """Give each finding its "model" entry."""

    def answer(pairs: Pairs) -> list[str]:
        return answers(subject.logits(pairs), subject.classes, ())

    prober = _Prober(answer, findings, subject.train, subject.dev, subject.classes, rows)
    if findings:
        note(f"Testing the model on {_wording._counted(len(findings), 'finding')}.")
    progress = Progress("findings tested", len(findings))
    for done, finding in enumerate(findings, start=1):
        name = finding.figures["name"]
        if name == "order" or name.startswith("words:"):
            entry = _trial_entry(subject, finding, rows)
        else:
            entry = prober.test(finding)
        if named.word_of(name):
            before, after = prober.edits[name]
            p_before = subject.logits(before).softmax(dim=1)
            p_after = subject.logits(after).softmax(dim=1)
            entry["examples"] = worst_examples(before, after, p_before, p_after)
        finding.figures["model"] = entry
        progress.update(done)


def _trial_entry(subject: _Subject, finding: Finding, rows: int) -> dict[str, Any]:
    """The "model" entry of `order` or a `words:`."""
    assert subject.model
    pairs = subject.dev
    # Only a run of ours has held dev out. To any other model, the rest of the table is as new.
    if len(pairs) < rows and not subject.model.metrics and not subject.options.dev:
        pairs = _joined(pairs, subject.train)

    name = finding.figures["name"]
    trial = run_trial(
        name,
        pairs,
        subject.classes,
        subject.logits,
        train=subject.train,
        terms=finding.figures.get("terms"),
        seed=subject.options.seed,
        rows=rows,
    )
    # A few answers lie so near the boundary that any term flips them. And the rule of `order`
    # makes some pairs wrongly, so that even a good model seems to miss many.
    test, tolerated = ("exchange", 0.5) if name == "order" else ("swap", 0.01)
    taken_by = [test] if trial.rate["low"] > tolerated else []
    return {test: trial.rate, "examples": trial.examples, "taken_by": taken_by}
