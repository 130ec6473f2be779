"""The paper's tables and figures, and ours: many runs that share their common stages."""

from .command import NAMES, main, rows_of
from .natural import Rows

__all__ = ["NAMES", "Rows", "main", "rows_of"]
