"""Two processes on gloo compute what one does. Run by torchrun, this file is each of them."""

import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from unittest.mock import patch

import torch
from torch.testing import assert_close

from bai_min import fit, open_run
from bai_min.irm import irmv2_loss
from bai_min.run.devices import on_device
from bai_min.run.stratifiers import STRATIFIERS

# 97 rows leave a last batch of one, so one process has none. Most batches lack an environment.
SHARED = dict(max_train=97, max_eval=21, epochs=2, batch_size=6, dropout=0, lr=1e-3, device="cpu")
SHARED |= dict(precision="float32")
CLASSIFIER = Path(__file__).with_name("stored") / "release-0e6922f/classifier"
CASES = {
    "bai": dict(envs=(8, 2), penalty=1, select="dev"),
    "accumulated": dict(stratifier="random", penalty=1, accumulate=2),
    "shallow": dict(reference="shallow", penalty=1, model=CLASSIFIER, max_length=32),
    "repair": dict(repair=CLASSIFIER, penalty=1),
    "own stratifier": dict(stratifier="by-feature", penalty=1),
    "reweight": dict(method="reweight"),
    "learned-mixin": dict(method="learned-mixin"),
    "bai-plus": dict(method="bai-plus", lr=1e-2, probe_steps=16),
    "dynamic": dict(method="bai-plus", dynamic=True, lr=1e-2, probe_steps=16),
    "made rows": dict(method="adjust", shortcut=("order", "words:doctor,lawyer,pilot"), steps=4),
}


def by_feature(run, n):
    """It makes a pass over the rows, which the processes share."""
    return run.outputs("fresh", run.new_model().encoder)[:, :n].argmax(dim=1)


def test_two_processes_match_one_and_resume(tmp_path, monkeypatch):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    local = [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    done = subprocess.run([*torchrun, *local, __file__, tmp_path], capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode()
    assert done.stderr.count(b"fine: resuming after step 5") == 1
    monkeypatch.setitem(STRATIFIERS, "by-feature", by_feature)
    for name, options in CASES.items():
        one, two = fit(**SHARED | options), open_run(tmp_path / name)
        assert_close(two.logits, one.logits, atol=1e-3, rtol=0)
        assert_close(two.partitions, one.partitions)
    assert_close(
        *(open_run(tmp_path / name).logits for name in ("whole", "resumed")), atol=0, rtol=0
    )


def each_process(folder):
    for name in ("save", "stages", "comparison", "losses"):  # drawing takes longer than the runs
        patch(f"bai_min.output.plots.{name}").start()
    STRATIFIERS["by-feature"] = by_feature
    for name, options in CASES.items():
        fit(**SHARED | options, out=folder / name)

    options = SHARED | dict(dropout=0.1, checkpoint_every=0)
    fit(**options, out=folder / "whole")
    with patch("bai_min.train.irmv2_loss", stop_at_call(6)), suppress(KeyboardInterrupt):
        fit(**options, out=folder / "resumed")
    fit(**options, out=folder / "resumed")


def stop_at_call(number):
    calls = count(1)

    def loss(*arguments):
        if next(calls) == number:
            raise KeyboardInterrupt
        return irmv2_loss(*arguments)

    return loss


if __name__ == "__main__":
    with on_device(torch.device("cpu")):
        each_process(Path(sys.argv[1]))
