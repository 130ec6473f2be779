"""An audit in words and tables. The terminal and report.html both show these same records.

`audit` is the dict that --json prints, and `found` is one of its "shortcuts".
"""

from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from jinja2 import Environment, PackageLoader

from ..data import Pairs
from ..output.messages import flag
from ..output.tables import Report, Table, as_text, printable, shortened
from ..shortcuts import named
from ..shortcuts.overlap import cut_at_words, words
from ..shortcuts.terms import delete_phrase
from .findings import MOST_CLASSES

_Figures = dict[str, Any]
_Marked = list[tuple[str, bool]]  # a text in pieces, and whether each is marked
_Quote = tuple[list[_Marked], str]  # a row's texts, and its label or the model's answer


@dataclass(repr=False)
class Audit:
    """What `audit` returns. A notebook shows its report, and so does `print`."""

    content: dict[str, Any]  # what --json prints
    examples: list[Pairs]  # some training rows for each finding

    @property
    def shortcuts(self) -> list[_Figures]:
        """A dict for each finding. docs/audit.md lists the keys."""
        return self.content["shortcuts"]

    def __repr__(self) -> str:
        report = _opening(self.content)
        for number, found in enumerate(self.shortcuts, start=1):
            is_a_plain_word = named.word_of(found["name"]) and "named" not in found
            if "model" in found or not is_a_plain_word:  # of which the table has said enough
                title = f"{number}. {shortened(found['name'])}"
                report += [f"{title}: {_headline(found, self.content)}", *_tests(found)]
            rows = [[_starred(texts), answer] for texts, answer in _changes(found, self.content)]
            if rows and "named" in found:  # for every word, they would bury the list
                report.append(Table(["its worst texts, before and after", "its answer"], rows[:6]))
        return as_text(report + _advice(self.content))

    def html(self, is_page: bool = False) -> str:
        pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
        pages.filters["printable"] = printable
        sections = []
        for found, rows in zip(self.shortcuts, self.examples, strict=True):
            summary = [_headline(found, self.content), *_tests(found)]
            quotes = [_training_row(found["name"], *row) for row in rows.rows()]
            sections.append((found, summary, _changes(found, self.content), quotes))
        parts = {"opening": _opening(self.content), "advice": _advice(self.content)}
        template = pages.get_template("report.html")
        return template.render(parts, audit=self.content, sections=sections, is_page=is_page)

    _repr_html_ = html


def _opening(audit: _Figures) -> Report:
    tested = f", on which it also tested the model {audit['model']}" if audit["model"] else ""
    report: Report = [
        "A shortcut predicts the label in the data, but should not decide it. This audit counted "
        f"in {audit['rows']['train']:,} training rows, and checked on {audit['rows']['dev']:,} "
        f"held-out rows{tested}. It quotes the data as it is, with any offensive words.",
        *audit["warnings"],
    ]
    if not audit["shortcuts"]:
        report.append("No shortcut was found. One that is rare, or is not a word, can be missed.")

    rows = []
    for number, found in enumerate(audit["shortcuts"], start=1):
        cells = ["", "", "", ""]
        if found["label"] is not None:
            strength = f"{max(found['explained'], 0):.1%}"  # a useless predictor can be below 0
            cells = [strength, shortened(found["label"]), _rise(found), _rise(found["held_out"])]
        cells += [_reliance(found["model"])] if audit["model"] else []
        rows.append([f"{number}. {shortened(found['name'])}", *cells])
    if any(found["label"] for found in audit["shortcuts"]):
        header = ["finding", "strength", "label", "training", "held out", "model relies"]
        report.append(Table(header[: len(rows[0])], rows))
        report.append(
            'Strength is how much of the uncertainty about the label a finding removes. "30% → 90% '
            'of 50" means that the label is on 30% of all rows, and on 90% of the 50 rows with it.'
        )
    if audit["not_found"]:
        report.append(f"Tested, and too weak to list: {', '.join(audit['not_found'])}.")
    if len(audit["classes"]) > MOST_CLASSES:
        report.append(f"Except for words, only the {MOST_CLASSES} commonest classes were counted.")
    return report


def _rise(counted: _Figures) -> str:
    if counted["rows"] == 0:
        return "no rows"
    return f"{counted['prior']:.0%} → {counted['share']:.0%} of {counted['rows']:,}"


def _reliance(model: _Figures) -> str:
    if model["taken_by"] == ["accuracy"]:  # rows where a shortcut misleads may just be harder
        return "perhaps"
    return "yes" if model["taken_by"] else "not shown"


def _headline(found: _Figures, audit: _Figures) -> str:
    """A finding in a few sentences."""
    kind, _, word = found["name"].partition(":")
    first, last = audit["texts"][0], audit["texts"][-1]
    where = shortened(found["where"] or "")
    guess = where.removeprefix("suggests ")
    which_rows = {
        "word": f'have "{word}"',
        "word-a": f'have "{word}" in the {first}',
        "word-b": f'have "{word}" in the {last}',
        "words": f"have one of the terms {shortened(', '.join(found.get('terms', [])), 60)}",
        "text-a": f'suggest "{guess}" to a simple classifier that reads the {first} alone',
        "text-b": f'suggest "{guess}" to a simple classifier that reads the {last} alone',
        "overlap": f"have {where} of the words of the {last} in the {first} too",
        "length": f'are in the range "{where}", by the length of the {last}',
        "group": f'are in the group "{where}"',
    }
    if kind == "order":
        text = "To ignore word order is a shortcut: exchanging two words can change a meaning."
    elif found["label"] is None:
        text = f"{found['rows']:,} training rows {which_rows[kind]}."
    else:
        total = sum(sum(by_label.values()) for by_label in found["strata"].values())
        text = (
            f"{found['rows']:,} training rows {which_rows[kind]}. Of those, {found['share']:.0%} "
            f'are "{shortened(found["label"])}", against {found["prior"]:.0%} of all {total:,}.'
        )
        text += "" if found["found"] else " That link is weak, or may be chance."
    if found.get("removed"):
        text += " The run set out to remove this."
    if "model" in found:
        text += f" Does the model rely on it? {_reliance(found['model']).capitalize()}."
    return text


def _tests(found: _Figures) -> Report:
    """A table of each test of the model, if any had rows."""
    model = found.get("model", {})
    rates = {
        "answers that change if only the term does": model.get("swap"),
        "changes of order that it misses": model.get("exchange"),
    }
    if "neutral" in model:
        neutral = f'the neutral word "{model["neutral"]["name"].partition(":")[2]}"'
        rivals = " or ".join(name.partition(":")[2] for name in model["insert"]["replaces"])
        added = f"put in place of {rivals}" if rivals else "added"
        rates[f"answers that change if it is {added}"] = model["insert"]
        rates[f"… and if {neutral} is added"] = model["neutral"]["insert"]
        if model["delete"]["rows"]:
            rates["answers that change if it is deleted"] = model["delete"]
            rates[f"… and if {neutral} is deleted"] = model["neutral"]["delete"]
    rates["accuracy where it points to the true label"] = model.get("points_right")
    rates["accuracy where it misleads"] = model.get("points_wrong")
    rows = []
    for title, rate in rates.items():
        if rate and rate["rows"]:
            interval = f"{rate['low']:.0%} to {rate['high']:.0%}"
            rows.append([title, f"{rate['rate']:.0%} of {rate['rows']:,}", interval])
    if model and not rows:
        return ["No held-out row allows this test, within the part of it that the model reads."]
    return [Table(["test of the model", "rate", "95% interval"], rows)] if rows else []


def _advice(audit: _Figures) -> Report:
    """What to do next. Of a word that a search found, only the user knows whether it is a cue."""
    report: Report = []
    is_undecided = False
    for number, found in enumerate(audit["shortcuts"], start=1):
        is_never_a_cue = len(audit["texts"]) == 2 and found["name"] in named.OF_PAIRS
        is_there = found["model"]["taken_by"] if "model" in found else found["found"]
        is_undecided |= "named" not in found and not is_never_a_cue
        # Each finding that the user named gets its command, and of the others only the first.
        is_wanted = found.get("named") or (is_never_a_cue and not report)
        if is_wanted and is_there and found["command"] and not found.get("removed"):
            report.append(f"If finding {number} should not decide the label, remove it with:")
            report.append(f"  {found['command']}")
    if is_undecided:
        report.append(
            'A count cannot tell a shortcut from a true cue: "awful" does make a review bad, and '
            '"bird" does not. Keep the cues. To remove a shortcut, put its name for NAME:'
        )
        report.append(f"  {audit['command']}")
    if report and audit["command"].startswith("fit("):
        names = "data and dev stand" if ", dev=dev" in audit["command"] else "data stands"
        report.append(f"There, fit is bai_min.fit, and {names} for what you gave to audit.")
    if is_undecided and len(audit["texts"]) == 1:
        report.append(
            "A model may also lean on words that no count shows, such as names or countries. To "
            f"test that, audit the model with {flag('shortcut', 'words:India,Iraq,Norway')}"
        )
    return report


def _changes(found: _Figures, audit: _Figures) -> list[_Quote]:
    """The texts that the model did worst on, each before and then after its change."""
    quotes = []
    for example in found.get("model", {}).get("examples", []):
        for own, other in [("before", "after"), ("after", "before")]:
            both = zip(example[own], example[other], strict=True)
            sureness, answer = max(zip(example[f"p_{own}"], audit["classes"], strict=True))
            texts = [_marked(text, rival) for text, rival in both if text is not None]
            quotes.append((texts, f"{shortened(answer)} at {sureness:.0%}"))
    return quotes


def _training_row(name: str, text_a: str, text_b: str, label: str) -> _Quote:
    """The row, with the word of a shortcut marked, or the words that its texts share."""
    texts = {"text_a": text_a, "text_b": text_b}
    without = dict(texts)
    column, word = named.word_of(name) or ("", "")
    if word:
        without[column], _ = delete_phrase(texts[column], word.split())
    elif name == "overlap":
        shared = set(words(text_a))
        without["text_b"] = "".join(p for p in cut_at_words(text_b) if p.lower() not in shared)
    return [_marked(text, without[key]) for key, text in texts.items() if text], label


def _marked(text: str, other: str) -> _Marked:
    """Some forty words of the text, around the first place where it differs from the other."""
    pieces = cut_at_words(text)  # words and gaps, in turn
    matcher = SequenceMatcher(None, pieces, cut_at_words(other), autojunk=len(pieces) > 1000)
    spans = [(i, j) for how, i, j, _, _ in matcher.get_opcodes() if how != "equal"]
    changed = {place for i, j in spans for place in range(i, j) if pieces[place].strip()}
    start = max(min(spans[0][0] - 30 if spans else 0, len(pieces) - 80), 0)
    shown = [(shortened(piece), i in changed) for i, piece in enumerate(pieces)][start : start + 80]
    before = [("…", False)] if start > 0 else []
    after = [("…", False)] if start + 80 < len(pieces) else []
    return before + shown + after


def _starred(texts: list[_Marked]) -> str:
    return " / ".join("".join(f"*{p}*" if marked else p for p, marked in text) for text in texts)
