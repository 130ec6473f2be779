"""BAI, Bottom-up Automatic Intervention: train a text classifier that avoids shortcuts.

A shortcut is a feature that predicts the label in the training rows and fails elsewhere. BAI splits
those rows into subsets, called environments, so that the shortcut holds in some and fails in
others. It then trains a model that does well in all of them.

The method is in data.py, stratify.py, irm.py, train.py and evaluate.py. Start with train.py.
To use it on your own data, start with `fit`, `compare` and `bai_min.audit.audit`.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # for editors and type checkers
    from .commands._compare import compare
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
    "compare": ".commands._compare",
    "fit": ".commands.fit",
    "open_run": ".run.results",
}


def __getattr__(name: str) -> Any:
    # We import on first use. Otherwise `python -m bai_min.train` would load train.py twice.
    if name in _MODULE_OF:
        return getattr(import_module(_MODULE_OF[name], __name__), name)
    is_public = name.isidentifier() and not name.startswith("_")
    if is_public and find_spec(f"{__name__}.{name}"):  # a submodule, such as bai_min.audit
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
