"""Build the lectures and the site. Nothing is run: every figure is a saved one.

    python notebooks/publish.py slides    build/slides: three lectures
    python notebooks/publish.py site      build/site: the lessons, lectures, manual and source

The site leaves out the assignments' answers, unless you add --answers.
Both commands first bring the lessons' Colab links in line with `Repository` in pyproject.toml.
slides/README.md says more.
"""

import argparse
import importlib.util
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell

ROOT = Path(__file__).resolve().parents[1]
LESSONS = sorted(ROOT.glob("notebooks/[0-9]*.ipynb"))
_SETTINGS = ROOT / "slides" / "_sphinx"

# What the site's archive holds. Only what is named goes in, so that no run or student's work does.
_SOURCE = """
    README.md CONTRIBUTING.md CHANGELOG.md CITATION.cff LICENSE
    Makefile pyproject.toml environment.yml .gitignore .gitattributes .ci/run
    bai_min/**/*.py bai_min/**/*.html bai_min/py.typed benchmarks/*.py data_scripts/*.py
    docs/**/* slides/**/* tests/**/*
    notebooks/*.py notebooks/*.md notebooks/[0-9]*.ipynb notebooks/answers/*.ipynb
    assignments/README.md assignments/handouts/* assignments/project/*
"""
# These give the assignments away, or cannot run without one that does.
_ANSWERS = """
    assignments/answers.md assignments/*.toml assignments/*.py assignments/labs/*.py
    assignments/tests/*.py assignments/gradescope/* tests/test_assignments.py
"""


def with_colab(notebook: nbformat.NotebookNode, name: str, address: str) -> None:
    """Give a lesson a link to Colab and a first cell that installs the package, or neither."""
    notebook.cells = [cell for cell in notebook.cells if cell.id != "colab"]
    first = notebook.cells[0]
    first.source = first.source.split("\n\n[Open in Colab]")[0]
    if address:
        place = address.removeprefix("https://github.com/")
        link = f"https://colab.research.google.com/github/{place}/blob/main/notebooks/{name}"
        first.source += f"\n\n[Open in Colab]({link})"
        code = f'if "google.colab" in str(get_ipython()):\n    %pip install -q git+{address}'
        notebook.cells.insert(1, new_code_cell(code, id="colab"))


def repository() -> str:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    address = project.get("urls", {}).get("Repository", "").rstrip("/").removesuffix(".git")
    if address and not re.fullmatch(r"https://github\.com/[\w.-]+/[\w.-]+", address):
        sys.exit("Colab opens only GitHub. In pyproject.toml, use https://github.com/OWNER/NAME.")
    return address


def _update_colab_links() -> None:
    address = repository()
    for path in LESSONS:
        notebook = nbformat.read(path, 4)
        with_colab(notebook, path.name, address)
        if notebook != nbformat.read(path, 4):
            nbformat.write(notebook, path)
            print(f"Changed the Colab link of {path.name}. Commit it: Colab reads the repository.")


def _sphinx(builder: str, settings: Path, source: Path, folder: Path, *options: str) -> None:
    """Build `source` afresh, and copy the pages into `folder`.

    A warning, such as a dead link or a missing figure, is an error, and leaves `folder` as it was.
    """
    for package in ("furo", "myst_nb", "sphinx_revealjs", "ziamath"):
        if importlib.util.find_spec(package) is None:
            sys.exit(f'The package {package} is missing. Run: pip install -e ".[site]"')
    with tempfile.TemporaryDirectory() as scratch:
        pages = Path(scratch, "pages")
        command = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning"]
        command += ["--builder", builder, "--conf-dir", settings, *options]
        command += ["--doctree-dir", Path(scratch, "doctrees"), source, pages]
        if subprocess.run(command).returncode:
            sys.exit(f"{folder} was not built. Mend what the messages above name.")
        for part in pages.iterdir():  # or an earlier build's answers would stay
            shutil.rmtree(folder / part.name, ignore_errors=True)
        shutil.copytree(pages, folder, dirs_exist_ok=True)


def slides(folder: Path) -> None:
    _sphinx("revealjs", _SETTINGS / "lectures", ROOT / "slides", folder)
    for lecture in sorted(folder.glob("lecture*.html")):
        print(f"Wrote {lecture}")


def _files(patterns: str) -> set[Path]:
    found = {path for pattern in patterns.split() for path in ROOT.glob(pattern) if path.is_file()}
    caches = {"__pycache__", ".ipynb_checkpoints"}
    return {path for path in found if caches.isdisjoint(path.parts)}


def archive(path: Path, answers: bool = False) -> None:
    """Write the source as a zip, which unpacks into a folder bai_min."""
    files = _files(_SOURCE) - _files(_ANSWERS)
    if answers:
        files |= _files(_ANSWERS)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as zipped:
        for file in sorted(files):
            zipped.write(file, "bai_min" / file.relative_to(ROOT))


def site(folder: Path, answers: bool = False) -> None:
    options = ["--tag", "answers"] if answers else []
    _sphinx("html", _SETTINGS / "site", ROOT, folder, *options)
    archive(folder / "bai_min.zip", answers)
    slides(folder / "lectures")
    shutil.copy(folder / "README.html", folder / "index.html")
    print(f"Wrote {folder / 'index.html'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["slides", "site"])
    parser.add_argument(
        "--answers", action="store_true", help="put the assignments' answers on the site"
    )
    args = parser.parse_args()
    if args.answers and args.what == "slides":
        parser.error("--answers is for the site: the slides show no answers.")
    _update_colab_links()
    if args.what == "slides":
        slides(ROOT / "build" / "slides")
    else:
        site(ROOT / "build" / "site", args.answers)


if __name__ == "__main__":
    main()
