"""What the presets mean, and what a run says first and last."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from bai_min import Options
from bai_min.commands.train import main
from bai_min.run.presets import LAPTOP_MODEL


def test_the_laptop_preset_repairs_on_mnli_and_fine_tunes_elsewhere():
    mnli, qqp = (Options(task=task, preset="laptop") for task in ("mnli", "qqp"))
    assert mnli.repair == mnli.model == qqp.model == LAPTOP_MODEL and qqp.repair is None
    assert mnli.reference == qqp.reference == "shallow"
    assert (
        Options(task="mnli").reference == Options(task="qqp", preset="small").reference == "naive"
    )


def test_what_is_given_beats_the_preset_and_survives_a_copy():
    options = Options(task="qqp", preset="laptop", epochs=2, max_train=7)
    assert (options.steps, options.max_train) == (None, 7)
    assert replace(options, seed=1).essentials() == options.essentials() | {"seed": 1}


def test_at_full_size_released_has_the_authors_numbers():
    options = Options(task="mnli", preset="released")
    assert (options.penalty, options.envs) == ((1e4, 100), (5, 2, 2, 2))
    assert (options.stratify_steps, options.head_init) == (3000, "random")


@pytest.mark.parametrize("cut", [{"max_train": 6400}, {"steps": 200}, {"epochs": 1}])
def test_a_short_run_of_released_starts_its_heads_equal_and_stops_eq_5_sooner(cut):
    options = Options(task="mnli", preset="released", **cut)
    assert (options.stratify_steps, options.head_init) == (300, "mean")


def test_on_a_cpu_the_full_task_points_to_the_laptop_before_anything_else(command, monkeypatch):
    monkeypatch.setattr("bai_min.commands.fit.Run", lambda *_: sys.exit(7))
    status, _, err = command(main, "--task", "mnli", "--device", "cpu")
    assert status == 7 and "bert-base-uncased" in err and "--preset laptop" in err


def test_the_first_line_comes_before_torch_is_imported():
    command = [sys.executable, "-X", "importtime", "-m", "bai_min.train", "--seed", "x"]
    err = subprocess.run(command, capture_output=True, text=True).stderr
    assert err.index("Loading PyTorch") < re.search(r"\| +torch", err).start()


def test_the_toys_story_fits_one_screen_and_its_figures_are_the_runs(command):
    status, out, err = command(main)
    assert status == 0 and (err + out).count("\n") <= 45  # a progress bar is drawn over, by "\r"
    assert max(map(len, out.splitlines())) <= 100
    (folder,) = Path("runs").iterdir()
    sizes = re.findall(r'"env_sizes": \[([^]]*)', (folder / "metrics.json").read_text())[0]
    text = " ".join(out.split())
    assert re.search(r"only (\d+) rows", text)[1] in sizes.replace(",", " ").split()
    assert "works" in out and "fails" in out and str(folder / "model") in out


def test_help_fits_two_screens_and_help_all_has_the_rest(command):
    _, short, _ = command(main, "--help")
    _, whole, _ = command(main, "--help-all")
    assert len(short.splitlines()) <= 48 and "--coarse-lr" in whole and "--coarse-lr" not in short
