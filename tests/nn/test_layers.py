import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy import fft, signal

import wavejax as wj
from tests.helpers import make_noise, mark_slow_cases

KEY = jax.random.key(0)


def init_variables(layer, x):
    return jax.jit(layer.init)(KEY, x)


def apply_layer(layer, variables, x):
    return jax.jit(layer.apply)(variables, x)


def sample_variables(variables):
    return jax.tree.map(lambda a: jnp.asarray(0.3 * make_noise(*a.shape, seed=a.size)), variables)


@pytest.mark.parametrize(("window", "beta"), [(5, 0.75), (4, 0.6)])
def test_local_response_norm_equals_its_formula(window, beta, x64):
    x, layer = 100 * make_noise(2, 3, 7, dtype=float), wj.nn.LocalResponseNorm(window, beta=beta)
    spans = [slice(max(0, c - (window - 1) // 2), c + window // 2 + 1) for c in range(7)]
    sums = np.stack([(x[..., span] ** 2).sum(-1) for span in spans], -1)
    np.testing.assert_allclose(
        layer.apply({}, x), x / (2 + 1e-4 * sums / window) ** beta, rtol=1e-12
    )
    check_grads(jax.jit(lambda x: layer.apply({}, x)), (x,), 2)


def test_local_response_norm_keeps_a_nan_within_its_window():
    x = make_noise(2, 9)
    x[0, 7] = np.nan
    is_nan = np.isnan(wj.nn.LocalResponseNorm(4).apply({}, x))
    assert np.argwhere(is_nan).tolist() == [[0, 5], [0, 6], [0, 7], [0, 8]]


def test_scatter_passes_on_its_options():
    x, options = make_noise(8, 8, 1), {"levels": 2, "biort": "near_sym_b", "qshift": "qshift_b"}
    actual = wj.nn.Scatter(max_order=1, **options).apply({}, x)
    assert actual.shape == (2, 2, 13)
    np.testing.assert_array_equal(actual, wj.scatter(x, max_order=1, **options))


def test_invariant_mixes_the_scattering_and_upsamples_bilinearly():
    x = make_noise(2, 84, 7, 3)
    variables = sample_variables(init_variables(wj.nn.Invariant(5), x))
    kernel, bias = (np.asarray(variables["params"][name]) for name in ("kernel", "bias"))
    expected = np.asarray(wj.scatter(x)) @ kernel[0, 0] + bias
    np.testing.assert_allclose(apply_layer(wj.nn.Invariant(5), variables, x), expected, atol=1e-5)
    upsampled = jax.image.resize(expected, (2, 84, 8, 5), "bilinear")[:, :, :7]
    np.testing.assert_allclose(
        apply_layer(wj.nn.Invariant(5, 1), variables, x), upsampled, atol=1e-5
    )


def test_dct_mixing_uses_three_orthonormal_bases():
    x, layer = make_noise(8, 8, 1), wj.nn.Invariant(1, mixing="dct")
    variables = init_variables(layer, x)
    weights, basis = (
        np.asarray(variables["params"]["kernel"]),
        fft.dct(np.eye(3), axis=0, norm="ortho"),
    )
    bases = [np.outer(basis[i], basis[j]) for i, j in ((0, 0), (0, 1), (1, 0))]
    kernel = np.einsum("bij,bc->ijc", bases, weights[..., 0])
    bands = np.asarray(wj.scatter(x))
    expected = sum(signal.correlate2d(bands[..., c], kernel[..., c], "same") for c in range(7))
    np.testing.assert_allclose(apply_layer(layer, variables, x)[..., 0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("mixing", "weights"),
    [("1x1", 1), ("full", 9), ("dct", 3), ("impulse", 1), ("smooth", 1), ("random", 1)],
)
def test_mixings_have_their_weight_count_and_receptive_field(mixing, weights):
    x, layer = make_noise(12, 12, 1), wj.nn.Invariant(mixing=mixing)
    variables = init_variables(layer, x)
    assert variables["params"]["kernel"].size == 49 * weights
    gradient = jax.jit(jax.grad(lambda x: layer.apply(variables, x)[3, 3].sum()))(x)
    assert np.any(gradient[1]) == (mixing != "1x1")


@pytest.mark.parametrize("levels", mark_slow_cases([1, 3], 1))
def test_unit_gains_give_the_input(levels):
    x, layer = make_noise(2, 85, 10, 3), wj.nn.Gain(3, levels)
    params = {"kernel": jnp.zeros((3, 3, 3, 3)).at[1, 1].set(jnp.eye(3))}
    params |= {
        f"gains_{n}": jnp.zeros((2, 6, 1, 1, 3, 3)).at[0].set(jnp.eye(3)) for n in range(levels)
    }
    np.testing.assert_allclose(apply_layer(layer, {"params": params}, x), x, atol=1e-5)


@pytest.mark.parametrize("activation", ["none", "relu", "magnitude_relu", "soft_threshold"])
def test_gain_equals_complex_arithmetic(activation):
    x, layer = make_noise(2, 8, 8, 2), wj.nn.Gain(3, lowpass_size=1, activation=activation)
    variables = init_variables(layer, x)
    params, coeffs = jax.device_get((variables["params"], wj.dtcwt(x)))
    real, imaginary = params["gains_0"][:, :, 0, 0]
    z = np.einsum("nhwoc,ocf->nhwof", coeffs.bandpass[0], real + 1j * imaginary)
    size = np.sqrt(np.abs(z) ** 2 + 1e-6)
    if activation == "relu":
        z = np.maximum(z.real, 0) + 1j * np.maximum(z.imag, 0)
    elif activation == "magnitude_relu":
        z *= np.maximum(size - size.mean((0, 1, 2)), 0) / np.sqrt(size.var((0, 1, 2)) + 1e-5) / size
    elif activation == "soft_threshold":
        z *= np.maximum(size - np.abs(params["threshold_0"]).reshape(6, 3), 0) / size
    mixed = coeffs.replace(lowpass=coeffs.lowpass @ params["kernel"][0, 0], bandpass=(z,))
    actual, sown = jax.jit(lambda v: layer.apply(v, x, train=True, mutable=True))(variables)
    np.testing.assert_allclose(actual, wj.idtcwt(mixed), atol=1e-4)
    [penalty] = jax.tree.leaves(sown["penalties"])
    np.testing.assert_allclose(penalty, 1e-5 * np.hypot(real, imaginary).sum(), rtol=1e-5)


def test_the_penalty_has_no_gradient_at_zero():
    x, layer = make_noise(4, 4, 1), wj.nn.Gain(1)
    zeros = jax.tree.map(jnp.zeros_like, init_variables(layer, x))
    gradient = jax.grad(lambda v: layer.apply(v, x, mutable="penalties")[1]["penalties"]["l1_0"][0])
    assert not np.any(jax.jit(gradient)(zeros)["params"]["gains_0"])


def test_initial_weights_have_the_scales_of_the_authors():
    """Glorot's uniform initializer has a bound of `gain * sqrt(6 / (fan_in + fan_out))`."""

    def init_layers():
        parameters = wj.nn.gain.init(KEY, 8, 16, levels=4)
        for mixing in ("1x1", "dct"):
            parameters[mixing] = wj.nn.invariant.init(KEY, 4, 20, mixing=mixing)["kernel"]
        return parameters

    bounds = {name: np.abs(values).max() for name, values in jax.jit(init_layers)().items()}
    expected = {f"gains_{level}": gain * 0.5 for level, gain in enumerate([2, 4, 8, 16])}
    expected |= {"kernel": 8 / 6, "1x1": 1.5 / 8**0.5, "dct": 1 / 8**0.5}
    assert bounds == pytest.approx(expected, rel=0.01)


def test_the_pure_gain_layer_takes_its_norms_and_gives_its_penalty():
    x, layer = make_noise(2, 4, 4, 2), wj.nn.Gain(3, activation="magnitude_relu")
    variables = init_variables(layer, x)
    expected, sown = jax.jit(lambda: layer.apply(variables, x, True, mutable=True))()
    parameters = {name: variables["params"][name] for name in ("kernel", "gains_0")}
    apply = functools.partial(wj.nn.gain.apply, parameters, x, activation="magnitude_relu")
    actual = jax.jit(lambda: apply(norms=[lambda x: jax.nn.standardize(x, (0, 1, 2))]))()
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    np.testing.assert_allclose(wj.nn.gain.penalty(parameters), sown["penalties"]["l1_0"][0], 1e-6)
    with pytest.raises(wj.InputError, match="one of `norms` for each level"):
        apply()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: wj.nn.invariant.apply(wj.nn.invariant.init(KEY, 2), x, mixing="dct"), "options"),
        (lambda x: wj.nn.wtconv.apply(wj.nn.wtconv.init(KEY, 1), x), "channel count"),
        (lambda x: wj.nn.gain.apply(wj.nn.gain.init(KEY, 1, 2), x), "channel count"),
        (lambda x: wj.nn.conv.init(KEY, 3, 4, (3, 3), feature_group_count=2), "must divide"),
        (lambda x: wj.nn.WTConv(levels=0).init(KEY, x), "levels must be a whole number"),
        (lambda x: wj.nn.WTConv(stride=(2, 2)).init(KEY, x), "stride must be a whole number"),
        (lambda x: wj.nn.WTConv().init(KEY, x[..., 0]), r"H, W, C"),
        (lambda x: wj.nn.WTConv(ndim=3).init(KEY, x), r"D, H, W, C"),
        (lambda x: wj.nn.wtconv.init(KEY, 2, ndim=4), "1, 2 or 3"),
        (lambda x: wj.nn.lifting.apply(wj.nn.lifting.init(1), x), "channel count"),
        (lambda x: wj.nn.IDWT(ndim=1).apply({}, x, 9), r"output_size must be twice .*\(4,\)"),
        (lambda x: wj.nn.IDWT(ndim=1).apply({}, x, (8, 8)), "output_size must be twice"),
        (lambda x: wj.nn.IDWT().apply({}, x), "multiple of 4 channels"),
    ],
)
def test_invalid_arguments_raise_input_error(call, message):
    with pytest.raises(wj.InputError, match=message):
        jax.eval_shape(call, make_noise(4, 4, 2))
