"""Write the students' copy: the code with the assigned functions blanked, tests and handouts.

python assignments/build.py --out DIR [--assignment N ...]
python assignments/build.py --gradescope FILE.zip [--assignment N ...]
"""

import argparse
import shutil
import stat
import tomllib
import zipfile
from collections.abc import Sequence
from pathlib import Path

from course import KIT, MAIN_MODULES, MODULES, PROJECT, TASKS, WITHHELD, replace_body

_PACKAGE = KIT.parent / "bai_min"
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
_INIT = '"""BAI in five files, and a toy task in shortcuts/. Start with train.py."""\n'
_NO_COMMANDS = """\
if __name__ == "__main__":
    raise SystemExit("This copy has no commands. Run a handout's lab, such as: python lab{}.py")
"""


def build(out: Path, numbers: Sequence[int]) -> None:
    """Write the students' copy, with blanks for these assignments."""
    # Only what is named goes in: caches, docs, lessons and other tests hold solutions.
    if PROJECT in numbers:
        _write_project(out)
    else:
        _write_small_package(out / "bai_min", min(numbers))
    _copy(KIT.parent, "LICENSE", out)
    _copy(KIT / "handouts", "README.md", out)
    _copy(KIT / "tests", "checks.py", out / "tests")
    for number in numbers:
        _copy(KIT / "handouts", f"a{number}.md", out / "handouts")
        _copy(KIT / "tests", f"test_a{number}.py", out / "tests")
        # Beside the package, a script imports that one before any that is installed.
        _copy(KIT / "labs", f"lab{number}*.py", out)
        _copy(KIT / "labs", f"{MAIN_MODULES[number]}.py", out)
        _blank(out / "bai_min", number)

    markers = "".join(f"    a{number}: assignment {number}\n" for number in TASKS)
    (out / "pytest.ini").write_text(_PYTEST_INI + markers, encoding="utf-8")


def _copy(source: Path, pattern: str, target: Path) -> None:
    for path in source.glob(pattern):
        new_path = target / path.relative_to(source)
        new_path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, new_path)


def _write_project(out: Path) -> None:
    """The whole package and what it requires, the starter notebook, and the report's outline."""
    for pattern in ("bai_min/**/*.py", "bai_min/**/*.html"):
        _copy(KIT.parent, pattern, out)
    for name in ("study.ipynb", "report.md"):
        _copy(KIT / "project", name, out)
    settings = tomllib.loads((KIT.parent / "pyproject.toml").read_text(encoding="utf-8"))
    requirements = [*settings["project"]["dependencies"], "jupyterlab"]
    (out / "requirements.txt").write_text("\n".join(requirements) + "\n", encoding="utf-8")


def _write_small_package(package: Path, number: int) -> None:
    """The five files and the toy. One that would start a command points to a lab instead."""
    _copy(_PACKAGE, "shortcuts/__init__.py", package)
    (package / "__init__.py").write_text(_INIT, encoding="utf-8")
    for module in MODULES:
        source = (_PACKAGE / f"{module}.py").read_text(encoding="utf-8")
        code, command, _ = source.partition('if __name__ == "__main__"')
        if command:
            code += _NO_COMMANDS.format(number)
        (package / f"{module}.py").write_text(code, encoding="utf-8")


def _blank(package: Path, number: int) -> None:
    messages = {task: f"Assignment {number}: write {task}" for task in TASKS[number]}
    for name in WITHHELD.get(number, []):
        messages[name] = f"Withheld, not a task: it would give assignment {number} away"
    for name, message in messages.items():
        replace_body(package, name, f'raise NotImplementedError("{message}")')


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
        "--assignment",
        type=int,
        nargs="+",
        choices=TASKS,
        help="only these (default: 1 to 4 with --out, and all with --gradescope)",
    )
    return parser


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    out = args.out or args.gradescope
    default = set(TASKS) if args.gradescope else set(TASKS) - {PROJECT}
    numbers = sorted(set(args.assignment or default))
    if args.out and PROJECT in numbers and len(numbers) > 1:
        parser.error(
            f"assignment {PROJECT} comes with the whole package, which solves the others' "
            f"warm-ups. Build it on its own: --assignment {PROJECT}"
        )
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
