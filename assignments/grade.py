"""Grade submissions: points for each task, a CSV for the class, and Gradescope's results.json.

This RUNS THE STUDENTS' CODE with your rights. Run it in a sandbox, such as a container that has
no network and none of your files.
"""

import argparse
import csv
import json
import multiprocessing
import os
import random
import sys
import tempfile
from functools import reduce
from glob import glob
from importlib import import_module
from pathlib import Path
from types import FrameType

import pytest
from course import KIT, TASKS, file_of, forbidden

# Each task gets a process of its own. Forked from a server, it need not import torch again.
if "forkserver" in multiprocessing.get_all_start_methods():
    _CONTEXT = multiprocessing.get_context("forkserver")
    _CONTEXT.set_forkserver_preload(["torch", "torch._dynamo", "pytest"])
else:
    _CONTEXT = multiprocessing.get_context("spawn")


def _graft(task: str, file: Path) -> None:
    """Put the student's function into our package, so that one mistake is paid for only once."""
    _, *classes, name = task.split(".")
    module = import_module("bai_min." + file_of(task).removesuffix(".py").replace("/", "."))
    sys.modules[module.__package__].__path__.append(str(file.parent))  # for modules they added
    owner = reduce(getattr, classes, module)
    delattr(owner, name)  # or ours would stand in for one that they left out
    ours = dict(vars(module))
    exec(compile(file.read_bytes(), str(file), "exec"), vars(module))
    theirs = dict(vars(reduce(getattr, classes, module)))
    if name not in theirs:
        raise NameError(f"{file.name} does not define {name}")
    if defaults := getattr(theirs[name], "__defaults__", None):
        # Already bound to their other functions, as `variance=head_variance` is.
        twins = {id(vars(module).get(key)): ours[key] for key in ours if callable(ours[key])}
        theirs[name].__defaults__ = tuple(
            twins.get(id(value), value) if callable(value) else value for value in defaults
        )
    vars(module).update(ours)
    for key in theirs.keys() - vars(owner).keys():  # the function, and any helpers of theirs
        setattr(owner, key, theirs[key])


class _Problems(list[str]):
    """A pytest plugin that lists the tests that did not pass, skipped ones too."""

    share = 0.0  # of the task's tests that passed

    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo) -> None:
        if call.excinfo:
            self.append(f"{item.name}: {call.excinfo.exconly().removeprefix('Failed: ')}")
        elif call.when == "call":
            self.share += 1 / len(item.session.items)


class _Shortcuts(set[str]):
    """A pytest plugin that collects the forbidden functions that ran, under whatever name."""

    def __init__(self, banned: set[tuple[str, str]], own: Path) -> None:
        self.banned, self.names, self.own = banned, {name for _, name in banned}, own

    def pytest_runtest_call(self) -> None:
        sys.settrace(self.on_call)

    def on_call(self, frame: FrameType, *_: object) -> None:
        if (name := frame.f_code.co_qualname) in self.names:
            file = Path(frame.f_code.co_filename)
            if (file.name, name) in self.banned and file != self.own:
                self.add(f"{name} in {file.parent.name}/{file.name}")


def _test(number: int, task: str, file: Path, banned: set, seed: int, verdict: Path) -> None:
    """In a process of its own: write the task's problems and its share of passes to `verdict`."""
    os.chdir(verdict.parent)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    os.environ.update(BAI_SEED=str(seed), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTEST_ADDOPTS="")
    sys.path.insert(0, str(KIT.parent))
    problems, shortcuts = _Problems(), _Shortcuts(banned, file)
    try:
        _graft(task, file)
    except BaseException as error:
        problems.append(f"{file.name} does not import: {type(error).__name__}: {error}")
    else:
        tests = [str(KIT / "tests" / f"test_a{number}.py"), f"-k=test_{task.split('.')[-1]}_"]
        # The last plugin would spend a second collecting torch's garbage.
        quick = "-s --tb=no --assert=plain -p no:cacheprovider -p no:unraisableexception"
        status = pytest.main(tests + quick.split(), plugins=[problems, shortcuts])
        if shortcuts:
            problems = _Problems([f"Refused: it calls {min(shortcuts)}. Write that work yourself."])
        elif not problems and (status != 0 or not problems.share):
            problems = _Problems(["The tests did not run to their end."])
    verdict.write_text(json.dumps([problems, problems.share]), encoding="utf-8")


def grade_task(submission: Path, number: int, task: str, seed: int, timeout: float) -> _Problems:
    """The list of what is wrong with one task. Its `share` says how much was right."""
    name = file_of(task)
    # No deeper than this: a virtual environment in the folder may hold the real package.
    patterns = (f"bai_min/{name}", name, Path(name).name, f"*/bai_min/{name}")
    files = [path for pattern in patterns for path in sorted(submission.glob(pattern))]
    if not files:
        return _Problems([f"bai_min/{name} is not in the submission."])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        verdict = Path(folder, "verdict.json")
        args = (number, task, files[0], forbidden(number, task), seed, verdict)
        process = _CONTEXT.Process(target=_test, args=args)
        process.start()
        process.join(timeout)
        if process.is_alive():
            process.kill()
            process.join()
            return _Problems([f"Stopped after {timeout:g} seconds. Does a loop never end?"])
        try:
            found, share = json.loads(verdict.read_bytes())
        except (OSError, ValueError):
            return _Problems([f"Python crashed or exited, with status {process.exitcode}."])
    problems = _Problems(problem[:500] for problem in found)
    problems.share = share
    return problems


def grade(submission: Path, numbers: list[int], seed: int, timeout: float = 60) -> dict:
    """One submission's results, in Gradescope's format."""
    tests = []
    for number in numbers:
        for task, points in TASKS[number].items():
            problems = grade_task(submission.resolve(), number, task, seed, timeout)
            # Squared, because even a constant has some properties, such as "0 for equal heads".
            score, output = int(points * problems.share**2 + 1e-6), "\n".join(problems)
            tests.append({"name": task, "score": score, "max_score": points, "output": output})
    score = sum(test["score"] for test in tests)
    return {"score": score, "output": f"Graded with seed {seed}.", "tests": tests}


def _expanded(path: Path) -> list[Path]:
    """What `submissions/*` stands for. Windows' shells leave that to the program."""
    matches = [] if path.exists() else sorted(glob(str(path)))
    return [Path(match) for match in matches] or [path]


def main() -> None:
    graded = [number for number in TASKS if TASKS[number]]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("submissions", type=Path, nargs="+", metavar="SUBMISSION", help="a student's folder")
    add("--assignment", type=int, nargs="+", choices=graded, default=graded, help="only these")
    add("--seed", type=int, default=random.randrange(10**6), help="for inputs (default: random)")
    add("--timeout", type=float, default=60, help="seconds for each task (default: 60)")
    add("--out", type=Path, default=Path("grades"), help="for the files (default: grades)")
    args = parser.parse_args()
    submissions = [path for given in args.submissions for path in _expanded(given)]
    if missing := [path for path in submissions if not path.is_dir()]:
        parser.error(f"{missing[0]} is not a folder. Unpack each submission into its own.")
    if not (0 <= args.seed < 2**31 and 0 < args.timeout < 10**6):
        parser.error("--seed is from 0 to 2**31 - 1, and --timeout a positive number of seconds.")
    try:
        args.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot write {args.out}: {error.strerror}. Choose another --out.")
    print(f"Running students' code, which belongs in a sandbox. Seed {args.seed}.", file=sys.stderr)

    numbers = sorted(set(args.assignment))
    folders = list(dict.fromkeys(path.resolve() for path in submissions))
    common = os.path.commonpath([folder.parent for folder in folders])
    rows = [["submission", *(task for n in numbers for task in TASKS[n]), "total", "seed"]]
    for folder in folders:
        name = folder.relative_to(common).as_posix()
        results = grade(folder, numbers, args.seed, args.timeout)
        tests = results["tests"]
        print(f"{name}: {results['score']} of {sum(test['max_score'] for test in tests)}")
        for test in tests:
            first = "".join(filter(str.isprintable, test["output"].partition("\n")[0]))
            print(f"  {test['name']:24} {test['score']:2}/{test['max_score']:<2} {first}".rstrip())
        (args.out / name).mkdir(parents=True, exist_ok=True)
        (args.out / name / "results.json").write_text(json.dumps(results), encoding="utf-8")
        cell = "'" + name if name[0] in "=+-@" else name  # or a spreadsheet takes it for a formula
        rows.append([cell, *(test["score"] for test in tests), results["score"], args.seed])
    with (args.out / "grades.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    print(f"Wrote grades.csv and each submission's results.json in {args.out}.", file=sys.stderr)


if __name__ == "__main__":
    main()
