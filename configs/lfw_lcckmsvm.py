"""LC-CKMSVM on LFW sorted into class directories. No person is in two splits."""

from wavejax.config import load_config


def get_config():
    config = load_config("emnist_lcckmsvm")
    config.data.name = "lfw_gender"
    config.data.group_pattern = r"^(.+)_\d+\."  # First_Last_0001.jpg
    config.model.widths = (24, 48, 48, 48)
    config.model.separable_widths = (64, 64)
    config.model.kernel_size = 3
    return config
