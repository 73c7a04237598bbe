"""Scattering as a layer."""

from typing import Any

from flax import linen as nn
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from wavejax.nn.parameters import Parameters, convert_input
from wavejax.transforms.scattering import scatter


def init() -> dict[str, Array]:
    """Returns the parameters of `Scatter`, which has none."""
    return {}


def apply(parameters: Parameters, x: ArrayLike, **options: Any) -> Array:
    """Applies `wavejax.scatter`, with the signature of the other layers' `apply`.

    Args:
      parameters: From `init`. It is empty.
      x: Shape `(..., H, W, C)`.
      **options: The keyword arguments of `wavejax.scatter`.

    Returns:
      The result of `wavejax.scatter`.
    """
    return scatter(x, **options)


class Scatter(nn.Module):
    """`wavejax.scatter` as a layer. It has no parameters, and `scatter_labels` names its channels.

    Attributes:
      biort: The filters of each order's finest scale.
      levels: The number of scales. The output has `1 / 2**levels` of the height and width.
      max_order: The maximum scattering order. With `levels=1` the order is 1.
      qshift: The filters of the coarser scales.
      dtype: The dtype of the output. `None` keeps the input's.

    Example:
      >>> import numpy as np
      >>> Scatter(levels=3).apply({}, np.ones((8, 32, 32, 3))).shape
      (8, 4, 4, 381)
    """

    biort: str = "near_sym_a"
    levels: int = 1
    max_order: int = 2
    qshift: str = "qshift_a"
    dtype: DTypeLike | None = None

    def __call__(self, x: ArrayLike) -> Array:
        x = convert_input(x, self.dtype)
        return scatter(
            x, levels=self.levels, max_order=self.max_order, biort=self.biort, qshift=self.qshift
        )
