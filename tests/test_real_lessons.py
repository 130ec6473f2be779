"""What the lessons on real text repeat from other lessons, and how they get the film reviews."""

import csv
import hashlib
import os
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from zipfile import ZipFile

import nbformat
import pandas as pd
import pytest
import torch

FOLDER = Path(__file__).parents[1] / "notebooks"


def code_of(lesson):
    (path,) = FOLDER.glob(f"{lesson:02}_*.ipynb")
    return [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def cell_with(function, lesson):
    (cell,) = (code for code in code_of(lesson) if f"def {function}(" in code)
    return cell


def test_lesson_5_repeats_lesson_4s_code():
    fourth = "\n".join(code_of(4))
    for function in cell_with("slopes", 5).split("\n\n\n"):
        assert function in fourth


def test_lesson_9_reads_the_reviews_as_lesson_8_does():
    assert cell_with("read_reviews", 9) == cell_with("read_reviews", 8)


@pytest.fixture
def lesson(tmp_path, monkeypatch):
    """Lesson 8's names, with SST-2's address on a local server that has two rows in its layout."""
    served = tmp_path / "served"
    served.mkdir()
    with ZipFile(served / "SST-2.zip", "w") as archive:
        archive.writestr("SST-2/dev.tsv", 'sentence\tlabel\n" fine , café \t1\nnull\t0\n')
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BAI_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    names = {"csv": csv, "os": os, "Path": Path, "ZipFile": ZipFile, "pd": pd, "torch": torch}
    exec(cell_with("read_reviews", 8), names)
    names["SST2_URL"] = f"http://127.0.0.1:{server.server_port}/SST-2.zip"
    names["SST2_SHA256"] = hashlib.sha256((served / "SST-2.zip").read_bytes()).hexdigest()
    yield names
    server.shutdown()
    server.server_close()


def test_the_reviews_are_downloaded_once(lesson):
    expected = [['" fine , café', "positive"], ["null", "negative"]]
    assert lesson["read_reviews"]("dev").to_numpy().tolist() == expected
    Path("served", "SST-2.zip").unlink()
    assert lesson["read_reviews"]("dev").to_numpy().tolist() == expected


def test_a_changed_download_is_refused_and_not_kept(lesson):
    lesson["SST2_SHA256"] = "0" * 64
    with pytest.raises(RuntimeError, match="invalid hash"):
        lesson["read_reviews"]("dev")
    assert list(Path("runs").iterdir()) == []


def test_the_data_folder_comes_before_the_download(lesson):
    own = pd.DataFrame({"text": ["mine"], "label": ["positive"]})
    Path("data", "reviews").mkdir(parents=True)
    own.to_csv(Path("data", "reviews", "dev.csv.gz"), index=False)
    assert lesson["read_reviews"]("dev").equals(own)
    assert not Path("runs").exists()
