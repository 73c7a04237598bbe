import jax
import numpy as np
import pytest
import pywt
from jax.test_util import check_grads
from scipy import ndimage

from tests import contracts
from tests.helpers import make_noise, mark_slow_cases
from wavejax.nn import wtconv
from wavejax.nn.depthwise import convolve_depthwise

KEY = jax.random.key(0)


def make_random_parameters(channels, **options):
    shapes = jax.eval_shape(lambda: wtconv.init(KEY, channels, **options))
    return {name: make_noise(*a.shape, seed=seed) for seed, (name, a) in enumerate(shapes.items())}


def compute_reference(parameters, x, wavelet):
    """Computes WTConv for one channel of one example, with PyWavelets and SciPy."""
    margin = pywt.Wavelet(getattr(wavelet, "name", wavelet)).dec_len // 2 - 1

    def convolve(x, kernel):
        return ndimage.correlate(x, kernel[..., 0], mode="constant")

    def convolve_subbands(x, level):
        if f"kernel_{level}" not in parameters:
            return 0
        # With this padding, PyWavelets' coefficients from index `margin` on are the layer's.
        subbands = pywt.dwtn(np.pad(x, (margin, 0)), wavelet, "zero")
        keys = sorted(subbands, key=lambda key: key[::-1])
        interior = tuple(slice(margin, margin + (length + 1) // 2) for length in x.shape)
        weights = zip(
            keys, parameters[f"kernel_{level}"], parameters[f"scale_{level}"], strict=True
        )
        filtered = {key: scale * convolve(subbands[key][interior], k) for key, k, scale in weights}
        filtered[keys[0]] += convolve_subbands(subbands[keys[0]][interior], level + 1)
        y = pywt.idwtn({key: np.pad(filtered[key], margin) for key in keys}, wavelet, "zero")
        return y[tuple(slice(margin, margin + length) for length in x.shape)]

    direct = convolve(x, parameters["kernel"]) + parameters["bias"]
    return parameters["scale"] * direct + convolve_subbands(x, 0)


@pytest.mark.parametrize(
    ("wavelet", "levels", "size", "kernel_size", "stride"),
    [
        ("haar", 1, (8, 12), 5, 1),
        pytest.param("haar", 3, (83, 3), 3, 2, marks=pytest.mark.full),
        ("db3", 2, (13, 90), 3, 1),
        pytest.param("bior2.2", 1, (9, 10), 3, 3, marks=pytest.mark.full),
        (pywt.Wavelet("rbio3.5"), 1, (7, 12), 1, 1),
        ("bior2.2", 3, (83,), 5, 2),
        ("haar", 2, (5, 6, 7), 3, 2),
        pytest.param("db2", 1, (6, 5, 4), 5, 1, marks=pytest.mark.full),
    ],
)
def test_wtconv_equals_its_definition(wavelet, levels, size, kernel_size, stride):
    x = make_noise(*size, 2)
    parameters = make_random_parameters(2, levels=levels, kernel_size=kernel_size, ndim=len(size))
    actual = jax.jit(lambda p, x: wtconv.apply(p, x, wavelet=wavelet, stride=stride))(parameters, x)
    for channel in range(2):
        channel_parameters = {name: values[..., channel] for name, values in parameters.items()}
        expected = compute_reference(channel_parameters, x[..., channel].astype(float), wavelet)
        subsampling = (slice(None, None, stride),) * len(size)
        np.testing.assert_allclose(
            np.asarray(actual)[..., channel], expected[subsampling], atol=1e-4
        )


@pytest.mark.full
def test_a_wide_volume_equals_its_definition_and_has_sharded_gradients():
    x, parameters = make_noise(2, 3, 4, 2, 16), make_random_parameters(16, kernel_size=3, ndim=3)
    actual = np.asarray(jax.jit(wtconv.apply)(parameters, x))[1, ..., 5]
    channel_parameters = {name: values[..., 5] for name, values in parameters.items()}
    expected = compute_reference(channel_parameters, x[1, ..., 5].astype(float), "haar")
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    mesh = jax.make_mesh((min(2, jax.device_count()),), ("batch",))
    sharded = jax.device_put(x, jax.NamedSharding(mesh, jax.P("batch")))
    gradient = jax.eval_shape(jax.grad(lambda p, x: wtconv.apply(p, x).sum()), parameters, sharded)
    assert gradient["kernel_0"].shape == (8, 3, 3, 3, 1, 16)


def test_the_gpu_form_of_the_depthwise_gradient_equals_finite_differences(monkeypatch, x64):
    contracts.select_accelerator_forms(monkeypatch)
    convolve = jax.jit(lambda x, kernel: convolve_depthwise(x, kernel, ((1, 1), (0, 1))))
    inputs = make_noise(2, 131, 3, 2, dtype=float), make_noise(3, 2, 1, 2, dtype=float)
    check_grads(convolve, inputs, 1, ["rev"])


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_initial_parameters_are_those_of_the_authors(ndim):
    """PyTorch initializes a convolution uniformly within `1 / sqrt(fan_in)` of zero."""
    parameters = jax.device_get(jax.jit(lambda: wtconv.init(KEY, 256, ndim=ndim))())
    np.testing.assert_array_equal(parameters["scale"], np.ones(256))
    np.testing.assert_allclose(parameters["scale_0"], np.full((2**ndim, 256), 0.1))
    for kernel in (parameters["kernel"], parameters["kernel_0"]):
        assert np.abs(kernel).max() == pytest.approx(5 ** (-ndim / 2), rel=0.01)
        assert kernel.std() == pytest.approx(5 ** (-ndim / 2) / 3**0.5, rel=0.05)


@pytest.mark.parametrize("size", mark_slow_cases([(5, 4), (3, 2, 2), (70,)], (5, 4)))
def test_derivatives_equal_finite_differences(size, x64):
    parameters = make_random_parameters(2, kernel_size=2, ndim=len(size))
    inputs = jax.tree.map(np.float64, (parameters, make_noise(*size, 2)))
    check_grads(jax.jit(wtconv.apply), inputs, 1)
