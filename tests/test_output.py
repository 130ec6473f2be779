"""What a real notebook shows, and that a user's text stays text in every page, table and plot."""

import html
import re
from itertools import combinations

import nbformat
import pytest
from matplotlib.colors import to_rgb
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from bai_min import InputError
from bai_min.output import plots
from bai_min.output.files import as_csv, unguard
from bai_min.output.messages import note
from bai_min.output.tables import Table, as_html, as_latex, as_markdown, as_text

SET_UP = """
from pathlib import Path
from bai_min import fit
from bai_min.output import plots
from bai_min.output.messages import quiet

rows = [{"text": f"row {i}", "label": "ab"[i % 2]} for i in range(40)]
Path("rows.csv").write_text("text,label\\nfine,a\\ndull,b", encoding="utf-8")
Path("slow_import.py").write_text("raise KeyboardInterrupt", encoding="utf-8")

def stopped(run):
    raise KeyboardInterrupt

def stopped_in_an_import(run):
    import slow_import

def try_method(name):
    try:
        fit(rows, model="toy", method=f"__main__.{name}")
    except KeyboardInterrupt:
        pass
"""
CELLS = {
    "result": "fit(rows, model='toy', steps=2)",
    "quiet": "with quiet(): fit(rows, model='toy', steps=2)",
    "picture": "plots.causal_graph()",
    "mistake": "fit(rows, epoch=1)",
    "command": "%run -m bai_min.data rows.csv",
    "after a stop": "try_method('stopped'); fit(rows, model='toy', steps=2)",
    "after a stop in an import": "try_method('stopped_in_an_import'); fit(rows, model='toy')",
}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """Each cell's outputs, from a real kernel."""
    notebook = new_notebook(cells=[new_code_cell(code) for code in (SET_UP, *CELLS.values())])
    resources = {"metadata": {"path": tmp_path_factory.mktemp("kernel")}}
    NotebookClient(notebook, allow_errors=True, resources=resources).execute()
    nbformat.validate(notebook)
    return {name: cell.outputs for name, cell in zip(CELLS, notebook.cells[1:], strict=True)}


def test_a_notebook_shows_notes_not_in_red_and_then_the_result(outputs):
    assert {output.name for output in outputs["result"] if "name" in output} == {"stdout"}
    assert "<table" in outputs["result"][-1].data["text/html"] and outputs["quiet"] == []
    assert outputs["picture"][-1].data["image/png"].startswith("iVBOR")


def test_a_mistake_in_a_notebook_is_one_line(outputs):
    (line,) = outputs["mistake"][-1].traceback
    assert line.startswith("InputError: There is no option 'epoch'. Did you mean epochs=")


def test_a_command_runs_in_a_notebook(outputs):
    assert {output.output_type for output in outputs["command"]} == {"stream"}
    assert "fine" in "".join(output.text for output in outputs["command"])


def test_after_a_stop_the_next_call_works_or_says_to_restart(outputs):
    assert outputs["after a stop"][-1].output_type == "execute_result"
    assert "Restart the kernel" in outputs["after a stop in an import"][-1].evalue


# A user's text

TEXT = "<img src=x> *a* _b_ $c$ | [d](http://e) \\f &amp; 50% #1 \x1b[2J\nnext"
SHOWN = TEXT.replace("\x1b", " ").replace("\n", " ")
REPORT = [TEXT, Table([TEXT, "b"], [["c", TEXT]])]


def test_in_html():
    page = as_html(REPORT)
    assert "<img" not in page and not re.search(r"[$\\](?!</span>)", page)
    assert html.unescape(re.sub("<[^>]*>", "", page)).replace("\n", " ").count(SHOWN) == 3


def test_in_markdown():
    mistune = pytest.importorskip("mistune")
    page = mistune.create_markdown(escape=False, plugins=["table", "url", "math"])(
        as_markdown(REPORT)
    )
    assert set(re.findall(r"<(\w+)", page)) == {"p", "table", "thead", "tbody", "tr", "th", "td"}
    assert html.unescape(page).count(SHOWN.partition("&")[0]) == 3


def test_in_latex():
    source = as_latex(Table(["a", "b"], [[r"[1] 5% & \input{x}_$^~#", "1 ± 2"]]), "50%")
    assert r"\caption{50\%}" in source
    assert r"{[}1{]} 5\% \& \textbackslash{}input\{x\}\_\$\^{}\~{}\# & 1 $\pm$ 2 \\" in source


def test_in_a_terminal(command, monkeypatch):
    def main(_):
        note(TEXT)
        print(as_text(REPORT))
        raise InputError(TEXT)

    monkeypatch.setenv("COLUMNS", "60")
    _, out, err = command(main)
    assert "\x1b" not in out + err and err.count("<img") == 2
    assert max(map(len, out.splitlines())) <= 60 and out.count("next") == 3


@pytest.mark.parametrize("text", ["=1+1", " @x", "-a", "'=b"])
def test_in_a_spreadsheet(text):
    cell = as_csv(["text"], [[text], ["-1.5"]]).splitlines()
    assert cell[1:] == [f"'{text}", "-1.5"] and unguard(cell[1]) == text


# Plots


def bars(*names, splits=("dev",)):
    figure = plots.comparison(
        {name: dict.fromkeys(splits, dict(accuracy=0.7, majority=0.5)) for name in names}
    )
    figure.draw_without_rendering()  # read as mathematics, a name would raise
    return figure


@pytest.mark.parametrize("new", ["adjust", "bai", "irmv1", r"runs/$\oops$"])
def test_compared_models_keep_their_names_and_never_share_a_colour(new):
    figure = bars("_mine", "moved threshold", new)
    colours = [bar.get_facecolor()[:3] for bar in figure.axes[0].patches]
    assert len(set(colours)) == 3 and colours[1] == to_rgb(plots.colour("moved threshold"))
    assert len(figure.legends[0].texts) == 4  # with the commonest label


def test_long_names_stay_apart_and_do_not_squeeze_the_bars():
    folder = "runs/reviews-adjust-laptop-seed0-12345678"
    long, short = bars(folder, f"{folder}/naive"), bars("a", "b")
    assert len({text.get_text() for text in long.legends[0].texts}) == 3
    assert long.axes[0].get_position().width > 0.9 * short.axes[0].get_position().width


@pytest.mark.parametrize("splits", [["file"], ["dev", "a", "b", "c", "d", "e"]])
def test_labels_on_bars_do_not_overlap(splits):
    (ax,) = bars("naive", "moved threshold", "bai", splits=splits).axes
    boxes = [text.get_window_extent() for text in ax.texts]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert "file" not in [label.get_text() for label in ax.get_yticklabels()]
