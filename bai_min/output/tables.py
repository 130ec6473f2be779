"""A report is a list of paragraphs and tables, in plain text. Here it becomes a page.

Each kind of page escapes the text for itself, so a user's text stays text in all of them.
"""

import html
import re
import shutil
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

Scores = Mapping[str, Mapping[str, Mapping[str, Any]]]  # {model: {split: what `score` gives}}
LONE_TABLE = "file"  # the key of the split that a single table or file makes

_MARKUP = re.compile(
    r"[\\`*\[\]<>|&$~#!@]"
    r"|(?<!\w)_|_(?!\w)"  # an underscore, unless it is inside a word
    r"|:(?=/)"  # or an address would become a link
)
_LATEX = {"\\": r"\textbackslash{}", "~": r"\~{}", "^": r"\^{}", "±": r"$\pm$"}
_LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"}
_LATEX |= {sign: f"${sign}$" for sign in "<>|"}
_LATEX |= {sign: f"{{{sign}}}" for sign in "[]*"}  # after a line's end, these would be its options

# A table that is too wide scrolls. The first two backgrounds move with it, and uncover a shadow on
# each side where there is more.
_SCROLLS = (
    "overflow-x: auto; margin: 0.6em 0; background:"
    "linear-gradient(Canvas, Canvas) left / 14px 100% no-repeat local,"
    "linear-gradient(Canvas, Canvas) right / 14px 100% no-repeat local,"
    "linear-gradient(to right, #888, #8880) left / 14px 100% no-repeat scroll,"
    "linear-gradient(to left, #888, #8880) right / 14px 100% no-repeat scroll"
).replace("Canvas", "var(--jp-layout-color0, Canvas)")
_TABLE = "border-collapse: collapse; table-layout: auto; margin: 0"
_CELL = "text-align: left; padding: 0.3em 0.6em; border-bottom: 1px solid #8886"


@dataclass
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


Report = list[str | Table]


def printable(text: str, keep: str = "") -> str:
    """A user's text on one line, with nothing that a terminal would act on, but for `keep`."""
    return "".join(c if c.isprintable() or c in keep else " " for c in text)


def title_of(name: str) -> str:
    """What the user reads for a split, or for a measure such as "file's worst group"."""
    return re.sub(f"^{LONE_TABLE}(?=$|'s | with )", "your data", name)


def literal(text: str) -> str:
    """A user's text such that Markdown shows it as it is."""
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def shortened(text: str, letters: int = 40) -> str:
    return text if len(text) <= letters else text[: letters - 1] + "…"


def percent(value: float | None) -> str:
    return "" if value is None else f"{100 * value:.1f}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A Markdown table, of cells that are Markdown already."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in lines)


def as_markdown(report: Report) -> str:
    parts = []
    for part in report:
        if isinstance(part, Table):
            rows = [[literal(cell) for cell in row] for row in part.rows]
            parts.append(table([literal(cell) for cell in part.header], rows))
        else:
            parts.append(literal(part))
    return "\n\n".join(parts)


def as_text(report: Report) -> str:
    """For a terminal. A paragraph that begins with a space, such as a command, is not wrapped."""
    width = min(shutil.get_terminal_size((100, 24)).columns, 100)
    wrapper = textwrap.TextWrapper(width, break_on_hyphens=False, break_long_words=False)
    parts = []
    for part in report:
        if isinstance(part, Table):
            parts.append(_fitted(part, width))
        elif part.startswith(" "):
            parts.append(printable(part, keep="\n"))
        else:
            parts.append(wrapper.fill(printable(part)))
    return "\n\n".join(parts)


def _fitted(content: Table, width: int) -> str:
    """A table for a terminal of this width. If it must, it wraps the cells of its wide columns."""
    header, *rows = ([printable(cell) for cell in row] for row in [content.header, *content.rows])
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    while sum(widths) + 2 * len(widths) > width and max(widths) > 24:
        widths[widths.index(max(widths))] -= 1
    lines = []
    for row in [header, ["-" * size for size in widths], *rows]:
        for cells in zip_longest(*map(textwrap.wrap, row, widths), fillvalue=""):
            lines.append(f"  {'  '.join(map(str.ljust, cells, widths))}".rstrip())
    return "\n".join(lines)


def as_html(report: Report) -> str:
    """For a notebook's cell."""

    def tag(name: str, text: str, style: str) -> str:
        # Within a span of its own, a $ or a backslash starts no formula.
        escaped = re.sub(r"[$\\]", r"<span>\g<0></span>", html.escape(printable(text, "\n")))
        return f'<{name} style="{style}">{escaped}</{name}>'

    parts = []
    for part in report:
        if isinstance(part, Table):
            lines = ["".join(tag("th", cell, _CELL) for cell in part.header)]
            lines += ["".join(tag("td", cell, _CELL) for cell in row) for row in part.rows]
            rows = "".join(f'<tr style="background: none">{line}</tr>' for line in lines)
            parts.append(f'<div style="{_SCROLLS}"><table style="{_TABLE}">{rows}</table></div>')
        elif part.startswith(" "):
            parts.append(tag("pre", part, f"white-space: pre; {_SCROLLS}"))
        else:
            parts.append(tag("p", part, "margin: 0.6em 0; overflow-wrap: anywhere"))
    return '<div class="tex2jax_ignore mathjax_ignore">' + "\n".join(parts) + "</div>"


def as_latex(content: Table, caption: str) -> str:
    """For LaTeX with the package booktabs."""
    import pandas as pd  # here, because the toy does without it

    def escaped(text: str) -> str:
        return printable(text).translate(str.maketrans(_LATEX))

    frame = pd.DataFrame(content.rows, columns=list(map(escaped, content.header))).map(escaped)
    alignment = "l" + "r" * (len(content.header) - 1)
    return frame.to_latex(index=False, caption=escaped(caption), column_format=alignment).rstrip()


# Scores as tables


def accuracy_table(models: Scores) -> Table:
    """A row for each model, and a column for each split and for its worst group."""
    splits = next(iter(models.values()))
    columns = {}
    for split, shared in splits.items():
        columns[split] = (split, "accuracy")
        if "by_group" in shared:
            columns[f"{split}'s worst group"] = (split, "worst_group")
    rows = []
    for model, by_split in models.items():
        rows.append([model, *(percent(by_split[split][key]) for split, key in columns.values())])
    majority = {split: shared["majority"] for split, shared in splits.items()}
    rows.append(["the commonest label", *(percent(majority.get(name)) for name in columns)])
    return Table(["accuracy (%)", *map(title_of, columns)], rows)


def score_tables(models: Scores) -> Report:
    """For each split, every score that it has, with a column for each model."""
    report: Report = []
    for split, shared in next(iter(models.values())).items():
        columns = [_named_scores(by_split[split]) for by_split in models.values()]
        rows = [[name, *(percent(column.get(name)) for column in columns)] for name in columns[0]]
        report.append(
            f"Scores in percent on {title_of(split)} ({shared['rows']:,} rows). "
            f"Always giving the commonest label scores {percent(shared['majority'])}."
        )
        report.append(Table(["", *models], rows))
    return report


def _named_scores(scores: Mapping[str, Any]) -> dict[str, float]:
    names = {"accuracy": "accuracy", "macro_f1": "macro-F1", "auc": "AUC"}
    named = {name: scores[key] for key, name in names.items() if key in scores}
    named |= {f"accuracy on {label}": value for label, value in scores["per_class"].items()}
    for heuristic, by_label in scores.get("by_heuristic", {}).items():
        named |= {f"{heuristic}, {label}": value for label, value in by_label.items()}
    for group, by_label in scores.get("by_group", {}).items():
        for label, cell in by_label.items():
            named[f"group {group}, {label} ({cell['rows']:,} rows)"] = cell["accuracy"]
    if "by_group" in scores:
        named["worst group"] = scores["worst_group"]
    return named
