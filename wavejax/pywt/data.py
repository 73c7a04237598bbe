"""PyWavelets' example signals and images, as NumPy arrays."""

from pywt.data import aero, ascent, camera, demo_signal, ecg, nino

__all__ = ["aero", "ascent", "camera", "demo_signal", "ecg", "nino"]
