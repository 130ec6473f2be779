"""All that surrounds the loop: options, the run folder, devices, encoders and results."""

from .full import Run

__all__ = ["Run"]
