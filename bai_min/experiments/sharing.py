"""Many runs that share their common stages, and resume where they stopped."""

import inspect
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..methods import apply, check_method, method_named
from ..run import Run
from ..run.folder import Store, digest, read_json, write_json
from ..run.full import _terms_in_use
from ..run.options import Options
from ..run.results import summarise
from ..run.splits import load_splits
from ..run.stratifiers import with_genre
from ..train import cross_entropy, find_environments, naive, train

# Runs that agree in these options have the same rows.
_DATA = "task text_a text_b label labels plant toy_rates max_train max_eval seed model max_length"
# Runs that agree in these too have the same naive model.
_TRAINING = f"{_DATA} epochs lr batch_size dropout select"


def _key(options: Options, names: str) -> list[Any]:
    """The values of these options. A digest of them names a folder, so it must never change.

    That is why the options that we added later count only where they are in use.
    """
    key = [getattr(options, name) for name in names.split()]
    later = {}
    for name in ("group", "repair", "model_labels", "steps"):
        if getattr(options, name):
            later[name] = getattr(options, name)
    if options.preset == "laptop":  # it freezes the word embeddings
        later["preset"] = "laptop"
    if later:
        key.append(later)
    return key


def _stage_key(stage: str, options: Options, finder: str) -> str:
    """A stage's name, and what it depends on beside the data and the training options."""
    of_partition: list[Any] = [
        finder,
        options.partitions,
        options.stratifier,
        options.stratify_steps,
        options.membership,
    ]
    if options.stratifier in ("auto", "by-class"):
        of_partition.append(options.tries)

    depends_on: list[Any]
    if stage == "reference":
        depends_on = []
    elif stage == "bias":
        depends_on = [options.bias]
    elif stage.startswith("partition"):
        depends_on = of_partition
    elif stage == "fine":
        of_round = [options.envs[0], options.penalty[0], options.loss, options.head_init]
        depends_on = of_partition + of_round
    else:  # any other stage is shared with no other row
        depends_on = [options.settings(), finder]
    return f"{stage}-{digest(depends_on)}"


def _own_code(name: str) -> str:
    """A digest of the files of a user's method: once they change, old results are not reused."""
    method = method_named(name)
    modules = [inspect.getmodule(method)]
    if isinstance(method, partial):  # as in a sweep: the function may be in another file
        named_in = sys.modules.get(name.replace(":", ".").rpartition(".")[0])
        modules = [inspect.getmodule(method.func), named_in]
    code = ""
    for module in dict.fromkeys(modules):
        file = getattr(module, "__file__", None)
        if module and file and module.__name__.partition(".")[0] != "bai_min":
            code += digest(Path(file).read_bytes().hex())
    return code


class Runner:
    """Keeps each run's scores in `folder`/results, and its stages in `folder`/shared.

    Rows may be of different editions. With `edition`, all get the data as that one prepares it.
    """

    def __init__(self, folder: Path, genre_only: bool = False, edition: int | None = None) -> None:
        self.folder = folder
        self.genre_only = genre_only
        self._edition = edition
        # The latest of each, under its key. Rows are run in such an order that one is enough.
        self._data: tuple[Any, Run] | None = None
        self._naive: tuple[Any, dict[str, Tensor]] | None = None

    def start(self, o: Options, finder: str = "") -> Run:
        """A run that finds whatever stages others have left for it."""
        run = self._with_data(o).fork(o)
        if o.partitions:
            finder += digest(run.borrowed_digest)
        terms = _terms_in_use(o)
        if terms:
            finder += digest(terms)
        shared = self.folder / "shared" / digest(_key(o, _TRAINING), run.data)
        return run.fork(o, Store(shared, rename=lambda stage: _stage_key(stage, o, finder)))

    def _with_data(self, options: Options) -> Run:
        key = _key(options, _DATA)
        if self._data is None or self._data[0] != key:
            splits = load_splits(options)
            if self.genre_only:
                splits["train"] = with_genre(splits["train"])
            edition = self._edition or options.edition
            for_every_row = replace(options, edition=edition, shortcut=("auto",))
            self._data = key, Run(for_every_row, splits)
        return self._data[1]

    def result(self, o: Options, finder: Options | None = None) -> dict[str, Any]:
        """The run's metrics, with the naive model's and the control's scores beside its own.

        With `finder`, it uses the partitions that a run with those options finds.
        """
        found_by = digest(finder.settings()) if finder else ""
        found_by += _own_code(o.method)
        run = self.start(o, found_by)
        key = digest(
            o.settings(), run.borrowed_digest or None, run.data | _terms_in_use(o), found_by
        )
        path = self.folder / "results" / f"{o.method}-seed{o.seed}-{key}.json"
        if not path.exists():
            check_method(run)
            naive_logits = self._naive_logits(o)
            if finder:
                run.borrowed = self.partitions(finder).partitions
            result = summarise(run, apply(run), naive_logits)
            cost = run.work / (run.steps * o.batch_size)  # in naive runs
            write_json(path, result.metrics | {"ood": run.ood, "cost": cost})
        return read_json(path, "scores")

    def partitions(self, o: Options) -> Run:
        """A run that has found its environments, and gone no further."""
        run = self.start(o)
        naive(run, predict_train=True)
        for n in dict.fromkeys(o.envs):
            find_environments(run, n)
        return run

    def _naive_logits(self, options: Options) -> dict[str, Tensor]:
        key = _key(options, _TRAINING)
        if self._naive is None or self._naive[0] != key:
            run = self.start(options)
            naive(run)
            self._naive = key, run.logits["reference"]
        return self._naive[1]

    def naive_seconds(self, o: Options) -> float:
        """About how long one naive run takes, from a few steps."""
        run = self.start(o)
        trial = run.fork(replace(o, select="last"))
        steps = 2 if o.repair else 8
        rows = torch.randperm(len(run.labels))[: steps * o.batch_size]
        train(trial, "trial", trial.new_model(), cross_entropy, rows=rows, epochs=1, scored=False)
        seconds_a_row = trial.stages[0]["seconds"] / len(rows)
        return seconds_a_row * run.naive_rows
