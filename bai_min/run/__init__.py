"""All that surrounds the loop: options, the run folder, devices, encoders and results."""

from .folder import read_partitions, read_tensors
from .full import Run
from .stratifiers import with_genre

__all__ = ["Run", "read_partitions", "read_tensors", "with_genre"]
