"""The MNIST network on scikit-learn's bundled digits. It needs no download."""

from wavejax.config import load_config


def get_config():
    config = load_config("mnist_liftmax")
    config.data.name = "digits"
    config.augment.shift = 1
    return config
