"""The small invariant network, with its mixing spread over three DCT bases."""

from wavejax.config import load_config


def get_config():
    config = load_config("mnist_invariant")
    config.model.mixing = "dct"
    config.train.learning_rate = 1.0
    config.train.momentum = 0.0
    config.train.weight_decay = 1e-5
    return config
