"""LC-CKMSVM on FERET sorted into class directories. No person is in two splits."""

from wavejax.config import load_config


def get_config():
    config = load_config("lfw_lcckmsvm")
    config.data.name = "feret_gender"
    config.data.group_pattern = r"^\d{5}"  # The subject's number.
    return config
