"""Two processes on gloo compute what one does. Run by torchrun, this file is each of them."""

import subprocess
import sys
from pathlib import Path

import torch
from torch.testing import assert_close

from bai_min import fit, open_run
from bai_min.run import folder as store
from bai_min.run.devices import on_device

# 97 rows leave a last batch of one, so one process has none. Most batches lack an environment.
SHARED = dict(max_train=97, max_eval=21, epochs=2, batch_size=6, dropout=0, lr=1e-3, device="cpu")
SHARED |= dict(precision="float32", penalty=1, probe_steps=16)
CASES = {
    "bai": dict(envs=(8, 2), select="dev"),
    "accumulated": dict(stratifier="random", accumulate=2),
    "reweight": dict(method="reweight"),
    "learned-mixin": dict(method="learned-mixin"),
    "bai-plus": dict(method="bai-plus", lr=1e-2),
    "dynamic": dict(method="bai-plus", dynamic=True, lr=1e-2),
    "made rows": dict(method="adjust", shortcut=("order", "words:doctor,lawyer,pilot"), steps=4),
}


def test_two_processes_match_one_and_resume(tmp_path, tiny_bert):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    local = [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    done = subprocess.run(
        [*torchrun, *local, __file__, tmp_path, tiny_bert], capture_output=True, timeout=600
    )
    assert done.returncode == 0, done.stderr.decode()
    assert done.stderr.count(b"fine: resuming after step") == 1
    for name, options in (CASES | {"bert": dict(model=tiny_bert)}).items():
        one, two = fit(**SHARED | options), open_run(tmp_path / name)
        assert_close(two.logits, one.logits, atol=1e-3, rtol=0)
        assert_close(two.partitions, one.partitions)
    assert_close(
        *(open_run(tmp_path / name).logits for name in ("whole", "resumed")), atol=0, rtol=0
    )


def each_process(folder, tiny_bert):
    for name, options in (CASES | {"bert": dict(model=tiny_bert)}).items():
        fit(**SHARED | options, out=folder / name)
    options, save = SHARED | dict(dropout=0.1, checkpoint_every=0), store.Store.save
    fit(**options, out=folder / "whole")

    def save_and_stop(self, name, value):
        save(self, name, value)
        if name == "fine" and value["step"] == 5:
            raise KeyboardInterrupt

    store.Store.save = save_and_stop
    try:
        fit(**options, out=folder / "resumed")
    except KeyboardInterrupt:
        fit(**options, out=folder / "resumed")


if __name__ == "__main__":
    with on_device(torch.device("cpu")):
        each_process(Path(sys.argv[1]), sys.argv[2])
