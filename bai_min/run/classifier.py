"""A trained classifier to ask: one of our runs, or anyone's model."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..data import InputError, Pairs, Tokens, progress
from ..evaluate import predict
from ..output.files import unguard
from ..output.messages import flag, interruptible, warn
from ..output.tables import percent, printable
from ..verdict.measures import copy_keys
from .devices import pick_device
from .encoders import SIGMOID, is_toy, model_of, open_model
from .folder import read_metrics, verify
from .options import FILE_OPTIONS
from .splits import Reading, sample


@dataclass(repr=False)
class Classifier:
    name: str
    module: nn.Module  # from tokens to logits
    tokenizer: Any
    classes: list[str]  # in the order of its logits
    max_length: int
    metrics: dict[str, Any] = field(default_factory=dict)  # of the run that it is from, if any
    training: Pairs | None = None  # that run's rows. A stored run has them in rows.csv.
    files: Any = None  # what `open_model` gave

    def __repr__(self) -> str:
        return printable(f"<classifier {self.name}>")

    @classmethod
    @interruptible()
    def load(cls, name: str, device: str = "auto") -> "Classifier":
        """From a run's folder, or the name or folder of a Hugging Face classifier."""
        model = model_of(name)
        metrics = {}
        run = _run_folder(model)
        if run:
            metrics = read_metrics(run)
            verify(run, f"{Path(model).name}/")
        where = pick_device("cpu" if device == "auto" and is_toy(model) else device)
        files = open_model(model)
        module = files.classifier(where).to(where).eval()

        max_length = files.reads
        if metrics and (is_toy(model) or not metrics["config"].get("repair")):
            max_length = metrics["config"]["max_length"]
        classes = metrics.get("classes") or files.classes
        return cls(name, module, files.tokenizer, classes, max_length, metrics, files=files)

    def named(self, wanted: Sequence[str] = (), stated: Sequence[str] = ()) -> "Classifier":
        """With its classes called as `stated`, and spelled as the `wanted` ones if any are."""
        number = len(self.classes)
        if stated and not len(stated) == len(set(stated)) == number:
            raise InputError(f"{self.name} has {number} classes. Give {flag('model_labels')} each.")
        names = list(stated) or self.classes
        classes = spelled_as(names, wanted)
        if not classes and 0 < len(wanted) < number:
            raise InputError(f"{self.name} has {number} classes, not {len(wanted)}. Give another.")
        if not classes:
            example = flag("model_labels", *(wanted[:number] or ["NAME"] * number))
            raise InputError(
                f"{self.name} calls its classes {', '.join(names)}. Name them in the model's own "
                f"order, as in {example}."
            )
        return replace(self, classes=classes)

    @property
    def reading(self) -> Reading:
        """How to read rows for it. A run keeps what its labels meant, or at least its flags."""
        config = self.metrics.get("config", {})
        flags = {name: config[name] for name in FILE_OPTIONS if config.get(name)}
        return {"flags": flags} | self.metrics.get("reading", {}) | {"classes": self.classes}

    def tokens(self, pairs: Pairs) -> Tokens:
        if self.metrics and self.metrics["paired"] != (pairs.text_b is not None):
            kind = "pairs of texts" if self.metrics["paired"] else "single texts"
            raise InputError(f"{pairs.source}: {self.name} was trained on {kind}. Give it those.")
        tokens = Tokens(pairs, self.tokenizer, self.max_length)
        if self.files:
            self.files.check(tokens, pairs.source)
        return tokens

    def logits(self, pairs: Pairs, title: str = "scoring", batch_size: int = 64) -> Tensor:
        """(rows, K). A batch has rows of one length, since padding moves some models' answers."""
        tokens = self.tokens(pairs)
        if tokens.lengths.min() == 0:
            raise InputError(f"{pairs.source}: row {tokens.lengths.argmin()} is empty. Remove it.")
        logits = torch.empty(len(pairs), len(self.classes))
        for length in progress(tokens.lengths.unique().tolist(), title):
            rows = (tokens.lengths == length).nonzero()[:, 0]
            tokens.max_length = length  # so that the width is not rounded up either
            size = max(batch_size * 128 // max(length, 128), 1)  # long rows need more memory
            logits[rows] = predict(self.module, tokens, rows, size, title="")
        if not logits.isfinite().all():
            raise InputError(f"{self.name} gives NaN or infinity. Restore it, or train it again.")
        return logits

    def probabilities(self, text_a: Any, text_b: Sequence[str] | None = None) -> Tensor:
        """(rows, K), in the order of `classes`, for one or two lists of texts, or for a table."""
        from .. import reader

        if text_b is None and reader.is_table(text_a) and not isinstance(text_a, str):
            pairs = reader.read_texts(text_a, reader.Reading(**self.reading))
            return self.logits(pairs).softmax(dim=1)
        columns = [text_a] if text_b is None else [text_a, text_b]
        for texts in columns:
            are_texts = not isinstance(texts, str) and all(isinstance(t, str) for t in texts)
            if not are_texts or not 0 < len(texts) == len(text_a):
                raise InputError('Give a table, or a text for each row, as in ["good", "bad"].')
        second = None if text_b is None else list(text_b)
        pairs = Pairs(list(text_a), second, [""] * len(text_a), source="the texts")
        return self.logits(pairs).softmax(dim=1)

    def predict(self, text_a: Any, text_b: Sequence[str] | None = None) -> list[str]:
        """The class of each text, pair, or row of a table."""
        return [self.classes[k] for k in self.probabilities(text_a, text_b).argmax(1).tolist()]

    def sees_change(self, before: Pairs, after: Pairs) -> list[bool]:
        """For each row, whether the change comes before the place where the model stops reading."""
        old, new = self.tokens(before), self.tokens(after)
        seen = []
        for row in torch.arange(len(before))[:, None]:
            is_cut = old.lengths[row] == self.max_length
            seen.append(not (is_cut and torch.equal(old[row]["input_ids"], new[row]["input_ids"])))
        return seen

    def seen(self, pairs: Pairs) -> list[bool]:
        """For each row, whether the model was trained on it. Only our own runs can tell."""
        if self.training is None:
            return trained_on(pairs, None, self.name)
        return trained_on(pairs, self.training, self.metrics["config"].get("repair"))

    def check_order(self, pairs: Pairs, named_by_user: bool) -> None:
        """Object if the model scores far higher with its classes in another order."""
        pairs = sample(pairs, 300, 0)
        if len(pairs) < 30 or set(pairs.labels) != set(self.classes):
            return
        labels = torch.tensor([self.classes.index(label) for label in pairs.labels])
        rates = torch.zeros(len(self.classes), len(self.classes))  # [label, answer]
        rates.index_put_((labels, self.logits(pairs).argmax(1)), torch.tensor(1.0), accumulate=True)
        rates /= rates.sum(dim=1, keepdim=True)
        best_rates, best_labels = rates.max(dim=0)  # the label that each answer fits best
        now, best = float(rates.diag().mean()), float(best_rates.mean())
        if len(best_labels.unique()) < len(self.classes) or best < now + 0.3:
            return
        order = flag("model_labels", *(self.classes[k] for k in best_labels))
        message = (
            f"{self.name} scores {percent(now)} on these rows, and {percent(best)} with {order}. "
            "Either its classes or the rows' labels seem to be named in the wrong order."
        )
        if named_by_user:
            remedy = "If the rows are made to mislead it, add ordinary ones."
            raise InputError(f"{message} {remedy}")
        warn(message)  # both gave the names themselves, so the score is the true one


def spelled_as(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """A model's class names in the spelling of the `wanted` ones. Empty if they do not match."""
    from ..reader.tasks import match_label

    if names == SIGMOID or any(re.fullmatch(r"LABEL_\d+", name) for name in names):
        return []
    if not wanted:
        return list(names)
    merged = [f"non-{name}" for name in wanted] if len(names) == 2 < len(wanted) else []
    matches = [match_label(name, wanted) or match_label(name, merged) for name in names]
    spelled = [match for match in matches if match]
    return spelled if len(set(spelled)) == len(names) else []


# The rows that a model was trained on


def trained_on(pairs: Pairs, training: Pairs | None, started_from: str | None) -> list[bool]:
    """For each row, whether it is among `training`, or the rows of the run that it started from."""
    keys = set(_stored_training_keys(started_from))
    if training:
        keys.update(copy_keys(training))
    return [key in keys for key in copy_keys(pairs)]


def _run_folder(model: str | None) -> Path | None:
    """The run that a model is from, given the run's folder, its model/ or its naive/."""
    path = Path(model_of(model or ""))
    is_exported = path.name in ("model", "naive") and (path.parent / "run.json").exists()
    return path.parent if model and is_exported else None


def _stored_training_keys(model: str | None) -> Iterator[int]:
    """The training rows of a stored run, and of each run that it is a repair of."""
    csv.field_size_limit(2**31 - 1)
    visited = set()
    folder = _run_folder(model)
    while folder and folder.resolve() not in visited:
        visited.add(folder.resolve())
        try:
            with (folder / "rows.csv").open(encoding="utf-8-sig", newline="") as file:
                rows = list(csv.DictReader(file, restval=""))
            text_a = [unguard(row["text_a"]) for row in rows]
        except (OSError, UnicodeError, KeyError, csv.Error):
            raise InputError(
                f"{folder / 'rows.csv'} is missing or damaged, so the rows that the run trained on "
                "cannot be told from others. Restore it, or copy model/ out of the run's folder."
            ) from None
        text_b = [unguard(row.get("text_b", "")) for row in rows]
        yield from copy_keys(Pairs(text_a, text_b, [""] * len(rows)))
        folder = _run_folder(read_metrics(folder)["config"].get("repair"))
