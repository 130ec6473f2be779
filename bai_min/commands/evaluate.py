"""The command line of `python -m bai_min.evaluate`."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..data import InputError, Pairs
from ..evaluate import score
from ..output.messages import note
from ..output.tables import score_table
from ..reader import read_files
from ..reader.predictions import read_predictions, write_csv, write_predictions
from ..reader.tasks import TASKS, match_label
from ..run.classifier import NO_DATA, Classifier, options_for
from ..run.options import Options, Parser
from ..run.results import each, said, with_controls
from ..run.splits import load_splits, prepare, sample, task_classes, with_groups
from ..run.verdict import as_text, verdict
from ..shortcuts.toy import CLASSES
from .train import main as train_command  # noqa: F401  # the first release had it here


def _parser() -> Parser:
    shared = "FILES task data_dir max_eval max_length seed device batch_size model_labels"
    parser = Parser("python -m bai_min.evaluate", "Score a model or its predictions.", shared)
    add = parser.add_argument
    add("scored", nargs="?", metavar="RUN_OR_MODEL", help="a run folder, or a sequence classifier")
    add("--split", help="only this split of the task")
    add("--file", help="your own file, in place of a task")
    add("--against", metavar="RUN_OR_MODEL", help="compare with this one, and give a verdict")
    add("--predictions", help="score this file, headed pairID,gold_label, in place of a model")
    add("--save-predictions", metavar="FILE", help="write such a file")
    add("--save-rows", metavar="FILE", help="write each row with its answer and probabilities")
    add("--json", action="store_true", help="print the scores as JSON")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    args = (parser := _parser()).parse_args(argv)
    given = {k: v for k, v in vars(args).items() if k in Options.__dataclass_fields__}
    saving = args.save_predictions or args.save_rows
    if bool(args.scored) == bool(args.predictions):
        parser.error("give a run or a model, or else --predictions")
    if args.file and args.split:
        parser.error("give --file or --split, not both")
    if args.predictions and (args.against or args.save_rows):
        parser.error("--against and --save-rows need a model, not --predictions")
    o = options_for(args.scored, given)
    if o.train == NO_DATA and not args.file:
        raise InputError("Say what to score on, with --task or --file.")
    if saving or args.file:  # a run's own --max-eval would leave rows out unasked
        o = replace(o, max_eval=given.get("max_eval"))
    if args.file:  # these chose rows of the run's own files
        o = replace(o, keep_split=given.get("keep_split", ()), sheet=given.get("sheet"))
    _check_overwrite(args.save_predictions, "pairID,gold_label")
    _check_overwrite(args.save_rows, "(id,)?text_a,(text_b,)?(label,)?prediction,p_.*")

    def classifier(name: str) -> Classifier:
        stated, length = given.get("model_labels", ()), given.get("max_length")
        return Classifier(name, classes, stated, o.device, length, bool(args.against))

    classes, metrics = list(task_classes(o)), {}
    if args.scored:
        model = classifier(args.scored)
        classes, metrics = model.classes, model.metrics
    rival = classifier(args.against) if args.against else None
    if rival and sorted(rival.classes) != sorted(classes):
        raise InputError(f"{args.against} and {args.scored} differ in their number of classes.")

    whole = replace(o, max_eval=None) if args.predictions else o  # it is sampled once matched
    if args.file:
        how = dict(unlabelled=bool(args.save_rows), strict=not metrics)
        (pairs,) = read_files([args.file], o, TASKS.get(o.task or ""), classes, **how)
        pairs = sample(pairs, whole.max_eval, o.seed)
        splits = {"file": with_groups(pairs, o.group, args.file) if o.group else pairs}
    else:
        splits = _task_splits(whole, args.split, metrics, classes)
    if (args.predictions or saving) and len(splits) > 1:
        parser.error(f"predictions are for one split: choose --split {' or '.join(splits)}")

    logits: dict[str, Tensor] = {}
    for name, pairs in splits.items():
        if args.predictions:
            pairs, logits[name], classes = _predicted(args.predictions, pairs, classes, o)
        else:
            logits[name] = model.logits(pairs, name, 2 * o.batch_size)
        if args.save_rows:
            _write_rows(args.save_rows, pairs, logits[name], classes)
        if "" in pairs.labels:
            labelled = [i for i, label in enumerate(pairs.labels) if label]
            note(f"{len(pairs) - len(labelled):,} rows have no label, and are not scored.")
            if not labelled:
                return
            pairs, logits[name] = pairs.take(labelled), logits[name][labelled]
        if args.save_predictions:
            write_predictions(args.save_predictions, pairs, said(logits[name], classes, pairs))
        splits[name] = pairs

    if not rival:
        scores = each(score, {"model": logits}, classes, splits)
        print(json.dumps(scores["model"], indent=1) if args.json else score_table(scores))
        return
    if o.train and not o.dev and "dev" in splits:
        rival.check_unseen(splits["dev"])
    same = args.against == args.scored  # two rows need two names
    order = [rival.classes.index(name) for name in classes]
    theirs = {k: rival.logits(v, k, 2 * o.batch_size)[:, order] for k, v in splits.items()}
    models = with_controls(args.scored, logits, theirs, old := args.against + " " * same)
    scores = each(score, models, classes, splits)
    judged = verdict(each(said, models, classes, splits), splits, old)
    as_json = json.dumps({"scores": scores, "verdict": judged}, indent=1)
    print(as_json if args.json else f"{score_table(scores)}\n\n{as_text(judged)}")


evaluate_command = main  # its name in the first release


def _task_splits(
    o: Options, split: str | None, metrics: dict[str, Any], classes: list[str]
) -> dict[str, Pairs]:
    only: list[str] = []
    if (task := TASKS.get(o.task or "")) and not o.ood:  # spare the training set's download
        published = (*task.splits, *task.optional)
        only = [split] if split in published and not o.plant else list(published[1:])  # type: ignore[list-item]
    splits = load_splits(o, only if split != "train" else [], classes)
    splits = prepare(splits, metrics.get("classes") or task_classes(o), o)
    if o.train and not o.dev and splits["train"].sha256() != metrics["data"]["train"]["sha256"]:
        raise InputError(
            f"With this --seed and {o.train} as it is now, the held-out rows are not the run's. "
            "Restore both, or score another --file."
        )
    if split and split not in splits:
        raise InputError(f"There is no split {split!r}. Expected one of {', '.join(splits)}.")
    return {k: v for k, v in splits.items() if k == split or (not split and k != "train")}


def _predicted(
    path: str, pairs: Pairs, classes: list[str], o: Options
) -> tuple[Pairs, Tensor, list[str]]:
    """The rows that a predictions file covers, and its answers as one-hot logits."""
    pairs, names = read_predictions(path, pairs, TASKS.get(o.task or ""), o)
    known = list(dict.fromkeys([*pairs.labels, *classes]))
    if "non-entailment" in known:
        known = list(dict.fromkeys([*known, *TASKS["mnli"].labels]))
    matched = {name: match_label(name, known) or "" for name in set(names)}
    if unknown := [name for name in matched if not matched[name]]:
        raise InputError(f"{path}: unknown label {min(unknown)!r}. Expected {', '.join(known)}.")
    if "non-entailment" in pairs.labels:  # as the official scorer counts them
        known = list(CLASSES)
        matched = {k: v if v in known else "non-entailment" for k, v in matched.items()}
    pairs = replace(pairs, extra=pairs.extra | {"answer": [matched[name] for name in names]})
    pairs = sample(pairs, o.max_eval, o.seed)
    index = torch.tensor([known.index(name) for name in pairs.extra["answer"]])
    return pairs, torch.eye(len(known))[index], known


def _write_rows(path: str, pairs: Pairs, logits: Tensor, classes: list[str]) -> None:
    columns: dict[str, Any] = {"id": pairs.extra.get("id"), "text_a": pairs.text_a}
    columns |= {"text_b": pairs.text_b, "label": any(pairs.labels) and pairs.labels}
    columns["prediction"] = [classes[k] for k in logits.argmax(1).tolist()]
    p = logits.softmax(1).double().round(decimals=6)
    columns |= {f"p_{name}": p[:, k].tolist() for k, name in enumerate(classes)}
    columns = {name: column for name, column in columns.items() if column}
    write_csv(path, list(columns), zip(*columns.values(), strict=True))
    note(f"Wrote {len(pairs):,} rows to {path}.")


def _check_overwrite(path: str | None, ours: str) -> None:
    """Only a file that this option wrote before, by its header, may be replaced."""
    if path and Path(path).exists() and Path(path).stat().st_size:
        with Path(path).open("rb") as file:
            header = file.readline(1000).replace(b'"', b"").strip()
        if not re.fullmatch(ours.encode(), header):
            raise InputError(f"{path} holds something else. Choose another file to save to.")
