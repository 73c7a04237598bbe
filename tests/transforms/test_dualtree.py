import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

import wavejax as wj
from tests import contracts
from tests.helpers import ROOT, make_noise, mark_slow_cases
from wavejax.transforms import core
from wavejax.transforms.scattering import _scatter_polyphase

REFERENCE = np.load(ROOT / "tests" / "fixtures" / "dualtree.npz")


@pytest.mark.parametrize(
    "size", mark_slow_cases(["16x16", "13x22", "9x71", "10x203"], "13x22", "10x203")
)
@pytest.mark.parametrize("pair", "ab")
def test_values_equal_the_dtcwt_package(size, pair, full):
    x = REFERENCE[size][..., None]
    for levels in (1, 2, 3, 4) if full else (3,):
        coeffs = wj.dtcwt(x, levels, f"near_sym_{pair}", f"qshift_{pair}")
        expected = REFERENCE[f"{size}/{pair}/lowpass{levels - 1}"]
        np.testing.assert_allclose(coeffs.lowpass[..., 0], expected, atol=1e-5, strict=True)
        for level, band in enumerate(coeffs.bandpass):
            expected = REFERENCE[f"{size}/{pair}/bandpass{level}"]
            np.testing.assert_allclose(band[..., 0], expected, atol=1e-5, strict=True)
        np.testing.assert_allclose(wj.idtcwt(coeffs), x, atol=1e-5, strict=True)


@pytest.mark.parametrize("pair", "ab")
def test_scatter_equals_pytorch_wavelets(pair):
    actual = wj.scatter(REFERENCE["colour"], biort=f"near_sym_{pair}")
    np.testing.assert_allclose(actual, REFERENCE[f"colour/{pair}/scatter"], atol=1e-5, strict=True)


@pytest.mark.parametrize("pair", "ab")
def test_the_gpu_form_of_scatter_equals_pytorch_wavelets(pair):
    scatter = core.jit_on_reuse()(lambda x: _scatter_polyphase(x, f"near_sym_{pair}", 0.01))
    expected = REFERENCE[f"colour/{pair}/scatter"]
    np.testing.assert_allclose(scatter(REFERENCE["colour"]), expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("size", mark_slow_cases([(3, 4), (1, 2), (23, 9)], (3, 4)))
def test_the_gpu_form_of_scatter_has_the_values_and_gradients_of_the_cpu_form(size):
    x = make_noise(2, *size, 2) * np.float32([0, 1]).reshape(2, 1, 1, 1)
    forms = (lambda x: _scatter_polyphase(x, "near_sym_a", 0.01), wj.scatter)
    results = [jax.jit(contracts.add_backward_pass(form))(x) for form in forms]
    chex.assert_trees_all_close(*results, atol=1e-5)


def test_a_large_batch_keeps_its_dtype_and_sharding_in_both_forms_of_scatter():
    mesh = jax.make_mesh((min(2, jax.device_count()),), ("batch",))
    sharding = jax.NamedSharding(mesh, jax.P("batch"))
    x = jax.ShapeDtypeStruct((2**20, 3, 4, 2), jnp.bfloat16, sharding=sharding)
    traced = jax.jit(contracts.add_backward_pass(wj.scatter)).trace(x)
    assert [(y.dtype, y.sharding.spec[0]) for y in traced.out_info] == [(x.dtype, "batch")] * 2


def test_round_trip(sizes):
    for size in [*sizes, (1, 2), (131, 90)]:
        x = make_noise(*size, 2)
        coeffs = wj.dtcwt(x, 3 if min(size) > 4 else 1)
        np.testing.assert_allclose(wj.idtcwt(coeffs), x, atol=1e-5, strict=True)


def test_the_gradient_of_one_pixel_of_a_round_trip_is_one_hot():
    x = make_noise(1, 4, 6, 2)
    gradient = jax.jit(jax.grad(lambda x: wj.idtcwt(wj.dtcwt(x))[0, 0, 5, 1]))(x)
    np.testing.assert_allclose(gradient, x == x[0, 0, 5, 1], atol=1e-6)


def test_a_shift_changes_band_energies_far_less_than_in_the_real_transform():
    rows, columns = np.indices((64, 64))
    squares = np.stack([(abs(rows - 28 - s) < 9) & (abs(columns - 28 - s) < 9) for s in range(8)])

    def compute_variation(band):
        energies = (np.abs(np.asarray(band)) ** 2).reshape(8, -1).sum(1)
        return energies.std() / energies.mean()

    dual = compute_variation(wj.dtcwt(squares[..., None], 3).bandpass[2])
    real = compute_variation(np.stack(wj.lwt2(squares[..., None], "db4", 3).details[2], -1))
    assert dual < real / 5


@pytest.mark.parametrize("degrees", [15, 45, 75, 105, 135, 165])
def test_each_band_answers_edges_at_its_angle(degrees):
    rows, columns = np.indices((64, 64))
    angle = np.radians(degrees)
    distance = columns * np.sin(angle) + rows * np.cos(angle)  # Rows count downwards.
    frequency = 0.19 / max(abs(np.sin(angle)), abs(np.cos(angle)))
    band = wj.dtcwt(np.cos(2 * np.pi * frequency * distance)[..., None], 2).bandpass[1]
    assert np.abs(band).mean((0, 1, 3)).argmax() == degrees // 30


def test_two_orders_of_a_red_image():
    red = make_noise(32, 32, 3) * np.array([1, 0, 0], np.float32)
    bands, labels = wj.scatter(wj.scatter(red)), wj.scatter_labels(["red", "green", "blue"], 2)
    assert bands.shape == (8, 8, 147)
    assert len(set(labels)) == 147
    assert np.any(bands, (0, 1)).tolist() == [label.channel == "red" for label in labels]
    first_order = wj.scatter(red[..., :1])[..., 2:3]  # 45 degrees.
    expected = wj.scatter(first_order)[..., 4]  # 105 degrees.
    np.testing.assert_allclose(bands[..., labels.index(("red", (45, 105)))], expected, atol=1e-6)


def test_three_scales_are_averaged_magnitudes_of_magnitudes():
    def compute_magnitude(image, level, degrees):
        band = np.asarray(wj.dtcwt(image, level).bandpass[-1])[..., degrees // 30, :]
        return np.sqrt(np.abs(band) ** 2 + 1e-4) - 1e-2

    x = make_noise(32, 32, 2)
    actual, labels = wj.scatter(x, levels=3), wj.scatter_labels("uv", levels=3)
    assert actual.shape == (4, 4, len(set(labels))) == (4, 4, 2 * 127)
    first = compute_magnitude(x[..., 1:], 1, 45)
    triangle = np.array([1, 3, 5, 7, 7, 5, 3, 1]) / 32
    smooth = ndimage.correlate(first[..., 0], np.outer(triangle, triangle), mode="reflect")
    for label, expected in {
        ("v", (45,), (1,)): smooth[2::4, 2::4],
        ("v", (45, 105), (1, 3)): compute_magnitude(first, 2, 105)[..., 0],
        ("u", (165,), (3,)): compute_magnitude(x, 3, 165)[..., 0],
    }.items():
        np.testing.assert_allclose(actual[..., labels.index(label)], expected, atol=1e-5)


@pytest.mark.parametrize("size", [(28, 28), (17, 43)])
def test_scattering_at_any_size_keeps_a_constant_in_its_lowpass(size):
    actual = np.asarray(wj.scatter(np.full((*size, 1), 3.0), levels=3, max_order=1))
    assert actual.shape == (-(-size[0] // 8), -(-size[1] // 8), 19)
    np.testing.assert_allclose(actual, np.broadcast_to(3 * np.eye(19)[0], actual.shape), atol=1e-4)


@pytest.mark.parametrize(
    "dtype", mark_slow_cases(["float16", "bfloat16", "float32", "float64"], "float16")
)
def test_blank_images_give_finite_values_and_gradients(dtype, x64):
    images = jnp.asarray(np.stack([make_noise(4, 4, 1) * size for size in (0, 1e-7, 1e-20)]), dtype)
    value, gradient = jax.jit(jax.value_and_grad(lambda x: wj.scatter(wj.scatter(x)).sum()))(images)
    assert np.isfinite(float(value))
    assert jnp.isfinite(gradient).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wj.dtcwt(make_noise(8, 8, 1), 9), "from 1 to 3"),
        (lambda: wj.dtcwt(make_noise(8, 8, 1), biort="antonini"), "near_sym_a, near_sym_b"),
        (lambda: wj.dtcwt(make_noise(8, 8, 1), qshift="qshift_c"), "qshift_a, qshift_b"),
        (lambda: wj.idtcwt(wj.lwt2(make_noise(8, 8, 1))), "that dtcwt returns"),
        (
            lambda: wj.idtcwt(wj.dtcwt(make_noise(8, 8, 1)).replace(lowpass=make_noise(4, 4, 1))),
            "lowpass must",
        ),
        (lambda: wj.scatter(make_noise(8, 8, 1), bias=0), "bias must be positive"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
