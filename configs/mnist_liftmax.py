"""The pooling paper's MNIST network and recipe, with lift+max pooling."""

from wavejax.config import base_config


def get_config():
    config = base_config()
    config.data.name = "mnist"
    config.data.size = 28
    config.data.pixel_divisor = 1.0  # The normalisation layers presume pixels from 0 to 255.
    config.model.name = "hybrid_mnist"
    config.model.pool = "lift+max"
    return config
