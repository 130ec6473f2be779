"""`compare`, and the steps that it shares with the command `evaluate`."""

import os
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from ..data import InputError, Pairs
from ..evaluate import score
from ..output.messages import note
from ..output.tables import score_table
from ..reader import read_files
from ..reader._memory import _is_table, _read_splits
from ..reader.options import FileOptions
from ..reader.tasks import TASKS, match_label
from ..run._calls import _check_keywords, _keeping_random_state
from ..run._copies import _run_folder
from ..run._display import _page, _short_repr
from ..run._setup import _check_setup
from ..run.classifier import NO_DATA, Classifier, _options_over, options_for
from ..run.options import Options, _keywords
from ..run.results import Result, _classifier_of, each, said, with_controls
from ..run.splits import load_splits, prepare, sample, task_classes, with_groups
from ..run.verdict import _verdict, as_text

_Model = str | Path | Result

_FILE_OPTIONS = [spec.name for spec in fields(FileOptions)]
_OTHER_OPTIONS = "task data_dir max_eval max_length seed device batch_size model_labels".split()


@dataclass(repr=False)
class _Comparison:
    """What `compare` returns. A notebook shows its advice, tables and picture."""

    scores: dict[str, dict[str, Any]]  # {model: {split: scores}}, as in metrics.json
    verdict: dict[str, Any]  # {"text", "warnings", "changes"}, likewise

    def table(self) -> str:
        """The scores and then the verdict, as `evaluate --against` prints them."""
        return f"{score_table(self.scores)}\n\n{as_text(self.verdict)}"

    def __repr__(self) -> str:
        old, *_, new = self.scores
        return _short_repr(f"Comparison of {new} with {old}", self.scores, self.verdict)

    def _repr_html_(self) -> str:
        return _page(self.scores, self.verdict)


def compare(
    new: _Model, old: _Model, data: Any = None, *, split: str | None = None, **options: Any
) -> _Comparison:
    """Score two models on the same rows, and say whether `new` is the better one.

    A model is what `fit` returned, a run's folder, or a Hugging Face classifier's name or folder.

    `data` is a table (a DataFrame, a Dataset, a list of dicts, a dict of columns, Pairs or a
    path), or a dict of named tables. Without it, the rows are those of `task=`, or else the dev
    and test rows of the run `new`. `split` chooses one of several splits.

    The other keywords are as in `fit`: text_a, text_b, label, labels, group, header, encoding,
    sheet and keep_split to read the data, and task, data_dir, max_eval, max_length, seed, device,
    batch_size and model_labels.

    The result has `verdict`, `scores` and `table()`.
    """
    with _keywords(), _keeping_random_state():
        _check_keywords(options, [*_FILE_OPTIONS, *_OTHER_OPTIONS, "split"])
        given = {name: value for name, value in options.items() if value is not None}
        settings = _Settings.of(new, given, own_data=data is not None)
        if not settings.has_rows:
            raise InputError("Say what to compare on: give a table as data=, or a task=.")

        model, rival = _load_both(new, old, settings)
        if data is None:
            splits = _task_splits(settings.options, split, model.metrics, model.classes)
        else:
            splits = _chosen(_given_splits(data, settings, model.classes), split)
        logits = _score(model, splits, settings)
        return _judge(model, rival, splits, logits, settings)


@dataclass
class _Settings:
    """What to score on, and how."""

    options: Options  # the user's, laid over those of the run that is scored
    given: dict[str, Any]  # the user's alone
    own_data: bool  # whether the user gave rows, in place of a task's or the run's

    @classmethod
    def of(cls, model: _Model | None, given: dict[str, Any], own_data: bool) -> "_Settings":
        if isinstance(model, Result):
            options = _options_over(model.options, given)
        else:
            name = os.fspath(model) if isinstance(model, str | os.PathLike) else None
            options = options_for(name, given)
        if own_data:  # a run's values of these chose among the rows of its own files
            options = replace(
                options,
                max_eval=given.get("max_eval"),
                keep_split=given.get("keep_split", ()),
                sheet=given.get("sheet"),
            )
        checked = {name: getattr(options, name) for name in given}
        return cls(options, checked, own_data)

    @property
    def has_rows(self) -> bool:
        """Whether there is anything to score. Without a task or a run's files, train is NO_DATA."""
        return self.own_data or self.options.train != NO_DATA


# The models


def _load(model: _Model, wanted: list[str], settings: _Settings, one_of_two: bool) -> Classifier:
    """Of two models, only one whose own names for its classes will not do takes --model-labels."""
    return _classifier_of(
        model,
        wanted,
        stated=settings.given.get("model_labels", ()),
        device=settings.options.device,
        max_length=settings.given.get("max_length"),
        stated_if_needed=one_of_two,
    )


def _load_both(new: _Model, old: _Model, settings: _Settings) -> tuple[Classifier, Classifier]:
    model = _load(new, list(task_classes(settings.options)), settings, one_of_two=True)
    rival = _load(old, model.classes, settings, one_of_two=True)
    if sorted(rival.classes) != sorted(model.classes):
        raise InputError(f"{rival.name} and {model.name} differ in their number of classes.")
    return model, rival


# The rows


def _task_splits(
    options: Options, split: str | None, metrics: dict[str, Any], classes: list[str]
) -> dict[str, Pairs]:
    """The rows of a task or of a run's own files, prepared as the run prepared them."""
    splits = load_splits(options, _splits_to_load(options, split), classes)
    splits = prepare(splits, metrics.get("classes") or task_classes(options), options)
    held_out = options.train and not options.dev
    if held_out and splits["train"].sha256() != metrics["data"]["train"]["sha256"]:
        raise InputError(
            f"With this --seed and {options.train} as it is now, the held-out rows are not the "
            "run's. Restore both, or score another --file."
        )
    return _chosen(splits, split)


def _splits_to_load(options: Options, split: str | None) -> list[str]:
    """Those that spare a task's training set from being downloaded. [] stands for all."""
    task = TASKS.get(options.task or "")
    if not task or options.ood or split == "train":
        return []
    published = [*task.splits, *task.optional]
    if split in published and not options.plant:
        return [split]
    return published[1:]


def _chosen(splits: dict[str, Pairs], split: str | None) -> dict[str, Pairs]:
    """The split that was asked for, or else all but the training rows."""
    if split is None:
        return {name: pairs for name, pairs in splits.items() if name != "train"} or splits
    if split not in splits:
        raise InputError(f"There is no split {split!r}. Expected one of {', '.join(splits)}.")
    return {split: splits[split]}


def _given_splits(
    data: Any, settings: _Settings, classes: list[str], unlabelled: bool = False
) -> dict[str, Pairs]:
    """The user's own rows. A lone table or file becomes the split "file".

    With `unlabelled`, a file's rows without a label are kept.
    """
    options = settings.options
    task = TASKS.get(options.task or "")
    strict = _is_strict(settings)
    kept_class = _kept_class(settings, classes)
    known = [*classes, f"non-{kept_class}"] if kept_class else classes
    if isinstance(data, str | os.PathLike):
        (pairs,) = read_files([os.fspath(data)], options, task, known, unlabelled, strict)
        splits = {"file": pairs}
    else:
        splits = _read_splits(data, options, known, task=task, strict=strict)
        if _is_table(data):
            splits = {"file": splits["train"]}

    for name, pairs in splits.items():
        if kept_class:
            pairs = _with_merged_labels(pairs, kept_class)
        pairs = sample(pairs, options.max_eval, options.seed)
        if options.group:
            pairs = with_groups(pairs, options.group, pairs.source or name)
        splits[name] = pairs
    return splits


def _is_strict(settings: _Settings) -> bool:
    """Whether an option that fits no column is a mistake. A run's own need not fit other data."""
    inherited = [name for name in _FILE_OPTIONS if name not in settings.given]
    return not any(getattr(settings.options, name) for name in inherited)


def _kept_class(settings: _Settings, classes: list[str]) -> str | None:
    """X, if --labels X non-X says that the rows tell only that class from all the others."""
    labels = settings.given.get("labels", ())
    if len(labels) != 2 or len(classes) <= 2:
        return None
    for name in classes:
        if match_label(name, labels) and match_label(f"non-{name}", labels):
            return name
    return None


def _with_merged_labels(pairs: Pairs, kept_class: str) -> Pairs:
    merged = f"non-{kept_class}"
    others = sorted(set(pairs.labels) - {kept_class, merged, ""})
    if others:
        note(f"{pairs.source}: --labels makes {', '.join(map(repr, others))} count as {merged!r}")
    return replace(pairs, labels=[merged if x in others else x for x in pairs.labels])


# The scores


def _score(model: Classifier, splits: dict[str, Pairs], settings: _Settings) -> dict[str, Tensor]:
    """{split: the model's logits}, with warnings if the set-up seems to be wrong."""
    first_name, first_split = next(iter(splits.items()))
    # A run's own rows were set up by the run. A task's test sets are made to mislead a model.
    as_trained = model.metrics and not settings.own_data and "model_labels" not in settings.given
    if not as_trained and (settings.own_data or first_name.startswith(("train", "dev"))):
        _check_setup(model, first_split, may_merge=settings.own_data)

    # --batch-size is what fits in memory in training. Without gradients, twice as much fits.
    batch_size = 2 * settings.options.batch_size
    return {name: model.logits(pairs, name, batch_size) for name, pairs in splits.items()}


def _judge(
    model: Classifier,
    rival: Classifier,
    splits: dict[str, Pairs],
    logits: dict[str, Tensor],
    settings: _Settings,
) -> _Comparison:
    """Score the rival too, and judge the model, whose `logits` these are, against it."""
    classes = model.classes
    order = [rival.classes.index(name) for name in classes]
    rival_logits = {
        name: values[:, order] for name, values in _score(rival, splits, settings).items()
    }

    seen = {}
    for name, pairs in splits.items():
        by_each = zip(model._seen(pairs), rival._seen(pairs), strict=True)
        seen[name] = [by_model or by_rival for by_model, by_rival in by_each]

    old = f"{rival.name} (old)" if rival.name == model.name else rival.name
    models = with_controls(model.name, logits, rival_logits, old)
    predictions = each(said, models, classes, splits)
    verdict = _verdict(predictions, splits, old, seen, _removals(model, rival))
    return _Comparison(each(score, models, classes, splits), verdict)


def _removals(model: Classifier, rival: Classifier) -> dict[str, Any]:
    """A run's checks of what it removed, if `rival` is the model that they call "before"."""
    config = model.metrics.get("config", {})
    folder = _run_folder(model.name)
    if folder and Path(model.name) == folder / "naive":
        return {}
    before = [config["repair"], config["model"]] if config.get("repair") else []
    if folder:
        before.append(folder / "naive")
    if Path(rival.name).resolve() not in [Path(name).resolve() for name in before]:
        return {}
    return {key: model.metrics.get(key, {}) for key in ("removed", "ranking")}
