"""A trained classifier to ask: one of our runs, or anyone's model."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from ..data import InputError, Pairs, Tokens
from ..output.messages import note, warn
from ..reader.tasks import match_label
from ._copies import _found_among, _stored_training_keys
from .devices import on_device, pick_device
from .encoders import SIGMOID, is_toy, load_classifier, model_of, most_tokens
from .folder import read_metrics, stored_options, verify
from .options import Options
from .passes import one_pass

NO_DATA = "<lists>"  # stands for --train where there is no such file


class Classifier:
    """`classes` are in the model's own order, and spelled as the `wanted` ones if there are any.

    `stated` names them, or with `stated_if_needed` only those of a model that does not.
    `metrics` are those of the run that the model is from, or else empty.
    """

    def __init__(
        self,
        name: str | Path,
        wanted: Sequence[str] = (),
        stated: Sequence[str] = (),
        device: str = "auto",
        max_length: int | None = None,
        stated_if_needed: bool = False,
    ) -> None:
        self.name = name = os.fspath(name)
        model = model_of(name)
        self.device = pick_device("cpu" if device == "auto" and is_toy(model) else device)
        self.metrics: dict[str, Any] = {}
        run, part = Path(model).parent, Path(model).name
        if model != name or (part in ("model", "naive") and (run / "run.json").exists()):
            self.metrics = read_metrics(run)
            verify(run, f"{part}/")
        self.module, self.tokenizer, self.own_names = load_classifier(model, self.device)
        names = self.metrics.get("classes", self.own_names)  # a repair exports another spelling
        if stated_if_needed and not _unnamed(names):
            stated = ()
        self.classes = _matched(name, names, list(stated), list(wanted))
        trained_on = self.metrics.get("config", {}).get("max_length")
        usual = min(128, getattr(self.tokenizer, "model_max_length", 128))
        self.max_length = min(max_length or trained_on or usual, most_tokens(model))

    def check_unseen(self, dev: Pairs) -> None:
        """Warn if this is a run that held out other rows, and so may have trained on these."""
        config = self.metrics.get("config", {})
        held_out = config.get("train") and not config["dev"]
        if held_out and self.metrics["data"]["dev"]["sha256"] != dev.sha256():
            warn(
                f"{self.name} held out other rows than this dev. If it was trained on the same "
                "file, it has seen these, and its score is too high: use its "
                f"--seed {config['seed']}, or a file that neither has seen."
            )

    def _seen(self, pairs: Pairs) -> list[bool]:
        """For each row, whether the model was trained on it. Only our own runs can tell."""
        return _found_among(pairs, _stored_training_keys(self.name))

    def logits(self, pairs: Pairs, title: str = "scoring", batch_size: int = 64) -> Tensor:
        """(rows, K), in the order of `classes`."""
        if self.metrics:
            check_paired(self.metrics, pairs)
        tokens = Tokens(pairs, self.tokenizer, self.max_length)
        if cut := tokens.truncated:
            note(f"{title}: {cut:,} rows truncated to {self.max_length} tokens (--max-length)")
        with on_device(self.device):
            return one_pass(self.module, tokens, batch_size, title)


def check_paired(metrics: dict[str, Any], pairs: Pairs) -> None:
    if metrics["paired"] != (pairs.text_b is not None):
        kind = "pairs of texts" if metrics["paired"] else "single texts"
        raise InputError(
            f"{pairs.source}: the run was trained on {kind}, so give it those. "
            "In a file, name the columns with --text-a and --text-b."
        )


def _unnamed(names: list[str]) -> bool:
    return names == SIGMOID or any(re.fullmatch(r"LABEL_\d+", name) for name in names)


def _matched(model: str, names: list[str], stated: list[str], wanted: list[str]) -> list[str]:
    """The model's classes in its own order, and in the task's spelling if there is a task."""
    if stated and len(set(stated)) != len(names):
        raise InputError(f"{model} has {len(names)} classes. Give that many --model-labels.")
    names = stated or names
    if not _unnamed(names):
        merged = [f"non-{name}" for name in wanted] if len(names) == 2 < len(wanted) else []
        matched = [match_label(n, wanted) or match_label(n, merged) or "" for n in names]
        if not wanted or (all(matched) and len(set(matched)) == len(names)):
            return matched if wanted else names
    raise InputError(
        f"{model} calls its classes {', '.join(names)}. Name them in the model's order with "
        "--model-labels" + (f", from {', '.join(wanted)}." if wanted else ".")
    )


def options_for(scored: str | None, given: dict[str, Any]) -> Options:
    """The options that choose the data to score on. A run brings its own, unless told otherwise."""
    if scored and Path(scored, "run.json").exists():
        own = stored_options(read_metrics(Path(scored))["config"])
        if given.get("task", own.task) == own.task and "train" not in given:
            return replace(replace(own, device="auto", repair=None), **given)
    return Options(**given) if {"task", "train"} & set(given) else Options(train=NO_DATA, **given)
