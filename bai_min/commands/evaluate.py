"""The command line of `python -m bai_min.evaluate`."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ..data import InputError, Pairs, Tokens
from ..evaluate import answers, score
from ..output.messages import note
from ..output.tables import score_table
from ..reader import read_pairs
from ..reader.predictions import read_predictions, write_predictions
from ..reader.tasks import TASKS, match_label
from ..run.devices import on_device, pick_device
from ..run.encoders import load_classifier
from ..run.folder import stored_options
from ..run.options import Options, Parser
from ..run.passes import one_pass
from ..run.results import check_paired, read_metrics
from ..run.splits import class_names, load_splits, prepare, sample
from ..shortcuts.toy import CLASSES


def main(argv: Sequence[str] | None = None) -> None:
    shared = "task text_a text_b label labels data_dir max_eval max_length seed device batch_size"
    parser = Parser("python -m bai_min.evaluate", "Score a model or its predictions.", shared)
    add = parser.add_argument
    add("scored", nargs="?", metavar="RUN_OR_MODEL", help="a run folder, or a sequence classifier")
    add("--split", help="only this split of the task")
    add("--file", help="your own file, in place of a task")
    add("--model-labels", nargs="+", help="the model's classes in order, if it does not name them")
    add("--predictions", help="score this file, headed pairID,gold_label, in place of a model")
    add("--save-predictions", help="write such a file")
    add("--json", action="store_true", help="print the scores as JSON")
    args = parser.parse_args(argv)
    given = {name: value for name, value in vars(args).items() if name in shared.split()}
    if bool(args.scored) == bool(args.predictions):
        parser.error("give a run or a model, or else --predictions")
    if args.file and args.split:
        parser.error("give --file or --split, not both")

    is_run = args.scored and Path(args.scored, "run.json").exists()
    metrics = read_metrics(Path(args.scored)) if is_run else {}
    model_name = str(Path(args.scored, "model")) if is_run else args.scored
    o = _evaluation_options(metrics, given, bool(args.file))
    task = TASKS.get(o.task or "")
    classes = list(task.labels if task else CLASSES if o.task else [])
    if args.scored:
        model, tokenizer, names = load_classifier(model_name, pick_device(o.device))
        classes = _model_classes(model_name, names, args.model_labels, classes)
    if args.file:
        columns: dict[str, Any] = dict(text_a=o.text_a, text_b=o.text_b, label=o.label)
        pairs = read_pairs(args.file, task, labels=o.labels, known=classes, **columns)
        splits = {"file": pairs if args.predictions else sample(pairs, o.max_eval, o.seed)}
    else:
        whole = replace(o, max_eval=None) if args.predictions else o
        splits = _task_splits(whole, args.split, metrics)
    if (args.predictions or args.save_predictions) and len(splits) > 1:
        parser.error(f"predictions are for one split: choose --split {' or '.join(splits)}")
    if args.save_predictions:
        _check_overwrite(Path(args.save_predictions))

    scores = {}
    for name, pairs in splits.items():
        if args.predictions:
            pairs, logits, classes = _predicted(args.predictions, pairs, classes, o)
        else:
            if metrics:
                check_paired(metrics, pairs)
            logits = _logits(model, Tokens(pairs, tokenizer, o.max_length), name, o)
        scores[name] = score(logits, classes, pairs)
        if args.save_predictions:
            write_predictions(args.save_predictions, pairs, answers(logits, classes, pairs.labels))
    print(json.dumps(scores, indent=1) if args.json else score_table({"model": scores}))


def _evaluation_options(metrics: dict[str, Any], given: dict[str, Any], file: bool) -> Options:
    """The options that choose the data. A run brings its own, its columns' names among them."""
    o = Options(train=None if "task" in given else "<none>", **given)
    if metrics:
        own = stored_options(metrics["config"])
        if given.get("task", own.task) == own.task:
            o = replace(replace(own, device="auto"), **given)
    if o.train in ("<none>", "<lists>") and not file:
        raise InputError("Say what to score on, with --task or --file.")
    return o


def _model_classes(
    model: str, names: list[str], stated: list[str] | None, wanted: list[str]
) -> list[str]:
    """The model's classes in its own order, and in the task's spelling if there is a task."""
    if stated and len(set(stated)) != len(names):
        raise InputError(f"{model} has {len(names)} classes. Give that many --model-labels.")
    names = stated or names
    if not any(re.fullmatch(r"LABEL_\d+", name) for name in names):
        merged = [f"non-{name}" for name in wanted] if len(names) == 2 < len(wanted) else []
        matched = [match_label(n, wanted) or match_label(n, merged) or "" for n in names]
        if not wanted or (all(matched) and len(set(matched)) == len(names)):
            return matched if wanted else names
    raise InputError(
        f"{model} calls its classes {', '.join(names)}. Name them in the model's order with "
        "--model-labels" + (f", from {', '.join(wanted)}." if wanted else ".")
    )


def _task_splits(o: Options, split: str | None, metrics: dict[str, Any]) -> dict[str, Pairs]:
    only: list[str] = []
    if (task := TASKS.get(o.task or "")) and not o.ood:  # spare the training set's download
        published = (*task.splits, *task.optional)
        only = [split] if split in published and not o.plant else list(published[1:])  # type: ignore[list-item]
    splits = load_splits(o, only if split != "train" else [])
    splits = prepare(splits, class_names(o, splits.get("train", Pairs([], None, []))), o)
    if o.train and not o.dev and splits["train"].sha256() != metrics["data"]["train"]["sha256"]:
        raise InputError(
            f"With this --seed and {o.train} as it is now, the held-out rows are not the run's. "
            "Restore both, or score another --file."
        )
    if split and split not in splits:
        raise InputError(f"There is no split {split!r}. Expected one of {', '.join(splits)}.")
    return {k: v for k, v in splits.items() if k == split or (not split and k != "train")}


def _logits(model: torch.nn.Module, tokens: Tokens, split: str, o: Options) -> torch.Tensor:
    if tokens.truncated:
        note(
            f"{split}: {tokens.truncated:,} rows truncated to {o.max_length} tokens (--max-length)"
        )
    with on_device(pick_device(o.device)):
        return one_pass(model, tokens, 2 * o.batch_size, split)


def _predicted(
    path: str, pairs: Pairs, classes: list[str], o: Options
) -> tuple[Pairs, torch.Tensor, list[str]]:
    """The rows that a predictions file covers, and its answers as one-hot logits."""
    pairs, names = read_predictions(path, pairs)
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


def _check_overwrite(path: Path) -> None:
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            if file.readline(100).strip() != b"pairID,gold_label":
                raise InputError(f"{path} holds something else. Choose another --save-predictions.")
