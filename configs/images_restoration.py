"""Learns to map the degraded images in `data.path` to the clean ones in `data.target_path`."""

from wavejax.config import base_config


def get_config():
    config = base_config()
    config.task.name = "restoration"
    config.model.name = "gain_unet"
    config.data.validation_fraction = 0.05
    config.train.steps = 3000
    config.train.batch_size = 8
    config.train.optimizer = "muon"
    config.train.nesterov = True
    config.train.learning_rate = 0.005
    config.train.weight_decay = 0.0
    config.train.schedule = "linear"
    config.train.warmup_steps = 100
    return config
