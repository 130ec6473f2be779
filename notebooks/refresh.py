"""Run the notebooks from a fresh kernel, and save them with clean outputs.

    python notebooks/refresh.py        all of them
    python notebooks/refresh.py 03     those whose names begin so

tests/test_notebooks.py holds every lesson here to these conventions:

- The first cell says "You will learn" and the "Time".
- The section "## The lesson's claims", which comes before "## Exercises", asserts those claims.
- Each "### Exercise N" is repeated and answered in answers/, under the lesson's name. The answers
  pass the `check` of every exercise that has a starter cell, whose comment says what form to give.
- The answers begin with a copy of the lesson's code, which is written here. So they run whatever
  a student has done to the lesson.
- A cell can be run again at any time, with the same result. So it seeds the random numbers that it
  draws, and it neither changes nor overwrites what another cell has made for later ones.
- A printed line fits a phone, which shows about 40 letters. Anything wider is a table or Markdown.
- A cell draws at most one plot. Its metadata describes the plot under mystnb.image.alt, and has a
  tag "figure-NAME", by which the slides find it.
- A long lesson sets its sizes in a cell with the tag "sizes", so that the tests can replace them.
  The tests then skip any cell with the tag "full-size", whose claims need the real sizes.
- A lesson on real data names each task in its code, in double quotes, and reads it from BAI_DATA.
- The saved outputs have none of the `faults` below.
"""

import argparse
import base64
import io
import os
import re
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbformat.v4 import new_code_cell, new_markdown_cell
from PIL import Image

FOLDER = Path(__file__).resolve().parent
NOTEBOOKS = sorted(FOLDER.glob("[0-9]*.ipynb"))
_WIDGET = "application/vnd.jupyter.widget-view+json"
_ONLY_FOR_DISPLAY = re.compile(r"\n\w+\Z|(?<=\));(?=  # .*\Z|\Z)")  # a cell's last name, or its ;
_PATH = re.compile(r"(?<![\w/.:<])/[\w.-]+/[\w.-]+|\b[A-Z]:\\\w")


def answers_of(lesson: Path) -> Path:
    """Its first two cells are the `opening`."""
    return lesson.parent / "answers" / lesson.name


def opening(lesson: Path) -> list[nbformat.NotebookNode]:
    """The answers' title, and a folded cell: the lesson's code up to its claims, and its checks."""
    parts = []
    is_past_the_claims = False
    for cell in nbformat.read(lesson, as_version=4).cells:
        is_past_the_claims |= "## The lesson's claims" in cell.source
        if cell.cell_type != "code" or cell.id == "colab":
            continue
        if not is_past_the_claims:
            parts.append(_ONLY_FOR_DISPLAY.sub("", cell.source))
        elif cell.source.startswith("def right_"):
            parts.append(cell.source.split("\n\n\n")[0])
    title = (
        f"# Answers to lesson {int(lesson.name[:2])}\n\n"
        f"Try [the exercises](../{lesson.name}) first. The folded cell holds the lesson's code as "
        "we wrote it, whatever you have changed in yours. Run it first. It shows nothing, and "
        "takes as long as the lesson."
    )
    code = "%%capture\n" + "\n\n\n".join(parts)
    folded = {"jupyter": {"source_hidden": True}, "tags": ["hide-input"]}
    return [new_markdown_cell(title, id="title"), new_code_cell(code, id="lesson", metadata=folded)]


def with_answers(path: Path, sizes: Mapping[str, object] | None = None) -> nbformat.NotebookNode:
    """The notebook, followed by its answers without their opening.

    `sizes` gives new values to variables of the cell with the tag "sizes".
    """
    notebook = nbformat.read(path, as_version=4)
    if answers_of(path).exists():
        notebook.cells += nbformat.read(answers_of(path), as_version=4).cells[2:]
    if sizes:
        _resize(notebook, sizes)
    return notebook


def execute(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """Give it new outputs. It runs in an empty folder, so no earlier run is reused."""
    env = dict(os.environ)
    private = {}  # a path of this machine -> what stands for it
    if env.get("BAI_DATA"):
        env["BAI_DATA"] = str(Path(env["BAI_DATA"]).expanduser().resolve())
        private[env["BAI_DATA"]] = "$BAI_DATA"
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(notebook, record_timing=False, coalesce_streams=True)
        client.execute(cwd=folder, env=env)
    private |= {folder: ".", str(FOLDER.parent): ".", str(Path.home()): "~"}

    notebook.metadata = {
        "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
        "language_info": {"name": "python"},
    }
    for cell in notebook.cells:
        _clean(cell, private)
    return notebook


def _has_tag(cell: nbformat.NotebookNode, tag: str) -> bool:
    return tag in cell.metadata.get("tags", [])


def _resize(notebook: nbformat.NotebookNode, sizes: Mapping[str, object]) -> None:
    """Assign each size again at the end of the cell that sets it. Drop the full-size claims."""
    for name, value in sizes.items():
        for cell in notebook.cells:
            if _has_tag(cell, "sizes") and re.search(rf"^{name} = ", cell.source, re.MULTILINE):
                cell.source += f"\n{name} = {value!r}"
                break
        else:
            raise ValueError(f'No cell with the tag "sizes" sets {name}.')
    notebook.cells = [cell for cell in notebook.cells if not _has_tag(cell, "full-size")]


def _clean(cell: nbformat.NotebookNode, private: Mapping[str, str]) -> None:
    """Remove an editor's metadata, progress bars and this machine's paths. Shrink the plots."""
    cell.metadata = {key: cell.metadata[key] for key in ("mystnb", "tags") if key in cell.metadata}
    if cell.cell_type != "code":
        return
    cell.outputs = _without_progress_bars(cell.outputs)
    for output in cell.outputs:
        if output.output_type == "stream":
            for place, name in private.items():
                output.text = output.text.replace(place + os.sep, f"{name}/")
        elif "image/png" in output.get("data", {}):
            output.data["image/png"] = _smaller(output.data["image/png"])
    cell.outputs = [output for output in cell.outputs if output.get("text") != ""]


def _without_progress_bars(outputs: list[nbformat.NotebookNode]) -> list[nbformat.NotebookNode]:
    """A slow cell's progress bar is a widget, which may cut its printed text in two."""
    kept: list[nbformat.NotebookNode] = []
    for output in outputs:
        if _WIDGET in output.get("data", {}):
            continue
        if output.output_type == "stream" and kept and kept[-1].get("name") == output.name:
            kept[-1].text += output.text
        else:
            kept.append(output)
    return kept


def _smaller(png: str) -> str:
    """A base64 PNG with a palette of 128 colours, in about a third of the bytes."""
    picture = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB")
    picture = picture.quantize(128, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    picture.save(file := io.BytesIO(), "png", optimize=True)
    return base64.b64encode(file.getvalue()).decode()


def faults(notebook: nbformat.NotebookNode) -> list[str]:
    """What should not be committed: errors, warnings, debris, paths, cells out of order, bulk."""
    found = []
    cells = [cell for cell in notebook.cells if cell.cell_type == "code" and cell.id != "colab"]
    for number, cell in enumerate(cells, start=cells[0].execution_count or 1):
        if cell.execution_count != number:
            found.append(f"cell {number} was not run, or not in order")
        for output in cell.outputs:
            data = output.get("data", {})
            prose = data.get("text/markdown", data.get("text/plain", ""))
            text = output.get("text", "" if prose.startswith("```python") else prose)
            checks = {
                "an error": output.output_type == "error",
                "a warning": output.get("name") == "stderr" or "arning:" in output.get("text", ""),
                "a progress bar": re.search(r"\r|\x1b|it/s", text) or _WIDGET in data,
                "a wrong answer": "Not yet right" in text,
                "a path of this machine": _PATH.search(text),
            }
            found += [f"cell {number} shows {fault}" for fault, seen in checks.items() if seen]
    if len(nbformat.writes(notebook).encode()) > 600_000:
        found.append("it is larger than 600 kB")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="notebooks, or their beginnings (default: all)")
    paths: list[Path] = []
    for name in parser.parse_args().names or [""]:
        matches = [path for path in NOTEBOOKS if path.name.startswith(Path(name).name)]
        if not matches:
            parser.error(f"no notebook in {FOLDER} begins with {name!r}")
        paths += matches
    problems = []
    for path in paths:
        print(f"Running {path.name}", flush=True)
        try:
            notebook = execute(with_answers(path))
        except CellExecutionError as error:
            problems.append(f"{path.name} failed, and is left as it was. {error}")
            continue
        problems += [f"{path.name}: {fault}" for fault in faults(notebook)]
        own, answers = len(nbformat.read(path, 4).cells), nbformat.read(answers_of(path), 4)
        answers.cells = opening(path) + notebook.cells[own:]
        notebook.cells = notebook.cells[:own]
        nbformat.write(notebook, path)
        nbformat.write(answers, answers_of(path))
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
