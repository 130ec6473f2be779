"""Shortcuts that we put into real text ourselves, so that the truth about them is known.

With two classes and a rate of 0.9, "violin" opens 90% of the first class's rows and 10% of the
second's. "tiger" opens all the others. A second rate plants a second shortcut, with other words.
"""

import random
from collections.abc import Sequence
from dataclasses import replace

from ..data import Pairs, label_ids

# Common enough to be one token for BERT, and rare enough in the tasks to mean nothing there.
_PLANTED_WORDS = "violin tiger marble cactus comet walnut anchor velvet dolphin lantern".split()


def planted_word(shortcut: int, label: int, classes: int) -> str:
    """The word of this shortcut for this label. After the last word come violin1, tiger1, ..."""
    lap, index = divmod(shortcut * classes + label, len(_PLANTED_WORDS))
    word = _PLANTED_WORDS[index]
    return word if lap == 0 else f"{word}{lap}"


def plant(pairs: Pairs, classes: Sequence[str], rates: Sequence[float], seed: int | str) -> Pairs:
    """For each rate, put a word before each row's last text. It names the true class that often.

    The column extra["shortcut"] records the class that each word names, with "|" between them.
    """
    num_classes = len(classes)
    labels = label_ids(pairs, classes).tolist()
    texts = list(pairs.text_b or pairs.text_a)
    record = list(pairs.extra.get("shortcut", [""] * len(pairs)))
    for shortcut, rate in enumerate(rates):
        rng = random.Random(f"{seed} {shortcut}")
        for i, label in enumerate(labels):
            is_right = rng.random() < rate
            # This is drawn for every row, so that the rate does not change later rows' draws.
            wrong_label = (label + rng.randrange(1, num_classes)) % num_classes
            points_to = label if is_right else wrong_label
            texts[i] = f"{planted_word(shortcut, points_to, num_classes)} {texts[i]}"
            record[i] = f"{record[i]}|{classes[points_to]}".removeprefix("|")
    extra = pairs.extra | {"shortcut": record}
    if pairs.text_b:
        return replace(pairs, text_b=texts, extra=extra)
    return replace(pairs, text_a=texts, extra=extra)
