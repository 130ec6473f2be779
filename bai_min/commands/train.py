"""The command line of `python -m bai_min.train`."""

import os
import shlex
from collections.abc import Sequence

from ..output.tables import Report, Table, as_text
from ..run.options import FIELDS
from ..run.parser import Parser
from ..run.presets import LAPTOP_TIME
from ..run.results import Result
from ..shortcuts import toy
from .fit import fit_given

_DESCRIPTION = f"""\
Train a text classifier so that it avoids shortcuts: features that predict the
label in the training rows, and fail elsewhere. The result is compared with
ordinary training. If a run is stopped, the same command resumes it.

examples:
  BAI on a small made-up task, in seconds:
    python -m bai_min.train

  The paper's experiment, in {LAPTOP_TIME} on a CPU:
    python -m bai_min.train --task mnli --preset laptop

  Make a trained model treat two countries alike, using your own file:
    python -m bai_min.train --train reviews.csv --repair MODEL --shortcut words:India,Iraq"""


def main(argv: Sequence[str] | None = None) -> None:
    first = "task train dev preset method shortcut model repair seed out"
    every = " ".join(name for name, spec in FIELDS.items() if spec.metadata["help"])
    given = vars(Parser("train", _DESCRIPTION, first, every).parse_args(argv))
    result = fit_given(None, given, is_stored=True)
    if os.environ.get("RANK", "0") == "0":  # of several processes, only the first prints
        print(as_text([*_story(result), *result.summary(), *_next_steps(result)]))


def _story(result: Result) -> Report:
    """On the toy we know the shortcut, so we can show what became of it."""
    options = result.options
    if options.task != "toy" or options.plant or options.max_train or options.toy_rates[1:]:
        return []
    rows = toy.make_toy(options.toy_rates, options.seed)["train"]
    fails = toy.true_environments(rows) == 1
    story: Report = [
        'The task: does the second sentence follow from the first ("entailment")? The true cue is '
        f"the verb, which is right in {toy.CEILING:.0%} of rows. The shortcut is to say yes if the "
        f"words are the same. It works in {options.toy_rates[0]:.0%} of the training rows and of "
        'the test "dev", but in only half of the test "ood" (out of distribution).'
    ]
    examples: list[tuple[str, str]] = []
    for i, (first, second, label) in enumerate(rows.rows()):
        kind = "fails" if fails[i] else "works"
        verb = "proved" if label == "entailment" else "hoped"
        if verb in first and first.endswith(second) and kind not in dict(examples):
            examples.append((kind, f"{first} / {second}: {label}"))
    story.append(Table(["the shortcut", "a training row"], examples))

    if len(result.reference) and result.partitions:
        said = [result.classes[k] for k in result.reference.argmax(dim=1).tolist()]
        agrees = sum(map(str.__eq__, said, rows.extra["shortcut"])) / len(rows)
        env = next(iter(result.partitions.values())).argmax(dim=1)
        failing = [float(fails[env == e].float().mean()) for e in env.unique()]
        worst = env.unique()[failing.index(max(failing))]
        model = "The naive model, from ordinary training,"
        story.append(
            f"{model} gives the shortcut's answer to {agrees:.0%} of the training rows. By its "
            f"errors, these were split into {len(failing)} groups, or environments. One has only "
            f"{int((env == worst).sum()):,} rows, and the shortcut fails in {max(failing):.0%} of "
            "them. A new model was then trained to do well in every environment."
        )
    return story


def _next_steps(result: Result) -> Report:
    options = result.options
    details = "Beside it are report.md, with every score, and pictures such as accuracy.png."
    if options.task == "toy":
        command = "python -m bai_min.train --task mnli --preset laptop"
        return [
            f"{details} Next, try `make notebooks`, or real text in {LAPTOP_TIME}:",
            f"  {command}",
        ]
    if options.task is None and options.method == "naive":
        command = f"python -m bai_min.audit {shlex.quote(str(result.folder))}"
        return [f"{details} Next, see whether the model takes a shortcut:", f"  {command}"]
    return [details]
