"""Nothing is lost: runs resume exactly, and a folder is never overwritten by another run."""

import errno
import io
import json
import multiprocessing
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from stopping import EVERY_METHOD, Stop, contents, stopping
from torch.testing import assert_close

from bai_min import InputError, Options, commands, fit, open_run, train
from bai_min.commands.train import main as train_command
from bai_min.run import Run
from bai_min.run.folder import FORMAT

pytestmark = pytest.mark.usefixtures("no_plots")

QUICK = dict(model="toy", epochs=1, batch_size=64, checkpoint_every=0)
BAI = QUICK | EVERY_METHOD["bai"]
FLAGS = "--max-train 200 --max-eval 50 --epochs 1 --stratify-steps 5 --out run".split()


@pytest.fixture(scope="module")
def splits(splits):
    """Few rows to score, because each of the many restarts below tokenises them again."""
    return splits | {name: splits[name].take(range(20)) for name in ("dev", "ood")}


def fail_at_write(monkeypatch, number, error):
    """Make the file that is written in this place fail, just before it would be whole."""
    writes, fsync = count(1), os.fsync

    def failing(descriptor):
        if next(writes) == number:
            raise error
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", failing)


VARIANTS = EVERY_METHOD | {
    "select": BAI | dict(select="dev"),
    "select forgettable": dict(method="forgettable", select="ood"),
    "float16": BAI | dict(precision="float16"),
    "shallow": BAI | dict(reference="shallow"),
    "released": BAI | dict(preset="released", envs=(3, 2, 2)),
    "made rows": dict(method="adjust", shortcut=("order", "words:doctor,lawyer")),
    "dynamic": dict(method="bai-plus", probe_steps=6, dynamic=True, epochs=6),
}


@pytest.mark.parametrize("options", VARIANTS.values(), ids=VARIANTS)
def test_a_run_stopped_after_every_write_ends_the_same(splits, tmp_path, options):
    options = QUICK | options
    whole, tries = fit(splits, **options), 0
    while not (tmp_path / "metrics.json").exists():
        with stopping(), suppress(Stop):
            fit(splits, **options, out=tmp_path)
        tries += 1
        assert tries < 100
    assert tries > 4
    assert_close(open_run(tmp_path).logits, whole.logits, rtol=0, atol=0)
    steps = [line.split(",")[1] for line in (tmp_path / "losses.csv").read_text("utf-8").split()]
    assert steps.count("1") == len(whole.metrics["stages"])  # each stage's log has its beginning


def test_the_scale_of_float16_resumes(splits, tmp_path):
    def loss(model, batch):  # the first few steps overflow, until the scale is small enough
        return 1000 * train.cross_entropy(model, batch)

    def weights(folder):
        run = Run(Options(**QUICK, precision="float16"), splits)
        run = run.fork(run.options, folder)
        return train.train(run, "stage", run.new_model(), loss, steps=12).state_dict()

    with stopping("stage", step=8), pytest.raises(Stop):
        weights(tmp_path)
    assert torch.load(tmp_path / "checkpoints/stage.pt")["scaler"]["scale"] < 2**12
    assert_close(weights(tmp_path), weights(None), rtol=0, atol=0)


def test_a_full_disk_at_any_write_loses_nothing(splits, tmp_path, monkeypatch):
    options = BAI | {"batch_size": 150, "envs": 2}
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


@pytest.mark.parametrize("cause", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("room", [0, 100, 5000, 40_500])
def test_a_checkpoint_cut_short_keeps_the_old_one_and_names_the_cause(
    splits, tmp_path, monkeypatch, cause, room
):
    class SmallDisk(io.FileIO):
        def write(self, content):
            if self.tell() + len(content) > room:
                raise cause
            return super().write(content)

    run = Run(Options(**QUICK), splits).fork(Options(**QUICK), tmp_path)
    run.save("stage", torch.zeros(10_000))
    with monkeypatch.context() as patch, pytest.raises(type(cause)):
        patch.setattr(Path, "open", lambda path, mode: SmallDisk(path, mode))
        run.save("stage", torch.ones(10_000))
    assert run.load("stage").tolist() == [0] * 10_000
    assert not list(tmp_path.rglob("*.partial"))


def train_as_a_program(flags, log):
    """What `python -m bai_min.train FLAGS 2>LOG` does."""
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may have switched it off
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())
    sys.argv = ["train", *flags]
    commands.main("train")


@pytest.mark.skipif(os.name == "nt", reason="POSIX signals")
def test_real_signals_in_each_stage(tmp_path):
    folder = tmp_path / "run"
    flags = "--max-train 1500 --max-eval 50 --epochs 2 --tries 1 --checkpoint-every 0".split()
    flags += ["--reference", "shallow", "--select", "dev", "--out", str(folder)]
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
    options |= dict(reference="shallow", select="dev")
    assert_close(fit(**options, out=folder).logits, fit(**options).logits, rtol=0, atol=0)
    assert not list(folder.rglob("*.partial"))


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(splits, tmp_path, monkeypatch):
    plain = train.cross_entropy
    monkeypatch.setattr(train, "cross_entropy", lambda m, batch: plain(m, batch) / (batch.step < 2))
    with pytest.raises(InputError, match="not finite at step 3"):
        fit(splits, **BAI, out=tmp_path)
    saved = torch.load(tmp_path / "checkpoints/reference.pt", weights_only=True)
    assert saved["step"] == 2 and all(v.isfinite().all() for v in saved["model"].values())


@pytest.mark.parametrize("change", [{"heads": 2}, {"steps": 2}, {"steps": 5}], ids=str)
def test_a_stage_that_no_longer_fits_is_trained_again_with_all_after_it(splits, tmp_path, change):
    def two_stages(folder, heads=1, steps=3):
        run = Run(Options(**QUICK), splits)
        run = run.fork(run.options, folder)
        model = train.train(run, "one", run.new_model(heads), train.cross_entropy, steps=steps)
        teacher = run.outputs("one", model)

        def loss(model, batch):
            return (model(batch.inputs) - teacher[batch.rows]).square().mean()

        train.train(run, "two", run.new_model(), loss)
        return run.logits

    before = two_stages(tmp_path)
    after = two_stages(tmp_path, **change)
    assert_close(after, two_stages(None, **change), rtol=0, atol=0)
    assert not torch.equal(before["two"]["dev"], after["two"]["dev"])


def test_deleting_a_checkpoint_repeats_all_that_came_from_it(splits, tmp_path):
    fit(splits, **BAI, precision="bfloat16", out=tmp_path)
    for name in ("metrics.json", "checkpoints/reference.pt"):
        (tmp_path / name).unlink()
    assert_close(fit(splits, **BAI, out=tmp_path).logits, fit(splits, **BAI).logits)


# Refusals


@pytest.fixture
def stopped(command, monkeypatch, tmp_path):
    """The folder of a run that a full disk stopped, and a check that a command leaves it alone."""
    with monkeypatch.context() as patch:
        fail_at_write(patch, 6, OSError(errno.ENOSPC, "No space left on device"))
        status, _, err = command(train_command, *FLAGS)
    assert status == 2 and "Free some space" in err

    def refusal(*more):
        before = contents(tmp_path)
        status, _, err = command(train_command, *FLAGS, *more)
        assert (status, err.count("error:")) == (2, 1) and contents(tmp_path) == before
        return err

    return tmp_path / "run", refusal


def test_other_options(stopped):
    assert "lr is 0.01, not 0.5" in stopped[1]("--lr", 0.5)


def test_another_split(stopped, tmp_path):
    (tmp_path / "more.csv").write_text("text_a,text_b,label\na,b,entailment\n", "utf-8")
    assert "more has changed" in stopped[1]("--ood", "more.csv")


def test_a_second_process(stopped):
    with FileLock(stopped[0] / ".lock"):
        assert "Another process" in stopped[1]()


@pytest.mark.parametrize("name", ["checkpoints/reference.pt", "run.json"])
@pytest.mark.parametrize("damage", ["cut", "overwritten"])
def test_a_damaged_file(stopped, name, damage):
    path = stopped[0] / name
    data = path.read_bytes()
    half = len(data) // 2
    path.write_bytes(data[:half] + (b"" if damage == "cut" else b"?" * 9 + data[half + 9 :]))
    assert f"{path.name} is damaged" in stopped[1]()


def test_no_flipped_bit_of_a_checkpoint_is_loaded_as_another_value(splits, tmp_path):
    run = Run(Options(**QUICK), splits)
    run = run.fork(run.options, tmp_path)
    value = {"step": 3, "model": torch.arange(8.0)}
    run.save("stage", value)
    path = tmp_path / "checkpoints/stage.pt"
    data, refused = path.read_bytes(), 0
    for place in range(len(data)):
        path.write_bytes(data[:place] + bytes([data[place] ^ 1 << place % 8]) + data[place + 1 :])
        try:
            assert_close(run.load("stage"), value)
        except InputError:
            refused += 1
    assert refused > len(data) / 3  # the rest is padding, and fields that nothing reads


def test_a_checkpoint_cannot_run_code(stopped, tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(Maker(), stopped[0] / "checkpoints/reference.pt")
    assert "damaged" in stopped[1]() and not (tmp_path / "ran").exists()


def test_a_newer_format(stopped):
    (stopped[0] / "run.json").write_text(json.dumps({"format": FORMAT + 1}), encoding="utf-8")
    assert "newer" in stopped[1]()


def test_someones_other_files(stopped, tmp_path):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/metrics.json").write_bytes(b"mine")
    assert "holds something else" in stopped[1]("--out", "thesis")
    assert "holds something else" in stopped[1]("--out", "thesis/metrics.json")
    assert len(list((tmp_path / "thesis").iterdir())) == 1


def test_a_finished_run_with_a_changed_value_is_refused(splits, tmp_path):
    fit(splits, **BAI, out=tmp_path / "run")
    tensors = ["logits", "partitions", "model/model", "naive/model"]
    for number, name in enumerate(["metrics.json", *(f"{stem}.safetensors" for stem in tensors)]):
        path = shutil.copytree(tmp_path / "run", tmp_path / str(number)) / name
        data = path.read_bytes()
        changed = data.replace(b'"rows": 150', b'"rows": 151', 1)
        path.write_bytes(changed if changed != data else data[:-1] + bytes([data[-1] ^ 1]))
        with pytest.raises(InputError, match="is damaged"):
            run = open_run(tmp_path / str(number))
            run.predict(["a"], ["b"])
            run.naive.predict(["a"], ["b"])


def test_changed_rows_groups_or_genres(splits, tmp_path):
    def with_columns(group="genre", genre="genre"):
        return {
            name: replace(rows, extra={"group": rows.extra[group], "genre": rows.extra[genre]})
            for name, rows in splits.items()
        }

    fit(with_columns(), **QUICK, out=tmp_path)
    before = contents(tmp_path)
    fewer = with_columns() | {"dev": with_columns()["dev"].take(range(19))}
    for data in (fewer, with_columns(group="shortcut"), with_columns(genre="shortcut")):
        with pytest.raises(InputError, match="(dev|train) has changed"):
            fit(data, **QUICK, out=tmp_path)
    assert contents(tmp_path) == before
