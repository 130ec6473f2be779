"""From files to Pairs: formats, columns and labels, the tasks and their downloads."""

from .labelled import UNOFFICIAL_PAWS, read_files, read_pairs
from .labels import MAX_CLASSES
from .text import MAX_LINE

__all__ = ["MAX_CLASSES", "MAX_LINE", "UNOFFICIAL_PAWS", "read_files", "read_pairs"]
