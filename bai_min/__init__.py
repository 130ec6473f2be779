"""BAI, Bottom-up Automatic Intervention: train a text classifier that avoids shortcuts.

A shortcut is a feature that predicts the label in the training rows and fails elsewhere. BAI splits
those rows into subsets, called environments, so that the shortcut holds in some and fails in
others. It then trains a model that does well in all of them.

The method is in data.py, stratify.py, irm.py, train.py and evaluate.py. Start with train.py.
To use it on your own data, start with `audit`, `fit` and `compare`.
"""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # for editors and type checkers
    from .commands.compare import compare
    from .commands.fit import fit
    from .data import InputError, Pairs
    from .methods import METHODS
    from .run.options import Options
    from .run.results import open_run

__all__ = ["METHODS", "InputError", "Options", "Pairs", "compare", "fit", "open_run"]

_MODULE_OF = {
    "METHODS": ".methods",
    "InputError": ".data",
    "Options": ".run.options",
    "Pairs": ".data",
    "compare": ".commands.compare",
    "fit": ".commands.fit",
    "open_run": ".run.results",
}

# Python sets argv[0] to "-m" while it looks for the module of `python -m bai_min.NAME`.
_is_command = sys.argv[:1] == ["-m"] and any(word.startswith("bai_min.") for word in sys.orig_argv)
if _is_command and "--help" not in sys.argv and os.environ.get("RANK", "0") == "0":
    print("Loading PyTorch...", file=sys.stderr)


def __getattr__(name: str) -> Any:
    # We import on first use. Otherwise `python -m bai_min.train` would load train.py twice.
    if name == "audit":  # a module, which can also be called as its function `audit`
        return import_module(".audit", __name__)
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
