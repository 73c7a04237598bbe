"""The thesis's large-kernel network, with the layers in model.swap made gain layers."""

from wavejax.config import load_config


def get_config():
    config = load_config("cifar10_scatnet_a")
    config.model.name = "gain"
    config.model.swap = "1"
    config.train.no_decay = ("gains_*",)  # The complex gains have their L1 penalty instead.
    return config
