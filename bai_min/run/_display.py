"""How a result and a comparison show themselves: a page in a notebook, a few lines elsewhere.

The page is made from the Markdown that the commands print, so that the two cannot disagree. We
translate that ourselves, since it has only tables, lists and paragraphs, and every cell is text.
"""

import base64
import html
import io
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from ..output import plots
from ..output.tables import _Scores, percent, printable, score_table

_CELL = re.compile(r"((?:\\.|[^\\|])*)\|")  # up to the next bar that has no backslash
_LEFT = 'style="text-align: left"'  # Jupyter would align cells to the right
_WARNING = 'style="border-left: 4px solid #E69F00; padding-left: 0.6em"'


def _short_repr(title: str, scores: _Scores, verdict: Mapping[str, Any] | None) -> str:
    """The last model's accuracies, and the advice."""
    *_, judged = scores.values()
    accuracies = [f"{percent(own['accuracy'])} on {split}" for split, own in judged.items()]
    lines = [f"{title}: accuracy {', '.join(accuracies)}"]
    if verdict:
        lines.append(_unescaped(verdict["text"].partition("\n")[0]))
    if verdict and verdict["warnings"]:
        lines.append("It has warnings: print its .table().")
    return "<" + "\n ".join(map(printable, lines)) + ">"


def _page(scores: _Scores, verdict: Mapping[str, Any] | None, remarks: Sequence[str] = ()) -> str:
    """HTML: the advice and its warnings, the changes, a picture, and the scores."""
    parts = []
    if verdict:  # the first release's runs have none
        advice, _, details = verdict["text"].partition("\n\n")
        parts.append(f"<p><strong>{_as_html(_unescaped(advice))}</strong></p>")
        parts += [f"<p {_WARNING}>Warning: {_as_html(text)}</p>" for text in verdict["warnings"]]
        parts.append(_from_markdown(details))
    parts.append(_picture(scores))
    parts.append(_from_markdown(score_table(scores)))
    parts += [f"<p>{_as_html(remark)}</p>" for remark in remarks]
    return '<div class="tex2jax_ignore mathjax_ignore">' + "\n".join(parts) + "</div>"


def _picture(scores: _Scores) -> str:
    png = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks
        plots.comparison(scores).savefig(png, format="png")
    source = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    return f'<img src="{source}" alt="Bars of each model\'s accuracy on each split">'


def _from_markdown(markdown: str) -> str:
    blocks = []
    for block in filter(None, markdown.split("\n\n")):
        lines = block.split("\n")
        if block.startswith("|"):
            header, _, *rows = lines
            body = "".join(_table_row(row, "td") for row in rows)
            blocks.append(
                f'<table style="margin-left: 0"><thead>{_table_row(header, "th")}</thead>'
                f"<tbody>{body}</tbody></table>"
            )
        elif block.startswith("- "):
            items = [_as_html(_unescaped(line.removeprefix("- "))) for line in lines]
            blocks.append("<ul>" + "".join(f"<li>{item}</li>" for item in items) + "</ul>")
        else:
            blocks.append(f"<p>{_as_html(_unescaped(block))}</p>")
    return "\n".join(blocks)


def _table_row(line: str, tag: str) -> str:
    cells = [_as_html(_unescaped(cell.strip())) for cell in _CELL.findall(line.removeprefix("|"))]
    return "<tr>" + "".join(f"<{tag} {_LEFT}>{cell}</{tag}>" for cell in cells) + "</tr>"


def _unescaped(markdown: str) -> str:
    """The text before `literal` made it safe for Markdown."""
    return re.sub(r"\\(.)", r"\1", markdown)


def _as_html(text: str) -> str:
    """Text that stays text. Within a span of its own, a $ or a backslash starts no formula."""
    return re.sub(r"[$\\]", r"<span>\g<0></span>", html.escape(text))
