import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import wavejax as wj
from tests.helpers import make_noise
from wavejax.nn import lifting

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("wavelet", "size", "levels", "transform"),
    [
        pytest.param("bior2.2", (9, 8), 1, wj.lwt2, marks=pytest.mark.full),
        ("bior1.3", (9, 8), 1, wj.lwt2),  # It has no lifting steps.
        ("bior2.2", (21,), 2, functools.partial(wj.lwt, axis=-2)),
        pytest.param(
            "haar", (5, 4, 4), 1, functools.partial(wj.lwtn, axes=(1, 2, 3)), marks=pytest.mark.full
        ),
    ],
)
def test_lifting_starts_as_its_wavelet_and_stays_invertible(wavelet, size, levels, transform):
    x, layer = make_noise(2, *size, 3), wj.nn.Lifting(wavelet, levels, ndim=len(size))
    coeffs, variables = layer.init_with_output(KEY, x)
    expected = jax.tree.leaves(transform(x, wavelet, levels))
    chex.assert_trees_all_close(jax.tree.leaves(coeffs), expected, atol=1e-5)

    variables = jax.tree.map(
        lambda a: jnp.asarray(0.3 * make_noise(*a.shape, seed=a.size)), variables
    )
    coeffs = layer.apply(variables, x)
    np.testing.assert_allclose(layer.apply(variables, coeffs, method="inverse"), x, atol=1e-4)
    gradient = jax.jit(jax.grad(lambda v: (layer.apply(v, x).lowpass ** 2).mean()))(variables)
    assert min(np.abs(leaf).min() for leaf in jax.tree.leaves(gradient)) > 0


def test_each_inverse_refuses_the_coefficients_of_another_transform():
    x, layer = make_noise(4, 4, 1), wj.nn.Lifting()
    learned, variables = layer.init_with_output(KEY, x)
    with pytest.raises(wj.InputError, match="that layer's inverse"):
        wj.ilwt2(learned)
    with pytest.raises(wj.InputError, match="use ilwt2"):
        layer.apply(variables, wj.lwt2(x), method="inverse")
    with pytest.raises(wj.InputError, match="another wavelet"):
        lifting.inverse(lifting.init(1, wavelet="db2"), learned, wavelet="db2")
