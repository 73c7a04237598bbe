"""ScatNet C: a convolution, then invariant layers that narrow to ScatNet A's width."""

from wavejax.config import load_config


def get_config():
    config = load_config("cifar10_scatnet_a")
    config.model.name = "scatnet_c"
    return config
