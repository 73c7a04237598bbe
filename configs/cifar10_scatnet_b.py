"""ScatNet B: both orders of scattering are followed by a learned mixing."""

from wavejax.config import load_config


def get_config():
    config = load_config("cifar10_scatnet_a")
    config.model.name = "scatnet_b"
    return config
