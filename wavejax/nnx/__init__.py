"""The layers of `wavejax.nn` as Flax NNX modules, over the same pure `init` and `apply` functions.

A layer's parameters have the names and shapes of its Linen counterpart's.
"""

from wavejax.nnx.convolutions import Conv, LocalResponseNorm, WTConv
from wavejax.nnx.dualtree import Gain, Invariant, Scatter, compute_penalty
from wavejax.nnx.resampling import DWT, IDWT, Lifting, Pool

__all__ = [
    "DWT",
    "IDWT",
    "Conv",
    "Gain",
    "Invariant",
    "Lifting",
    "LocalResponseNorm",
    "Pool",
    "Scatter",
    "WTConv",
    "compute_penalty",
]
