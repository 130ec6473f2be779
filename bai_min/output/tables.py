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


def latex(header: Sequence[str], rows: Sequence[Sequence[str]], caption: str) -> str:
    """A table whose cells are ready for Markdown, for LaTeX with the package booktabs."""
    special = {"\\": r"\textbackslash{}", "~": r"\~{}", "^": r"\^{}", "±": r"$\pm$"}
    special |= {c: f"\\{c}" for c in "&%$#_{}"} | {c: f"${c}$" for c in "<>|"}
    special |= {c: f"{{{c}}}" for c in "[]*"}  # after a line's end, these would be its options

    def escaped(text: str) -> str:
        text = re.sub(r"\\(.)|\*\*", lambda match: match[1] or "", text)
        return text.translate(str.maketrans(special))

    first, *rest = (" & ".join(map(escaped, line)) + r" \\" for line in [header, *rows])
    lines = [r"\begin{table}", rf"\caption{{{escaped(caption)}}}"]
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\toprule", first, r"\midrule"]
    return "\n".join([*lines, *rest, r"\bottomrule", r"\end{tabular}", r"\end{table}"])


def score_table(models: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> str:
    """{model: {split: its `score`}} as a table, then one by HANS's heuristics and one by group."""
    rows, heuristics, groups = [], [], []
    for split, first in next(iter(models.values())).items():
        name, own = f"{literal(split)} ({first['rows']:,})", [m[split] for m in models.values()]
        rows.append([name, "majority class", percent(first["majority"]), "", "", ""])
        for model, s in zip(models, own, strict=True):
            classes = ", ".join(f"{literal(k)} {percent(v)}" for k, v in s["per_class"].items())
            figures = (percent(s.get(key)) for key in ("accuracy", "macro_f1", "auc"))
            rows.append(["", literal(model), *figures, classes])
        for heuristic, labels in first.get("by_heuristic", {}).items():
            for label in labels:
                cells = [s["by_heuristic"][heuristic][label] for s in own]
                heuristics.append([literal(heuristic), literal(label), *map(percent, cells)])
        for group, labels in first.get("by_group", {}).items():
            for label, cell in labels.items():
                cells = [s["by_group"][group][label]["accuracy"] for s in own]
                where = [*map(literal, (split, group, label)), f"{cell['rows']:,}"]
                groups.append([*where, *map(percent, cells)])
        if "by_group" in first:
            groups.append(
                [literal(split), "worst", "", "", *(percent(s["worst_group"]) for s in own)]
            )
    names = [literal(model) for model in models]
    tables = [
        (["split (rows)", "model", "accuracy", "macro-F1", "AUC", "accuracy by class"], rows),
        (["heuristic", "label", *names], heuristics),
        (["split", "group", "label", "rows", *names], groups),
    ]
    return "\n\n".join(table(header, body) for header, body in tables if body)
