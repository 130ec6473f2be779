"""The paper's tables and figures, each as one command: `python -m bai_min.experiments NAME`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..data import InputError
from ..methods import WITH_BIAS, check_method, edition_of, passes
from ..output import plots
from ..output.atomic import write_text
from ..output.messages import Progress, duration, note, quiet
from ..output.tables import latex
from ..run import Run
from ..run.devices import on_device, pick_device, processes
from ..run.folder import claim, digest, write_json
from ..run.options import Options, Parser
from ..shortcuts import pictures
from ..shortcuts.environment_report import report
from . import over_seeds, paper
from .natural import Rows, scenarios
from .sharing import Runner

_NAIVE: Rows = {"naive": {"method": "naive"}}
_BAI: Rows = {"bai": {"method": "bai"}}
_OF_A_ROW = ("method", "dynamic", "shortcut", "strength")
_RIVALS = "forgettable self-debias eiil jtt group-dro".split()
_READINGS = ("paper", "released")
_SCENARIOS: Rows = {
    "toy, one shortcut": {"task": "toy"},
    "toy, two shortcuts": {"task": "toy", "toy_rates": (0.95, 0.9)},
    "qqp, one word": {"task": "qqp", "plant": (0.92,)},
    "mnli, one word": {"task": "mnli", "plant": (0.9,)},
    "qqp, two words": {"task": "qqp", "plant": (0.9, 0.8)},
    "qqp, nothing planted": {"task": "qqp"},
    "mnli, nothing planted": {"task": "mnli"},
}
_PAPER = {"table1": paper.TABLE1, "table2": paper.TABLE2, "table3": paper.TABLE3}
_PAPER |= {"table4": paper.TABLE4, "table5": paper.TABLE5}
NAMES = (*_PAPER, "figure1", "figure4", "figure5", "readings", "shortcuts", "natural")


def _methods(*biases: str) -> Rows:
    rows: Rows = {f"{m}, {b}": {"method": m, "bias": b} for b in biases for m in WITH_BIAS}
    return _NAIVE | rows | {m: {"method": m} for m in _RIVALS} | _BAI


def _coarse(o: Options, preset: str, model: str) -> dict[str, Any]:
    """A preset's own coarse round, for a row whose --lr or --epochs is ours and not the user's."""
    own = Options(task=o.task or "qqp", preset=preset, model=model)
    return {k: getattr(own, k) for k in ("coarse_steps", "coarse_lr") if getattr(o, k)}


def _has_genre(run: Run) -> bool:
    return any(run.splits["train"].extra.get("genre", ()))


def rows_of(name: str, run: Run, second: dict[str, Any]) -> Rows:
    """What an experiment compares on this run's data. `second` holds table5's encoder."""
    o = run.options
    fine = {"envs": o.envs[:1]}
    match name:
        case "table1":
            return _methods("known", "unknown") | {"bai-plus": {"method": "bai-plus"}}
        case "table2":
            return _NAIVE | {
                "random environments": {"stratifier": "random"},
                "no regulariser": {"penalty": 0},
                "one intervention": fine,
                "naive, several heads": {"method": "naive-heads"},
                **_BAI,
            }
        case "table3":
            stratifiers = ["domain"] * _has_genre(run) + ["confidence", "overlap", "auto"]
            return _NAIVE | {s: {"stratifier": s} | fine for s in stratifiers}
        case "table4":
            orders = [(2, 5), (5, 3), (5, 3, 2), (5, 2)]
            return _NAIVE | {" then ".join(map(str, envs)): {"envs": envs} for envs in orders}
        case "table5":
            return {row: own | second for row, own in (_NAIVE | _BAI).items()}
        case "figure4":
            return {str(n): {"envs": n} for n in range(1, 11)}
        case "readings":
            encoder = {"model": o.model, "lr": o.lr, "epochs": o.epochs}
            readings = _NAIVE | {p: {"preset": p} | _coarse(o, p, o.model) for p in _READINGS}
            return {
                f"{row}, select {select}": own | encoder | {"select": select}
                for select in ("last", "dev", "ood")
                for row, own in readings.items()
            }
    rows = _methods("unknown") | {"bai-plus": {"method": "bai-plus"}}
    rows["bai-plus, dynamic"] = {"method": "bai-plus", "dynamic": True}
    if o.plant:  # the ceiling: the same rows, with shortcuts that are right by chance
        rows["ceiling"] = {
            "method": "naive",
            "plant": [1 / len(run.classes)] * len(o.plant),
        }
    elif o.task == "toy":
        rows["ceiling"] = {"method": "naive", "toy_rates": [0.5] * len(o.toy_rates)}
    return rows


def _seeded(given: dict[str, Any], seed: int) -> Options:
    """A method that has not changed keeps its edition, and so finds its stored results."""
    given = {"edition": edition_of(Options(**given))} | given | {"seed": seed}
    return Options(**given)


def _compare(
    name: str, given: dict[str, Any], args: Any, folder: Path, title: str, rows: Rows | None = None
) -> str:
    """Run every row with every seed, and write the table, its JSON and its plot."""
    base, runner = Options(**given), Runner(folder)
    run = runner.start(base)
    if name == "table3" and _has_genre(run):
        runner = Runner(folder, genre_only=True)
    elif name == "table3":
        note("The training rows have no genre, so the domain stratifier is left out.")
    second_lr = Options(task=base.task or "qqp", model=args.second_model).lr  # not a preset's
    second = {"model": args.second_model, "lr": given.get("lr", second_lr)}
    second |= _coarse(base, "paper", args.second_model)
    rows = _NAIVE | rows if rows else rows_of(name, run, second)
    if name == "readings" and not run.ood:
        note("There is no --ood split, so the rows that select on it are left out.")
        rows = {row: own for row, own in rows.items() if own["select"] != "ood"}
    if run.splits["train"].text_b is None:
        note("Single texts have no overlap, so the rows that need it are left out.")
        rows = {row: own for row, own in rows.items() if not row.endswith((", known", "overlap"))}
    if args.rows:
        if (
            unknown := set(args.rows)
            - set(rows)
            - {"naive", "ceiling", getattr(args, "method", "")}
        ):
            raise InputError(f"{name} has no row {min(unknown)!r}. It has: {'; '.join(rows)}.")
        rows = {row: rows[row] for row in rows if row in ("naive", "ceiling", *args.rows)}

    added = []
    if hasattr(args, "method"):  # one more row, which alone takes adjust's options
        added.append({k: getattr(args, k) for k in _OF_A_ROW if hasattr(args, k)})
        rows = rows | {args.method: added[0]}

    seeds = list(range(base.seed, base.seed + args.seeds))
    plan = [(row, _seeded(given | rows[row], s)) for s in seeds for row in rows]
    for _, o in plan[: len(rows)]:
        check_method(run.fork(o))
    with quiet():
        one = runner.naive_seconds(plan[0][1])
    total = one * sum(max(passes(o.method) - 1, 1) for _, o in plan)
    note(f"{title}: {'; '.join(rows)}; seeds {', '.join(map(str, seeds))}.")
    note(f"{len(plan)} runs, about {duration(total)}, less what is already in {folder}.")

    results: dict[str, list[dict[str, Any]]] = {row: [] for row in rows}
    progress = Progress(title, len(plan))
    for done, (row, o) in enumerate(plan, start=1):
        borrows = name == "table5" and o.method == "bai"
        with quiet():
            finder = _seeded(given, o.seed) if borrows else None
            results[row].append(runner.result(o, finder))
        progress.update(done)

    task = "" if base.plant else base.task or ""
    published = {
        row: by_task[task] for row, by_task in _PAPER.get(name, {}).items() if task in by_task
    }
    text = over_seeds.markdown(title, results, published, cost=name == "shortcuts")
    tex = latex(*over_seeds.tabulated(title, results, published, cost=name == "shortcuts"))
    stem = _stem(folder, name, base, seeds, list(rows), second, *added)
    figure = over_seeds.figure(results, published, curve=name == "figure4")
    _write(stem, text + "\n", {"experiment": name, "seeds": seeds, "rows": results}, figure)
    write_text(stem.with_suffix(".tex"), tex + "\n")
    return tex if args.latex else text


def _natural(given: dict[str, Any], args: Any, folder: Path) -> None:
    if {"task", "train"} & set(given):
        raise InputError("natural brings its own data. Choose among its settings with --only.")
    found = scenarios(given.get("data_dir"))
    if unknown := set(args.only or ()) - set(found):
        raise InputError(f"natural has no setting {min(unknown)!r}. It has: {'; '.join(found)}.")
    for title in args.only or found:
        options, rows = found[title]
        text = _compare("natural", options | given, args, folder, f"natural: {title}", rows)
        print(text, end="\n\n", flush=True)


def _describe(name: str, given: dict[str, Any], args: Any, folder: Path, title: str) -> str:
    """Figure 1 (the data) or Figure 5 (the environments), for each seed."""
    runner, pages = Runner(folder), []
    for seed in range(first := given.get("seed", 0), first + args.seeds):
        o = _seeded(given, seed)
        with quiet():
            run = runner.start(o)
            seconds = runner.naive_seconds(o) if name == "figure5" else 1
        note(f"{title}, seed {seed}: about {duration(seconds)}.")
        if name == "figure1":
            splits = {k: run.splits[k] for k in ("train", run.ood or "dev")}
            figure = pictures.label_by_overlap(splits)
            text, content = over_seeds.label_shares(splits)
        else:
            with quiet():
                run = runner.partitions(o)
            envs = {n: membership.argmax(1) for n, membership in run.partitions.items()}
            figure = pictures.environments(run.splits["train"], list(envs.values()))
            text = report(run.splits["train"], envs, run.reference, run.labels)
            content = {"env_sizes": {n: env.bincount().tolist() for n, env in envs.items()}}
        stem = _stem(folder, name, o, seed)
        _write(stem, text, {"experiment": name, "seeds": [seed]} | content, figure)
        pages.append(f"**{title}**, seed {seed}\n\n{text}")
    return "\n\n".join(pages)


def _write(stem: Path, text: str, content: dict[str, Any], figure: Any) -> None:
    write_text(stem.with_suffix(".md"), text)
    write_json(stem.with_suffix(".json"), content)
    plots.save(figure, stem.with_suffix(".png"))
    note(f"Wrote {stem}.md, .json and .png")


def _stem(folder: Path, name: str, o: Options, *more: Any) -> Path:
    return (
        folder / f"{name}-{o.task or 'files'}-{digest(o.settings(), o.train, o.dev, o.ood, more)}"
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("python -m bai_min.experiments", "Reproduce the paper's tables and figures.")
    parser.add_argument("names", nargs="+", choices=NAMES, metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--seeds", type=int, default=1, help="how many, counting from --seed")
    parser.add_argument("--rows", nargs="+", help="only these rows of the table, beside naive")
    parser.add_argument("--second-model", default="FacebookAI/roberta-base", help="for table5")
    parser.add_argument("--only", nargs="+", metavar="SETTING", help="of natural, such as hans")
    parser.add_argument("--latex", action="store_true", help="print the tables as LaTeX")
    args = parser.parse_args(argv)
    given = {k: v for k, v in vars(args).items() if k in Options.__dataclass_fields__}
    if args.seeds < 1:
        parser.error("--seeds must be 1 or more")
    if set(_OF_A_ROW) & set(given) and "method" not in given:
        parser.error("--dynamic, --shortcut and --strength are for the row that --method adds")
    given = {k: v for k, v in given.items() if k not in _OF_A_ROW}
    base, folder = Options(**given), Path(given.pop("out", "runs/experiments"))
    with on_device(pick_device(base.device)), claim(folder, "experiments.json", {}):
        if processes() > 1:
            parser.error("experiments run in one process: give each GPU its own --task and --out")
        for name in args.names:
            if name == "natural":
                _natural(given, args, folder)
                continue
            settings = {name: given}
            if name == "shortcuts" and not ({"plant", "toy_rates", "train"} & set(given)):
                chosen = {
                    k: s for k, s in _SCENARIOS.items() if given.get("task", s["task"]) == s["task"]
                }
                settings = {f"{name}: {k}": given | s for k, s in chosen.items()} or settings
            for title, options in settings.items():
                make = _describe if name in ("figure1", "figure5") else _compare
                print(make(name, options, args, folder, title), end="\n\n", flush=True)
