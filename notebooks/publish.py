"""Make the lectures and the site from the saved notebooks. Nothing is run.

    python notebooks/publish.py slides    build/slides/lecture1.html and lecture2.html
    python notebooks/publish.py site      build/site: the lessons, the slides and the docs

Both first bring the lessons' Colab links in line with `Repository` in pyproject.toml.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import nbformat
from nbconvert import SlidesExporter
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

ROOT = Path(__file__).resolve().parents[1]
LESSONS = sorted(ROOT.glob("notebooks/0*.ipynb"))
LECTURES = {"Shortcuts, confounding and invariance": (1, 2), "BAI, and how to judge it": (3, 4, 6)}
_SENTENCE = re.compile(r"(?:\*\*.*?\*\*|Eq\. |.)+?(?:(?<=[.?!])\s|(?<=[.?!]\*\*)\s|$)")
_STYLE = """<style>
.reveal .jp-RenderedHTMLCommon { font-size: 24px; padding: 0 }
.reveal .jp-RenderedHTMLCommon table { font-size: 20px; table-layout: auto }
.reveal .jp-RenderedHTMLCommon :is(td, th) { max-width: none }
.reveal .jp-RenderedHTMLCommon li { margin-bottom: 0.6em }
.reveal .highlight pre, .reveal .jp-RenderedText pre { font-size: 15px }
.reveal .jp-OutputArea img { width: 100%; max-height: 440px; object-fit: contain }
.reveal .jp-OutputArea:has(table) img { max-height: 250px }
</style>"""
_PAGES = {
    "Course": "notebooks/README notebooks/0* notebooks/glossary",
    "Manual": "docs/*",
    "Answers": "notebooks/answers/*",
    "Instructors": "slides assignments/README assignments/handouts/*",
}
_SETTINGS = """
project = html_title = "bai_min"
extensions, html_theme, root_doc = ["myst_nb"], "furo", "README"
myst_enable_extensions, myst_heading_anchors = ["dollarmath"], 3
nb_execution_mode, nb_render_markdown_format = "off", "myst"
html_extra_path, html_show_copyright, html_copy_source = ["extra"], False, False
exclude_patterns, suppress_warnings = ["extra"], ["myst.header"]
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


def points(prose: str) -> str:
    """What a slide keeps of a cell: formulas, tables, and short paragraphs or sentences in bold."""
    kept = []
    for paragraph in re.split(r"\n\n|\n(?=- |\d\. )", prose):
        text = re.sub(r"^(-|\d\.) ", "", paragraph)
        if text.startswith(("$$", "|")):
            kept.append(text)
        elif not text.startswith("#"):
            parts = [text] if len(text.split()) < 40 else _SENTENCE.findall(text)
            kept += [f"- {part.strip().removesuffix(':')}" for part in parts if "**" in part]
    return re.sub(r"\[([^]]+)\]\([^)]+\)", r"\1", "\n\n".join(kept))


def lecture(title: str, numbers: tuple[int, ...]) -> nbformat.NotebookNode:
    """A slide for each tagged cell. The prose around it becomes the speaker's notes."""
    cells = []

    def add(cell: nbformat.NotebookNode, kind: str = "-") -> None:
        cell.metadata = {"slideshow": {"slide_type": kind}}
        cells.append(nbformat.from_dict(cell | {"id": f"s{len(cells)}"}))

    add(new_markdown_cell(f"# {title}\n\nLessons {', '.join(map(str, numbers))}"), "slide")
    for number in numbers:
        heading = ""
        for cell in nbformat.read(LESSONS[number - 1], 4).cells:
            prose = cell.source if cell.cell_type == "markdown" else ""
            if "## Exercises" in prose:
                break
            # A cell may end one section and begin the next.
            for part in re.split(r"\n\n(?=## )", prose):
                if "## The lesson's claims" in part:
                    continue
                heading = found[1] if (found := re.match(r"#+ (.*)", part)) else heading
                tagged = "slide" in cell.metadata.get("tags", ())
                if (shown := points(part) if tagged else "") or (tagged and not prose):
                    add(new_markdown_cell(f"### {heading}\n\n{shown}"), "slide")
                if prose:
                    add(new_markdown_cell(part), "notes")
                elif tagged and cell.outputs:
                    add(new_code_cell(outputs=cell.outputs))
                elif tagged:
                    add(new_markdown_cell(f"```python\n{cell.source}\n```"))
    return new_notebook(cells=cells, metadata={"title": title})


def slides(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    exporter = SlidesExporter(exclude_input=True, exclude_output_prompt=True, reveal_number="c/t")
    exporter.exclude_anchor_links, exporter.reveal_transition = True, "none"
    for number, (title, lessons) in enumerate(LECTURES.items(), start=1):
        page, _ = exporter.from_notebook_node(lecture(title, lessons))
        page = page.replace("</head>", f"{_STYLE}</head>")
        (path := folder / f"lecture{number}.html").write_text(page, encoding="utf-8")
        print(f"Wrote {path}")


def site(folder: Path) -> None:
    """Sphinx builds a copy of the pages. A dead link among them is an error."""
    source = folder.with_name("site-source")
    for old in (source, folder):
        shutil.rmtree(old, ignore_errors=True)
    hidden = shutil.ignore_patterns(".*", "__pycache__", "runs")
    for name in ("docs", "notebooks", "assignments"):
        shutil.copytree(ROOT / name, source / name, ignore=hidden)
    shutil.copy(ROOT / "CITATION.cff", source)
    slides(source / "extra")
    links = [f'<a href="lecture{n}.html">{title}</a>' for n, title in enumerate(LECTURES, start=1)]
    tree = "\n```{{toctree}}\n:hidden:\n:glob:\n:caption: {}\n\n{}\n```\n"
    trees = "".join(tree.format(k, "\n".join(pages.split())) for k, pages in _PAGES.items())
    files = {"README.md": (ROOT / "README.md").read_text("utf-8") + trees, "conf.py": _SETTINGS}
    files["slides.md"] = "# Lectures\n\n" + "".join(f"1. {link}\n" for link in links)
    files["extra/index.html"] = '<meta http-equiv="refresh" content="0; url=README.html">'
    for name, text in files.items():
        (source / name).write_text(text, encoding="utf-8")
    if subprocess.run([sys.executable, "-m", "sphinx", "-qW", source, folder]).returncode:
        sys.exit('The site was not built. If Sphinx is missing, run: pip install ".[site]"')
    print(f"Wrote {folder / 'index.html'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["slides", "site"])
    what, address = parser.parse_args().what, repository()
    for path in LESSONS:
        with_colab(notebook := nbformat.read(path, 4), path.name, address)
        if notebook != nbformat.read(path, 4):
            nbformat.write(notebook, path)
            print(f"Changed the Colab link of {path.name}. Commit it: Colab reads the repository.")
    {"slides": slides, "site": site}[what](ROOT / "build" / what)


if __name__ == "__main__":
    main()
