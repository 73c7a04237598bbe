"""ScatNet B on CIFAR-100. Set model.name for A, C or D."""

from wavejax.config import load_config


def get_config():
    config = load_config("cifar10_scatnet_b")
    config.data.name = "cifar100"
    return config
