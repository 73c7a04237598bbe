import jax
import numpy as np
import pytest
from flax import linen as nn

from wavejax import config as configs
from wavejax import pywt
from wavejax.nn import DWT, IDWT, Pool, Scatter, WTConv
from wavejax.study import costs, measurements, robustness


def test_perturbations_have_their_stated_strength():
    image = np.full((1, 41, 41, 1), 128, np.uint8)
    image[0, 20, 20] = 255
    noise, blur, contrast = corruptions = [("noise", 0.1), ("blur", 1), ("contrast", 0.75)]
    images = dict(robustness.iterate_perturbed_images(image, np.arange(1), (0, 255), corruptions))
    assert (images[noise] - image.astype(float)).std() == pytest.approx(25.5, rel=0.05)
    assert images[blur].max() == round(128 + 127 / (2 * np.pi))
    assert (images[contrast].min(), images[contrast].max()) == (128, 160)
    peaks = {divmod(int(images[shift].argmax()), 41) for shift in robustness.SHIFTS}
    assert peaks == {(19, 20), (21, 20), (20, 19), (20, 21)}


def test_macs_of_layers_with_several_levels():
    shape, sizes = (8, 8, 2), {"kernel": 50, "kernel_0": 200, "kernel_1": 200}
    assert costs.count_macs(WTConv(levels=2), shape, shape, sizes) == 50 * 64 + 200 * (16 + 4)
    # The image, its lowpass at half the size, and the six magnitudes of the first level.
    assert costs.count_macs(Scatter(levels=2), shape, (), {}) == 36 * (128 + 32 + 6 * 32)
    assert costs.count_macs(Scatter(levels=2, max_order=1), shape, (), {}) == 36 * (128 + 32)


def test_a_shared_layer_counts_its_parameters_once_and_its_macs_for_each_call(monkeypatch):
    class Model(nn.Module):
        def setup(self):
            self.shared = nn.Conv(2, (3, 3))
            self.gain = self.param("gain", nn.initializers.ones, (2,))

        def __call__(self, x, train):
            return self.gain * self.shared(self.shared(x)[:, ::2, ::2])

    monkeypatch.setattr(configs, "build_model", lambda settings, classes: Model())
    assert costs.compute_layer_costs({}, (8, 8, 2), 2) == [
        ("model", "Model", (4, 4, 2), 2, 0),
        ("shared", "Conv", (8, 8, 2), 38, 36 * 64),
        ("shared", "Conv", (4, 4, 2), 0, 36 * 16),
    ]


@pytest.mark.parametrize(("wavelet", "tap_count"), [("db2", 4), ("db4", 8)])
def test_a_transform_outside_a_pool_counts_a_mac_for_each_tap(monkeypatch, wavelet, tap_count):
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            x = IDWT(wavelet)(DWT(wavelet)(x))
            x = jax.jit(lambda x: pywt.dwt(x, wavelet, "periodization", axis=1)[0])(x)
            return Pool("lift", wavelet)(x, train)

    monkeypatch.setattr(configs, "build_model", lambda settings, classes: Model())
    layers = costs.compute_layer_costs({}, (64, 64, 3), 2)
    # Along each axis a transform has as many outputs as inputs. Borders can merge or add taps.
    axis_macs = 64 * 64 * 3 * tap_count
    expected = {"Model": axis_macs, "DWT": 2 * axis_macs, "IDWT": 2 * axis_macs, "Pool": 0}
    assert {layer.kind: layer.multiplies for layer in layers} == pytest.approx(expected, rel=0.03)


def test_the_most_confident_errors_are_stored_with_their_own_thumbnails(tmp_path):
    images = np.arange(5, dtype=np.uint8).reshape(5, 1, 1, 1) * np.ones((4, 4, 1), np.uint8)
    columns = {"file": "abc", "label": "xxy", "predicted": "yxx", "score": ["9", "99", "10"]}
    predictions = {name: np.array(list(values)) for name, values in columns.items()}
    measurements.write_errors(tmp_path, "test", predictions, images, np.r_[4, 0, 2])
    errors = measurements.read_errors([tmp_path], "test")
    assert [(file, predicted, image.max()) for image, file, _, predicted, _ in errors] == [
        ("c", "x", 2),
        ("a", "y", 4),
    ]
