"""Jordan's (2024) recipe for 94% on CIFAR-10, for a GPU. Set data.path for your own images."""

from wavejax.config import base_config


def get_config():
    config = base_config()
    config.data.name = "cifar10"
    config.data.validation_fraction = 0.0
    config.augment.shift = 2
    config.augment.border = "reflect"
    config.augment.flip = True
    config.augment.alternate_flips = True
    config.augment.test_time = True
    config.model.name = "whitened_cnn"
    config.train.steps = 200  # Eight epochs of CIFAR-10. A smaller set gets more epochs.
    config.train.min_epochs = 8
    config.train.batch_size = 2000
    config.train.precision = "bfloat16"
    config.train.label_smoothing = 0.2
    config.train.optimizer = "normalized_muon"
    config.train.schedule = "linear"
    config.train.learning_rate = 0.24
    config.train.momentum = 0.6
    config.train.nesterov = True
    config.train.weight_decay = 0.004
    config.train.no_decay = ()
    return config
