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

import torch
from torch import Tensor, nn

from ..data import Pairs
from .overlap import words

CLASSES = ("entailment", "non-entailment")
CEILING = 0.85
_ROWS = {"train": 8000, "dev": 2000, "ood": 2000}
_VERBS = (("proved", "knew", "showed", "revealed"), ("hoped", "claimed", "dreamed", "guessed"))
_OPENERS = ("so", "maybe")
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
    # Other rates leave `ood`, and every row's label and cue, as they are.
    rng, wording, seen, splits = random.Random(seed), random.Random(f"{seed}"), set(), {}
    for split, size in reversed(_ROWS.items()):
        rows = []
        right = [CEILING, *([0.5] * len(rates) if split == "ood" else rates)]
        for _ in range(size):
            label, genre = rng.randrange(2), rng.choice(list(_PEOPLE))
            cue, *points_to = (label ^ (rng.random() >= rate) for rate in right)
            while (texts := _write(wording, genre, cue, points_to)) in seen:
                pass  # no pair occurs twice, within a split or across them
            seen.add(texts)
            rows.append((*texts, CLASSES[label], genre, "|".join(CLASSES[k] for k in points_to)))
        first, second, labels, genres, shortcuts = map(list, zip(*rows, strict=True))
        extra = {"genre": genres, "shortcut": shortcuts}
        splits[split] = Pairs(first, second, labels, extra, "the toy")
    return {split: splits[split] for split in _ROWS}


def _write(rng: random.Random, genre: str, cue: int, points_to: list[int]) -> tuple[str, str]:
    """A premise and a hypothesis whose verb and shortcuts point to these classes."""
    speaker, one, other = (pair.split("/") for pair in rng.sample(_PEOPLE[genre].split(), 3))
    event = [one, rng.choice(_ACTIONS.split()).split("/"), other]
    # Either synonym may be the premise's, so no word gives the overlap away.
    said, reworded = zip(*(rng.sample(synonyms, 2) for synonyms in event), strict=True)
    clause = "the {} {} the {}"
    opener = f"{_OPENERS[points_to[1]]} " if len(points_to) > 1 else ""
    premise = f"the {speaker[0]} {rng.choice(_VERBS[cue])} that {clause.format(*said)}"
    return premise, opener + clause.format(*(reworded if points_to[0] else said))


def true_environments(pairs: Pairs) -> Tensor:
    """(D,): bit j is set where known shortcut j points away from the label. Planted words count."""
    rows = zip(pairs.extra["shortcut"], pairs.labels, strict=True)
    return torch.tensor(
        [sum((c != label) << j for j, c in enumerate(cues.split("|"))) for cues, label in rows]
    )


class ToyTokenizer:
    """Words by their hash. Segments: 0 the first text, 1 the second, 2 a word that it repeats."""

    pad_token_id = 0
    padding_side = "right"
    size = 4096

    def __call__(
        self, text_a: list[str], text_b: list[str] | None, max_length: int, **_: object
    ) -> dict[str, list[list[int]]]:
        ids, segments = [], []
        for a, b in zip(text_a, text_b or [""] * len(text_a), strict=True):
            first, second = words(a) or [""], words(b)
            first = first[: max(max_length - len(second), max_length // 2)]
            second = second[: max_length - len(first)]
            ids.append([1 + zlib.crc32(w.encode()) % (self.size - 1) for w in first + second])
            segments.append([0] * len(first) + [1 + (word in first) for word in second])
        return {"input_ids": ids, "token_type_ids": segments}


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
        return self.with_bottom(inputs)[0]

    def with_bottom(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The features, and the first layer's."""
        mask = inputs["attention_mask"][..., None]
        tokens = self.words(inputs["input_ids"]) + self.segments(inputs["token_type_ids"])
        bottom = self.first(torch.sum(tokens * mask, 1) / mask.sum(1))
        return self.dropout(self.second(bottom)), bottom
