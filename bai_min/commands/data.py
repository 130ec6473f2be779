"""Show what is read from a file: its rows, what was dropped, the label shares and the lengths."""

import argparse
import json
from collections import Counter
from collections.abc import Sequence

from ..data import Pairs
from ..reader import read_pairs
from ..reader.tasks import TASKS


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
            words = sorted(len(text.split()) for text in texts)
            marks = [words[round(share * (len(words) - 1))] for share in (0, 0.5, 0.95, 1)]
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
    parser = argparse.ArgumentParser(prog="python -m bai_min.data", description=__doc__)
    parser.add_argument("file", help="CSV, TSV, JSON Lines or JSON, gzipped or not")
    parser.add_argument("--task", choices=TASKS, help="check the labels against this task's")
    parser.add_argument("--text-a", metavar="NAME", help="column of the first text")
    parser.add_argument("--text-b", metavar="NAME", help="column of the second text, or none")
    parser.add_argument("--label", metavar="NAME", help="column of the label")
    parser.add_argument(
        "--labels", metavar="NAME", nargs="+", default=(), help="names of the labels 0, 1..."
    )
    parser.add_argument("--dump", action="store_true", help="print each row as a line of JSON")
    args = parser.parse_args(argv)
    columns = {"text_a": args.text_a, "text_b": args.text_b, "label": args.label}
    pairs = read_pairs(args.file, TASKS.get(args.task), labels=args.labels, **columns)
    if not args.dump:
        print(describe(pairs))
        return
    for a, b, label in pairs.rows():
        print(json.dumps({"text_a": a, "text_b": b if pairs.text_b else None, "label": label}))
