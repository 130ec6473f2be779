"""Downloads, from a server on loopback that serves made-up rows in the publishers' layouts."""

import errno
import hashlib
import io
import json
import os
import runpy
import socket
import sys
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

from bai_min import InputError
from bai_min.reader import _http, download, read_pairs, text
from bai_min.reader.download import task_files
from bai_min.reader.tasks import TASKS

MNLI, FEVER, QQP = TASKS["mnli"], TASKS["fever"], TASKS["qqp"]
ROWS = 24
HANS, CLAIMS = "heuristics_evaluation_set.txt", "fever.dev.jsonl?dl=1"  # the second has no checksum
TOKEN = "hf_made_up"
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
    """A file's fault is for every request, or a list with one for each of the next requests."""

    def do_GET(self):
        name, server = self.path[1:], self.server
        server.asked.append(name)
        server.heard.append(self.headers)
        body, fault = server.files[name], server.faults.get(name)
        if isinstance(fault, list):
            fault = fault.pop(0) if fault else None
        if isinstance(fault, tuple):
            return self.answer(*fault)
        if fault == "403":
            return self.send_error(403)
        if fault == "silence":
            return server.done.wait(10)
        if fault != "hang up":
            body = {"page": PAGE, "changed": body + b"\n"}.get(fault, body)
            status, headers = 200, {server.mark: f'"{hashlib.sha256(body).hexdigest()}"'}
            if self.headers["Range"] and fault != "no ranges":
                start = int(self.headers["Range"][len("bytes=") : -1]) - (fault == "wrong range")
                headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
                status, body = 206 if start < len(body) else 416, body[start:]
            self.answer(status, headers, len(body))
            # Cut at the end of a row, so that what did arrive is readable.
            self.wfile.write(body[: body.find(b"\n") + 1] if fault == "half" else body)

    def answer(self, status, headers, length=0):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": length}).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *args):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Publisher) as server:
        server.files, server.faults, server.asked, server.heard = published(), {}, [], []
        server.done, server.mark = threading.Event(), "ETag"
        server.url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.done.set()
        server.shutdown()


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The seconds that would have been slept."""
    monkeypatch.setattr(_http, "sleep", (waits := []).append)
    return waits


@pytest.fixture
def other():
    with serving() as server:
        yield server


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path_factory):
    """Every source, with its real member names, moved to loopback."""

    def local(remote):
        name = remote.url.rsplit("/", 1)[1]
        digest = remote.sha256 and hashlib.sha256(server.files[name]).hexdigest()
        return replace(remote, url=server.url + name, sha256=digest)

    with serving() as server:
        sources = {
            task: [{split: local(remote) for split, remote in one.items()} for one in sources]
            for task, sources in download._SOURCES.items()
        }
        monkeypatch.setattr(download, "_SOURCES", sources)
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        login = tmp_path_factory.mktemp("login")  # in place of the user's own
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(login / "token"))
        monkeypatch.setattr(constants, "HF_STORED_TOKENS_PATH", str(login / "stored_tokens"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
        monkeypatch.delenv("BAI_DATA", raising=False)
        yield server


def fetched(name, folder):
    task, split = {HANS: (MNLI, "hans"), CLAIMS: (FEVER, "dev")}[name]
    return task_files(task, folder, [split])[split].read_bytes()


def starts(server):
    """The first byte that each request asked for."""
    return [int(headers.get("Range", "bytes=0-")[len("bytes=") : -1]) for headers in server.heard]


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
        monkeypatch.setattr(_http, "_TIMEOUT", 1)
        monkeypatch.setattr(_http, "_TRIES", 1)
    pairs = read_pairs(task_files(MNLI, tmp_path)["dev"], MNLI)
    assert list(dict.fromkeys(server.asked))[:2] == ["multinli_1.0.zip", "MNLI.zip"]
    assert pairs.labels[:3] == list(MNLI.labels) and set(pairs.extra["genre"]) == {"travel"}
    assert left_in(tmp_path) == {"train.jsonl", "dev.jsonl", "dev_mismatched.jsonl", "hans.txt"}


@pytest.mark.parametrize("fault", ["page", "half"])
def test_fever_falls_back_to_the_substitute_for_both_splits(server, tmp_path, fault):
    server.faults["fever.dev.jsonl?dl=1"] = fault  # which has no checksum
    files = task_files(FEVER, tmp_path)
    for split in ("train", "dev"):
        assert "a substitute for" in read_pairs(files[split], FEVER).remark


@pytest.mark.parametrize(
    "answer",
    [
        jsonl(made_up(["maybe"], "a", "b", "c") * 50),
        tsv(made_up(FEVER.labels, "claim", "evidence", "label")) + b"a broken row\n",
        jsonl(made_up(FEVER.labels, "claim", "evidence", "label")) + b"{broken\n",
    ],
    ids=["columns", "tsv", "json"],
)
def test_a_refused_file_is_closed_before_it_is_deleted(server, tmp_path, monkeypatch, answer):
    """Windows does not delete an open file."""
    opened, deleted, unlink = [], [], Path.unlink

    def watched_open(*arguments):
        opened.append(open(*arguments))  # noqa: SIM115
        return opened[-1]

    def watched_unlink(path, **how):
        assert not [file for file in opened if Path(file.name) == path and not file.closed]
        deleted.append(path.name)
        unlink(path, **how)

    monkeypatch.setattr(text, "open", watched_open, raising=False)
    monkeypatch.setattr(Path, "unlink", watched_unlink)
    server.files[CLAIMS] = answer
    assert fetched(CLAIMS, tmp_path) == server.files["valid.jsonl"]
    assert opened and "dev.jsonl" in deleted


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
def test_the_run_after_an_interruption_or_a_full_disk_goes_on(server, tmp_path, monkeypatch, stop):
    def update(self, size):
        raise stop

    server.faults[HANS] = ["half"]
    with monkeypatch.context() as patch, pytest.raises(type(stop)):
        patch.setattr(_http.tqdm, "update", update)
        fetched(HANS, tmp_path)
    assert not list(tmp_path.glob("mnli/hans*"))
    assert fetched(HANS, tmp_path) == server.files[HANS] and left_in(tmp_path) == {"hans.txt"}
    assert starts(server) == [0, server.files[HANS].find(b"\n") + 1]


@pytest.mark.parametrize("fault", ["hang up", "half", (500, {}), (503, {}), (429, {})], ids=str)
def test_a_fault_that_may_pass_gets_five_tries(server, tmp_path, waits, fault):
    server.faults[HANS] = [fault] * 9
    with pytest.raises(InputError, match="by hand"):
        fetched(HANS, tmp_path)
    assert len(server.asked) == 5 and waits == [1, 2, 4, 8]
    assert fetched(HANS, tmp_path) == server.files[HANS]


@pytest.mark.parametrize("fault", ["403", (404, {}), "changed", "page"], ids=str)
def test_a_lasting_fault_gets_one_try(server, tmp_path, fault):
    server.faults[HANS] = fault
    with pytest.raises(InputError, match="by hand"):
        fetched(HANS, tmp_path)
    assert len(server.asked) == 1 and not left_in(tmp_path)


def test_being_offline_is_waited_out_only_once_something_has_arrived(
    server, tmp_path, monkeypatch, waits
):
    def offline(*_):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    server.faults[HANS] = ["half", "403"]
    with pytest.raises(InputError):
        fetched(HANS, tmp_path / "begun")
    monkeypatch.setattr(socket, "getaddrinfo", offline)
    for folder, expected in [("fresh", []), ("begun", [1, 2, 4, 8])]:
        waits.clear()
        with pytest.raises(InputError, match="not known"):
            fetched(HANS, tmp_path / folder)
        assert waits == expected


@pytest.mark.parametrize(
    "asked, wait", [("40", 40), ("date", 120), ("soon", 1), ("-3", 1), ("nan", 1)]
)
def test_retry_after_is_respected(server, tmp_path, waits, asked, wait):
    asked = formatdate(time.time() + wait, usegmt=True) if asked == "date" else asked
    server.faults[HANS] = [(429, {"Retry-After": asked})]
    assert fetched(HANS, tmp_path) == server.files[HANS]
    assert waits == [pytest.approx(wait, rel=0.25)]


@pytest.mark.parametrize(
    "status, limit, wait",
    [
        (429, '"resolvers";r=0;t=55', 55),
        (429, '"day"; r=90; t=8000, "minute"; t=20; r=0', 20),
        (503, '"resolvers";r=2999;t=280', 1),
        (429, "nonsense", 1),
    ],
)
def test_the_hubs_rate_limit_is_waited_out_if_it_is_spent(
    server, tmp_path, waits, status, limit, wait
):
    server.faults[HANS] = [(status, {"RateLimit": limit})]
    assert fetched(HANS, tmp_path) == server.files[HANS] and waits == [wait]


@pytest.mark.parametrize("asked", ["7200", "9" * 400])
def test_a_very_long_wait_is_left_to_the_user(server, tmp_path, waits, asked):
    server.faults[HANS] = (429, {"Retry-After": asked})
    with pytest.raises(InputError, match="429.*asks for a wait of"):
        fetched(HANS, tmp_path)
    assert len(server.asked) == 1 and not waits


@pytest.mark.parametrize("mark", ["ETag", "Last-Modified", "X-Neither"])
def test_a_cut_download_goes_on_if_the_server_can_vouch_for_it(server, tmp_path, mark):
    server.faults[CLAIMS], server.mark, whole = ["half", "half"], mark, server.files[CLAIMS]
    first, second, *_ = map(len, whole.splitlines(keepends=True))
    assert fetched(CLAIMS, tmp_path) == whole
    assert starts(server) == ([0, 0, 0] if mark == "X-Neither" else [0, first, first + second])


@pytest.mark.parametrize("fault", ["no ranges", "wrong range"])
def test_a_range_that_is_not_honoured_corrupts_nothing(server, tmp_path, fault):
    server.faults[CLAIMS] = ["half", fault]
    assert fetched(CLAIMS, tmp_path) == server.files[CLAIMS] and starts(server)[1]


@pytest.mark.parametrize("change", ["the same size", "shorter than our part"])
def test_a_file_that_changed_between_runs_is_fetched_anew(server, tmp_path, change):
    server.faults = {CLAIMS: ["half"] * 5, "valid.jsonl": "403"}
    with pytest.raises(InputError, match="stopped at"):
        fetched(CLAIMS, tmp_path)
    rows = server.files[CLAIMS].replace(b"Cat", b"Dog").splitlines(keepends=True)
    server.files[CLAIMS] = b"".join(rows if change == "the same size" else rows[:3])
    assert fetched(CLAIMS, tmp_path) == server.files[CLAIMS]
    assert starts(server)[-2] and not starts(server)[-1]


def test_a_part_that_was_damaged_on_the_disk_is_fetched_anew(server, tmp_path):
    server.faults[HANS] = ["half", "403"]
    with pytest.raises(InputError):
        fetched(HANS, tmp_path)
    (part,) = tmp_path.rglob("*.part")
    part.write_bytes(bytes(part.stat().st_size))
    assert fetched(HANS, tmp_path) == server.files[HANS]


@pytest.mark.parametrize("logged_in", [False, True])
@pytest.mark.parametrize("target", ["the Hub", "another port", "another host"])
def test_the_token_follows_a_redirect_only_within_the_hub(
    server, other, tmp_path, monkeypatch, capsys, target, logged_in
):
    if logged_in:
        monkeypatch.delenv("HF_TOKEN")
        Path(constants.HF_TOKEN_PATH).write_text(TOKEN + "\n", encoding="utf-8")
    monkeypatch.setattr(_http, "_HUB", server.url)
    elsewhere = server.url.replace("127.0.0.1", "localhost")
    place = {"the Hub": "/", "another port": other.url, "another host": elsewhere}[target]
    server.faults[HANS] = [(302, {"Location": place + HANS})]
    assert fetched(HANS, tmp_path) == server.files[HANS]
    first, second = (headers["Authorization"] for headers in server.heard + other.heard)
    assert first == f"Bearer {TOKEN}" and second == (first if target == "the Hub" else None)
    assert TOKEN not in str(capsys.readouterr())


def test_other_publishers_get_no_token(server, tmp_path):
    task_files(MNLI, tmp_path)
    assert [headers["Authorization"] for headers in server.heard] == [None, None]


@pytest.mark.parametrize("token", [TOKEN, f"{TOKEN}\nmore", f"{TOKEN}…"])
def test_a_bad_token_is_named_and_not_shown(server, tmp_path, monkeypatch, capsys, token):
    monkeypatch.setattr(_http, "_HUB", server.url)
    monkeypatch.setenv("HF_TOKEN", token)
    server.faults[HANS] = (401, {})
    with pytest.raises(InputError, match="HF_TOKEN") as error:
        fetched(HANS, tmp_path)
    assert TOKEN not in f"{error.value}{capsys.readouterr()}"


def test_an_endpoint_needs_its_scheme(server, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", server.url.removeprefix("http://"))
    fresh = runpy.run_path(_http.__file__, run_name="bai_min.reader.fresh")
    with pytest.raises(InputError, match="HF_ENDPOINT must start with https://"):
        fresh["_fetch"](fresh["_HUB"] + HANS, None, tmp_path / "fetched")


def test_an_endless_answer_is_cut_off(tmp_path, monkeypatch):
    monkeypatch.setattr(_http, "_MAX_BYTES", 100)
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
