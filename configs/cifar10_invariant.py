"""The thesis's VGG-like network, with the layers in model.swap made invariant."""

from wavejax.config import load_config


def get_config():
    config = load_config("cifar10_scatnet_a")
    config.model.name = "vgg"
    config.model.swap = "C"
    return config
