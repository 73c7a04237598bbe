"""The critically sampled wavelet transforms, along one, two or any number of axes."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from wavejax.errors import InputError
from wavejax.transforms import decomposition, dtypes, shapes
from wavejax.transforms.coefficients import Details, LiftingCoefficients
from wavejax.transforms.wavelets import Mode, Step, Wavelet, WaveletLike, check_mode, get_wavelet

_INTEGER_WAVELETS = {
    "haar": Wavelet((Step("predict", (-1.0,)), Step("update", (0.5,)))),
    "bior2.2": Wavelet((Step("predict", (-0.5, -0.5)), Step("update", (0.25, 0.25), -1))),
}
_MAX_INTEGER_MAGNITUDE = 2**24


def lwt(
    x: ArrayLike,
    wavelet: WaveletLike = "haar",
    levels: int = 1,
    mode: Mode | None = None,
    *,
    axis: int | None = None,
    integer: bool = False,
) -> LiftingCoefficients[Array]:
    """The wavelet transform along one axis.

    Args:
      x: An array of any shape.
      wavelet: As in `lwt2`.
      levels: How many times the lowpass is split.
      mode: As in `lwt2`.
      axis: The axis to transform. The default is the last, unless that looks like a channel axis.
        Use `-2` for signals of shape `(..., T, C)`.
      integer: As in `lwt2`.

    Returns:
      The lowpass, and one detail array for each level, finest first.

    Raises:
      InputError: As `lwt2` does.

    Example:
      >>> coeffs = lwt(np.array([3, 7, 1, 8, 2, 9, 4]), "bior2.2", integer=True)
      >>> coeffs.lowpass.tolist(), coeffs.details[0].tolist()
      ([6, 4, 5, 7], [5, 7, 6])
    """
    axes = (-1 if axis is None else axis,)
    return _apply_transform(x, wavelet, levels, mode, axes, integer, is_default=axis is None)


def lwt2(
    x: ArrayLike,
    wavelet: WaveletLike = "haar",
    levels: int = 1,
    mode: Mode | None = None,
    *,
    axes: Sequence[int] = (-3, -2),
    integer: bool = False,
) -> LiftingCoefficients[Details]:
    """The wavelet transform of images, with PyWavelets' subband order, signs and scale.

    Each level splits `n` samples into `ceil(n / 2)` lowpass and `floor(n / 2)` highpass
    coefficients along both axes (Sweldens 1996, "The lifting scheme").

    Args:
      x: Shape `(..., H, W, C)`, or any shape with other `axes`.
      wavelet: A name from `wavelist()`, a `pywt.Wavelet`, or a `Wavelet` of your own steps.
      levels: How many times the lowpass is split.
      mode: The border mode. `None` picks one that does not amplify errors: `"orthogonal"`
        for db, sym, coif and dmey, and `"symmetric"` for Haar, bior, rbio and your own steps.
        `"symmetric"` mirrors as JPEG 2000 does, and is not PyWavelets' mode of that name.
        `"periodization"` is PyWavelets' mode, and gives both subbands `ceil(n / 2)` coefficients.
      axes: The height and the width. Use `(-2, -1)` for channels-first or plain 2-D arrays.
      integer: Lifts integers to integers without loss (`"haar"` and `"bior2.2"`). The subbands are
        not scaled, and a detail is the odd sample minus its prediction, as in JPEG 2000.

    Returns:
      The lowpass, and the horizontal, vertical and diagonal details of each level, finest first.

    Raises:
      InputError: If `x` is complex or too small for `levels`, the wavelet does not support `mode`,
        or a transformed axis is evidently a channel axis.

    Example:
      >>> coeffs = lwt2(np.array([[1, 2], [3, 4]])[..., None])
      >>> [round(band.item(), 5) + 0 for band in (coeffs.lowpass, *coeffs.details[0])]
      [5.0, -2.0, -1.0, 0.0]
    """
    if np.shape(axes) != (2,):
        raise InputError(f"lwt2 takes two axes, got {axes!r}. For any other number, use lwtn.")
    if is_default := tuple(axes) == (-3, -2):
        shapes.get_image_size(x)
    return _apply_transform(x, wavelet, levels, mode, axes, integer, is_default=is_default)


def lwtn(
    x: ArrayLike,
    wavelet: WaveletLike = "haar",
    levels: int = 1,
    mode: Mode | None = None,
    *,
    axes: Sequence[int],
    integer: bool = False,
) -> LiftingCoefficients[dict[str, Array]]:
    """The wavelet transform along any number of axes, for volumes and video.

    Args:
      x: An array of any shape.
      wavelet: As in `lwt2`.
      levels: How many times the lowpass is split.
      mode: As in `lwt2`.
      axes: The axes to transform.
      integer: As in `lwt2`.

    Returns:
      The lowpass, and a dict of details for each level, finest first. A key has one letter for
      each of `axes`, as in PyWavelets: `a` for the lowpass and `d` for the highpass.

    Raises:
      InputError: As `lwt2` does.

    Example:
      >>> coeffs = lwtn(jnp.ones((8, 16, 16, 3)), "db2", axes=(0, 1, 2))
      >>> len(coeffs.details[0]), coeffs.details[0]["aad"].shape
      (7, (4, 8, 8, 3))
    """
    return _apply_transform(x, wavelet, levels, mode, axes, integer, keyed=True)


def ilwt(coeffs: LiftingCoefficients[Array]) -> Array:
    """The inverse of `lwt`.

    Args:
      coeffs: What `lwt` returned, edited or not, or what `LiftingCoefficients.from_bands` built.

    Returns:
      An array of the input's shape. Its dtype is as in `ilwtn`.

    Raises:
      InputError: If a subband has the wrong shape, or comes from another transform.

    Example:
      >>> ilwt(lwt(jnp.ones((9, 8, 3)), "db2", levels=2)).shape
      (9, 8, 3)
    """
    return _invert_transform(coeffs, "lwt", 1)


def ilwt2(coeffs: LiftingCoefficients[Details]) -> Array:
    """The inverse of `lwt2`.

    Args:
      coeffs: What `lwt2` returned, edited or not, or what `LiftingCoefficients.from_bands` built.

    Returns:
      An array of the input's shape. Its dtype is as in `ilwtn`.

    Raises:
      InputError: If a subband has the wrong shape, or comes from another transform.

    Example:
      >>> ilwt2(lwt2(jnp.ones((9, 8, 3)), "db2", levels=2)).shape
      (9, 8, 3)
    """
    return _invert_transform(coeffs, "lwt2", 2)


def ilwtn(coeffs: LiftingCoefficients[Any]) -> Array:
    """The inverse of `lwtn`.

    Args:
      coeffs: What the transform returned, edited or not, or what
        `LiftingCoefficients.from_bands` built.

    Returns:
      An array of the input's shape, in the dtype that holds all subbands. After `integer=True` it
      has the input's dtype, and values outside that dtype's range are clipped.

    Raises:
      InputError: If a subband has the wrong shape, or comes from a `Lifting` layer.

    Example:
      >>> ilwtn(lwtn(jnp.ones((7, 16, 9)), "sym4", 2, axes=(0, 1, 2))).shape
      (7, 16, 9)
    """
    return _invert_transform(coeffs, "lwtn")


def _invert_transform(coeffs: object, name: str, ndim: int | None = None) -> Array:
    if not isinstance(coeffs, LiftingCoefficients) or ndim not in (None, len(coeffs.axes)):
        raise InputError(
            f"i{name} takes the coefficients that {name} returns. "
            "To invert bands of your own, use LiftingCoefficients.from_bands."
        )
    if coeffs.learned:
        raise InputError("These coefficients come from learned taps: use that layer's inverse.")
    return decomposition.reconstruct(coeffs)


def _apply_transform(
    x: ArrayLike,
    wavelet: WaveletLike,
    levels: int,
    mode: Mode | None,
    axes: Sequence[int],
    integer: bool,
    *,
    keyed: bool = False,
    is_default: bool = False,
) -> LiftingCoefficients[Any]:
    x = _convert_to_integers(x) if integer else dtypes.as_float(x)
    axes, steps = shapes.check_axes(axes, x.shape), get_wavelet(wavelet)
    shapes.check_no_channel_axis(x.shape, axes, is_default)
    shapes.check_levels(levels, [x.shape[axis] for axis in axes])
    if integer:
        steps = _get_integer_wavelet(steps, mode)
    return decomposition.decompose(x, steps, levels, check_mode(steps, mode), axes, keyed=keyed)


def _get_integer_wavelet(wavelet: Wavelet, mode: Mode | None) -> Wavelet:
    if mode == "orthogonal":
        raise InputError("integer=True takes the modes symmetric and periodization.")
    for name, steps in _INTEGER_WAVELETS.items():
        if wavelet == get_wavelet(name):
            return steps
    raise InputError(f"integer=True takes only the wavelets {', '.join(_INTEGER_WAVELETS)}.")


def _convert_to_integers(x: Any) -> Array:
    is_host_array = not any(isinstance(leaf, Array) for leaf in jax.tree.leaves(x))
    array = dtypes.copy_to_device(np.asarray(x)) if is_host_array else jnp.asarray(x)
    dtype = array.dtype
    if not jnp.issubdtype(dtype, jnp.integer):
        raise InputError(f"integer=True needs an integer array, got {dtype}.")
    if dtype.itemsize > 2 and not isinstance(x, jax.core.Tracer):
        values = np.asarray(x)
        max_magnitude = max(int(values.max(initial=0)), -int(values.min(initial=0)))
        if max_magnitude > _MAX_INTEGER_MAGNITUDE and dtype.itemsize < 8:
            raise InputError(
                f"integer=True computes in 32 bits and takes values up to 2**24, "
                f"got {max_magnitude}. For more, pass int64 with jax_enable_x64 on."
            )
    return array
