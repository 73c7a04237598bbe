import jax
import numpy as np
import pytest

from tests.helpers import make_noise
from wavejax.models import restoration


@pytest.mark.parametrize("name", restoration.MODELS)
def test_the_output_has_the_shape_of_an_odd_sized_input(name):
    x, model = make_noise(2, 37, 50, 3), restoration.MODELS[name](classes=3)
    output, _ = jax.eval_shape(model.init_with_output, jax.random.key(0), x)
    assert output.shape == x.shape


@pytest.mark.parametrize("downsampling", ["haar", "db2", "unshuffle"])
def test_upsampling_inverts_downsampling(downsampling):
    """With selection kernels, the U-Net's correction is its input after a round trip."""
    x = make_noise(1, 9, 12, 1)
    model = restoration.WaveletUNet(1, downsampling=downsampling, channels=(4,), blocks=0)
    kernel = np.zeros((3, 3, 4, 4), np.float32)
    kernel[1, 1] = np.eye(4)
    layer = {"kernel": kernel, "bias": np.zeros(4, np.float32)}
    output = jax.jit(model.apply)({"params": {"down0": layer, "head": layer}}, x)
    np.testing.assert_allclose(output, 2 * x, atol=1e-5)


@pytest.mark.full
def test_unit_gains_reconstruct_the_input():
    x, model = make_noise(1, 24, 30, 1), restoration.DualTreeGains(1, width=0.1)
    shapes = jax.eval_shape(model.init, jax.random.key(0), x)
    variables = jax.tree.map(lambda a: np.full(a.shape, 30.0 * (a.ndim == 1), a.dtype), shapes)
    np.testing.assert_allclose(jax.jit(model.apply)(variables, x), x, atol=1e-4)


def test_dncnn_has_its_published_size():
    shapes = jax.eval_shape(restoration.DnCNN(1).init, jax.random.key(0), make_noise(1, 8, 8, 1))
    kernels = [a for a in jax.tree.leaves(shapes["params"]) if a.ndim == 4]
    assert (len(kernels), sum(a.size for a in kernels)) == (17, 9 * 64 * (2 + 15 * 64))
