"""The lessons' figures: the code cells that have a tag `figure-NAME`."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_LESSONS = sorted(Path(__file__).resolve().parents[2].glob("notebooks/[0-9]*.ipynb"))


class _Figure(NamedTuple):
    lesson: Path
    alt: str  # describes the cell's picture
    outputs: dict[str, list[str]]  # "picture", "slider", "table" or "text" -> what is stored


def _outputs_by_kind(cell: dict) -> dict[str, list[str]]:
    kinds = {"image/png": "picture", "text/html": "slider", "text/markdown": "table"}
    found: dict[str, list[str]] = {}
    for output in cell.get("outputs", []):
        if output["output_type"] == "stream":
            found.setdefault("text", []).append("".join(output["text"]))
        for form, kind in kinds.items():
            if form in output.get("data", {}):
                found.setdefault(kind, []).append("".join(output["data"][form]))
                break
    return found


def _find_figures(lessons: Iterable[Path] = _LESSONS) -> dict[str, _Figure]:
    figures: dict[str, _Figure] = {}
    for lesson in lessons:
        for cell in json.loads(lesson.read_text("utf-8"))["cells"]:
            metadata = cell["metadata"]
            alt = metadata.get("mystnb", {}).get("image", {}).get("alt", "")
            for tag in metadata.get("tags", []):
                if not tag.startswith("figure-"):
                    continue
                name = tag.removeprefix("figure-")
                if name in figures:
                    places = f"{figures[name].lesson.name} and {lesson.name}"
                    raise ValueError(f"Two cells have the tag {tag}, in {places}. Rename one.")
                figures[name] = _Figure(lesson, alt, _outputs_by_kind(cell))
    return figures
