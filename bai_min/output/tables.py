"""Tables that read well both in a terminal and as Markdown."""

import re
from collections.abc import Mapping, Sequence
from typing import Any


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def printable(text: str) -> str:
    """A user's text on one line, with nothing that a terminal would act on."""
    return "".join(c if c.isprintable() else " " for c in text)


def literal(text: str) -> str:
    """A user's text such that Markdown shows it as it is."""
    return re.sub(r"[\\`*\[\]<>|&$~#!@]|(?<!\w)_|_(?!\w)|:(?=/)", r"\\\g<0>", printable(text))


def percent(value: float | None) -> str:
    return "" if value is None else f"{100 * value:.1f}"


def score_table(models: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> str:
    """{model: {split: its `score`}} as one table, and HANS by heuristic as a second."""
    rows, heuristics = [], []
    for split, first in next(iter(models.values())).items():
        name = f"{literal(split)} ({first['rows']:,})"
        rows.append([name, "majority class", percent(first["majority"]), "", ""])
        for model, splits in models.items():
            s = splits[split]
            classes = ", ".join(f"{literal(k)} {percent(v)}" for k, v in s["per_class"].items())
            rows.append(["", model, percent(s["accuracy"]), percent(s.get("auc")), classes])
        for heuristic, labels in first.get("by_heuristic", {}).items():
            for label in labels:
                cells = [m[split]["by_heuristic"][heuristic][label] for m in models.values()]
                heuristics.append([literal(heuristic), literal(label), *map(percent, cells)])
    text = table(["split (rows)", "model", "accuracy", "AUC", "accuracy by class"], rows)
    return text + (
        "\n\n" + table(["heuristic", "label", *models], heuristics) if heuristics else ""
    )
