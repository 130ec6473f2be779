"""A whole run in one call, as the command line makes it."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..data import InputError, by_first, rank
from ..methods import apply, check_method, own_modules, unused
from ..output.messages import check_keywords, flag, interruptible, note
from ..run import Run
from ..run.devices import on_device
from ..run.export import write_run
from ..run.folder import claim, earlier_folders, new_folder, read_json, why_another_run
from ..run.options import FIELDS, MACHINE, Options, checked
from ..run.own_code import code_digest
from ..run.presets import LAPTOP_TIME
from ..run.results import Result, open_run, summarise
from ..run.splits import with_tables


def fit(data: Any = None, **options: Any) -> Result:
    """Train a method, and judge it against ordinary training.

        result = fit(df, preset="laptop", shortcut="word:bird")

    `data` is a table of texts and labels: a DataFrame, a Dataset, a list of dicts, a dict of
    columns, `Pairs` or a path. It may also be a DatasetDict, or a dict of tables with "train", an
    optional "dev", and any others to score on. Without `data`, give `task=` or `train=`.

    The keywords are the fields of `Options`, which `python -m bai_min.train --help-all` explains.
    Without `out=`, nothing is written.
    """
    with interruptible():
        check_keywords(options, FIELDS)
        data, given = with_tables(data, options)
        return fit_given(data, given, is_stored="out" in given)


def fit_given(data: Any, given: dict[str, Any], is_stored: bool) -> Result:
    """A run that `is_stored` has a folder, which without the option `out` is under runs/."""
    options = Options(**given)
    code = code_digest(own_modules(options))
    earlier = earlier_folders(options) if is_stored else []
    options = _as_it_began(earlier, code, options, given)
    _refuse_unused(given, options, own_rows=data is not None)
    _announce(options)

    with on_device(options.device):
        run = Run(options, data)
        check_method(run)
        inputs = run.fingerprints()
        if not is_stored:
            return summarise(run, apply(run), inputs)

        folder = by_first(lambda: _choose_folder(earlier, options, inputs, code))
        options = replace(options, out=str(folder))
        with claim(folder, "run.json", {"config": asdict(options), "data": inputs, "code": code}):
            if by_first((folder / "metrics.json").exists):
                note(f"{folder} is already finished.")
                return by_first(lambda: open_run(folder))
            # We cannot know what a user's function remembers outside its model, so it starts again.
            resumes = not own_modules(options)
            note(f"Writing to {folder}." + (" If you stop, it resumes there." if resumes else ""))
            run = run.fork(options, folder if resumes else None)
            result = summarise(run, apply(run), inputs)
            result.folder = folder
            if rank() == 0:
                write_run(result, run, folder)
    return result


def _as_it_began(
    earlier: list[Path], code: str, options: Options, given: dict[str, Any]
) -> Options:
    """A stopped run keeps its options, even if the code and its presets have changed since."""
    for folder in earlier:
        begun = read_json(folder / "run.json", "config")
        if begun.get("code") != code and not (folder / "metrics.json").exists():
            note(
                f"Other code began {folder}. It goes on from its own options and checkpoints. "
                f"For a result of today's code alone, choose a new {flag('out', 'FOLDER')}."
            )
            of_this_try = {name: getattr(options, name) for name in [*MACHINE, "out"]}
            repeated = {
                name: value for name, value in checked(given).items() if name not in MACHINE
            }
            return Options.stored(begun["config"], **of_this_try | repeated)
    return options


def _refuse_unused(given: dict[str, Any], options: Options, own_rows: bool) -> None:
    needs = unused(options, own_rows)
    if "epochs" in given and "steps" in given:
        raise InputError(f"Give {flag('epochs')} or {flag('steps')}, not both.")
    for name in given:
        if name in needs:
            raise InputError(f"{flag(name)} would have no effect here. It needs {needs[name]}.")


def _announce(options: Options) -> None:
    """Before anything is downloaded or read."""
    if options.model == "toy":
        return
    note(f"Method {options.method}, with {options.model}, on {options.device}.")
    if options.device == "cpu" and options.model == Options.model and not options.max_train:
        note(
            "On a CPU this model needs hours for a small data set, and days for a large one. "
            f"{flag('preset', 'laptop')} takes {LAPTOP_TIME}."
        )


def _choose_folder(
    earlier: list[Path], options: Options, inputs: dict[str, Any], code: str
) -> Path:
    """The folder that holds this very run, or else a new one."""
    for folder in earlier:
        reason = why_another_run(folder, options, inputs, code)
        if reason is None:
            return folder
        if options.out:
            raise InputError(f"{reason}. To train anew, choose another {flag('out', 'FOLDER')}.")
    return Path(options.out) if options.out else new_folder(options)
