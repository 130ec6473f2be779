"""What an earlier release stored opens, and resumes, for ever."""

import json
import shutil
from pathlib import Path

import pytest
from stopping import Stop, contents, stopping
from torch.testing import assert_close

from bai_min import Options, open_run
from bai_min.commands.evaluate import main as evaluate_command
from bai_min.commands.train import main as train_command
from bai_min.reader import read_pairs
from bai_min.run.folder import FORMAT, default_folders

STORED = Path(__file__).with_name("stored")
RUNS = [path.parent.relative_to(STORED).as_posix() for path in sorted(STORED.rglob("flags.txt"))]


@pytest.fixture(params=RUNS)
def stored(request, tmp_path, command, no_plots):
    """Copies a release's files to the current folder. Gives one run's folder and flags."""
    release, _, name = request.param.partition("/")
    shutil.copytree(STORED / release, tmp_path, dirs_exist_ok=True)
    return Path(name), Path(name, "flags.txt").read_text(encoding="utf-8").split()


def test_every_format_has_a_stored_run():
    assert all((STORED / f"format-{number + 1}/finished").is_dir() for number in range(FORMAT))


def test_a_finished_run_is_scored_again_on_its_own_rows(stored, command):
    run = open_run(stored[0] / "finished")
    scores = json.loads(command(evaluate_command, run.folder, "--json")[1])
    then = run.scores[run.options.method]
    assert list(scores) == list(then)
    # Rows that the run trained on no longer count, and an early dev could hold copies of them.
    for split in {"ood"} if stored[0].name == "copies" else then:
        assert scores[split]["rows"] == then[split]["rows"]
        assert scores[split]["per_class"] == then[split]["per_class"]

    command(evaluate_command, run.folder, "--split", "dev", "--save-rows", "dev-rows.csv")
    assert read_pairs("dev-rows.csv").sha256() == run.metrics["data"]["dev"]["sha256"]


def test_a_finished_run_needs_nothing_but_its_own_folder(stored, tmp_path_factory, monkeypatch):
    rows = read_pairs("ood.csv")
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    shutil.copytree(stored[0] / "finished", elsewhere / "run")
    monkeypatch.chdir(elsewhere)
    run = open_run("run")
    assert list(run.logits) == [*(stage["id"] for stage in run.metrics["stages"]), "final"]
    assert_close(run.probabilities(rows.text_a, rows.text_b), run.logits["final"]["ood"].softmax(1))
    assert run.options.lr == 0.01 and run.options.method in repr(run)
    assert run.verdict.get("text", "") in run.table()


def test_a_finished_run_of_other_code_is_refused_with_how_to_open_it(stored, command, tmp_path):
    before, folder = contents(tmp_path), stored[0] / "finished"
    status, _, err = command(train_command, *stored[1], "--out", folder)
    assert status == 2 and f"open_run({str(folder)!r})" in err and contents(tmp_path) == before


def test_a_stopped_run_resumes_and_says_that_the_code_has_changed(stored, command):
    folder, flags = stored
    before = contents(folder)
    status, _, err = command(train_command, *flags, "--out", folder / "stopped", "--seed", 1)
    assert status == 2 and "seed is 0, not 1" in err and contents(folder) == before

    status, _, err = command(train_command, *flags, "--out", folder / "stopped")
    assert status == 0 and "Other code began" in err
    resumed, finished = (open_run(folder / name) for name in ("stopped", "finished"))
    assert err.count("resuming after step") >= 1
    assert resumed.options.essentials() == finished.options.essentials()
    assert list(resumed.logits) == list(finished.logits)
    assert_close(resumed.logits, finished.logits, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "stored, name",
    [
        ("format-1", "train-bai-paper-seed0-c3d70895"),
        ("release-bace0e5/released", "train-bai-released-seed0-c1c6fdf4"),
        ("release-bace0e5/laptop", "train-jtt-laptop-seed0-39c794bf"),
    ],
    indirect=["stored"],
)
def test_a_stopped_run_is_found_in_its_default_folder_until_it_ends(stored, name, command):
    folder = shutil.copytree(stored[0] / "stopped", Path("runs", name))
    with stopping(), pytest.raises(Stop):
        command(train_command, *stored[1])
    status, _, err = command(train_command, *stored[1])
    assert status == 0 and "resuming" in err and list(Path("runs").iterdir()) == [folder]
    assert open_run(folder).options.penalty == open_run(stored[0] / "finished").options.penalty


@pytest.mark.parametrize("stored", ["release-bace0e5/laptop"], indirect=True)
def test_on_other_rows_the_same_command_starts_anew_with_todays_options(stored, command):
    old = shutil.copytree(stored[0] / "stopped", Path("runs/train-jtt-laptop-seed0-39c794bf"))
    before = contents(old)
    shutil.copy("train.csv", "ood.csv")
    status, _, err = command(train_command, *stored[1])
    assert status == 0 and "Other code" not in err and contents(old) == before
    assert len(list(Path("runs").iterdir())) == 2


@pytest.mark.parametrize(
    "given, name",
    [
        ({}, "toy-bai-paper-seed0-50e58fe1"),
        (dict(task="qqp", preset="small", steps=3), "qqp-bai-small-seed0-96cdc221"),
        (dict(train="a.csv"), "a-bai-paper-seed0-7175ded4"),
        (
            dict(train="a.csv", method="naive", seed=2, ood=["b.csv"]),
            "a-naive-paper-seed2-de7b64a9",
        ),
        (dict(train="a.csv", method="jtt", preset="released"), "a-jtt-released-seed0-92a4bfdc"),
        (
            dict(train="a.csv", repair="classifier", method="adjust", shortcut=["overlap"]),
            "a-adjust-paper-seed0-d0dec23f",
        ),
        (dict(task="fever", preset="laptop", epochs=2, lr=1e-4), "fever-bai-laptop-seed0-4e9cd970"),
        pytest.param(
            dict(task="mnli", preset="laptop"),
            "mnli-bai-laptop-seed0-50e58fe1",
            marks=pytest.mark.pretrained,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_names_that_bace0e5_gave_its_folders(given, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED / "release-0e6922f/classifier", "classifier")
    for folder in (name, name[:-8] + "0" * 8):
        Path("runs", folder).mkdir(parents=True)
        shutil.copy(STORED / "release-bace0e5/laptop/stopped/run.json", Path("runs", folder))
    found, _ = default_folders(Options(**given), given)
    assert found == Path("runs", name)
