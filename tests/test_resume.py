"""Nothing is lost: runs resume exactly, and a folder is never overwritten by another run."""

import errno
import json
import multiprocessing
import os
import shutil
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from torch.testing import assert_close

from bai_min import METHODS, InputError, commands, fit, open_run, train
from bai_min.commands.evaluate import main as evaluate_command
from bai_min.commands.train import main as train_command
from bai_min.experiments.command import main as experiments_command
from bai_min.run import folder as store
from bai_min.run.classifier import Classifier

QUICK = dict(model="toy", epochs=1, batch_size=64, stratify_steps=5, checkpoint_every=0)
FLAGS = "--max-train 200 --max-eval 50 --epochs 1 --stratify-steps 5 --out run".split()
STORED = sorted(Path(__file__).with_name("stored").glob("format-*"))


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".lock"}


@pytest.fixture(scope="module")
def splits(splits):
    """Few rows to score, because each of the many restarts below tokenises them again."""
    return splits | {name: splits[name].take(range(20)) for name in ("dev", "ood")}


def draw_nothing(monkeypatch):
    """Drawing takes longer than these runs do."""
    for name in ("save", "stages", "comparison", "losses"):
        monkeypatch.setattr(f"bai_min.output.plots.{name}", lambda *_: None)
    monkeypatch.setattr("bai_min.shortcuts.pictures.environments", lambda *_: None)


@pytest.fixture
def no_plots(monkeypatch):
    draw_nothing(monkeypatch)


@pytest.fixture(scope="module")
def finished(splits, tmp_path_factory):
    """The folder of a finished run, to be copied."""
    folder = tmp_path_factory.mktemp("finished")
    with pytest.MonkeyPatch.context() as patch:
        draw_nothing(patch)
        fit(splits, **QUICK, out=folder)
    return folder


def fail_at_write(monkeypatch, number, error):
    """Make the file that is written in this place fail, just before it would be whole."""
    writes, fsync = iter(range(1, 10**6)), os.fsync

    def failing(descriptor):
        if next(writes) == number:
            raise error
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", failing)


@pytest.mark.parametrize(
    "options",
    [{"method": method} for method in METHODS]
    + [{"select": "dev"}, {"precision": "float16"}, {"preset": "released", "envs": (3, 2, 2)}]
    + [{"method": "bai-plus", "dynamic": True, "epochs": 6}],
    ids=str,
)
def test_a_run_stopped_after_every_write_ends_the_same(
    splits, tmp_path, monkeypatch, no_plots, options
):
    options = QUICK | {"probe_steps": 6} | options
    whole, save, stops = fit(splits, **options), store.Store.save, 0

    def save_and_stop(self, name, value):
        save(self, name, value)
        if self.folder:
            raise KeyboardInterrupt

    monkeypatch.setattr(store.Store, "save", save_and_stop)
    while not (tmp_path / "metrics.json").exists():
        try:
            fit(splits, **options, out=tmp_path)
        except KeyboardInterrupt:
            stops += 1
            assert stops < 100
    assert stops > 3
    assert_close(open_run(tmp_path).logits, whole.logits, rtol=0, atol=0)
    steps = [line.split(",")[1] for line in (tmp_path / "losses.csv").read_text("utf-8").split()]
    assert steps.count("1") == len(whole.metrics["stages"])  # each stage's log has its beginning


def test_a_full_disk_at_any_write_loses_nothing(splits, tmp_path, monkeypatch, no_plots):
    options = QUICK | {"batch_size": 150, "envs": 2}
    whole = fit(splits, **options)
    for number in range(1, 100):
        folder = tmp_path / str(number)
        with monkeypatch.context() as patch:
            fail_at_write(patch, number, OSError(errno.ENOSPC, "No space left on device"))
            try:
                fit(splits, **options, out=folder)
                break
            except OSError:
                assert not list(folder.rglob("*.partial"))
        fit(splits, **options, out=folder)
        assert_close(open_run(folder).logits, whole.logits, rtol=0, atol=0)
    assert 15 < number < 99


def train_as_a_program(flags, log):
    """What `python -m bai_min.train FLAGS 2>LOG` does."""
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may have switched it off
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())
    sys.argv = ["train", *flags]
    commands.main("train")


@pytest.mark.skipif(os.name == "nt", reason="POSIX signals")
def test_real_signals_in_each_stage(tmp_path, no_plots):
    folder = tmp_path / "run"
    flags = "--max-train 1500 --max-eval 50 --epochs 2 --tries 1 --checkpoint-every 0".split()
    flags += ["--out", str(folder)]
    # The imports take longer than the run, so the three processes share them.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "bai_min.commands.train"])
    stops = {"reference": signal.SIGINT, "fine": signal.SIGKILL, "coarse-1": signal.SIGTERM}
    for stage, number in stops.items():
        log = tmp_path / f"{stage}.log"
        process = context.Process(target=train_as_a_program, args=(flags, log))
        process.start()
        while process.is_alive() and not (folder / f"checkpoints/{stage}.pt").exists():
            time.sleep(0.002)
        os.kill(process.pid, number)
        process.join()
        assert b"Writing to" in log.read_bytes() and b"Traceback" not in log.read_bytes()
        assert process.exitcode == (-number if number == signal.SIGKILL else 128 + number)
    options = dict(max_train=1500, max_eval=50, epochs=2, tries=1)
    assert_close(fit(**options, out=folder).logits, fit(**options).logits, rtol=0, atol=0)


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(splits, tmp_path, monkeypatch):
    plain = train.cross_entropy
    monkeypatch.setattr(train, "cross_entropy", lambda m, batch: plain(m, batch) / (batch.step < 2))
    with pytest.raises(InputError, match="not finite at step 3"):
        fit(splits, **QUICK, out=tmp_path)
    saved = torch.load(tmp_path / "checkpoints/reference.pt", weights_only=True)
    assert saved["step"] == 2 and all(v.isfinite().all() for v in saved["model"].values())


@pytest.fixture
def stopped(command, monkeypatch, tmp_path):
    """The folder of a run that a full disk stopped, and a check that a command leaves it alone."""
    with monkeypatch.context() as patch:
        fail_at_write(patch, 5, OSError(errno.ENOSPC, "No space left on device"))
        status, _, err = command(train_command, *FLAGS)
    assert status == 2 and "Free some space" in err

    def refusal(*more):
        before = contents(tmp_path)
        status, _, err = command(train_command, *FLAGS, *more)
        assert status == 2 and contents(tmp_path) == before
        return err

    return tmp_path / "run", refusal


def test_another_configuration(stopped):
    assert "--lr 0.01, not 0.5" in stopped[1]("--lr", 0.5)


def test_a_second_process(stopped):
    with FileLock(stopped[0] / ".lock"):
        assert "Another process" in stopped[1]()


@pytest.mark.parametrize("name", ["checkpoints/reference.pt", "run.json"])
@pytest.mark.parametrize("damage", ["cut", "overwritten"])
def test_a_damaged_file(stopped, name, damage):
    path = stopped[0] / name
    data = path.read_bytes()
    half = len(data) // 2
    path.write_bytes(data[:half] + (b"" if damage == "cut" else bytes(9) + data[half + 9 :]))
    assert f"{path.name} is damaged" in stopped[1]()


def test_no_flipped_bit_of_a_checkpoint_is_loaded_as_another_value(tmp_path):
    value, kept = {"step": 3, "model": torch.arange(8.0)}, store.Store(tmp_path)
    kept.save("stage", value)
    data, refused = (path := tmp_path / "checkpoints/stage.pt").read_bytes(), 0
    for place in range(len(data)):
        path.write_bytes(data[:place] + bytes([data[place] ^ 1 << place % 8]) + data[place + 1 :])
        try:
            assert_close(kept.load("stage"), value)
        except InputError:
            refused += 1
    assert refused > len(data) - 30  # all but the words that announce the digest


@pytest.mark.parametrize(
    "name",
    ["logits.safetensors", "partitions.safetensors", "model/model.safetensors", "metrics.json"],
)
def test_a_finished_run_with_a_changed_value_is_refused(finished, tmp_path, name):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    data = (tmp_path / name).read_bytes()
    changed = data.replace(b'"rows": 150', b'"rows": 151', 1)
    (tmp_path / name).write_bytes(changed if changed != data else data[:-1] + bytes([data[-1] ^ 1]))
    with pytest.raises(InputError, match="is damaged"):
        open_run(tmp_path).predict(["a"], ["b"])


def test_deleting_a_checkpoint_repeats_all_that_came_from_it(splits, tmp_path, no_plots):
    fit(splits, **QUICK, precision="bfloat16", out=tmp_path)
    shutil.rmtree(tmp_path / "model")
    for name in ("metrics.json", "checkpoints/reference.pt"):
        (tmp_path / name).unlink()
    assert_close(fit(splits, **QUICK, out=tmp_path).logits, fit(splits, **QUICK).logits)


def test_a_checkpoint_cannot_run_code(stopped, tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(Maker(), stopped[0] / "checkpoints/reference.pt")
    assert "damaged" in stopped[1]() and not (tmp_path / "ran").exists()


def test_a_newer_format(stopped):
    (stopped[0] / "run.json").write_text(json.dumps({"format": store.FORMAT + 1}), encoding="utf-8")
    assert "newer" in stopped[1]()


def test_someones_other_files(stopped, tmp_path):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/metrics.json").write_bytes(b"mine")
    assert "other files" in stopped[1]("--out", "thesis")
    assert "is a file" in stopped[1]("--out", "thesis/metrics.json")
    assert len(list((tmp_path / "thesis").iterdir())) == 1


def test_changed_data(splits, finished, tmp_path):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="dev changed"):
        fit(splits | {"dev": splits["dev"].take(range(19))}, **QUICK, out=tmp_path)
    assert contents(tmp_path) == before


def test_changed_groups_and_a_damaged_naive_model(splits, tmp_path, no_plots):
    def grouped(column):
        return {k: replace(v, extra={"group": v.extra[column]}) for k, v in splits.items()}

    fit(grouped("genre"), **QUICK, max_length=200, out=tmp_path)
    with pytest.raises(InputError, match="changed"):
        fit(grouped("shortcut"), **QUICK, max_length=200, out=tmp_path)
    assert Classifier(tmp_path / "naive").max_length == 200
    weights = tmp_path / "naive/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    with pytest.raises(InputError, match="is damaged"):
        Classifier(tmp_path / "naive")


def test_every_format_has_a_stored_run():
    assert [path.name for path in STORED] == [f"format-{v + 1}" for v in range(store.FORMAT)]


@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.name)
def test_a_stored_run_opens_whole_and_resumes(command, tmp_path, stored):
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    run = open_run("finished")
    assert list(run.logits) == ["reference", "fine", "coarse-1", "final"]
    assert run.reference.shape == (40, 2) and list(run.partitions) == [3, 2]
    scores = json.loads(command(evaluate_command, "finished", "--json")[1])
    for split, then in run.metrics["scores"]["bai"].items():
        assert {key: scores[split][key] for key in then} == then
    assert (
        command(
            train_command,
            *Path("flags.txt").read_text(encoding="utf-8").split(),
            "--out",
            "finished",
        )[1]
        == run.table() + "\n"
    )

    status, _, err = command(
        train_command, *Path("flags.txt").read_text(encoding="utf-8").split(), "--out", "stopped"
    )
    assert status == 0 and "fine: resuming after step 2 of" in err
    assert_close(open_run("stopped").logits, run.logits, atol=1e-3, rtol=0)


def test_a_stored_run_is_found_under_its_default_name_and_keeps_its_settings(
    command, tmp_path, no_plots
):
    shutil.copytree(STORED[0], tmp_path, dirs_exist_ok=True)
    folder = "runs/train-bai-paper-seed0-c3d70895"  # as the first release named it
    shutil.copytree("stopped", folder)
    status, _, err = command(train_command, *Path("flags.txt").read_text("utf-8").split())
    assert status == 0 and "fine: resuming" in err and "of an earlier release" in err
    assert open_run(folder).options.penalty == (100,)


def test_a_stored_experiment_resumes_and_only_a_changed_method_is_repeated(command, tmp_path):
    shutil.copytree(STORED[0], tmp_path, dirs_exist_ok=True)
    shutil.copytree(STORED[0].with_name("experiments-1"), tmp_path / "x")
    flags = ["table2", "--rows", "bai", *Path("flags.txt").read_text("utf-8").split(), "--out", "x"]
    results = []
    for more in (["--edition", 1], []):
        before = contents(tmp_path / "x/results")
        assert command(experiments_command, *flags, *more)[0] == 0
        after = contents(tmp_path / "x/results")
        (new,) = after.keys() - before.keys()
        assert before.items() < after.items()
        results.append(json.loads(after[new]))
    assert len(list(tmp_path.glob("x/shared/*/checkpoints/fine-*"))) == 1
    assert results[0]["accuracy"] == open_run("finished").metrics["accuracy"]
    assert results[1]["config"]["penalty"] != results[0]["config"]["penalty"]
