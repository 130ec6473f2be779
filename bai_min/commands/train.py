"""The command line of `python -m bai_min.train`."""

import os
from collections.abc import Sequence

from ..run.folder import default_folder
from ..run.options import Options, Parser
from .fit import fit


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("python -m bai_min.train", "Train BAI or a baseline, and score it.")
    given = vars(parser.parse_args(argv))
    given.setdefault("out", default_folder(Options(**given)))
    result = fit(**given)
    if os.environ.get("RANK", "0") == "0":
        print(result.table())
