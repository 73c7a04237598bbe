"""ScatNet D: a convolution, then invariant layers with square mixing matrices."""

from wavejax.config import load_config


def get_config():
    config = load_config("cifar10_scatnet_a")
    config.model.name = "scatnet_d"
    return config
