"""LC-CKMSVM for faces, on one of CelebA's attributes."""

from wavejax.config import load_config


def get_config():
    config = load_config("lfw_lcckmsvm")
    config.data.name = "celeb_a"
    config.data.attribute = "Male"
    config.data.group_pattern = ""
    return config
