"""Loads images and splits them: read a manifest, decode into the cache, group, then split."""

from wavejax.data.augmentation import augment
from wavejax.data.dataset import (
    Dataset,
    build_dataset,
    get_max_fold_count,
    get_shape_and_class_count,
    load_dataset,
)
from wavejax.data.preprocessing import Preprocessing

__all__ = [
    "Dataset",
    "Preprocessing",
    "augment",
    "build_dataset",
    "get_max_fold_count",
    "get_shape_and_class_count",
    "load_dataset",
]
