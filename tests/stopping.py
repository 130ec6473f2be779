"""What the tests of resuming share, also within the processes that they start."""

import os
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch

from bai_min import METHODS

# Each method, with the options that it needs to do its work on a few rows of the toy.
EVERY_METHOD = {name: {"method": name} for name in METHODS} | {
    "bai": dict(method="bai", stratify_steps=5),
    "adjust": dict(method="adjust", shortcut=("overlap", "word-a:that")),
    "bai-plus": dict(method="bai-plus", probe_steps=6),
}


class Stop(BaseException):
    """Ends a run, as Ctrl-C would."""


@contextmanager
def stopping(stage=None, step=None):
    """Stop once this checkpoint is on the disk. By default, once any checkpoint or cache is."""
    replace = os.replace

    def replace_and_stop(source, target):
        replace(source, target)
        is_due = Path(target).suffix == ".pt" and stage in (None, Path(target).stem)
        if is_due and (step is None or torch.load(target, map_location="cpu")["step"] == step):
            raise Stop

    with patch.object(os, "replace", replace_and_stop):
        yield


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".lock"}
