"""A trained classifier to ask: one of our runs, or anyone's model."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ..data import InputError, Pairs, Tokens
from ..output.messages import note, warn
from ..reader.tasks import match_label
from ._copies import _found_among, _run_folder, _stored_training_keys, _trained_on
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
        self.name = os.fspath(name)
        model = model_of(self.name)
        if device == "auto" and is_toy(model):
            device = "cpu"
        self.device = pick_device(device)

        self.metrics: dict[str, Any] = {}
        run = _run_folder(model)
        if run:
            self.metrics = read_metrics(run)
            verify(run, f"{Path(model).name}/")
        self.module, self.tokenizer, self.own_names = load_classifier(model, self.device)
        self._training: Pairs | None = None  # only for a run that is in memory
        self._check_weights()
        self._name_classes(wanted, stated, stated_if_needed)
        self._limit_length(max_length, most_tokens(model))

    def _check_weights(self) -> None:
        for name, weights in self.module.named_parameters():
            if not weights.isfinite().all():
                raise InputError(
                    f"{self.name} is damaged: its weights {name} hold NaN or infinity, so its "
                    "answers mean nothing. Restore it from a copy, or train it again."
                )

    def _name_classes(self, wanted: Sequence[str], stated: Sequence[str], if_needed: bool) -> None:
        names = self.metrics.get("classes", self.own_names)  # a repair exports another spelling
        if if_needed and _spelled_as(names, list(wanted)):
            stated = ()
        if stated and not len(stated) == len(set(stated)) == len(names):
            raise InputError(
                f"{self.name} has {len(names)} classes. Give that many --model-labels."
            )

        self._named_by_user = bool(stated)
        names = list(stated) or names
        self.classes = _spelled_as(names, list(wanted))
        if not self.classes:
            choice = f", from {', '.join(wanted)}" if wanted else ""
            raise InputError(
                f"{self.name} calls its classes {', '.join(names)}. Name them in the model's "
                f"order with --model-labels{choice}."
            )

    def _limit_length(self, asked: int | None, most: int) -> None:
        trained_on = self.metrics.get("config", {}).get("max_length")
        usual = min(128, getattr(self.tokenizer, "model_max_length", 128))
        self.max_length = min(asked or trained_on or usual, most)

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
        if self._training is None:
            return _found_among(pairs, _stored_training_keys(self.name))
        return _trained_on(pairs, self._training, self.metrics["config"]["repair"])

    def logits(self, pairs: Pairs, title: str = "scoring", batch_size: int = 64) -> Tensor:
        """(rows, K), in the order of `classes`."""
        if self.metrics:
            check_paired(self.metrics, pairs)
        tokens = Tokens(pairs, self.tokenizer, self.max_length)
        if tokens.truncated:
            note(
                f"{title}: {tokens.truncated:,} rows truncated to {self.max_length} tokens "
                "(--max-length)"
            )
        with on_device(self.device):
            logits = one_pass(self.module, tokens, batch_size, title)
        if not logits.isfinite().all():
            raise InputError(
                f"{self.name} gives NaN or infinity for some rows, so its answers mean nothing. "
                "Restore it from a copy, or train it again."
            )
        return logits


class _LoadedClassifier(Classifier):
    """The model of a run that has just finished, which may have no folder."""

    def __init__(
        self,
        name: str,
        loaded: tuple[nn.Module, Any],
        metrics: dict[str, Any],
        training: Pairs,
        wanted: Sequence[str],
        stated: Sequence[str],
        max_length: int | None,
        stated_if_needed: bool,
    ) -> None:
        self.name = name
        self.module, self.tokenizer = loaded
        self.device = next(self.module.parameters()).device
        self.metrics = metrics
        self.own_names = metrics["classes"]
        self._training = training
        self._check_weights()
        self._name_classes(wanted, stated, stated_if_needed)
        self._limit_length(max_length, most_tokens(metrics["config"]["model"]))


def check_paired(metrics: dict[str, Any], pairs: Pairs) -> None:
    if metrics["paired"] != (pairs.text_b is not None):
        kind = "pairs of texts" if metrics["paired"] else "single texts"
        raise InputError(
            f"{pairs.source}: the run was trained on {kind}, so give it those. "
            "In a file, name the columns with --text-a and --text-b."
        )


def _unnamed(names: list[str]) -> bool:
    return names == SIGMOID or any(re.fullmatch(r"LABEL_\d+", name) for name in names)


def _spelled_as(names: list[str], wanted: list[str]) -> list[str]:
    """A model's class names in the spelling of the `wanted` ones. Empty if they do not match."""
    if _unnamed(names):
        return []
    if not wanted:
        return names
    merged = []
    if len(names) == 2 and len(wanted) > 2:  # as "entailment" and "non-entailment" are
        merged = [f"non-{name}" for name in wanted]
    matches = [match_label(name, wanted) or match_label(name, merged) for name in names]
    spelled = [match for match in matches if match]
    return spelled if len(set(spelled)) == len(names) else []


def options_for(scored: str | None, given: dict[str, Any]) -> Options:
    """The options that choose the data to score on. A run brings its own, unless told otherwise."""
    own = None
    if scored and Path(scored, "run.json").exists():
        own = stored_options(read_metrics(Path(scored))["config"])
    return _options_over(own, given)


def _options_over(own: Options | None, given: dict[str, Any]) -> Options:
    """The `given` options, laid over a run's `own` unless they name other data."""
    if own and given.get("task", own.task) == own.task and "train" not in given:
        own = replace(own, device="auto", repair=None)
        return replace(own, **given)
    if "task" in given or "train" in given:
        return Options(**given)
    return Options(train=NO_DATA, **given)
