"""Downloads, from a server of our own on this machine."""

import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pandas as pd
import pytest

from bai_min.data import InputError
from bai_min.reader import read_pairs
from bai_min.reader.download import SOURCES, Remote, task_files
from bai_min.reader.tasks import TASKS

QQP = TASKS["qqp"]
TSV = b'id\tqid1\tquestion1\tquestion2\tis_duplicate\n7\t1\t"Why\tb\t1\n8\t2\tc\td\t0\n'
ROWS = [('"Why', "b", "duplicate"), ("c", "d", "not_duplicate")]


@pytest.fixture
def serve(monkeypatch):
    """serve(name, content) gives a Remote. Only the sources that a test sets can be reached."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            serve.requests.append(self.path)
            status, content, length = files[self.path]
            self.send_response(status)
            self.send_header("Content-Length", length)
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    def serve(name, content=TSV, status=200, sent=None, checked=True, member=None):
        files[f"/{name}"] = (status, content if sent is None else sent, len(content))
        digest = hashlib.sha256(content).hexdigest() if checked else None
        return Remote(f"http://127.0.0.1:{server.server_port}/{name}", digest, member)

    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setitem(SOURCES, "qqp", [])
    serve.requests = []
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield serve
        server.shutdown()


def visible(folder):
    return sorted(path.name for path in folder.iterdir() if path.name != ".lock")


def test_a_task_is_downloaded_once(serve, tmp_path):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("QQP/train.tsv", TSV)
        archive.writestr("../dev.tsv", TSV)
    members = {"train": "QQP/train.tsv", "dev": "../dev.tsv"}
    wiki = pd.read_csv(io.BytesIO(TSV), sep="\t", quoting=3).to_parquet()
    SOURCES["qqp"] += [
        {split: serve("all.zip", file.getvalue(), member=name) for split, name in members.items()},
        {"paws": serve("paws.tsv")},
        {"paws_wiki": serve("wiki.parquet", wiki)},
    ]
    files = task_files(QQP, tmp_path)
    assert visible(tmp_path / "qqp") == ["dev.jsonl", "paws.tsv", "paws_wiki.jsonl", "train.jsonl"]
    for path in files.values():
        pairs = read_pairs(path, QQP)
        assert [*pairs.rows()] == ROWS and pairs.extra == {"id": ["7", "8"]}
    assert task_files(QQP, tmp_path) == files and len(serve.requests) == 3


FAULTS = {
    "forbidden": dict(status=403),
    "half-way": dict(sent=TSV[:-12]),
    "half-way, with no checksum": dict(sent=TSV[:-4], checked=False),
    "at a line's end, with no checksum": dict(sent=TSV[: TSV.index(b"8")], checked=False),
    "a web page": dict(content=b"<html>\n<p>Sign in</p>\n</html>", checked=False),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failed_source_leaves_nothing_and_the_next_is_tried(serve, tmp_path, fault):
    SOURCES["qqp"].append({"train": serve("good.tsv"), "dev": serve("bad.tsv", **FAULTS[fault])})
    with pytest.raises(InputError, match=r"(?s)bad.tsv.*dev.jsonl by hand"):
        task_files(QQP, tmp_path, only=["train", "dev"])
    assert visible(tmp_path / "qqp") == []

    SOURCES["qqp"].append({"train": serve("a.txt"), "dev": serve("b.txt", checked=False)})
    task_files(QQP, tmp_path, only=["train", "dev"])
    assert visible(tmp_path / "qqp") == ["dev.txt", "train.txt"]


def test_files_that_are_there_are_used(serve, tmp_path, monkeypatch):
    monkeypatch.setenv("BAI_DATA", str(tmp_path))
    folder = tmp_path / "qqp"
    folder.mkdir()
    names = ["train.tsv", "dev.csv.gz", "PAWS.txt"]
    for name in names:
        (folder / name).touch()
    assert [path.name for path in task_files(QQP, None).values()] == names
    assert len(list(folder.iterdir())) == 3

    with pytest.raises(InputError, match="no split 'test'"):
        task_files(QQP, None, only=["test"])
    (folder / "train.jsonl").touch()
    with pytest.raises(InputError, match="could both be train"):
        task_files(QQP, None)
