"""What shortcuts a data set has, and whether a model takes them. See docs/audit.md.

`audit` reads the rows and loads the model. Then findings.py counts what goes with the label,
probes.py tests the model on each finding, and report.py says it in words.
"""

import json
import shlex
import sys
from dataclasses import replace
from math import inf
from pathlib import Path
from types import ModuleType
from typing import Any

from ..data import InputError, Pairs, progress
from ..methods import unused
from ..output.files import write_text
from ..output.messages import check_keywords, flag, interruptible, note
from ..run.classifier import Classifier
from ..run.devices import on_device
from ..run.folder import FORMAT, claim
from ..run.options import FIELDS, FILE_OPTIONS, Options, checked
from ..run.results import classifier_of
from ..run.splits import options_to_score, prepare, read_rows, sample, task_classes, with_tables
from ..shortcuts import named
from ..shortcuts.terms import terms_of
from .findings import Counts, Finding
from .probes import Prober
from .report import Audit

# The options that decide which rows are read, and how. The audit takes them as training does.
_OF_DATA = "task train dev plant toy_rates max_train short_rows max_eval data_dir seed".split()
_OF_DATA += FILE_OPTIONS
_OF_MODEL = ["max_length", "model_labels", "batch_size", "device"]
OPTIONS = _OF_DATA + _OF_MODEL
_MOST_DEV = 20_000
_TEXTS_OF_TASK = {
    "mnli": ["premise", "hypothesis"],
    "fever": ["claim", "evidence"],
    "qqp": ["first question", "second question"],
}
_Given = dict[str, Any]  # the options that the user gave


@interruptible()
def audit(
    data: Any = None,
    model: Any = None,
    *,
    shortcut: str | list[str] | None = None,
    top: int | None = None,
    probe_rows: int | None = None,
    out: str | Path | None = None,
    **options: Any,
) -> Audit:
    """Find what predicts the label in a data set, and test whether a model relies on it.

        audit(df)                                               # the data alone
        audit(df, model=name, shortcut=["words:India,Iraq"])    # one suspicion about a model

    data        a table or a path, or a dict of "train" and "dev", as for `fit`. With `task=`, or
                with a run that was trained on a task or on files, it may be left out.
    model       a classifier's name or folder, a run's folder, or what `fit` returned
    shortcut    names to test in place of a search: any that the method "adjust" takes
    top         the most words that a search lists (default: 10)
    probe_rows  how many rows each test of the model takes (default: 100)
    out         a folder for report.html and audit.json. Without it, nothing is written.

    The other keywords say how to read the data, as for `fit`: `dev`, `text_a`, `label` and so on.
    """
    check_keywords(options, [*OPTIONS, "model", "shortcut", "top", "probe_rows", "out"])
    data, given = with_tables(data, options)
    given = checked(given)
    names = list(checked({"shortcut": shortcut}).get("shortcut", ()))
    _check_arguments(given | {"top": top, "probe_rows": probe_rows}, names, model is not None)
    top = 10 if top is None else top
    # In a call that we suggest, these stand for the tables that are in memory.
    variables = "data" if options.get("dev") is None else "data, dev=dev"
    arguments = (data, model, given, names, top, probe_rows or 100, variables if data else "")
    if out is None:
        return _audit(*arguments)

    folder = Path(checked({"out": out})["out"])
    inputs = [given.get("train"), given.get("dev"), *(data or {}).values()]
    inputs += [name.removeprefix("words:") for name in names if name.startswith("words:")]
    outputs = [(folder / name).resolve() for name in ("report.html", "audit.json")]
    for path in inputs:
        if isinstance(path, str | Path) and Path(path).expanduser().resolve() in outputs:
            raise InputError(f"{path} is one of the inputs. Give another {flag('out', 'FOLDER')}.")
    with claim(folder, "audit.json", {}):
        found = _audit(*arguments)
        write_text(folder / "report.html", found.html(is_page=True))
        write_text(folder / "audit.json", json.dumps(found.content, indent=1) + "\n")
    note(f"Wrote {folder / 'report.html'}.")
    return found


def _check_arguments(given: _Given, names: list[str], has_model: bool) -> None:
    for name, least in [("top", 0), ("probe_rows", 1)]:
        value = given[name]
        if value is not None and (not isinstance(value, int) or value < least):
            raise InputError(f"{flag(name)} takes a whole number from {least}, not {value!r}.")
    if names and given["top"] is not None:
        raise InputError(f"{flag('top')} is for a search. Leave it out, or {flag('shortcut')}.")
    of_model = [flag(name) for name in [*_OF_MODEL, "probe_rows"] if given.get(name)]
    of_model += [flag("shortcut", n) for n in names if n == "order" or n.startswith("words:")]
    if of_model and not has_model:
        raise InputError(f"{of_model[0]} is for testing a model. Give one, or leave it out.")


def _audit(
    data: Any, model: Any, given: _Given, names: list[str], top: int, rows: int, variables: str
) -> Audit:
    classifier = None
    if model is not None:
        with on_device("cpu"):  # loading draws random numbers, and the caller's should go on
            classifier = classifier_of(model, given.get("device", "auto"), given.get("max_length"))
    options = _options(classifier.metrics if classifier else {}, given, data is not None)
    if classifier:
        classifier = classifier.named(task_classes(options), given.get("model_labels", ()))
    train, dev, reading = _rows(data, options, classifier)

    warnings = []
    if classifier:  # it may know its own training rows by heart, and so seem to need no shortcut
        unseen = [row for row, is_seen in enumerate(classifier.seen(dev)) if not is_seen]
        trained = f"The model was trained on {len(dev) - len(unseen):,} of the {len(dev):,} rows"
        if not unseen:
            raise InputError(f"{trained} to test it on. Give new ones, as {flag('dev', 'FILE')}.")
        if len(unseen) < len(dev):
            warnings.append(f"{trained} to test it on. Those are left out.")
        dev = dev.take(unseen)
    counts = Counts(train, dev, classifier.classes if classifier else reading["classes"])
    if not counts.is_new.all():
        copies = f"{int((~counts.is_new).sum()):,} of the {len(dev):,} held-out rows"
        warnings.append(f"{copies} are copies of training rows, so they confirm no finding.")

    findings, too_weak = _findings(counts, names, top, classifier.metrics if classifier else {})
    if classifier and findings:
        note("Testing the model on each finding.")
        prober = Prober(classifier, counts, findings, rows, options)
        with on_device(next(classifier.module.parameters()).device):
            if not classifier.metrics or "model_labels" in given or "labels" in given:
                classifier.check_order(dev, named_by_user="model_labels" in given)
            for finding in progress(findings, "findings"):
                finding.figures["model"] = prober.test(finding)

    settings = _training_settings(options, reading, given, classifier)
    for finding in findings:
        name = finding.figures["name"]
        is_absent_word = named.word_of(name) and not finding.figures["rows"]  # adjust refuses it
        finding.figures["command"] = None if is_absent_word else _command(name, settings, variables)
    texts = [name.lower() for name in reading.get("texts", []) if name.isalpha()]
    if len(texts) < 2:  # a sentence can use "claim", but not "sentence1"
        texts = ["first text", "second text"]
    content = {
        "format": FORMAT,
        "data": options.task or options.train or train.source,
        "model": classifier.name if classifier else None,
        "rows": {"train": len(train), "dev": len(dev)},
        "shortcuts": [finding.figures for finding in findings],
        "not_found": too_weak,
        "texts": _TEXTS_OF_TASK.get(options.task or "", texts) if train.text_b else ["text"],
        "classes": list(counts.classes),
        "warnings": warnings,
        "command": _command("NAME", settings, variables),
    }
    return Audit(content, [finding.examples for finding in findings])


def _options(metrics: dict[str, Any], given: _Given, own_rows: bool) -> Options:
    """The options that choose the rows. A run brings its own data, unless it is given other."""
    options = options_to_score(metrics, given, own_rows)
    if not (own_rows or options.task or options.train):
        raise InputError(f"Say what to audit: {flag('train', 'FILE')} or {flag('task', 'NAME')}.")
    needs = unused(options, own_rows) | ({"dev": flag("train", "FILE")} if options.task else {})
    for name in _OF_DATA:
        if name in given and name in needs:
            raise InputError(f"{flag(name)} would have no effect here. It needs {needs[name]}.")
    if metrics and not options.task:  # given the run's own table, hold out the rows that it did
        run = Options.stored(metrics["config"], device="cpu")
        options = replace(options, seed=given.get("seed", run.seed), parts_copies=run.parts_copies)
    return options


def _rows(data: Any, options: Options, model: Classifier | None) -> tuple[Pairs, Pairs, Any]:
    """Train and dev as a run with these options would have them, and how they were read."""
    known = model.reading if model else None
    splits, reading = read_rows(replace(options, ood=()), data, known, only=["train", "dev"])
    if "train" not in splits:
        raise InputError(f'The data needs a split named "train". It has {list(splits)}.')
    own_classes = model.metrics.get("classes") if model else None  # a run planted by their order
    splits = prepare(splits, own_classes or task_classes(options) or reading["classes"], options)
    train = splits["train"]
    if len(set(train.labels)) < 2:
        raise InputError(f"{train.source}: every row has one label. Give rows of two or more.")
    return train, sample(splits["dev"], options.max_eval or _MOST_DEV, options.seed), reading


def _findings(
    counts: Counts, names: list[str], top: int, metrics: dict[str, Any]
) -> tuple[list[Finding], dict[str, float]]:
    """What the user named or else a search finds, and what the run removed. The strongest first."""
    for name in names:
        if name != "auto" or not counts.train.text_b:
            named.check_name(name, counts.train)
    config = metrics.get("config", {})
    removed = list(config["shortcut"]) if config.get("method") == "adjust" else []
    if "group" in removed and "group" not in counts.train.extra:
        note(f"The run removed a group. To test that too, give {flag('group', 'COLUMN')}.")
        removed.remove("group")

    found: dict[str, Finding] = {}
    too_weak: dict[str, float] = {}
    if not names:
        found, too_weak = counts.search(top)
    elif "auto" in names + removed:
        found, too_weak = counts.search_among(named.OF_PAIRS)
    for name in dict.fromkeys(name for name in names + removed if name != "auto"):
        if name.startswith("words:"):  # a run keeps its terms, since their file may have gone
            stored = {} if name in names else metrics["data"].get(name, {})
            found[name] = counts.of_terms(name, stored.get("terms") or terms_of(name))
        elif name not in found:
            found[name] = counts.measure(name)
        found[name].figures |= {"named": name in names, "removed": name in removed}
        too_weak.pop(name, None)
    # What no count measures was asked for by name, and comes before all the rest.
    strength = {name: finding.figures["explained"] for name, finding in found.items()}
    order = sorted(found, key=lambda name: -inf if strength[name] is None else -strength[name])
    return [found[name] for name in order], too_weak


def _training_settings(
    options: Options, reading: dict[str, Any], given: _Given, model: Classifier | None
) -> dict[str, Any]:
    """The options that train on the same rows. A model is repaired, if it has a name or folder."""
    values = {name: getattr(options, name) for name in [*_OF_DATA, "ood"]}
    values |= reading.get("flags", {})
    settings = {name: value for name, value in values.items() if value != FIELDS[name].default}
    settings |= {"method": "adjust", "shortcut": None}
    is_in_a_run = model and any(Path(model.name, up, "run.json").exists() for up in (".", ".."))
    if model and (model.training is None or is_in_a_run):
        settings["repair"] = model.name
    elif model and model.metrics["config"].get("repair"):  # we start again from where it started
        settings["repair"] = model.metrics["config"]["repair"]
        given = {"model_labels": model.metrics["config"]["model_labels"]} | given
    elif options.task != "toy":
        settings["preset"] = "small"
    if "repair" in settings:
        settings |= {k: given[k] for k in ("max_length", "model_labels") if given.get(k)}
    return settings


def _command(name: str, settings: dict[str, Any], variables: str) -> str:
    """What to type to remove a shortcut: a command line, or for tables in memory a call."""
    settings = settings | {"shortcut": [name]}
    if variables:
        keywords = [f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in settings.items()]
        return f"fit({variables}, {', '.join(keywords)})"
    words = ["python", "-m", "bai_min.train"]
    for key, value in settings.items():
        option = "--" + key.replace("_", "-")
        if isinstance(value, list | tuple):
            words += [option, *map(str, value)]
        else:  # on its own, a value that starts with a dash would be taken for a flag
            words += [f"{option}={value}"] if str(value).startswith("-") else [option, str(value)]
    return shlex.join(words)


class _CallableModule(ModuleType):
    __call__ = staticmethod(audit)


sys.modules[__name__].__class__ = _CallableModule  # `from bai_min import audit` gives this module
