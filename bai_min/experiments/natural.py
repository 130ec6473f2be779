"""The settings of `experiments natural`: shortcuts that nobody planted, and two that we did."""

import os
from pathlib import Path
from typing import Any

from ..output.messages import note
from ..run.options import REPAIR_STEPS

Rows = dict[str, dict[str, Any]]  # each row's name, and the options that set it apart

_NLI_REPAIR = dict(task="mnli", repair="cross-encoder/nli-MiniLM2-L6-H768", max_eval=2000)
_SMALL = dict(preset="small", max_train=24_000, max_eval=4000)
_SENTIMENT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

_RIVALS: Rows = {
    "bai": {"method": "bai"},
    "jtt": {"method": "jtt"},
    "poe, known": {"method": "poe", "bias": "known"},
}

_PLANTED_WORDS = [f"word-b:{word}" for word in ("violin", "tiger", "marble", "cactus")]
_COUNTRIES = (
    "Afghanistan,Argentina,Australia,Brazil,Canada,China,Egypt,France,Germany,India,Iran,Iraq,"
    "Italy,Japan,Kenya,Mexico,Nigeria,Pakistan,Russia,Somalia,Spain,Sweden,Syria,Vietnam"
)
# Plural nouns, so that any of them can stand in for another.
_IDENTITIES = (
    "women,men,muslims,jews,christians,hindus,blacks,whites,arabs,asians,mexicans,immigrants,"
    "refugees,gays,lesbians,black people,white people,gay people,trans people,disabled people"
)


def _adjust(*names: str) -> dict[str, Any]:
    return {"method": "adjust", "shortcut": names}


def scenarios(data_dir: str | None) -> dict[str, tuple[dict[str, Any], Rows]]:
    """{title: (the options that its rows share, its rows beside naive training)}"""
    auto = {"adjust, auto": _adjust("auto")}
    overlap = {"adjust, overlap": _adjust("overlap")}
    by_group = {"adjust, group": _adjust("group")}
    found: dict[str, tuple[dict[str, Any], Rows]] = {
        "hans": (_NLI_REPAIR, overlap | auto),
        # BAI and JTT pass over all their training rows, so they get only those that they train on.
        "hans rivals": (_NLI_REPAIR | {"max_train": 32 * REPAIR_STEPS}, _RIVALS),
        "hans order": (_NLI_REPAIR, {"adjust, overlap and order": _adjust("overlap", "order")}),
        "fever": (_SMALL | {"task": "fever"}, auto | _RIVALS),
        "paws": (_SMALL | {"task": "qqp"}, overlap),
        "paws order": ({"task": "qqp", "preset": "laptop"}, {"adjust, order": _adjust("order")}),
        "negation": (_SMALL | {"task": "mnli", "group": "negation", "max_eval": None}, by_group),
        "two words": (
            _SMALL | {"task": "qqp", "plant": (0.9, 0.8), "max_train": 20_000},
            {
                "adjust, words": _adjust(*_PLANTED_WORDS),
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

    reviews = _files(data_dir, "reviews", train="train", dev="dev")
    if reviews:
        countries = {"adjust, countries": _adjust(f"words:{_COUNTRIES}")}
        found["countries"] = (reviews | {"repair": _SENTIMENT_MODEL, "batch_size": 16}, countries)

    toxicity = _files(data_dir, "toxicity", train="train", dev="dev", ood="hatecheck")
    if toxicity:
        toxicity["group"] = "identity"
        identities = {"adjust, identities": _adjust(f"words:{_IDENTITIES}")}
        found["toxicity"] = (toxicity | {"preset": "small"}, by_group)
        found["identities"] = (toxicity | {"preset": "laptop"}, identities)
    return found


def _files(data_dir: str | None, name: str, **stems: str) -> dict[str, Any]:
    """{option: path} for files that are not downloaded for you, or nothing if any is missing."""
    folder = Path(data_dir or os.environ.get("BAI_DATA", "."), name).expanduser()
    paths = {}
    for option, stem in stems.items():
        path = next(folder.glob(f"{stem}.*"), None)
        if path is None:
            note(f"{folder} has no {stem}, so its settings are left out: see docs/adjust.md.")
            return {}
        paths[option] = str(path)
    return paths
