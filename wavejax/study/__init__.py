"""Studies, which compare variants over many runs, and analyses of one trained model."""

from wavejax.study.comparison import compare

__all__ = ["compare"]
