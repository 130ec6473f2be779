"""The docs' Python examples run, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

from bai_min import METHODS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "assignments/README.md", *ROOT.glob("docs/*.md")]
PAGES += ROOT.glob("notebooks/*.md")


@pytest.mark.parametrize("page, printed", [("methods", "smoothed")])
def test_the_example_runs(page, printed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / f"docs/{page}.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    try:
        exec(code, {})
    finally:
        METHODS.pop("smoothed", None)
    assert printed in capsys.readouterr().out


def test_links_lead_to_files():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    ]
    assert links and not [link for link in links if not link.exists()]
