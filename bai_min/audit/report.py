"""An audit for people: a short table, and one page that needs no other file."""

import base64
import html
from collections.abc import Sequence
from typing import Any

from ..data import Pairs
from ..output.plots import PALETTE, legend_below, panels, plain
from ..output.tables import percent, printable, table
from ..shortcuts.named import STRATA

CAUTION = (
    'A count cannot tell a shortcut from a true cue: "awful" does make a review bad, and "bird" '
    "does not. Read the rows, and remove only what should not decide the label."
)
_STYLE = f"""
body {{ font: 16px/1.45 system-ui, sans-serif; max-width: 62em; margin: auto; padding: 1em }}
h2 {{ border-top: 1px solid #ccc; padding-top: 1em; margin-top: 1.5em }}
h1, h2, p, pre, strong, .bars td {{ overflow-wrap: anywhere }}
pre {{ background: #f3f3f3; padding: .7em; white-space: pre-wrap }}
blockquote {{ margin: .7em 0; padding-left: .8em; border-left: 3px solid #ccc; font-size: .9em }}
blockquote p {{ margin: .15em 0 }}
img {{ max-width: 100% }} div {{ overflow-x: auto; margin: 1em 0 }}
table {{ border-collapse: collapse; width: 100%; font-size: .9em }}
th, td {{ text-align: left; padding: .3em .6em; border-bottom: 1px solid #e5e5e5 }}
.wide td, .bars td + td {{ white-space: nowrap }}
.bars td:first-child {{ width: 30% }} .bars td:last-child {{ width: 45% }}
.bars i {{ display: block; height: 1em; background: {PALETTE[0]} }}
"""


def _summary(audit: dict[str, Any]) -> list[tuple[list[str], list[list[str]]]]:
    """The data's table and, with a model, the model's: each a header and rows."""
    data, model = [], []
    for i, s in enumerate(audit["shortcuts"], 1):
        name, held = f"{i}. {s['name'][:40]}", s["held_out"]
        where = f" ({s['where'][:20]})" if s["name"] in STRATA else ""
        data.append([name + where, s["label"][:30], f"{s['rows']:,}"])
        data[-1] += [f"{s['prior']:.0%} → {s['share']:.0%}", f"× {s['odds_ratio']:.1f}"]
        data[-1] += [f"{held['share']:.0%} of {held['rows']:,}" if held["rows"] else ""]
        data[-1] += [f"{percent(s['explained'])}%", _also(s, 26)]
        if m := s.get("model"):
            rates = [m.get(key) for key in ("points_right", "points_wrong", "insert", "delete")]
            taken = ", ".join(m["taken_by"]) or "not shown"
            model.append([name, *map(_rate, rates), taken])
    controls = [s.get("model", {}).get("neutral") for s in audit["shortcuts"]]
    for name, m in {m["name"]: m for m in controls if m}.items():
        model.append([f"neutral {name[:40]}", "", "", _rate(m["insert"]), _rate(m["delete"]), ""])
    headers = (
        "shortcut|goes with|rows|label's share|odds|held out|explains|also",
        "shortcut|accuracy if it is right|if it is wrong|flips if inserted|if deleted|taken, by",
    )
    return [(h.split("|"), rows) for h, rows in zip(headers, (data, model), strict=True) if rows]


def _also(shortcut: dict[str, Any], letters: int) -> str:
    names = [shortcut["name"], *shortcut["also"]]  # a pair's two texts may give a word twice
    text = ", ".join([*dict.fromkeys(name.partition(":")[2] for name in names)][1:])
    return text if len(text) <= letters else text[: letters + 1].rpartition(",")[0]


def _rate(r: dict[str, Any] | None) -> str:
    if not r or not r["rows"]:
        return ""
    return f"{r['rate']:.0%} ({100 * r['low']:.0f} to {100 * r['high']:.0f})"


def _remarks(audit: dict[str, Any]) -> list[str]:
    lines = [
        f"Counted on {audit['rows']['train']:,} rows, and checked on {audit['rows']['dev']:,}."
    ]
    if audit["model"] and audit["shortcuts"]:
        lines[0] += f" Model: {audit['model']}. Brackets hold 95% intervals."
    if audit["not_found"]:
        lines.append(f"Tested, and too weak to name: {', '.join(audit['not_found'])}.")
    none = "No shortcut was found. One that is not a word, or is in few rows, can be missed."
    return [*lines, CAUTION if audit["shortcuts"] else none]


def as_text(audit: dict[str, Any]) -> str:
    tables = [table(h, [[*map(printable, row)] for row in rows]) for h, rows in _summary(audit)]
    lines = _remarks(audit)
    for first in audit["shortcuts"][:1]:
        lines += ["This removes the first. --shortcut takes any of the names, or several:"]
        lines += [f"  {first['command']}"]
    return "\n\n".join([*tables, "\n".join(map(printable, lines))])


class _Html(str):
    """Markup of ours. Any other string is a user's, and is escaped on its way into a tag."""


def _tag(opening: str, *parts: str) -> _Html:
    inner = "".join(p if isinstance(p, _Html) else html.escape(printable(p)) for p in parts)
    return _Html(f"<{opening}>{inner}</{opening.split()[0]}>\n")


def _table(kind: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> _Html:
    body = [_tag("tr", *(_tag('td dir="auto"', cell) for cell in row)) for row in rows]
    head = _tag("tr", *(_tag("th", cell) for cell in header))
    return _tag("div", _tag(f'table class="{kind}"', head, *body))


def _picture(shortcuts: list[dict[str, Any]]) -> _Html:
    figure, (ax,) = panels(width=5.5, height=1.2 + 0.25 * len(shortcuts))
    before, after = ([100 * s[key] for s in shortcuts] for key in ("prior", "share"))
    places = range(0, -len(shortcuts), -1)
    ax.hlines(places, before, after, "#bbbbbb")
    ax.plot(before, places, "|", color="black", label="in all rows")
    ax.plot(after, places, "o", color=PALETTE[0], label="in rows with the shortcut")
    # Numbers alone stand for names in a script that matplotlib's font may lack.
    names = [f"{i}. {s['name'] * s['name'].isascii()}" for i, s in enumerate(shortcuts, 1)]
    ax.set_yticks(places, map(plain, names))
    ax.set(xlim=(0, 102), xlabel="share of the label that it goes with (%)")
    legend_below(figure, ax)
    figure.set_dpi(180)
    source = f"data:image/png;base64,{base64.b64encode(figure._repr_png_()).decode()}"
    return _Html(f'<img width="560" alt="The shares of the first table" src="{source}">')


def _section(i: int, s: dict[str, Any], examples: Pairs) -> list[str]:
    bars, sizes = [], {title: sum(counts.values()) for title, counts in s["strata"].items()}
    shown = {s["where"], *sorted(sizes, key=sizes.__getitem__)[-12:]}
    for title in filter(shown.__contains__, sizes):
        share = s["strata"][title][s["label"]] / sizes[title]
        bar = _tag(f'i style="width: {share:.1%}"')
        bars.append([title, f"{sizes[title]:,}", f"{share:.0%}", bar])
    quotes = []
    for *texts, label in examples.rows():
        lines = [_tag('p dir="auto"', text[:300] + "…" * (len(text) > 300)) for text in texts]
        quotes.append(_tag("blockquote", _tag("strong", label), *lines))
    return [
        _tag("h2", f"{i}. {s['name']} goes with {s['label']}"),
        _tag("p", f"With it go: {_also(s, 150)}." if s["also"] else ""),
        _table("bars", ["", "rows", "share", f"of the label {s['label'][:30]}"], bars),
        _tag("p", f"Examples ({s['where']}):"),
        *quotes,
        _tag("p", "If this should not decide the label, remove it:"),
        _tag("pre", s["command"]),
    ]


def as_html(audit: dict[str, Any], examples: Sequence[Pairs]) -> str:
    title, shortcuts = f"Shortcuts in {audit['data']}", audit["shortcuts"]
    body: list[str] = [_tag("h1", title), *(_tag("p", line) for line in _remarks(audit))]
    keys = (
        "The label's share goes from all training rows to those with the shortcut. Held out is "
        "that share in unseen rows. Explains is the part of the label's entropy accounted for.",
        "The model's accuracy where the shortcut points to the right label and to a wrong one, "
        "and how many of its answers change when the word is inserted or deleted.",
    )
    for (header, rows), key in zip(_summary(audit), keys, strict=False):
        body += [_table("wide", header, rows), _tag("p", _tag("small", key))]
    body += [_picture(shortcuts[:30])] if shortcuts else []
    for i, (shortcut, pairs) in enumerate(zip(shortcuts, examples, strict=True), 1):
        body += _section(i, shortcut, pairs)
    meta = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head = _tag("head", _Html(meta), _tag("title", title), _tag("style", _Html(_STYLE)))
    return "<!doctype html>\n" + _tag('html lang="en"', head, _tag("body", *body))
