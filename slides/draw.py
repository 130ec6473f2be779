"""Draw the slides' figures again, and save them in slides/drawn/.

    python slides/draw.py        all of them
    python slides/draw.py 2 3    those that come from lessons 2 and 3

This runs each lesson's code, so it needs that lesson's time and downloads. The functions in
figures.py then draw from the lesson's variables.
"""

import argparse
import contextlib
import io
import os
import runpy
import tempfile
from pathlib import Path
from types import SimpleNamespace

import figures  # noqa: F401  (it fills FIGURES)
import torch
from _canvas import FIGURES

_HERE = Path(__file__).resolve().parent
_NOTEBOOKS = _HERE.parent / "notebooks"


def _run_lesson(number: int) -> SimpleNamespace:
    """The lesson's variables. It runs in an empty folder, so no earlier run is reused."""
    (lesson,) = _NOTEBOOKS.glob(f"{number:02}_*.ipynb")
    _, cell = runpy.run_path(str(_NOTEBOOKS / "refresh.py"))["opening"](lesson)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("lesson.py").write_text(cell.source.removeprefix("%%capture\n"), "utf-8")
        # A lesson may turn gradients off. Leaving this block turns them on for the next.
        with contextlib.redirect_stdout(io.StringIO()), torch.enable_grad():
            return SimpleNamespace(**runpy.run_path("lesson.py"))


def _save_figures(number: int, lesson: SimpleNamespace) -> None:
    for name, make in FIGURES[number].items():
        path = _HERE / "drawn" / f"{name}.html"
        source = f'<p class="source">From lesson {number}</p>'
        path.write_text(f"{make(lesson)}\n{source}\n", "utf-8")
        print(f"Wrote {path}")


def _main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("lessons", nargs="*", type=int, help="their numbers (default: all)")
    numbers = parser.parse_args().lessons or sorted(FIGURES)
    if not set(numbers) <= set(FIGURES):
        parser.error(f"figures.py draws only from the lessons {sorted(FIGURES)}")
    if os.environ.get("BAI_DATA"):
        os.environ["BAI_DATA"] = str(Path(os.environ["BAI_DATA"]).expanduser().resolve())
    for number in numbers:
        print(f"Running lesson {number}", flush=True)
        _save_figures(number, _run_lesson(number))


if __name__ == "__main__":
    _main()
