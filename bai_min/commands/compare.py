"""`compare`, and the steps that it shares with the command `evaluate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import reader
from ..data import InputError, Pairs
from ..evaluate import answers
from ..output import messages
from ..output.messages import check_keywords, flag, interruptible, note
from ..output.tables import LONE_TABLE, Report, Table, shortened, title_of
from ..reader.tasks import TASKS
from ..run.classifier import Classifier, spelled_as
from ..run.devices import on_device
from ..run.encoders import model_of
from ..run.options import FILE_OPTIONS, Options, checked
from ..run.results import Judged, Logits, Result, classifier_of, open_run, scores_and_verdict
from ..run.splits import (
    Splits,
    options_to_score,
    prepare,
    read_rows,
    sample,
    task_classes,
    with_groups,
)

_OF_THE_MODEL = {"max_length", "device", "batch_size", "model_labels"}
OPTIONS = [*FILE_OPTIONS, "task", "data_dir", "max_eval", "seed", *sorted(_OF_THE_MODEL)]
_EXAMPLES = 3  # of each kind


@dataclass(repr=False)
class Comparison(Judged):
    """What `compare` returns."""

    scores: dict[str, dict[str, Any]]  # {model: {split: scores}}, as in metrics.json
    verdict: dict[str, Any]  # likewise
    changed: dict[str, list[dict[str, str]]]  # the rows that were "repaired", and "broken"

    def remarks(self) -> Report:
        report: Report = []
        for kind, right in [("repaired", "new"), ("broken", "old")]:
            rows = self.changed[kind]
            report.append(f"Rows {kind}, on which only the {right} model is right: {len(rows):,}.")
            if rows:
                shown = rows[:: max(len(rows) // _EXAMPLES, 1)][:_EXAMPLES]
                cells = [[row["text"], row["old"], row["new"]] for row in shown]
                report.append(Table(["for example", "old answer", "new answer"], cells))
        return report


def compare(
    new: Any, old: Any = None, data: Any = None, *, split: str | None = None, **options: Any
) -> Comparison:
    """Score two models on the same rows, and say whether `new` is the better one.

    A model is what `fit` returned, a run's folder, or a Hugging Face classifier's name or folder.
    Without `old`, a run is compared with its `naive` model.

    `data` is a table as for `fit`, or a dict of named tables. Without it, the rows are those of
    `task=`, or else the dev and test rows of the run `new`. `split` chooses one of several splits.
    The other keywords are as in `fit`: those that say how to read a table, and task, data_dir,
    max_eval, max_length, seed, device, batch_size and model_labels.
    """
    with interruptible():
        check_keywords(options, [*OPTIONS, "split", "data"])
        given = {name: value for name, value in options.items() if value is not None}
        if old is None and isinstance(new, str | Path):
            new = open_run(new)
        if old is None and isinstance(new, Result):
            old = new.naive
        if old is None:
            raise InputError("This model has no naive one beside it. Give compare(new, old, data).")

        settings, (model, rival) = load_models([new, old], given, own_rows=data is not None)
        keeps_rows = data is None and given.keys() <= {"max_eval", *_OF_THE_MODEL}
        if keeps_rows and isinstance(new, Result) and new.splits:
            splits = _chosen(new.splits, split)
        else:
            splits = rows_to_score(model, settings, data, split)
        splits = worth_scoring([model, rival], splits, settings)
        logits = [logits_of(each, splits, settings, given) for each in (model, rival)]
        return judge(model, rival, splits, *logits)


def load_models(
    names: list[Any], given: dict[str, Any], own_rows: bool
) -> tuple[Options, list[Classifier]]:
    """The options to score by, and the models, with their classes spelled alike."""
    stated = checked(given).get("model_labels", ())
    device = given.get("device", "auto")
    models = [classifier_of(name, device, given.get("max_length")) for name in names]
    options = options_to_score(models[0].metrics, given, own_rows)
    refuse_unused(given, options, own_rows)
    wanted = task_classes(options)

    # Of two models, only one whose own names for its classes will not do takes model_labels.
    have_names = []
    for i, model in enumerate(models):
        have_names.append(len(models) > 1 and spelled_as(model.classes, wanted))
        models[i] = model.named(wanted, () if have_names[i] else stated)
        wanted = models[i].classes
    if stated and all(have_names):
        raise InputError(f"Both models name their classes. Leave out {flag('model_labels')}.")
    if sorted(models[0].classes) != sorted(models[-1].classes):
        raise InputError(f"{models[0].name} and {models[1].name} differ in their classes.")
    return options, models


def refuse_unused(given: dict[str, Any], options: Options, own_rows: bool) -> None:
    task = None if own_rows else options.task
    is_used: dict[str, Any] = {"data_dir": task in TASKS, "seed": task == "toy" or options.max_eval}
    is_used |= {name: task != "toy" or options.ood for name in FILE_OPTIONS if name != "group"}
    for name in given:
        if not is_used.get(name, True):
            raise InputError(f"{flag(name)} would have no effect on these rows. Leave it out.")


def rows_to_score(model: Classifier, options: Options, data: Any, split: str | None) -> Splits:
    """The user's own `data`, or else the rows of a task or of the run, as it prepared them."""
    if data is not None:
        tables = {LONE_TABLE: data} if reader.is_table(data) else reader.named_tables(data)
        splits, reading = read_rows(options, _chosen(tables, split), model.reading)
        return {name: with_groups(splits[name], reading["flags"].get("group")) for name in splits}
    if not options.task and not options.train:
        rows = flag("file", "FILE") if messages.on_command_line else "a table as data="
        raise InputError(f"Say what to score on: {rows}, or {flag('task', 'NAME')}.")

    only: list[str] = []  # so that a task's training rows need not be downloaded
    task = TASKS.get(options.task or "")
    if task and split != "train":
        tests = [*task.splits[1:], *task.optional]
        only = [split] if split in tests and not options.plant else tests
    splits, _ = read_rows(options, None, model.reading, only)
    splits = prepare(splits, model.metrics.get("classes") or task_classes(options), options)
    was_held_out = options.train and not options.dev
    if was_held_out and splits["train"].sha256() != model.metrics["data"]["train"]["sha256"]:
        raise InputError(
            f"With these options and {options.train} as it is now, the held-out rows are not the "
            "run's. Restore both, or score another file."
        )
    return _chosen(splits, split)


def unseen_rows(models: list[Classifier], name: str, pairs: Pairs) -> list[int]:
    """The rows that no model was trained on. A run's own splits stay whole, as it scored them."""
    seen = [False] * len(pairs)
    for model in models:
        if model.metrics.get("data", {}).get(name, {}).get("sha256") != pairs.sha256():
            seen = list(map(max, seen, model.seen(pairs)))
    if any(seen):
        rows = f"{sum(seen):,} of the {len(pairs):,} rows of {title_of(name)}"
        note(f"{rows} were trained on, and are not scored.")
    return [row for row, is_seen in enumerate(seen) if not is_seen]


def worth_scoring(models: list[Classifier], splits: Splits, options: Options) -> Splits:
    """A sample of the rows that would not flatter a model."""
    kept = {}
    for name, pairs in splits.items():
        rows = unseen_rows(models, name, pairs)
        if not rows:
            raise InputError(f"Every row of {title_of(name)} was trained on. Give other rows.")
        kept[name] = sample(pairs.take(rows), options.max_eval, options.seed)
    return kept


def _chosen(splits: dict[str, Any], split: str | None) -> dict[str, Any]:
    """The split that was asked for, or else all but the training rows."""
    if split is None:
        return {name: pairs for name, pairs in splits.items() if name != "train"} or splits
    if split not in splits:
        raise InputError(f"There is no split {split!r}. Expected one of {', '.join(splits)}.")
    return {split: splits[split]}


def logits_of(model: Classifier, splits: Splits, options: Options, given: dict[str, Any]) -> Logits:
    with on_device(next(model.module.parameters()).device):
        named_by_user = "model_labels" in given or "labels" in given
        if named_by_user or not model.metrics:
            model.check_order(next(iter(splits.values())), named_by_user)
        batch_size = 2 * options.batch_size  # without gradients, twice as much fits in memory
        return {name: model.logits(pairs, name, batch_size) for name, pairs in splits.items()}


def judge(
    model: Classifier, rival: Classifier, splits: Splits, new_logits: Logits, old_logits: Logits
) -> Comparison:
    """Both models' logits are in the order of their own classes."""
    order = [rival.classes.index(name) for name in model.classes]
    old_logits = {name: logits[:, order] for name, logits in old_logits.items()}
    old = f"{rival.name} (old)" if rival.name == model.name else rival.name
    models = {old: old_logits, model.name: new_logits}

    seen = {}
    changed: dict[str, list[dict[str, str]]] = {"repaired": [], "broken": []}
    for name, pairs in splits.items():
        seen[name] = list(map(max, model.seen(pairs), rival.seen(pairs)))
        said = [answers(each[name], model.classes, pairs.labels) for each in models.values()]
        for (*texts, label), before, after in zip(pairs.rows(), *said, strict=True):
            if (before == label) != (after == label):
                text = " / ".join(shortened(text, 120) for text in texts if text)
                row = {"split": name, "text": text, "old": before, "new": after}
                changed["repaired" if after == label else "broken"].append(row)
    checks = _checks(model, rival)
    return Comparison(*scores_and_verdict(models, model.classes, splits, seen, checks), changed)


def _checks(model: Classifier, rival: Classifier) -> dict[str, Any]:
    """What a run measured of the shortcuts that it removed, if `rival` is its "before"."""
    if not model.metrics or Path(model.name).name == "naive":
        return {}
    is_of_the_run = rival.metrics.get("stages") == model.metrics["stages"]
    is_its_naive = is_of_the_run and Path(rival.name).name == "naive"
    repaired = model.metrics["config"].get("repair")
    is_its_start = repaired and Path(model_of(repaired)) == Path(model_of(rival.name))
    return model.metrics if is_its_naive or is_its_start else {}
