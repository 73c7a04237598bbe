"""The pooling paper's CIFAR-10 network and recipe, with lift+max pooling."""

from wavejax.config import base_config


def get_config():
    config = base_config()
    config.data.name = "cifar10"
    config.model.name = "hybrid_cifar10"
    config.model.pool = "lift+max"
    # The paper states neither of these, and they decide the accuracy.
    config.data.pixel_divisor = 8.0
    config.model.dropout = 0.1
    return config
