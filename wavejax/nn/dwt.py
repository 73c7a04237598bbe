"""One level of the discrete wavelet transform and its inverse, as layers with no parameters."""

import dataclasses
from collections.abc import Sequence

from flax import linen as nn
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from wavejax.nn.parameters import convert_input
from wavejax.pooling import pool, unpool
from wavejax.transforms.wavelets import WaveletLike


class DWT(nn.Module):
    """Downsamples by 2 without loss, by stacking the `2**ndim` subbands along the channels.

    It is `pool(x, "lift2", padding="SAME")`: an odd axis is extended by its last sample. For images
    the subbands are the approximation, then the horizontal, vertical and diagonal details. In
    general, subband `b` is highpass along spatial axis `i` if bit `i` of `b` is set.

    Attributes:
      wavelet: Any wavelet that `lwt2` takes.
      ndim: The number of spatial axes: 1 for signals, 2 for images, 3 for volumes and video.
      dtype: The dtype of the output. `None` keeps the input's.

    Example:
      >>> import numpy as np
      >>> DWT("db2").apply({}, np.ones((8, 31, 32, 3))).shape
      (8, 16, 16, 12)
    """

    wavelet: WaveletLike = "haar"
    ndim: int = dataclasses.field(default=2, kw_only=True)
    dtype: DTypeLike | None = dataclasses.field(default=None, kw_only=True)

    def __call__(self, x: ArrayLike) -> Array:
        x = convert_input(x, self.dtype, self.ndim)
        return pool(x, "lift2", wavelet=self.wavelet, padding="SAME", ndim=self.ndim)


class IDWT(nn.Module):
    """The inverse of `DWT`, with perfect reconstruction. It is `wavejax.unpool` as a layer.

    Call it with `output_size`, the spatial size of the input of `DWT`, to restore an odd size.

    Attributes:
      wavelet: As given to `DWT`.
      ndim: As given to `DWT`.
      dtype: The dtype of the output. `None` keeps the input's.

    Example:
      >>> import numpy as np
      >>> IDWT("db2").apply({}, np.ones((8, 16, 16, 12)), output_size=(31, 32)).shape
      (8, 31, 32, 3)
    """

    wavelet: WaveletLike = "haar"
    ndim: int = dataclasses.field(default=2, kw_only=True)
    dtype: DTypeLike | None = dataclasses.field(default=None, kw_only=True)

    def __call__(self, y: ArrayLike, output_size: int | Sequence[int] | None = None) -> Array:
        y = convert_input(y, self.dtype, self.ndim)
        return unpool(y, wavelet=self.wavelet, ndim=self.ndim, output_size=output_size)
