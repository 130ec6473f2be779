"""Which column of a predictions file holds the predictions.

The danger is a column called "label". It may hold a model's answers, as HANS's "gold_label" does.
It may also hold the true labels, which would then score 100%.
"""

from collections.abc import Sequence
from pathlib import Path

from ..data import InputError
from ..output.messages import note, warn
from ._cells import _as_text
from .columns import _TEXTS, EXTRA, column_key, listed
from .formats import open_source
from .labels import _FRACTION
from .options import FileOptions
from .tasks import label_key, match_label

_PREDICTIONS = ["prediction", "predicted", "predictedlabel", "pred"]
_PREDICTIONS += ["predictions", "preds", "predlabel", "predictedclass", "predclass", "ypred"]
_LABELS = ["goldlabel", "label"]
_REMEDY = "Call the column of the model's answers prediction"


class _Answers:
    """A predictions file: its `ids` ("" if it has none) and its `predictions`, as spelled."""

    def __init__(self, path: Path, encoding: str | None, classes: Sequence[str]) -> None:
        self.path = path
        self.classes = classes
        self.names: dict[str, str] = {}  # a column's key -> its name
        self.places: list[str] = []
        self.rows: list[dict[str, object]] = []  # by key
        self._load(encoding)

        self.column = self._choose()
        id_column = next((key for key in EXTRA["id"] if key in self.names), None)
        self.ids = self._texts(id_column)
        self.predictions = self._texts(self.column)
        for place, prediction in zip(self.places, self.predictions, strict=True):
            if not prediction.strip():
                raise InputError(
                    f"{path}, {place}: found no prediction. The file needs a column called "
                    "prediction, or the header pairID,gold_label, and a class on each line."
                )
        if self.column:
            note(f"{path}: the predictions are the column {self.names[self.column]!r}")

    def check_not_the_truth(self, all_correct: bool) -> None:
        """Object if the true labels may have been read in place of the predictions."""
        others = [key for key in self.names if key not in (self.column, *EXTRA["id"])]
        if self.column not in _LABELS or not others:
            return
        if not all_correct:
            rivals = [self.names[key] for key in others if self._names_a_class(key)]
            if rivals:
                warn(f"{self.path}: {listed(rivals)} could be the prediction too. {_REMEDY}.")
            return
        problem = f"{self.path}: {self.names[self.column]!r} equals the true label on every row"
        rivals = [self.names[key] for key in others if "pred" in key or self._holds_classes(key)]
        if rivals:
            raise InputError(f"{problem}, and {listed(rivals)} may be the prediction. {_REMEDY}.")
        warn(f"{problem}. If it holds the true labels, this score means nothing. {_REMEDY}.")

    def _load(self, encoding: str | None) -> None:
        expected = {*EXTRA["id"], *_PREDICTIONS, *_LABELS}
        source = open_source(self.path, expected, FileOptions(encoding=encoding))
        keys: dict[str, str] = {}  # a column's name -> its key
        for place, names, values in source.records:
            keys |= {name: column_key(name) for name in names if name not in keys}
            self.places.append(place)
            self.rows.append(dict(zip(map(keys.__getitem__, names), values, strict=False)))
        self.names = {key: name for name, key in keys.items() if key}

    def _choose(self) -> str | None:
        """A usual name for predictions, or else one like "bert_pred", or else a label's."""
        usual = [key for key in _PREDICTIONS if key in self.names]
        if usual:  # beside "pred_label", a "pred" may be a probability
            return next((key for key in usual if self._holds_classes(key)), usual[0])
        likely = [key for key in self.names if "pred" in key and self._holds_classes(key)]
        if len(likely) > 1:
            names = listed(self.names[key] for key in likely)
            raise InputError(f"{self.path}: any of {names} could be the prediction. {_REMEDY}.")
        return next((key for key in [*likely, *_LABELS] if key in self.names), None)

    def _holds_classes(self, key: str) -> bool:
        """Whether a column has a class's name or a few distinct values, and no probabilities."""
        values = self._sample(key)
        if key in _TEXTS or any(_FRACTION.fullmatch(value) for value in values):
            return False
        is_few = len(values) <= len(self.classes) + 2  # HANS has two, and its models may say three
        return is_few or self._names_a_class(key)

    def _names_a_class(self, key: str) -> bool:
        values = self._sample(key)
        return any(match_label(value, self.classes) for value in values) and key not in _TEXTS

    def _sample(self, key: str) -> set[str]:
        """The keys of a column's first values."""
        return {label_key(str(row.get(key))[:100]) for row in self.rows[:100]}

    def _texts(self, key: str | None) -> list[str]:
        if key is None:
            return [""] * len(self.rows)
        return [
            _as_text(row.get(key), "label", f"{self.path}, {place}: {self.names[key]!r}")
            for place, row in zip(self.places, self.rows, strict=True)
        ]
