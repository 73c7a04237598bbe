"""LC-CKMSVM for characters, on EMNIST Letters, with the paper's recipe."""

from wavejax.config import base_config


def get_config():
    config = base_config()
    config.data.name = "emnist/letters"
    config.model.name = "ckm"
    config.train.loss = "svm"
    config.train.epochs = 90
    config.train.learning_rate = 0.1
    config.train.schedule = "step"
    config.train.milestones = (30, 60)
    # The paper states none of these.
    config.train.warmup_steps = 200
    config.train.weight_decay = 0.0
    config.svm.c = 1.0
    return config
