"""The thesis's small MNIST network of two invariant layers."""

from wavejax.config import base_config


def get_config():
    config = base_config()
    config.data.name = "mnist"
    config.data.size = 28
    config.model.name = "small_invariant"
    config.train.learning_rate = 0.032
    config.train.weight_decay = 3.2e-5
    config.train.no_decay = ()
    return config
