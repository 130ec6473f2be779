"""One address -> one whole file, with retries, resuming and a checksum."""

import errno
import hashlib
import os
import re
import socket
import ssl
import time
import urllib.request
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPException, HTTPResponse, InvalidURL
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from time import sleep
from urllib.error import HTTPError

from tqdm import tqdm

from ..data import InputError
from ..output.files import move
from ..output.messages import duration, note

_HUB = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/") + "/"
_TIMEOUT = 30  # seconds of silence from a server
_TRIES = 5  # of each address, with waits of 1, 2, 4 and 8 seconds between them
_MAX_WAIT = 300  # seconds that a server may ask for
_MAX_BYTES = 2_000_000_000  # four times the largest real file


def _fetch(url: str, sha256: str | None, path: Path) -> None:
    """Download to `path`, and try again after a fault that may pass."""
    if url.startswith(_HUB) and not _HUB.startswith(("https://", "http://")):
        raise InputError("HF_ENDPOINT must start with https:// or http://. Mend it, or unset it")
    note(f"Downloading {url}")
    part = path.with_suffix(".part")
    for attempt in range(1, _TRIES + 1):
        try:
            _complete(url, sha256, part)
            move(part, path)
            return
        except (OSError, HTTPException, ValueError) as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise  # the disk is full, so another source will not help
            reason = str(error)
            if url.startswith(_HUB) and getattr(error, "code", None) in (401, 403, 429):
                reason += " (a valid HF_TOKEN, or `hf auth login`, may help)"
            wait = max(2 ** (attempt - 1), _wait_asked_for(error))
            if wait > _MAX_WAIT:
                raise InputError(f"{reason}. It asks for a wait of {duration(wait)}") from None
            if attempt == _TRIES or not _may_pass(error, started=part.exists()):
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


def _wait_asked_for(error: Exception) -> float:
    """The seconds that a server asks us to wait, or 0."""
    if not isinstance(error, HTTPError):
        return 0
    waits = [_seconds(error.headers.get("Retry-After", ""))]
    # The Hub sends RateLimit: "api";r=0;t=55 with any answer: r requests are left for t seconds.
    for limit in ",".join(error.headers.get_all("RateLimit", [])).split(","):
        values = dict(re.findall(r";\s*([rt])\s*=\s*(\d+)", limit))
        if values.get("r", "0") == "0":
            waits.append(_seconds(values.get("t", "")))
    return max(waits)


def _seconds(text: str) -> float:
    """A wait that is given as a number or as a date. Anything else is 0."""
    date = parsedate_tz(text.strip())
    try:
        return mktime_tz(date) - time.time() if date else min(int(text), 10**9)
    except (ValueError, OverflowError):
        return 0


def _complete(url: str, sha256: str | None, part: Path) -> None:
    """Make `part` the whole file. What it holds is kept if the server's file is unchanged."""
    stamp = part.with_suffix(".version")  # says which version of the file `part` is a part of
    answer, start = _open_rest(url, part, stamp)
    with answer, part.open("ab" if start else "wb") as file:
        stamp.unlink(missing_ok=True)
        version = _version(answer)
        if version:
            stamp.write_bytes(version)
        size = start
        total = _whole_size(answer)
        with tqdm(initial=start, total=total, unit="B", unit_scale=True, mininterval=1) as bar:
            while size <= _MAX_BYTES:
                chunk = answer.read1(2**20)
                if not chunk:
                    break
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
    if sha256 and digest != sha256:
        part.unlink()
        problem = f"its SHA-256 checksum is {digest}, not {sha256}"
        if start:  # the bytes that were kept may be the damaged ones, so it is worth another try
            raise ConnectionError(problem)
        raise InputError(problem)


def _open_rest(url: str, part: Path, stamp: Path) -> tuple[HTTPResponse, int]:
    """The server's answer, and the byte that it starts at: the end of `part`, or else 0."""
    start = part.stat().st_size if part.exists() and stamp.exists() else 0
    answer = _open(url, start)
    if start == 0:
        return answer, 0
    is_the_rest = answer.headers.get("Content-Range", "").startswith(f"bytes {start}-")
    if is_the_rest and _version(answer) == stamp.read_bytes():
        return answer, start
    if answer.status == 200:  # it ignored the range, and is sending everything
        return answer, 0
    answer.close()
    return _open(url, 0), 0


def _whole_size(answer: HTTPResponse) -> int | None:
    size = re.search(r"/(\d+)$", answer.headers.get("Content-Range", ""))
    return int(size[1]) if size else answer.length


def _version(answer: HTTPResponse) -> bytes:
    """What changes when the server's file does. Without it, a download cannot be resumed."""
    mark = answer.headers["ETag"] or answer.headers["Last-Modified"]
    size = _whole_size(answer)
    return f"{mark} {size}".encode() if mark and size else b""


def _open(url: str, start: int) -> HTTPResponse:
    context = ssl.create_default_context()
    if find_spec("certifi"):  # python.org's Python for macOS has no certificates
        context.load_verify_locations(import_module("certifi").where())
    opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=context), _HubToken)
    headers = {"User-Agent": "bai_min"}
    if start:
        headers["Range"] = f"bytes={start}-"
    try:
        return opener.open(urllib.request.Request(url, headers=headers), timeout=_TIMEOUT)
    except HTTPError as error:
        error.close()
        if start and error.code == 416:  # the file is no longer than our part of it
            return _open(url, 0)
        raise


class _HubToken(urllib.request.BaseHandler):
    """Sees each request, redirected ones too, and gives the user's token to those for the Hub."""

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        if not request.full_url.startswith(_HUB):
            return request
        from huggingface_hub.utils import build_hf_headers  # it comes with transformers

        authorization = build_hf_headers().get("authorization")  # HF_TOKEN, or `hf auth login`
        if authorization:
            if not re.fullmatch("Bearer [!-~]+", authorization):  # http.client would print it
                raise InputError(
                    "HF_TOKEN, or the token of `hf auth login`, has characters that no token has. "
                    "Copy it again"
                )
            request.add_unredirected_header("Authorization", authorization)
        return request

    https_request = http_request
