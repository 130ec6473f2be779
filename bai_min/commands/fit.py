"""A whole run in one call, as the command line makes it."""

from pathlib import Path
from typing import Any

from ..data import InputError, Pairs
from ..methods import apply, check_method, check_name, edition_of, passes
from ..output.messages import note
from ..reader._memory import _read_splits
from ..run import Run
from ..run._calls import _check_keywords, _keeping_random_state
from ..run._editions import _is_first_edition
from ..run.classifier import NO_DATA, Classifier
from ..run.devices import by_first, on_device, pick_device, rank
from ..run.folder import open_store, resumed
from ..run.options import Options, _keywords
from ..run.results import Result, open_run, summarise, write_run


def fit(data: Any = None, **options: Any) -> Result:
    """Train a method, and judge it against ordinary training.

        result = fit(df, preset="laptop", method="adjust", shortcut=["word:bird"])

    `data` is a table of texts and labels: a DataFrame, a Dataset, a list of dicts, a dict of
    columns, `Pairs` or a path. It may also be a DatasetDict, or a dict of tables with "train", an
    optional "dev", and any others to score on. Without `data`, give `task=` or `train=`.

    The keywords are the fields of `Options`, which `python -m bai_min.train --help` explains.
    Without `out=`, nothing is written.
    """
    with _keywords(), _keeping_random_state():
        _check_keywords(options, Options.__dataclass_fields__)
        if data is not None:
            _check_no_other_data(options)
            options["train"] = NO_DATA
        chosen = Options(**resumed(options))
        check_name(chosen.method)
        _mention_surprises(chosen, options)
        with on_device(pick_device(chosen.device)):
            splits = None if data is None else _read(data, chosen)
            run = Run(chosen, splits)
            check_method(run)
            if chosen.out is None:
                run = run.fork(chosen, cost=passes(chosen.method))
                return summarise(run, apply(run))
            return _fit_in_folder(run, Path(chosen.out))


def _fit_in_folder(run: Run, folder: Path) -> Result:
    """Start or resume the run in this folder. If it is finished already, open it."""
    options = run.options
    with open_store(folder, options, run.data | run.borrowed_digest) as store:
        if by_first((folder / "metrics.json").exists):
            note(f"{folder} is already finished.")
            return by_first(lambda: open_run(folder))
        note(f"Writing to {folder}. The same command resumes.")
        run = run.fork(options, store, passes(options.method))
        model = apply(run)
        result = summarise(run, model)
        if rank() == 0:
            write_run(result, run, model, folder)
    result.folder = folder
    return result


def _check_no_other_data(given: dict[str, Any]) -> None:
    for name in ("task", "train", "dev", "ood"):
        if given.get(name) is not None and not _is_empty(given[name]):
            raise InputError(
                f"Give either the data or {name}=, not both. For several splits, give a dict "
                'such as {"train": ..., "dev": ...}.'
            )


def _is_empty(value: Any) -> bool:
    return isinstance(value, str | list | tuple) and len(value) == 0


def _mention_surprises(options: Options, given: dict[str, Any]) -> None:
    """Say so where an option is not what the user may expect."""
    if "edition" not in given and options.edition < edition_of(options):
        note(f"{options.out} keeps the settings of an earlier release. Another --out gets today's.")
    has_coarse_round = options.method == "bai" and len(options.envs) > 1
    follows_the_stages = options.coarse_steps is None or options.coarse_lr is None
    if has_coarse_round and follows_the_stages and not _is_first_edition(options):
        note(
            "The given --epochs, --steps or --lr holds in the coarse round too, which may then "
            "hardly move. --coarse-steps and --coarse-lr set its own."
        )


def _read(data: Any, options: Options) -> dict[str, Pairs]:
    """A model that is to be repaired knows its classes, so it can name numbered labels."""
    classes: list[str] = []
    if options.repair:
        classes = Classifier(options.repair, stated=options.model_labels, device="cpu").classes
    return _read_splits(data, options, classes, to_train=True)
