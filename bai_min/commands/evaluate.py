"""The command line of `python -m bai_min.evaluate`.

It does one of three jobs: score a model, compare it with another, or score a file of predictions.
"""

import json
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import reader
from ..data import InputError
from ..evaluate import answers, score
from ..output.files import as_csv, write_new
from ..output.messages import flag
from ..output.tables import LONE_TABLE, as_text, score_tables
from ..reader.download import task_files
from ..reader.predictions import predictions_csv, read_predictions
from ..reader.tasks import TASKS
from ..run.classifier import Classifier
from ..run.options import Options
from ..run.parser import Parser
from ..run.results import Logits
from ..run.splits import Splits, load_splits, options_to_score, with_groups
from . import compare
from .compare import OPTIONS, logits_of, rows_to_score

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


def _parse(argv: Sequence[str] | None) -> Namespace:
    more = [name for name in OPTIONS if name != "max_length"]
    parser = Parser("evaluate", _DESCRIPTION, "task", " ".join(more))
    parser.add_option("max_length", "cut each row to this many tokens (default: the model's limit)")
    parser.usage = "%(prog)s MODEL [--against MODEL] [--file FILE | --task TASK] [options]"
    add = parser.add_argument
    add("scored", nargs="?", metavar="MODEL", help="the model to score")
    add("--file", help="score the rows of this file of your own")
    add("--split", help="score only this split of the task or the run, such as dev")
    add("--against", metavar="MODEL", help="compare with this model, and advise which to use")
    add("--predictions", metavar="FILE", help="in place of a model, score this file's answers")
    add("--save-predictions", metavar="CSV", help="write each row's id and the model's answer")
    add("--save-rows", metavar="CSV", help="write each row with the answers and probabilities")
    add("--json", action="store_true", help="print the figures as JSON, in place of tables")

    args = parser.parse_args(argv)
    if bool(args.scored) == bool(args.predictions):
        parser.error("give a run or a model, or else --predictions")
    if args.file and args.split:
        parser.error("give --file or --split, not both")
    for name in "against save_rows max_eval max_length device batch_size model_labels".split():
        if args.predictions and getattr(args, name, None):
            parser.error(f"{flag(name)} needs a model, not --predictions")
    outputs = [path for path in (args.save_rows, args.save_predictions) if path]
    if outputs and hasattr(args, "max_eval"):
        parser.error("answers are saved for every row. Leave out --max-eval")
    for path in outputs:
        if Path(path).suffix.lower() not in (".csv", ".txt", ""):
            parser.error(f"{path} would be written as CSV. End its name in .csv")
    if len({Path(path).resolve() for path in outputs}) < len(outputs):
        parser.error("give --save-rows and --save-predictions different files")
    return args


def main(argv: Sequence[str] | None = None) -> None:
    args = _parse(argv)
    given = {name: value for name, value in vars(args).items() if name in OPTIONS}
    if args.predictions:
        _evaluate_predictions(args, given)
        return

    names = [args.scored, args.against] if args.against else [args.scored]
    options, models = compare.load_models(names, given, own_rows=bool(args.file))
    if args.save_rows or args.save_predictions:
        splits, logits = _answer_and_save(args, models, replace(options, max_eval=None), given)
    else:
        splits = rows_to_score(models[0], options, args.file, args.split)
        splits = compare.worth_scoring(models, splits, options)
        logits = [logits_of(model, splits, options, given) for model in models]

    if args.against and splits:
        found = compare.judge(models[0], models[1], splits, logits[0], logits[1])
        figures = json.dumps({"scores": found.scores, "verdict": found.verdict}, indent=1)
        print(figures if args.json else as_text([*found.details(), *found.summary()]))
    else:
        classes = models[0].classes
        _print({name: score(logits[0][name], classes, splits[name]) for name in splits}, args.json)


def _answer_and_save(
    args: Namespace, models: list[Classifier], options: Options, given: dict[str, Any]
) -> tuple[Splits, list[Logits]]:
    """Answer every row of one split, and write the files. Return the rows that can be scored."""
    name = LONE_TABLE
    if args.file:
        task, known = TASKS.get(options.task or ""), reader.Reading(**models[0].reading)
        frame, pairs = reader.read_all_rows(
            args.file, task=task, known=known, **options.file_flags()
        )
        pairs = with_groups(pairs, options.group or known.flags.get("group"))
        columns = [(str(title), list(cells)) for title, cells in frame.items()]
    else:
        splits = rows_to_score(models[0], options, None, args.split)
        if len(splits) > 1:
            raise InputError(f"Answers are saved for one split: --split {' or '.join(splits)}.")
        ((name, pairs),) = splits.items()
        own = {"text_a": pairs.text_a, "text_b": pairs.text_b, "label": pairs.labels} | pairs.extra
        columns = [(title, cells) for title, cells in own.items() if cells]

    texts = zip(pairs.text_a, pairs.text_b or pairs.text_a, strict=True)
    rows = [i for i, (a, b) in enumerate(texts) if a.strip() and b.strip()]
    if not rows:
        raise InputError(f"{pairs.source} has no row with a text. Give some.")
    answered = pairs.take(rows)
    logits = [logits_of(model, {name: answered}, options, given)[name] for model in models]

    if args.save_rows:
        added = []
        for model, values, prefix in zip(models, logits, ["", "old_"], strict=False):
            added.append((f"{prefix}prediction", answers(values, model.classes, ())))
            probabilities = values.softmax(1).double().round(decimals=6).T.tolist()
            added += zip([f"{prefix}p_{k}" for k in model.classes], probabilities, strict=True)
        for title, cells in added:
            if title in dict(columns):
                raise InputError(f"{args.file} has a column {title!r} already. Rename it.")
            by_row = dict(zip(rows, cells, strict=True))
            columns.append((title, [by_row.get(i, "") for i in range(len(pairs))]))
        header, cells_by_column = zip(*columns, strict=True)
        write_new(args.save_rows, as_csv(header, zip(*cells_by_column, strict=True)))
    if args.save_predictions:
        said = answers(logits[0], models[0].classes, filter(None, answered.labels))
        write_new(args.save_predictions, predictions_csv(answered, said))

    scored = [i for i, label in enumerate(answered.labels) if label]
    scored = [scored[i] for i in compare.unseen_rows(models, name, answered.take(scored))]
    splits = {name: answered.take(scored)} if scored else {}
    return splits, [{name: values[scored]} for values in logits]


def _evaluate_predictions(args: Namespace, given: dict[str, Any]) -> None:
    options = options_to_score({}, given, own_rows=True)
    compare.refuse_unused(given, options, own_rows=bool(args.file))
    task = TASKS.get(options.task or "")
    name = args.split or LONE_TABLE
    if args.file:
        table = args.file
    elif task and args.split:
        table = task_files(task, options.data_dir, [name])[name]
    elif options.task and name in ("train", "dev", "ood"):
        table = load_splits(options)[name]
    else:
        raise InputError("Say what the predictions are for: a --file, or a --task and its --split.")
    read = read_predictions(args.predictions, table, task=task, **options.file_flags())
    pairs, logits, classes, has_probabilities = read
    if args.save_predictions:
        said = answers(logits, classes, pairs.labels)
        write_new(args.save_predictions, predictions_csv(pairs, said))
    scores = score(logits, classes, with_groups(pairs, options.group))
    if not has_probabilities:  # answers alone rank nothing
        scores.pop("auc", None)
    _print({name: scores}, args.json)


def _print(scores: dict[str, Any], as_json: bool) -> None:
    if as_json or scores:
        print(json.dumps(scores, indent=1) if as_json else as_text(score_tables({"model": scores})))
