"""The docs' Python examples run, their listings are current, and their links lead somewhere."""

import inspect
import re
from pathlib import Path

import pytest

from bai_min import METHODS, train

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), ROOT / "assignments/README.md", *ROOT.glob("docs/*.md")]
PAGES += ROOT.glob("notebooks/*.md")


def python_blocks(page):
    return re.findall(r"(?s)```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page, number, printed",
    [("methods", 0, "| smoothed"), ("verdict", 0, "Use BAI"), ("runs", 0, "entailment']")],
)
def test_the_example_runs(page, number, printed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    try:
        exec(python_blocks(f"docs/{page}.md")[number], {"__name__": "__main__"})
    finally:
        METHODS.pop("smoothed", None)
    assert printed in capsys.readouterr().out


def test_the_readme_lists_algorithm_1_as_the_source_has_it():
    assert python_blocks("README.md")[0] == inspect.getsource(train.bai)


def test_links_lead_to_files_and_headings():
    links = []
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            links.append((page, file, anchor))

    broken = []
    for page, file, anchor in links:
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append((page.name, file, anchor))
    assert links and not broken
