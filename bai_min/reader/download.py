"""Find a task's files in the data folder, and download those that are missing."""

import errno
import hashlib
import json
import os
import re
import shutil
import socket
import ssl
import sys
import time
import urllib.request
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPException, HTTPResponse, InvalidURL
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from time import sleep
from urllib.error import HTTPError

from filelock import FileLock, Timeout
from tqdm import tqdm

from ..data import InputError
from ..output.atomic import atomic_write, move
from ..output.messages import duration, note
from .labelled import UNOFFICIAL_PAWS, read_pairs
from .tasks import Task

_TIMEOUT = 30  # seconds of silence from a server
_TRIES = 5  # of each address, with waits of 1, 2, 4 and 8 seconds between them
_MAX_WAIT = 300  # seconds that a server may ask for
_MAX_BYTES = 2_000_000_000  # four times the largest real file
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
_HUB = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/") + "/"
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
    if unknown := [split for split in only if split not in splits]:
        raise InputError(f"{task.name} has no split {unknown[0]!r}. Choose {', '.join(splits)}.")
    wanted = [split for split in splits if split in only or not only]
    required = set(wanted) & set(task.splits) or set(wanted)
    folder = Path(data_dir or os.environ.get("BAI_DATA") or _cache()).expanduser() / task.name
    if not required <= _present(folder, wanted).keys():
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            note(f"Waiting for another process that is downloading into {folder}")
            lock.acquire()
        try:
            _download_missing(task, folder, wanted, required)
        finally:
            lock.release()
    files = _present(folder, wanted)
    for split in wanted:
        if split not in files:
            note(f"Skipping the optional split {split}, which is not in {folder}")
    return files


def _cache() -> Path:
    usual = {"win32": os.environ.get("LOCALAPPDATA"), "darwin": "~/Library/Caches"}
    return Path(
        os.environ.get("XDG_CACHE_HOME") or usual.get(sys.platform) or "~/.cache", "bai_min"
    )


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


def _download_missing(task: Task, folder: Path, wanted: list[str], required: set[str]) -> None:
    if required <= _present(folder, wanted).keys():
        return  # the process that held the lock got them
    note(f"Some of {task.name}'s files are not in {folder}, so they will be downloaded there")
    failures: dict[str, list[str]] = {split: [] for split in wanted}
    for source in _SOURCES[task.name]:
        have = _present(folder, wanted)
        todo = {split: source[split] for split in wanted if split in source and split not in have}
        if not todo:
            continue
        # What has arrived stays here, for the next run, until some source has given these splits.
        work = folder / f".partial-{next(iter(source))}"
        try:
            work.mkdir(exist_ok=True)
            for path in [_prepare(task, split, remote, work) for split, remote in todo.items()]:
                move(path, folder / path.name)
            shutil.rmtree(work, ignore_errors=True)
        except InputError as error:
            note(f"Could not use {error}")
            for split in todo:
                failures[split].append(str(error))
            with suppress(OSError):
                work.rmdir()  # if nothing has
    have = _present(folder, wanted)
    if missing := [split for split in wanted if split in required and split not in have]:
        reasons = dict.fromkeys(reason for split in missing for reason in failures[split])
        raise InputError(
            f"could not download {task.name} ({', '.join(missing)}):\n"
            + "".join(f"  {reason}\n" for reason in reasons)
            + "Check the connection and run the same command again, or put the unpacked files at "
            + ", ".join(f"{folder / split}.jsonl" for split in missing)
            + " by hand (or .tsv, .csv, .json, .txt), or give --data-dir a folder that has them."
        )


def _prepare(task: Task, split: str, remote: _Remote, work: Path) -> Path:
    """Download one split into `work`. An archive's rows are kept without their parse trees."""
    suffix = ".jsonl" if remote.member else Path(remote.url.split("?")[0]).suffix
    fetched = work / hashlib.sha256(remote.url.encode()).hexdigest()
    path = work / (split + suffix.replace(".parquet", ".jsonl"))
    try:
        if suffix == ".parquet" and not find_spec("pyarrow"):
            raise InputError("Parquet needs pyarrow (pip install pyarrow)")
        if not fetched.exists():  # an archive holds several splits
            _fetch(remote, fetched)
        if remote.member:  # one member, under our name: the archive's paths are never used
            with (
                zipfile.ZipFile(fetched) as archive,
                archive.open(remote.member) as member,
                path.open("wb") as file,
            ):
                shutil.copyfileobj(member, file)
            pairs = read_pairs(path, task)
            names = ["text_a", "text_b", "label", *pairs.extra]
            rows = zip(pairs.rows(), *pairs.extra.values(), strict=True)
            _write_rows(path, (dict(zip(names, (*r, *more), strict=True)) for r, *more in rows))
        elif suffix == ".parquet":
            from pyarrow.parquet import read_table

            _write_rows(path, read_table(fetched).to_pylist())
        else:
            with fetched.open("rb") as whole, atomic_write(path) as copy:
                shutil.copyfileobj(whole, copy)
            if not remote.sha256:
                read_pairs(path, task)
    except (InputError, zipfile.BadZipFile, zlib.error, KeyError) as error:
        fetched.unlink(missing_ok=True)
        path.unlink(missing_ok=True)
        raise InputError(f"{remote.url}: {str(error).replace(str(path), 'the answer')}") from None
    return path


def _write_rows(path: Path, rows: Iterable[dict[str, object]]) -> None:
    with atomic_write(path) as file:
        file.writelines(json.dumps(row).encode() + b"\n" for row in rows)


def _fetch(remote: _Remote, path: Path) -> None:
    """Download to `path`, and try again after a fault that may pass."""
    if remote.url.startswith(_HUB) and not _HUB.startswith(("https://", "http://")):
        raise InputError("HF_ENDPOINT must start with https:// or http://. Mend it, or unset it")
    note(f"Downloading {remote.url}")
    part = path.with_suffix(".part")
    for tried in range(1, _TRIES + 1):
        try:
            _continue(remote, part)
            return move(part, path)
        except (OSError, HTTPException, ValueError) as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise  # another source will not help
            reason, wait = str(error), max(2 ** (tried - 1), _retry_after(error))
            if remote.url.startswith(_HUB) and getattr(error, "code", None) in (401, 403, 429):
                reason += " (a valid HF_TOKEN may help)"
            if wait > _MAX_WAIT:
                raise InputError(f"{reason}. It asks for a wait of {duration(wait)}") from None
            if tried == _TRIES or not _may_pass(error, started=part.exists()):
                raise InputError(reason) from None
            note(f"{reason}. Trying again in {duration(wait)}")
        sleep(wait)


def _may_pass(error: Exception, started: bool) -> bool:
    if isinstance(error, HTTPError):
        return error.code in (408, 429, 500, 502, 503, 504)
    cause = getattr(error, "reason", error)
    if isinstance(cause, socket.gaierror):  # offline from the start, or a link that has dropped
        return started
    return not isinstance(cause, ValueError | InvalidURL)  # our refusals, and a bad certificate


def _retry_after(error: Exception) -> float:
    """The seconds that a server asks for, as a number or as a date."""
    text = getattr(error, "headers", {}).get("Retry-After", "").strip()
    with suppress(ValueError, OverflowError):
        return (
            mktime_tz(date) - time.time() if (date := parsedate_tz(text)) else min(int(text), 10**9)
        )
    return 0


def _continue(remote: _Remote, part: Path) -> None:
    """Make `part` the whole file. Its bytes are kept only if the server's file is unchanged."""
    stamp = part.with_suffix(".version")
    start = part.stat().st_size if part.exists() and stamp.exists() else 0
    answer = _open(remote.url, start)
    if start and not (
        answer.headers.get("Content-Range", "").startswith(f"bytes {start}-")
        and _version(answer) == stamp.read_bytes()
    ):
        if answer.status != 200:  # with 200, it ignored the range and is sending everything
            answer.close()
            answer = _open(remote.url, 0)
        start = 0
    with answer, part.open("ab" if start else "wb") as file:
        stamp.unlink(missing_ok=True)
        if version := _version(answer):
            stamp.write_bytes(version)
        size, total = start, _whole_size(answer)
        with tqdm(initial=start, total=total, unit="B", unit_scale=True, mininterval=1) as bar:
            while size <= _MAX_BYTES and (chunk := answer.read1(1 << 20)):
                size += file.write(chunk)
                bar.update(len(chunk))
    if size > _MAX_BYTES:
        part.unlink()
        raise InputError(f"the answer is over {_MAX_BYTES:,} bytes")
    if total is not None and size != total:
        raise ConnectionError(f"the download stopped at {size:,} of {total:,} bytes")
    with part.open("rb") as whole:
        digest = hashlib.file_digest(whole, "sha256").hexdigest()
    stamp.unlink(missing_ok=True)
    if remote.sha256 and digest != remote.sha256:
        part.unlink()
        kind = ConnectionError if start else InputError  # the bytes that were kept may be damaged
        raise kind(f"its SHA-256 checksum is {digest}, not {remote.sha256}")


def _whole_size(answer: HTTPResponse) -> int | None:
    size = re.search(r"/(\d+)$", answer.headers.get("Content-Range", ""))
    return int(size[1]) if size else answer.length


def _version(answer: HTTPResponse) -> bytes:
    """What changes when the server's file does. Without it, a download cannot be resumed."""
    mark, size = answer.headers["ETag"] or answer.headers["Last-Modified"], _whole_size(answer)
    return f"{mark} {size}".encode() if mark and size else b""


def _open(url: str, start: int) -> HTTPResponse:
    context = ssl.create_default_context()
    if find_spec("certifi"):  # python.org's Python for macOS has no certificates
        context.load_verify_locations(import_module("certifi").where())
    opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=context), _HubToken)
    headers = {"User-Agent": "bai_min"} | ({"Range": f"bytes={start}-"} if start else {})
    try:
        return opener.open(urllib.request.Request(url, headers=headers), timeout=_TIMEOUT)
    except HTTPError as error:
        error.close()
        if start and error.code == 416:  # the file is no longer than our part of it
            return _open(url, 0)
        raise


class _HubToken(urllib.request.BaseHandler):
    """Sees each request, redirected ones too, and gives HF_TOKEN to those for the Hub."""

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        if request.full_url.startswith(_HUB) and (token := os.environ.get("HF_TOKEN", "").strip()):
            if not re.fullmatch("[!-~]+", token):  # http.client's own refusal would print it
                raise InputError("HF_TOKEN has characters that no token has. Copy it again")
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        return request

    https_request = http_request
