"""The command line of `python -m bai_min.data`: show what is read from a file."""

import json
from collections import Counter
from collections.abc import Sequence

from ..data import Pairs
from ..reader import read_files
from ..reader.options import FileOptions
from ..reader.tasks import TASKS
from ..run.options import Parser
from ..shortcuts import toy
from ..shortcuts.overlap import words

_DESCRIPTION = """\
Show what is read from a file: its columns, its labels, the lengths of its
texts, and any rows that were dropped. Every command reads a file this way.

Examples:
  python -m bai_min.data reviews.csv
      find the text and the label by the names of their columns
  python -m bai_min.data reviews.csv --text-a body --label stars --labels bad good
      name the columns yourself, and call the labels 0 and 1 bad and good
  python -m bai_min.data pairs.tsv --task mnli --dump
      check the labels against those of a task, and print every row
"""


def describe(pairs: Pairs) -> str:
    """The number of rows, the labels' shares, the texts' lengths and the first rows."""
    kind = "single texts" if pairs.text_b is None else "pairs"
    sections = [[f"{pairs.source}: {len(pairs):,} {kind}"], _label_shares(pairs), _lengths(pairs)]
    if pairs.extra:
        sections.append(_other_columns(pairs))
    sections.append(_first_rows(pairs))
    return "\n\n".join("\n".join(lines) for lines in sections)


def _label_shares(pairs: Pairs) -> list[str]:
    counts = Counter(pairs.labels)
    width = max(len(repr(name)) for name in counts)
    lines = ["Labels"]
    for name, count in counts.most_common():
        lines.append(f"  {name!r:<{width}} {count:>9,} {count / len(pairs):>7.1%}")
    return lines


def _lengths(pairs: Pairs) -> list[str]:
    lines = [f"{'Words':<8}{'min':>8}{'median':>8}{'95%':>8}{'max':>8}"]
    for name, texts in (("text_a", pairs.text_a), ("text_b", pairs.text_b)):
        if texts:
            lengths = sorted(len(words(text)) for text in texts)
            quantiles = [lengths[round(q * (len(lengths) - 1))] for q in (0, 0.5, 0.95, 1)]
            lines.append(f"  {name}" + "".join(f"{length:>8,}" for length in quantiles))
    return lines


def _other_columns(pairs: Pairs) -> list[str]:
    lines = ["Other columns"]
    for name, cells in pairs.extra.items():
        filled = [cell for cell in cells if cell]
        lines.append(f"  {name}: on {len(filled):,} rows, {len(set(filled)):,} different")
    return lines


def _first_rows(pairs: Pairs) -> list[str]:
    lines = ["First rows"]
    for *texts, label in pairs.take(range(min(3, len(pairs)))).rows():
        lines.append(f"  {label!r}")
        for text in filter(None, texts):
            shown = text if len(text) <= 200 else text[:200] + "..."
            lines.append(f"    {shown!r}")
    return lines


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("python -m bai_min.data", _DESCRIPTION, "FILES")
    parser.usage = "%(prog)s FILE [options]"
    parser.add_argument("file", metavar="FILE", help="CSV, TSV, JSON Lines, JSON, Parquet or Excel")
    parser.add_argument(
        "--task",
        choices=["toy", *TASKS],
        help="check that the labels are those of this built-in data set, and name them as it does",
    )
    parser.add_argument("--dump", action="store_true", help="print each row as a line of JSON")
    given = vars(parser.parse_args(argv))
    file = given.pop("file")
    task = given.pop("task")
    dump = given.pop("dump")

    known = toy.CLASSES if task == "toy" else ()
    (pairs,) = read_files([file], FileOptions(**given), TASKS.get(task), known)
    if dump:
        for text_a, text_b, label in pairs.rows():
            print(json.dumps({"text_a": text_a, "text_b": text_b or None, "label": label}))
    else:
        print(describe(pairs))
