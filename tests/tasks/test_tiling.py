import numpy as np
import pytest
from scipy import ndimage

from wavejax.tasks.tiling import apply_tiled, choose_tile_shape


def blur_and_mark_phase(images):
    """A filter with a radius of 32 pixels, plus a pattern that shows each tile's alignment."""
    rows, columns = np.indices(images.shape[1:3]) % 16
    return ndimage.uniform_filter(images, (1, 65, 65, 1)) + (rows + 16 * columns)[..., None]


@pytest.mark.parametrize("seed", range(6))
def test_tiles_give_the_untiled_result_at_any_size(seed):
    random = np.random.RandomState(seed)
    image = random.rand(*random.randint(1, [1500, 300, 700][seed % 3], 2), 2)
    tile_shapes = set()

    def function(tiles):
        tile_shapes.add(tiles.shape[1:])
        return blur_and_mark_phase(tiles)

    result, expected = apply_tiled(function, image), blur_and_mark_phase(image[None])[0]
    assert (result.shape, tile_shapes) == (image.shape, {(256, 256, 2)})
    np.testing.assert_allclose(result[:-32, :-32], expected[:-32, :-32], atol=1e-9)
    np.testing.assert_array_equal(apply_tiled(lambda tiles: tiles, image), image)


def test_the_tile_shrinks_to_fit_small_images():
    assert choose_tile_shape(np.array([[20, 300], [33, 10]])) == (48, 256)
