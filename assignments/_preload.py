"""Importing this imports all that a task's tests may need, so that the grader does it only once.

It is also why the package still works after a task's process has lost the right to read it.
"""

import gc
import importlib

import pytest  # noqa: F401
import torch._dynamo  # noqa: F401 (the first optimizer would import it, which takes seconds)
from course import MODULES

for _module in MODULES:
    importlib.import_module("bai_min." + _module.replace("/", "."))

gc.freeze()  # or each process would search all of these objects for garbage
