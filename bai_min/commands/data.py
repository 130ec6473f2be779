"""Show what is read from a file: its rows, what was dropped, the label shares and the lengths."""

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


def describe(pairs: Pairs) -> str:
    kind = "single texts" if pairs.text_b is None else "pairs"
    lines = [f"{pairs.source}: {len(pairs):,} {kind}", "", "Labels"]
    counts = Counter(pairs.labels)
    width = max(len(repr(name)) for name in counts)
    for name, count in counts.most_common():
        lines.append(f"  {name!r:<{width}} {count:>9,} {count / len(pairs):>7.1%}")
    lines += ["", f"{'Words':<8}{'min':>8}{'median':>8}{'95%':>8}{'max':>8}"]
    for name, texts in (("text_a", pairs.text_a), ("text_b", pairs.text_b)):
        if texts:
            sizes = sorted(len(words(text)) for text in texts)
            marks = [sizes[round(share * (len(sizes) - 1))] for share in (0, 0.5, 0.95, 1)]
            lines.append(f"  {name}" + "".join(f"{mark:>8,}" for mark in marks))
    if pairs.extra:
        lines += ["", "Other columns"]
    for name, cells in pairs.extra.items():
        filled = [cell for cell in cells if cell]
        lines.append(f"  {name}: on {len(filled):,} rows, {len(set(filled)):,} different")
    lines += ["", "First rows"]
    for a, b, label in pairs.take(range(min(3, len(pairs)))).rows():
        shown = [repr(text if len(text) <= 200 else text[:200] + "...") for text in (a, b) if text]
        lines += [f"  {label!r}", *(f"    {text}" for text in shown)]
    return "\n".join(lines)


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("python -m bai_min.data", __doc__, "FILES task")
    parser.add_argument("file", help="CSV, TSV, JSON Lines, JSON, Parquet or Excel")
    parser.add_argument("--dump", action="store_true", help="print each row as a line of JSON")
    given = vars(parser.parse_args(argv))
    file, task, dump = given.pop("file"), given.pop("task", ""), given.pop("dump")
    known = toy.CLASSES if task == "toy" else ()
    (pairs,) = read_files([file], FileOptions(**given), TASKS.get(task), known)
    if not dump:
        print(describe(pairs))
        return
    for a, b, label in pairs.rows():
        print(json.dumps({"text_a": a, "text_b": b if pairs.text_b else None, "label": label}))
