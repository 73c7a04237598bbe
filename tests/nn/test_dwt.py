import jax
import numpy as np
import pytest
import pywt
from jax.test_util import check_grads

import wavejax as wj
from tests.helpers import make_noise


@pytest.mark.parametrize("size", [(7,), (5, 6), (4, 3, 5)])
def test_haar_subbands_equal_those_of_pywavelets(size):
    x, ndim = make_noise(2, *size, 3), len(size)
    subbands = pywt.dwtn(x, "haar", "constant", axes=range(1, ndim + 1))
    expected = [subbands[key] for key in sorted(subbands, key=lambda key: key[::-1])]
    actual = wj.nn.DWT(ndim=ndim).apply({}, x)
    np.testing.assert_allclose(actual, np.concatenate(expected, -1), atol=1e-5)


@pytest.mark.parametrize(
    ("wavelet", "size"),
    [("sym8", (1,)), ("bior4.4", (81,)), ("db4", (21, 32)), ("haar", (3, 4, 1))],
)
def test_idwt_reconstructs_any_size(wavelet, size):
    x, ndim = make_noise(*size, 2), len(size)
    subbands = wj.nn.DWT(wavelet, ndim=ndim).apply({}, x)
    assert subbands.shape == (*((length + 1) // 2 for length in size), 2**ndim * 2)
    actual = wj.nn.IDWT(wavelet, ndim=ndim).apply({}, subbands, output_size=size)
    np.testing.assert_allclose(actual, x, atol=1e-4)


def test_haar_derivatives_equal_finite_differences(x64):
    def transform(x):
        return wj.unpool(wj.pool(x, "lift2", ndim=3) ** 2, ndim=3, output_size=(2, 3, 1))

    check_grads(jax.jit(transform), (make_noise(2, 4, 2, 2, dtype=float),), 2)


def test_output_size_may_be_one_integer_and_defaults_to_twice_the_input():
    subbands = make_noise(3, 3, 4)
    doubled = np.asarray(wj.nn.IDWT().apply({}, subbands))
    assert doubled.shape == (6, 6, 1)
    np.testing.assert_allclose(wj.unpool(subbands, output_size=5), doubled[:5, :5], atol=1e-6)
