"""What each experiment compares.

A "row" here is a row of a table of results: a name, and the options that set it apart. A "setting"
is the data that all of a table's rows share.
"""

import os
from pathlib import Path
from typing import Any

from ..methods import WITH_BIAS
from ..output.messages import note
from ..run import Run
from ..run.options import Options
from ..run.presets import LAPTOP_MODEL, REPAIR_STEPS, released

Rows = dict[str, dict[str, Any]]

EXPERIMENTS = {
    "paper": "the main result, with the checkpoint chosen on the test set and without",
    "table1": "BAI against every other method",
    "table2": "BAI with one of its parts taken away",
    "table3": "ways to split the training rows into environments",
    "table4": "orders of the rounds, such as 5 environments and then 2",
    "table5": "a second model, on the environments that the first one found",
    "figure1": "the labels, against the share of words that two texts have in common",
    "figure4": "one round, with 1 to 10 environments",
    "figure5": "which rows each environment holds",
    "depth": "BAI with reference models of growing depth",
    "readings": "the paper's settings against those of its authors' code",
    "shortcuts": "every method, on shortcuts that we planted",
    "natural": "--method adjust, on shortcuts in real data",
}
NAIVE: Rows = {"naive": {"method": "naive"}}
AUTHORS = "the authors' bai, chosen on the test"
_CHOSEN_CONTROL = "plain training, chosen on the test"


def rows_of(name: str, run: Run) -> Rows:
    """What an experiment compares on this run's data. A row's method is bai unless it says so."""
    options = run.options
    one_round = {"envs": options.envs[:1]}
    match name:
        case "paper":
            return _protocol(options)
        case "table1":
            biases = ["known", "unknown"] if run.splits["train"].text_b else ["unknown"]
            return _every_method(*biases)
        case "table2":
            return {
                "random environments": {"stratifier": "random"},
                "no regulariser": {"penalty": 0},
                "one intervention": one_round,
                "naive, several heads": {"method": "naive-heads"},
                "bai": {},
            }
        case "table3":
            train = run.splits["train"]
            possible = {"domain": "genre" in train.extra, "confidence": True}
            possible |= {"overlap": train.text_b is not None, "auto": True}
            return {kind: {"stratifier": kind} | one_round for kind in possible if possible[kind]}
        case "table4":
            orders = [(2, 5), (5, 3), (5, 3, 2), (5, 2)]
            return {" then ".join(map(str, envs)): {"envs": envs} for envs in orders}
        case "table5":
            return {"bai": {}}
        case "figure4":
            return {str(n): {"envs": n} for n in range(1, 11)}
        case "depth":
            shallow = {"reference": "shallow"}
            rows: Rows = {
                f"layer {k}": shallow | {"reference_layer": k} for k in range(1, run.files.layers)
            }
            return rows | {"the whole model": {"reference": "naive"}} | _as_many_steps(options)
        case "readings":
            readings = NAIVE | {
                "paper": {},
                "released": released(options.task, options.model, vars(options)),
            }
            selects = ["last", "dev", "ood"] if run.ood else ["last", "dev"]
            return {
                f"{row}, select {select}": own | {"select": select}
                for select in selects
                for row, own in readings.items()
            }

    # Every method, and the ceiling: the same rows, with shortcuts that are right only by chance.
    rows = _every_method("unknown")
    rows["bai-plus, dynamic"] = {"method": "bai-plus", "dynamic": True}
    if options.plant:
        by_chance = [1 / len(run.classes)] * len(options.plant)
        rows["ceiling"] = {"method": "naive", "plant": by_chance}
    elif options.task == "toy":
        rows["ceiling"] = {"method": "naive", "toy_rates": [0.5] * len(options.toy_rates)}
    return rows


def _every_method(*biases: str) -> Rows:
    rows = {f"{name}, {b}": {"method": name, "bias": b} for b in biases for name in WITH_BIAS}
    others = ["forgettable", "self-debias", "eiil", "jtt", "group-dro", "bai", "bai-plus"]
    return rows | {name: {"method": name} for name in others}


def _protocol(options: Options) -> Rows:
    """The paper's main result, by our protocol and by its authors'.

    They keep the checkpoint that scores best on the challenge set, which is also their test. That
    raises the score of any method, so their row has a control with the same steps and choice.
    """
    authors: dict[str, Any] = released(options.task, options.model, vars(options)) | {
        "tries": 1,
        "select": "ood",
    }
    rows: Rows = {"bai": {}}
    if options.reference == "shallow":  # that is our variant
        rows["bai, the paper's reference"] = {"reference": "naive"}
    control = authors | _plain(len(authors["envs"]))
    return rows | _as_many_steps(options) | {AUTHORS: authors, _CHOSEN_CONTROL: control}


def _as_many_steps(options: Options) -> Rows:
    """A repair's naive model is not trained at all, so it needs this control too."""
    return {"plain training, as many steps": _plain(1)} if options.repair else {}


def _plain(rounds: int) -> dict[str, Any]:
    """BAI with one environment and no penalty is plain training, for as many steps."""
    no_search = {"reference": "naive", "stratify_steps": 0, "tries": 1}
    return no_search | {"envs": (1,) * rounds, "penalty": 0, "head_init": "mean"}


# The settings of the two experiments that have several

PLANTED: Rows = {
    "toy, one shortcut": {"task": "toy"},
    "toy, two shortcuts": {"task": "toy", "toy_rates": (0.95, 0.9)},
    "qqp, one word": {"task": "qqp", "plant": (0.92,)},
    "mnli, one word": {"task": "mnli", "plant": (0.9,)},
    "qqp, two words": {"task": "qqp", "plant": (0.9, 0.8)},
    "qqp, nothing planted": {"task": "qqp"},
    "mnli, nothing planted": {"task": "mnli"},
}

_NLI_REPAIR = dict(task="mnli", repair=LAPTOP_MODEL, max_eval=2000, max_length=128)
_SMALL = dict(preset="small", max_train=24_000, max_eval=4000)
_SENTIMENT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_RIVALS: Rows = {"bai": {}, "jtt": {"method": "jtt"}}
_RIVALS["poe, known"] = {"method": "poe", "bias": "known"}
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


def _adjust(title: str, *names: str) -> Rows:
    return {f"adjust, {title}": {"method": "adjust", "shortcut": names or (title,)}}


def natural(data_dir: str | None) -> dict[str, tuple[dict[str, Any], Rows]]:
    """Shortcuts that nobody planted, and two that we did: {title: (its setting, its rows)}"""
    two_words = {"task": "qqp", "plant": (0.9, 0.8), "max_train": 20_000}
    found: dict[str, tuple[dict[str, Any], Rows]] = {
        "hans": (_NLI_REPAIR, _adjust("overlap") | _adjust("auto")),
        # BAI and JTT pass over all their training rows, so they get only those that they train on.
        "hans rivals": (_NLI_REPAIR | {"max_train": 32 * REPAIR_STEPS}, _RIVALS),
        "hans order": (_NLI_REPAIR, _adjust("overlap and order", "overlap", "order")),
        "fever": (_SMALL | {"task": "fever"}, _adjust("auto") | _RIVALS),
        "paws": (_SMALL | {"task": "qqp"}, _adjust("overlap")),
        "paws order": ({"task": "qqp", "preset": "laptop", "max_train": 8000}, _adjust("order")),
        "negation": (
            _SMALL | {"task": "mnli", "group": "negation", "max_eval": None},
            _adjust("group"),
        ),
        "two words": (
            _SMALL | two_words,
            _adjust("words", *_PLANTED_WORDS)
            | {"ceiling": {"method": "naive", "plant": (0.5, 0.5)}},
        ),
        "toy": (
            {"toy_rates": (0.95, 0.9)},
            _adjust("both", "overlap", "word-b:so", "word-b:maybe")
            | {"ceiling": {"method": "naive", "toy_rates": (0.5, 0.5)}},
        ),
    }
    reviews = _files(data_dir, "reviews", train="train", dev="dev")
    if reviews:
        reviews |= {"repair": _SENTIMENT_MODEL, "batch_size": 16}
        found["countries"] = (reviews, _adjust("countries", f"words:{_COUNTRIES}"))
    toxicity = _files(data_dir, "toxicity", train="train", dev="dev", ood="hatecheck")
    if toxicity:
        toxicity["group"] = "identity"
        identities = _adjust("identities", f"words:{_IDENTITIES}")
        found["toxicity"] = (toxicity | {"preset": "small"}, _adjust("group"))
        found["identities"] = (toxicity | {"preset": "laptop"}, identities)
    return found


def _files(data_dir: str | None, name: str, **stems: str) -> dict[str, Any]:
    """{option: path} for files that are not downloaded for you, or nothing if any is missing."""
    folder = Path(data_dir or os.environ.get("BAI_DATA", "."), name).expanduser()
    paths = {option: next(folder.glob(f"{stem}.*"), None) for option, stem in stems.items()}
    if None in paths.values():
        note(f"{folder} lacks some files, so its settings are left out: see docs/adjust.md.")
        return {}
    return {option: str(path) for option, path in paths.items()}
