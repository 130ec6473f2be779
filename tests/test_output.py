"""Progress in a log, a terminal and a real notebook, and the colours and names of a plot."""

import sys
from types import SimpleNamespace

import nbformat
import pytest
from matplotlib.colors import to_rgb
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from bai_min.output import messages, plots
from bai_min.output.messages import Progress

# The clock is replaced, so that each update comes a second after the last.
SET_UP = """
from types import SimpleNamespace
from bai_min.output import messages

clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
messages.time = clock

def work(name, steps=4, stop_at=None):
    progress = messages.Progress(name, steps)
    for done in range(1, steps + 1):
        if done == stop_at:
            raise KeyboardInterrupt
        clock.now += 1
        progress.update(done)
    messages.note(f"{name} is done")
"""
CELLS = {
    "two stages": "work('fine'); work('<b>$coarse$')",
    "interrupted": "work('stopped', stop_at=3)",
    "quiet": "with messages.quiet(): work('hidden')",
    "one step": "work('short', steps=1)",
}


@pytest.fixture(scope="module")
def kernel():
    """Of each cell, its stored outputs and the (id, text) of every display that the kernel sent."""
    sent = []

    class Client(NotebookClient):
        def process_message(self, message, cell, index):
            if message["msg_type"].endswith("display_data"):
                content = message["content"]
                sent.append((index, content["transient"]["display_id"], content["data"]))
            return super().process_message(message, cell, index)

    notebook = new_notebook(cells=[new_code_cell(code) for code in (SET_UP, *CELLS.values())])
    Client(notebook, allow_errors=True, coalesce_streams=True).execute()
    nbformat.validate(notebook)
    return {
        name: (
            notebook.cells[index].outputs,
            [display[1:] for display in sent if display[0] == index],
        )
        for index, name in enumerate(CELLS, start=1)
    }


def test_in_a_notebook_all_stages_share_one_bar_of_plain_text(kernel):
    _, displays = kernel["two stages"]
    assert len({display_id for display_id, _ in displays}) == 1
    assert all(list(data) == ["text/plain"] for _, data in displays)
    texts = [data["text/plain"] for _, data in displays]
    assert texts[1] == "█" * 15 + "░" * 15 + " fine: 2 of 4, 2 s left"
    assert texts[3] == "" and texts[6].endswith("<b>$coarse$: 3 of 4, 1 s left")


@pytest.mark.parametrize(
    "cell, printed", [("two stages", "fine is done\n<b>$coarse$ is done\n"), ("interrupted", "")]
)
def test_a_stored_notebook_keeps_the_notes_and_nothing_of_the_bar(kernel, cell, printed):
    outputs, _ = kernel[cell]
    assert [output.data for output in outputs if "data" in output] == [{"text/plain": ""}]
    assert "".join(output.get("text", "") for output in outputs) == printed


def test_each_cell_has_its_own_bar_and_quick_or_quiet_work_has_none(kernel):
    first, second = (kernel[cell][1][0][0] for cell in ("two stages", "interrupted"))
    assert first != second
    assert kernel["quiet"] == ([], []) and kernel["one step"][1] == []


def test_a_log_gets_a_line_every_half_minute_and_counts_from_where_it_resumed(monkeypatch, capsys):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(messages, "time", clock)
    progress = Progress("fine", 1009, done=1000)
    for done in range(1001, 1010):
        clock.now += 10
        progress.update(done)
    lines = ["fine: 1,003 of 1,009, 60 s left", "fine: 1,006 of 1,009, 30 s left"]
    assert capsys.readouterr().err.splitlines() == lines


def test_a_terminal_gets_a_bar_that_is_wiped_at_the_end(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    progress = Progress("fine", 4)
    progress.bar.delay = progress.bar.mininterval = 0
    progress.update(2)
    progress.update(4)
    written = capsys.readouterr().err
    assert "2/4" in written and "\n" not in written
    assert written.endswith("\r") and written.split("\r")[-2].isspace()


def test_compared_models_keep_their_names_and_never_share_a_colour():
    names = ["_mine", r"runs/$\oops$", "a", "b", "adjust"]
    figure = plots.comparison({name: {"dev": dict(accuracy=0.7, majority=0.5)} for name in names})
    bars = figure.axes[0].patches
    assert len({bar.get_facecolor() for bar in bars}) == len(names)
    assert bars[-1].get_facecolor()[:3] == to_rgb(plots.colour("adjust"))
    assert len(figure.legends[0].texts) == len(names) + 1  # and the majority class
    assert figure._repr_png_().startswith(b"\x89PNG")  # read as mathematics, a name would raise


def test_a_long_name_in_the_legend_does_not_squeeze_the_bars():
    def inches_of_bars(name):
        figure = plots.comparison({name: {"dev": dict(accuracy=0.7, majority=0.5)}})
        figure.draw_without_rendering()
        return figure.axes[0].get_position().width * figure.get_figwidth()

    long_name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    assert inches_of_bars(long_name) > 0.9 * inches_of_bars("naive")
