"""`compare`, and the steps that it shares with the command `evaluate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import reader
from ..data import InputError
from ..output.messages import check_keywords, flag, interruptible
from ..output.tables import Report, Table, shortened
from ..reader.tasks import TASKS
from ..run.classifier import Classifier, spelled_as
from ..run.devices import on_device
from ..run.encoders import model_of
from ..run.options import FILE_OPTIONS, Options, checked
from ..run.results import Judged, Logits, Result, classifier_of, scores_and_answers, with_control
from ..run.splits import (
    Splits,
    options_to_score,
    prepare,
    read_rows,
    sample,
    task_classes,
    with_groups,
)
from ..verdict import verdict

OPTIONS = [*FILE_OPTIONS, *"task data_dir max_eval max_length seed device batch_size".split()]
OPTIONS.append("model_labels")
LONE_TABLE = "file"  # the name of the split that a single table or file makes
_EXAMPLES = 3  # of each kind


@dataclass(repr=False)
class Comparison(Judged):
    """What `compare` returns."""

    scores: dict[str, dict[str, Any]]  # {model: {split: scores}}, as in metrics.json
    verdict: dict[str, Any]  # likewise
    changed: dict[str, list[dict[str, str]]]  # the rows that were "repaired", and "broken"

    def remarks(self) -> Report:
        report: Report = []
        for kind, rows in self.changed.items():
            if rows:
                shown = rows[:: max(len(rows) // _EXAMPLES, 1)][:_EXAMPLES]
                cells = [[shortened(row["text"], 110), row["old"], row["new"]] for row in shown]
                right = "new" if kind == "repaired" else "old"
                report.append(f"Rows {kind}, where only the {right} model is right: {len(rows):,}.")
                report.append(Table(["for example", "old answer", "new answer"], cells))
        return report


def compare(
    new: Any, old: Any = None, data: Any = None, *, split: str | None = None, **options: Any
) -> Comparison:
    """Score two models on the same rows, and say whether `new` is the better one.

    A model is what `fit` returned, a run's folder, or a Hugging Face classifier's name or folder.
    Without `old`, a result is compared with its `naive` model.

    `data` is a table as for `fit`, or a dict of named tables. Without it, the rows are those of
    `task=`, or else the dev and test rows of the run `new`. `split` chooses one of several splits.
    The other keywords are as in `fit`: those that say how to read a table, and task, data_dir,
    max_eval, max_length, seed, device, batch_size and model_labels.
    """
    with interruptible():
        check_keywords(options, [*OPTIONS, "split", "data"])
        given = {name: value for name, value in options.items() if value is not None}
        if old is None:
            old = new.naive if isinstance(new, Result) else None
        if old is None:
            raise InputError("This model has no naive one beside it. Give compare(new, old, data).")

        settings, (model, rival) = load_models([new, old], given, own_rows=data is not None)
        if isinstance(new, Result) and new.splits and data is None and not given:
            splits = _chosen(new.splits, split)
        else:
            splits = rows_to_score(model, settings, data, split)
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
        raise InputError(
            f"{models[0].name} and {models[1].name} differ in their number of classes."
        )
    return options, models


def rows_to_score(model: Classifier, options: Options, data: Any, split: str | None) -> Splits:
    """The user's own `data`, or else the rows of a task or of the run, as it prepared them."""
    if data is not None:
        tables = {LONE_TABLE: data} if reader.is_table(data) else reader.named_tables(data)
        splits, _ = read_rows(options, _chosen(tables, split), model.reading)
        group = options.group or model.reading["flags"].get("group")
        for name, pairs in splits.items():
            splits[name] = with_groups(sample(pairs, options.max_eval, options.seed), group)
        return splits
    if not options.task and not options.train:
        raise InputError(f"Say what to score on: a table or a file, or a {flag('task', 'NAME')}.")

    only: list[str] = []  # so that a task's training rows need not be downloaded
    task = TASKS.get(options.task or "")
    if task:
        published = [*task.splits, *task.optional]
        only = [split] if split in published and not options.plant else published[1:]
    splits, _ = read_rows(options, None, model.reading, only)
    splits = prepare(splits, model.metrics.get("classes") or task_classes(options), options)
    was_held_out = options.train and not options.dev
    if was_held_out and splits["train"].sha256() != model.metrics["data"]["train"]["sha256"]:
        raise InputError(
            f"With this seed and {options.train} as it is now, the held-out rows are not the "
            "run's. Restore both, or score another file."
        )
    return _chosen(splits, split)


def _chosen(splits: dict[str, Any], split: str | None) -> dict[str, Any]:
    """The split that was asked for, or else all but the training rows."""
    if split is None:
        return {name: pairs for name, pairs in splits.items() if name != "train"} or splits
    if split not in splits:
        raise InputError(f"There is no split {split!r}. Expected one of {', '.join(splits)}.")
    return {split: splits[split]}


def logits_of(model: Classifier, splits: Splits, options: Options, given: dict[str, Any]) -> Logits:
    with on_device(next(model.module.parameters()).device):
        if not model.metrics or "model_labels" in given or "labels" in given:
            model.check_order(next(iter(splits.values())), "model_labels" in given)
        batch_size = 2 * options.batch_size  # without gradients, twice as much fits in memory
        return {name: model.logits(pairs, name, batch_size) for name, pairs in splits.items()}


def judge(
    model: Classifier, rival: Classifier, splits: Splits, new_logits: Logits, old_logits: Logits
) -> Comparison:
    """Both models' logits are in the order of their own classes."""
    order = [rival.classes.index(name) for name in model.classes]
    old_logits = {name: logits[:, order] for name, logits in old_logits.items()}
    old = f"{rival.name} (old)" if rival.name == model.name else rival.name
    models = with_control(model.name, new_logits, old, old_logits)
    scores, said = scores_and_answers(models, model.classes, splits)

    seen = {}
    changed: dict[str, list[dict[str, str]]] = {"repaired": [], "broken": []}
    for name, pairs in splits.items():
        seen[name] = [any(by) for by in zip(model.seen(pairs), rival.seen(pairs), strict=True)]
        answers = zip(pairs.rows(), said[old][name], said[model.name][name], strict=True)
        for (text_a, text_b, label), before, after in answers:
            if (before == label) != (after == label):
                text = f"{text_a} / {text_b}" if text_b else text_a
                row = {"split": name, "text": text, "old": before, "new": after}
                changed["repaired" if after == label else "broken"].append(row)
    return Comparison(scores, verdict(said, splits, seen, _checks(model, rival)), changed)


def _checks(model: Classifier, rival: Classifier) -> dict[str, Any]:
    """What a run measured of the shortcuts that it removed, if `rival` is its "before"."""
    is_its_naive = Path(rival.name).name == "naive" and rival.metrics == model.metrics
    repaired = model.metrics.get("config", {}).get("repair")
    is_its_start = repaired and Path(model_of(repaired)) == Path(model_of(rival.name))
    is_the_new_one = Path(model.name).name != "naive"
    return model.metrics if is_the_new_one and (is_its_naive or is_its_start) else {}
