"""PyWavelets' interface on JAX: `import wavejax.pywt as pywt`.

The functions have PyWavelets' names, arguments, defaults, return structures and values (Lee et al.
2019, "PyWavelets: A Python package for wavelet analysis"). They return JAX arrays, and work under
`jit`, `vmap`, `grad` and `jvp`. Whatever touches no signal, such as `Wavelet`, is PyWavelets' own.

Example:
  >>> import wavejax.pywt as pywt
  >>> cA, cD = pywt.dwt([1, 1, 4, 4], "haar")
  >>> [round(value, 3) for value in cA.tolist()], cD.tolist()
  ([1.414, 5.657], [0.0, 0.0])
"""

from pywt import (
    ContinuousWavelet,
    DiscreteContinuousWavelet,
    Modes,
    Wavelet,
    __version__,
    central_frequency,
    dwt_coeff_len,
    dwt_max_level,
    dwtn_max_level,
    families,
    frequency2scale,
    integrate_wavelet,
    orthogonal_filter_bank,
    qmf,
    scale2frequency,
    swt_max_level,
    wavedecn_shapes,
    wavelist,
)

from wavejax.pywt import data
from wavejax.pywt.continuous import cwt, icwt
from wavejax.pywt.layouts import (
    array_to_coeffs,
    coeffs_to_array,
    ravel_coeffs,
    unravel_coeffs,
    wavedecn_size,
)
from wavejax.pywt.multilevel import wavedec, wavedec2, wavedecn, waverec, waverec2, waverecn
from wavejax.pywt.multiresolution import imra, imra2, imran, mra, mra2, mran
from wavejax.pywt.packets import (
    BaseNode,
    Node,
    Node2D,
    NodeND,
    WaveletPacket,
    WaveletPacket2D,
    WaveletPacketND,
)
from wavejax.pywt.padding import pad
from wavejax.pywt.separable import FswavedecnResult, fswavedecn, fswaverecn
from wavejax.pywt.single_level import downcoef, dwt, dwt2, dwtn, idwt, idwt2, idwtn, upcoef
from wavejax.pywt.stationary import iswt, iswt2, iswtn, swt, swt2, swtn
from wavejax.pywt.thresholds import threshold, threshold_firm

__all__ = [
    "BaseNode",
    "ContinuousWavelet",
    "DiscreteContinuousWavelet",
    "FswavedecnResult",
    "Modes",
    "Node",
    "Node2D",
    "NodeND",
    "Wavelet",
    "WaveletPacket",
    "WaveletPacket2D",
    "WaveletPacketND",
    "__version__",
    "array_to_coeffs",
    "central_frequency",
    "coeffs_to_array",
    "cwt",
    "data",
    "downcoef",
    "dwt",
    "dwt2",
    "dwt_coeff_len",
    "dwt_max_level",
    "dwtn",
    "dwtn_max_level",
    "families",
    "frequency2scale",
    "fswavedecn",
    "fswaverecn",
    "icwt",
    "idwt",
    "idwt2",
    "idwtn",
    "imra",
    "imra2",
    "imran",
    "integrate_wavelet",
    "iswt",
    "iswt2",
    "iswtn",
    "mra",
    "mra2",
    "mran",
    "orthogonal_filter_bank",
    "pad",
    "qmf",
    "ravel_coeffs",
    "scale2frequency",
    "swt",
    "swt2",
    "swt_max_level",
    "swtn",
    "threshold",
    "threshold_firm",
    "unravel_coeffs",
    "upcoef",
    "wavedec",
    "wavedec2",
    "wavedecn",
    "wavedecn_shapes",
    "wavedecn_size",
    "wavelist",
    "waverec",
    "waverec2",
    "waverecn",
]
