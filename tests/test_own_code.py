"""A user's own method and stratifier. A result belongs to the code and weights that are there."""

import os
import shutil
import subprocess
import sys
from functools import partial
from importlib import invalidate_caches
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from stopping import Stop, stopping
from torch.testing import assert_close

import bai_min
from bai_min import METHODS, InputError, fit, open_run
from bai_min.commands.train import main as train_command
from bai_min.run.folder import read_json, write_json
from bai_min.train import cross_entropy, train

FLAGS = "--max-train 300 --max-eval 50 --epochs 2".split()
MINE = """
import torch
from bai_min.train import cross_entropy, train

def scaled(run):
    from parts.sign import SIGN
    return train(run, "mine", run.new_model(), lambda m, batch: SIGN * cross_entropy(m, batch))

def forgetful(run):
    train(run, "mine", run.new_model(), cross_entropy)

def by_length(run, n):
    return [len(text) % n for text in run.splits["train"].text_a]

def soft(run, n):
    return torch.rand(len(run.labels), n).softmax(dim=1)

nothing = lambda run, n: None
too_few = lambda run, n: [0, 1]
names = lambda run, n: run.splits["train"].labels
scores = lambda run, n: run.reference[:, 0]
logits = lambda run, n: run.reference
"""


@pytest.fixture
def mine(command, tmp_path, monkeypatch, no_plots):
    """mine.py in the current folder, and the parts/sign.py that it imports."""
    Path("mine.py").write_text(MINE, "utf-8")
    Path("parts").mkdir()
    Path("parts/sign.py").write_text("SIGN = 1", "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    forget_the_modules()


def forget_the_modules():
    for name in ("mine", "parts", "parts.sign"):
        sys.modules.pop(name, None)
    invalidate_caches()


def accuracies():
    return [
        open_run(folder).metrics["accuracy"]["dev"] for folder in sorted(Path("runs").iterdir())
    ]


def test_an_edit_of_a_module_that_the_method_imports_gives_a_new_result(mine, command):
    flags = [*FLAGS, "--method", "mine.scaled"]
    command(train_command, *flags)
    assert "already finished" in command(train_command, *flags)[2]
    Path("parts/sign.py").write_text("SIGN = -1", "utf-8")
    command(train_command, *flags)  # as in a notebook, which still runs the old module
    forget_the_modules()
    command(train_command, *flags)
    first, unloaded, edited = accuracies()
    assert first == unloaded > 0.8 and edited < 0.55

    status, _, err = command(train_command, *flags, "--out", min(Path("runs").iterdir()))
    assert status == 2 and "open_run(" in err


def test_an_edit_of_the_package_gives_a_new_result(tmp_path):
    package = shutil.copytree(Path(bai_min.__file__).parent, tmp_path / "bai_min")
    line = [sys.executable, "-m", "bai_min.train", *FLAGS, "--method", "naive"]
    subprocess.run(line, cwd=tmp_path, check=True, capture_output=True)
    with (package / "irm.py").open("a", encoding="utf-8") as file:
        file.write("Heads.mean = lambda self: -self.all().mean(dim=0)\n")
    subprocess.run(line, cwd=tmp_path, check=True, capture_output=True)
    first, second = (open_run(run).logits["final"]["dev"] for run in tmp_path.glob("runs/*"))
    assert not torch.equal(first, second)


def test_a_run_that_two_versions_shared_passes_for_neither(splits, tmp_path, no_plots):
    options = dict(model="toy", epochs=1, checkpoint_every=0, out=tmp_path)
    with stopping(), pytest.raises(Stop):
        fit(splits, **options)
    write_json(tmp_path / "run.json", read_json(tmp_path / "run.json") | {"code": "yesterday's"})
    fit(splits, **options)
    assert "code" not in read_json(tmp_path / "run.json")
    with pytest.raises(InputError, match="other code"):
        fit(splits, **options)


def test_other_weights_in_the_models_folder_give_a_new_result(tiny_bert, command, no_plots):
    shutil.copytree(tiny_bert, "bert")
    flags = "--model bert --method naive --max-train 20 --max-eval 5 --steps 1".split()
    command(train_command, *flags)
    Path("bert/train.log").write_text("This does not count.", "utf-8")
    assert "already finished" in command(train_command, *flags)[2]
    weights = load_file("bert/model.safetensors")
    save_file({name: -value for name, value in weights.items()}, "bert/new.safetensors")
    os.replace("bert/new.safetensors", "bert/model.safetensors")
    command(train_command, *flags)
    first, second = (open_run(folder).logits["final"]["dev"] for folder in Path("runs").iterdir())
    assert not torch.equal(first, second)


def test_a_function_that_the_program_made_is_never_taken_for_the_last_one(
    splits, tmp_path, monkeypatch, no_plots
):
    def scaled(run, sign):
        return train(run, "mine", run.new_model(), lambda m, batch: sign * cross_entropy(m, batch))

    monkeypatch.setitem(METHODS, "mine", partial(scaled, sign=1))
    fit(splits, model="toy", method="mine", epochs=1, out=tmp_path)
    METHODS["mine"] = partial(scaled, sign=-1)
    with pytest.raises(InputError, match="function that may have changed"):
        fit(splits, model="toy", method="mine", epochs=1, out=tmp_path)


def test_a_method_that_remembers_its_first_stage_ends_the_same_after_a_stop(
    splits, tmp_path, monkeypatch, no_plots
):
    def hardest_rows(run, stops):
        losses = torch.zeros(len(run.labels))

        def recording(model, batch):
            loss = cross_entropy(model, batch)
            losses[batch.rows] = loss.detach()
            return loss

        def second(model, batch):
            if stops and batch.step == 2:
                raise Stop
            return cross_entropy(model, batch)

        train(run, "first", run.new_model(), recording)
        return train(run, "second", run.new_model(), second, rows=losses.topk(64).indices)

    options = dict(model="toy", method="mine", epochs=2, checkpoint_every=0)
    monkeypatch.setitem(METHODS, "mine", partial(hardest_rows, stops=True))
    with pytest.raises(Stop):
        fit(splits, **options, out=tmp_path)
    METHODS["mine"] = partial(hardest_rows, stops=False)
    assert_close(fit(splits, **options, out=tmp_path).logits, fit(splits, **options).logits)


def test_a_stratifier_gives_each_rows_environment_or_a_membership(mine, splits):
    options = dict(model="toy", method="bai", epochs=1, envs=(3, 2))
    found = fit(splits, **options, stratifier="mine.by_length").partitions
    for n in (3, 2):
        assert found[n].argmax(1).tolist() == [len(text) % n for text in splits["train"].text_a]
    soft = fit(splits, **options, stratifier="mine.soft", out="run").partitions[3]
    assert soft.shape == (150, 3) and soft.min() > 0 and open_run("run").partitions[3].equal(soft)


@pytest.mark.parametrize(
    "flags, words",
    [
        ("--method mine.forgetful", "returned NoneType, and not a Model"),
        ("--method mine.absent", "has no attribute 'absent'"),
        ("--method mine.torch", "There is no --method mine.torch"),
    ]
    + [
        (f"--stratifier mine.{name}", "a number for each row")
        for name in ("nothing", "too_few", "names", "scores", "logits")
    ],
)
def test_a_mistake_in_ones_own_function_gets_one_message(mine, command, flags, words):
    status, _, err = command(train_command, *FLAGS, *flags.split())
    assert (status, err.count("error:")) == (2, 1) and words in err
