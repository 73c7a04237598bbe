"""Wavelet transforms as pure functions of channels-last arrays."""
