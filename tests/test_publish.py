"""The lectures and the site. Tests that build them need the extra `site`, and no network."""

import base64
import importlib.util
import re
import runpy
import zipfile
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

ROOT = Path(__file__).parents[1]
LECTURES = sorted(ROOT.glob("slides/lecture*.md"))
publish = runpy.run_path(str(ROOT / "notebooks/publish.py"))
find_figures = runpy.run_path(str(ROOT / "slides/_sphinx/_figures.py"))["_find_figures"]
builds = pytest.mark.skipif(
    importlib.util.find_spec("sphinx_revealjs") is None, reason='needs pip install -e ".[site]"'
)


def slides_of(lecture):
    return re.split(r"^##? ", lecture.read_text("utf-8"), flags=re.MULTILINE)[1:]


class Page(HTMLParser):
    """A built page's tags, each as (name, attributes)."""

    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.text = path.read_text("utf-8")
        self.feed(self.text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def values(self, attribute, *tags):
        return [found[attribute] for tag, found in self.tags if tag in tags and attribute in found]


@pytest.mark.parametrize("lecture", LECTURES, ids=lambda path: path.stem)
def test_every_figure_on_a_slide_is_in_a_lesson(lecture):
    figures = find_figures()
    names = re.findall(r"\{lesson-figure\} (\S+)", lecture.read_text("utf-8"))
    assert [name for name in names if name not in figures] == []
    for name in names:
        assert figures[name].outputs, name
        assert figures[name].alt or "picture" not in figures[name].outputs, name


def test_every_drawn_figure_has_a_function_and_a_slide():
    code = (ROOT / "slides/figures.py").read_text("utf-8")
    functions = {name.replace("_", "-") for name in re.findall(r"(?m)^@.*\ndef (\w+)", code)}
    text = "".join(lecture.read_text("utf-8") for lecture in LECTURES)
    shown = set(re.findall(r"\{slide-figure\} (\S+)", text))
    assert shown == functions == {path.stem for path in ROOT.glob("slides/drawn/*.html")}


@pytest.mark.parametrize("lecture", LECTURES, ids=lambda path: path.stem)
def test_every_slide_has_notes_and_the_last_is_a_summary(lecture):
    slides = slides_of(lecture)
    assert [slide.splitlines()[0] for slide in slides if slide.count(":::{notes}") != 1] == []
    assert slides[-1].startswith("Summary")


def test_two_figures_cannot_share_a_name(tmp_path):
    cells = [new_code_cell(metadata={"tags": ["figure-twin"]}) for _ in range(2)]
    nbformat.write(new_notebook(cells=cells), tmp_path / "01.ipynb")
    with pytest.raises(ValueError, match="Two cells have the tag figure-twin"):
        find_figures([tmp_path / "01.ipynb"])


def test_one_address_gives_a_lesson_its_link_to_colab_and_none_takes_it_away():
    notebook = nbformat.read(publish["LESSONS"][0], 4)
    publish["with_colab"](notebook, "a.ipynb", "")
    plain = nbformat.writes(notebook)
    for _ in range(2):
        publish["with_colab"](notebook, "a.ipynb", "https://github.com/o/r")
    assert nbformat.writes(notebook).count("/github/o/r/blob/main/notebooks/a.ipynb") == 1
    assert "git+https://github.com/o/r" in notebook.cells[1].source
    assert runpy.run_path(str(ROOT / "notebooks/refresh.py"))["faults"](notebook) == []
    publish["with_colab"](notebook, "a.ipynb", "")
    assert nbformat.writes(notebook) == plain and "colab" not in plain.lower()


def test_the_archive_has_the_package_and_the_answers_only_on_request(tmp_path):
    names = {}
    for answers in (False, True):
        publish["archive"](tmp_path / "source.zip", answers)
        with zipfile.ZipFile(tmp_path / "source.zip") as archive:
            names[answers] = {name.removeprefix("bai_min/") for name in archive.namelist()}
    package = [path for path in ROOT.glob("bai_min/**/*.*") if path.suffix != ".pyc"]
    needed = {path.relative_to(ROOT).as_posix() for path in package}
    assert needed | {"Makefile", "pyproject.toml", "README.md", "LICENSE"} <= names[False]

    kit = {name.split("/")[1] for name in names[False] if name.startswith("assignments/")}
    assert kit == {"README.md", "handouts", "project"}
    assert "tests/test_assignments.py" not in names[False]
    if (ROOT / "assignments/answers.md").exists():  # not so in the archive itself
        secrets = ("answers.md", "labs/exact.py", "mistakes.toml", "grade.py")
        assert {f"assignments/{name}" for name in secrets} <= names[True]


@builds
def test_a_missing_figure_or_a_bad_formula_stops_the_build(tmp_path, capfd):
    text = "# A\n\n$\\nosuch{x}$\n\n:::{lesson-figure} absent\n:::\n"
    text += "\n:::{slide-figure} undrawn\n:::\n"
    (tmp_path / "lecture1.md").write_text(text, "utf-8")
    with pytest.raises(SystemExit, match="was not built"):
        settings = publish["_SETTINGS"] / "lectures"
        publish["_sphinx"]("revealjs", settings, tmp_path, tmp_path / "built")
    errors = capfd.readouterr().err
    assert "No lesson has a cell with the tag figure-absent" in errors
    assert "There is no drawn/undrawn.html" in errors
    assert "The formula \\nosuch{x} cannot be drawn" in errors
    assert not (tmp_path / "built").exists()


def check_nothing_is_loaded_from_the_web(path):
    page = Page(path)
    loaded = page.values("src", "script", "img", "iframe") + page.values("href", "link")
    for address in map(urlsplit, loaded):
        if address.scheme == "data":
            continue
        file = path.parent / unquote(address.path)
        assert not address.netloc and file.exists(), address
        if file.suffix == ".css":
            assert not re.search(r"@import|url\([\"']?http", file.read_text("utf-8")), file


@builds
def test_the_slides_need_no_web_and_their_notes_keep_their_formulas(tmp_path):
    publish["slides"](tmp_path)
    for lecture in LECTURES:
        path = tmp_path / f"{lecture.stem}.html"
        check_nothing_is_loaded_from_the_web(path)
        built = re.findall(r'<aside class="notes">(.*?)</aside>', Page(path).text, re.DOTALL)
        for slide, notes in zip(slides_of(lecture), built, strict=True):
            formulas = re.findall(r"\$\$.+?\$\$|\$.+?\$", slide.split("{notes}")[1], re.DOTALL)
            assert notes.count("<svg") == len(formulas) and "$" not in notes


@builds
def test_every_formula_in_the_lessons_can_be_drawn():
    draw = runpy.run_path(str(ROOT / "slides/_sphinx/_formulas.py"))["_svg"]
    cells = [cell for path in publish["LESSONS"] for cell in nbformat.read(path, 4).cells]
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    formulas = re.findall(r"\$\$(.+?)\$\$", prose, re.DOTALL)
    assert formulas and all("<path" in draw(formula, False) for formula in formulas)


@builds
def test_a_small_site_needs_no_web_offers_its_lesson_orders_its_manual_and_has_no_answers(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("README", "docs/audit", "docs/another", "docs/results", "assignments/README"):
        (source / name).parent.mkdir(exist_ok=True)
        (source / f"{name}.md").write_text(f"# {name}\n", "utf-8")
    (site / "assignments").mkdir(parents=True)  # as an earlier build with the answers left it
    (source / "assignments/answers.md").write_text("# Secret\n", "utf-8")
    (site / "assignments/answers.html").write_text("Secret", "utf-8")
    lesson = source / "notebooks" / "10_first.ipynb"
    lesson.parent.mkdir()
    nbformat.write(new_notebook(cells=[new_markdown_cell("# First\n\n$$x^2$$")]), lesson)
    publish["_sphinx"]("html", publish["_SETTINGS"] / "site", source, site)

    check_nothing_is_loaded_from_the_web(site / "notebooks/10_first.html")
    page = Page(site / "notebooks/10_first.html")
    assert "x^2" in page.values("aria-label", "svg")
    (link,) = (found["href"] for _, found in page.tags if found.get("download") == lesson.name)
    assert base64.b64decode(link.split(",")[1]) == lesson.read_bytes()
    manual = [Path(link).stem for link in page.values("href", "a") if "/docs/" in link]
    assert manual[:3] == ["results", "audit", "another"]
    files = [path for path in site.rglob("*") if path.is_file()]
    assert [path for path in files if b"secret" in path.read_bytes().lower()] == []
