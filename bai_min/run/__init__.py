"""All that surrounds the loop: options, rows, models, the run folder and results."""

from .full import Run

__all__ = ["Run"]
