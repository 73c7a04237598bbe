"""The pooling paper's SVHN network. It validates on 30,000 of SVHN's extra images."""

from wavejax.config import load_config


def get_config():
    config = load_config("cifar10_liftmax")
    config.data.name = "svhn_cropped"
    config.data.validation_split = "extra[:30000]"
    config.model.name = "hybrid_svhn"
    return config
