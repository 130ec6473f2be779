"""Find a task's files in the data folder, and download those that are missing."""

import os
import socket
import sys
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

import pandas as pd
from filelock import FileLock
from torch.hub import download_url_to_file

from ..data import InputError
from ..output.messages import flag, note
from . import read_pairs
from .tasks import UNOFFICIAL_PAWS, Task

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt")
_HUB = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/") + "/"


@dataclass(frozen=True)
class Remote:
    url: str
    sha256: str | None = (
        None  # without one, it must have its stated length and read as the task's data
    )
    member: str | None = None  # the file wanted from a zip archive


def _zip(url: str, sha256: str, **members: str) -> dict[str, Remote]:
    return {split: Remote(url, sha256, member) for split, member in members.items()}


def _one(split: str, url: str, sha256: str) -> dict[str, Remote]:
    return {split: Remote(url, sha256)}


_GITHUB = "https://raw.githubusercontent.com"
_GOLD = (
    f"{_HUB}datasets/copenlu/fever_gold_evidence/resolve/a6b8d891d393e97a4efac791afffb2d7de5e57c6"
)
_SYMMETRIC = f"{_GITHUB}/TalSchuster/FeverSymmetric/fa25d17e73ea0694edc78133ec654b9f32f6db73"

# Sources in the order they are tried. Each gives all of its missing splits or none, so that
# training and development files come from the same place.
SOURCES: dict[str, list[dict[str, Remote]]] = {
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
            "train": Remote("https://www.dropbox.com/s/v1a0depfg7jp90f/fever.train.jsonl?dl=1"),
            "dev": Remote("https://www.dropbox.com/s/bdwf46sa2gcuf6j/fever.dev.jsonl?dl=1"),
        },
        {
            "train": Remote(f"{_GOLD}/train.jsonl"),
            "dev": Remote(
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
        note(f"Some of {task.name}'s files are not in {folder}, so they will be downloaded there")
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            if _missing(folder, required):  # another process may have got them meanwhile
                _download_missing(task, folder, wanted, required)
    for split in _missing(folder, wanted):
        note(f"Skipping the optional split {split}, which is not in {folder}")
    return {split: path for split in wanted for path in _files_of(folder, split)}


def _cache() -> Path:
    usual = {"win32": os.environ.get("LOCALAPPDATA"), "darwin": "~/Library/Caches"}
    return Path(
        os.environ.get("XDG_CACHE_HOME") or usual.get(sys.platform) or "~/.cache", "bai_min"
    )


def _files_of(folder: Path, split: str) -> list[Path]:
    names = {split + suffix + zipped for suffix in _SUFFIXES for zipped in ("", ".gz")}
    found = [path for path in sorted(folder.glob("*")) if path.name.lower() in names]
    if len(found) > 1:
        raise InputError(f"{found[0]} and {found[1]} could both be {split}. Move one away.")
    return found


def _missing(folder: Path, splits: list[str]) -> list[str]:
    return [split for split in splits if not _files_of(folder, split)]


def _download_missing(task: Task, folder: Path, wanted: list[str], required: list[str]) -> None:
    failures = []
    for source in SOURCES[task.name]:
        splits = [split for split in _missing(folder, wanted) if split in source]
        with TemporaryDirectory(prefix=".partial-", dir=folder) as work:
            try:
                paths = [_download(task, split, source[split], Path(work)) for split in splits]
            except InputError as error:
                note(f"Could not use {error}")
                failures.append(f"  {error}\n")
                continue
            for path in paths:
                path.replace(folder / path.name)

    missing = _missing(folder, required)
    if missing:
        places = ", ".join(f"{folder / split}.jsonl" for split in missing)
        raise InputError(
            f"could not download {task.name} ({', '.join(missing)}):\n{''.join(failures)}"
            "Check the connection and run the same command again, or put the unpacked files at "
            f"{places} by hand (or .tsv, .csv, .json, .txt), or give {flag('data_dir')} a folder "
            "that has them."
        )


def _download(task: Task, split: str, remote: Remote, work: Path) -> Path:
    """Download one split into `work`, and return a file that reads as the task's data."""
    suffix = Path(remote.url.split("?")[0]).suffix
    path = work / (split + suffix)
    archive = work / "archive"  # which holds several splits
    try:
        if not archive.exists():
            _fetch(remote, archive if remote.member else path)
        if remote.member:
            with zipfile.ZipFile(archive) as members:
                path.write_bytes(members.read(remote.member))
        pairs = read_pairs(path, task)
    except (OSError, HTTPException, ValueError, RuntimeError) as error:  # the last is a checksum's
        raise InputError(f"{remote.url}: {str(error).replace(str(path), 'the answer')}") from None
    if suffix in _SUFFIXES:
        return path

    # Keep only the columns in use: MNLI's parse trees are four fifths of it.
    columns = {task.texts[0]: pairs.text_a, task.texts[1]: pairs.text_b, "label": pairs.labels}
    path = path.with_suffix(".jsonl")
    pd.DataFrame(columns | pairs.extra).to_json(path, orient="records", lines=True)
    return path


def _fetch(remote: Remote, path: Path) -> None:
    note(f"Downloading {remote.url}")
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(30)  # torch would wait for ever on a silent server
    try:
        download_url_to_file(remote.url, str(path), remote.sha256)
        if not remote.sha256:  # torch does not notice a download that ends early
            with urlopen(remote.url) as answer:
                if path.stat().st_size < int(answer.headers.get("Content-Length", 0)):
                    raise OSError("the download was cut short")
    finally:
        socket.setdefaulttimeout(timeout)
