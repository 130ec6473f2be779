"""The benchmark's peers really train, and its ratios are the ones that it names."""

import importlib
import os
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from pytest import approx

from bai_min import Options, Pairs, fit
from bai_min.run import Run


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module


CONTESTANTS = [
    "our naive",
    "our BAI",
    "Trainer, padded",
    "Trainer at its best",
    "bare loop, padded",
    "literal BAI",
]


def test_no_contestant_is_left_out(benchmark_module):
    run = benchmark_module("run")
    assert [*run.OURS, *run.PEERS] == CONTESTANTS


@pytest.mark.parametrize("name", CONTESTANTS)
def test_each_contestant_learns(name, benchmark_module, tiny_bert, tmp_path):
    rows = ["the doctor,the doctor,same", "the lawyer,the lawyer,other"] * 32
    (path := tmp_path / "rows.csv").write_text("\n".join(["text_a,text_b,label", *rows]))
    small = dict(batch_size=16, epochs=8, lr=1e-2, dropout=0.0, envs=(2, 2), stratify_steps=2)
    run = Run(Options(train=str(path), dev=str(path), model=tiny_bert, device="cpu", **small))
    with patch.dict(os.environ):  # Trainer keeps its settings there
        assert benchmark_module("run").turn(name, run)["accuracy"] == 1


def test_double_backward_also_sets_the_errors_apart(benchmark_module):
    torch.manual_seed(0)
    logits, labels = torch.tensor([[2.0, -2.0]] * 200), (torch.arange(200) < 40).long()
    membership = benchmark_module("peers")._literal_environments(logits, labels, 2, 200)
    error_rates = labels.float() @ membership / membership.sum(0)
    assert error_rates.max() > 0.8 and error_rates.min() < 0.1


def test_the_ratios_of_a_hand_worked_round(benchmark_module):
    run = benchmark_module("run")
    seconds = dict(zip((*run.OURS, *run.PEERS), (11, 22, 50, 20, 40, 132), strict=True))
    turns = {name: {"seconds": value, "loop": 10} for name, value in seconds.items()}
    turns["limits"] = {"FLOP": 3e6, "peak": 1e9, "Eq. 5": 200}
    assert list(run.ratios(turns, pairs=1000).values()) == approx([5, 2, 4, 6, 2, 0.05, 0.3])
    alone = {name: turns[name] for name in ("our naive", "Trainer at its best")}
    assert run.ratios(alone, pairs=1000) == {"Trainer at its best / our loop": 2}


def test_pipeline_and_we_are_timed_on_the_same_answers(benchmark_module, tiny_bert, tmp_path):
    texts, labels = ["the doctor", "the lawyer"] * 32, ["same", "other"] * 32
    pairs = Pairs(texts, texts, labels)
    small = dict(batch_size=16, epochs=8, lr=1e-2, dropout=0.0, method="naive")
    fit({"train": pairs, "dev": pairs}, model=tiny_bert, out=tmp_path, **small)
    theirs, ours = benchmark_module("scoring").contestants(str(tmp_path / "model"), "cpu")
    assert theirs(pairs) == ours(pairs) == labels
