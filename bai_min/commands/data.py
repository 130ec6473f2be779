"""The command line of `python -m bai_min.data`: show what is read from a file."""

import json
from collections import Counter
from collections.abc import Sequence

from ..data import Pairs
from ..reader import read_pairs
from ..reader.tasks import TASKS
from ..run.parser import Parser
from ..shortcuts import toy
from ..shortcuts.overlap import words

_DESCRIPTION = """\
Show what is read from a file: its columns, its labels, the lengths of its
texts, and any rows that were dropped. Every command reads a file this way.

examples:
  Name the columns yourself, and call the labels 0 and 1 bad and good:
    python -m bai_min.data reviews.csv --text-a body --label stars --labels bad good

  Check the labels against those of a task, and print every row:
    python -m bai_min.data pairs.tsv --task mnli --dump"""


def describe(pairs: Pairs) -> str:
    """The number of rows, the labels' shares, the texts' lengths and the first rows."""
    kind = "single texts" if pairs.text_b is None else "pairs"
    lines = [f"{pairs.source}: {len(pairs):,} {kind}", "", "Labels"]
    width = max(len(repr(name)) for name in set(pairs.labels))
    for name, count in Counter(pairs.labels).most_common():
        lines.append(f"  {name!r:<{width}} {count:>9,} {count / len(pairs):>7.1%}")

    lines += ["", f"{'Words':<8}{'min':>8}{'median':>8}{'95%':>8}{'max':>8}"]
    for name, texts in (("text_a", pairs.text_a), ("text_b", pairs.text_b)):
        if texts:
            lengths = sorted(len(words(text)) for text in texts)
            quantiles = [lengths[round(q * (len(lengths) - 1))] for q in (0, 0.5, 0.95, 1)]
            lines.append(f"  {name}" + "".join(f"{length:>8,}" for length in quantiles))

    if pairs.extra:
        lines += ["", "Other columns"]
    for name, cells in pairs.extra.items():
        filled = [cell for cell in cells if cell]
        lines.append(f"  {name}: on {len(filled):,} rows, {len(set(filled)):,} different")

    lines += ["", "First rows"]
    for text_a, text_b, label in pairs.take(range(min(3, len(pairs)))).rows():
        lines.append(f"  {label!r}")
        for text in filter(None, (text_a, text_b)):
            shown = text if len(text) <= 200 else text[:200] + "..."
            lines.append(f"    {shown!r}")
    return "\n".join(lines)


def main(argv: Sequence[str] | None = None) -> None:
    more = "group header encoding sheet keep_split"
    parser = Parser("data", _DESCRIPTION, first="text_a text_b label labels", more=more)
    parser.usage = "%(prog)s FILE [options]"
    add = parser.add_argument
    add("file", metavar="FILE", help="CSV, TSV, JSON Lines, JSON, Parquet or Excel")
    add("--task", choices=["toy", *TASKS], help="check that the labels are this built-in task's")
    add("--dump", action="store_true", help="print each row as a line of JSON")
    flags = vars(parser.parse_args(argv))
    file, task, dump = flags.pop("file"), flags.pop("task", None), flags.pop("dump", False)

    pairs = read_pairs(file, TASKS.get(task), known=toy.CLASSES if task == "toy" else (), **flags)
    if dump:
        for text_a, text_b, label in pairs.rows():
            print(json.dumps({"text_a": text_a, "text_b": text_b or None, "label": label}))
    else:
        print(describe(pairs))
