"""Learns to remove Gaussian noise, from a directory of clean images in `data.path`."""

from wavejax.config import load_config


def get_config():
    return load_config("images_restoration", {"task.noise_sigma": 25})
