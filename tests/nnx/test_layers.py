"""NNX's conventions for state. `tests/nn/test_contract.py` checks the layers against Linen's."""

import chex
import jax
import numpy as np
import optax
import pytest
from flax import nnx

import wavejax as wj
from tests.helpers import make_noise


def test_a_random_pool_follows_train_eval_and_view():
    x, layer = make_noise(4, 8, 8, 3), wj.nnx.Pool("stochastic", rngs=nnx.Rngs(0))
    call = nnx.jit(lambda layer: layer(x))
    first, second = call(layer), call(layer)
    assert np.isin(first, x).all()
    assert (first != second).any()
    expected = wj.pool(x, "stochastic")
    np.testing.assert_array_equal(nnx.view(layer, deterministic=True)(x), expected)
    np.testing.assert_array_equal(layer(x, deterministic=True), expected)
    layer.eval()
    np.testing.assert_array_equal(layer(x), expected)


def test_a_pool_names_the_argument_that_it_lacks():
    with pytest.raises(wj.InputError, match="pass in_features"):
        wj.nnx.Pool("learned+max")
    with pytest.raises(wj.InputError, match="needs rngs"):
        wj.nnx.Pool("mixed")(make_noise(4, 4, 1))


def test_a_user_module_in_a_pool_is_a_submodule():
    conv = nnx.Conv(1, 2, (2, 2), 2, use_bias=False, rngs=nnx.Rngs(0))
    x, layer = make_noise(1, 4, 4, 1), wj.nnx.Pool((conv, "max"))
    chex.assert_trees_all_equal(jax.tree.leaves(nnx.state(layer)), [conv.kernel[...]])
    expected = np.concatenate([conv(x), wj.pool(x, "max")], -1)
    np.testing.assert_allclose(nnx.jit(lambda layer: layer(x))(layer), expected, atol=1e-6)


def test_gain_updates_its_statistics_as_linen_does_and_has_its_penalty():
    x = make_noise(2, 4, 4, 1)
    layer = nnx.jit(lambda: wj.nnx.Gain(1, 1, activation="magnitude_relu", rngs=nnx.Rngs(0)))()
    states = map(nnx.to_pure_dict, nnx.state(layer, nnx.Param, nnx.BatchStat))
    variables = dict(zip(("params", "batch_stats"), states, strict=True))
    linen = wj.nn.Gain(1, activation="magnitude_relu")
    updates = jax.jit(lambda: linen.apply(variables, x, train=True, mutable=True)[1])()
    nnx.jit(lambda layer: layer(x).size)(layer)
    statistics = nnx.to_pure_dict(nnx.state(layer, nnx.BatchStat))
    chex.assert_trees_all_close(statistics, updates["batch_stats"], atol=1e-6)
    penalty = wj.nnx.compute_penalty(nnx.Sequential(layer, wj.nnx.DWT()))
    np.testing.assert_allclose(penalty, updates["penalties"]["l1_0"][0], rtol=1e-6)


def test_lifting_learns_to_predict_a_ramp_and_stays_invertible():
    """Haar's details of a ramp are constant. One more tap on either side can remove them."""
    x = np.linspace(-2, 2, 32, dtype=np.float32)[:, None]
    layer = wj.nnx.Lifting(1, ndim=1)
    optimizer = nnx.Optimizer(layer, optax.adam(0.01), wrt=nnx.Param)

    @nnx.jit
    def train_step(layer, optimizer):
        loss, gradients = nnx.value_and_grad(lambda m: (m(x).details[0][1:-1] ** 2).mean())(layer)
        optimizer.update(layer, gradients)
        return loss, layer.inverse(layer(x))

    losses, reconstructions = zip(*(train_step(layer, optimizer) for _ in range(150)), strict=True)
    assert losses[-1] < 0.01 * losses[0]
    np.testing.assert_allclose(reconstructions[-1], x, atol=1e-5)
