"""Many runs that share their common stages, and resume where they stopped."""

import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..methods import apply, check_method, method_named
from ..run import Run
from ..run.folder import Store, digest, read_json, write_json
from ..run.options import Options
from ..run.results import summarise
from ..run.splits import load_splits
from ..run.stratifiers import with_genre
from ..train import cross_entropy, find_environments, naive, train

_DATA = "task text_a text_b label labels plant toy_rates max_train max_eval seed model max_length"
_TRAINING = f"{_DATA} epochs lr batch_size dropout select"
_LATER = "group repair model_labels steps"


def _pick(options: Options, names: str) -> list[Any]:
    """These options, then any that were added later and are in use: older keys stay as they are."""
    later = {name: value for name in _LATER.split() if (value := getattr(options, name))}
    return [getattr(options, name) for name in names.split()] + [later] * bool(later)


def _stage_key(stage: str, o: Options, finder: str) -> str:
    """A stage's name, and what it depends on beside the data and the training options."""
    partition = [finder, o.partitions, o.stratifier, o.stratify_steps, o.membership]
    partition += [o.tries] if o.stratifier in ("auto", "by-class") else []
    depends: list[Any] = [o.settings(), finder]
    if stage == "reference":
        depends = []
    elif stage == "bias":
        depends = [o.bias]
    elif stage.startswith("partition"):
        depends = partition
    elif stage == "fine":
        depends = [*partition, o.envs[0], o.penalty[0], o.loss, o.head_init]
    return f"{stage}-{digest(depends)}"


def _own_code(name: str) -> str:
    """A digest of the file of a user's method: once it changes, old results are not reused."""
    module = inspect.getmodule(method_named(name))
    if module and module.__name__.partition(".")[0] != "bai_min" and hasattr(module, "__file__"):
        return digest(Path(module.__file__ or "").read_bytes().hex())
    return ""


class Runner:
    """Keeps each run's scores in `folder`/results, and its stages in `folder`/shared."""

    def __init__(self, folder: Path, genre_only: bool = False) -> None:
        self.folder, self.genre_only = folder, genre_only
        self._data: tuple[Any, Run] | None = None
        self._naive: tuple[Any, dict[str, Tensor]] | None = None

    def start(self, o: Options, finder: str = "") -> Run:
        """A run that finds whatever stages others have left for it."""
        if not self._data or self._data[0] != _pick(o, _DATA):
            splits = load_splits(o)
            if self.genre_only:
                splits["train"] = with_genre(splits["train"])
            self._data = _pick(o, _DATA), Run(o, splits)
        run = self._data[1].fork(o)
        shared = self.folder / "shared" / digest(_pick(o, _TRAINING), run.data)
        finder += digest(run.borrowed_digest) if o.partitions else ""
        return run.fork(o, Store(shared, lambda stage: _stage_key(stage, o, finder)))

    def result(self, o: Options, finder: Options | None = None) -> dict[str, Any]:
        """The run's metrics, with the naive model's and the control's scores beside its own.

        With `finder`, it uses the partitions that a run with those options finds.
        """
        found_by = (digest(finder.settings()) if finder else "") + _own_code(o.method)
        run = self.start(o, found_by)
        key = digest(o.settings(), run.borrowed_digest or None, run.data, found_by)
        path = self.folder / "results" / f"{o.method}-seed{o.seed}-{key}.json"
        if not path.exists():
            check_method(run)
            baseline = self._naive_logits(o)
            if finder:
                run.borrowed = self.partitions(finder).partitions
            result = summarise(run, apply(run), baseline)
            naive_work = run.steps * o.batch_size
            write_json(path, result.metrics | {"ood": run.ood, "cost": run.work / naive_work})
        return read_json(path, "scores")

    def partitions(self, o: Options) -> Run:
        """A run that has found its environments, and gone no further."""
        run = self.start(o)
        naive(run, predict_train=True)
        for n in dict.fromkeys(o.envs):
            find_environments(run, n)
        return run

    def _naive_logits(self, o: Options) -> dict[str, Tensor]:
        if not self._naive or self._naive[0] != _pick(o, _TRAINING):
            naive(run := self.start(o))
            self._naive = _pick(o, _TRAINING), run.logits["reference"]
        return self._naive[1]

    def naive_seconds(self, o: Options) -> float:
        """About how long one naive run takes, from a few steps."""
        run = self.start(o)
        trial = run.fork(replace(o, select="last"))
        rows = torch.randperm(len(run.labels))[: (2 if o.repair else 8) * o.batch_size]
        train(trial, "trial", trial.new_model(), cross_entropy, rows=rows, epochs=1, scored=False)
        return trial.stages[0]["seconds"] / len(rows) * run.naive_rows
