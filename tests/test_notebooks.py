"""Every notebook runs from a fresh kernel, its claims hold, and what is committed is clean.

A lesson's claims are the asserts in its last code cell. BAI_QUICK makes the long lessons small.
"""

import os
import re
import runpy
from pathlib import Path

import nbformat
import pytest
from nbclient.exceptions import CellExecutionError
from nbformat.v4 import new_code_cell, new_notebook, new_output

from bai_min.reader.tasks import TASKS

refresh = runpy.run_path(str(Path(__file__).parents[1] / "notebooks" / "refresh.py"))
NOTEBOOKS, execute, faults = refresh["NOTEBOOKS"], refresh["execute"], refresh["faults"]


def code_of(path):
    return [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def tasks_of(path):
    return [task for task in TASKS if f'"{task}"' in "".join(code_of(path))]


def why_skipped(path):
    """The reason not to run a notebook, if it would have to download data."""
    folder = os.environ.get("BAI_DATA")
    for task in tasks_of(path):
        if not folder:
            return f"needs {task}, and BAI_DATA is not set"
        for split in TASKS[task].splits:
            if not any(Path(folder, task).expanduser().glob(f"{split}.*")):
                return f"BAI_DATA lacks {task}/{split}"
    return None


def case(path):
    marks = [pytest.mark.pretrained] if tasks_of(path) else []
    return pytest.param(path, id=path.stem, marks=marks)


def notebook_of(folder, code):
    nbformat.write(new_notebook(cells=[new_code_cell(code)]), folder / "own.ipynb")
    return folder / "own.ipynb"


def test_the_first_four_need_no_data():
    assert len(NOTEBOOKS) >= 6
    assert not any(map(tasks_of, NOTEBOOKS[:4]))


@pytest.mark.parametrize("path", [case(path) for path in NOTEBOOKS])
def test_it_runs_and_its_claims_hold(path):
    if reason := why_skipped(path):
        pytest.skip(reason)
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
    assert "assert " in code_of(path)[-1]
    prose = "".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    for link in re.findall(r"\]\((?!http)([^)#]+)", prose):
        assert (path.parent / link).exists(), link


def test_missing_data_is_a_reason_to_skip(tmp_path, monkeypatch):
    path = notebook_of(tmp_path, 'fit(task="qqp")')
    monkeypatch.delenv("BAI_DATA", raising=False)
    assert "not set" in why_skipped(path)
    monkeypatch.setenv("BAI_DATA", str(tmp_path))
    (tmp_path / "qqp").mkdir()
    for name in ("train.jsonl", "dev.jsonl", "paws_wiki.tsv"):
        (tmp_path / "qqp" / name).touch()
    assert why_skipped(path) == "BAI_DATA lacks qqp/paws"
    (tmp_path / "qqp" / "paws.tsv").touch()
    assert why_skipped(path) is None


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
        (new_output("display_data", {"image/png": "A" * 200_000}), "larger than"),
        (new_output("error", ename="KeyError", evalue="", traceback=[]), "an error"),
    ],
)
def test_debris_is_noticed(output, fault):
    (found,) = faults(new_notebook(cells=[new_code_cell(execution_count=1, outputs=[output])]))
    assert fault in found
