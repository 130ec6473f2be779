"""Every notebook runs from a fresh kernel, its claims hold, and what is committed is clean.

A lesson's claims are the asserts in its last code cell. BAI_QUICK makes the long lessons small.
"""

import os
import runpy
from pathlib import Path

import nbformat
import pytest
from nbclient.exceptions import CellExecutionError
from nbformat.v4 import new_code_cell, new_notebook, new_output

FOLDER = Path(__file__).parents[1] / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
refresh = runpy.run_path(str(FOLDER / "refresh.py"))
execute, faults = refresh["execute"], refresh["faults"]


def needs_data(path):
    return "BAI_DATA" in path.read_text(encoding="utf-8")


def case(path):
    absent = pytest.mark.skipif(not os.environ.get("BAI_DATA"), reason="needs BAI_DATA")
    marks = [pytest.mark.pretrained, absent] if needs_data(path) else []
    return pytest.param(path, id=path.stem, marks=marks)


def notebook_of(folder, code):
    nbformat.write(new_notebook(cells=[new_code_cell(code)]), folder / "own.ipynb")
    return folder / "own.ipynb"


def test_the_first_four_need_no_data():
    assert len(NOTEBOOKS) >= 6
    assert not any(map(needs_data, NOTEBOOKS[:4]))


@pytest.mark.parametrize("path", map(case, NOTEBOOKS))
def test_it_runs_and_its_claims_hold(path):
    notebook = execute(path, quick=True)
    assert faults(notebook) == []
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_what_is_committed_is_a_clean_lesson(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert faults(notebook) == []
    first, last = notebook.cells[0].source, notebook.cells[-1].source
    assert all(words in first for words in ("You will learn", "Time", "Colab"))
    assert last.startswith("## Exercises")
    assert "assert " in [cell for cell in notebook.cells if cell.cell_type == "code"][-1].source
    assert f"({path.name})" in (FOLDER / "README.md").read_text(encoding="utf-8")


def test_a_false_claim_fails(tmp_path):
    with pytest.raises(CellExecutionError, match="AssertionError"):
        execute(notebook_of(tmp_path, "assert 1 > 2"))


def test_paths_and_progress_are_stripped(tmp_path, monkeypatch):
    monkeypatch.setenv("BAI_DATA", str(tmp_path))
    code = (
        "import os; print('fine: 1,200 of 3,000, 2 min left');"
        "print(os.environ['BAI_DATA'] + os.sep + 'a')"
    )
    assert execute(notebook_of(tmp_path, code)).cells[0].outputs[0].text == "$BAI_DATA/a\n"


@pytest.mark.parametrize(
    "output, fault",
    [
        (new_output("stream", text="Writing to /home/ada/runs\n"), "a path"),
        (new_output("display_data", {"text/markdown": r"in C:\Users\ada"}), "a path"),
        (new_output("stream", name="stderr", text="careful\n"), "a warning"),
        (new_output("stream", text="warning: few rows\n"), "a warning"),
        (new_output("stream", text=" 10%|#   | 1/10 [3.2it/s]"), "a progress bar"),
        (new_output("error", ename="KeyError", evalue="", traceback=[]), "an error"),
    ],
)
def test_debris_is_noticed(output, fault):
    (found,) = faults(new_notebook(cells=[new_code_cell(execution_count=1, outputs=[output])]))
    assert fault in found
