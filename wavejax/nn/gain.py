"""The wavelet gain layer and its nonlinearities (Cotter 2019, chapter 6)."""

import functools
from collections.abc import Callable, Sequence
from typing import Literal

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array
from jax.nn.initializers import Initializer, zeros
from jax.typing import ArrayLike, DTypeLike

from wavejax.errors import InputError, check_choice
from wavejax.losses import compute_safe_sqrt
from wavejax.nn import parameters as params
from wavejax.nn.conv import convolve_images
from wavejax.nn.parameters import Parameters, ParameterSpec
from wavejax.transforms import dtypes, dualtree, shapes

Activation = Literal["none", "relu", "magnitude_relu", "soft_threshold"]
ACTIVATIONS = ("none", "relu", "magnitude_relu", "soft_threshold")

_EPSILON = 1e-6
DEFAULT_L1 = 1e-5
NORM_MOMENTUM = 0.9


def init(
    key: Array,
    channels: int,
    features: int,
    *,
    levels: int = 1,
    lowpass_size: int = 3,
    bandpass_size: int = 1,
    activation: Activation = "none",
    use_bias: bool = False,
    param_dtype: DTypeLike = jnp.float32,
    kernel_init: Initializer | None = None,
    bias_init: Initializer = zeros,
) -> dict[str, Array]:
    """Returns the initial parameters of a gain layer.

    Args:
      key: The PRNG key.
      channels: The number of input channels, `C`.
      features: The number of output channels, `F`.
      levels: As in `Gain`.
      lowpass_size: As in `Gain`.
      bandpass_size: As in `Gain`.
      activation: As in `Gain`.
      use_bias: As in `Gain`.
      param_dtype: As in `Gain`.
      kernel_init: As in `Gain`.
      bias_init: As in `Gain`.

    Returns:
      `kernel`, and for each level `gains_<level>` and, for soft thresholds, `threshold_<level>`.

    Raises:
      InputError: If a count is below 1, or an option is unknown.

    Example:
      >>> init(jax.random.key(0), 3, 16)["gains_0"].shape
      (2, 6, 1, 1, 3, 16)
    """
    sizes = (channels, features, levels, lowpass_size, bandpass_size)
    specs = _make_specs(*sizes, activation, use_bias, kernel_init, bias_init)
    return params.init_parameters(key, specs, param_dtype)


def apply(
    parameters: Parameters,
    x: ArrayLike,
    *,
    lowpass_activation: Literal["none", "relu"] = "none",
    activation: Activation = "none",
    norms: Sequence[Callable[[Array], Array]] = (),
    biort: str = "near_sym_a",
    qshift: str = "qshift_a",
) -> Array:
    """Applies the gain layer: `idtcwt(activation(gains * dtcwt(x)))`.

    Args:
      parameters: From `init` with the same `activation`. They set the levels and kernel sizes.
      x: Shape `(..., H, W, C)`.
      norms: For `"magnitude_relu"`, one normalisation of `6 F` channels for each level, such as
        `nnx.BatchNorm`. It holds its own statistics.
      lowpass_activation: As in `Gain`.
      activation: As in `Gain`.
      biort: As in `Gain`.
      qshift: As in `Gain`.

    Returns:
      Shape `(..., H, W, F)`, in the dtype of `x`.

    Raises:
      InputError: If an option is unknown, or the parameters or `norms` do not match.

    Example:
      >>> apply(init(jax.random.key(0), 3, 16), jnp.ones((8, 8, 3))).shape
      (8, 8, 16)
    """
    check_choice("lowpass_activation", lowpass_activation, ACTIVATIONS[:2])
    x, kernel, gains = (
        params.convert_input(x),
        jnp.asarray(parameters["kernel"]),
        _get_gains(parameters),
    )
    sizes = (x.shape[-1], kernel.shape[-1], len(gains), len(kernel), gains[0].shape[2])
    params.check_shapes(parameters, _make_specs(*sizes, activation, "bias" in parameters))
    if len(norms) != len(list_norm_names(len(gains), activation)):
        raise InputError(
            "activation='magnitude_relu' needs one of `norms` for each level, and the others take "
            f"none. Got {len(norms)} for {len(gains)} levels of {activation!r}."
        )
    size = shapes.get_image_size(x)
    shapes.check_levels(len(gains), size)

    lowpass, oriented = dualtree.analyze_real(
        dtypes.promote_half_precision(x), len(gains), biort, qshift
    )
    lowpass = convolve_images(lowpass, kernel)
    if lowpass_activation == "relu":
        lowpass = nn.relu(lowpass)
    mixed = []
    for level, bands in enumerate(map(_mix_channels, oriented, gains, strict=True)):
        if activation == "relu":
            bands = [(nn.relu(re), nn.relu(im)) for re, im in bands]
        elif activation == "magnitude_relu":
            bands = _rectify_magnitudes(bands, norms[level])
        elif activation == "soft_threshold":
            threshold = params.broadcast_channels(parameters[f"threshold_{level}"], lowpass)
            bands = _rectify_magnitudes(bands, functools.partial(jnp.add, -jnp.abs(threshold)))
        mixed.append(bands)
    y = dualtree.synthesize_real(lowpass, mixed, size, biort, qshift)
    return params.add_bias(y, parameters).astype(x.dtype)


def penalty(parameters: Parameters, l1: float = DEFAULT_L1) -> Array:
    """Returns the thesis's L1 penalty on the complex gains, to add to the loss.

    Args:
      parameters: From `init`.
      l1: The weight of the penalty.

    Returns:
      The scalar `l1 * sum(|gains|)` over all levels.

    Example:
      >>> penalty({"gains_0": jnp.array([3.0, 4.0])}, l1=1).item()
      5.0
    """
    return l1 * jnp.stack([_sum_moduli(gains) for gains in _get_gains(parameters)]).sum()


class Gain(nn.Module):
    """Mixes channels per subband in the dual-tree transform, and transforms back.

    The lowpass has a real `kernel`. Each level has complex gains, stored in `gains_<level>` with
    shape `(2, 6, k, k, C, F)`: the real and imaginary part, then the orientation.

    Attributes:
      features: The number of output channels, `F`.
      levels: The number of scales.
      lowpass_size: The size of the lowpass kernel.
      bandpass_size: The size `k` of the gain kernels.
      lowpass_activation: `"none"` or `"relu"`.
      activation: For the complex subbands. `"relu"` acts on the two parts separately.
        `"magnitude_relu"` is `relu(batch_norm(|z|))`, and `"soft_threshold"` is `relu(|z| - |t|)`
        with `t` learned; both keep the phase.
      l1: `l1 * sum(|gains|)` is sown into the collection `"penalties"`.
      biort: The filters of level 1.
      qshift: The filters of the deeper levels.
      use_bias: Whether a bias is added to the output.
      dtype: The dtype of the output. `None` keeps the input's.
      param_dtype: The dtype of the parameters.
      kernel_init: Initializes the lowpass kernel, and each part of each orientation's gains. The
        default is the author's: Glorot uniform, scaled by `2**(levels - 1)` for the lowpass and by
        2, 4, 8, ... for the gains, finest level first.
      bias_init: The initializer of the bias.

    Example:
      >>> Gain(16, levels=2).init_with_output(jax.random.key(0), jnp.ones((8, 30, 30, 3)))[0].shape
      (8, 30, 30, 16)
    """

    features: int
    levels: int = 1
    lowpass_size: int = 3
    bandpass_size: int = 1
    lowpass_activation: Literal["none", "relu"] = "none"
    activation: Activation = "none"
    l1: float = DEFAULT_L1
    biort: str = "near_sym_a"
    qshift: str = "qshift_a"
    use_bias: bool = False
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike = jnp.float32
    kernel_init: Initializer | None = None
    bias_init: Initializer = zeros

    @nn.compact
    def __call__(self, x: ArrayLike, train: bool = False) -> Array:
        x = params.convert_input(x, self.dtype)
        shapes.check_levels(self.levels, shapes.get_image_size(x))
        sizes = (x.shape[-1], self.features, self.levels, self.lowpass_size, self.bandpass_size)
        specs = _make_specs(
            *sizes, self.activation, self.use_bias, self.kernel_init, self.bias_init
        )
        parameters = params.register_parameters(self, specs, self.param_dtype)
        if not self.is_initializing():
            for level, gains in enumerate(_get_gains(parameters)):
                self.sow("penalties", f"l1_{level}", self.l1 * _sum_moduli(gains))
        norms = [
            nn.BatchNorm(not train, momentum=NORM_MOMENTUM, param_dtype=self.param_dtype, name=name)
            for name in list_norm_names(self.levels, self.activation)
        ]
        return apply(
            parameters,
            x,
            lowpass_activation=self.lowpass_activation,
            activation=self.activation,
            norms=norms,
            biort=self.biort,
            qshift=self.qshift,
        )


def list_norm_names(levels: int, activation: Activation) -> tuple[str, ...]:
    """Returns the names of the batch norms: one per level for `"magnitude_relu"`, else none."""
    return tuple(f"norm_{level}" for level in range(levels) if activation == "magnitude_relu")


def _make_specs(
    channels: int,
    features: int,
    levels: int,
    lowpass_size: int,
    bandpass_size: int,
    activation: Activation,
    use_bias: bool,
    kernel_init: Initializer | None = None,
    bias_init: Initializer = zeros,
) -> dict[str, ParameterSpec]:
    check_choice("activation", activation, ACTIVATIONS)
    params.check_counts(channels=channels, features=features, levels=levels)
    params.check_counts(lowpass_size=lowpass_size, bandpass_size=bandpass_size)
    initializer = kernel_init or params.make_glorot_initializer(2 ** (levels - 1))
    specs = {"kernel": ParameterSpec(initializer, (lowpass_size, lowpass_size, channels, features))}
    for level in range(levels):
        initializer = params.make_glorot_initializer(2 ** (level + 1), batch_axis=(0, 1))
        specs[f"gains_{level}"] = ParameterSpec(
            params.stack_initializer(kernel_init, 2) if kernel_init else initializer,
            (2, 6, bandpass_size, bandpass_size, channels, features),
        )
        if activation == "soft_threshold":
            specs[f"threshold_{level}"] = ParameterSpec(
                nn.initializers.uniform(0.1), (6 * features,)
            )
    return specs | ({"bias": ParameterSpec(bias_init, (features,))} if use_bias else {})


def _get_gains(parameters: Parameters) -> list[Array]:
    levels = sum(name.startswith("gains_") for name in parameters)
    return [jnp.asarray(parameters[f"gains_{level}"]) for level in range(levels)]


def _mix_channels(bands: dualtree.Oriented, gains: Array) -> dualtree.Oriented:
    """Applies each orientation's complex convolution as one real convolution of its two parts."""
    features, mixed = gains.shape[-1], []
    for band, real, imaginary in zip(bands, *gains, strict=True):
        kernel = jnp.block([[real, imaginary], [-imaginary, real]])
        parts = convolve_images(jnp.concatenate(band, -1), kernel)
        mixed.append((parts[..., :features], parts[..., features:]))
    return mixed


def _rectify_magnitudes(
    bands: dualtree.Oriented, transform: Callable[[Array], Array]
) -> dualtree.Oriented:
    """Sets each magnitude to `relu(transform(|z|))`, and keeps the phase."""
    magnitudes = jnp.concatenate([jnp.sqrt(re * re + im * im + _EPSILON) for re, im in bands], -1)
    with jax.numpy_dtype_promotion("standard"):  # A batch norm mixes its own and the input's dtype.
        rectified = nn.relu(transform(magnitudes)).astype(magnitudes.dtype)
    factors = jnp.split(rectified / magnitudes, 6, -1)
    return [(re * factor, im * factor) for (re, im), factor in zip(bands, factors, strict=True)]


def _sum_moduli(gains: Array) -> Array:
    """Sums the complex moduli, with a gradient of zero for a gain of zero."""
    return compute_safe_sqrt((dtypes.promote_half_precision(gains) ** 2).sum(0)).sum()
