"""The layers that downsample and upsample as NNX modules."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from wavejax import pooling
from wavejax.errors import InputError
from wavejax.nn import lifting
from wavejax.nn.parameters import convert_input
from wavejax.nnx.base import ParameterizedModule
from wavejax.pooling.learned import REACH
from wavejax.pooling.registry import MethodLike, Padding, split_combination
from wavejax.transforms.coefficients import LiftingCoefficients
from wavejax.transforms.wavelets import Mode, WaveletLike


class DWT(nnx.Module):
    """Downsamples by 2 without loss, by stacking the subbands, as `wavejax.nn.DWT` describes.

    Example:
      >>> DWT("db2")(jnp.ones((8, 31, 32, 3))).shape
      (8, 16, 16, 12)
    """

    def __init__(
        self, wavelet: WaveletLike = "haar", *, ndim: int = 2, dtype: DTypeLike | None = None
    ) -> None:
        self.wavelet, self.ndim, self.dtype = wavelet, ndim, dtype

    def __call__(self, x: ArrayLike) -> Array:
        x = convert_input(x, self.dtype, self.ndim)
        return pooling.pool(x, "lift2", wavelet=self.wavelet, padding="SAME", ndim=self.ndim)


class IDWT(nnx.Module):
    """The inverse of `DWT`. Call it with `output_size` to restore an odd size.

    Example:
      >>> IDWT("db2")(jnp.ones((8, 16, 16, 12)), output_size=(31, 32)).shape
      (8, 31, 32, 3)
    """

    def __init__(
        self, wavelet: WaveletLike = "haar", *, ndim: int = 2, dtype: DTypeLike | None = None
    ) -> None:
        self.wavelet, self.ndim, self.dtype = wavelet, ndim, dtype

    def __call__(self, y: ArrayLike, output_size: int | Sequence[int] | None = None) -> Array:
        y = convert_input(y, self.dtype, self.ndim)
        return pooling.unpool(y, wavelet=self.wavelet, ndim=self.ndim, output_size=output_size)


class Lifting(ParameterizedModule):
    """A wavelet transform with learned lifting steps, which `inverse` reconstructs perfectly.

    `wavejax.nn.Lifting` describes the options. The parameters start at zero, so `rngs` is unused.

    Example:
      >>> layer = Lifting(3, "bior2.2", ndim=1)
      >>> layer.inverse(layer(jnp.ones((8, 100, 3)))).shape
      (8, 100, 3)
    """

    def __init__(
        self,
        in_features: int,
        wavelet: WaveletLike = "haar",
        levels: int = 1,
        *,
        mode: Mode | None = None,
        reach: int = REACH,
        ndim: int = 2,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs | None = None,
    ) -> None:
        super().__init__(lifting.init(in_features, wavelet=wavelet, reach=reach), param_dtype)
        self.wavelet, self.levels, self.mode, self.reach = wavelet, levels, mode, reach
        self.ndim, self.dtype = ndim, dtype

    def __call__(self, x: ArrayLike) -> LiftingCoefficients[Any]:
        return lifting.apply(
            self.get_parameters(),
            convert_input(x, self.dtype, self.ndim),
            wavelet=self.wavelet,
            levels=self.levels,
            mode=self.mode,
            reach=self.reach,
            ndim=self.ndim,
        )

    def inverse(self, coeffs: LiftingCoefficients[Any]) -> Array:
        """Reconstructs the input from `coeffs`."""
        parameters = self.get_parameters()
        return lifting.inverse(parameters, coeffs, wavelet=self.wavelet, reach=self.reach)


class Pool(ParameterizedModule):
    """Any pooling method as a layer. `wavejax.nn.Pool` describes the options.

    `learned` and `select` need `in_features`. `mixed` and `stochastic` sample from `rngs`, given
    here or to the call, unless `deterministic` is set, as `eval()` and `nnx.view` do. A part of
    `method` may be an NNX module of your own, which becomes a submodule and is not copied.

    Example:
      >>> Pool("select+max", in_features=16)(jnp.ones((8, 32, 32, 16))).shape
      (8, 16, 16, 32)
    """

    def __init__(
        self,
        method: MethodLike = "lift+max",
        wavelet: WaveletLike = "haar",
        *,
        in_features: int | None = None,
        padding: Padding = "VALID",
        ndim: int = 2,
        deterministic: bool = False,
        rng_collection: str = "dropout",
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs | None = None,
    ) -> None:
        parts = list(split_combination(method))
        methods = pooling.parse(parts).values()
        if in_features is None and any(part.init for part in methods):
            raise InputError(f"The pool {method!r} has parameters: pass in_features.")
        groups = pooling.init(parts, in_features or 0, wavelet=wavelet, ndim=ndim)
        self.groups = tuple((group, tuple(values)) for group, values in groups.items())
        parameters = {f"{g}_{name}": groups[g][name] for g, names in self.groups for name in names}
        super().__init__(parameters, param_dtype)
        self.parts = nnx.List(parts)
        self.wavelet, self.padding, self.ndim, self.dtype = wavelet, padding, ndim, dtype
        self.deterministic, self.rng_collection = deterministic, rng_collection
        self.is_random = any(part.random for part in methods)
        self.rngs = nnx.data(
            rngs[rng_collection].fork() if rngs is not None and self.is_random else None
        )

    def __call__(
        self, x: ArrayLike, *, deterministic: bool | None = None, rngs: nnx.Rngs | None = None
    ) -> Array:
        key = None
        if self.is_random and not (self.deterministic if deterministic is None else deterministic):
            stream = self.rngs if rngs is None else rngs[self.rng_collection]
            if stream is None:
                raise InputError("A random pool needs rngs in training. Pass rngs, or call eval().")
            key = stream()
        values = self.get_parameters()
        return pooling.apply(
            {g: {name: values[f"{g}_{name}"] for name in names} for g, names in self.groups},
            convert_input(x, self.dtype, self.ndim),
            list(self.parts),
            key=key,
            wavelet=self.wavelet,
            padding=self.padding,
            ndim=self.ndim,
        )

    def set_view(self, deterministic: bool | None = None) -> None:
        """Lets `nnx.view` switch between sampling and the evaluation rule.

        Args:
          deterministic: Whether `mixed` and `stochastic` use their evaluation rule.
        """
        if deterministic is not None:
            self.deterministic = deterministic
