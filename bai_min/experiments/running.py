"""One row of an experiment with one seed. Rows share their data and their naive model."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ..evaluate import answers
from ..methods import apply, own_modules
from ..run import Run
from ..run.folder import digest, read_json, write_json
from ..run.options import FILE_OPTIONS, Options
from ..run.own_code import code_digest
from ..run.results import Logits, summarise
from ..run.splits import Splits
from ..train import find_environments, naive, train_reference

# Runs that agree in these options have the same rows and tokens.
DATA = [*FILE_OPTIONS, *"task train dev ood plant toy_rates max_train max_eval seed".split()]
DATA += "short_rows model repair model_labels max_length".split()
# Runs that agree in these too have the same naive model. A repair's is not trained at all.
_TRAINING = "epochs steps lr batch_size dropout select frozen_layers".split()


class Runner:
    """Keeps each run's scores in `folder`/results, and its checkpoints in `folder`/shared."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.genre_only = False  # whether to leave out the training rows that have no genre
        self._latest: tuple[Any, Run] | None = None

    def start(self, options: Options, folder: Path | None = None) -> Run:
        key = [self.genre_only, *(getattr(options, name) for name in DATA)]
        if self._latest is None or self._latest[0] != key:
            stratifier = "domain" if self.genre_only else "auto"
            self._latest = key, Run(replace(options, stratifier=stratifier))
        return self._latest[1].fork(options, folder)

    def result(self, options: Options, finder: Options | None = None) -> dict[str, Any]:
        """The run's metrics. It takes the environments of a run with the options `finder`."""
        inputs = self.start(options).fingerprints()
        own = own_modules(options)
        key = digest(options.essentials(), finder and finder.essentials(), inputs, code_digest(own))
        path = self.folder / "results" / f"{options.method}-seed{options.seed}-{key}.json"
        if path.exists():
            return read_json(path, "scores")

        borrowed = self.environments(finder).partitions if finder else {}
        shared = self.start_naive(options)
        naive(shared)
        work = self.folder / "shared" / key
        if not work.exists():  # the naive model's stage is then found finished
            shutil.copytree(str(shared.folder), work.with_name(f".{key}.partial"))
            work.with_name(f".{key}.partial").rename(work)
        run = self.start(options, None if own else work)
        run.borrowed |= borrowed
        metrics = summarise(run, apply(run), inputs, shared.logits["reference"]).metrics
        metrics["ood"] = run.ood
        if options.method == "naive" and run.ood:
            metrics["curve"] = threshold_curve(
                run.logits["reference"], run.classes, run.splits, run.ood
            )
        if len(run.reference):
            right = run.reference.argmax(dim=1) == run.labels
            metrics["reference_accuracy"] = float(right.float().mean())
        write_json(path, metrics)

        for file in work.glob("cache/reference.logits.*"):  # the next row may want them too
            file.replace(Path(str(shared.folder), "cache", file.name))
        shutil.rmtree(work)
        return read_json(path, "scores")

    def start_naive(self, options: Options) -> Run:
        """A run whose folder holds the naive model that goes with these options."""
        inputs = self.start(replace(options, shortcut=("auto",), partitions=None)).fingerprints()
        names = DATA if options.repair else DATA + _TRAINING
        key = digest([getattr(options, name) for name in names], inputs, code_digest())
        return self.start(options, self.folder / "shared" / f"naive-{key}")

    def environments(self, options: Options) -> Run:
        """A run that has found its environments, and gone no further."""
        run = self.start_naive(options)
        train_reference(run)
        run.folder = None  # the partitions are not the naive model's to share
        for n in dict.fromkeys(options.envs):
            find_environments(run, n)
        return run


def threshold_curve(
    logits: Logits, classes: Sequence[str], splits: Splits, ood: str
) -> dict[str, list[float]]:
    """{split: accuracies} as we add more and more to the logit of a class that the test asks about.

    The model learns nothing on the way, so a method that lands on this curve has gained nothing.
    """
    asked_about = [name in splits[ood].labels for name in classes]
    direction = torch.eye(len(classes))[asked_about.index(any(asked_about))]
    curve: dict[str, list[float]] = {"dev": [], ood: []}
    for offset in torch.linspace(-12, 12, 193):
        for split, accuracies in curve.items():
            labels = splits[split].labels
            said = answers(logits[split] + offset * direction, classes, labels)
            accuracies.append(sum(map(str.__eq__, said, labels)) / len(labels))
    return curve
