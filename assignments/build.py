"""Write the students' copy: the code with the assigned functions blanked, tests and handouts.

python assignments/build.py --out DIR [--assignment N ...]
python assignments/build.py --gradescope FILE.zip [--assignment N ...]
"""

import argparse
import shutil
import stat
import zipfile
from collections.abc import Sequence
from pathlib import Path

from course import _MAIN_MODULES, KIT, TASKS, replace_body, withheld

_PYTEST_INI = """\
[pytest]
testpaths = tests
pythonpath = .
addopts = --strict-markers --tb=short
markers =
"""
_AUTOGRADER_FILES = (
    "bai_min/**/*.py",
    "assignments/*.py",
    "assignments/labs/*.py",
    "assignments/tests/*.py",
    "pyproject.toml",
    "LICENSE",
)


def build(out: Path, numbers: Sequence[int] = tuple(TASKS)) -> None:
    """Write the students' copy, with blanks for these assignments."""
    # Only what is named goes in: caches, docs, notebooks and other tests hold solutions.
    _copy(KIT.parent / "bai_min", "**/*.py", out / "bai_min")
    _copy(KIT.parent, "LICENSE", out)
    _copy(KIT / "tests", "checks.py", out / "tests")
    for number in numbers:
        _copy(KIT / "handouts", f"a{number}.md", out / "handouts")
        _copy(KIT / "tests", f"test_a{number}.py", out / "tests")
        # Beside the package, a script imports that one before any that is installed.
        _copy(KIT / "labs", f"lab{number}*.py", out)
        _copy(KIT / "labs", f"{_MAIN_MODULES[number]}.py", out)
        _blank(out / "bai_min", number)

    markers = "".join(f"    a{number}: assignment {number}\n" for number in TASKS)
    (out / "pytest.ini").write_text(_PYTEST_INI + markers, encoding="utf-8")
    (out / "README.md").write_text(_students_page(min(numbers)), encoding="utf-8")


def _copy(source: Path, pattern: str, target: Path) -> None:
    for path in source.glob(pattern):
        new_path = target / path.relative_to(source)
        new_path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, new_path)


def _blank(package: Path, number: int) -> None:
    messages = {task: f"Assignment {number}: write {task}" for task in TASKS[number]}
    for name in withheld(KIT.parent / "bai_min", number):
        messages[name] = f"Withheld, not a task: it would give assignment {number} away"
    for name, message in messages.items():
        replace_body(package, name, f'raise NotImplementedError("{message}")')


def _students_page(number: int) -> str:
    """The copy's README, with examples from the first task of this assignment."""
    page = (KIT / "handouts" / "README.md").read_text(encoding="utf-8")
    first_task = next(iter(TASKS[number]), "")
    return page.format(n=number, function=first_task.split(".")[-1])


def autograder(out: Path, numbers: Sequence[int]) -> None:
    """Gradescope's zip. It holds the solutions, which the grader puts around each function."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(out, "x", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for pattern in _AUTOGRADER_FILES:
            for path in sorted(KIT.parent.glob(pattern)):
                archive.write(path, path.relative_to(KIT.parent))
        for name in ("setup.sh", "run_autograder"):
            script = (KIT / "gradescope" / name).read_text(encoding="utf-8")  # drops Windows' \r
            script = script.replace("NUMBERS", " ".join(map(str, numbers)))
            archive.writestr(_executable_entry(name), script)


def _executable_entry(name: str) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name)
    entry.create_system = 3  # Unix, whose file modes a zip keeps in the upper 16 bits
    entry.external_attr = (stat.S_IFREG | 0o755) << 16
    return entry


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--out", type=Path, help="a new or empty folder")
    target.add_argument(
        "--gradescope", type=Path, metavar="ZIP", help="write an autograder to this new file"
    )
    parser.add_argument(
        "--assignment", type=int, nargs="+", choices=TASKS, help="only these (default: all)"
    )
    return parser


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    out = args.out or args.gradescope
    numbers = sorted(set(args.assignment or TASKS))
    try:
        if args.gradescope:
            autograder(out, numbers)
            print(f"Wrote {out}. Upload it to Gradescope only: it holds the solutions.")
        elif out.exists() and any(out.iterdir()):
            parser.error(f"{out} is not empty, and may hold someone's work. Choose another.")
        else:
            build(out, numbers)
            print(f"Wrote {out}. Students start from its README.md.")
    except OSError as error:
        parser.error(f"cannot write {out}: {error.strerror}. Choose another.")


if __name__ == "__main__":
    main()
