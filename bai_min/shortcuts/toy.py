"""Shortcuts whose truth we know: a generated task with its small encoder, and planted words.

    the doctor proved that the lawyer helped the artist  /  the lawyer helped the artist

The true cue is the verb: what is "proved" follows, and what is "hoped" does not. It is right in
85% of the rows of every split, so no model can score more out of distribution. The first shortcut
is lexical overlap: an entailed hypothesis tends to copy the premise's words, and others use
synonyms. The optional second one is an opening word. Both are useless in `ood`.
"""

import random
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor, nn

from ..data import Pairs, label_ids
from .overlap import words

CLASSES = ("entailment", "non-entailment")
CEILING = 0.85
_ROWS = {"train": 8000, "dev": 2000, "ood": 2000}
# These two have an entry for each class.
_VERBS = (("proved", "knew", "showed", "revealed"), ("hoped", "claimed", "dreamed", "guessed"))
_OPENERS = ("so", "maybe")
# Pairs of synonyms. The people are listed by genre.
_ACTIONS = "helped/assisted called/phoned saw/noticed paid/rewarded met/encountered"
_PEOPLE = {
    "health": "doctor/physician nurse/carer chemist/pharmacist patient/invalid",
    "law": "lawyer/attorney judge/magistrate thief/robber officer/constable",
    "arts": "artist/painter author/writer singer/vocalist actor/performer",
    "school": "teacher/tutor student/pupil professor/lecturer child/kid",
    "trade": "buyer/customer seller/vendor boss/manager worker/employee",
}
# Common enough to be one token for BERT, and rare enough in the tasks to mean nothing there.
_PLANTED_WORDS = "violin tiger marble cactus comet walnut anchor velvet dolphin lantern".split()


def make_toy(rates: Sequence[float] = (0.95,), seed: int = 0) -> dict[str, Pairs]:
    """`train`, `dev` and `ood`. `rates` says how often each shortcut is right in the first two."""
    splits = _make_splits(tuple(rates), seed)
    # Copies, so that the caller may change them.
    return {name: pairs.take(range(len(pairs))) for name, pairs in splits.items()}


@lru_cache(maxsize=8)  # writing the texts takes longer than a short run on them
def _make_splits(rates: tuple[float, ...], seed: int) -> dict[str, Pairs]:
    """Draw each row's label, then what its cue and its shortcuts point to, then its words."""
    # The wording has a generator of its own, and `ood` is made first. So other rates change
    # neither `ood` nor any row's label and cue.
    rng = random.Random(seed)
    wording_rng = random.Random(str(seed))
    seen = set()  # no pair occurs twice, within a split or across them
    splits = {}
    for name, own_rates in [("ood", [0.5] * len(rates)), ("dev", rates), ("train", rates)]:
        rows = []
        for _ in range(_ROWS[name]):
            label = rng.randrange(2)
            genre = rng.choice(list(_PEOPLE))
            cue = _noisy_copy(label, CEILING, rng)
            points_to = [_noisy_copy(label, rate, rng) for rate in own_rates]
            texts = _write_pair(genre, cue, points_to, wording_rng)
            while texts in seen:
                texts = _write_pair(genre, cue, points_to, wording_rng)
            seen.add(texts)
            rows.append((*texts, CLASSES[label], genre, "|".join(CLASSES[k] for k in points_to)))
        premises, hypotheses, labels, genres, shortcuts = map(list, zip(*rows, strict=True))
        extra = {"genre": genres, "shortcut": shortcuts}
        splits[name] = Pairs(premises, hypotheses, labels, extra, "the toy")
    return {name: splits[name] for name in _ROWS}


def _noisy_copy(label: int, rate: float, rng: random.Random) -> int:
    """The label with probability `rate`, and otherwise the other class."""
    return label if rng.random() < rate else 1 - label


def _write_pair(genre: str, cue: int, points_to: list[int], rng: random.Random) -> tuple[str, str]:
    """A premise and a hypothesis whose verb and shortcuts point to these classes."""
    speaker, one, other = rng.sample(_PEOPLE[genre].split(), 3)
    action = rng.choice(_ACTIONS.split())
    # Either synonym may be the premise's, so no word gives the overlap away.
    event = [rng.sample(synonyms.split("/"), 2) for synonyms in (one, action, other)]
    clause = "the {} {} the {}".format(*(first for first, _ in event))
    reworded = "the {} {} the {}".format(*(second for _, second in event))

    verb = rng.choice(_VERBS[cue])
    premise = f"the {speaker.split('/')[0]} {verb} that {clause}"
    hypothesis = clause if CLASSES[points_to[0]] == "entailment" else reworded
    if len(points_to) > 1:
        hypothesis = f"{_OPENERS[points_to[1]]} {hypothesis}"
    return premise, hypothesis


def planted_word(shortcut: int, label: int, classes: int) -> str:
    """The word of this shortcut for this label. After the last word come violin1, tiger1, ..."""
    lap, index = divmod(shortcut * classes + label, len(_PLANTED_WORDS))
    word = _PLANTED_WORDS[index]
    return word if lap == 0 else f"{word}{lap}"


def plant(pairs: Pairs, classes: Sequence[str], rates: Sequence[float], seed: int | str) -> Pairs:
    """For each rate, put a word before each row's last text. It names the true class that often.

    With two classes and a rate of 0.9, "violin" opens 90% of the first class's rows and 10% of the
    second's. "tiger" opens all the others. A second rate plants a second shortcut, in other words.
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


def true_environments(pairs: Pairs) -> Tensor:
    """Each row's environment (D,), by which of its known shortcuts are wrong.

    It is 0 if all are right. A wrong first shortcut adds 1, a wrong second one 2, a third 4, and
    so on. Planted words count as shortcuts too.
    """
    env = []
    for shortcuts, label in zip(pairs.extra["shortcut"], pairs.labels, strict=True):
        points_to = shortcuts.split("|")
        env.append(sum(2**j for j, name in enumerate(points_to) if name != label))
    return torch.tensor(env)


class ToyTokenizer:
    """Numbers each word by its hash, so it needs no vocabulary.

    A word's segment is 0 in the first text. In the second it is 2 if the first text has the word
    too, and otherwise 1. That is how the encoder sees overlap.
    """

    pad_token_id = 0
    padding_side = "right"
    size = 4096

    def __call__(
        self, text_a: list[str], text_b: list[str] | None, max_length: int, **_: object
    ) -> dict[str, list[list[int]]]:
        ids, segments = [], []
        for a, b in zip(text_a, text_b or [""] * len(text_a), strict=True):
            first = words(a) or [""]  # a row needs at least one token
            second = words(b)
            # If the texts are too long together, the first may keep at least half of the room.
            first = first[: max(max_length - len(second), max_length // 2)]
            second = second[: max_length - len(first)]
            ids.append([self._id_of(word) for word in first + second])
            segments.append([0] * len(first) + [2 if word in first else 1 for word in second])
        return {"input_ids": ids, "token_type_ids": segments}

    def _id_of(self, word: str) -> int:
        return 1 + zlib.crc32(word.encode()) % (self.size - 1)  # 0 is for padding


class ToyEncoder(nn.Module):
    """A bag of words that sees overlap, through two layers."""

    width = bottom_width = 32

    def __init__(self, dropout: float = 0.1) -> None:
        super().__init__()
        self.words = nn.Embedding(ToyTokenizer.size, self.width)
        self.segments = nn.Embedding(3, self.width)
        nn.init.normal_(self.words.weight, std=0.1)
        self.first = nn.Sequential(nn.Linear(self.width, self.width), nn.Tanh())
        self.second = nn.Sequential(nn.Linear(self.width, self.width), nn.Tanh())
        self.dropout = nn.Dropout(dropout)

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        features, _ = self.with_bottom(inputs)
        return features

    def with_bottom(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The features, and the first layer's."""
        mask = inputs["attention_mask"][..., None]
        tokens = self.words(inputs["input_ids"]) + self.segments(inputs["token_type_ids"])
        mean_token = (tokens * mask).sum(dim=1) / mask.sum(dim=1)
        bottom = self.first(mean_token)
        return self.dropout(self.second(bottom)), bottom
