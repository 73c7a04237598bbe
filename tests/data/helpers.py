"""Small sources for the tests of `wavejax.data`."""

import io

import numpy as np
from PIL import Image

from tests.helpers import write_image
from wavejax.config import apply_overrides, base_config, resolve_config
from wavejax.data import load_dataset


def make_settings(path="", **overrides):
    fields = {"path": str(path), "size": 12, **overrides}
    return resolve_config(
        apply_overrides(base_config(), {f"data.{k}": v for k, v in fields.items()})
    ).data


def load_source(path="", seed=0, **overrides):
    return load_dataset(make_settings(path, **overrides), seed=seed)


def write_files(root, names, seed=0):
    """Writes a different small image under each name."""
    random = np.random.RandomState(seed)
    for name in names:
        write_image(root / name, random.randint(0, 256, (6, 6), np.uint8))
    return root


def make_tree(*levels, count=5):
    """Returns the names of `count` numbered files in each combination of directories."""
    directories = [""]
    for level in levels:
        directories = [f"{parent}{name}/" for parent in directories for name in level.split()]
    return [f"{directory}{n}.png" for directory in directories for n in range(count)]


def make_smooth_images(count, size=32, seed=0):
    """Returns distinct RGB images with a photo's low frequencies, which survive JPEG."""
    coarse = np.random.RandomState(seed).randint(0, 256, (count, 6, 6, 3), np.uint8)
    return np.stack([Image.fromarray(x).resize((size, size), Image.BICUBIC) for x in coarse])


def compress_jpeg(pixels, quality=75):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", quality=quality)
    return np.asarray(Image.open(stream))


def get_split_names(dataset, split):
    return {dataset.names[index] for index in dataset.splits[split]}


def find_leaked_keys(dataset, key):
    """Returns the values of `key(name)` that are in more than one split."""
    train, validation, test = (set(map(key, get_split_names(dataset, s))) for s in dataset.splits)
    return train & validation | train & test | validation & test
