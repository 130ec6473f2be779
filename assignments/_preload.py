"""Importing this imports all that a task's tests may need, so that the grader does it only once.

It is also why the package still works after a task's process has lost the right to read it.
"""

import gc
import importlib
import pkgutil

import pytest  # noqa: F401
import torch._dynamo  # noqa: F401 (the first optimizer would import it, which takes seconds)

import bai_min

# A __main__ would run its command. speed.py needs transformers, which is slow and no task uses.
_LEFT_OUT = ("__main__", "speed")

for _module in pkgutil.walk_packages(bai_min.__path__, "bai_min."):
    if _module.name.rpartition(".")[2] not in _LEFT_OUT:
        importlib.import_module(_module.name)

gc.freeze()  # or each process would search all of these objects for garbage
