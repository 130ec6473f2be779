"""The settings of `experiments natural`: shortcuts that nobody planted, and two that we did."""

import os
from pathlib import Path
from typing import Any

from ..output.messages import note
from ..run.options import REPAIR_STEPS

Rows = dict[str, dict[str, Any]]  # each row's name, and the options that set it apart

_REPAIR = dict(task="mnli", repair="cross-encoder/nli-MiniLM2-L6-H768", max_eval=2000)
_SMALL = dict(preset="small", max_train=24_000, max_eval=4000)
_RIVALS: Rows = {m: {"method": m} for m in ("bai", "jtt")}
_RIVALS["poe, known"] = {"method": "poe", "bias": "known"}
_WORDS = [f"word-b:{word}" for word in ("violin", "tiger", "marble", "cactus")]


def _adjust(*names: str) -> dict[str, Any]:
    return {"method": "adjust", "shortcut": names}


def scenarios(data_dir: str | None) -> dict[str, tuple[dict[str, Any], Rows]]:
    """{title: (the options that its rows share, its rows beside naive training)}"""
    auto = {"adjust, auto": _adjust("auto")}
    by_group = {"adjust, group": _adjust("group")}
    found: dict[str, tuple[dict[str, Any], Rows]] = {
        "hans": (_REPAIR, {"adjust, overlap": _adjust("overlap")} | auto),
        # BAI and JTT pass over all their training rows, so they get only those that they train on.
        "hans rivals": (_REPAIR | {"max_train": 32 * REPAIR_STEPS}, _RIVALS),
        "fever": (_SMALL | {"task": "fever"}, auto | _RIVALS),
        "paws": (_SMALL | {"task": "qqp"}, {"adjust, overlap": _adjust("overlap")}),
        "negation": (_SMALL | {"task": "mnli", "group": "negation", "max_eval": None}, by_group),
        "two words": (
            _SMALL | {"task": "qqp", "plant": (0.9, 0.8), "max_train": 20_000},
            {
                "adjust, words": _adjust(*_WORDS),
                "ceiling": {"method": "naive", "plant": (0.5, 0.5)},
            },
        ),
        "toy": (
            {"toy_rates": (0.95, 0.9)},
            {
                "adjust, both": _adjust("overlap", "word-b:so", "word-b:maybe"),
                "ceiling": {"method": "naive", "toy_rates": (0.5, 0.5)},
            },
        ),
    }
    folder = Path(data_dir or os.environ.get("BAI_DATA", "."), "toxicity").expanduser()
    files = [next(folder.glob(f"{name}.*"), None) for name in ("train", "dev", "hatecheck")]
    if all(files):
        paths = dict(zip(("train", "dev", "ood"), map(str, files), strict=True))
        found["toxicity"] = (paths | {"preset": "small", "group": "identity"}, by_group)
    else:
        note(
            f"{folder} lacks train, dev or hatecheck, so toxicity is left out: see docs/adjust.md."
        )
    return found
