"""What an audit is about: its rows, its model if there is one, and any doubts about the two."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ..data import InputError, Pairs
from ..output.messages import quiet
from ..reader._memory import _read_splits, _text_names
from ..reader.tasks import TASKS, match_label
from ..run._setup import _check_setup
from ..run.classifier import NO_DATA, Classifier, _options_over, check_paired, options_for
from ..run.options import Options
from ..run.results import Result, _classifier_of
from ..run.splits import class_names, load_splits, prepare, sample, task_classes

_MOST_DEV = 20_000
_TEXTS_OF_TASK = {
    "mnli": ["premise", "hypothesis"],
    "fever": ["claim", "evidence"],
    "qqp": ["first question", "second question"],
}


@dataclass
class _Subject:
    options: Options
    train: Pairs
    dev: Pairs
    classes: Sequence[str]  # with a model, in the order of its logits
    text_names: list[str]  # what to call a row's one or two texts
    model: Classifier | None
    _logits_by_text: dict[tuple[str, str], Tensor] = field(default_factory=dict)

    def logits(self, pairs: Pairs) -> Tensor:
        """The model's logits (rows, K). It is asked about no text twice."""
        assert self.model
        texts = [(text_a, text_b) for text_a, text_b, _ in pairs.rows()]
        new_rows = [i for i, text in enumerate(texts) if text not in self._logits_by_text]
        if new_rows:
            with quiet():
                new_logits = self.model.logits(pairs.take(new_rows))
            for i, logits in zip(new_rows, new_logits, strict=True):
                self._logits_by_text[texts[i]] = logits
        return torch.stack([self._logits_by_text[text] for text in texts])


def _load(data: Any, model: Any, given: dict[str, Any]) -> _Subject:
    """`data` is a table, a mapping of tables, or None. `given` holds fields of Options."""
    if data is not None:
        for name in ("task", "train", "dev"):
            if given.get(name):
                raise InputError(f"Give either the data or --{name}, not both.")
        if isinstance(data, str | os.PathLike):
            given = given | {"train": data}
            data = None
        else:
            given = given | {"train": NO_DATA}
    options = _options(model, given)
    if data is None and options.train == NO_DATA:
        raise InputError(
            "Say what to audit, with --task or --train. In Python, a table may come first instead."
        )

    classifier = None
    if model is not None:
        wanted = task_classes(options)
        length = given.get("max_length")
        classifier = _classifier_of(model, wanted, options.model_labels, options.device, length)
        options = _holding_out_as(classifier, options, given)

    train, dev, classes = _rows(data, options, classifier)
    if classifier:
        _check_setup(classifier, dev)
    text_names = _names_of_texts(data, options, train)
    return _Subject(options, train, dev, classes, text_names, classifier)


def _options(model: Any, given: dict[str, Any]) -> Options:
    """The options that choose the rows. A run brings its own data, unless it is given other."""
    given = {"model_labels": ()} | given  # a run's own were for the model that it repaired
    if isinstance(model, Result):
        return _options_over(model.options, given)
    return options_for(None if model is None else os.fspath(model), given)


def _holding_out_as(model: Classifier, options: Options, given: dict[str, Any]) -> Options:
    """Given the table that a run was trained on, hold out the rows that the run held out."""
    if not model.metrics or not options.train or "seed" in given:
        return options
    config = model.metrics["config"]
    return replace(options, seed=config["seed"], edition=config.get("edition", 1))


def _rows(
    data: Any, options: Options, model: Classifier | None
) -> tuple[Pairs, Pairs, Sequence[str]]:
    """Train, dev and the classes, as a run with these options would have them."""
    known = model.classes if model else ()
    if data is None:
        splits = load_splits(replace(options, ood=()), ["train", "dev"], known)
    else:
        splits = _read_splits(data, options, known, to_train=True)
    splits = {name: pairs for name, pairs in splits.items() if name in ("train", "dev")}

    classes = class_names(options, splits["train"])
    if model:  # its order, and the data's spelling
        classes = tuple(match_label(name, classes) or name for name in model.classes)
    splits = prepare(splits, classes, options)
    train = splits["train"]
    dev = sample(splits["dev"], _MOST_DEV, options.seed)

    if len(set(train.labels)) < 2:
        raise InputError(f"{train.source}: every row has one label. Give rows of two or more.")
    if (train.text_b is None) != (dev.text_b is None):
        raise InputError("Only one of train and dev has pairs. Give both the same columns.")
    if model and model.metrics:
        check_paired(model.metrics, train)
    return train, dev, classes


def _names_of_texts(data: Any, options: Options, train: Pairs) -> list[str]:
    """The names of the columns if a sentence can use them: "claim", but not "sentence1"."""
    if train.text_b is None:
        return ["text"]
    if options.task in TASKS:
        return _TEXTS_OF_TASK[options.task]
    if not options.task:
        columns = _text_names(options.train if data is None else data, options)
        if len(columns) == 2 and all(name.isalpha() and len(name) <= 20 for name in columns):
            return [name.lower() for name in columns]
    return ["first text", "second text"]


def _doubts(subject: _Subject) -> list[str]:
    """Why the held-out rows may not be new, so that their figures would prove little."""
    dev = subject.dev
    trained_on = sum(subject.model._seen(dev)) if subject.model else 0
    if trained_on:
        return [
            f"The model was trained on {trained_on:,} of the {len(dev):,} held-out rows. It may "
            "know those by heart, and so seem more accurate and less reliant on shortcuts than it "
            "is. Audit it on rows that it has not seen."
        ]
    train_rows = set(subject.train.rows())
    copies = sum(row in train_rows for row in dev.rows())
    if copies > len(dev) / 10:
        return [
            f"{copies:,} of the {len(dev):,} held-out rows are copies of training rows, so they "
            "cannot confirm a finding. Check on rows that are new."
        ]
    return []
