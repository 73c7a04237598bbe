"""The registry of pooling methods, and the functions that look them up and combine them."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from wavejax.errors import InputError, check_choice
from wavejax.pooling import antialiased, classic, learned, subbands
from wavejax.pooling.learned import Parameters
from wavejax.transforms import core, dtypes, shapes
from wavejax.transforms.wavelets import Wavelet, WaveletLike, centred

Padding = Literal["VALID", "SAME"]

Part = str | Callable[..., Array]
MethodLike = Part | Sequence[Part]
"""Names joined by `+`, a user function, or a sequence of those, concatenated along the channels."""


class Context(NamedTuple):
    """The arguments of a pooling method other than its input."""

    ndim: int
    key: Array | None
    wavelet: Wavelet
    parameters: Parameters


@dataclasses.dataclass(frozen=True)
class Method:
    """One pooling method.

    Attributes:
      apply: Halves the `ndim` axes before the channels, whose lengths are even.
      random: Whether it uses a PRNG key.
      init: Creates its parameters from a channel count, if it has any.
    """

    apply: Callable[[Array, Context], Array]
    random: bool = False
    init: Callable[[int, Context], Parameters] | None = None


METHODS: dict[str, Method] = {
    "avg": Method(lambda x, c: classic.pool_average(x, c.ndim)),
    "max": Method(lambda x, c: classic.pool_max(x, c.ndim)),
    "mixed": Method(lambda x, c: classic.pool_mixed(x, c.ndim, c.key), random=True),
    "stochastic": Method(lambda x, c: classic.pool_stochastic(x, c.ndim, c.key), random=True),
    "lift": Method(lambda x, c: subbands.pool_lift(x, c.ndim, c.wavelet)),
    "lift2": Method(lambda x, c: subbands.stack_subbands(x, c.ndim, c.wavelet)),
    "lift2_leaky": Method(
        lambda x, c: jnp.concatenate(subbands.compute_leaky_subbands(x, c.ndim, c.wavelet), -1)
    ),
    "wavelet": Method(lambda x, c: subbands.pool_lowpass(x, c.ndim, c.wavelet)),
    "blur": Method(lambda x, c: antialiased.pool_blur(x, c.ndim)),
    "polyphase": Method(lambda x, c: classic.pool_polyphase(x, c.ndim)),
    "flc": Method(lambda x, c: antialiased.pool_low_frequencies(x, c.ndim)),
    "learned": Method(
        lambda x, c: learned.pool_learned(x, c.ndim, c.wavelet, c.parameters),
        init=lambda channels, c: learned.init_steps(channels, c.wavelet),
    ),
    "select": Method(
        lambda x, c: learned.pool_select(x, c.ndim, c.wavelet, c.parameters),
        init=lambda channels, c: learned.init_select(channels, c.ndim),
    ),
}


def split_combination(method: MethodLike) -> Iterator[Part]:
    """Yields the individual names and functions of a combination, in order."""
    if isinstance(method, list | tuple) and method:
        for part in method:
            yield from split_combination(part)
    elif callable(method):
        yield method
    else:
        yield from (name.strip() for name in str(method).split("+"))


def parse(method: MethodLike) -> dict[str, Method]:
    """Splits a combination of pools into its parts.

    Args:
      method: As in `pool`.

    Returns:
      The parts in order, under the names that their parameters have.

    Raises:
      InputError: If a part is unknown.

    Example:
      >>> list(parse("lift+max"))
      ['lift', 'max']
    """
    parts: dict[str, Method] = {}
    for index, part in enumerate(split_combination(method)):
        if callable(part):
            name, entry = getattr(part, "__name__", "function"), _wrap_user_function(part)
        else:
            check_choice("pool", part, METHODS)
            name, entry = part, METHODS[part]
        parts[f"{name}_{index}" if name in parts else name] = entry
    return parts


def _wrap_user_function(function: Callable[..., Array]) -> Method:
    if hasattr(function, "init") and hasattr(function, "apply"):
        raise InputError("This pool is a module with parameters: pass it to wavejax.nn.Pool.")
    if "key" in inspect.signature(function).parameters:
        return Method(lambda x, c: function(x, key=c.key), random=True)
    return Method(lambda x, _: function(x))


def pool(
    x: ArrayLike,
    method: MethodLike,
    *,
    key: Array | None = None,
    wavelet: WaveletLike = "haar",
    padding: Padding = "VALID",
    ndim: int = 2,
) -> Array:
    """Halves the height and width of images, or the axes of signals, volumes and video.

    Args:
      x: Shape `(..., H, W, C)`. In general it has `ndim` axes before its channels.
      method: A name from `METHODS`, or a function of your own that halves an array of even size.
        Names joined by `+`, or a tuple of names and functions, are concatenated by channel.
      key: The PRNG key of `mixed` and `stochastic`. `None` selects their evaluation rule.
        A function of your own gets it if it has an argument `key`.
      wavelet: The wavelet of `lift`, `lift2`, `lift2_leaky` and `wavelet`.
      padding: `"VALID"` drops an odd last row or column. `"SAME"` repeats it.
      ndim: The number of spatial axes: 1, 2 or 3.

    Returns:
      Shape `(..., H / 2, W / 2, C')`. Each part gives `C` channels, and `lift2` `2**ndim * C`.

    Raises:
      InputError: If the method is unknown or has parameters, or an axis is too short.

    Example:
      >>> pool(np.array([[1, 2], [3, 4]])[..., None], "lift+max").tolist()
      [[[5.0, 4.0]]]
    """
    for name, part in parse(method).items():
        if part.init:
            raise InputError(f"The pool {name!r} has parameters: use wavejax.nn.Pool({method!r}).")
    return apply({}, x, method, key=key, wavelet=wavelet, padding=padding, ndim=ndim)


def init(
    method: MethodLike, channels: int, *, wavelet: WaveletLike = "haar", ndim: int = 2
) -> dict[str, Parameters]:
    """Returns the initial parameters of any method, for `apply`.

    Args:
      method: As in `pool`, and `learned` and `select` too.
      channels: The number of input channels.
      wavelet: As in `pool`.
      ndim: As in `pool`.

    Returns:
      The arrays of each part that has any, by its name. For most methods that is an empty dict.

    Raises:
      InputError: If the method or the wavelet is unknown.

    Example:
      >>> init("select+max", channels=16)["select"]["bias"].shape
      (4, 16)
    """
    context = Context(ndim, None, centred(wavelet), {})
    return {name: part.init(channels, context) for name, part in parse(method).items() if part.init}


def apply(
    parameters: Mapping[str, Parameters],
    x: ArrayLike,
    method: MethodLike,
    *,
    key: Array | None = None,
    wavelet: WaveletLike = "haar",
    padding: Padding = "VALID",
    ndim: int = 2,
) -> Array:
    """Applies any pooling method, including those with parameters.

    Args:
      parameters: From `init`, with the same `method`, `wavelet` and `ndim`.
      x: Shape `(..., H, W, C)`.
      method: As in `pool`, and `learned` and `select` too.
      key: As in `pool`.
      wavelet: As in `pool`.
      padding: As in `pool`.
      ndim: As in `pool`.

    Returns:
      Shape `(..., H / 2, W / 2, C')`, as from `pool`.

    Raises:
      InputError: If the method is unknown, or an axis is too short.

    Example:
      >>> apply(init("select", channels=3), jnp.ones((8, 8, 3)), "select").shape
      (4, 4, 3)
    """
    check_choice("padding", padding, ("VALID", "SAME"))
    shapes.get_spatial_size(x, ndim, min_size=1 if padding == "SAME" else 2)
    parts = tuple(split_combination(method))
    # A user's function may close over traced values, so it cannot be a static argument.
    implementation = _apply if any(map(callable, parts)) else _apply_compiled
    return implementation(
        parameters, dtypes.as_float(x), key, parts, centred(wavelet), padding, ndim
    )


def _apply(
    parameters: Mapping[str, Parameters],
    x: Array,
    key: Array | None,
    method: MethodLike,
    wavelet: Wavelet,
    padding: Padding,
    ndim: int,
) -> Array:
    axes = shapes.get_spatial_axes(ndim)
    even = dtypes.promote_half_precision(core.unshard_axes(x, axes))
    for axis in axes:
        odd = x.shape[axis] % 2
        even = core.extend_axis(even, 0, odd if padding == "SAME" else -odd, "constant", axis)
    expected_shape = (*even.shape[: axes[0]], *(even.shape[axis] // 2 for axis in axes))
    outputs = []
    for index, (name, part) in enumerate(parse(method).items()):
        part_key = None if key is None else jax.random.fold_in(key, index)
        output = part.apply(even, Context(ndim, part_key, wavelet, parameters.get(name, {})))
        if np.shape(output)[:-1] != expected_shape:
            raise InputError(
                f"The pool {name!r} must turn shape {even.shape} into {expected_shape} and any "
                f"number of channels, got {np.shape(output)}."
            )
        outputs.append(output.astype(even.dtype))
    return jnp.concatenate(outputs, -1).astype(x.dtype)


_apply_compiled = core.jit_on_reuse("method", "wavelet", "padding", "ndim")(_apply)
