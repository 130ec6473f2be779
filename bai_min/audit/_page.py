"""The audit's report in HTML, for a file or for a notebook's cell."""

import base64
import html
import uuid
from collections.abc import Sequence
from typing import Any

from ..data import Pairs
from ..output.plots import PALETTE, legend_below, panels, plain
from ..output.tables import printable
from . import _wording
from ._marks import _excerpt, _mark_difference, _mark_shortcut, _Marked

# Every rule is for the inside of .bai-audit, so none reaches the notebook around it. The text takes
# its colour from there, and the other colours are translucent, so that they suit a dark theme too.
_STYLE = """
.bai-audit { max-width: 62em; line-height: 1.45; overflow-wrap: anywhere }
.bai-audit h1 { font-size: 1.5em !important; margin: .5em 0 !important }
.bai-audit h2 { font-size: 1.15em !important; margin: 1.2em 0 .5em !important }
.bai-audit p, .bai-audit dl { margin: .6em 0 !important }
.bai-audit a { color: inherit !important; text-decoration: underline !important }
.bai-audit mark { color: inherit; background: #e69f0066; border-radius: .2em }
.bai-audit code, .bai-audit pre { color: inherit !important; background: #8882 !important }
.bai-audit code { display: inline-block; font-weight: normal; padding: 0 .2em }
.bai-audit pre { margin: .6em 0 !important; padding: .7em !important; white-space: pre-wrap }
.bai-audit img { max-width: 100% }
.bai-audit .warning { border-left: 4px solid #d55e00; padding: .5em; background: #d55e0022 }
.bai-audit details { border-top: 1px solid #8886; padding: .6em 0 }
.bai-audit summary { cursor: pointer; font-weight: bold }
.bai-audit dl { display: grid; grid-template-columns: 6em 1fr; gap: .3em; float: none }
.bai-audit dl dt { font-weight: bold; width: auto; float: none }
.bai-audit dl dd { margin: 0; width: auto; float: none }
.bai-audit .example { margin: .7em 0; padding-left: .8em; border-left: 3px solid #8886 }
.bai-audit .example p { margin: .15em 0 !important }
.bai-audit .quiet { opacity: .8; font-size: .9em }
.bai-audit table { border-collapse: collapse; width: 100%; table-layout: auto !important;
  font-size: .95em !important; margin: .8em 0 !important }
.bai-audit table tr { background: none !important; border-bottom: 1px solid #8884 }
.bai-audit table th, .bai-audit table td { text-align: left !important; padding: .3em .5em }
.bai-audit table th, .bai-audit table td + td { overflow-wrap: normal }
.bai-audit .overview td + td, .bai-audit .bars td + td { white-space: nowrap }
.bai-audit .bars td:last-child { width: 35% }
.bai-audit .bars i { display: block; height: 1em; background: #3b93c9 }
@media (max-width: 44em) {
  .bai-audit .overview thead, .bai-audit .overview td:empty { display: none }
  .bai-audit .overview tr { display: block; padding: .4em 0 }
  .bai-audit .overview td { display: block; padding: 0; white-space: normal !important }
  .bai-audit .overview td + td::before { content: attr(title) ": "; opacity: .8 }
  .bai-audit dl { display: block }
}
"""
_PAGE_STYLE = """
:root { color-scheme: light dark }
body { font: 16px system-ui, sans-serif; max-width: 62em; margin: auto; padding: 1em }
"""
_MOST_BARS = 12
_MOST_IN_PICTURE = 30
_LETTERS = 300  # of a text that is shown as an example


class _Html(str):
    """Markup of ours. Any other string may be a user's, and is escaped on its way into a tag."""


def _tag(opening: str, *parts: str) -> _Html:
    """`opening` is a tag's name with any attributes. It never holds a user's text."""
    inner = [part if isinstance(part, _Html) else html.escape(printable(part)) for part in parts]
    name = opening.split()[0]
    return _Html(f"<{opening}>{''.join(inner)}</{name}>")


def _whole_page(audit: dict[str, Any], examples: Sequence[Pairs]) -> str:
    head = _tag(
        "head",
        _Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width">'),
        _tag("title", _title(audit)),
        _tag("style", _Html(_PAGE_STYLE + _STYLE)),
    )
    body = _tag("body", _report(audit, examples, id_prefix="finding", unfolded=True))
    return "<!doctype html>\n" + _tag('html lang="en"', head, body) + "\n"


def _notebook_cell(audit: dict[str, Any], examples: Sequence[Pairs]) -> str:
    id_prefix = f"finding-{uuid.uuid4().hex[:8]}"  # a notebook may show several audits
    report = _report(audit, examples, id_prefix, unfolded=len(examples) <= 3)
    return _tag("style", _Html(_STYLE)) + report


def _title(audit: dict[str, Any]) -> str:
    return f"Shortcuts in {audit['data']}"


def _report(
    audit: dict[str, Any], examples: Sequence[Pairs], id_prefix: str, unfolded: bool
) -> _Html:
    shortcuts = audit["shortcuts"]
    ids = [f"{id_prefix}-{number}" for number in range(1, len(shortcuts) + 1)]
    parts = [_tag("h1", _title(audit))]
    parts += [_tag("p", paragraph) for paragraph in _wording._introduction(audit)]
    parts += [_tag('p class="warning"', warning) for warning in _wording._warnings(audit)]
    has_overview = sum(shortcut["label"] is not None for shortcut in shortcuts) > 1
    if has_overview:
        parts += _overview(audit, ids)
        parts += _advice(audit)
        parts += [_tag("h2", "The findings, one by one"), _picture(shortcuts)]
    for number, (shortcut, rows) in enumerate(zip(shortcuts, examples, strict=True), start=1):
        summary = _tag("summary", *_heading(number, shortcut, audit))
        details = f'details id="{ids[number - 1]}"'
        if unfolded:
            details += " open"
        parts.append(_tag(details, summary, *_section(shortcut, rows, audit)))
    if not has_overview:
        parts += _advice(audit)
    # Without the last two classes, a notebook would typeset whatever lies between dollar signs.
    return _tag('div class="bai-audit tex2jax_ignore mathjax_ignore"', *parts)


def _heading(number: int, shortcut: dict[str, Any], audit: dict[str, Any]) -> list[str]:
    name = _wording._shortened(shortcut["name"], 60)
    return [f"{number}. {_wording._headline(shortcut, audit)}", " ", _tag("code", f"[{name}]")]


def _advice(audit: dict[str, Any]) -> list[_Html]:
    parts = [_tag("p", remark) for remark in _wording._remarks(audit)]
    advice = _wording._advice(audit)
    if advice:
        parts.append(_tag("h2", "What to do"))
    for sentences, command in advice:
        parts.append(_tag("p", sentences))
        if command:
            parts.append(_tag("pre", command))
    return parts


# All findings at a glance


def _overview(audit: dict[str, Any], ids: list[str]) -> list[_Html]:
    """A table with a row for each finding. On a narrow screen, each row becomes a few lines."""
    columns = ["Training", "Held out", "Strength"]
    if audit["model"]:
        columns.append("Model relies on it")
    rows = []
    for number, shortcut in enumerate(audit["shortcuts"], start=1):
        headline, *name = _heading(number, shortcut, audit)
        link = _tag(f'a href="#{ids[number - 1]}"', headline)
        cells = [_tag("td", link, _which_label(shortcut), *name)]
        for column, text in zip(columns, _overview_cells(shortcut), strict=False):
            cells.append(_tag(f'td title="{column}"', text))
        rows.append(_tag("tr", *cells))
    key = (
        'Below, "30% → 90%" means that the label is on 30% of all rows, and on 90% of those with '
        "the shortcut. Strength is how much of the uncertainty about the label a shortcut removes. "
        "At 100% it would decide every row."
    )
    return [_tag("p", key), _table("overview", ["Finding", *columns], rows)]


def _which_label(shortcut: dict[str, Any]) -> str:
    """The label that a finding's figures are about, unless its headline names it."""
    if shortcut["label"] is None or (":" in shortcut["name"] and shortcut.get("found", True)):
        return ""
    return f" (figures for {_wording._quoted(shortcut['label'])})"


def _overview_cells(shortcut: dict[str, Any]) -> list[str]:
    cells = ["", "", ""]
    if shortcut["label"] is not None:
        cells = [_rise(shortcut), _rise(shortcut["held_out"]), _wording._explained(shortcut)]
    if "model" in shortcut:
        cells.append(_wording._reliance(shortcut["model"]))
    return cells


def _rise(counted: dict[str, Any]) -> str:
    if counted["rows"] == 0:
        return "no rows"
    return f"{counted['prior']:.0%} → {counted['share']:.0%}"


def _table(kind: str, header: Sequence[str], rows: Sequence[_Html]) -> _Html:
    head = _tag("thead", _tag("tr", *(_tag("th", cell) for cell in header)))
    return _tag(f'table class="{kind}"', head, _tag("tbody", *rows))


def _picture(shortcuts: list[dict[str, Any]]) -> _Html:
    """The overview's column Training, as a line for each finding."""
    names = []
    priors = []
    shares = []
    for number, shortcut in enumerate(shortcuts[:_MOST_IN_PICTURE], start=1):
        if shortcut["label"] is not None:
            # The number alone stands for a name in a script that matplotlib's font may lack.
            name = shortcut["name"] if shortcut["name"].isascii() else ""
            names.append(plain(f"{number}. {name}"))
            priors.append(100 * shortcut["prior"])
            shares.append(100 * shortcut["share"])

    figure, (ax,) = panels(width=5.5, height=1.2 + 0.25 * len(names))
    places = range(len(names))
    ax.hlines(places, priors, shares, "#bbbbbb")
    ax.plot(priors, places, "|", color="black", label="in all training rows")
    ax.plot(shares, places, "o", color=PALETTE[0], label="in those with the shortcut")
    ax.set_yticks(places, names)
    ax.set_ylim(len(names) - 0.5, -0.5)  # the first at the top
    ax.set(xlim=(0, 102), xlabel="share of the label that it goes with (%)")
    legend_below(figure, ax)
    figure.set_dpi(180)
    source = "data:image/png;base64," + base64.b64encode(figure._repr_png_()).decode()
    description = "For each finding, the share of its label in all rows and in those that have it"
    return _Html(f'<img width="560" alt="{description}" src="{source}">')


# One finding


def _section(shortcut: dict[str, Any], examples: Pairs, audit: dict[str, Any]) -> list[_Html]:
    evidence = []
    for topic, sentences in _wording._evidence(shortcut, audit):
        evidence += [_tag("dt", topic), _tag("dd", sentences)]
    parts = [_tag("dl", *evidence)]

    changes = shortcut.get("model", {}).get("examples", [])
    if changes:
        parts.append(_tag("p", _wording._examples_title(shortcut)))
        parts += [_before_and_after(change, audit) for change in changes]
    if shortcut["label"] is not None:
        parts.append(_bars(shortcut, audit))
        parts.append(_tag("p", f"Some training rows {_wording._which_rows(shortcut, audit)}:"))
        parts += [_training_row(examples.take([i]), shortcut, audit) for i in range(len(examples))]
    return parts


def _bars(shortcut: dict[str, Any], audit: dict[str, Any]) -> _Html:
    """The share of the finding's label in its own stratum, and in the largest of the others."""
    strata = shortcut["strata"]
    sizes = {title: sum(by_label.values()) for title, by_label in strata.items()}
    largest = sorted(sizes, key=lambda title: sizes[title])[-_MOST_BARS:]
    rows = []
    for title, size in sizes.items():
        if title == shortcut["where"] or title in largest:
            share = strata[title][shortcut["label"]] / size
            bar = _tag(f'i style="width: {share:.1%}"')
            cells = [_wording._stratum(title, shortcut), f"{size:,}", f"{share:.0%}", bar]
            rows.append(_tag("tr", *(_tag('td dir="auto"', cell) for cell in cells)))
    label = _wording._quoted(shortcut["label"])
    header = [_wording._strata_title(shortcut, audit), "Rows", "Share", f"that are {label}"]
    return _table("bars", header, rows)


def _training_row(row: Pairs, shortcut: dict[str, Any], audit: dict[str, Any]) -> _Html:
    (label,) = row.labels
    role = "Follows the pattern" if label == shortcut["label"] else "An exception"
    caption = _tag("p", _tag("strong", f"{role}: labelled {_wording._quoted(label)}"))
    texts = _mark_shortcut(shortcut["name"], row.text_a + (row.text_b or []))
    return _tag('div class="example"', caption, *_texts(texts, audit))


def _before_and_after(example: dict[str, Any], audit: dict[str, Any]) -> _Html:
    before = [text for text in example["before"] if text is not None]
    after = [text for text in example["after"] if text is not None]
    answer_before, answer_after = _wording._answers(example, audit)
    return _tag(
        'div class="example"',
        *_texts(list(map(_mark_difference, before, after)), audit),
        _tag("p", _tag("strong", f"→ {answer_before}")),
        *_texts(list(map(_mark_difference, after, before)), audit),
        _tag("p", _tag("strong", f"→ {answer_after}")),
    )


def _texts(texts: list[_Marked], audit: dict[str, Any]) -> list[_Html]:
    """A paragraph for each text of a row. Those of a pair are named."""
    paragraphs = []
    for name, text in zip(_wording._text_names(audit), texts, strict=False):
        pieces = _excerpt(text, _LETTERS)
        shown = [_tag("mark", piece) if is_marked else piece for piece, is_marked in pieces]
        caption = _tag('span class="quiet"', f"{name}: ") if len(texts) == 2 else ""
        paragraphs.append(_tag("p", caption, _tag('span dir="auto"', *shown)))
    return paragraphs
