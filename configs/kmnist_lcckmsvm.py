"""LC-CKMSVM for characters, on KMNIST."""

from wavejax.config import load_config


def get_config():
    config = load_config("emnist_lcckmsvm")
    config.data.name = "kmnist"
    return config
