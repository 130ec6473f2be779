"""A generated task whose shortcuts are known, and a small encoder that needs no download.

    the doctor proved that the lawyer helped the artist  /  the lawyer helped the artist

The true cue is the verb: what is "proved" follows, and what is "hoped" does not. It is right in
85% of the rows of every split, so no model can score more out of distribution. The first shortcut
is lexical overlap: an entailed hypothesis tends to copy the premise's words, and others use
synonyms. The optional second one is an opening word. Both are useless in `ood`.
"""

import random
import zlib
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor, nn

from ..data import Pairs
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


def make_toy(rates: Sequence[float] = (0.95,), seed: int = 0) -> dict[str, Pairs]:
    """`train`, `dev` and `ood`. `rates` says how often each shortcut is right in the first two."""
    splits = _make_splits(tuple(rates), seed)
    # Copies, so that the caller may change them.
    return {name: pairs.take(range(len(pairs))) for name, pairs in splits.items()}


@lru_cache(maxsize=8)  # writing the texts takes longer than a short run on them
def _make_splits(rates: tuple[float, ...], seed: int) -> dict[str, Pairs]:
    # The wording has a generator of its own, and `ood` is made first. So other rates change
    # neither `ood` nor any row's label and cue.
    writer = _Writer(seed)
    rng = random.Random(seed)
    by_chance = [0.5] * len(rates)
    ood = _make_split(_ROWS["ood"], by_chance, rng, writer)
    dev = _make_split(_ROWS["dev"], rates, rng, writer)
    train = _make_split(_ROWS["train"], rates, rng, writer)
    return {"train": train, "dev": dev, "ood": ood}


def _make_split(size: int, rates: Sequence[float], rng: random.Random, writer: "_Writer") -> Pairs:
    """Draw each row's label, then what its cue and its shortcuts point to, then its words."""
    premises, hypotheses, labels, genres, shortcuts = [], [], [], [], []
    for _ in range(size):
        label = rng.randrange(2)
        genre = rng.choice(list(_PEOPLE))
        cue = _noisy_copy(label, CEILING, rng)
        points_to = [_noisy_copy(label, rate, rng) for rate in rates]
        premise, hypothesis = writer.new_pair(genre, cue, points_to)
        premises.append(premise)
        hypotheses.append(hypothesis)
        labels.append(CLASSES[label])
        genres.append(genre)
        shortcuts.append("|".join(CLASSES[k] for k in points_to))
    return Pairs(premises, hypotheses, labels, {"genre": genres, "shortcut": shortcuts}, "the toy")


def _noisy_copy(label: int, rate: float, rng: random.Random) -> int:
    """The label with probability `rate`, and otherwise the other class."""
    return label if rng.random() < rate else 1 - label


class _Writer:
    """Writes the texts. No pair occurs twice, within a split or across them."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(str(seed))
        self.seen: set[tuple[str, str]] = set()

    def new_pair(self, genre: str, cue: int, points_to: list[int]) -> tuple[str, str]:
        """A premise and a hypothesis whose verb and shortcuts point to these classes."""
        while True:
            pair = self._any_pair(genre, cue, points_to)
            if pair not in self.seen:
                self.seen.add(pair)
                return pair

    def _any_pair(self, genre: str, cue: int, points_to: list[int]) -> tuple[str, str]:
        speaker, one, other = self.rng.sample(_PEOPLE[genre].split(), 3)
        action = self.rng.choice(_ACTIONS.split())
        # Either synonym may be the premise's, so no word gives the overlap away.
        event = [self.rng.sample(synonyms.split("/"), 2) for synonyms in (one, action, other)]
        clause = "the {} {} the {}".format(*(first for first, _ in event))
        reworded = "the {} {} the {}".format(*(second for _, second in event))

        verb = self.rng.choice(_VERBS[cue])
        premise = f"the {speaker.split('/')[0]} {verb} that {clause}"
        hypothesis = clause if CLASSES[points_to[0]] == "entailment" else reworded
        if len(points_to) > 1:
            hypothesis = f"{_OPENERS[points_to[1]]} {hypothesis}"
        return premise, hypothesis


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
