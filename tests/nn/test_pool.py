import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

import wavejax as wj
from tests.helpers import make_noise

KEY = jax.random.key(0)


class Scaled(nn.Module):
    """The first sample of each window times a learned factor, and doubled in training."""

    @nn.compact
    def __call__(self, x, train=False):
        factor = self.param("factor", nn.initializers.normal(1), ())
        return x[..., ::2, ::2, :] * factor * (2 if train else 1)


def test_a_random_pool_samples_only_in_training():
    x, layer = make_noise(4, 8, 8, 3), wj.nn.Pool("stochastic")
    np.testing.assert_array_equal(layer.apply({}, x), wj.pool(x, "stochastic"))
    first, second = (layer.apply({}, x, True, rngs={"dropout": jax.random.key(n)}) for n in (0, 1))
    assert np.isin(first, x).all()
    assert (first != second).any()


def test_a_user_module_has_parameters_in_each_slot_and_receives_train():
    class Network(nn.Module):
        pool: object

        @nn.compact
        def __call__(self, x, train):
            return [wj.nn.Pool((self.pool, "max"), name=name)(x, train) for name in "ab"]

    x, network = make_noise(2, 5, 4, 3), Network(Scaled())
    variables = network.init(KEY, x, False)
    factors = jax.tree.leaves(variables)
    assert len(factors) == 2
    assert factors[0] != factors[1]
    for actual, factor in zip(network.apply(variables, x, True), factors, strict=True):
        expected = np.concatenate([2 * factor * x[:, :4:2, ::2], wj.pool(x, "max")], -1)
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_the_function_refuses_a_module():
    with pytest.raises(wj.InputError, match=r"nn\.Pool"):
        wj.pool(make_noise(4, 4, 1), Scaled())


def test_dtypes_and_volumes():
    layer = wj.nn.Pool("select+max", ndim=3, dtype=jnp.bfloat16, param_dtype=jnp.float16)
    y, variables = jax.eval_shape(layer.init_with_output, KEY, make_noise(2, 4, 6, 8, 3))
    assert (y.shape, y.dtype) == ((2, 2, 3, 4, 6), jnp.bfloat16)
    chex.assert_type(jax.tree.leaves(variables), jnp.float16)
