"""ScatNet B on Tiny ImageNet. Set model.name for A, C or D."""

from wavejax.config import load_config


def get_config():
    config = load_config("cifar10_scatnet_b")
    config.data.name = "tiny_imagenet"
    config.data.size = 64
    config.augment.shift = 8
    config.train.epochs = 45
    config.train.milestones = (18, 30, 40)
    config.train.weight_decay = 8e-5
    return config
