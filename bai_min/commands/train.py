"""The command line of `python -m bai_min.train`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..run.folder import default_folder
from ..run.options import Options, Parser
from ..run.presets import EDITION
from .fit import fit

_DESCRIPTION = """\
Train a text classifier so that it avoids shortcuts: features that predict the
label in the training rows, and fail elsewhere. The result is compared with
ordinary training. If a run is stopped, the same command resumes it.

examples:
  BAI on a small made-up task, in seconds:
    python -m bai_min.train

  The paper's experiment, in half an hour on a CPU:
    python -m bai_min.train --task mnli --preset laptop

  Make a trained model treat two countries alike, using your own file:
    python -m bai_min.train --train reviews.csv --repair MODEL --method adjust --shortcut words:India,Iraq"""  # noqa: E501


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("python -m bai_min.train", _DESCRIPTION)
    given = vars(parser.parse_args(argv))
    if "out" not in given:
        given["out"] = _folder_for(given)
    result = fit(**given)
    if os.environ.get("RANK", "0") == "0":  # of several processes, only the first prints
        print(result.table())


def _folder_for(given: dict[str, Any]) -> Path:
    """The folder in which any edition began this run, or else a new one."""
    for edition in range(1, EDITION + 1):
        options: dict[str, Any] = {"edition": edition} | given
        folder = default_folder(Options(**options))
        if (folder / "run.json").exists():
            break
    return folder
