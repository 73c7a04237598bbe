"""The CIFAR-10 network with batch norm, augmentation, Muon and one cycle, in half the epochs."""

from wavejax.config import load_config


def get_config():
    config = load_config("mnist_liftmax_tuned")
    config.data.name = "cifar10"
    config.data.size = 32
    config.augment.flip = True
    config.model.name = "hybrid_cifar10"
    config.train.batch_size = 64
    return config
