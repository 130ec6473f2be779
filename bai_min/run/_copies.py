"""Which rows are copies of each other, and which of them a model was trained on."""

import csv
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from ..data import Pairs
from ..output.messages import warn
from ..reader.predictions import unguard
from .folder import read_metrics

_Key = tuple[str, str]


def _copy_key(text_a: str, text_b: str) -> _Key:
    """What the copies of a row share: its texts, but for capitals and spacing."""
    return _simplified(text_a), _simplified(text_b)


def _simplified(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _copy_keys(pairs: Pairs) -> Iterator[_Key]:
    for text_a, text_b, _ in pairs.rows():
        yield _copy_key(text_a, text_b)


def _found_among(pairs: Pairs, training: Iterable[_Key]) -> list[bool]:
    """For each row, whether `training` has a copy of it. That may be too large to hold at once."""
    keys = list(_copy_keys(pairs))
    shared = set(keys).intersection(training)
    return [key in shared for key in keys]


def _trained_on(pairs: Pairs, training: Pairs, repaired: str | None) -> list[bool]:
    """For each row, whether it is among a run's `training` rows, or those of the run it repairs."""
    return _found_among(pairs, chain(_copy_keys(training), _stored_training_keys(repaired)))


def _run_folder(model: str | Path | None) -> Path | None:
    """The run that a model is from, given the run's folder, its model/ or its naive/."""
    if not model:
        return None
    path = Path(model)
    if path.name in ("model", "naive") and not (path / "run.json").exists():
        path = path.parent
    return path if (path / "run.json").exists() else None


def _stored_training_keys(model: str | Path | None) -> Iterator[_Key]:
    """The training rows of a stored run, and of each run that it is a repair of.

    Of anyone else's model we know none.
    """
    visited = set()
    folder = _run_folder(model)
    while folder and folder.resolve() not in visited and (folder / "metrics.json").exists():
        visited.add(folder.resolve())
        yield from _keys_in(folder / "rows.csv")
        folder = _run_folder(read_metrics(folder)["config"].get("repair"))


def _keys_in(path: Path) -> Iterator[_Key]:
    usual_limit = csv.field_size_limit(2**31 - 1)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file, restval=""):
                yield _copy_key(unguard(row["text_a"]), unguard(row.get("text_b", "")))
    except (OSError, UnicodeError, KeyError, csv.Error):
        warn(
            f"{path} is missing or damaged, so the rows that this run trained on cannot be "
            "told from others. Its score on any of those is too high."
        )
    finally:
        csv.field_size_limit(usual_limit)
