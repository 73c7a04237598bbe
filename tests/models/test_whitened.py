import jax
import numpy as np
from scipy import ndimage

from tests.helpers import make_noise, make_stripes
from wavejax.config import load_config
from wavejax.models.whitened import WhitenedCnn
from wavejax.training import load, train


def test_the_first_layer_whitens_patches_and_later_ones_start_as_the_identity():
    model = WhitenedCnn(classes=3, widths=(30,))
    images = 3 * ndimage.gaussian_filter(make_noise(50, 12, 12, 3), (0, 0.6, 0.6, 0))
    params = jax.jit(
        lambda: model.init_from_images(model.init(jax.random.key(0), images[:1]), images)
    )()["params"]
    patches = np.lib.stride_tricks.sliding_window_view(images, (2, 2), (1, 2))
    outputs = np.einsum("nhwcyx,yxcf->nhwf", patches, params["whitening"]["kernel"]).reshape(-1, 24)
    expected = np.kron([[1, -1], [-1, 1]], np.eye(12))
    np.testing.assert_allclose(outputs.T @ outputs / len(outputs), expected, atol=0.01)
    kernel = np.array(params["block1_a"]["kernel"])
    np.testing.assert_array_equal(kernel[1, 1, :, :24], np.eye(24))
    assert np.count_nonzero(kernel[..., :24]) == 24
    assert kernel[..., 24:].all()


def test_cifar10_fast_learns_other_images_and_scores_them_with_and_without_tta(tmp_path):
    x, y = make_stripes(80)[0], np.arange(80) % 2
    x[y == 1] = x[y == 1].swapaxes(1, 2)  # The class is the orientation of the stripe.
    np.savez(tmp_path / "a.npz", x_train=x[:60], y_train=y[:60], x_test=x[60:], y_test=y[60:])
    fields = {"data.path": tmp_path / "a.npz", "data.size": 12}
    fields |= {"model.widths": (8,), "train.batch_size": 20, "train.steps": 30}
    result = train(load_config("cifar10_fast", fields), tmp_path / "run")
    assert min(result["test_accuracy"], result["test_accuracy_without_tta"]) > 0.9
    kernel = load(tmp_path / "run").variables["params"]["whitening"]["kernel"]
    np.testing.assert_array_equal(kernel[..., :4], -kernel[..., 4:])  # Training left it frozen.
