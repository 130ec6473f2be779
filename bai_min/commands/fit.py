"""A whole run in one call, as the command line makes it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..data import InputError, Pairs
from ..methods import apply, check_method, check_name, edition_of, passes
from ..output.messages import note
from ..reader.lists import checked
from ..run import Run
from ..run.classifier import NO_DATA
from ..run.devices import by_first, on_device, pick_device, rank
from ..run.folder import open_store, resumed
from ..run.options import Options
from ..run.results import Result, open_run, summarise, write_run


def fit(data: Pairs | Mapping[str, Pairs] | None = None, **options: Any) -> Result:
    """Train and score a method. The keywords are the fields of `Options`.

    `data` takes the place of a task or files: the training rows, or a dict of "train", an
    optional "dev", and any out-of-distribution splits. Without `out`, nothing is written.
    """
    if unknown := set(options) - set(Options.__dataclass_fields__):
        raise InputError(f"There is no option {min(unknown)!r}. See help(bai_min.Options).")
    splits = None
    if data is not None:
        if clash := [name for name in ("task", "train", "dev", "ood") if options.get(name)]:
            raise InputError(f"Give either the data or {clash[0]}=, not both.")
        splits = _own_splits({"train": data} if isinstance(data, Pairs) else data)
        options["train"] = NO_DATA
    o = Options(**resumed(options))
    check_name(o.method)
    if "edition" not in options and o.edition < edition_of(o):
        note(f"{o.out} keeps the settings of an earlier release. Another --out gets today's.")
    elif (
        o.method == "bai" and o.envs[1:] and o.edition > 1 and not (o.coarse_steps and o.coarse_lr)
    ):
        note(
            "The given --epochs, --steps or --lr holds in the coarse round too, which may then "
            "hardly move. --coarse-steps and --coarse-lr set its own."
        )
    with on_device(pick_device(o.device)):
        run = Run(o, splits)
        check_method(run)
        if o.out is None:
            run = run.fork(o, cost=passes(o.method))
            return summarise(run, apply(run))
        folder = Path(o.out)
        with open_store(folder, o, run.data | run.borrowed_digest) as store:
            if by_first((folder / "metrics.json").exists):
                note(f"{folder} is already finished.")
                return by_first(lambda: open_run(folder))
            note(f"Writing to {folder}. The same command resumes.")
            run = run.fork(o, store, passes(o.method))
            model = apply(run)
            result = summarise(run, model)
            if rank() == 0:
                write_run(result, run, model, folder)
    result.folder = folder
    return result


def _own_splits(data: Mapping[str, Pairs]) -> dict[str, Pairs]:
    if "train" not in data:
        raise InputError('The data needs a split named "train".')
    order = sorted(data, key=lambda name: (name != "train", name != "dev"))
    splits = {name: checked(data[name], name) for name in order}
    known = set(splits["train"].labels)
    for name, pairs in splits.items():
        if new := {x for x in set(pairs.labels) - known if x.removeprefix("non-") not in known}:
            raise InputError(f"{name} has the label {min(new)!r}, which train lacks. Mend either.")
    return splits
