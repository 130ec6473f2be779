"""The command line of `python -m bai_min.train`."""

import os
import shlex
from collections.abc import Sequence

from ..output.tables import Report, as_text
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
    first = "task train dev preset method shortcut model repair out"
    every = " ".join(name for name, spec in FIELDS.items() if spec.metadata["help"])
    given = vars(Parser("train", _DESCRIPTION, first, every).parse_args(argv))
    result = fit_given(None, given, is_stored=True)
    if os.environ.get("RANK", "0") == "0":  # of several processes, only the first prints
        print("\n" + as_text([*_story(result), *result.summary(), *_next_steps(result)]))


def _story(result: Result) -> Report:
    """On the toy we know the shortcut, so we can show what became of it."""
    options = result.options
    if options.task != "toy" or options.plant or options.max_train or options.toy_rates[1:]:
        return []
    rows = toy.make_toy(options.toy_rates, options.seed)["train"]
    fails = toy.true_environments(rows) == 1
    examples = {}
    for i, (first, second, label) in enumerate(rows.rows()):
        verb, answer = ("proved", "yes") if label == "entailment" else ("hoped", "no")
        if verb in first and first.endswith(second):
            outcome = "fails" if fails[i] else "works"
            examples[outcome] = (
                f"  It {outcome} here:  {first}\n{'':18}So {second}? {answer.title()}."
            )
    story: Report = [
        "The task is to say whether one sentence follows from another. The true cue is the verb, "
        f"which gives the right answer in {toy.CEILING:.0%} of rows, so that is the most to "
        "expect. The shortcut is to say yes whenever the words are the same. That works in "
        f'{options.toy_rates[0]:.0%} of the training rows and of the test "dev", but in only half '
        'of the test "ood" (out of distribution).',
        "\n".join(sorted(examples.values(), reverse=True)),
    ]
    if options.method != "bai" or options.reference != "naive" or options.partitions:
        return story

    said = [result.classes[k] for k in result.reference.argmax(dim=1).tolist()]
    agrees = sum(map(str.__eq__, said, rows.extra["shortcut"])) / len(rows)
    env = result.partitions[options.envs[0]].argmax(dim=1)
    failing = {e: float(fails[env == e].float().mean()) for e in env.unique().tolist()}
    worst = max(failing, key=failing.__getitem__)
    rounds = "a fine and a coarse round" if len(options.envs) > 1 else "one round"
    story.append(
        f"The naive model, from ordinary training, gives the shortcut's answer to {agrees:.0%} of "
        f"the training rows. BAI (Bottom-up Automatic Intervention) then split those rows into "
        f"{len(failing)} groups, or environments. One has only {int((env == worst).sum()):,} rows, "
        f"and the shortcut fails in {failing[worst]:.0%} of them. In {rounds}, it trained a new "
        "model to do well in every environment."
    )
    return story


def _next_steps(result: Result) -> Report:
    options = result.options
    details = "The run's folder also has every score in report.md, and pictures as PNG files."
    if options.task == "toy":
        advice = f"Next, open the lessons with `make notebooks`, or try real text in {LAPTOP_TIME}:"
        return [f"{details} {advice}", "  python -m bai_min.train --task mnli --preset laptop"]
    if options.task is None and options.method == "naive":
        command = f"  python -m bai_min.audit {shlex.quote(str(result.folder))}"
        return [f"{details} Next, see whether the model takes a shortcut:", command]
    return [details]
