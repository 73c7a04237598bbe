"""The transforms, beside the wavelet libraries. Each function yields checked implementations."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jaxwavelets
import numpy as np
import ptwt
import pytorch_wavelets
import pywt
import torch
import torchwavelets
from torch import Tensor

import wavejax
import wavejax.pywt
from benchmarks import passes
from benchmarks.report import WAVEJAX
from benchmarks.timing import DEVICE, Implementation

LEVELS = 2


def prepare_lwt2(wavelet: str, peers: Sequence[str], x: np.ndarray) -> Iterator[Implementation]:
    """No peer has lifting's borders, so the peers are checked against `wavejax.pywt.wavedec2`."""
    run, _ = passes.compile_jax(lambda x: wavejax.lwt2(x, wavelet, LEVELS), x)
    yield Implementation(WAVEJAX, "compiled", run)
    yield from _prepare_dwt_peers(wavelet, peers, _to_planar(x))


def prepare_wavedec2(peers: Sequence[str], x: np.ndarray) -> Iterator[Implementation]:
    """Transforms the last two axes, as code written for PyWavelets does."""
    run, _ = passes.compile_jax(_make_wavedec2("db4", "symmetric"), _to_planar(x))
    yield Implementation(WAVEJAX, "compiled", run)
    yield from _prepare_dwt_peers("db4", peers, _to_planar(x))


def prepare_forward_wavedec2(x: np.ndarray) -> Iterator[Implementation]:
    """PyWavelets has no backward pass."""
    planar, transform = _to_planar(x), jax.jit(_make_wavedec2("db4", "symmetric"))
    run = functools.partial(transform, jax.device_put(planar))
    run_peer = functools.partial(pywt.wavedec2, planar, "db4", "symmetric", LEVELS)
    passes.check_close("PyWavelets", passes.to_tensors(run_peer()), passes.to_tensors(run()))
    yield Implementation(WAVEJAX, "compiled", run)
    yield Implementation("PyWavelets", "eager", run_peer)


def _to_planar(x: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(x, -1, 1))


def _make_wavedec2(wavelet: str, mode: str) -> Any:
    return functools.partial(wavejax.pywt.wavedec2, wavelet=wavelet, mode=mode, level=LEVELS)


def _prepare_dwt_peers(
    wavelet: str, peers: Sequence[str], planar: np.ndarray
) -> Iterator[Implementation]:
    """The PyTorch libraries pad with zeros, their cheapest mode. jaxwavelets lacks that mode."""

    def stack_subbands(coefficients: Any) -> list[Tensor]:
        lowpass, *levels = coefficients
        return [lowpass, *(torch.stack(subbands, 2) for subbands in reversed(levels))]

    _, padded = passes.compile_jax(_make_wavedec2(wavelet, "zero"), planar)
    stacked = passes.convert_passes(padded, stack_subbands, convert_input=lambda x: x)
    libraries = {
        "ptwt": (lambda x: ptwt.wavedec2(x, wavelet, mode="zero", level=LEVELS), padded),
        "pytorch_wavelets": (
            pytorch_wavelets.DWTForward(LEVELS, wavelet, "zero").to(DEVICE),
            stacked,
        ),
        "torchwavelets": (torchwavelets.DWT2D(LEVELS, wavelet, "zero").to(DEVICE), stacked),
    }
    for library in peers:
        if library == "jaxwavelets":
            yield _prepare_jaxwavelets(wavelet, planar)
        else:
            yield from passes.prepare_torch(library, *libraries[library])


def _prepare_jaxwavelets(wavelet: str, planar: np.ndarray) -> Implementation:
    bank = jaxwavelets.Wavelet(*map(jax.numpy.array, pywt.Wavelet(wavelet).filter_bank))
    run, actual = passes.compile_jax(
        lambda x: jaxwavelets.wavedec2(x, bank, "symmetric", LEVELS, (2, 3)), planar
    )
    _, expected = passes.compile_jax(_make_wavedec2(wavelet, "symmetric"), planar)
    passes.check_passes("jaxwavelets", actual, expected)
    return Implementation("jaxwavelets", "compiled", run)


def prepare_dtcwt(x: np.ndarray) -> Iterator[Implementation]:
    """pytorch_wavelets has the real and imaginary parts on a last axis."""

    def convert_complex(coefficients: Any) -> list[Tensor]:
        lowpass, *levels = jax.tree.leaves(coefficients)
        return [lowpass.movedim(-1, 1), *(level.permute(0, 4, 3, 1, 2) for level in levels)]

    def convert_real(coefficients: Any) -> list[Tensor]:
        lowpass, *levels = convert_complex(coefficients)
        return [lowpass, *map(torch.view_as_real, levels)]

    run, expected = passes.compile_jax(lambda x: jax.tree.leaves(wavejax.dtcwt(x, LEVELS)), x)
    yield Implementation(WAVEJAX, "compiled", run)
    for library, module, convert in (
        ("torchwavelets", torchwavelets.DTCWT2D(J=LEVELS), convert_complex),
        ("pytorch_wavelets", pytorch_wavelets.DTCWTForward(J=LEVELS), convert_real),
    ):
        converted = passes.convert_passes(expected, convert)
        yield from passes.prepare_torch(library, module.to(DEVICE), converted)


def prepare_scatter(x: np.ndarray) -> Iterator[Implementation]:
    """torchwavelets lists the six subbands of each channel together."""

    def group_by_channel(outputs: Tensor) -> Tensor:
        maps = outputs.movedim(-1, 1).unflatten(1, (7, -1))
        return torch.cat([maps[:, 0], maps[:, 1:].transpose(1, 2).flatten(1, 2)], 1)

    run, expected = passes.compile_jax(wavejax.scatter, x)
    yield Implementation(WAVEJAX, "compiled", run)
    for library, module, convert in (
        ("torchwavelets", torchwavelets.ScatLayer(), group_by_channel),
        ("pytorch_wavelets", pytorch_wavelets.ScatLayer(), passes.to_channels_first),
    ):
        converted = passes.convert_passes(expected, convert)
        yield from passes.prepare_torch(library, module.to(DEVICE), converted)
