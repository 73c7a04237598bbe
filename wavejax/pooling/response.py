"""The frequency response of a pool, linear or not, measured with periodic gratings."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from wavejax.errors import InputError, check_choice
from wavejax.pooling import registry
from wavejax.transforms.wavelets import WaveletLike

Waveform = Literal["sine", "square", "triangle"]

WAVEFORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "sine": lambda phase: np.sin(2 * np.pi * phase),
    "square": lambda phase: np.where(phase % 1 < 0.5, 1.0, -1.0),
    "triangle": lambda phase: 1 - 4 * np.abs((phase + 0.25) % 1 - 0.5),
}
_PHASE_COUNT = 8
_MARGIN = 32  # Samples at each end that are excluded, to avoid border effects.


@dataclasses.dataclass(frozen=True)
class FrequencyResponse:
    """A pool's response to vertical gratings. `gain` and `aliasing` are `(frequencies, channels)`.

    Attributes:
      frequencies: In cycles per input pixel. The output can represent those below 0.25.
      gain: The output's amplitude at the input's fundamental frequency (folded, above 0.25) over
        the input's amplitude there.
      aliasing: The root mean square of the output's aliased component, divided by the standard
        deviation of the input.
    """

    frequencies: np.ndarray
    gain: np.ndarray
    aliasing: np.ndarray


def frequency_response(
    method: str | Callable[[Array], Array],
    waveform: Waveform = "sine",
    *,
    wavelet: WaveletLike = "haar",
    size: int = 128,
    offset: float = 1.0,
) -> FrequencyResponse:
    """Measures a pool's gain and aliasing as functions of frequency.

    Pooling a grating and its copy shifted by one pixel, and interleaving the results, gives the
    pool's output at stride 1. Its content at 0.25 cycles per pixel or more is folded by the
    stride of 2, and counts as aliasing. That includes the harmonics that a maximum creates.

    Args:
      method: A pool's name (with initial parameters), or a function of `(N, H, W, 1)` images,
        such as a trained layer.
      waveform: The profile of the gratings, with amplitude 1.
      wavelet: The wavelet of a named pool.
      size: The period in pixels of the lowest frequency. The others are its multiples.
      offset: The mean of the gratings. At 1 they are never negative, as after a ReLU.

    Returns:
      The frequencies in cycles per pixel, and the gain and aliasing with a row for each frequency
      and a column for each output channel.

    Raises:
      InputError: If the pool, the waveform or the wavelet is unknown.

    Example:
      >>> response = frequency_response("avg", size=8)
      >>> response.frequencies.tolist(), response.gain[:, 0].round(3).tolist()
      ([0.125, 0.25, 0.375], [0.924, 0.707, 0.383])
    """
    check_choice("waveform", waveform, WAVEFORMS)
    if size % 4 or not 8 <= size <= 2048:
        raise InputError(f"size must be a multiple of 4 from 8 to 2048, got {size}.")
    cycles = np.arange(1, size // 2)
    phases = (
        np.arange(_PHASE_COUNT) + 0.3
    ) / _PHASE_COUNT  # No sample falls on a square wave's edge.
    positions = np.arange(-_MARGIN, size + _MARGIN + 1)
    waves = WAVEFORMS[waveform](phases[:, None, None] + np.outer(cycles, positions) % size / size)

    gratings = np.stack([waves[..., :-1], waves[..., 1:]]) + offset
    images = jnp.asarray(gratings.reshape(-1, 1, gratings.shape[-1], 1), jnp.float32).repeat(4, 1)
    if isinstance(method, str):
        parameters = registry.init(method, 1, wavelet=wavelet)
        pooled = registry.apply(parameters, images, method, wavelet=wavelet)
    else:
        pooled = method(images)
    rows = np.asarray(jax.device_get(pooled), np.float64)[:, 0, _MARGIN // 2 : -_MARGIN // 2]
    rows = rows.reshape(2, _PHASE_COUNT, len(cycles), size // 2, -1)
    output = np.moveaxis(rows, 0, 3).reshape(_PHASE_COUNT, len(cycles), size, -1)

    # Powers as (frequency of the gratings, frequency in the signal, channel), over all phases.
    signal = waves[..., _MARGIN : _MARGIN + size, None]
    input_power, output_power = (
        (np.abs(np.fft.fft(s, axis=2)) ** 2).mean(0) for s in (signal, output)
    )
    gain = output_power[cycles - 1, cycles] / input_power[cycles - 1, cycles]
    aliasing = output_power[:, np.abs(np.fft.fftfreq(size)) >= 0.25].sum(1) / input_power[
        :, 1:
    ].sum(1)
    return FrequencyResponse(cycles / size, np.sqrt(gain), np.sqrt(aliasing))
