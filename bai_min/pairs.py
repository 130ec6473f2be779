"""Labelled texts: what the readers and the toy make, and everything else takes."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from .messages import InputError


@dataclass
class Pairs:
    """One split, column by column. `text_b` is None for single texts.

    Labels are names, never numbers, so that no two parts can disagree on an order.
    `extra` holds optional columns, with "" where a row has none: id, genre, heuristic, subcase,
    and shortcut (the class that each known shortcut points to, joined by "|").
    """

    text_a: list[str]
    text_b: list[str] | None
    labels: list[str]
    extra: dict[str, list[str]] = field(default_factory=dict)
    source: str = ""

    def __len__(self) -> int:
        return len(self.labels)

    def rows(self) -> "zip[tuple[str, str, str]]":
        """(text_a, text_b or "", label) for each row."""
        return zip(self.text_a, self.text_b or [""] * len(self), self.labels, strict=True)

    def take(self, rows: Sequence[int]) -> "Pairs":
        def pick(column: list[str]) -> list[str]:
            return [column[i] for i in rows]

        return replace(
            self,
            text_a=pick(self.text_a),
            text_b=self.text_b and pick(self.text_b),
            labels=pick(self.labels),
            extra={name: pick(column) for name, column in self.extra.items()},
        )

    def sha256(self) -> str:
        """A fingerprint of the rows, whatever file format they came in."""
        digest = hashlib.sha256()
        for row in self.rows():
            digest.update(json.dumps(row).encode())
        return digest.hexdigest()


def checked(pairs: Pairs, name: str) -> Pairs:
    """A user's own Pairs, with lists for columns, or a refusal."""

    def column(title: str, values: Sequence[str]) -> list[str]:
        if isinstance(values, str) or not 0 < len(values) == len(pairs.text_a):
            raise InputError(f"{name}: {title} must be a list of strings, one for each row.")
        for row, value in enumerate(values):
            if not isinstance(value, str):
                raise InputError(f"{name}: {title}[{row}] is {value!r}. Give a string.")
        return list(values)

    return Pairs(
        column("text_a", pairs.text_a),
        None if pairs.text_b is None else column("text_b", pairs.text_b),
        column("labels", pairs.labels),
        {title: column(title, values) for title, values in pairs.extra.items()},
        pairs.source or name,
    )
