"""From files to Pairs: formats, columns and labels, the tasks and their downloads."""

from .labelled import read_files, read_pairs

__all__ = ["read_files", "read_pairs"]
