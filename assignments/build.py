"""Write the students' copy: the package with the assigned functions blanked, tests and handouts.

python assignments/build.py --out DIR [--assignment N ...]
"""

import argparse
import shutil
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
    shutil.copyfile(KIT / "handouts" / "README.md", out / "README.md")
    (out / "pytest.ini").write_text(_CONFIG, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--out", type=Path, required=True, help="a new or empty folder")
    add("--assignment", type=int, nargs="+", choices=TASKS, help="blank only these (default: all)")
    args = parser.parse_args()
    try:
        if args.out.exists() and any(args.out.iterdir()):
            parser.error(f"{args.out} is not empty, and may hold someone's work. Choose another.")
        build(args.out, args.assignment or tuple(TASKS))
    except OSError as error:
        parser.error(f"cannot write {args.out}: {error.strerror}. Choose another --out.")
    print(f"Wrote {args.out}. Students start from its README.md.")


if __name__ == "__main__":
    main()
