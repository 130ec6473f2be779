"""Find a task's files in the data folder, and download those that are missing."""

import hashlib
import json
import os
import shutil
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock, Timeout

from ..data import InputError, Pairs
from ..output.files import atomic_write, move
from ..output.messages import note
from ._http import _HUB, _fetch
from .labelled import UNOFFICIAL_PAWS, read_pairs
from .tasks import Task

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt")


@dataclass(frozen=True)
class _Remote:
    url: str
    sha256: str | None = None  # without one, the file must at least read as the task's data
    member: str | None = None  # the file wanted from a zip archive


def _zip(url: str, sha256: str, **members: str) -> dict[str, _Remote]:
    return {split: _Remote(url, sha256, member) for split, member in members.items()}


def _one(split: str, url: str, sha256: str) -> dict[str, _Remote]:
    return {split: _Remote(url, sha256)}


_GITHUB = "https://raw.githubusercontent.com"
_GOLD = (
    f"{_HUB}datasets/copenlu/fever_gold_evidence/resolve/a6b8d891d393e97a4efac791afffb2d7de5e57c6"
)
_SYMMETRIC = f"{_GITHUB}/TalSchuster/FeverSymmetric/fa25d17e73ea0694edc78133ec654b9f32f6db73"

# Sources in the order they are tried. Each gives all of its missing splits or none, so that
# training and development files come from the same place.
_SOURCES: dict[str, list[dict[str, _Remote]]] = {
    "mnli": [
        _zip(
            "https://cims.nyu.edu/~sbowman/multinli/multinli_1.0.zip",
            "049f507b9e36b1fcb756cfd5aeb3b7a0cfcb84bf023793652987f7e7e0957822",
            train="multinli_1.0/multinli_1.0_train.jsonl",
            dev="multinli_1.0/multinli_1.0_dev_matched.jsonl",
            dev_mismatched="multinli_1.0/multinli_1.0_dev_mismatched.jsonl",
        ),
        _zip(
            "https://dl.fbaipublicfiles.com/glue/data/MNLI.zip",
            "e7c1d896d26ed6caf700110645df426cc2d8ebf02a5ab743d5a5c68ac1c83633",
            train="MNLI/train.tsv",
            dev="MNLI/dev_matched.tsv",
            dev_mismatched="MNLI/dev_mismatched.tsv",
        ),
        _one(
            "hans",
            f"{_GITHUB}/tommccoy1/hans/7299f6f657089ce06a0f98e7e81f8d0f5b7741ce"
            "/heuristics_evaluation_set.txt",
            "c55b62feef9913070e88f38938dc2492018c945ac81f70139346472494124e79",
        ),
    ],
    "fever": [
        {
            "train": _Remote("https://www.dropbox.com/s/v1a0depfg7jp90f/fever.train.jsonl?dl=1"),
            "dev": _Remote("https://www.dropbox.com/s/bdwf46sa2gcuf6j/fever.dev.jsonl?dl=1"),
        },
        {
            "train": _Remote(f"{_GOLD}/train.jsonl"),
            "dev": _Remote(
                f"{_GOLD}/valid.jsonl",
                "5da0ccc0ccf77f974611de13f8aac6f78c6bba6293912835099eb6029baa85d9",
            ),
        },
        _one(
            "symmetric",
            f"{_SYMMETRIC}/symmetric_v0.2/fever_symmetric_test.jsonl",
            "b2ff560615bd3337c858bc5b09256d04f39aaa034aaae2351bb2d6345c110f83",
        ),
        _one(
            "symmetric_v1",
            f"{_SYMMETRIC}/symmetric_v0.1/fever_symmetric_generated.jsonl",
            "83a4aac042192ebc159b4478dc5316f9e25094e41ddc97c3b1cea825ad2943eb",
        ),
    ],
    "qqp": [
        _zip(
            "https://dl.fbaipublicfiles.com/glue/data/QQP-clean.zip",
            "40e7c862c04eb26ee04b67fd900e76c45c6ba8e6d8fab4f8f1f8072a1a3fbae0",
            train="QQP/train.tsv",
            dev="QQP/dev.tsv",
        ),
        _one(
            "paws",
            f"{_GITHUB}/uds-lsv/llmft/3acc3894fa4111d9155190a98a147e3e664ff3da"
            "/data/paws_qqp/dev_and_test.tsv",
            UNOFFICIAL_PAWS,
        ),
        _one(
            "paws_wiki",
            f"{_HUB}datasets/google-research-datasets/paws/resolve"
            "/161ece9501cf0a11f3e48bd356eaa82de46d6a09/labeled_final/test-00000-of-00001.parquet",
            "ae342ff12bb84b84b95f468abf5db6cb7c7bd578271299fe9c99be75b8132f4d",
        ),
    ],
}


def task_files(
    task: Task, data_dir: str | Path | None, only: Sequence[str] = ()
) -> dict[str, Path]:
    """Split -> file, for the whole task or for `only` some splits.

    Optional splits are downloaded along with a missing required one, or when asked for alone.
    """
    splits = [*task.splits, *task.optional]
    for split in only:
        if split not in splits:
            raise InputError(f"{task.name} has no split {split!r}. Choose {', '.join(splits)}.")
    wanted = [split for split in splits if split in only] if only else splits
    required = [split for split in wanted if split in task.splits] or wanted

    folder = Path(data_dir or os.environ.get("BAI_DATA") or _cache()).expanduser() / task.name
    if _missing(folder, required):
        folder.mkdir(parents=True, exist_ok=True)
        with _lock(folder):
            if _missing(folder, required):  # another process may have got them meanwhile
                _download_missing(task, folder, wanted, required)
    for split in _missing(folder, wanted):
        note(f"Skipping the optional split {split}, which is not in {folder}")
    return _present(folder, wanted)


def _cache() -> Path:
    usual = {"win32": os.environ.get("LOCALAPPDATA"), "darwin": "~/Library/Caches"}
    base = os.environ.get("XDG_CACHE_HOME") or usual.get(sys.platform) or "~/.cache"
    return Path(base, "bai_min")


def _present(folder: Path, splits: list[str]) -> dict[str, Path]:
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    files = {}
    for split in splits:
        names = {split + suffix + zipped for suffix in _SUFFIXES for zipped in ("", ".gz")}
        found = [path for path in paths if path.name.lower() in names]
        if len(found) > 1:
            raise InputError(f"{found[0]} and {found[1]} could both be {split}. Move one away.")
        if found:
            files[split] = found[0]
    return files


def _missing(folder: Path, splits: list[str]) -> list[str]:
    present = _present(folder, splits)
    return [split for split in splits if split not in present]


@contextmanager
def _lock(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        note(f"Waiting for another process that is downloading into {folder}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _download_missing(task: Task, folder: Path, wanted: list[str], required: list[str]) -> None:
    note(f"Some of {task.name}'s files are not in {folder}, so they will be downloaded there")
    failures = []  # (the splits that a source was to give, why it did not)
    for source in _SOURCES[task.name]:
        splits = [split for split in _missing(folder, wanted) if split in source]
        if not splits:
            continue
        try:
            _download(task, source, splits, folder)
        except InputError as error:
            note(f"Could not use {error}")
            failures.append((splits, str(error)))

    missing = _missing(folder, required)
    if missing:
        reasons = "".join(f"  {why}\n" for splits, why in failures if set(splits) & set(missing))
        places = ", ".join(f"{folder / split}.jsonl" for split in missing)
        raise InputError(
            f"could not download {task.name} ({', '.join(missing)}):\n{reasons}"
            "Check the connection and run the same command again, or put the unpacked files at "
            f"{places} by hand (or .tsv, .csv, .json, .txt), or give --data-dir a folder that has "
            "them."
        )


def _download(task: Task, source: dict[str, _Remote], splits: list[str], folder: Path) -> None:
    """Put all of these splits in the folder, or none."""
    # What has arrived stays here, for the next run, until some source has given these splits.
    work = folder / f".partial-{next(iter(source))}"
    work.mkdir(exist_ok=True)
    try:
        paths = [_prepare(task, split, source[split], work) for split in splits]
    except InputError:
        with suppress(OSError):
            work.rmdir()  # which succeeds only if nothing has arrived
        raise
    for path in paths:
        move(path, folder / path.name)
    shutil.rmtree(work, ignore_errors=True)


def _prepare(task: Task, split: str, remote: _Remote, work: Path) -> Path:
    """Download one split into `work`, and return the path of a file that is ready for use."""
    suffix = Path(remote.url.split("?")[0]).suffix
    is_parquet = suffix == ".parquet"
    if remote.member or is_parquet:
        suffix = ".jsonl"
    path = work / (split + suffix)
    fetched = work / hashlib.sha256(remote.url.encode()).hexdigest()
    try:
        if is_parquet and not find_spec("pyarrow"):
            raise InputError("Parquet needs pyarrow (pip install pyarrow)")
        if not fetched.exists():  # an archive holds several splits
            _fetch(remote.url, remote.sha256, fetched)
        if remote.member:
            _unpack(fetched, remote.member, path)
            _write_rows(path, _as_dicts(read_pairs(path, task)))  # without MNLI's parse trees
        elif is_parquet:
            from pyarrow.parquet import read_table

            _write_rows(path, read_table(fetched).to_pylist())
        else:
            with fetched.open("rb") as whole, atomic_write(path) as copy:
                shutil.copyfileobj(whole, copy)
            if not remote.sha256:
                read_pairs(path, task)  # refuses what is not the task's data
    except (InputError, zipfile.BadZipFile, zlib.error, KeyError) as error:
        fetched.unlink(missing_ok=True)
        path.unlink(missing_ok=True)
        problem = str(error).replace(str(path), "the answer")
        raise InputError(f"{remote.url}: {problem}") from None
    return path


def _unpack(archive: Path, member: str, path: Path) -> None:
    """One member, under our own name. An archive's paths could lead anywhere."""
    with zipfile.ZipFile(archive) as zipped, zipped.open(member) as packed, path.open("wb") as file:
        shutil.copyfileobj(packed, file)


def _as_dicts(pairs: Pairs) -> Iterator[dict[str, object]]:
    for i, (text_a, text_b, label) in enumerate(pairs.rows()):
        extra = {name: column[i] for name, column in pairs.extra.items()}
        yield {"text_a": text_a, "text_b": text_b, "label": label, **extra}


def _write_rows(path: Path, rows: Iterable[dict[str, object]]) -> None:
    with atomic_write(path) as file:
        file.writelines(json.dumps(row).encode() + b"\n" for row in rows)
