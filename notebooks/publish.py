"""Build the lectures and the site. Nothing is run: figures come from the saved notebooks.

    python notebooks/publish.py slides    build/slides: three lectures
    python notebooks/publish.py site      build/site: the lessons, the lectures and the manual

Both first bring the lessons' Colab links in line with `Repository` in pyproject.toml.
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
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell

ROOT = Path(__file__).resolve().parents[1]
LESSONS = sorted(ROOT.glob("notebooks/0*.ipynb"))
_SETTINGS = ROOT / "slides" / "_sphinx"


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


def _sphinx(builder: str, settings: Path, source: Path, folder: Path) -> None:
    """Build `source` afresh, and copy the pages into `folder`.

    A warning, such as a dead link or a missing figure, is an error, and leaves `folder` as it was.
    """
    for package in ("furo", "myst_nb", "sphinx_revealjs", "ziamath"):
        if importlib.util.find_spec(package) is None:
            sys.exit(f'The package {package} is missing. Run: pip install -e ".[site]"')
    with tempfile.TemporaryDirectory() as scratch:
        pages = Path(scratch, "pages")
        command = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning"]
        command += ["--builder", builder, "--conf-dir", settings]
        command += ["--doctree-dir", Path(scratch, "doctrees"), source, pages]
        if subprocess.run(command).returncode:
            sys.exit(f"{folder} was not built. Mend what the messages above name.")
        shutil.copytree(pages, folder, dirs_exist_ok=True)


def slides(folder: Path) -> None:
    _sphinx("revealjs", _SETTINGS / "lectures", ROOT / "slides", folder)
    for lecture in sorted(folder.glob("lecture*.html")):
        print(f"Wrote {lecture}")


def site(folder: Path) -> None:
    _sphinx("html", _SETTINGS / "site", ROOT, folder)
    slides(folder / "lectures")
    shutil.copy(folder / "README.html", folder / "index.html")
    print(f"Wrote {folder / 'index.html'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["slides", "site"])
    what = parser.parse_args().what
    _update_colab_links()
    build = slides if what == "slides" else site
    build(ROOT / "build" / what)


if __name__ == "__main__":
    main()
