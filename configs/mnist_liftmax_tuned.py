"""The MNIST network with batch norm, shifts, Muon and one cycle, in half the epochs."""

from wavejax.config import load_config


def get_config():
    config = load_config("mnist_liftmax")
    config.data.pixel_divisor = None
    config.augment.shift = 2
    config.model.norm = "batch"
    config.train.epochs = 10
    config.train.batch_size = 256
    config.train.label_smoothing = 0.1
    config.train.optimizer = "muon"
    config.train.schedule = "one_cycle"
    config.train.learning_rate = 0.004
    config.train.nesterov = True
    config.train.weight_decay = 0.05
    return config
