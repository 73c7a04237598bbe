"""Copies are found by content, and images that are merely alike are not."""

import numpy as np
import pytest
from PIL import Image

from tests.data.helpers import compress_jpeg, make_smooth_images
from wavejax.data import copies

IMAGES = make_smooth_images(40)
TRANSFORMS = {
    "jpeg": compress_jpeg,
    "smaller": lambda x: np.asarray(Image.fromarray(x).resize((20, 20))),
    "stretched": lambda x: np.asarray(Image.fromarray(x).resize((1100, 700))),
    "gray": lambda x: np.asarray(Image.fromarray(x).convert("L"))[..., None],
    "16 bits": lambda x: x.astype(np.uint16) * 200 + 900,
    "mirrored": lambda x: x[:, ::-1],
    "rotated": np.rot90,
    "transposed jpeg": lambda x: compress_jpeg(x.swapaxes(0, 1)),
}


def find_pairs(images, labels):
    thumbnails = np.concatenate([copies.compute_thumbnails(image[None]) for image in images])
    return sorted(copies.find_copies(thumbnails, np.array(labels)).tolist())


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transformed_image_is_a_copy(name):
    images = [*IMAGES, *map(TRANSFORMS[name], IMAGES[:3])]
    assert find_pairs(images, [0] * 43) == [[0, 40], [1, 41], [2, 42]]


def test_in_another_class_only_an_unrotated_image_is_a_copy():
    images = [*IMAGES, IMAGES[0][:, ::-1], compress_jpeg(IMAGES[1]), IMAGES[2][::-1]]
    assert find_pairs(images, [0] * 40 + [1, 1, -1]) == [[1, 41], [2, 42]]


def test_all_eight_orientations_are_copies():
    orientations = [np.rot90(x, k) for x in (IMAGES[0], IMAGES[0][::-1]) for k in range(4)]
    assert len(find_pairs([*orientations, *IMAGES[1:]], [0] * 47)) == 8 * 7 // 2


@pytest.mark.parametrize("count", [10, 60])
@pytest.mark.parametrize("noise", [0, 3, 40])
def test_a_class_of_similar_images_is_not_a_set_of_copies(count, noise):
    labels = np.arange(count) % 2
    images = IMAGES[labels] + noise * np.random.RandomState(0).rand(count, 32, 32, 3)
    assert find_pairs(images, labels) == []


def test_constant_images_and_a_single_image_have_no_copies():
    assert find_pairs([IMAGES[0] * 0 + value for value in (0, 0, 9)], [0] * 3) == []
    assert find_pairs(IMAGES[:1], [0]) == []


def test_a_large_search_compares_only_small_sets(monkeypatch):
    images = np.random.RandomState(0).rand(4000, 6, 6, 1)
    images[-200:] = np.rot90(images[:200], 1, (1, 2)) + 0.02 * images[200:400]
    leaf_sizes, find_candidates = [], copies._find_candidates

    def record_leaf(features):
        leaf_sizes.append(len(features))
        return find_candidates(features)

    monkeypatch.setattr(copies, "_find_candidates", record_leaf)
    pairs = copies.find_copies(copies.compute_thumbnails(images), np.zeros(4000, int))
    assert len(pairs) >= 198
    assert (pairs[:, 1] - pairs[:, 0] == 3800).all()
    assert max(leaf_sizes) < 400
