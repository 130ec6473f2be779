"""Grade submissions: points for each task, a CSV for the class, and Gradescope's results.json.

This RUNS THE STUDENTS' CODE, with your rights unless you give --user. Run it in a sandbox, such as
a container that has no network and none of your files.
"""

import argparse
import csv
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from functools import cache
from glob import glob
from pathlib import Path
from typing import Any
from unittest.mock import patch

from _one_task import Job, run_job
from course import KIT, TASKS, all_tasks, file_of, forbidden, path_in_copy, solution_file

_LONGEST_MESSAGE = 500  # characters


class _Problems(list[str]):
    """What is wrong with one task. `share` is the share of its tests that passed."""

    def __init__(self, problems: Iterable[str], share: float = 0.0) -> None:
        super().__init__(problems)
        self.share = share


# One task


def grade_task(
    submission: Path, number: int, task: str, seed: int, timeout: float, user: str | None = None
) -> _Problems:
    """The list of what is wrong with one task. Its `share` says how much was right."""
    file = _find_file(submission, task)
    if file is None:
        return _Problems([f"{path_in_copy(task)} is not in the submission."])
    if not file.resolve().is_relative_to(submission.resolve()):
        return _Problems([f"{file.name} is a link to a file outside the submission."])

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        job = Job(
            number=number,
            task=task,
            file=file,
            source=file.read_bytes(),
            banned=forbidden(number, task),
            seed=seed,
            user=user,
            outcome_file=Path(folder, "outcome.json"),
        )
        process = _process_context().Process(target=run_job, args=(job,))
        process.start()
        process.join(timeout)
        if process.is_alive():
            process.kill()
            process.join()
            return _Problems([f"Stopped after {timeout:g} seconds. Does a loop never end?"])
        try:
            problems, share = json.loads(job.outcome_file.read_bytes())
        except (OSError, ValueError):
            return _Problems([f"Python crashed or exited, with status {process.exitcode}."])
    return _Problems([problem[:_LONGEST_MESSAGE] for problem in problems], share)


def _find_file(submission: Path, task: str) -> Path | None:
    # No deeper than this: a virtual environment in the folder may hold the real package.
    patterns = [
        path_in_copy(task),
        file_of(task),
        Path(file_of(task)).name,
        f"*/{path_in_copy(task)}",
        solution_file(task).relative_to(KIT.parent).as_posix(),  # to grade the project itself
    ]
    for pattern in patterns:
        for path in sorted(submission.glob(pattern)):
            if path.is_file():
                return path
    return None


@cache
def _process_context() -> Any:
    """Each task gets a process of its own. Forked from a server, it need not import torch again."""
    if "forkserver" not in multiprocessing.get_all_start_methods():  # Windows
        return multiprocessing.get_context("spawn")
    from multiprocessing import forkserver

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["_one_task", "_preload"])
    # The server must find our bai_min, and not one in the current folder, which may be a student's.
    folders = [str(KIT.parent), str(KIT), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    python_path = os.pathsep.join(folder for folder in folders if folder)
    with patch.dict(os.environ, PYTHONPATH=python_path, PYTHONSAFEPATH="1"):
        forkserver.ensure_running()
    return context


# One submission


def grade(
    submission: Path, numbers: list[int], seed: int, timeout: float = 60, user: str | None = None
) -> dict:
    """One submission's results, in Gradescope's format."""
    tests = []
    for number in numbers:
        for task, points in TASKS[number].items():
            problems = grade_task(submission.resolve(), number, task, seed, timeout, user)
            # Squared, because even a constant has some properties, such as "0 for equal heads".
            score = int(points * problems.share**2 + 1e-6)
            output = "\n".join(problems)
            tests.append({"name": task, "score": score, "max_score": points, "output": output})
    total = sum(test["score"] for test in tests)
    return {"score": total, "output": f"Graded with seed {seed}.", "tests": tests}


def _print_results(name: str, results: dict) -> None:
    possible = sum(test["max_score"] for test in results["tests"])
    print(f"{name}: {results['score']} of {possible}")
    for test in results["tests"]:
        first_problem = test["output"].partition("\n")[0]
        printable = "".join(filter(str.isprintable, first_problem))
        print(f"  {test['name']:26} {test['score']:2}/{test['max_score']:<2} {printable}".rstrip())


def _csv_row(name: str, results: dict, seed: int) -> list:
    if name[0] in "=+-@":  # a spreadsheet would take it for a formula
        name = "'" + name
    scores = [test["score"] for test in results["tests"]]
    return [name, *scores, results["score"], seed]


# The command


def _parser() -> argparse.ArgumentParser:
    graded = [number for number in TASKS if TASKS[number]]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("submissions", type=Path, nargs="+", metavar="SUBMISSION", help="a student's folder")
    add("--assignment", type=int, nargs="+", choices=graded, default=graded, help="only these")
    add("--seed", type=int, default=random.randrange(10**6), help="for inputs (default: random)")
    add("--timeout", type=float, default=60, help="seconds for each task (default: 60)")
    add("--out", type=Path, default=Path("grades"), help="for the files (default: grades)")
    add("--user", help="run the students' code as this user, such as nobody (needs root)")
    return parser


def _submission_folders(paths: list[Path]) -> list[Path]:
    """The folders, each once. Windows' shells leave a pattern such as `submissions/*` to us."""
    expanded = []
    for path in paths:
        matches = [] if path.exists() else sorted(glob(str(path)))
        expanded += [Path(match) for match in matches] or [path]
    for path in expanded:
        if not path.is_dir():
            raise ValueError(f"{path} is not a folder. Unpack each submission into its own.")
    return list(dict.fromkeys(path.resolve() for path in expanded))


def _check_user(user: str) -> None:
    """Refuse a user whom we cannot become, or who can read the solutions."""
    if os.name != "posix" or os.geteuid() != 0:
        raise ValueError("--user needs Linux or macOS, and root's rights. Leave it out.")
    import pwd  # here, because Windows has none

    try:
        account = pwd.getpwnam(user)
    except KeyError:
        raise ValueError(f"--user: there is no user {user!r}. Try nobody.") from None

    def can_read(path: Path | str) -> bool:
        identity = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        return subprocess.run(["/bin/sh", "-c", 'test -r "$0"', path], **identity).returncode == 0

    if any(can_read(path) for path in {solution_file(task) for task in all_tasks()}):
        raise ValueError(f"{user} can read the solutions. First run: chmod go= {KIT.parent}")
    if not can_read(os.__file__):
        print(
            f"Warning: {user} cannot read Python's own files in {sys.base_prefix}, so an import "
            "in a student's code may fail and cost them points. Use a Python that all can read.",
            file=sys.stderr,
        )


def _check_arguments(args: argparse.Namespace) -> None:
    if not 0 <= args.seed < 2**31:
        raise ValueError("--seed is from 0 to 2**31 - 1.")
    if not 0 < args.timeout < 10**6:
        raise ValueError("--timeout is a positive number of seconds.")
    if args.user is not None:
        _check_user(args.user)


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    try:
        folders = _submission_folders(args.submissions)
        _check_arguments(args)
    except ValueError as error:
        parser.error(str(error))
    try:
        args.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot write {args.out}: {error.strerror}. Choose another --out.")
    print(f"Running students' code, which belongs in a sandbox. Seed {args.seed}.", file=sys.stderr)

    numbers = sorted(set(args.assignment))
    tasks = [task for number in numbers for task in TASKS[number]]
    rows = [["submission", *tasks, "total", "seed"]]
    common_parent = os.path.commonpath([folder.parent for folder in folders])
    for folder in folders:
        name = folder.relative_to(common_parent).as_posix()
        results = grade(folder, numbers, args.seed, args.timeout, args.user)
        _print_results(name, results)
        (args.out / name).mkdir(parents=True, exist_ok=True)
        (args.out / name / "results.json").write_text(json.dumps(results), encoding="utf-8")
        rows.append(_csv_row(name, results, args.seed))
    with (args.out / "grades.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    print(f"Wrote grades.csv and each submission's results.json in {args.out}.", file=sys.stderr)


if __name__ == "__main__":
    main()
