"""The run folder: whose it is, and reading its files back."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from glob import escape
from itertools import count
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ..data import InputError, by_first
from ..output.files import write_text
from ..output.messages import flag
from .options import MACHINE, Options, checked

FORMAT = 1


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:8]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


# Whose folder it is


def _name(options: Options, *facts: Any) -> str:
    data = options.task or Path(options.train or "").name.split(".")[0]
    return f"{data}-{options.method}-{options.preset}-seed{options.seed}-{digest(*facts)}"


def default_folders(options: Options, given: dict[str, Any]) -> list[Path]:
    """Each folder under runs/ in which this command began a run, and last a new one."""
    folders = []
    for path in sorted(Path("runs").glob(f"*-{options.preset}-seed{options.seed}-*/run.json")):
        is_stopped = not path.with_name("metrics.json").exists()
        if is_stopped and path.parent.name == _old_name(path, given):
            folders.append(path.parent)

    name = _name(options, {k: v for k, v in checked(given).items() if k not in MACHINE})
    folders += sorted(path.parent for path in Path("runs").glob(f"{escape(name)}*/run.json"))
    names = (Path("runs", name if n == 1 else f"{name}-{n}") for n in count(1))
    return [*folders, next(folder for folder in names if folder not in folders)]


def _old_name(marker: Path, given: dict[str, Any]) -> str | None:
    """If an earlier release wrote this run.json, the name that it gave to the command's folder."""
    stored = read_json(marker, "config")
    if "code" in stored:
        return None
    config = stored["config"]
    options = Options(**{"method": "bai"} | given)
    usual = Options(
        task=options.task, train=options.train, preset=options.preset, method="bai", device="cpu"
    )
    # It hashed the unusual ones among the options that were given, and those that follow them.
    names = {*given, *"model repair epochs steps lr penalty coarse_steps coarse_lr tries".split()}
    essentials = [(k, v) for k, v in options.essentials().items() if k in names and k in config]
    changed = {name: value for name, value in essentials if value != getattr(usual, name)}
    files = [options.train, options.dev, options.ood, options.partitions]
    edition = config.get("edition", 1)
    return _name(options, changed, *files, *([edition] if edition > 1 else []))


def why_another_run(folder: Path, options: Options, data: dict[str, Any], code: str) -> str | None:
    """Why the run in this folder is not the one with these options, inputs and code, if so."""
    if not (folder / "run.json").exists():
        return None
    stored = read_json(folder / "run.json", "config", "data")
    if (folder / "metrics.json").exists() and stored.get("code") != code:
        return (
            f"{folder} holds a finished run of other code, or of a function that may have changed. "
            f"Open it with open_run({str(folder)!r}) in Python, or give it to bai_min.evaluate"
        )
    before = Options.stored(stored["config"], device="cpu").essentials()
    for name, value in options.essentials().items():
        if before[name] != value:
            return (
                f"{folder} holds a run whose {name} is {before[name]}, not {value}. "
                "Repeat its options to resume it"
            )
    for name in stored["data"] | data:
        then, now = stored["data"].get(name), data.get(name, {})
        if then is None and name in ("--model", "--repair"):  # an older run stored fewer facts
            continue
        if then is None or any(now.get(fact) != then[fact] for fact in then):
            return f"{folder} holds a run on other inputs: {name} has changed. Undo that to resume"
    return None


@contextmanager
def claim(folder: Path, marker: str, content: dict[str, Any]) -> Iterator[None]:
    """Hold a folder that is new, empty, or marked as ours by a JSON file of this name."""
    lock = FileLock(folder / ".lock")
    try:
        by_first(lambda: _take_folder(folder, marker, content, lock))
        yield
    finally:
        lock.release()


def _take_folder(folder: Path, marker: str, content: dict[str, Any], lock: BaseFileLock) -> None:
    remedy = f"Choose another {flag('out', 'FOLDER')}"
    if (folder / marker).exists():
        read_json(folder / marker)  # refuses someone else's file of that name
    else:
        our_leftovers = (".lock", f".{marker}.")
        others = [path for path in folder.glob("*") if not path.name.startswith(our_leftovers)]
        if others or folder.is_file():
            raise InputError(f"{folder} holds something else. {remedy}.")
        folder.mkdir(parents=True, exist_ok=True)

    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another process is using {folder}. {remedy}, or wait.") from None
    if not (folder / marker).exists():
        write_json(folder / marker, content)

    for leftover in list(folder.rglob(".*.partial")):  # from a process that was killed
        if leftover.is_dir():
            shutil.rmtree(leftover)
        else:
            leftover.unlink(missing_ok=True)


# Its files


def read_json(path: Path, *keys: str) -> dict[str, Any]:
    """One of our JSON files, of a format that this version knows and with these keys."""
    damaged = InputError(f"{path} is damaged, or not ours. Restore it, or choose another folder.")
    try:
        content = json.loads(path.read_bytes())
        is_newer = content["format"] > FORMAT
    except (ValueError, KeyError, TypeError):
        raise damaged from None
    if is_newer:
        raise InputError(f"{path} is from a newer bai_min. Upgrade to open it.")
    stored_digest = content.pop("sha256", None)  # an older file has none
    if stored_digest is not None and stored_digest != _sha256(content):
        raise damaged
    if not all(isinstance(content.get(key), dict | list) for key in keys):
        raise damaged
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    content = {"format": FORMAT} | content
    content["sha256"] = _sha256(content)
    write_text(path, json.dumps(content, indent=1) + "\n")


def _sha256(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def read_metrics(folder: Path) -> dict[str, Any]:
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}. Check its name.")
    if not (folder / "metrics.json").is_file():
        raise InputError(f"{folder} holds no finished run. If one was stopped, repeat its command.")
    return read_json(folder / "metrics.json", "config", "data", "classes", "stages", "scores")


def verify(folder: Path, beginning: str) -> None:
    """Check the files of a finished run whose names begin so, if its metrics have their digests."""
    for name, expected in read_metrics(folder).get("files", {}).items():
        path = folder / name
        if name.startswith(beginning) and not (path.is_file() and file_digest(path) == expected):
            raise InputError(f"{path} is damaged or changed. Restore it from a copy.")


def read_tensors(path: Path) -> dict[str, Tensor]:
    verify(path.parent, path.name)
    try:
        return load_file(path)
    except (FileNotFoundError, SafetensorError):
        raise InputError(f"{path} is missing or damaged. Restore it from a copy.") from None


def read_partitions(folder: Path) -> dict[int, Tensor]:
    tensors = read_tensors(folder / "partitions.safetensors")
    return {int(n): membership for n, membership in tensors.items()}
