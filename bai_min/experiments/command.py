"""The paper's tables and figures, each as one command: `python -m bai_min.experiments NAME`."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ..data import InputError, processes
from ..methods import check_method, unused
from ..output import plots
from ..output.files import write_text
from ..output.messages import flag, note, quiet
from ..output.tables import Report, as_latex, as_markdown, as_text
from ..run.devices import on_device
from ..run.folder import claim, digest, read_json, write_json
from ..run.options import FIELDS, Options, checked
from ..run.parser import Parser
from ..shortcuts import environment_report, pictures
from . import report
from .rows import EXPERIMENTS, NAIVE, PLANTED, Rows, natural, rows_of
from .running import DATA, Runner

_LISTED = "\n".join(f"  {name:<10} {text}" for name, text in EXPERIMENTS.items())
_DESCRIPTION = f"""\
Run several methods on the same data, and compare them in a table and a picture.
The same command resumes. NAME is the .json of a finished experiment, or one of:

{_LISTED}

examples:
  python -m bai_min.experiments table2 --seeds 3
  python -m bai_min.experiments table1 --rows bai --method mine.weak --method mine.strong

paper and depth run real tasks under --preset laptop, and the others the toy,
unless you say otherwise. An option of train goes to the rows that use it."""


@dataclass
class _Table:
    """An experiment in one setting: for each row, the options of each of its seeds."""

    name: str
    setting: list[Options]
    rows: dict[str, list[Options]]


def _parse(argv: Sequence[str] | None) -> Namespace:
    every = " ".join(name for name, spec in FIELDS.items() if spec.metadata["help"])
    parser = Parser("experiments", _DESCRIPTION, "task preset", every.replace(" method", ""))
    parser.usage = "%(prog)s NAME [NAME ...] [options]"
    add = parser.add_argument
    add("names", nargs="+", metavar="NAME", help="the experiments to run")
    add("--seeds", type=int, default=1, help="how many, counting from --seed (default: 1)")
    add("--rows", nargs="+", action="extend", help="only these rows of the table, beside naive")
    add("--method", dest="methods", action="append", default=[], help="add a row for this method")
    add("--second-model", help="for table5 (default: FacebookAI/roberta-base)")
    add("--only", nargs="+", action="extend", help="only these settings of natural, such as hans")
    add("--latex", action="store_true", help="print the tables as LaTeX")

    args = parser.parse_args(argv)
    if args.seeds < 1:
        parser.error("--seeds must be 1 or more")
    for name in args.names:
        if name not in EXPERIMENTS and not (name.endswith(".json") and Path(name).is_file()):
            parser.error(f"there is no experiment {name!r}")
    has_table = set(args.names) - {"figure1", "figure5"}
    fits = {"only": "natural" in args.names, "second_model": "table5" in args.names}
    for name, does_fit in (fits | dict.fromkeys(["rows", "methods", "latex"], has_table)).items():
        if getattr(args, name) and not does_fit:
            parser.error(f"{flag(name.replace('methods', 'method'))} is for another experiment")
    return args


def main(argv: Sequence[str] | None = None) -> None:
    args = _parse(argv)
    given = {name: value for name, value in vars(args).items() if name in FIELDS}
    folder = Path(given.pop("out", "runs/experiments")).expanduser()
    if "epochs" in given and "steps" in given:
        raise InputError("Give --epochs or --steps, not both.")

    with on_device(Options(**given).device), claim(folder, "experiments.json", {}):
        if processes() > 1:
            raise InputError("Experiments run in one process. Give each GPU its own --out.")
        runner = Runner(folder)
        tables = []  # all of them first, so that a mistake is refused before hours of work
        for name in (name for name in args.names if name in EXPERIMENTS):
            with quiet():
                tables += [_plan(name, *s, args, runner) for s in _settings(name, given, args.only)]
        _refuse_ignored(given, tables)

        for path in (Path(name) for name in args.names if name not in EXPERIMENTS):
            stored = read_json(path, "rows")
            _publish(stored["experiment"], stored["rows"], folder / path.stem, args.latex)
        for table in tables:
            _run(table, runner, args.latex)


def _settings(
    name: str, given: dict[str, Any], only: list[str] | None
) -> list[tuple[dict[str, Any], Rows | None]]:
    """For each of its tables: the options that the rows share, and any rows of its own."""
    has_data = "task" in given or "train" in given
    if name == "paper":
        tasks = [{}] if has_data else [{"task": task} for task in ("mnli", "fever", "qqp")]
        return [({"preset": "laptop"} | given | task, None) for task in tasks]
    if name == "depth":
        return [({"preset": "laptop"} | ({} if has_data else {"task": "mnli"}) | given, None)]
    if name == "shortcuts" and not {"plant", "toy_rates", "train"} & set(given):
        planted = [own for own in PLANTED.values() if given.get("task") in (None, own["task"])]
        return [(given | own, None) for own in planted or [{}]]
    if name != "natural":
        return [(given, None)]

    known = natural(given.get("data_dir"))
    if has_data or not set(only or []) <= set(known):
        raise InputError(f"natural brings its own data. Choose with --only: {'; '.join(known)}.")
    return [(known[title][0] | given, known[title][1]) for title in only or known]


def _plan(
    name: str, shared: dict[str, Any], rows: Rows | None, args: Namespace, runner: Runner
) -> _Table:
    def with_each_seed(own: dict[str, Any]) -> list[Options]:
        own = {"method": "bai"} | own
        ignored = unused(Options(**shared | own))
        own = {name: value for name, value in shared.items() if name not in ignored} | own
        return [Options(**own | {"seed": shared.get("seed", 0) + i}) for i in range(args.seeds)]

    setting = with_each_seed({})
    if name in ("figure1", "figure5"):
        return _Table(name, setting, {})
    runner.genre_only = False
    rows = NAIVE | (rows or rows_of(name, runner.start(setting[0])))
    for row in args.rows or []:
        if row not in (*rows, *args.methods):
            raise InputError(f"{name} has no row {row!r}. It has: {'; '.join(rows)}.")
    rows = {row: rows[row] for row in rows if row in ("naive", "ceiling", *(args.rows or rows))}
    rows |= {method: {"method": method} for method in args.methods}
    if name == "table5":  # with the paper's settings, since a preset's are for the first model
        second = {"model": args.second_model or "FacebookAI/roberta-base", "preset": "paper"}
        second |= {"max_train": setting[0].max_train, "max_eval": setting[0].max_eval}
        rows = {row: own | second for row, own in rows.items()}

    table = _Table(name, setting, {row: with_each_seed(own) for row, own in rows.items()})
    for options, *_ in table.rows.values():
        check_method(runner.start(options))
    return table


def _refuse_ignored(given: dict[str, Any], tables: list[_Table]) -> None:
    """An option must reach some row as it was given, and have an effect there."""
    used = {"device", "precision"}
    for table in tables:
        if table.name == "natural":  # it finds its own files there
            used.add("data_dir")
        runs = [row[0] for row in table.rows.values()]
        if table.name in ("table5", "figure1", "figure5"):
            runs.append(table.setting[0])
        for run in runs:
            reaching = {
                name for name, value in checked(given).items() if getattr(run, name) == value
            }
            reaching -= set(unused(run))
            used |= (
                reaching & {*DATA, "data_dir", "preset"} if table.name == "figure1" else reaching
            )
    for name in given:
        if name not in used:
            raise InputError(f"No row of these experiments would use {flag(name)}. Leave it out.")


def _run(table: _Table, runner: Runner, latex: bool) -> None:
    first = table.setting[0]
    every_run = [vars(options) for row in table.rows.values() for options in row]
    code = digest([vars(options) for options in table.setting], every_run)
    stem = runner.folder / f"{table.name}-{first.task or 'files'}-{code}"
    runner.genre_only = "domain" in table.rows
    if not table.rows:
        for options in table.setting:
            _describe(table.name, options, runner, Path(f"{stem}-seed{options.seed}"))
        return

    note(f"{table.name} on {first.task or first.train}: {'; '.join(table.rows)}.")
    results: dict[str, list[dict[str, Any]]] = {row: [] for row in table.rows}
    runs = [(row, i) for i in range(len(table.setting)) for row in table.rows]
    for number, (row, i) in enumerate(runs, start=1):
        options = table.rows[row][i]
        borrows = table.name == "table5" and options.method == "bai"
        note(f"Run {number} of {len(runs)}: {row}, seed {options.seed}.")
        with quiet() if options.model == "toy" else nullcontext():  # its stages take a second
            results[row].append(runner.result(options, table.setting[i] if borrows else None))
    seeds = [options.seed for options in table.setting]
    content = {"experiment": table.name, "seeds": seeds, "rows": results}
    write_json(stem.with_suffix(".json"), content)
    _publish(table.name, results, stem, latex)


def _publish(name: str, results: report.Results, stem: Path, latex: bool) -> None:
    caption, table = report.table(name, results)
    write_text(stem.with_suffix(".tex"), as_latex(table, caption) + "\n")
    print(as_latex(table, caption) if latex else as_text([caption, table]), end="\n\n", flush=True)
    _write(stem, [caption, table], report.picture(name, results))


def _describe(name: str, options: Options, runner: Runner, stem: Path) -> None:
    """The paper's Figure 1, of the data, or its Figure 5, of the environments."""
    if name == "figure1":
        run = runner.start(options)
        splits = {name: run.splits[name] for name in ("train", run.ood or "dev")}
        _write(stem, [], pictures.label_by_overlap(splits))
        return
    run = runner.environments(options)
    envs = {n: membership.argmax(dim=1) for n, membership in run.partitions.items()}
    text = environment_report.report(run.splits["train"], envs, run.reference, run.labels)
    print(as_text(text[:2]), end="\n\n")
    _write(stem, text, pictures.environments(run.splits["train"], list(envs.values())))


def _write(stem: Path, text: Report, figure: Figure) -> None:
    if text:
        write_text(stem.with_suffix(".md"), as_markdown(text) + "\n")
    for suffix in (".png", ".pdf"):
        plots.save(figure, stem.with_suffix(suffix))
    suffixes = sorted(path.suffix for path in stem.parent.glob(f"{stem.name}.*"))
    note(f"Wrote {stem}{', '.join(suffixes)}")
