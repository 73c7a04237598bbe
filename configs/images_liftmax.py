"""For your own images: a small CNN with lift+max pooling, trained from scratch. Give data.path."""

from wavejax.config import base_config


def get_config():
    config = base_config()
    config.data.size = "auto"
    config.data.min_size = 24
    config.data.max_size = 48
    config.data.resize = "crop"
    config.data.validation_fraction = 0.0  # Nothing is selected on a validation split.
    config.augment.flip = True
    config.augment.shift = 4
    config.augment.scale = 0.3
    config.augment.rotation = 15.0
    config.augment.color = 0.5
    config.augment.erase = 0.5
    config.model.name = "hybrid_cifar10"
    config.model.pool = "lift+max"
    config.model.norm = "batch"
    config.model.dropout = 0.2
    config.train.steps = 1500
    config.train.min_epochs = 10  # This lengthens the run from about 10,000 images on.
    config.train.distort_up_to = 2000  # On larger sets, distortions make this network underfit.
    config.train.batch_size = 64
    config.train.class_weights = "balanced"
    config.train.label_smoothing = 0.1
    config.train.optimizer = "muon"
    config.train.nesterov = True
    config.train.schedule = "one_cycle"
    config.train.learning_rate = 0.006
    config.train.weight_decay = 0.6
    return config


def get_tuning():
    return {"train.learning_rate": [0.002, 0.006, 0.018]}
