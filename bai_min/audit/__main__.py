"""The command line of `python -m bai_min.audit`."""

import json
from collections.abc import Sequence

from ..output.messages import note, run_command
from ..run.parser import Parser
from . import OPTIONS, audit

_DESCRIPTION = """\
Find shortcuts: features that predict the label in a data set, but should not
decide it. Given a model, also test whether it relies on them.

examples:
  python -m bai_min.audit --train reviews.csv --out runs/audit
  python -m bai_min.audit cross-encoder/nli-MiniLM2-L6-H768 --task mnli
  python -m bai_min.audit MODEL --train reviews.csv --shortcut words:India,Iraq

names for --shortcut:
  word:bird                a word, or two adjacent ones, in single texts
  word-a:not, word-b:not   the same, in the first or the second text of a pair
  words:A,B,C, words:FILE  terms that a model should treat alike
  length, group            the last text's length; the column of --group
  overlap, text-a, text-b  the words that a pair shares; one of its texts alone
  order                    a model ignores the order of the words in a pair"""

_FIRST = {  # their usual help speaks of training
    "task": "a built-in data set: toy, mnli, fever or qqp",
    "train": "your own file of texts and labels",
    "dev": "other rows, to check on (default: a tenth of --train)",
    "shortcut": "test these, in place of a search",
    "out": "a folder for report.html and audit.json",
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("audit", _DESCRIPTION, more=" ".join(n for n in OPTIONS if n not in _FIRST))
    parser.usage = "%(prog)s [MODEL] [options]"
    for name, text in _FIRST.items():
        parser.add_option(name, text)
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help="a classifier's name or folder, or a run's")
    add("--top", type=int, metavar="N", help="the most words that a search lists (default: 10)")
    add("--probe-rows", type=int, metavar="N", help="rows in each test of a model (default: 100)")
    add("--json", action="store_true", help="print the findings as JSON")

    given = vars(parser.parse_args(argv))
    wants_json = given.pop("json")
    found = audit(**given)
    print(json.dumps(found.content, indent=1) if wants_json else found, flush=True)
    if "out" not in given:
        note("--out FOLDER writes a report with example rows.")


if __name__ == "__main__":
    run_command(main)
