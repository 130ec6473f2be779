"""Names that an earlier release had in another module, and that still work there.

A module could import such a name back, but the three below would then import from a later layer
of the package. They ask for it only when a program does.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

# {the module that had the name: {the name: the module that has it now}}
_MOVED = {
    "bai_min.data": {
        "checked": "bai_min.reader.lists",
        "class_names": "bai_min.run.splits",
        "hold_out": "bai_min.run.splits",
        "load_splits": "bai_min.run.splits",
        "plant": "bai_min.shortcuts.planting",
        "planted_word": "bai_min.shortcuts.planting",
        "prepare": "bai_min.run.splits",
        "sample": "bai_min.run.splits",
    },
    "bai_min.stratify": {
        "confidences": "bai_min.run.stratifiers",
        "eiil_matrix": "bai_min.methods.baselines",
        "kmeans": "bai_min.run.stratifiers",
    },
    "bai_min.output.plots": {
        "environments": "bai_min.shortcuts.pictures",
        "label_by_overlap": "bai_min.shortcuts.pictures",
    },
}


def _find_moved_names(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of this module. Python calls it for any name that the module lacks."""
    moved = _MOVED[module]

    def find(name: str) -> Any:
        if name in moved:
            return getattr(import_module(moved[name]), name)
        if name == "__all__":  # `from module import *` asks for this
            own = [key for key in vars(sys.modules[module]) if not key.startswith("_")]
            return own + list(moved)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find
