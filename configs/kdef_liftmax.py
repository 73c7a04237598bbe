"""The pooling paper's KDEF network. No person is in two splits, unless data.split is random."""

from wavejax.config import load_config


def get_config():
    config = load_config("cifar10_liftmax")
    config.data.name = "kdef"
    config.data.size = 128
    config.model.name = "hybrid_kdef"
    return config
