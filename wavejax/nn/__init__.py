"""Flax Linen layers. They compute in the dtype of their input, and all parameters are real.

Each layer's module also has it as pure `init` and `apply` functions, for Equinox or plain JAX.
`wavejax.nnx` has the same layers as NNX modules.
"""

from wavejax.nn.conv import Conv
from wavejax.nn.dwt import DWT, IDWT
from wavejax.nn.gain import Gain
from wavejax.nn.invariant import Invariant
from wavejax.nn.lifting import Lifting
from wavejax.nn.normalization import LocalResponseNorm
from wavejax.nn.pool import Pool
from wavejax.nn.scattering import Scatter
from wavejax.nn.wtconv import WTConv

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
]
