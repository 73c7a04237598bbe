"""Learnable lifting: a wavelet transform whose predict and update steps are parameters."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from wavejax.errors import InputError
from wavejax.nn import parameters as params
from wavejax.pooling import learned
from wavejax.pooling.learned import REACH, Parameters
from wavejax.transforms import decomposition, dtypes, shapes
from wavejax.transforms.coefficients import LiftingCoefficients
from wavejax.transforms.wavelets import Mode, Wavelet, WaveletLike, check_mode, get_wavelet


def init(channels: int, *, wavelet: WaveletLike = "haar", reach: int = REACH) -> Parameters:
    """Returns the initial parameters of `Lifting`: zeros, which leave the wavelet unchanged.

    Args:
      channels: The number of input channels.
      wavelet: The wavelet that the steps are initialized to.
      reach: The number of taps added to either side of each step.

    Returns:
      For each step, offsets to its taps, of shape `(taps + 2 * reach, channels)`.

    Raises:
      InputError: If the wavelet is unknown.

    Example:
      >>> x, parameters = jnp.ones((9, 8, 3)), init(3, wavelet="bior2.2")
      >>> coeffs = apply(parameters, x, wavelet="bior2.2")
      >>> inverse(parameters, coeffs, wavelet="bior2.2").shape
      (9, 8, 3)
    """
    return learned.init_steps(channels, get_wavelet(wavelet), reach)


def apply(
    parameters: Parameters,
    x: ArrayLike,
    *,
    wavelet: WaveletLike = "haar",
    levels: int = 1,
    mode: Mode | None = None,
    reach: int = REACH,
    ndim: int = 2,
) -> LiftingCoefficients[Any]:
    """Applies the wavelet transform with learned lifting steps.

    Args:
      parameters: From `init`, with the same `wavelet` and `reach`.
      x: Shape `(..., H, W, C)`. In general it has `ndim` spatial axes before its channels.
      wavelet: As in `Lifting`.
      levels: As in `Lifting`.
      mode: As in `Lifting`.
      reach: As in `Lifting`.
      ndim: As in `Lifting`.

    Returns:
      Coefficients in the form of `lwt`, `lwt2` or `lwtn`. Only `inverse` can invert them.

    Raises:
      InputError: If `x` is too small for `levels`, `mode` is unsupported, or the parameters do not
        match.

    Example:
      >>> apply(init(3), jnp.ones((8, 8, 3))).lowpass.shape
      (4, 4, 3)
    """
    shapes.check_levels(levels, shapes.get_spatial_size(x, ndim))
    x, initial_wavelet = dtypes.as_float(x), get_wavelet(wavelet)
    if not initial_wavelet.filters and mode == "orthogonal":
        raise InputError("Learned steps take the modes symmetric and periodization.")
    mode = check_mode(initial_wavelet, mode if initial_wavelet.filters else mode or "symmetric")
    _check_parameters(parameters, x.shape[-1], initial_wavelet, reach)
    dtype = dtypes.promote_half_precision(x).dtype
    widened, taps = learned.compute_learned_taps(parameters, initial_wavelet, dtype, reach)
    return decomposition.decompose(x, widened, levels, mode, shapes.get_spatial_axes(ndim), taps)


def inverse(
    parameters: Parameters,
    coeffs: LiftingCoefficients[Any],
    *,
    wavelet: WaveletLike = "haar",
    reach: int = REACH,
) -> Array:
    """Inverts `apply` exactly.

    Args:
      parameters: As given to `apply`.
      coeffs: The result of `apply`, which may be edited.
      wavelet: As given to `apply`.
      reach: As given to `apply`.

    Returns:
      An array of the input's shape.

    Raises:
      InputError: If another transform made the coefficients.

    Example:
      >>> inverse(init(3), apply(init(3), jnp.ones((9, 8, 3)))).shape
      (9, 8, 3)
    """
    _check_parameters(parameters, _count_channels(coeffs), get_wavelet(wavelet), reach)
    subbands = map(dtypes.as_float, jax.tree.leaves(coeffs))
    dtype = dtypes.get_common_dtype([jnp.zeros((), jnp.float32), *subbands])
    widened, taps = learned.compute_learned_taps(parameters, get_wavelet(wavelet), dtype, reach)
    if widened != coeffs.wavelet:
        raise InputError("These coefficients come from a layer with another wavelet or reach.")
    return decomposition.reconstruct(coeffs, taps)


def _check_parameters(parameters: Parameters, channels: int, wavelet: Wavelet, reach: int) -> None:
    expected = jax.eval_shape(lambda: learned.init_steps(channels, wavelet, reach))
    params.check_shapes(parameters, expected)


def _count_channels(coeffs: object) -> int:
    """Returns the channel count of `coeffs`, which must come from learned steps."""
    if not (isinstance(coeffs, LiftingCoefficients) and coeffs.learned):
        raise InputError(
            "Lifting's inverse takes the coefficients that the layer returns. "
            "For those of lwt2, use ilwt2."
        )
    return jax.tree.leaves(coeffs)[0].shape[-1]


class Lifting(nn.Module):
    """A wavelet transform with learned lifting steps, which `inverse` reconstructs perfectly.

    Each channel has its own taps, shared by all axes and all levels. The parameters are offsets
    to the named wavelet's taps, so weight decay pulls towards that wavelet. A wavelet that has no
    lifting steps keeps its filters, and is followed by one predict and one update step.

    Attributes:
      wavelet: The wavelet that the steps are initialized to.
      levels: The number of decomposition levels.
      mode: As in `lwt2`, but by default lifting steps are always `"symmetric"`.
      reach: The number of taps added to either side of each step.
      dtype: The dtype of the coefficients. By default it is the input's.
      param_dtype: The dtype of the parameters.
      ndim: The number of spatial axes: 1, 2 or 3. The coefficients have the form of `lwt`, `lwt2`
        or `lwtn`, respectively.

    Example:
      >>> x = jnp.ones((2, 9, 8, 3))
      >>> layer = Lifting("bior2.2")
      >>> coeffs, variables = layer.init_with_output(jax.random.key(0), x)
      >>> layer.apply(variables, coeffs, method="inverse").shape
      (2, 9, 8, 3)
    """

    wavelet: WaveletLike = "haar"
    levels: int = 1
    mode: Mode | None = None
    reach: int = REACH
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike = jnp.float32
    ndim: int = 2

    def __call__(self, x: ArrayLike) -> LiftingCoefficients[Any]:
        x = params.convert_input(x, self.dtype, self.ndim)
        parameters = self._register_parameters(x.shape[-1])
        return apply(
            parameters,
            x,
            wavelet=self.wavelet,
            levels=self.levels,
            mode=self.mode,
            reach=self.reach,
            ndim=self.ndim,
        )

    def inverse(self, coeffs: LiftingCoefficients[Any]) -> Array:
        """Reconstructs the input from `coeffs`."""
        parameters = self._register_parameters(_count_channels(coeffs))
        return inverse(parameters, coeffs, wavelet=self.wavelet, reach=self.reach)

    @nn.compact
    def _register_parameters(self, channels: int) -> Parameters:
        values = init(channels, wavelet=self.wavelet, reach=self.reach)
        return params.register_initial_values(self, values, self.param_dtype)
