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
from filelock import BaseFileLock, FileLock, Timeout
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ..data import InputError
from ..output.files import atomic_write, write_text
from ._editions import _edition_in, _in_folder_name
from .devices import by_first, rank
from .options import Options, flag

FORMAT = 1
_SIGNED = b"sha256 of all before it: "
_DIGEST_LENGTH = 64  # hexadecimal digits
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
        self.folder = folder
        self.rename = rename
        self.own = own
        self.used: set[Path] = set()

    def _path(self, name: str) -> Path:
        assert self.folder
        stage, dot, rest = name.partition(".")
        kind = "cache" if dot else "checkpoints"
        path = self.folder / kind / f"{self.rename(stage)}{dot}{rest}.pt"
        self.used.add(path)
        return path

    def drop_unused(self) -> None:
        """Delete what a run has not reached yet, as when an earlier stage must be repeated."""
        if self.folder and self.own and rank() == 0:
            for kind in ("cache", "checkpoints"):
                for path in set(self.folder.glob(f"{kind}/*.pt")) - self.used:
                    path.unlink()

    def load(self, name: str) -> Any:
        """The value, or None."""
        if not self.folder:
            return None
        return by_first(lambda: read_checkpoint(self._path(name)))

    def save(self, name: str, value: Any) -> None:
        if self.folder and rank() == 0:
            _write_checkpoint(self._path(name), value)

    def remember(self, name: str, compute: Callable[[], Any]) -> Any:
        """The stored value. If there is none, compute it and store it first."""
        value = self.load(name)
        if value is None:
            value = compute()
            self.save(name, value)
        return value

    def table(self, rows: int, width: int, blocks: Iterable[Tensor] | None = None) -> Tensor:
        """A tensor of these blocks of rows, or of zeros. It is on the disk if it is large."""
        if blocks is None:
            blocks = torch.zeros(width).expand(rows, width).split(1024)
        num_bytes = rows * width * 4  # float32
        if num_bytes <= _IN_MEMORY:
            return torch.cat(list(blocks))
        with tempfile.TemporaryFile(dir=self.folder if rank() == 0 else None) as file:
            # Writing through the memory map would be slower, and would crash on a full disk.
            for block in blocks:
                file.write(block.contiguous().numpy().data)
            file.flush()
            return torch.from_numpy(np.memmap(file, np.float32, "r+", shape=(rows, width)))


def _write_checkpoint(path: Path, value: Any) -> None:
    """A file that torch.load can open, and that ends with a digest of itself.

    torch.save writes a zip file, and a zip file may end with a comment. The digest goes there.
    """
    data = io.BytesIO()  # torch.save to a file would hide why a write failed
    torch.save(value, data)
    data.seek(-2, io.SEEK_END)  # the last two bytes give the length of the comment
    comment_length = len(_SIGNED) + _DIGEST_LENGTH
    data.write(comment_length.to_bytes(2, "little") + _SIGNED)
    with atomic_write(path) as file:
        file.write(data.getbuffer())
        file.write(hashlib.sha256(data.getbuffer()).hexdigest().encode())


def read_checkpoint(path: Path) -> Any:
    if not path.exists():
        return None
    try:
        data = path.read_bytes()
        if _is_whole(data):
            return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, ValueError):
        pass
    raise InputError(f"{path} is damaged. Restore it, or delete it to repeat that part of the run.")


def _is_whole(checkpoint: bytes) -> bool:
    content = memoryview(checkpoint)[:-_DIGEST_LENGTH]
    if content[-len(_SIGNED) :] == _SIGNED:
        return hashlib.sha256(content).hexdigest().encode() == checkpoint[-_DIGEST_LENGTH:]
    # An older file has only zip's own checksums, at which torch.load does not look.
    return zipfile.ZipFile(io.BytesIO(checkpoint)).testzip() is None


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
    config = config | {"edition": _edition_in(config)}
    return Options(**{f.name: config[f.name] for f in fields(Options) if f.name in config})


def resumed(given: dict[str, Any]) -> dict[str, Any]:
    """The options as given, in the edition of the run that is already in their folder, if any."""
    if not given.get("out") or not Path(given["out"], "run.json").is_file():
        return given
    config = read_json(Path(given["out"], "run.json"), "config")["config"]
    return {"edition": _edition_in(config)} | given


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:8]


def default_folder(options: Options) -> Path:
    """runs/ and a name that differs when the results would."""
    usual = Options(
        task=options.task, train=options.train, preset=options.preset, edition=options.edition
    )
    changed = {
        name: value for name, value in options.essentials().items() if value != getattr(usual, name)
    }
    files = [options.train, options.dev, options.ood, options.partitions]
    code = digest(changed, *files, *_in_folder_name(options))
    data = options.task or Path(options.train or "").name.split(".")[0]
    return Path("runs", f"{data}-{options.method}-{options.preset}-seed{options.seed}-{code}")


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
    if folder.is_file():
        raise InputError(f"{folder} is a file. Choose a folder for --out.")
    if (folder / marker).exists():
        read_json(folder / marker, *content)  # refuses someone else's file of that name
    else:
        our_leftovers = (".lock", f".{marker}.")
        if any(not path.name.startswith(our_leftovers) for path in folder.glob("*")):
            raise InputError(f"{folder} holds other files. Choose a new or empty --out.")
        folder.mkdir(parents=True, exist_ok=True)

    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another process is using {folder}. Wait for it, or choose another --out."
        ) from None
    if not (folder / marker).exists():
        write_json(folder / marker, content)

    for leftover in list(folder.rglob(".*.partial")):  # from a process that was killed
        if leftover.is_dir():
            shutil.rmtree(leftover)
        else:
            leftover.unlink(missing_ok=True)


@contextmanager
def open_store(folder: Path, options: Options, data: dict[str, Any]) -> Iterator[Store]:
    """Start a run in this folder, or resume the one that has these options and this data."""
    with claim(folder, "run.json", {"config": asdict(options), "data": data}):
        by_first(lambda: _check_same_run(folder, options, data))
        yield Store(folder, own=True)


def _check_same_run(folder: Path, options: Options, data: dict[str, Any]) -> None:
    stored = read_json(folder / "run.json", "config", "data")

    before = stored_options(stored["config"]).essentials()
    changed_options = [
        f"{flag(name)} {before[name]}, not {value}"
        for name, value in options.essentials().items()
        if before[name] != value
    ]
    if changed_options:
        raise InputError(
            f"{folder} holds a run with another configuration ({'; '.join(changed_options)}). "
            "Repeat its options to resume it, or choose another --out."
        )

    changed_data = []
    for name in stored["data"] | data:
        then = stored["data"].get(name)
        now = data.get(name)
        # An older run stored fewer facts about each split, so we compare only those.
        if then is None or now is None or any(now.get(fact) != then[fact] for fact in then):
            changed_data.append(name)
    if changed_data:
        raise InputError(
            f"{folder} holds a run on other data: {', '.join(changed_data)} changed. "
            "Restore the data to resume it, or choose another --out."
        )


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
    tensors = read_tensors(folder / "partitions.safetensors")
    return {int(n): membership for n, membership in tensors.items()}


def read_metrics(folder: Path) -> dict[str, Any]:
    if not (folder / "metrics.json").is_file():
        raise InputError(f"{folder} holds no finished run. If one was stopped, repeat its command.")
    return read_json(folder / "metrics.json", "config", "data", "classes", "stages", "scores")
