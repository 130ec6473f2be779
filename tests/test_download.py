"""Downloads, from a server on loopback that serves made-up rows in the publishers' layouts."""

import errno
import hashlib
import io
import json
import os
import runpy
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from bai_min import InputError
from bai_min.reader import download, read_pairs
from bai_min.reader.download import task_files
from bai_min.reader.tasks import TASKS

MNLI, FEVER, QQP = TASKS["mnli"], TASKS["fever"], TASKS["qqp"]
ROWS = 24
PAGE = b"<!DOCTYPE html><html><body>This file was deleted</body></html>"


def made_up(labels, a, b, label, **more):
    return [
        {a: f'"Cat {i} naps', b: f"A café cat {i}", label: labels[i % len(labels)], **more}
        for i in range(ROWS)
    ]


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def tsv(rows):
    lines = [rows[0], *(row.values() for row in rows)]
    return "".join("\t".join(map(str, line)) + "\n" for line in lines).encode()


def zipped(folder, names, content):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(folder + name, content)
        archive.writestr("../../escaped.txt", "outside")
    return data.getvalue()


def published():
    """The last part of each address -> what its publisher serves there."""
    pair = ("sentence1", "sentence2", "gold_label")
    mnli = made_up(MNLI.labels, *pair, label1="neutral", genre="travel", sentence1_parse="(S)")
    no_majority = mnli[0] | {"gold_label": "-"}
    splits = ["train", "dev_matched", "dev_mismatched"]
    hans = made_up(["entailment", "non-entailment"], *pair, heuristic="subsequence", subcase="se")
    fever = made_up(FEVER.labels, "claim", "evidence", "gold_label")
    gold = made_up(FEVER.labels, "claim", "evidence", "label")
    gold = [row | {"evidence": [["Cat", "0", row["evidence"]]]} for row in gold]
    qqp = made_up([0, 1], "question1", "question2", "is_duplicate")
    paws = made_up([0, 1], "sentence1", "sentence2", "label")
    paws = [row | {name: row[name].encode() for name in pair[:2]} for row in paws]
    return {
        "multinli_1.0.zip": zipped(
            "multinli_1.0/multinli_1.0_",
            [f"{split}.jsonl" for split in splits],
            jsonl([no_majority, *mnli]),
        ),
        "MNLI.zip": zipped("MNLI/", [f"{split}.tsv" for split in splits], tsv(mnli)),
        "heuristics_evaluation_set.txt": tsv(hans),
        "fever.train.jsonl?dl=1": jsonl(fever),
        "fever.dev.jsonl?dl=1": jsonl(fever),
        "train.jsonl": jsonl(gold),
        "valid.jsonl": jsonl(gold),
        "fever_symmetric_test.jsonl": jsonl(fever),
        "fever_symmetric_generated.jsonl": jsonl(
            made_up(FEVER.labels[:2], "claim", "evidence_sentence", "label")
        ),
        "QQP-clean.zip": zipped("QQP/", ["train.tsv", "dev.tsv"], tsv(qqp)),
        "dev_and_test.tsv": tsv(paws),
        "test-00000-of-00001.parquet": parquet(made_up([0, 1], "sentence1", "sentence2", "label")),
    }


def parquet(rows):
    if not download.find_spec("pyarrow"):
        return b""
    import pyarrow.parquet

    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), data)
    return data.getvalue()


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path[1:]
        self.server.asked.append(name)
        body, fault = self.server.files[name], self.server.faults.get(name)
        if fault == "403":
            return self.send_error(403)
        if fault == "silence":
            return self.server.done.wait(10)
        if fault != "hang up":
            body = {"page": PAGE, "changed": body + b"\n"}.get(fault, body)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            # Cut at the end of a row, so that what did arrive is readable.
            self.wfile.write(body[: body.find(b"\n") + 1] if fault == "half" else body)

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Every source, with its real member names, moved to loopback."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Publisher)
    server.files, server.faults, server.asked = published(), {}, []
    server.done = threading.Event()

    def local(remote):
        name = remote.url.rsplit("/", 1)[1]
        digest = remote.sha256 and hashlib.sha256(server.files[name]).hexdigest()
        return replace(remote, url=f"http://127.0.0.1:{server.server_port}/{name}", sha256=digest)

    sources = {
        task: [{split: local(remote) for split, remote in source.items()} for source in sources]
        for task, sources in download._SOURCES.items()
    }
    monkeypatch.setattr(download, "_SOURCES", sources)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("BAI_DATA", raising=False)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.done.set()
    server.shutdown()
    server.server_close()


def left_in(folder):
    return {path.name for path in folder.rglob("*")} - {".lock", *TASKS}


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_a_fresh_folder_gets_the_task_once(server, tmp_path, task):
    files = task_files(task, tmp_path / "data")
    assert tuple(files)[:3] == task.splits
    for path in files.values():
        pairs = read_pairs(path, task)
        assert len(pairs) == ROWS
        assert (pairs.text_a[1], pairs.text_b[1]) == ('"Cat 1 naps', "A café cat 1")
    assert left_in(tmp_path) == {"data", *(path.name for path in files.values())}
    asked = list(server.asked)
    assert len(asked) == len(set(asked))
    assert task_files(task, tmp_path / "data") == files and server.asked == asked


@pytest.mark.parametrize("fault", ["403", "page", "half", "changed", "hang up", "silence"])
def test_the_next_source_is_tried(server, tmp_path, monkeypatch, fault):
    server.faults["multinli_1.0.zip"] = fault
    if fault == "silence":
        monkeypatch.setattr(download, "_TIMEOUT", 1)
    pairs = read_pairs(task_files(MNLI, tmp_path)["dev"], MNLI)
    assert server.asked[:2] == ["multinli_1.0.zip", "MNLI.zip"]
    assert pairs.labels[:3] == list(MNLI.labels) and set(pairs.extra["genre"]) == {"travel"}
    assert left_in(tmp_path) == {"train.jsonl", "dev.jsonl", "dev_mismatched.jsonl", "hans.txt"}


@pytest.mark.parametrize("fault", ["page", "half"])
def test_fever_falls_back_to_the_substitute_for_both_splits(server, tmp_path, fault):
    server.faults["fever.dev.jsonl?dl=1"] = fault  # which has no checksum
    files = task_files(FEVER, tmp_path)
    for split in ("train", "dev"):
        assert "a substitute for" in read_pairs(files[split], FEVER).remark


def test_failure_says_where_to_put_the_file_and_keeps_the_rest(server, tmp_path):
    server.faults = {"multinli_1.0.zip": "403", "MNLI.zip": "changed"}
    with pytest.raises(InputError, match="(?s)403.*checksum.*by hand") as error:
        task_files(MNLI, tmp_path)
    assert str(tmp_path / "mnli" / "train.jsonl") in str(error.value)
    assert left_in(tmp_path) == {"hans.txt"}


def test_an_optional_split_may_fail_and_can_be_asked_for_later(server, tmp_path, capsys):
    server.faults["fever_symmetric_generated.jsonl"] = "403"
    assert tuple(task_files(FEVER, tmp_path)) == FEVER.splits
    assert "optional split symmetric_v1" in capsys.readouterr().err
    server.faults.clear()
    assert list(task_files(FEVER, tmp_path, only=["symmetric_v1"])) == ["symmetric_v1"]


def test_only_fetches_no_more_than_it_must(server, tmp_path):
    assert task_files(MNLI, tmp_path, only=["hans"]) == {"hans": tmp_path / "mnli/hans.txt"}
    assert server.asked == ["heuristics_evaluation_set.txt"]
    with pytest.raises(InputError, match="no split 'paws'"):
        task_files(MNLI, tmp_path, only=["paws"])


def test_parquet_needs_pyarrow(server, tmp_path, monkeypatch):
    if download.find_spec("pyarrow"):
        assert "paws_wiki" in task_files(QQP, tmp_path / "with")
    monkeypatch.setattr(download, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="pip install pyarrow"):
        task_files(QQP, tmp_path, only=["paws_wiki"])


def test_files_of_your_own_come_first(server, tmp_path):
    own = tmp_path / "qqp/paws.csv.gz"
    own.parent.mkdir()
    own.write_bytes(b"mine")
    assert task_files(QQP, tmp_path)["paws"] == own and own.read_bytes() == b"mine"
    assert "dev_and_test.tsv" not in server.asked
    (tmp_path / "qqp/paws.tsv").touch()
    with pytest.raises(InputError, match="could both be paws"):
        task_files(QQP, tmp_path)


def test_a_complete_folder_is_not_written_to(server, tmp_path):
    (tmp_path / "qqp").mkdir()
    for split in QQP.splits:
        (tmp_path / "qqp" / f"{split}.tsv").touch()
    assert tuple(task_files(QQP, tmp_path)) == QQP.splits
    assert list(task_files(QQP, tmp_path, only=["dev", "paws_wiki"])) == ["dev"]
    assert not server.asked and len(os.listdir(tmp_path / "qqp")) == 3


def test_default_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert task_files(MNLI, None, ["hans"])["hans"].parent == tmp_path / "bai_min/mnli"
    monkeypatch.setenv("BAI_DATA", str(tmp_path / "chosen"))
    assert task_files(MNLI, None, ["hans"])["hans"].parent == tmp_path / "chosen/mnli"


@pytest.mark.parametrize("stop", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_an_interruption_or_a_full_disk_leaves_nothing(server, tmp_path, monkeypatch, stop):
    def update(self, size):
        raise stop

    monkeypatch.setattr(download.tqdm, "update", update)
    with pytest.raises(type(stop)):
        task_files(MNLI, tmp_path)
    assert not left_in(tmp_path) and len(server.asked) == 1


def test_what_a_killed_download_left_is_not_trusted(server, tmp_path):
    url = download._SOURCES["qqp"][0]["train"].url
    stale = tmp_path / "qqp/.partial" / hashlib.sha256(url.encode()).hexdigest()
    stale.parent.mkdir(parents=True)
    stale.write_bytes(b"half")
    assert len(read_pairs(task_files(QQP, tmp_path)["train"])) == ROWS
    assert not stale.parent.exists()


def test_an_endless_answer_is_cut_off(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "_MAX_BYTES", 100)
    with pytest.raises(InputError, match="over 100 bytes"):
        task_files(MNLI, tmp_path, only=["hans"])


def test_several_at_once_download_each_file_once(server, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: task_files(MNLI, tmp_path), range(4)))
    assert all(tuple(files)[:3] == MNLI.splits for files in results)
    assert server.asked == ["multinli_1.0.zip", "heuristics_evaluation_set.txt"]


def test_data_scripts(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["script", "fever", "--data-dir", str(tmp_path)])
    for script, shown in [("download.py", "fever symmetric: "), ("show.py", f"{ROWS} pairs")]:
        runpy.run_path(str(Path(__file__).parents[1] / "data_scripts" / script))["main"]()
        assert shown in capsys.readouterr().out


def test_training_on_a_fresh_machine_fetches_its_data(server, tmp_path):
    from bai_min.commands.train import main as train_command  # the only test here that needs torch

    folders = ["--data-dir", str(tmp_path / "data"), "--out", str(tmp_path / "run")]
    train_command(["--task", "mnli", "--model", "toy", "--epochs", "1", "--envs", "2", *folders])
    metrics = json.loads((tmp_path / "run/metrics.json").read_text(encoding="utf-8"))
    assert server.asked == ["multinli_1.0.zip", "heuristics_evaluation_set.txt"]
    assert metrics["data"]["train"]["rows"] == ROWS
    assert set(metrics["accuracy"]) == {"dev", "hans", "dev_mismatched"}
