"""A whole run in one call, as the command line makes it."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..data import InputError, by_first, rank
from ..methods import apply, check_method, own_modules, unused
from ..output.messages import check_keywords, flag, interruptible, note
from ..run import Run
from ..run.devices import on_device
from ..run.export import write_run
from ..run.folder import claim, default_folders, read_json, why_another_run, write_json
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
    with on_device(options.device):
        if is_stored:
            return _fit_in_folder(data, given, options)
        _refuse_unused(given, options, data)
        run = _checked_run(options, data)
        return summarise(run, apply(run), run.fingerprints())


def _fit_in_folder(data: Any, given: dict[str, Any], options: Options) -> Result:
    own = own_modules(options)
    code = code_digest(own)

    # Take the first folder that holds this very run, or none yet.
    run = None
    for folder in [Path(options.out)] if options.out else default_folders(options, given):
        begun = None if own else _begun_by_other_code(folder, code, options, given)
        if not (folder / "run.json").exists():
            _refuse_unused(given, options, data)
        if run is None or run.options != (begun or options):
            run = _checked_run(begun or options, data)
            inputs = run.fingerprints()
        if not by_first(partial(why_another_run, folder, run.options, inputs, code)):
            break
    assert run
    options = replace(run.options, out=str(folder))

    marker = {"config": asdict(options), "data": inputs, "code": code}
    with claim(folder, "run.json", marker):
        reason = by_first(lambda: why_another_run(folder, options, inputs, code))
        if reason:
            raise InputError(f"{reason}. To train anew, choose another {flag('out', 'FOLDER')}.")
        if by_first((folder / "metrics.json").exists):
            note(f"{folder} is already finished.")
            return replace(by_first(lambda: open_run(folder)), splits=run.splits)
        if begun:
            marker = read_json(folder / "run.json")
            marker.pop("code", None)  # so that the result passes for neither code's
            note(
                f"Other code began {folder}. It goes on from its own options and checkpoints. "
                f"For a result of today's code alone, choose a new {flag('out', 'FOLDER')}."
            )
        by_first(lambda: write_json(folder / "run.json", marker))

        # We cannot know what a user's function remembers outside its model, so it starts again.
        note(f"Writing to {folder}." + ("" if own else " If you stop, it resumes there."))
        run = run.fork(options, None if own else folder)
        result = summarise(run, apply(run), inputs)
        result.folder = folder
        if rank() == 0:
            write_run(result, run, folder)
    return result


def _begun_by_other_code(
    folder: Path, code: str, options: Options, given: dict[str, Any]
) -> Options | None:
    """The options of such a stopped run. It keeps them, even if the presets have changed since."""
    if not (folder / "run.json").is_file() or (folder / "metrics.json").exists():
        return None
    marker = read_json(folder / "run.json", "config")
    if marker.get("code") == code:
        return None
    machine = {name: getattr(options, name) for name in MACHINE}
    return Options.stored(marker["config"], **checked(given) | machine)


def _refuse_unused(given: dict[str, Any], options: Options, data: Any) -> None:
    needs = unused(options, own_rows=data is not None)
    for name in given:
        if name in needs:
            raise InputError(f"{flag(name)} would have no effect here. It needs {needs[name]}.")


def _checked_run(options: Options, data: Any) -> Run:
    if options.model != "toy":  # say this before anything is downloaded or read
        note(f"Method {options.method}, with {options.model}, on {options.device}.")
    if options.device == "cpu" and options.model == Options.model and not options.max_train:
        note(
            "On a CPU this model needs hours for a small data set, and days for a large one. "
            f"{flag('preset', 'laptop')} takes {LAPTOP_TIME}."
        )
    run = Run(options, data)
    check_method(run)
    return run
