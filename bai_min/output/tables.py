"""Tables that read well both in a terminal and as Markdown."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

_Scores = Mapping[str, Mapping[str, Mapping[str, Any]]]  # {model: {split: what `score` gives}}

_MARKUP = re.compile(
    r"[\\`*\[\]<>|&$~#!@]"
    r"|(?<!\w)_|_(?!\w)"  # an underscore, unless it is inside a word
    r"|:(?=/)"  # or an address would become a link
)

_LATEX = {"\\": r"\textbackslash{}", "~": r"\~{}", "^": r"\^{}", "±": r"$\pm$"}
_LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"}
_LATEX |= {sign: f"${sign}$" for sign in "<>|"}
_LATEX |= {sign: f"{{{sign}}}" for sign in "[]*"}  # after a line's end, these would be its options


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    columns = zip(header, *rows, strict=True)
    widths = [max(3, *map(len, column)) for column in columns]
    rule = ["-" * width for width in widths]
    lines = []
    for cells in [header, rule, *rows]:
        padded = [cell.ljust(width) for cell, width in zip(cells, widths, strict=True)]
        lines.append(f"| {' | '.join(padded)} |")
    return "\n".join(lines)


def printable(text: str) -> str:
    """A user's text on one line, with nothing that a terminal would act on."""
    return "".join(c if c.isprintable() else " " for c in text)


def literal(text: str) -> str:
    """A user's text such that Markdown shows it as it is."""
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def percent(value: float | None) -> str:
    return "" if value is None else f"{100 * value:.1f}"


def latex(header: Sequence[str], rows: Sequence[Sequence[str]], caption: str) -> str:
    """A table whose cells are ready for Markdown, for LaTeX with the package booktabs."""
    alignment = "l" + "r" * (len(header) - 1)
    lines = [
        r"\begin{table}",
        rf"\caption{{{_for_latex(caption)}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _latex_row(header),
        r"\midrule",
        *map(_latex_row, rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(map(_for_latex, cells)) + r" \\"


def _for_latex(markdown: str) -> str:
    """Drop Markdown's backslashes and its marks for bold, then escape what is special in LaTeX."""
    text = re.sub(r"\\(.)|\*\*", lambda match: match[1] or "", markdown)
    return text.translate(str.maketrans(_LATEX))


def score_table(models: _Scores) -> str:
    """{model: {split: its `score`}} as a table, then one by HANS's heuristics and one by group."""
    names = [literal(model) for model in models]
    figures = ["accuracy", "macro-F1", "AUC", "accuracy by class"]
    tables = [
        (["split (rows)", "model", *figures], _rows_by_split(models)),
        (["heuristic", "label", *names], _rows_by_heuristic(models)),
        (["split", "group", "label", "rows", *names], _rows_by_group(models)),
    ]
    return "\n\n".join(table(header, rows) for header, rows in tables if rows)


def _first(models: _Scores) -> Mapping[str, Mapping[str, Any]]:
    """One model's scores, to tell the splits, sizes and groups that all of them share."""
    return next(iter(models.values()))


def _rows_by_split(models: _Scores) -> list[list[str]]:
    rows = []
    for split, shared in _first(models).items():
        title = f"{literal(split)} ({shared['rows']:,})"
        rows.append([title, "majority class", percent(shared["majority"]), "", "", ""])
        for model, by_split in models.items():
            scores = by_split[split]
            figures = [percent(scores.get(key)) for key in ("accuracy", "macro_f1", "auc")]
            by_class = [f"{literal(k)} {percent(v)}" for k, v in scores["per_class"].items()]
            rows.append(["", literal(model), *figures, ", ".join(by_class)])
    return rows


def _rows_by_heuristic(models: _Scores) -> list[list[str]]:
    rows = []
    for split, shared in _first(models).items():
        for heuristic, labels in shared.get("by_heuristic", {}).items():
            tables = [by_split[split]["by_heuristic"][heuristic] for by_split in models.values()]
            for label in labels:
                figures = [percent(by_label[label]) for by_label in tables]
                rows.append([literal(heuristic), literal(label), *figures])
    return rows


def _rows_by_group(models: _Scores) -> list[list[str]]:
    rows = []
    for split, shared in _first(models).items():
        if "by_group" not in shared:
            continue
        scores = [by_split[split] for by_split in models.values()]
        for group, cells in shared["by_group"].items():
            for label, cell in cells.items():
                place = [literal(split), literal(group), literal(label), f"{cell['rows']:,}"]
                figures = [percent(own["by_group"][group][label]["accuracy"]) for own in scores]
                rows.append([*place, *figures])
        worst = [percent(own["worst_group"]) for own in scores]
        rows.append([literal(split), "worst", "", "", *worst])
    return rows
