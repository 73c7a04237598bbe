"""ScatNet A, with fixed scattering, and the recipe of Cotter's thesis."""

from wavejax.config import base_config


def get_config():
    config = base_config()
    config.data.name = "cifar10"
    config.augment.shift = 4
    config.augment.flip = True
    config.model.name = "scatnet_a"
    config.train.epochs = 120
    config.train.batch_size = 128
    config.train.learning_rate = 0.5
    config.train.momentum = 0.85
    config.train.no_decay = ()
    config.train.schedule = "step"
    config.train.milestones = (60, 80, 100)
    config.train.decay_factor = 0.2
    return config
