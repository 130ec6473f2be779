"""The command line of `python -m bai_min.train`."""

import os
from collections.abc import Sequence
from typing import Any

from ..run.folder import default_folder
from ..run.options import Options, Parser
from ..run.presets import EDITION
from .fit import fit


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("python -m bai_min.train", "Train BAI or a baseline, and score it.")
    given = vars(parser.parse_args(argv))
    if "out" not in given:  # the folder in which an earlier edition began this run, or today's
        editions: list[dict[str, Any]] = [{"edition": e + 1} | given for e in range(EDITION)]
        folders = [default_folder(Options(**options)) for options in editions]
        given["out"] = next((f for f in folders if (f / "run.json").exists()), folders[-1])
    result = fit(**given)
    if os.environ.get("RANK", "0") == "0":
        print(result.table())
