"""An audit in plain sentences. The terminal and the HTML page both show these.

`audit` is the dict that --json prints, and `shortcut` is one of its "shortcuts".
"""

from typing import Any

from ..shortcuts import named
from .findings import _MOST_CLASSES

CAUTION = (
    'A count cannot tell a shortcut from a true cue: "awful" does make a review bad, and "bird" '
    "does not. Read the rows, and remove only what should not decide the label."
)
_IN_MEMORY = "your table"  # the audit's "data", where that has no file
_CONCLUSIONS = {
    "yes": "It relies on this.",
    "perhaps": "It may rely on this, because it is less accurate where this misleads.",
    "not shown": "These rows do not show that it relies on this.",
}
_LENGTHS = {
    "shortest": "among the shortest",
    "short": "short",
    "middling": "of middling length",
    "long": "long",
    "longest": "among the longest",
}


def _shortened(text: str, letters: int) -> str:
    return text if len(text) <= letters else text[: letters - 1] + "…"


def _quoted(text: str) -> str:
    return f'"{_shortened(text, 40)}"'


def _listed(names: list[str], most: int) -> str:
    shown = ", ".join(map(_quoted, names[:most]))
    if len(names) > most:
        return f"{shown} and {len(names) - most:,} more"
    return shown


def _counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def _text_names(audit: dict[str, Any]) -> list[str]:
    """What to call the texts of a row, such as "claim" and "evidence"."""
    return audit.get("texts", ["first text", "second text"])


def _introduction(audit: dict[str, Any]) -> list[str]:
    rows = audit["rows"]
    sentences = [
        "A shortcut is something that predicts the label in the data, but should not decide it.",
        f"This audit counted {_counted(rows['train'], 'training row')}, and checked what it found "
        f"on {rows['dev']:,} more, which it held out.",
    ]
    if audit["model"] and audit["shortcuts"]:
        sentences.append(f"It tested the model {audit['model']}.")
    if audit["shortcuts"]:
        sentences.append("In square brackets is the name by which commands know each finding.")
    paragraphs = [" ".join(sentences)]
    if any(_is_undecided(shortcut, audit) for shortcut in audit["shortcuts"]):
        paragraphs.append(CAUTION)
    return paragraphs


def _warnings(audit: dict[str, Any]) -> list[str]:
    return [f"Warning: {warning}" for warning in audit.get("warnings", [])]


def _headline(shortcut: dict[str, Any], audit: dict[str, Any]) -> str:
    name = shortcut["name"]
    if name == "order":
        return _order_headline(shortcut)
    if "terms" in shortcut:
        return _terms_headline(shortcut)

    subject = _subject(name, audit)
    subject = subject[0].upper() + subject[1:]
    is_found = shortcut.get("found", True)
    if not named.word_of(name):
        return f"{subject} {'predicts' if is_found else 'says little of'} the label"
    if shortcut["rows"] == 0:
        return f"{subject} is in no training row"
    if not is_found:
        return f"{subject} has no sure link to a label"
    return f"{subject} goes with the label {_quoted(shortcut['label'])}"


def _terms_headline(shortcut: dict[str, Any]) -> str:
    terms = _listed(shortcut["terms"], 3)
    if "model" not in shortcut:
        return f"Give a model, to test whether it treats {terms} alike"
    share = shortcut["model"]["swap"]["rate"]
    return f"Swapping among {terms} changes {share:.0%} of the model's answers"


def _order_headline(shortcut: dict[str, Any]) -> str:
    if "model" not in shortcut:
        return "Give a model, to test whether it ignores the order of words"
    share = shortcut["model"]["exchange"]["rate"]
    if share is None:
        return "The order of words could not be tested"
    return f"The model misses {share:.0%} of the changes in word order"


def _subject(name: str, audit: dict[str, Any]) -> str:
    """A shortcut's name in words: 'the claim alone' for text-a."""
    texts = _text_names(audit)
    kind, _, word = name.partition(":")
    the_word = f"the {'phrase' if ' ' in word else 'word'} {_quoted(word)}"
    subjects = {
        "word": the_word,
        "word-a": f"{the_word} in the {texts[0]}",
        "word-b": f"{the_word} in the {texts[-1]}",
        "text-a": f"the {texts[0]} alone",
        "text-b": f"the {texts[-1]} alone",
        "overlap": "the share of words that the two texts have in common",
        "length": f"the length of the {texts[-1]}",
        "group": "a row's group",
    }
    return subjects[kind]


def _which_rows(shortcut: dict[str, Any], audit: dict[str, Any]) -> str:
    """What the rows of a finding have in common, to follow the word "rows"."""
    name = shortcut["name"]
    where = shortcut["where"]
    texts = _text_names(audit)
    if name == "overlap":
        return f"where {where} of the words of the {texts[-1]} are also in the {texts[0]}"
    if name == "length":
        return f"whose {texts[-1]} is {_LENGTHS[where]}"
    if name == "group":
        return f"in the group {_quoted(where)}"
    if name in ("text-a", "text-b"):
        guess = _quoted(where.removeprefix("suggests "))
        return f"where a simple classifier that reads {_subject(name, audit)} guesses {guess}"
    return "with it"


def _strata_title(shortcut: dict[str, Any], audit: dict[str, Any]) -> str:
    """What the strata of a finding differ in, as the heading of a column."""
    name = shortcut["name"]
    if name in ("text-a", "text-b"):
        return f"The guess from {_subject(name, audit)}"
    titles = {"overlap": "Shared words", "length": "Length, in fifths", "group": "Group"}
    return titles.get(name, "Training rows")


def _stratum(title: str, shortcut: dict[str, Any]) -> str:
    if shortcut["name"] in ("text-a", "text-b"):
        return title.removeprefix("suggests ")
    return title


def _evidence(shortcut: dict[str, Any], audit: dict[str, Any]) -> list[tuple[str, str]]:
    """All that is known of a finding, as (topic, sentences)."""
    lines = []
    if shortcut.get("removed"):
        lines.append(("Run", "The run set out to remove this."))
    if "terms" in shortcut:
        lines.append(("Training", _terms_in_training(shortcut)))
    elif shortcut["rows"]:
        lines += _counts_in_data(shortcut, audit)
    if "model" in shortcut:
        lines += _tests_of_model(shortcut["model"], audit)
    return lines


def _terms_in_training(shortcut: dict[str, Any]) -> str:
    if shortcut["rows"] == 0:
        return "No row has any of these terms."
    terms = f"{len(shortcut['strata']):,} of the {len(shortcut['terms']):,} terms"
    return f"{terms} occur, in {_counted(shortcut['rows'], 'row')}."


def _counts_in_data(shortcut: dict[str, Any], audit: dict[str, Any]) -> list[tuple[str, str]]:
    label = _quoted(shortcut["label"])
    held_out = shortcut["held_out"]
    in_training = (
        f"Of the {_counted(shortcut['rows'], 'row')} {_which_rows(shortcut, audit)}, "
        f"{shortcut['share']:.0%} are {label}, against {shortcut['prior']:.0%} of all rows."
    )
    in_held_out = "No such row, so this could not be checked."
    if held_out["rows"]:
        in_held_out = (
            f"{held_out['share']:.0%} of {_counted(held_out['rows'], 'such row')}, "
            f"against {held_out['prior']:.0%} of all held-out rows."
        )
    lines = [
        ("Training", in_training),
        ("Held out", in_held_out),
        ("Strength", f"It removes {_explained(shortcut)} of the uncertainty about the label."),
    ]
    if similar := _similar_words(shortcut):
        lines.append(("Similar", f"{_listed(similar, 5)}, in much the same rows."))
    return lines


def _explained(shortcut: dict[str, Any]) -> str:
    return f"{max(shortcut['explained'], 0):.1%}"  # a useless predictor can score below 0


def _similar_words(shortcut: dict[str, Any]) -> list[str]:
    own = shortcut["name"].partition(":")[2]
    words = [name.partition(":")[2] for name in shortcut["also"]]
    return [word for word in dict.fromkeys(words) if word != own]  # a pair may have one twice


def _tests_of_model(model: dict[str, Any], audit: dict[str, Any]) -> list[tuple[str, str]]:
    if "swap" in model:
        return [("Model", _test_of_terms(model["swap"], audit))]
    if "exchange" in model:
        return [("Model", _test_of_order(model["exchange"]))]

    lines = [("Model", _CONCLUSIONS[_reliance(model)])]
    for key, topic, action in (("insert", "Added", "Adding"), ("delete", "Deleted", "Deleting")):
        if key in model and model[key]["rows"]:
            lines.append((topic, _flips(action, model[key], model["neutral"], key)))
    if model["points_right"]["rows"] and model["points_wrong"]["rows"]:
        accuracy = (
            f"{_rate(model['points_right'], 'row')} where this points to the true label, and "
            f"{_rate(model['points_wrong'], 'row')} where it misleads."
        )
        lines.append(("Accuracy", accuracy))
    return lines


def _test_of_terms(rate: dict[str, Any], audit: dict[str, Any]) -> str:
    test = "We wrote each row twice, with nothing changed but the term. A row without one got one"
    if len(_text_names(audit)) == 1:
        test += ", and was cut to a few words, among which a term matters most"
    return f"{test}. The two answers differ for {_rate(rate, 'row')}."


def _test_of_order(rate: dict[str, Any]) -> str:
    if rate["rows"] == 0:
        return "No held-out pair has texts that agree, and that share two words to exchange."
    return (
        "We took pairs whose texts agree, and exchanged two words in one text. The model should "
        f"say that they agree before, and not after. It fails on {_rate(rate, 'pair')}."
    )


def _flips(action: str, rate: dict[str, Any], neutral: dict[str, Any], key: str) -> str:
    sentence = f"{action} it"
    if rate.get("replaces"):
        replaced = [name.partition(":")[2] for name in rate["replaces"]]
        sentence += f" in place of {_listed(replaced, 3)}"
    sentence += f" changes {_rate(rate, 'answer')}."
    if neutral[key]["rows"]:
        word = _quoted(neutral["name"].partition(":")[2])
        sentence += f" The neutral word {word} changes {_rate(neutral[key], 'answer')}."
    return sentence


def _reliance(model: dict[str, Any]) -> str:
    """Whether the model relies on a finding, as a key of _CONCLUSIONS."""
    if model["taken_by"] == ["accuracy"]:  # rows where a shortcut misleads may just be harder
        return "perhaps"
    return "yes" if model["taken_by"] else "not shown"


def _rate(rate: dict[str, Any], noun: str) -> str:
    interval = f"{100 * rate['low']:.0f} to {100 * rate['high']:.0f}"
    return f"{rate['rate']:.0%} ({interval}) of {_counted(rate['rows'], noun)}"


def _answers(example: dict[str, Any], audit: dict[str, Any]) -> list[str]:
    """What the model said before and after a change of text: its class, and how sure it was."""
    answers = []
    for probabilities in (example["p_before"], example["p_after"]):
        best = probabilities.index(max(probabilities))
        answers.append(f"{_quoted(audit['classes'][best])} at {probabilities[best]:.0%}")
    return answers


def _examples_title(shortcut: dict[str, Any]) -> str:
    if shortcut["name"] == "order":
        return "The changes that the model misses most:"
    return "The texts whose answers differ most:"


def _remarks(audit: dict[str, Any]) -> list[str]:
    """What follows the findings."""
    remarks = []
    if not audit["shortcuts"]:
        remarks.append(
            "No shortcut was found. One that is not a word, or is in few rows, can be missed."
        )
    if audit["not_found"]:
        subjects = "; ".join(_subject(name, audit) for name in audit["not_found"])
        remarks.append(f"Tested, and too weak to list: {subjects}.")
    if len(audit.get("classes", ())) > _MOST_CLASSES:
        remarks.append(
            f"Words were counted in all rows, and the rest in those of the {_MOST_CLASSES} "
            "commonest classes."
        )
    if any("model" in shortcut for shortcut in audit["shortcuts"]):
        remarks.append("A range in round brackets is a 95% interval.")
    return remarks


def _is_worth_removing(shortcut: dict[str, Any], audit: dict[str, Any]) -> bool:
    """Whether it should not decide the label, and yet it does. Of a word, only the user knows."""
    if shortcut.get("removed") or _is_undecided(shortcut, audit):
        return False
    if "terms" in shortcut and "model" in shortcut:
        return shortcut["model"]["swap"]["rate"] > 0
    if "model" in shortcut:
        return bool(shortcut["model"]["taken_by"])
    return shortcut.get("found", True)


def _is_undecided(shortcut: dict[str, Any], audit: dict[str, Any]) -> bool:
    """Whether a search found it, and it may as well be a true cue as a shortcut."""
    was_asked_for = shortcut.get("named") or shortcut.get("removed")
    return not was_asked_for and not _is_never_a_cue(shortcut, audit)


def _is_never_a_cue(shortcut: dict[str, Any], audit: dict[str, Any]) -> bool:
    return len(_text_names(audit)) == 2 and shortcut["name"] in named.OF_PAIRS


def _advice(audit: dict[str, Any]) -> list[tuple[str, str | None]]:
    """What to do next, as (sentences, something to type or None)."""
    advice: list[tuple[str, str | None]] = []
    for number, shortcut in enumerate(audit["shortcuts"], start=1):
        # Every finding that the user named gets its command, and of the others only the first.
        if _is_worth_removing(shortcut, audit) and (shortcut.get("named") or not advice):
            advice.append((_why_to_remove(number, shortcut, audit), shortcut["command"]))

    if not any(_is_undecided(shortcut, audit) for shortcut in audit["shortcuts"]):
        return advice
    if len(_text_names(audit)) == 1:
        sentence = "In single texts, most words that predict the label are true cues. Keep those."
        advice += [(sentence, None), _how_to_test_terms(audit)]
    if "command" in audit:
        sentence = "To remove a finding that you judge to be a shortcut, put its name for NAME:"
        advice.append((sentence, audit["command"]))
    return advice


def _why_to_remove(number: int, shortcut: dict[str, Any], audit: dict[str, Any]) -> str:
    if shortcut["name"] == "order":
        return "To teach a model that the order of words matters:"
    if "terms" in shortcut:
        return f"To make the model treat the terms of finding {number} alike:"
    if _is_never_a_cue(shortcut, audit):
        return f"Finding {number} should not decide the label of a pair. Remove it with:"
    return f"If finding {number} should not decide the label, remove it with:"


def _how_to_test_terms(audit: dict[str, Any]) -> tuple[str, str]:
    sentence = (
        "A model may lean on words that no count shows, such as names or countries. To test terms "
        "that should make no difference, audit the model with:"
    )
    if audit["data"] == _IN_MEMORY:
        return sentence, 'shortcut=["words:India,Iraq,Norway"]'
    return sentence, "--shortcut words:India,Iraq,Norway"
