"""What shortcuts a data set has, and whether a model takes them. See docs/audit.md.

_call.py       `audit`, which does the steps below in order. command.py is its command line.
_subject.py    reads the rows, and loads the model
findings.py    counts what goes with the label
probes.py      tests the model on each finding
report.py      says it in words
"""

from ._call import audit

__all__ = ["audit"]
