"""The command line of `python -m bai_min.audit`."""

import json
from collections.abc import Sequence

from ..output.messages import note
from ..run.options import Parser
from ._call import _OPTIONS, audit
from ._removal import removal as removal

_DESCRIPTION = """\
Find shortcuts: features that predict the label in a data set, but should not
decide it. Given a model, also test whether it relies on them. Trains no model.

examples:
  What predicts the label in your file? Also write a report with example rows:
    python -m bai_min.audit --train reviews.csv --out runs/audit

  Does a public model rely on the shortcuts of a built-in task?
    python -m bai_min.audit cross-encoder/nli-MiniLM2-L6-H768 --task mnli

  Does your model treat three countries alike?
    python -m bai_min.audit MODEL --train reviews.csv --shortcut words:India,Iraq,Peru

names for --shortcut:
  word:bird                 one word, or two adjacent words, in single texts
  word-a:not, word-b:not    the same, in the first or the second text of a pair
  words:A,B,C, words:FILE   terms that should be interchangeable; a file has one a line
  length                    the number of words in the last text
  group                     the column that --group names
  overlap                   the share of words that a pair's texts have in common
  text-a, text-b            all that one text of a pair says, without the other
  order                     a model ignores the order of the words in a pair"""


# For the flags whose usual help speaks of training.
_OWN_HELP = {
    "task": "a built-in data set to audit",
    "train": "your own file of texts and labels to audit, in place of a task",
    "dev": "a second file, on which to check the findings and test the model (default: a tenth of "
    "--train, held out)",
    "max_train": "count in a random sample of this many rows (default: all)",
    "max_eval": "check on a random sample of this many rows (default: up to 20,000)",
    "seed": "seeds the samples, and the choice of rows to hold out (default: 0, or the run's)",
}


def main(argv: Sequence[str] | None = None) -> None:
    arguments = vars(_parser().parse_args(argv))
    wants_json = arguments.pop("json")
    found = audit(**arguments)
    print(json.dumps(found._content, indent=1) if wants_json else found)
    if not arguments["out"]:
        note("--out DIR writes a report with pictures and example rows.")


def _parser() -> Parser:
    parser = Parser("python -m bai_min.audit", _DESCRIPTION, " ".join(_OPTIONS))
    parser.usage = "%(prog)s [MODEL_OR_RUN] [options]"
    for action in parser._actions:
        action.help = _OWN_HELP.get(action.dest, action.help)
    parser.add_argument(
        "model",
        nargs="?",
        metavar="MODEL_OR_RUN",
        help="a Hugging Face classifier's name or folder, or a run's folder. A run brings its own "
        "data, and is also tested on whatever it removed. Left out, only the data is audited.",
    )
    parser.add_argument(
        "--shortcut",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="test these in place of searching; the names are listed above",
    )
    parser.add_argument(
        "--top",
        type=int,
        default=10,
        metavar="N",
        help="the most words that a search lists (default: 10)",
    )
    parser.add_argument(
        "--probe-rows",
        type=int,
        default=100,
        metavar="N",
        help="rows for each test of a model; more give narrower intervals (default: 100)",
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        help="write report.html, with pictures and example rows, and audit.json to this folder",
    )
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    return parser
