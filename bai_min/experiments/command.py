"""The paper's tables and figures, each as one command: `python -m bai_min.experiments NAME`.

A "row" in this file's code is a row of a table of results, not of the data. It is one way to train,
which is run once for each seed. Its options are those that the user has `given`, with the row's own
on top. The row "ceiling" trains on data without the shortcut, so no method should beat it.
"""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ..data import InputError
from ..methods import check_method, edition_of, passes
from ..output import plots
from ..output.files import write_text
from ..output.messages import Progress, duration, note, quiet
from ..output.tables import latex
from ..run import Run
from ..run.devices import on_device, pick_device, processes
from ..run.folder import claim, digest, read_json, write_json
from ..run.options import Options, Parser
from ..shortcuts import pictures
from ..shortcuts.environment_report import report
from . import _protocol, over_seeds, paper
from ._rows import _NAIVE, _has_genre, _second_encoder
from ._rows import rows_of as rows_of
from .natural import Rows, scenarios
from .sharing import Runner

_EXPERIMENTS = {
    "paper": "the main result, with the checkpoint chosen on the test set and without",
    "table1": "BAI against every other method",
    "table2": "BAI with one of its parts taken away",
    "table3": "ways to split the training rows into environments",
    "table4": "orders of the rounds, such as 5 environments and then 2",
    "table5": "a second model, on the environments that the first one found",
    "figure1": "the labels, against the share of words that two texts have in common",
    "figure4": "one round, with 1 to 10 environments",
    "figure5": "which rows each environment holds",
    "readings": "the paper's settings against those of its authors' code",
    "shortcuts": "every method, on shortcuts that we planted",
    "natural": "--method adjust, on shortcuts in real data",
}
NAMES = tuple(_EXPERIMENTS)

_PUBLISHED = {
    "paper": _protocol._PUBLISHED,
    "table1": paper.TABLE1,
    "table2": paper.TABLE2,
    "table3": paper.TABLE3,
    "table4": paper.TABLE4,
    "table5": paper.TABLE5,
}
_PLANTED_SETTINGS: Rows = {
    "toy, one shortcut": {"task": "toy"},
    "toy, two shortcuts": {"task": "toy", "toy_rates": (0.95, 0.9)},
    "qqp, one word": {"task": "qqp", "plant": (0.92,)},
    "mnli, one word": {"task": "mnli", "plant": (0.9,)},
    "qqp, two words": {"task": "qqp", "plant": (0.9, 0.8)},
    "qqp, nothing planted": {"task": "qqp"},
    "mnli, nothing planted": {"task": "mnli"},
}
# The options that only one method takes. They go to the rows that --method adds.
_OF_ONE_METHOD = {"dynamic": "bai-plus", "shortcut": "adjust", "strength": "adjust"}

_Results = dict[str, list[dict[str, Any]]]  # each row's metrics, one for each seed


@dataclass
class _Setting:
    """One table or figure: an experiment on one data set."""

    name: str
    title: str
    given: dict[str, Any]  # the options that all its rows share
    rows: Rows | None = None  # if they are not the experiment's usual ones


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    args = parser.parse_args(argv)
    if args.seeds < 1:
        parser.error("--seeds must be 1 or more")
    if not args.methods and any(hasattr(args, name) for name in _OF_ONE_METHOD):
        parser.error("--dynamic, --shortcut and --strength are for the row that --method adds")
    given = {
        name: value
        for name, value in vars(args).items()
        if name in Options.__dataclass_fields__ and name not in _OF_ONE_METHOD
    }
    folder = Path(given.pop("out", "runs/experiments"))
    device = pick_device(Options(**given).device)

    with on_device(device), claim(folder, "experiments.json", {}):
        if processes() > 1:
            parser.error("experiments run in one process: give each GPU its own --task and --out")
        settings = []  # all of them first, so that a mistake is refused before hours of work
        for name in args.names:
            settings += _settings(name, given, args.only)
        for setting in settings:
            make = _describe if setting.name in ("figure1", "figure5") else _compare
            print(make(setting, args, folder), end="\n\n", flush=True)


def _parser() -> Parser:
    listed = "\n".join(f"  {name:<10} {text}" for name, text in _EXPERIMENTS.items())
    description = f"""\
Run several methods on the same data, and compare them in a table and a picture.
The same command resumes. NAME says what is compared:

{listed}

examples:
  python -m bai_min.experiments table2 --seeds 3
  python -m bai_min.experiments paper --task mnli
  python -m bai_min.experiments table1 --rows bai --method mine.weak --method mine.strong

Without --task, paper runs all three real tasks, and the tables run the toy.
Without --preset, paper takes laptop. The default --out is runs/experiments."""
    shared = " ".join(name for name in Options.__dataclass_fields__ if name != "method")
    parser = Parser("python -m bai_min.experiments", description, only=shared)
    parser.usage = "%(prog)s NAME [NAME ...] [options]"
    add = parser.add_argument
    add("names", nargs="+", choices=NAMES, metavar="NAME", help="the experiments to run")
    add("--seeds", type=int, default=1, help="how many, counting from --seed (default: 1)")
    add("--rows", nargs="+", action="extend", help="only these rows of the table, beside naive")
    add(
        "--method",
        dest="methods",
        metavar="METHOD",
        action="append",
        default=[],
        help="add a row for this method, such as your own module.function; repeat it for more",
    )
    add(
        "--second-model",
        default="FacebookAI/roberta-base",
        help="for table5 (default: %(default)s)",
    )
    add(
        "--only",
        nargs="+",
        action="extend",
        metavar="SETTING",
        help="only these settings of natural, such as hans",
    )
    add("--latex", action="store_true", help="print the tables as LaTeX")
    return parser


# The data sets that an experiment runs on


def _settings(name: str, given: dict[str, Any], only: list[str] | None) -> list[_Setting]:
    if name == "paper":
        return _paper_settings(given)
    if name == "natural":
        return _natural_settings(given, only)
    if name == "shortcuts":
        return _planted_settings(given)
    return [_Setting(name, name, given)]


def _paper_settings(given: dict[str, Any]) -> list[_Setting]:
    given = {"preset": "laptop"} | given
    if "task" in given or "train" in given:
        return [_Setting("paper", "paper", given)]
    return [_Setting("paper", "paper", given | {"task": task}) for task in ("mnli", "fever", "qqp")]


def _natural_settings(given: dict[str, Any], only: list[str] | None) -> list[_Setting]:
    if "task" in given or "train" in given:
        raise InputError("natural brings its own data. Choose among its settings with --only.")
    known = scenarios(given.get("data_dir"))
    settings = []
    for title in only or known:
        if title not in known:
            raise InputError(f"natural has no setting {title!r}. It has: {'; '.join(known)}.")
        options, rows = known[title]
        settings.append(_Setting("natural", f"natural: {title}", options | given, _NAIVE | rows))
    return settings


def _planted_settings(given: dict[str, Any]) -> list[_Setting]:
    users_own = [_Setting("shortcuts", "shortcuts", given)]
    if {"plant", "toy_rates", "train"} & set(given):
        return users_own
    settings = []
    for title, options in _PLANTED_SETTINGS.items():
        if "task" not in given or given["task"] == options["task"]:
            settings.append(_Setting("shortcuts", f"shortcuts: {title}", given | options))
    return settings or users_own


# A table of methods


def _compare(setting: _Setting, args: Namespace, folder: Path) -> str:
    """Run every row with every seed, and write the table, its JSON and its picture."""
    name = setting.name
    base = Options(**setting.given)
    runner = Runner(folder, edition=base.edition)
    run = runner.start(base)
    if name == "table3" and _has_genre(run):
        runner = Runner(folder, genre_only=True, edition=base.edition)

    second = _second_encoder(base, args.second_model, setting.given.get("lr"))
    rows = _possible_rows(name, setting.rows or rows_of(name, run, second), run)
    added = _added_rows(args)
    rows = _chosen_rows(name, rows, args) | added
    seeds = list(range(base.seed, base.seed + args.seeds))
    results = _run_all(setting, rows, seeds, runner, run)

    published = _published(name, base)
    with_cost = name == "shortcuts"
    text = over_seeds.markdown(setting.title, results, published, with_cost)
    tex = latex(*over_seeds.tabulated(setting.title, results, published, with_cost))
    if name == "paper":
        figure = _trade_off(setting, results, seeds, runner)
    else:
        figure = over_seeds.figure(results, published, curve=name == "figure4")

    stem = _stem(folder, name, base, seeds, list(rows), second, *added.values())
    _write(stem, text + "\n", {"experiment": name, "seeds": seeds, "rows": results}, figure)
    write_text(stem.with_suffix(".tex"), tex + "\n")
    return tex if args.latex else text


def _possible_rows(name: str, rows: Rows, run: Run) -> Rows:
    """Leave out the rows that need something which this data lacks, and say so."""
    if name == "table3" and not _has_genre(run):
        note("The training rows have no genre, so the domain stratifier is left out.")
    if name == "readings" and not run.ood:
        note("There is no --ood split, so the rows that select on it are left out.")
        rows = {row: options for row, options in rows.items() if options["select"] != "ood"}
    if run.splits["train"].text_b is None:
        note("Single texts have no overlap, so the rows that need it are left out.")
        rows = {row: rows[row] for row in rows if not row.endswith((", known", "overlap"))}
    return rows


def _chosen_rows(name: str, rows: Rows, args: Namespace) -> Rows:
    """Those that --rows asks for, and those that the others are measured against."""
    if not args.rows:
        return rows
    always = ["naive", "ceiling"]
    for row in args.rows:
        if row not in (*rows, *always, *args.methods):
            raise InputError(f"{name} has no row {row!r}. It has: {'; '.join(rows)}.")
    return {row: options for row, options in rows.items() if row in (*always, *args.rows)}


def _added_rows(args: Namespace) -> Rows:
    """A row for each --method."""
    rows: Rows = {method: {"method": method} for method in args.methods}
    for option, method in _OF_ONE_METHOD.items():
        if hasattr(args, option):
            # Given --shortcut without --method adjust, we put it on the first added row.
            # `check_method` then refuses that row, and says why.
            row = method if method in rows else args.methods[0]
            rows[row][option] = getattr(args, option)
    return rows


def _run_all(setting: _Setting, rows: Rows, seeds: list[int], runner: Runner, run: Run) -> _Results:
    plan = [(row, _seeded(setting.given | rows[row], seed)) for seed in seeds for row in rows]
    for _, options in plan[: len(rows)]:  # refuse now, and not after hours
        check_method(run.fork(options))

    with quiet():
        naive_seconds = runner.naive_seconds(plan[0][1])
    # `passes` is a method's cost in naive runs. We subtract the naive model, which the rows share,
    # but count every row as at least one run.
    cost = sum(max(passes(options.method) - 1, 1) for _, options in plan)
    note(f"{setting.title}: {'; '.join(rows)}; seeds {', '.join(map(str, seeds))}.")
    total = duration(cost * naive_seconds)
    note(f"{len(plan)} runs, about {total}, less what is already in {runner.folder}.")

    results: _Results = {row: [] for row in rows}
    progress = Progress(setting.title, len(plan))
    for done, (row, options) in enumerate(plan, start=1):
        finder = None
        if setting.name == "table5" and options.method == "bai":
            finder = _seeded(setting.given, options.seed)  # the first model finds the environments
        with quiet():
            results[row].append(runner.result(options, finder))
        progress.update(done)
    return results


def _seeded(given: dict[str, Any], seed: int) -> Options:
    """The options of one run.

    Results are stored under an edition, which rises when a release changes any method. We ask for
    the edition in which this method last changed, so that older results for it are still found.
    """
    options: dict[str, Any] = {"edition": edition_of(Options(**given))}
    options.update(given, seed=seed)
    return Options(**options)


def _published(name: str, options: Options) -> dict[str, tuple[float, float]]:
    """The paper's figures for each row that it has. It planted no shortcuts."""
    if options.plant or options.task is None:
        return {}
    table = _PUBLISHED.get(name, {})
    return {row: tasks[options.task] for row, tasks in table.items() if options.task in tasks}


def _trade_off(setting: _Setting, results: _Results, seeds: list[int], runner: Runner) -> Figure:
    ood = results["naive"][0]["ood"] or "dev"
    curves = {}
    for seed in seeds:
        options = _seeded(setting.given | {"method": "naive", "select": "last"}, seed)
        with quiet():
            curves[seed] = _naive_curve(runner, options, ood)
    return _protocol._trade_off(results, curves, ood)


def _naive_curve(runner: Runner, options: Options, ood: str) -> _protocol._Curve:
    """What the naive model scores as its threshold moves.

    We store the curve among the results, because the user may delete that model's checkpoint.
    """
    run = runner.start(options)
    key = digest(options.settings(), run.data)
    path = runner.folder / "results" / f"curve-seed{options.seed}-{key}.json"
    if not path.exists():
        logits = runner._naive_logits(options)
        on_dev, on_ood = _protocol._threshold_curve(logits, run.classes, run.splits, ood)
        write_json(path, {"dev": on_dev, "ood": on_ood})
    curve = read_json(path, "dev", "ood")
    return curve["dev"], curve["ood"]


# A picture of the data, or of the environments


def _describe(setting: _Setting, args: Namespace, folder: Path) -> str:
    """Figure 1 or Figure 5, for each seed."""
    base = Options(**setting.given)
    runner = Runner(folder, edition=base.edition)
    draw = _figure1 if setting.name == "figure1" else _figure5
    pages = []
    for seed in range(base.seed, base.seed + args.seeds):
        options = _seeded(setting.given, seed)
        with quiet():
            seconds = runner.naive_seconds(options) if setting.name == "figure5" else 1
        note(f"{setting.title}, seed {seed}: about {duration(seconds)}.")
        with quiet():
            text, content, figure = draw(runner, options)
        stem = _stem(folder, setting.name, options, seed)
        _write(stem, text, {"experiment": setting.name, "seeds": [seed]} | content, figure)
        pages.append(f"**{setting.title}**, seed {seed}\n\n{text}")
    return "\n\n".join(pages)


def _figure1(runner: Runner, options: Options) -> tuple[str, dict[str, Any], Figure]:
    run = runner.start(options)
    splits = {name: run.splits[name] for name in ("train", run.ood or "dev")}
    figure = pictures.label_by_overlap(splits)
    text, content = over_seeds.label_shares(splits)
    return text, content, figure


def _figure5(runner: Runner, options: Options) -> tuple[str, dict[str, Any], Figure]:
    run = runner.partitions(options)
    envs = {n: membership.argmax(dim=1) for n, membership in run.partitions.items()}
    figure = pictures.environments(run.splits["train"], list(envs.values()))
    text = report(run.splits["train"], envs, run.reference, run.labels)
    sizes = {n: env.bincount().tolist() for n, env in envs.items()}
    return text, {"env_sizes": sizes}, figure


# The files


def _stem(folder: Path, name: str, options: Options, *more: Any) -> Path:
    """A file name, without its suffix, that differs when the content would."""
    code = digest(options.settings(), options.train, options.dev, options.ood, more)
    return folder / f"{name}-{options.task or 'files'}-{code}"


def _write(stem: Path, text: str, content: dict[str, Any], figure: Figure) -> None:
    write_text(stem.with_suffix(".md"), text)
    write_json(stem.with_suffix(".json"), content)
    plots.save(figure, stem.with_suffix(".png"))
    note(f"Wrote {stem}.md, .json and .png")
