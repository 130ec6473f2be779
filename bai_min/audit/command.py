"""The command line of `python -m bai_min.audit`."""

import json
import shlex
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from ..data import InputError, Pairs
from ..evaluate import answers
from ..output.atomic import write_text
from ..output.messages import Progress, note, quiet
from ..reader.options import FileOptions
from ..reader.tasks import match_label
from ..run.classifier import NO_DATA, Classifier, check_paired, options_for
from ..run.folder import FORMAT, claim
from ..run.options import Options, Parser, flag
from ..run.splits import class_names, load_splits, prepare, sample, task_classes
from .findings import find_shortcuts
from .probes import probe
from .report import as_html, as_text

_DATA = "task train dev plant toy_rates max_train max_eval max_length data_dir seed model_labels"
_MOST_DEV = 20_000


def main(argv: Sequence[str] | None = None) -> None:
    about = "Name the shortcuts in a data set, and test whether a model takes them."
    parser = Parser("python -m bai_min.audit", about, f"FILES {_DATA} device")
    add = parser.add_argument
    add("audited", nargs="?", metavar="MODEL_OR_RUN", help="a run folder, or a sequence classifier")
    add("--top", type=int, default=10, help="the most words to name (default: 10)")
    add(
        "--probe-rows",
        type=int,
        default=100,
        help="rows for each of a model's rates (default: 100)",
    )
    add("--out", dest="folder", metavar="DIR", help="a folder for audit.json and report.html")
    add("--json", action="store_true", help="print the findings as JSON")
    args = parser.parse_args(argv)
    if args.top < 0 or args.probe_rows < 1:
        parser.error("--top takes 0 or more, and --probe-rows 1 or more")
    given = {k: v for k, v in vars(args).items() if k in Options.__dataclass_fields__}
    o = options_for(args.audited, {"model_labels": ()} | given)
    if o.train == NO_DATA:
        raise InputError("Say what to audit, with --task or --train.")
    model = None
    if args.audited:
        length = given.get("max_length")
        model = Classifier(args.audited, task_classes(o), o.model_labels, o.device, length)
    train, dev, classes = _rows(o, model)
    folder = Path(args.folder) if args.folder else None
    with claim(folder, "audit.json", {}) if folder else nullcontext():
        found, short = find_shortcuts(train, dev, classes, args.top)
        shortcuts = [finding.figures for finding in found]
        for shortcut in shortcuts:
            shortcut["command"] = removal(shortcut["name"], o, args.audited)
        if model:

            def answer(pairs: Pairs) -> list[str]:
                with quiet():
                    return answers(model.logits(pairs), classes, ())

            progress = Progress("testing the model on shortcuts", len(found))
            for i, entry in enumerate(probe(answer, found, train, dev, classes, args.probe_rows)):
                shortcuts[i]["model"] = entry
                progress.update(i + 1)
        audit: dict[str, Any] = {"format": FORMAT, "data": o.task or o.train, "model": args.audited}
        audit["rows"] = {"train": len(train), "dev": len(dev)}
        audit |= {"shortcuts": shortcuts, "not_found": short}
        as_json = json.dumps(audit, indent=1)
        if folder:
            write_text(folder / "report.html", as_html(audit, [f.examples for f in found]))
            write_text(folder / "audit.json", as_json + "\n")
    print(as_json if args.json else as_text(audit))
    note(f"Wrote {folder / 'report.html'}." if folder else "--out DIR adds pictures and examples.")


def _rows(o: Options, model: Classifier | None) -> tuple[Pairs, Pairs, Sequence[str]]:
    """Train, dev and the classes, as a run with these options would have them."""
    splits = load_splits(replace(o, ood=()), ["train", "dev"], model.classes if model else ())
    splits.pop("ood", None)  # the toy's
    classes = class_names(o, splits["train"])
    if model:
        classes = tuple(match_label(name, classes) or name for name in model.classes)
    splits = prepare(splits, classes, o)
    train, dev = splits["train"], sample(splits["dev"], _MOST_DEV, o.seed)
    if len(set(train.labels)) < 2:
        raise InputError(f"{train.source}: every row has one label. Give rows of two or more.")
    if (train.text_b is None) != (dev.text_b is None):
        raise InputError("Only one of --train and --dev has pairs. Give both the same columns.")
    if model and model.metrics:
        check_paired(model.metrics, train)
    return train, dev, classes


def removal(name: str, o: Options, model: str | None) -> str:
    """The command that trains on the same data without this shortcut."""
    defaults = {spec.name: spec.default for spec in fields(o)}
    names = [*_DATA.split(), "ood", *FileOptions.__annotations__]
    flags = {k: getattr(o, k) for k in names if getattr(o, k) != defaults[k]}
    flags |= {"method": "adjust", "shortcut": name}
    flags |= {"repair": model} if model else {} if o.task == "toy" else {"preset": "small"}
    parts = ["python", "-m", "bai_min.train"]
    for key, value in flags.items():
        if isinstance(value, str) and value.startswith("-"):  # or it would be taken for a flag
            parts.append(f"{flag(key)}={value}")
        else:
            values = value if isinstance(value, tuple) else () if value is True else (value,)
            parts += [flag(key), *map(str, values)]
    return shlex.join(parts)
