import jax
import jax.numpy as jnp
import numpy as np
import pytest
import pywt
from flax import linen as nn
from scipy import ndimage

import wavejax as wj
from tests.helpers import make_noise, mark_slow_cases
from wavejax import pooling
from wavejax.transforms.wavelets import compute_lowpass_center

KEY = jax.random.key(0)


def apply_leaky_relu(x):
    return np.where(x < 0, 0.01 * x, x)


@jax.numpy_dtype_promotion("standard")  # For Flax.
def test_max_and_avg_equal_flax_with_their_gradients():
    x = make_noise(2, 9, 8, 3).round()  # With ties.
    for name, flax_pool in (("max", nn.max_pool), ("avg", nn.avg_pool)):
        actual = jax.value_and_grad(lambda x, name=name: (wj.pool(x, name) ** 2).sum())(x)
        expected = jax.value_and_grad(lambda x, f=flax_pool: (f(x, (2, 2), (2, 2)) ** 2).sum())(x)
        np.testing.assert_allclose(actual[0], expected[0], rtol=1e-6)
        np.testing.assert_allclose(actual[1], expected[1], atol=1e-6)


def test_lift_has_a_leaky_relu_after_each_pass():
    x = make_noise(6, 8, 2)
    expected = apply_leaky_relu(
        pywt.dwt(apply_leaky_relu(pywt.dwt(x, "haar", axis=1)[0]), "haar", axis=0)[0]
    )
    np.testing.assert_allclose(wj.pool(x, "lift"), expected, atol=1e-6)


@pytest.mark.parametrize("name", mark_slow_cases(["db2", "db4", "coif1", "db9"], "db2", "db9"))
def test_lift_and_learned_equal_the_lifting_steps(name):
    x = expected = make_noise(6, 8, 2)
    for axis in (1, 0):
        expected = apply_leaky_relu(
            np.asarray(wj.lwt(expected, wj.centred(name), axis=axis).lowpass)
        )
    np.testing.assert_allclose(wj.pool(x, "lift", wavelet=name), expected, atol=1e-5)
    parameters = pooling.init("learned", 2, wavelet=name)
    np.testing.assert_allclose(
        pooling.apply(parameters, x, "learned", wavelet=name), expected, atol=1e-5
    )


def test_williams_and_li_is_two_levels_without_the_first_details():
    x = make_noise(8, 8, 1)
    expected = pywt.waverec2(pywt.wavedec2(x[..., 0], "haar", level=2)[:2], "haar")
    np.testing.assert_allclose(wj.pool(x, "wavelet")[..., 0], expected, atol=1e-5)


def test_blur_is_a_dense_maximum_then_a_binomial_filter():
    x = make_noise(8, 10, 1)
    maxima = np.lib.stride_tricks.sliding_window_view(x[..., 0], (2, 2)).max((2, 3))
    expected = ndimage.correlate(maxima, np.outer([1, 2, 1], [1, 2, 1]) / 16, mode="mirror")
    np.testing.assert_allclose(wj.pool(x, "blur")[..., 0], expected[::2, ::2], atol=1e-6)


@pytest.mark.parametrize("name", wj.wavelist())
def test_every_wavelet_is_centred(name):
    wavelet = wj.centred(name)
    filters = wavelet.filters
    center = filters.center if filters else compute_lowpass_center(wavelet) + wavelet.phase
    assert abs(center - 0.5) < 0.501


@pytest.mark.parametrize(
    "name",
    mark_slow_cases(
        ["haar", "db2", "db4", "db11", "db38", "sym5", "coif4", "bior4.4", "rbio3.3", "dmey"],
        *("haar", "db2", "rbio3.3"),
    ),
)
def test_pools_halve_the_size_keep_constants_are_centred_and_never_wrap(name):
    rows, columns = np.indices((224, 240), np.float32)
    corner = ((rows == 0) & (columns == 0)).astype(np.float32)
    x = np.stack([np.full_like(rows, 3), rows + 1, columns + 1, corner], -1)
    pooled = np.asarray(wj.pool(x, "lift+wavelet+lift2", wavelet=name))
    assert pooled.shape == (112, 120, 24)
    for low in (pooled[..., :4], pooled[..., 4:8], pooled[..., 8:12]):
        np.testing.assert_allclose(low[..., 0], 6, rtol=1e-5)
        np.testing.assert_allclose(low[56, 60, 1:3] / 2 - 1, [112.5, 120.5], atol=0.501)
        assert not low[-1, :, 3].any()
        assert not low[:, -1, 3].any()
    np.testing.assert_allclose(wj.pool(np.ones((2, 2, 1)), "lift", wavelet=name), 2, rtol=1e-5)


@pytest.mark.parametrize("name", ["haar", "db4", "sym5", "bior4.4", "coif4", "bior3.3"])
def test_unpool_inverts_lift2(name):
    x = make_noise(2, 6, 10, 3)
    bands = wj.pool(x, "lift2", wavelet=name)
    expected = np.concatenate(jax.tree.leaves(wj.lwt2(x, wj.centred(name))), -1)
    np.testing.assert_allclose(bands, expected, atol=1e-6)
    np.testing.assert_allclose(wj.unpool(bands, wavelet=name), x, atol=1e-4)


@pytest.mark.parametrize("ndim", [1, 3])
def test_signals_and_volumes_equal_numpy_and_pywavelets(ndim):
    x, axes = make_noise(*(4, 6, 2)[:ndim], 3), tuple(range(ndim))
    windows = x.reshape(*(n for size in x.shape[:-1] for n in (size // 2, 2)), 3)
    window_axes = tuple(range(1, 2 * ndim, 2))
    bands = pywt.dwtn(x, "haar", axes=axes)
    bands = [bands[key] for key in sorted(bands, key=lambda key: key[::-1])]
    expected = np.concatenate(
        [windows.max(window_axes), windows.mean(window_axes), bands[0], *bands], -1
    )
    np.testing.assert_allclose(wj.pool(x, "max+avg+wavelet+lift2", ndim=ndim), expected, atol=1e-5)
    pooled = wj.pool(x, "lift2", wavelet="db2", ndim=ndim)
    np.testing.assert_allclose(wj.unpool(pooled, wavelet="db2", ndim=ndim), x, atol=1e-5)


def test_lift2_leaky_has_a_leaky_relu_after_each_pass():
    x = expected = make_noise(6, 8, 2)
    for axis in (1, 0):
        expected = apply_leaky_relu(np.concatenate(pywt.dwt(expected, "haar", axis=axis), -1))
    low, vertical, horizontal, diagonal = np.split(expected, 4, -1)
    expected = np.concatenate([low, horizontal, vertical, diagonal], -1)
    np.testing.assert_allclose(wj.pool(x, "lift2_leaky"), expected, atol=1e-6)


def test_polyphase_only_shifts_when_its_input_does():
    x = make_noise(5, 8, 6, 3)
    pooled = np.asarray(wj.pool(x, "polyphase"))
    for image, actual in zip(x, pooled, strict=True):
        phases = [image[row::2, column::2] for row in (0, 1) for column in (0, 1)]
        np.testing.assert_array_equal(actual, max(phases, key=np.linalg.norm))
    for shift in [(1, 0), (0, 1), (3, 5)]:
        shifted = np.asarray(wj.pool(np.roll(x, shift, (1, 2)), "polyphase"))
        for before, after in zip(pooled, shifted, strict=True):
            rolled = (np.roll(before, by, (0, 1)) for by in np.ndindex(4, 3))
            assert any(np.array_equal(after, candidate) for candidate in rolled)


@pytest.mark.parametrize("size", [(10, 14), (32, 10), (2, 8192), (1026, 2)])
def test_flc_crops_the_centred_spectrum(size):
    x = make_noise(*size)
    spectrum = np.fft.fftshift(np.fft.fft2(x, norm="forward"))
    kept = tuple(slice(n // 2 - n // 4, n - n // 4) for n in size)
    expected = np.fft.ifft2(np.fft.ifftshift(spectrum[kept]), norm="forward").real
    np.testing.assert_allclose(wj.pool(x[..., None], "flc")[..., 0], expected, atol=1e-5)


def test_flc_of_a_long_signal_needs_no_dense_matrix():
    """The matrix for this length would take 4 TB."""
    x = jax.ShapeDtypeStruct((2**20, 1), jnp.float32)
    program = jax.jit(jax.grad(lambda x: (wj.pool(x, "flc", ndim=1) ** 2).sum())).lower(x)
    assert "stablehlo.fft" in program.as_text()


def test_a_user_function_combines_with_named_pools():
    def subsample(x, key):
        return x[..., ::2, ::2, :] + (0 if key is None else 1)

    x = make_noise(5, 4, 1)
    pooled = wj.pool(x, ("avg+max", subsample), key=KEY)
    np.testing.assert_allclose(pooled[..., :2], wj.pool(x, "avg+max"), atol=1e-6)
    np.testing.assert_allclose(pooled[..., 2:], x[:4:2, ::2] + 1)


def test_large_integers_keep_their_values():
    x = np.full((2, 2, 1), 3_000_000_000)
    assert wj.pool(x, "max").item() == wj.pool(x.tolist(), "avg").item() == 3e9
    assert wj.scatter(x)[0, 0, 0] == pytest.approx(3e9)


def test_mixed_samples_once_for_each_example_and_channel():
    x = make_noise(40, 4, 4, 10)
    pooled = np.asarray(wj.pool(x, "mixed", key=KEY))
    is_max, is_avg = (np.isclose(pooled, wj.pool(x, name)).all((1, 2)) for name in ("max", "avg"))
    assert (is_max ^ is_avg).all()
    assert 0.4 < is_max.mean() < 0.6
    assert is_max.std(0).all()
    assert is_max.std(1).mean() > 0.4


def test_stochastic_samples_in_proportion_to_magnitude():
    window = np.float32([[1, -2], [0, 7]])[..., None]
    samples = np.asarray(wj.pool(np.tile(window, (100, 100, 1)), "stochastic", key=KEY))
    frequencies = [(samples == value).mean() for value in (1, -2, 0, 7)]
    np.testing.assert_allclose(frequencies, [0.1, 0.2, 0, 0.7], atol=0.015)
    np.testing.assert_allclose(wj.pool(window, "stochastic"), 4.6, rtol=1e-6)


def test_stochastic_has_finite_gradients_on_tiny_values():
    x = jnp.asarray(np.stack([make_noise(2, 2, 1) * size for size in (1e-10, 1e-19, 1e-25, 1e-37)]))
    assert jnp.isfinite(jax.grad(lambda x: wj.pool(x, "stochastic").sum())(x)).all()


def test_a_method_named_twice_samples_twice():
    first, second = np.split(
        wj.pool(make_noise(16, 16, 1), "stochastic+stochastic", key=KEY), 2, -1
    )
    assert (first != second).mean() > 0.3


def test_select_weights_the_subband_that_dominates_its_input():
    parameters = pooling.init("select", 1)
    parameters["select"] = {"mixing": 50 * jnp.eye(4)[..., None], "bias": jnp.zeros((4, 1))}
    flat, horizontal = np.ones((2, 2, 1)), np.array([[1, 1], [-1, -1]])[..., None] * 3
    pooled = pooling.apply(parameters, np.stack([flat, horizontal]), "select")
    np.testing.assert_allclose(pooled.ravel(), [2, 6], rtol=1e-4)


def test_the_frequency_response_of_an_average():
    response = wj.frequency_response("avg", size=32)
    gain = np.cos(np.pi * response.frequencies)
    np.testing.assert_allclose(response.gain[:, 0], gain, atol=1e-5)
    np.testing.assert_allclose(
        response.aliasing[:, 0], gain * (response.frequencies >= 0.25), atol=1e-5
    )


@pytest.mark.parametrize("waveform", ["sine", "square", "triangle"])
def test_blur_aliases_less_than_max(waveform):
    blur, maximum = (wj.frequency_response(name, waveform, size=32) for name in ("blur", "max"))
    assert 0 < blur.aliasing.mean() < 0.5 * maximum.aliasing.mean()
    by_function = wj.frequency_response(lambda x: wj.pool(x, "max"), waveform, size=32)
    np.testing.assert_allclose(by_function.gain, maximum.gain)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wj.pool(make_noise(4, 4, 1), "lift+mx"), "'mx'. Did you mean 'max'.*avg, max"),
        (lambda: wj.pool(make_noise(4, 4, 1), "learned+max"), "wavejax.nn.Pool"),
        (lambda: wj.pool(make_noise(4, 4, 1), "lift", wavelet="db99"), "haar, db1 to db38"),
        (lambda: wj.pool(make_noise(1, 4, 1), "max"), "size 1x4"),
        (lambda: wj.pool(make_noise(4, 4, 1), "max", padding="same"), "VALID, SAME"),
        (lambda: wj.pool(make_noise(4, 4, 1), "max", ndim=4), "1, 2 or 3"),
        (lambda: wj.pool(make_noise(4, 4, 1), "max", ndim=3), "D, H, W, C"),
        (
            lambda: wj.pool(make_noise(4, 4, 1), jnp.sin),
            r"must turn shape \(4, 4, 1\) into \(2, 2\)",
        ),
        (lambda: wj.unpool(make_noise(4, 4, 3)), "multiple of 4"),
        (lambda: wj.frequency_response("max", "saw"), "sine, square, triangle"),
    ],
)
def test_invalid_arguments_raise_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()
