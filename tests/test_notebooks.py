"""Every notebook runs from a fresh kernel, its claims hold, and what is committed is clean.

A lesson's claims are asserts, and its answers run after it. The long lessons run at SIZES.
"""

import copy
import os
import re
import runpy
import symtable
from pathlib import Path

import nbformat
import pytest
import transformers
from matplotlib.figure import Figure
from nbclient.exceptions import CellExecutionError
from nbformat.v4 import new_code_cell, new_notebook, new_output

from bai_min.output.lessons import check, slider
from bai_min.reader.tasks import TASKS

refresh = runpy.run_path(str(Path(__file__).parents[1] / "notebooks" / "refresh.py"))
NOTEBOOKS, execute, faults = refresh["NOTEBOOKS"], refresh["execute"], refresh["faults"]
answers_of, with_answers = refresh["answers_of"], refresh["with_answers"]

# {lesson: {a variable of its cell with the tag "sizes": the value that the tests give it}}
SIZES = {
    "04_bottom_up": {"SEEDS": [1]},
    "05_bert": {
        "ROWS": 2000,
        "TEST_ROWS": 200,
        "STEPS": 60,
        "REFERENCE_ROWS": 150,
        "LAYERS": [1],
        "EXPERIMENT": {
            "task": "mnli",
            "preset": "laptop",
            "model": "google/bert_uncased_L-2_H-128_A-2",
            "max_train": 200,
            "max_eval": 100,
            "steps": 5,
            "tries": 1,
            "stratifier": "by-class",  # or so weak a model's environments split by label
            "out": "runs/mnli",
        },
        "FOLDERS": {"mnli": "runs/mnli"},  # so that the last section has a finished run to open
    },
    "06_is_the_gain_real": {"SEEDS": [0], "ROWS": 2000, "TEST_ROWS": 300},
    "08_real_shortcuts": {"DEV_ROWS": 100, "STEPS": 3},
    "09_prompted_models": {"NLI_ROWS": 30, "TEST_REVIEWS": 12, "SEEDS": [0]},
    "10_artifacts": {"ROWS": 200, "DEV_ROWS": 100, "EPOCHS": 2, "SEEDS": [0, 1]},
}
# {lesson: {a variable of that cell which names a model: what makes a model of its kind tiny}}
TINY_MODELS = {
    "08_real_shortcuts": {
        "MODEL": {"dim": 24, "hidden_dim": 16, "n_layers": 1, "initializer_range": 0.3},
    },
    "09_prompted_models": {
        "T5": {"d_model": 16, "d_ff": 16, "num_layers": 1, "num_decoder_layers": 1},
        "LLM": {
            "hidden_size": 18,
            "intermediate_size": 16,
            "num_hidden_layers": 2,
            "head_dim": 8,
            "initializer_range": 0.3,
        },
    },
}

# As a notebook's first cell, this makes a warning of any cell that draws without seeding.
WATCH_THE_SEED = """
import torch

def _before(_):
    global _state
    _state = torch.manual_seed(12345).get_state()

def _after(_):
    if torch.initial_seed() == 12345 and not torch.equal(torch.get_rng_state(), _state):
        print("warning: this cell draws random numbers, and has not seeded them")

_before(None)
get_ipython().events.register("pre_run_cell", _before)
get_ipython().events.register("post_run_cell", _after)
"""


def code_of(path):
    return [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def tasks_of(path):
    return [task for task in TASKS if f'"{task}"' in "".join(code_of(path))]


def tiny_models(path, folder):
    """{variable: a folder with that model's tokenizer and architecture, tiny and untrained}"""
    folders = {}
    for variable, sizes in TINY_MODELS.get(path.stem, {}).items():
        (name,) = re.findall(rf'^{variable} = "(.+)"', "\n".join(code_of(path)), re.MULTILINE)
        folders[variable] = str(folder / variable)
        config = transformers.AutoConfig.from_pretrained(name, **sizes)
        transformers.set_seed(0)
        getattr(transformers, config.architectures[0])(config).save_pretrained(folders[variable])
        transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folders[variable])
    return folders


def reads_reviews(path):
    return "def read_reviews" in "".join(code_of(path))


def why_skipped(path):
    """The reason not to run a notebook, if it would have to download data."""
    folder = os.environ.get("BAI_DATA")
    for task in tasks_of(path):
        if not folder:
            return f"needs {task}, and BAI_DATA is not set"
        for split in TASKS[task].splits:
            if not any(Path(folder, task).expanduser().glob(f"{split}.*")):
                return f"BAI_DATA lacks {task}/{split}"
    if reads_reviews(path) and not Path(folder or ".", "reviews").expanduser().is_dir():
        return "BAI_DATA lacks reviews"
    return None


def case(path):
    marks = [pytest.mark.pretrained] if tasks_of(path) or reads_reviews(path) else []
    return pytest.param(path, id=path.stem, marks=marks)


def test_the_first_four_need_no_data():
    assert len(NOTEBOOKS) >= 6
    assert not any(map(tasks_of, NOTEBOOKS[:4]))


@pytest.mark.parametrize("path", [case(path) for path in NOTEBOOKS])
def test_it_runs_and_its_claims_hold(path, tmp_path):
    if reason := why_skipped(path):
        pytest.skip(reason)
    models = {variable: f"tiny/{variable}" for variable in tiny_models(path, tmp_path)}
    notebook = with_answers(path, SIZES.get(path.stem, {}) | models)
    copy = f"import shutil\n_ = shutil.copytree({str(tmp_path)!r}, 'tiny')"  # so no path is shown
    notebook.cells.insert(0, new_code_cell(copy))
    if "transformers.pipeline" not in "".join(code_of(path)):  # it draws a seed, and never uses it
        notebook.cells.insert(0, new_code_cell(WATCH_THE_SEED))
    execute(notebook)
    assert faults(notebook) == []
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    said = [output.get("text", "") for output in outputs]
    assert "".join(said).count("Not answered yet.") == "".join(said).count("Right.") > 0
    assert any("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_what_is_committed_is_a_clean_lesson(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert faults(notebook) == []
    assert all(words in notebook.cells[0].source for words in ("You will learn", "Time"))
    text = "\n".join(cell.source for cell in notebook.cells)
    lesson, exercises = text.split("## Exercises")
    assert "assert " in lesson.split("## The lesson's claims")[1]
    answers = nbformat.read(answers_of(path), 4).cells
    assert answers[:2] == refresh["opening"](path), "Run notebooks/refresh.py."
    assert not re.search(r"= \.\.\.$", exercises, re.MULTILINE), "Say what form the answer takes."
    answered = "\n".join(cell.source for cell in answers[2:])
    for mark in (r"# Exercise \d+", r"check\(\w+, right_\d+\)"):
        assert re.findall(mark, exercises) == re.findall(mark, answered) != []
    prose = "".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    for link in re.findall(r"\]\((?!http)([^)#]+)", prose):
        assert (path.parent / link).exists(), link


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_an_answer_repeats_its_question(path):
    lesson = "\n".join(cell.source for cell in nbformat.read(path, 4).cells)
    answers = "\n".join(cell.source for cell in nbformat.read(answers_of(path), 4).cells)
    questions = re.findall(r"# Exercise \d+\n\n.+", lesson)
    assert questions and all(question in answers for question in questions)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_every_plot_is_described_and_named(path):
    cells = nbformat.read(path, 4).cells + nbformat.read(answers_of(path), 4).cells
    for cell in cells:
        plots = [o for o in cell.get("outputs", []) if "image/png" in o.get("data", {})]
        if plots:
            assert len(plots) == 1, cell.source
            assert len(cell.metadata.mystnb.image.alt.split()) > 5, cell.source
            assert any(tag.startswith("figure-") for tag in cell.metadata.tags), cell.source


def overwritten_names(cells):
    """The names that one cell changes, or sets anew, although another cell needs them."""
    tables = [symtable.symtable(code, "cell", "exec") for code in cells]
    made = [{s.get_name() for s in table.get_symbols() if s.is_local()} for table in tables]

    def needed(table, own):
        names = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global()} - own
        for inner in table.get_children():  # a function may be called long after its cell has run
            runs_at_once = inner.get_name().endswith(("comp", "genexpr"))
            names |= needed(inner, own if runs_at_once else set())
        return names

    found = set()
    for code, table, own in zip(cells, tables, made, strict=True):
        for name in needed(table, own):
            set_twice = sum(name in names for names in made) > 1
            changed = re.search(rf"^ *{name}(\[.*\] \S?= |\.(append|extend|update)\()", code, re.M)
            if set_twice or (changed and name not in own):
                found.add(name)
    return found


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_no_cell_spoils_what_another_needs(path):
    cells = [cell for cell in with_answers(path).cells if cell.id != "colab"]
    assert overwritten_names([cell.source for cell in cells if cell.cell_type == "code"]) == set()


@pytest.mark.parametrize(
    "cells, found",
    [
        (["a = 1", "a = 2", "print(a)"], {"a"}),
        (["a = 1\ndef f(): return a", "a = 2"], {"a"}),
        (["a = {}", "a['key'] = 1"], {"a"}),
        (["a = []\na.append(1)", "a = [1]\nb = [a for _ in a]"], set()),
    ],
)
def test_an_overwritten_name_is_noticed(cells, found):
    assert overwritten_names(cells) == found


def test_lesson_1s_answers_run_without_it_and_its_cells_run_backwards():
    answers = nbformat.read(answers_of(NOTEBOOKS[0]), 4).cells
    cells = [cell for cell in nbformat.read(NOTEBOOKS[0], 4).cells if cell.cell_type == "code"]
    again = copy.deepcopy(cells)
    for cell in again:
        cell.id += "-again"
    assert faults(execute(new_notebook(cells=answers + cells + again[::-1]))) == []
    for first, second in zip(cells, again, strict=True):
        outputs = [[o.get("text", o.get("data")) for o in cell.outputs] for cell in (first, second)]
        assert outputs[0] == outputs[1], first.source


@pytest.mark.parametrize("number", [4, 7])
def test_what_a_lesson_repeats_is_lesson_3s_code(number):
    third = "\n".join(code_of(NOTEBOOKS[2]))
    repeated = next(code for code in code_of(NOTEBOOKS[number - 1]) if "def encode" in code)
    assert all(part.strip() in third for part in repeated.split("\n\n\n"))


def test_a_slider_labels_its_ends_and_starts_on_its_last_picture(monkeypatch):
    shown = []
    monkeypatch.setattr("IPython.display.display", lambda data, raw: shown.append(data))
    frames = {caption: Figure((1, 1)) for caption in ("a <b>", "middle", "z")}
    slider(frames, 'Three "steps".')
    page = shown[0]["text/html"]
    assert re.search(r">a &lt;b&gt; <input [^<]*> z</label>", page)
    assert 'max="2" value="2"' in page and "run its cell" in page
    assert re.findall(r'style="display:(inline|none)', page) == ["none", "none", "inline"]
    assert 'alt="middle. Three &quot;steps&quot;."' in page


def test_a_wrong_answer_prints_a_line_and_raises_nothing(capsys):
    def is_right(answer):
        return answer["easy"] == 4

    for answer, said in [
        (..., "Not answered yet."),
        ({"easy": 4}, "Right."),
        ({"easy": 3}, "Not yet right. Try again"),
        ((4, 4), "Not yet right. The cell's comment says what form"),
    ]:
        check(answer, is_right)
        assert capsys.readouterr().out.startswith(said)
    check(4, lambda answer: answer == from_a_cell_that_has_not_run)  # noqa: F821
    assert capsys.readouterr().out.startswith("Run the cells above")


def test_missing_data_is_a_reason_to_skip(tmp_path, monkeypatch):
    path = tmp_path / "own.ipynb"
    nbformat.write(new_notebook(cells=[new_code_cell('fit(task="qqp")')]), path)
    monkeypatch.delenv("BAI_DATA", raising=False)
    assert "not set" in why_skipped(path)
    monkeypatch.setenv("BAI_DATA", str(tmp_path))
    (tmp_path / "qqp").mkdir()
    for name in ("train.jsonl", "dev.jsonl", "paws_wiki.tsv"):
        (tmp_path / "qqp" / name).touch()
    assert why_skipped(path) == "BAI_DATA lacks qqp/paws"
    (tmp_path / "qqp" / "paws.tsv").touch()
    assert why_skipped(path) is None


def test_a_false_claim_fails():
    with pytest.raises(CellExecutionError, match="AssertionError"):
        execute(new_notebook(cells=[new_code_cell("assert 1 > 2")]))


def test_sizes_are_replaced_and_claims_that_need_the_real_ones_are_dropped():
    sizes = new_code_cell("ROWS = 4000\nSTEPS = 9", metadata={"tags": ["sizes"]})
    claim = new_code_cell("assert ROWS == 4000", metadata={"tags": ["full-size"]})
    notebook = new_notebook(cells=[sizes, claim, new_code_cell("seen = ROWS, STEPS")])
    refresh["_resize"](notebook, {"ROWS": 30})
    exec("\n".join(cell.source for cell in notebook.cells), variables := {})
    assert variables["seen"] == (30, 9)
    with pytest.raises(ValueError, match="sets SEEDS"):
        refresh["_resize"](notebook, {"SEEDS": [0]})


def test_paths_and_progress_are_stripped(tmp_path, monkeypatch):
    monkeypatch.setenv("BAI_DATA", str(tmp_path))
    code = (
        "import os; from tqdm.auto import tqdm; print('before'); list(tqdm(range(3)));"
        "print(os.environ['BAI_DATA'] + os.sep + 'a')"
    )
    notebook = execute(new_notebook(cells=[new_code_cell(code)]))
    assert [output.text for output in notebook.cells[0].outputs] == ["before\n$BAI_DATA/a\n"]
    assert "widget" not in nbformat.writes(notebook)


@pytest.mark.parametrize(
    "output, fault",
    [
        (new_output("stream", text="Writing to /home/ada/runs\n"), "a path"),
        (new_output("display_data", {"text/markdown": r"in C:\Users\ada"}), "a path"),
        (new_output("stream", name="stderr", text="careful\n"), "a warning"),
        (new_output("stream", text="warning: few rows\n"), "a warning"),
        (new_output("stream", text=" 10%|#   | 1/10 [3.2it/s]"), "a progress bar"),
        (
            new_output("display_data", {"application/vnd.jupyter.widget-view+json": {}}),
            "a progress",
        ),
        (new_output("stream", text="Not yet right. Try again"), "a wrong answer"),
        (new_output("display_data", {"image/png": "A" * 600_000}), "larger than"),
        (new_output("error", ename="KeyError", evalue="", traceback=[]), "an error"),
    ],
)
def test_debris_is_noticed(output, fault):
    (found,) = faults(new_notebook(cells=[new_code_cell(execution_count=1, outputs=[output])]))
    assert fault in found
