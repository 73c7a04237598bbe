import jax
import numpy as np
import pytest
from scipy import ndimage

from wavejax.config import apply_overrides, base_config
from wavejax.data import Preprocessing, augment
from wavejax.data.augmentation import compute_alternating_flips

EIGHT_BIT = Preprocessing((5, 7, 1), (100.0,), (1.0,))


def augment_copies(image, count=1000, preprocessing=EIGHT_BIT, **fields):
    settings = apply_overrides(
        base_config(), {f"augment.{k}": v for k, v in fields.items()}
    ).augment
    apply = jax.jit(lambda key, pixels: augment(key, pixels, settings, preprocessing))
    return np.asarray(apply(jax.random.key(0), np.tile(image, (count, 1, 1, 1))))


def test_augmentation_reaches_every_shift_and_both_directions():
    image = np.zeros((5, 7, 1), np.uint8)
    image[2, 1] = 9
    shifted = augment_copies(image, 400, shift=1, flip=True)
    assert shifted.dtype == np.uint8
    assert shifted.sum() == 400 * 9
    positions = {tuple(index[1:3]) for index in np.argwhere(shifted)}
    assert positions == {(row, column) for row in (1, 2, 3) for column in (0, 1, 2, 4, 5, 6)}


def test_the_border_of_a_shift_is_the_sources_black():
    wide_range = Preprocessing((5, 7, 1), (0.0,), (1.0,), (-1000.0, 3000.0))
    shifted = augment_copies(np.full((5, 7, 1), 40, np.float32), preprocessing=wide_range, shift=1)
    assert set(shifted.ravel()) == {-1000, 40}


@pytest.mark.parametrize(("scale", "rotation"), [(0.5, 0), (0, 30), (1, 180)])
def test_zooms_and_rotations_match_scipy(scale, rotation):
    rows, columns = np.mgrid[-4:5, -6:7]
    texture = np.random.RandomState(0).rand(9, 13)
    augmented = augment_copies(
        np.dstack([rows, columns, texture]).astype("f4"), scale=scale, rotation=rotation
    )
    sine, cosine = -augmented[:, 4, 7, 0], augmented[:, 4, 7, 1]  # The ramps show what was drawn.
    zooms, angles = np.hypot(sine, cosine), np.degrees(np.arctan2(sine, cosine))
    np.testing.assert_allclose([1 / zooms.min(), zooms.max()], 1 + scale, rtol=0.03)
    np.testing.assert_allclose([-angles.min(), angles.max()], rotation, rtol=0.05, atol=1e-3)
    for image, s, c in zip(augmented[:10], sine, cosine, strict=False):
        coordinates = [c * rows - s * columns + 4, s * rows + c * columns + 6]
        expected = ndimage.map_coordinates(texture, coordinates, order=1, mode="mirror")
        np.testing.assert_allclose(image[..., 2], expected, atol=1e-4)


def test_color_changes_stay_within_their_strength():
    image = np.uint8([[[60] * 3, [100] * 3, [80] * 3]])
    augmented = augment_copies(image, color=0.4)
    np.testing.assert_allclose(augmented, augmented[..., :1].repeat(3, -1), atol=1e-3)
    brightness = augmented.mean((1, 2, 3)) / 80
    contrast = (augmented[:, 0, 1, 0] - augmented[:, 0, 0, 0]) / 40 / brightness
    tinted = augment_copies(np.uint8([[[110, 90, 90]]]), color=0.4)[:, 0, 0]
    saturation = (tinted[:, 0] - tinted[:, 1]) / 20 / brightness / contrast
    for factors in (brightness, contrast, saturation):
        np.testing.assert_allclose([factors.min(), factors.max()], [0.6, 1.4], atol=0.02)
    assert augment_copies(np.uint8([[[0], [255]]]), color=1).max() == 255


def test_erasing_fills_one_rectangle_with_the_mean():
    erased = augment_copies(np.zeros((40, 60, 1), np.uint8), 400, erase=0.5)[..., 0]
    assert set(erased.ravel()) == {0, 100}
    areas = (erased > 0).sum((1, 2))
    np.testing.assert_array_equal(areas, erased.any(1).sum(1) * erased.any(2).sum(1))
    assert 0.4 < (areas > 0).mean() < 0.6
    assert 0.015 < areas[areas > 0].min() / 2400 < areas.max() / 2400 < 0.36


def test_a_reflected_border_mirrors_the_image():
    image = np.arange(35, dtype=np.uint8).reshape(5, 7, 1)
    padded = np.pad(image, [(2, 2), (2, 2), (0, 0)], "reflect")
    expected = {padded[y : y + 5, x : x + 7].tobytes() for y in range(5) for x in range(5)}
    shifted = augment_copies(image, 400, shift=2, border="reflect")
    assert {copy.tobytes() for copy in shifted} == expected


def test_alternating_flips_show_each_example_both_ways_in_any_two_epochs():
    compute_flips, key = jax.jit(compute_alternating_flips), jax.random.key(0)
    indices = np.random.RandomState(0).permutation(1000)
    first = np.asarray(compute_flips(key, np.arange(1000), 0))
    assert 0.45 < first.mean() < 0.55
    np.testing.assert_array_equal(compute_flips(key, indices, 1), ~first[indices])
    np.testing.assert_array_equal(compute_flips(key, indices, 2), first[indices])
