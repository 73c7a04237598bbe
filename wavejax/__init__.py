"""Wavelet transforms, pools and layers for JAX and Flax. Arrays are `(..., H, W, C)`."""

import importlib.util
from types import ModuleType

from wavejax.errors import InputError
from wavejax.plotting.coefficients import plot_coefficients
from wavejax.pooling import frequency_response, pool, unpool
from wavejax.transforms.coefficients import Details, LiftingCoefficients
from wavejax.transforms.denoise import denoise
from wavejax.transforms.dualtree import DualTreeCoefficients, dtcwt, idtcwt
from wavejax.transforms.lwt import ilwt, ilwt2, ilwtn, lwt, lwt2, lwtn
from wavejax.transforms.packets import ipackets, packets
from wavejax.transforms.scattering import scatter, scatter_labels
from wavejax.transforms.wavelets import Step, Wavelet, centred, get_wavelet, wavelist

__version__ = "0.1.0"

__all__ = [
    "Details",
    "DualTreeCoefficients",
    "InputError",
    "LiftingCoefficients",
    "Step",
    "Wavelet",
    "centred",
    "denoise",
    "dtcwt",
    "frequency_response",
    "get_wavelet",
    "idtcwt",
    "ilwt",
    "ilwt2",
    "ilwtn",
    "ipackets",
    "lwt",
    "lwt2",
    "lwtn",
    "packets",
    "plot_coefficients",
    "pool",
    "scatter",
    "scatter_labels",
    "unpool",
    "wavelist",
]


def __getattr__(name: str) -> ModuleType:
    """Imports `wavejax.nn`, `wavejax.training` and the other submodules on first access."""
    if not name.startswith("_") and importlib.util.find_spec(f"wavejax.{name}"):
        return importlib.import_module(f"wavejax.{name}")
    raise AttributeError(f"module 'wavejax' has no attribute {name!r}")
