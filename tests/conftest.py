import os
from pathlib import Path

import pytest
import torch

from bai_min import Pairs
from bai_min.output.messages import run_command
from bai_min.shortcuts.overlap import words
from bai_min.shortcuts.toy import make_toy

torch.set_num_threads(1)  # the tests' tensors are too small to share out


@pytest.fixture(scope="session")
def splits():
    """A few rows of the toy."""
    return {name: pairs.take(range(150)) for name, pairs in make_toy().items()}


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory, splits):
    """A folder with a random BERT that knows the toy's words."""
    from transformers import BertConfig, BertModel, BertTokenizer

    folder = tmp_path_factory.mktemp("bert")
    known = {word for a, b, _ in splits["train"].rows() for word in words(f"{a} {b}")}
    vocab = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(known)]
    BertTokenizer(vocab={word: i for i, word in enumerate(vocab)}).save_pretrained(folder)
    sizes = dict(hidden_size=16, intermediate_size=32, num_attention_heads=2, num_hidden_layers=2)
    torch.manual_seed(0)
    config = BertConfig(vocab_size=len(vocab), initializer_range=0.3, **sizes)
    BertModel(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def real():
    """Gives the path of a file in BAI_DATA, or skips the test."""

    def find(name):
        path = Path(os.environ.get("BAI_DATA", "absent"), name)
        if not path.exists():
            pytest.skip(f"needs {name} in BAI_DATA")
        return path

    return find


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs a command line's main in an empty folder: (exit status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def call(main, *arguments):
        capsys.readouterr()
        try:
            status = run_command(lambda: main([str(argument) for argument in arguments])) or 0
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return call


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing a run's pictures takes longer than a short run does."""
    for name in ("save", "stages", "comparison", "losses"):
        monkeypatch.setattr(f"bai_min.output.plots.{name}", lambda *_: None)
    monkeypatch.setattr("bai_min.shortcuts.pictures.environments", lambda *_: None)


@pytest.fixture
def labelled():
    """Gives rows with these labels, and texts that do not matter."""
    return lambda *labels: Pairs(["a"] * len(labels), ["b"] * len(labels), list(labels))
