"""Write the students' copy: the package with the assigned functions blanked, tests and handouts.

python assignments/build.py --out DIR [--assignment N ...]
python assignments/build.py --gradescope FILE.zip [--assignment N ...]
"""

import argparse
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path

from course import KIT, TASKS, replace_body, withheld

_CONFIG = """\
[pytest]
testpaths = tests
pythonpath = .
addopts = --strict-markers --tb=short
markers =
""" + "".join(f"    a{n}: assignment {n}\n" for n in TASKS if TASKS[n])


def _for_copy(readme: str, numbers: Sequence[int]) -> str:
    """The students' page, with examples from a task that this copy has."""
    tasks = [(n, task) for n in sorted(numbers) for task in TASKS[n]]
    if not tasks:
        return readme.partition("\n## Writing the code")[0]
    return readme.format(n=tasks[0][0], function=tasks[0][1].split(".")[-1])


def build(out: Path, numbers: Sequence[int] = tuple(TASKS)) -> None:
    def copy(source: Path, pattern: str, folder: str) -> None:
        for path in source.glob(pattern):
            target = out / folder / path.relative_to(source)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)

    # Only what is named goes in: caches, docs, notebooks and other tests hold solutions.
    copy(KIT.parent / "bai_min", "**/*.py", "bai_min")
    copy(KIT.parent, "LICENSE", ".")
    copy(KIT / "tests", "checks.py", "tests")
    for n in numbers:
        copy(KIT / "handouts", f"a{n}.md", "handouts")
        copy(KIT / "tests", f"test_a{n}.py", "tests")
        # Beside the package, a script imports that one before any that is installed.
        copy(KIT / "labs", f"lab{n}.py", ".")
        blanks = {task: f"Assignment {n}: write {task}" for task in TASKS[n]}
        for name in withheld(KIT.parent / "bai_min", n):
            blanks[name] = f"Withheld, not a task: it would give assignment {n} away"
        for name, message in blanks.items():
            replace_body(out / "bai_min", name, f'raise NotImplementedError("{message}")')
    readme = (KIT / "handouts" / "README.md").read_text(encoding="utf-8")
    (out / "README.md").write_text(_for_copy(readme, numbers), encoding="utf-8")
    (out / "pytest.ini").write_text(_CONFIG, encoding="utf-8")


def autograder(out: Path, numbers: Sequence[int]) -> None:
    """Gradescope's zip. It holds the solutions, which the grader puts around each function."""
    patterns = "bai_min/**/*.py assignments/*.py assignments/tests/*.py pyproject.toml LICENSE"
    out.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(out, "x", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for pattern in patterns.split():
            for path in sorted(KIT.parent.glob(pattern)):
                archive.write(path, path.relative_to(KIT.parent))
        for name in ("setup.sh", "run_autograder"):
            script = (KIT / "gradescope" / name).read_text(encoding="utf-8")  # drops Windows' \r
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, 0o100755 << 16  # executable, on Unix
            archive.writestr(entry, script.replace("NUMBERS", " ".join(map(str, numbers))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--out", type=Path, help="a new or empty folder")
    add("--gradescope", type=Path, metavar="ZIP", help="write an autograder to this new file")
    add = parser.add_argument
    add("--assignment", type=int, nargs="+", choices=TASKS, help="only these (default: all)")
    args = parser.parse_args()
    out, numbers = args.out or args.gradescope, args.assignment or tuple(TASKS)
    try:
        if args.gradescope:
            if not (graded := [n for n in numbers if TASKS[n]]):
                parser.error(f"assignment {numbers[0]} has no code to grade. Choose another.")
            autograder(out, graded)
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
