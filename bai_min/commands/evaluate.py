"""The command line of `python -m bai_min.evaluate`.

It does one of three jobs: score a model, compare it with another, or score a file of predictions.
"""

import json
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor

from ..data import InputError, Pairs
from ..evaluate import score
from ..output.messages import note, warn
from ..output.tables import percent, printable, score_table
from ..reader.predictions import read_predictions, write_predictions
from ..reader.tasks import TASKS, match_label
from ..run.classifier import Classifier
from ..run.options import Options, Parser
from ..run.results import said
from ..run.splits import sample, task_classes
from ._compare import (
    _given_splits,
    _judge,
    _load,
    _load_both,
    _score,
    _Settings,
    _task_splits,
)
from ._saving import _check_names, _check_replaceable, _rows_header, _write_rows
from .train import main as train_command  # noqa: F401  # the first release had it here

_Value = TypeVar("_Value")

_HANS_LABELS = ["entailment", "non-entailment"]

_DESCRIPTION = """\
Score a trained text classifier, or say whether it is better than another.
MODEL is the folder of a run, or a Hugging Face classifier's name or folder.
A run is scored on its own dev and test rows, unless you name others.

examples:
  Score a public model on the dev and test sets of a built-in task:
    python -m bai_min.evaluate cross-encoder/nli-MiniLM2-L6-H768 --task mnli

  Is the new run better than the old one, on a file of your own?
    python -m bai_min.evaluate runs/new --against runs/old --file test.csv

  Label new texts, with each class's probability:
    python -m bai_min.evaluate runs/new --file new.csv --save-rows answers.csv"""


def _parser() -> Parser:
    shared = "FILES data_dir max_eval max_length device"
    parser = Parser("python -m bai_min.evaluate", _DESCRIPTION, shared)
    parser.usage = "%(prog)s MODEL [--against MODEL] [--file FILE | --task TASK] [options]"
    add = parser.add_argument
    add("scored", nargs="?", metavar="MODEL", help="the model to score")
    add("--file", help="score the rows of this file of your own")
    add("--task", choices=["toy", *TASKS], help="score the dev and test sets of a built-in task")
    add("--split", help="score only this split of the task or the run, such as dev")
    add("--against", metavar="MODEL", help="compare with this model, and advise which to use")
    add(
        "--predictions",
        metavar="FILE",
        help="in place of a model, score the answers in this file: a row's id, then its class",
    )
    add("--save-predictions", metavar="FILE", help="write the model's answers as such a file")
    add(
        "--save-rows",
        metavar="FILE",
        help="write each row with the model's answer and probabilities, as CSV",
    )
    add("--json", action="store_true", help="print the figures as JSON, in place of tables")
    add(
        "--model-labels",
        nargs="+",
        metavar="CLASS",
        help="the model's classes in the order of its outputs, if it does not name them",
    )
    add(
        "--batch-size",
        type=int,
        metavar="N",
        help="as in training; scoring needs less memory, so it takes twice this (default: 32)",
    )
    add("--seed", type=int, help="seeds the sample of --max-eval (default: the run's, or 0)")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    args = _parse(argv)
    given = {
        name: value
        for name, value in vars(args).items()
        if name in Options.__dataclass_fields__ and value is not None
    }
    settings = _Settings.of(args.scored, given, own_data=bool(args.file))
    if not settings.has_rows:
        raise InputError("Say what to score on, with --task or --file.")
    if args.save_predictions or args.save_rows:  # a run's own --max-eval would leave rows out
        settings.options = replace(settings.options, max_eval=given.get("max_eval"))

    if args.predictions:
        _evaluate_predictions(args, settings)
    else:
        _evaluate_model(args, settings)


evaluate_command = main  # its name in the first release


def _parse(argv: Sequence[str] | None) -> Namespace:
    parser = _parser()
    args = parser.parse_args(argv)
    if bool(args.scored) == bool(args.predictions):
        parser.error("give a run or a model, or else --predictions")
    if args.file and args.split:
        parser.error("give --file or --split, not both")
    if args.predictions and (args.against or args.save_rows):
        parser.error("--against and --save-rows need a model, not --predictions")
    return args


def _evaluate_model(args: Namespace, settings: _Settings) -> None:
    rival = None
    if args.against:
        model, rival = _load_both(args.scored, args.against, settings)
    else:
        model = _load(args.scored, list(task_classes(settings.options)), settings, one_of_two=False)
    classes = model.classes
    group = settings.options.group

    _check_output_names(args, [model, rival] if rival else [model])
    splits = _splits(args, settings, model)
    if args.save_rows:
        header = _rows_header(_only(splits), classes, group)
        _check_replaceable(Path(args.save_rows).expanduser(), header, answer_column="prediction")

    logits = _score(model, splits, settings)
    if args.save_rows:
        _write_rows(Path(args.save_rows).expanduser(), _only(splits), _only(logits), classes, group)
    if args.save_predictions:
        _save_predictions(args.save_predictions, _only(splits), _only(logits), classes)
    if args.save_rows:  # only then may rows lack a label
        splits, logits = _labelled(splits, logits)
        if not splits:
            return

    if rival:
        comparison = _judge(model, rival, splits, logits, settings)
        print(json.dumps(vars(comparison), indent=1) if args.json else comparison.table())
    else:
        for name, pairs in splits.items():
            _warn_of_training_rows(model, name, pairs, logits[name])
        _print_scores(splits, logits, classes, args.json)


def _evaluate_predictions(args: Namespace, settings: _Settings) -> None:
    options = settings.options
    _check_output_names(args, [])
    # Predictions are matched to all the rows first, and --max-eval takes its sample afterwards.
    all_rows = replace(settings, options=replace(options, max_eval=None))
    splits = _splits(args, all_rows, None)
    (name,) = splits
    pairs, logits, classes = _predicted(args.predictions, splits[name], options)
    if args.save_predictions:
        _save_predictions(args.save_predictions, pairs, logits, classes)
    _print_scores({name: pairs}, {name: logits}, classes, args.json)


def _splits(args: Namespace, settings: _Settings, model: Classifier | None) -> dict[str, Pairs]:
    classes = model.classes if model else list(task_classes(settings.options))
    if args.file:
        return _given_splits(args.file, settings, classes, unlabelled=bool(args.save_rows))
    splits = _task_splits(settings.options, args.split, model.metrics if model else {}, classes)
    if len(splits) > 1 and (args.predictions or args.save_predictions or args.save_rows):
        _parser().error(f"predictions are for one split: choose --split {' or '.join(splits)}")
    return splits


def _only(by_split: dict[str, _Value]) -> _Value:
    """What is given for the one split that there is."""
    (value,) = by_split.values()
    return value


def _labelled(
    splits: dict[str, Pairs], logits: dict[str, Tensor]
) -> tuple[dict[str, Pairs], dict[str, Tensor]]:
    """The one split and its logits, less the rows that have no label. Empty if none is left."""
    (name,) = splits
    rows = [row for row, label in enumerate(splits[name].labels) if label]
    if len(rows) < len(splits[name]):
        note(f"{len(splits[name]) - len(rows):,} rows have no label, and are not scored.")
    if not rows:
        return {}, {}
    return {name: splits[name].take(rows)}, {name: logits[name][rows]}


def _predicted(path: str, pairs: Pairs, options: Options) -> tuple[Pairs, Tensor, list[str]]:
    """The rows that a predictions file covers, its answers as one-hot logits, and the classes."""
    pairs, answers = read_predictions(path, pairs, TASKS.get(options.task or ""), options)
    classes = [*pairs.labels, *task_classes(options)]
    # The test set HANS has two classes, entailment and non-entailment. It also accepts the answers
    # of a three-class model, whose neutral and contradiction both count as non-entailment.
    if "non-entailment" in classes:
        classes += TASKS["mnli"].labels
    classes = list(dict.fromkeys(classes))
    classes += [name for name in options.labels if not match_label(name, classes)]

    class_of = {}
    for answer in sorted(set(answers)):
        matched = match_label(answer, classes)
        if not matched:
            raise InputError(
                f"{path}: unknown label {answer!r}. Expected {', '.join(classes)}. If it is a "
                "class that no row has, list all the classes with --labels."
            )
        class_of[answer] = matched
    if "non-entailment" in pairs.labels:
        classes = _HANS_LABELS
        class_of = {k: v if v in classes else "non-entailment" for k, v in class_of.items()}

    # Store the answers in `pairs`, so that sampling keeps them with their rows.
    pairs = replace(pairs, extra=pairs.extra | {"answer": [class_of[x] for x in answers]})
    pairs = sample(pairs, options.max_eval, options.seed)
    predictions = torch.tensor([classes.index(name) for name in pairs.extra["answer"]])
    return pairs, torch.eye(len(classes))[predictions], classes


def _check_output_names(args: Namespace, models: list[Classifier]) -> None:
    """Refuse to overwrite an input: a file on the command line, or one that a run was made from."""
    inputs = [args.file, args.predictions]
    for model in models:
        config = model.metrics.get("config", {})
        inputs += [config.get("train"), config.get("dev"), *config.get("ood", ())]
    _check_names(
        {"--save-rows": args.save_rows, "--save-predictions": args.save_predictions}, inputs
    )
    if args.save_predictions:
        path = Path(args.save_predictions).expanduser()
        _check_replaceable(path, ["pairID", "gold_label"], answer_column="gold_label")


def _save_predictions(path: str, pairs: Pairs, logits: Tensor, classes: list[str]) -> None:
    write_predictions(Path(path).expanduser(), pairs, said(logits, classes, pairs))


def _warn_of_training_rows(model: Classifier, split: str, pairs: Pairs, logits: Tensor) -> None:
    unseen = [row for row, seen in enumerate(model._seen(pairs)) if not seen]
    if len(unseen) == len(pairs):
        return
    message = (
        f"{model.name} was trained on {len(pairs) - len(unseen):,} of the {len(pairs):,} rows of "
        f"{pairs.source or split}. They flatter its score, and count as no gain."
    )
    if unseen:
        accuracy = score(logits[unseen], model.classes, pairs.take(unseen))["accuracy"]
        message += f" On the other {len(unseen):,} it scores {percent(accuracy)}."
    warn(printable(message))


def _print_scores(
    splits: dict[str, Pairs], logits: dict[str, Tensor], classes: list[str], as_json: bool
) -> None:
    scores = {name: score(logits[name], classes, pairs) for name, pairs in splits.items()}
    print(json.dumps(scores, indent=1) if as_json else score_table({"model": scores}))
