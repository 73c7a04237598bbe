"""The pools and layers, beside their definitions in PyTorch."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
import pytorch_wavelets
import pywt
import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks import passes
from benchmarks.report import WAVEJAX
from benchmarks.timing import DEVICE, Implementation
from wavejax import nn

type Weights = Mapping[str, Tensor]

_MAX_FEATURES = 64


def pool_lift_max(x: Tensor) -> Tensor:
    """Computes `lift+max` for `x >= 0`, where `lift` is twice the average."""
    return torch.cat([F.avg_pool2d(x, 2, divisor_override=2), F.max_pool2d(x, 2)], 1)


_POOLS = {
    "lift+max": pool_lift_max,
    "max": lambda x: F.max_pool2d(x, 2),
    "avg": lambda x: F.avg_pool2d(x, 2),
}


def prepare_pool(method: str, x: np.ndarray) -> Iterator[Implementation]:
    """Yields a pool, and the same pool from PyTorch's own."""
    run, expected = passes.compile_jax(functools.partial(nn.Pool(method).apply, {}), x)
    yield Implementation(WAVEJAX, "compiled", run)
    yield from passes.prepare_torch("PyTorch", _POOLS[method], passes.convert_passes(expected))


def convert_kernels(parameters: Any) -> Any:
    """Transposes each convolution kernel from Flax's layout to PyTorch's."""
    return jax.tree.map(lambda a: a.permute(3, 2, 0, 1) if a.ndim == 4 else a, parameters)


def _compile_layer(layer: Any, x: np.ndarray) -> tuple[Implementation, passes.Passes]:
    """Draws every parameter at random, since an initial zero would hide an error."""
    generator = np.random.default_rng(2)
    parameters = jax.tree.map(
        lambda a: generator.normal(0, 0.1, a.shape).astype(a.dtype),
        jax.eval_shape(layer.init, jax.random.key(0), x)["params"],
    )
    run, expected = passes.compile_jax(lambda p, x: layer.apply({"params": p}, x), x, parameters)
    return Implementation(WAVEJAX, "compiled", run), expected


def prepare_invariant(x: np.ndarray) -> Iterator[Implementation]:
    """The peer is pytorch_wavelets' scattering layer and a 1x1 convolution."""
    scatter = pytorch_wavelets.ScatLayer().to(DEVICE)

    def apply_invariant(weights: Weights, x: Tensor) -> Tensor:
        return F.conv2d(scatter(x), weights["kernel"], weights["bias"])

    ours, expected = _compile_layer(nn.Invariant(min(_MAX_FEATURES, 7 * x.shape[-1])), x)
    yield ours
    expected = passes.convert_passes(expected, convert_parameters=convert_kernels)
    yield from passes.prepare_torch("pytorch_wavelets", apply_invariant, expected)


def prepare_gain(x: np.ndarray) -> Iterator[Implementation]:
    """The peer mixes the subbands with one matrix product, between pytorch_wavelets' transforms."""
    forward = pytorch_wavelets.DTCWTForward(J=1, o_dim=1, ri_dim=2).to(DEVICE)
    inverse = pytorch_wavelets.DTCWTInverse(o_dim=1, ri_dim=2).to(DEVICE)

    def apply_gain(weights: Weights, x: Tensor) -> Tensor:
        lowpass, [subbands] = forward(x)
        real, imaginary = weights["gains_0"][:, :, 0, 0]
        mixing = torch.cat([torch.cat([real, imaginary], 2), torch.cat([-imaginary, real], 2)], 1)
        mixed = mixing.mT @ subbands.flatten(4).flatten(2, 3)
        mixed = mixed.reshape(*subbands.shape[:3], -1, *subbands.shape[4:])
        lowpass = F.conv2d(lowpass, weights["kernel"], padding=1)
        return inverse((lowpass, [mixed]))[:, :, : x.shape[2], : x.shape[3]]

    ours, expected = _compile_layer(nn.Gain(min(_MAX_FEATURES, x.shape[-1])), x)
    yield ours
    expected = passes.convert_passes(expected, convert_parameters=convert_kernels)
    yield from passes.prepare_torch("pytorch_wavelets", apply_gain, expected)


def _make_filters(wavelet: str, channel_count: int, ndim: int) -> list[Tensor]:
    """Returns the analysis and the synthesis kernels of a grouped convolution."""
    lowpass, highpass, *dual = map(np.float32, pywt.Wavelet(wavelet).filter_bank)
    kernels = []
    for pair in ((lowpass[::-1], highpass[::-1]), dual):
        factors = itertools.product(pair, repeat=ndim)
        bank = [functools.reduce(np.multiply.outer, taps[::-1]) for taps in factors]
        kernels.append(torch.tensor(np.stack(bank * channel_count)[:, None], device=DEVICE))
    return kernels


def prepare_wtconv(x: np.ndarray) -> Iterator[Implementation]:
    """One level of Haar's wavelet. In the peer, each step is a grouped convolution."""
    analysis, synthesis = _make_filters("haar", x.shape[-1], ndim=2)

    def convert_parameter(name: str, values: Tensor) -> Tensor:
        """Channel `4 * c + b` is subband `b` of channel `c`."""
        values = values.movedim(-1, 0)
        is_kernel = name.startswith("kernel")
        return (
            values.reshape(-1, 1, *values.shape[-3:-1]) if is_kernel else values.reshape(-1, 1, 1)
        )

    def convolve_channels(x: Tensor, kernel: Tensor) -> Tensor:
        return F.conv2d(x, kernel, padding="same", groups=x.shape[1])

    def apply_wtconv(weights: Weights, x: Tensor) -> Tensor:
        _, channel_count, height, width = x.shape
        padded = F.pad(x, (0, width % 2, 0, height % 2)) if width % 2 or height % 2 else x
        subbands = F.conv2d(padded, analysis, stride=2, groups=channel_count)
        subbands = convolve_channels(subbands, weights["kernel_0"]) * weights["scale_0"]
        filtered = F.conv_transpose2d(subbands, synthesis, stride=2, groups=channel_count)
        direct = (convolve_channels(x, weights["kernel"]) + weights["bias"]) * weights["scale"]
        return direct + filtered[:, :, :height, :width]

    ours, expected = _compile_layer(nn.WTConv(), x)
    yield ours
    expected = passes.convert_passes(
        expected, convert_parameters=lambda p: {k: convert_parameter(k, v) for k, v in p.items()}
    )
    yield from passes.prepare_torch("PyTorch", apply_wtconv, expected)


def prepare_volume_reconstruction(x: np.ndarray) -> Iterator[Implementation]:
    """`DWT` and `IDWT` with db2, on the batch as one video. The peer is two convolutions."""
    analysis, synthesis = _make_filters("db2", x.shape[-1], ndim=3)
    video = x[None, : len(x) // 2 * 2, : x.shape[1] // 2 * 2, : x.shape[2] // 2 * 2]

    def reconstruct(x: jax.Array) -> jax.Array:
        # The barrier makes XLA store the subbands, as the peer does.
        subbands = jax.lax.optimization_barrier(nn.DWT("db2", ndim=3).apply({}, x))
        return nn.IDWT("db2", ndim=3).apply({}, subbands)

    def reconstruct_in_torch(x: Tensor) -> Tensor:
        options = {"stride": 2, "padding": 2, "groups": x.shape[1]}
        return F.conv_transpose3d(F.conv3d(x, analysis, **options), synthesis, **options)

    run, expected = passes.compile_jax(reconstruct, video)
    yield Implementation(WAVEJAX, "compiled", run)
    yield from passes.prepare_torch(
        "PyTorch", reconstruct_in_torch, passes.convert_passes(expected)
    )
