"""Pooling as a Flax layer. Its pure functions are `wavejax.pooling.init` and `apply`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from wavejax import pooling
from wavejax.nn.parameters import convert_input, register_initial_values
from wavejax.pooling.registry import MethodLike, Padding, split_combination
from wavejax.transforms.wavelets import WaveletLike


class Pool(nn.Module):
    """`wavejax.pool` as a layer, which also takes the methods that have parameters.

    Attributes:
      method: A pool's name, or several joined by `+`. It may also be a function or a Linen module
        of your own that halves an array of even size, or a tuple of any of these. Each `Pool` gets
        its own copy of a module's parameters, and passes `train` on if the module takes it.
      wavelet: The wavelet of the methods that use one.
      padding: `"VALID"` drops an odd last row or column. `"SAME"` repeats it.
      rng_collection: The stream that `mixed` and `stochastic` sample from when `train=True`.
      ndim: The number of spatial axes: 1, 2 or 3.
      dtype: The dtype of the result. By default it is the input's.
      param_dtype: The dtype of the parameters of `learned` and `select`.

    Example:
      >>> import jax
      >>> x = jnp.ones((8, 32, 32, 16))
      >>> layer = Pool("learned+max", wavelet="db2")
      >>> layer.apply(layer.init(jax.random.key(0), x), x).shape
      (8, 16, 16, 32)
    """

    method: MethodLike = "lift+max"
    wavelet: WaveletLike = "haar"
    padding: Padding = "VALID"
    rng_collection: str = "dropout"
    ndim: int = 2
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: ArrayLike, train: bool = False) -> Array:
        x = convert_input(x, self.dtype, self.ndim)
        parts = [
            self._copy_module(part, index, train) if isinstance(part, nn.Module) else part
            for index, part in enumerate(split_combination(self.method))
        ]
        options: dict[str, Any] = {"wavelet": self.wavelet, "ndim": self.ndim}
        parameters = {
            name: register_initial_values(self, values, self.param_dtype, f"{name}_")
            for name, values in pooling.init(parts, x.shape[-1], **options).items()
        }
        needs_key = train and any(part.random for part in pooling.parse(parts).values())
        key = self.make_rng(self.rng_collection) if needs_key else None
        return pooling.apply(parameters, x, parts, key=key, padding=self.padding, **options)

    @nn.nowrap
    def _copy_module(self, module: nn.Module, index: int, train: bool) -> Callable[[Array], Array]:
        """Copies `module`, so that the pooling slots of a network do not share parameters."""
        copy = module.copy(parent=self, name=f"part_{index}")
        takes_train = "train" in inspect.signature(copy.__call__).parameters
        call = functools.partial(copy, train=train) if takes_train else functools.partial(copy)
        call.__name__ = type(module).__name__  # type: ignore[attr-defined]
        return call
