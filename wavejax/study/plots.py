"""Plots of the pools' frequency responses."""

import itertools
from collections.abc import Sequence
from typing import get_args

from matplotlib.figure import Figure

from wavejax import pooling
from wavejax.plotting.style import create_figure
from wavejax.pooling.response import Waveform
from wavejax.transforms.wavelets import WaveletLike

_LINE_STYLES = ("-", "--", "-.", ":")


def frequency_responses(
    methods: Sequence[str],
    waveforms: Sequence[Waveform] = get_args(Waveform),
    wavelet: WaveletLike = "haar",
) -> Figure:
    """Plots the gain and aliasing that `wavejax.frequency_response` measures.

    Args:
      methods: The names of the pools.
      waveforms: The profiles of the stripes. Each has a column.
      wavelet: The wavelet of the pools that have one.

    Returns:
      A Matplotlib figure.
    """
    with create_figure(3 * len(waveforms) + 2, 5) as figure:
        grid = figure.subplots(2, len(waveforms), sharex=True, sharey="row", squeeze=False)
        for (gain_axes, aliasing_axes), waveform in zip(grid.T, waveforms, strict=True):
            line_styles = itertools.cycle(_LINE_STYLES)
            for method in methods:
                response = pooling.frequency_response(method, waveform, wavelet=wavelet)
                channel_count = response.gain.shape[1]
                for channel in range(channel_count):
                    label = f"{method}, channel {channel}" if channel_count > 1 else method
                    style = {"linestyle": next(line_styles), "label": label}
                    gain_axes.plot(response.frequencies, response.gain[:, channel], **style)
                    aliasing_axes.plot(response.frequencies, response.aliasing[:, channel], **style)
            gain_axes.set_title(waveform.capitalize())
            aliasing_axes.set(xlabel="Cycles per input pixel", xlim=(0, 0.5))
            for axes in (gain_axes, aliasing_axes):
                axes.axvspan(0.25, 0.5, color="black", alpha=0.05, lw=0)
        grid[0, 0].set_ylabel("Gain")
        grid[1, 0].set_ylabel("Aliasing")
        figure.legend(handles=grid[0, 0].get_lines(), loc="outside right upper")
        return figure
