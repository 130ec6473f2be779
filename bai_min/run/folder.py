"""The run folder: whose it is, and the work in it that a resumed run need not repeat."""

import hashlib
import io
import json
import pickle
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ..data import InputError
from ..output.atomic import atomic_write, write_text
from .devices import by_first, rank
from .options import Options, flag

FORMAT = 1
_SIGNED = b"sha256 of all before it: "
_IN_MEMORY = 2**29  # bytes; larger tables live on the disk


class Store:
    """Named values in a folder. Without a folder nothing is kept, and everything is computed.

    A name is a stage's, with anything after a dot for what was computed from it. `rename` lets
    several runs share a folder, by telling apart the stages in which they differ. Only a run that
    has the folder as its `own` ever deletes from it.
    """

    def __init__(
        self, folder: Path | None = None, rename: Callable[[str], str] = str, own: bool = False
    ) -> None:
        self.folder, self.rename, self.own = folder, rename, own
        self.used: set[Path] = set()

    def _path(self, name: str) -> Path:
        assert self.folder
        stage, dot, rest = name.partition(".")
        kind = "cache" if dot else "checkpoints"
        self.used.add(path := self.folder / kind / f"{self.rename(stage)}{dot}{rest}.pt")
        return path

    def drop_unused(self) -> None:
        """Delete what a run has not reached yet, as when an earlier stage must be repeated."""
        if self.folder and self.own and rank() == 0:
            for kind in ("cache", "checkpoints"):
                for path in set(self.folder.glob(f"{kind}/*.pt")) - self.used:
                    path.unlink()

    def load(self, name: str) -> Any:
        """The value, or None."""
        return by_first(lambda: read_checkpoint(self._path(name))) if self.folder else None

    def save(self, name: str, value: Any) -> None:
        if self.folder and rank() == 0:
            data = io.BytesIO()  # torch.save to a file would hide why a write failed
            torch.save(value, data)
            data.seek(-2, io.SEEK_END)  # a zip file ends with the length of its comment
            data.write((len(_SIGNED) + 64).to_bytes(2, "little") + _SIGNED)
            with atomic_write(self._path(name)) as file:
                file.write(data.getbuffer())
                file.write(hashlib.sha256(data.getbuffer()).hexdigest().encode())

    def remember(self, name: str, compute: Callable[[], Any]) -> Any:
        if (value := self.load(name)) is None:
            self.save(name, value := compute())
        return value

    def table(self, rows: int, width: int, blocks: Iterable[Tensor] | None = None) -> Tensor:
        """A tensor of these blocks of rows, or of zeros. It is on the disk if it is large."""
        if blocks is None:
            blocks = torch.zeros(width).expand(rows, width).split(1024)
        if rows * width * 4 <= _IN_MEMORY:
            return torch.cat(list(blocks))
        with tempfile.TemporaryFile(dir=self.folder if rank() == 0 else None) as file:
            for block in blocks:  # through the map it would be slower, and a full disk a crash
                file.write(block.contiguous().numpy().data)
            file.flush()
            return torch.from_numpy(np.memmap(file, np.float32, "r+", shape=(rows, width)))


def read_checkpoint(path: Path) -> Any:
    if not path.exists():
        return None
    try:
        data = path.read_bytes()
        if data.endswith(_SIGNED, 0, -64):
            whole = hashlib.sha256(memoryview(data)[:-64]).hexdigest().encode() == data[-64:]
        else:  # an older file has only zip's checksums, at which torch.load does not look
            whole = zipfile.ZipFile(io.BytesIO(data)).testzip() is None
        if whole:
            return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, ValueError):
        pass
    raise InputError(f"{path} is damaged. Restore it, or delete it to repeat that part of the run.")


def read_json(path: Path, *keys: str) -> dict[str, Any]:
    """One of our JSON files, of a format that this version knows and with these keys."""
    try:
        content = json.loads(path.read_bytes())
        newer = content["format"] > FORMAT
        whole = all(isinstance(content.get(key), dict | list) for key in keys)
        whole &= content.pop("sha256", None) in (None, _sha256(content))
    except (ValueError, KeyError, TypeError):
        newer = whole = False
    if newer:
        raise InputError(f"{path} is from a newer bai_min. Upgrade to open it.")
    if not whole:
        raise InputError(f"{path} is damaged, or not ours. Restore it, or choose another folder.")
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    content = {"format": FORMAT} | content
    write_text(path, json.dumps(content | {"sha256": _sha256(content)}, indent=1) + "\n")


def _sha256(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def verify(folder: Path, beginning: str) -> None:
    """Check the files of a finished run whose names begin so, if its metrics have their digests."""
    for name, expected in read_metrics(folder).get("files", {}).items():
        if name.startswith(beginning) and file_digest(folder / name) != expected:
            raise InputError(f"{folder / name} is damaged or changed. Restore it from a copy.")


def stored_options(config: dict[str, Any]) -> Options:
    """The options of a stored run. Those added since it was made leave it as it was."""
    config = {"edition": 1} | config
    return Options(**{f.name: config[f.name] for f in fields(Options) if f.name in config})


def resumed(given: dict[str, Any]) -> dict[str, Any]:
    """The options as given, in the edition of the run that is already in their folder, if any."""
    if given.get("out") and (marker := Path(given["out"], "run.json")).is_file():
        return {"edition": read_json(marker, "config")["config"].get("edition", 1)} | given
    return given


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:8]


def default_folder(options: Options) -> Path:
    """runs/ and a name that differs when the results would."""
    o = options
    plain = Options(task=o.task, train=o.train, preset=o.preset, edition=o.edition)
    changed = {k: v for k, v in o.essentials().items() if v != getattr(plain, k)}
    data = o.task or Path(o.train or "").name.split(".")[0]
    code = digest(changed, o.train, o.dev, o.ood, o.partitions, *[o.edition] * (o.edition > 1))
    return Path("runs", f"{data}-{o.method}-{o.preset}-seed{o.seed}-{code}")


@contextmanager
def claim(folder: Path, marker: str, content: dict[str, Any]) -> Iterator[None]:
    """Hold a folder that is new, empty, or marked as ours by a JSON file of this name."""
    lock = FileLock(folder / ".lock")

    def take() -> None:
        if folder.is_file():
            raise InputError(f"{folder} is a file. Choose a folder for --out.")
        ours = (".lock", f".{marker}.")
        if not (folder / marker).exists():
            if any(not path.name.startswith(ours) for path in folder.glob("*")):
                raise InputError(f"{folder} holds other files. Choose a new or empty --out.")
            folder.mkdir(parents=True, exist_ok=True)
        else:
            read_json(folder / marker, *content)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"Another process is using {folder}. Wait for it, or choose another --out."
            ) from None
        if not (folder / marker).exists():
            write_json(folder / marker, content)
        for leftover in list(folder.rglob(".*.partial")):  # from a process that was killed
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink(missing_ok=True)

    try:
        by_first(take)
        yield
    finally:
        lock.release()


@contextmanager
def open_store(folder: Path, options: Options, data: dict[str, Any]) -> Iterator[Store]:
    """Start a run in this folder, or resume the one that has these options and this data."""

    def compare() -> None:
        stored = read_json(folder / "run.json", "config", "data")
        before, now = stored_options(stored["config"]).essentials(), options.essentials()
        if changes := [f"{flag(k)} {before[k]}, not {v}" for k, v in now.items() if before[k] != v]:
            raise InputError(
                f"{folder} holds a run with another configuration ({'; '.join(changes)}). "
                "Repeat its options to resume it, or choose another --out."
            )
        then = stored["data"]  # an older run knows less of its data
        same = [k for k in then if k in data and then[k].items() <= data[k].items()]
        if changed := [k for k in then | data if k not in same]:
            raise InputError(
                f"{folder} holds a run on other data: {', '.join(changed)} changed. "
                "Restore the data to resume it, or choose another --out."
            )

    with claim(folder, "run.json", {"config": asdict(options), "data": data}):
        by_first(compare)
        yield Store(folder, own=True)


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        tensors = load_file(path)
    except FileNotFoundError:
        raise InputError(f"{path} is missing. Name the folder of a finished run.") from None
    except SafetensorError:
        raise InputError(f"{path} is damaged. Restore it from a copy.") from None
    verify(path.parent, path.name)
    return tensors


def read_partitions(folder: Path) -> dict[int, Tensor]:
    return {int(n): m for n, m in read_tensors(folder / "partitions.safetensors").items()}


def read_metrics(folder: Path) -> dict[str, Any]:
    if not (folder / "metrics.json").is_file():
        raise InputError(f"{folder} holds no finished run. If one was stopped, repeat its command.")
    return read_json(folder / "metrics.json", "config", "data", "classes", "stages", "scores")
