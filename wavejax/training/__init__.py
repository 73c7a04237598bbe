"""The trainer, and the runs that it writes. It depends on no particular layer or task."""

from wavejax.training.experiment import train
from wavejax.training.exporting import export
from wavejax.training.trained_model import Run, load

__all__ = ["Run", "export", "load", "train"]
