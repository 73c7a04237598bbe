"""LC-CKMSVM for characters, on SVHN."""

from wavejax.config import load_config


def get_config():
    config = load_config("emnist_lcckmsvm")
    config.data.name = "svhn_cropped"
    return config
