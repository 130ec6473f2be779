"""Shortcuts that we put into real text ourselves, so that the truth about them is known."""

import random
from collections.abc import Sequence
from dataclasses import replace

from ..data import Pairs, label_ids

# Common enough to be one token for BERT, and rare enough in the tasks to mean nothing there.
_PLANTED_WORDS = "violin tiger marble cactus comet walnut anchor velvet dolphin lantern".split()


def planted_word(shortcut: int, label: int, classes: int) -> str:
    lap, index = divmod(shortcut * classes + label, len(_PLANTED_WORDS))
    return f"{_PLANTED_WORDS[index]}{lap or ''}"


def plant(pairs: Pairs, classes: Sequence[str], rates: Sequence[float], seed: int | str) -> Pairs:
    """For each rate, open the last text with its class's word that often, else with another's."""
    texts = list(pairs.text_b or pairs.text_a)
    known = list(pairs.extra.get("shortcut", [""] * len(pairs)))
    k = len(classes)
    for shortcut, rate in enumerate(rates):
        rng = random.Random(f"{seed} {shortcut}")
        for i, label in enumerate(label_ids(pairs, classes).tolist()):
            right, other = rng.random() < rate, (label + rng.randrange(1, k)) % k
            points_to = label if right else other
            texts[i] = f"{planted_word(shortcut, points_to, k)} {texts[i]}"
            known[i] = f"{known[i]}|{classes[points_to]}".removeprefix("|")
    pairs = replace(pairs, extra=pairs.extra | {"shortcut": known})
    return replace(pairs, text_b=texts) if pairs.text_b else replace(pairs, text_a=texts)
