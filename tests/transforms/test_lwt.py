import hashlib
import itertools
import json

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import pywt
from sklearn.datasets import load_sample_image

import wavejax as wj
from tests.helpers import ROOT, make_noise
from wavejax.transforms import decomposition, wavelet_banks

MODES = ["symmetric", "periodization"]
WITH_STEPS = json.loads((ROOT / "wavejax" / "transforms" / "named_steps.json").read_text())
SAMPLE = ["haar", "db4", "sym5", "bior4.4", "db20", "bior3.5", "rbio2.4", "dmey"]


def make_dense_matrices(size, name, mode=None):
    """The whole analysis and synthesis matrices of a signal."""
    wavelet = wj.get_wavelet(name)
    forward, dual = wavelet_banks.compute_transform_matrices(size, wavelet, mode or wavelet.mode)
    return [band.toarray() for band in forward], [band.toarray().T for band in dual]


def test_the_named_steps_never_change():
    names = ["haar", *(f"db{n}" for n in range(2, 9)), *(f"sym{n}" for n in range(4, 9))]
    released = {
        name: WITH_STEPS[name] for name in [*names, "coif1", "coif2", "coif3", "bior2.2", "bior4.4"]
    }
    digest = hashlib.sha256(json.dumps(released, sort_keys=True).encode()).hexdigest()
    assert digest.startswith("c7e7e3938220226b")


@pytest.mark.filterwarnings("ignore:Level value")
@pytest.mark.parametrize("name", SAMPLE)
def test_periodization_equals_pywavelets(name, x64):
    x = make_noise(2, 13, 70, 2, dtype=float)
    low, *levels = pywt.wavedec2(x, name, "periodization", 2, axes=(1, 2))
    expected = jax.tree.leaves([low, levels[::-1]])
    for dtype, tolerance in ((np.float64, 1e-9), (np.float32, 1e-4 * np.abs(low).max())):
        actual = jax.tree.leaves(wj.lwt2(x.astype(dtype), name, 2, "periodization"))
        assert {band.dtype for band in actual} == {np.dtype(dtype)}
        for band, reference in zip(actual, expected, strict=True):
            np.testing.assert_allclose(band, reference, rtol=0, atol=tolerance)
    along_one_axis = wj.lwt(x, name, 1, "periodization", axis=1)
    expected = list(pywt.dwt(x, name, "periodization", axis=1))
    chex.assert_trees_all_close(jax.tree.leaves(along_one_axis), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", wj.wavelist())
def test_every_wavelet_equals_pywavelets_inverts_and_leaves_a_constant_no_detail(name, full):
    taps = pywt.Wavelet(name).dec_len
    x = make_noise(2 * taps + 5, dtype=float)
    actual = [band @ x for band in make_dense_matrices(len(x), name, "periodization")[0]]
    np.testing.assert_allclose(actual, pywt.dwt(x, name, "periodization"), atol=1e-9)
    extra_sizes = range(3, 3 * taps + 12, taps // 2 | 1) if full else ()
    for size in (1, 2, 5, 2 * taps + 3, 3 * taps + 8, *extra_sizes):
        forward, backward = make_dense_matrices(size, name)
        np.testing.assert_allclose(
            np.hstack(backward) @ np.vstack(forward), np.eye(size), atol=1e-8
        )
        np.testing.assert_allclose(forward[0].sum(1), 2**0.5, atol=1e-8)
        np.testing.assert_allclose(forward[1].sum(1), 0, atol=1e-8)
        if wj.get_wavelet(name).mode == "orthogonal":
            assert np.linalg.cond(np.vstack(forward)) < 1.5


@pytest.mark.parametrize("name", WITH_STEPS)
def test_mirrored_steps_are_invertible_and_differ_from_the_default_only_at_the_borders(name):
    for size in (2, 3, 8, 11, 70):
        forward, backward = make_dense_matrices(size, name, "symmetric")
        np.testing.assert_allclose(
            np.hstack(backward) @ np.vstack(forward), np.eye(size), atol=1e-11
        )
        assert np.linalg.cond(np.vstack(forward)) < 10
    for default, mirrored in zip(make_dense_matrices(70, name)[0], forward, strict=True):
        np.testing.assert_allclose(default[14:-14], mirrored[14:-14], atol=1e-9)


def quantize_subband(band):
    return np.round(band / 20) * 20


def reconstruct_quantized(x, name, levels):
    if not levels:
        return quantize_subband(x)
    (down, up), (across, back) = (make_dense_matrices(size, name) for size in x.shape)
    bands = [[rows @ x @ columns.T for columns in across] for rows in down]
    kept = [list(map(quantize_subband, row)) for row in bands]
    kept[0][0] = reconstruct_quantized(bands[0][0], name, levels - 1)
    return np.hstack(up) @ np.block(kept) @ np.hstack(back).T


@pytest.mark.filterwarnings("ignore:Level value")
def test_borders_do_not_amplify_the_error_of_rounded_bands(full):
    photo = load_sample_image("china.jpg").mean(-1)
    failures = []
    sizes = [(256, 256), (257, 203)]
    names = wj.wavelist() if full else [*SAMPLE, "db2", "db3", "db8", "coif1", "bior2.2"]
    cases = [(name, sizes[index % 2], 5) for index, name in enumerate(names)]
    cases += itertools.product(SAMPLE, sizes, range(1, 6)) if full else []
    for name, size, levels in cases:
        x = photo[100 : 100 + size[0], : size[1]]
        rounded = jax.tree.map(quantize_subband, pywt.wavedec2(x, name, level=levels))
        max_error = np.abs(pywt.waverec2(rounded, name)[: size[0], : size[1]] - x).max()
        if np.abs(reconstruct_quantized(x, name, levels) - x).max() > 1.5 * max_error:
            failures.append((name, size, levels))
    assert failures == []


def test_the_corner_of_a_photo_survives_five_levels_of_sym5():
    x = load_sample_image("flower.jpg")[:257, :256, :1]
    coeffs = jax.tree.map(quantize_subband, wj.lwt2(x, "sym5", 5))
    assert coeffs.mode == "orthogonal"
    assert np.abs(np.asarray(wj.ilwt2(coeffs)) - x).max() < 27


@pytest.mark.parametrize("name", SAMPLE)
def test_round_trip(name, sizes):
    for size in sizes:
        x = make_noise(*size, 1)
        coeffs = wj.lwt2(x, name, 2 if min(size) > 2 else 1)
        np.testing.assert_allclose(wj.ilwt2(coeffs), x, atol=2e-4, strict=True)


@pytest.mark.parametrize("size", [1000, 1001])
@pytest.mark.parametrize("mode", ["orthogonal", *MODES])
def test_a_long_signal_equals_its_whole_matrix(size, mode, x64):
    x = make_noise(size, dtype=float)
    coeffs = wj.lwt(x, "db3", mode=mode)
    expected = [band @ x for band in make_dense_matrices(size, "db3", mode)[0]]
    chex.assert_trees_all_close(jax.tree.leaves(coeffs), expected, atol=1e-12)
    np.testing.assert_allclose(wj.ilwt(coeffs), x, atol=1e-10)


@pytest.mark.parametrize(("name", "mode"), [("db3", "symmetric"), ("bior4.4", "periodization")])
def test_the_filters_equal_the_steps(name, mode, x64):
    x, wavelet = jnp.asarray(make_noise(7, 133, 2, dtype=float)), wj.get_wavelet(name)
    stepwise = jax.jit(
        lambda x: decomposition.analyze_level(
            x, wavelet, mode, (0, 1), [s.taps for s in wavelet.steps]
        )
    )
    chex.assert_trees_all_close(
        jax.tree.leaves(wj.lwt2(x, name, mode=mode)), stepwise(x), atol=1e-10
    )


def test_symmetric_filters_of_even_length_mirror_between_samples(x64):
    x = make_noise(21, dtype=float)
    low, high = pywt.dwt(np.concatenate([x, x[::-1]]), "bior3.5", "periodization")
    actual = jax.tree.leaves(wj.lwt(x, "bior3.5"))
    chex.assert_trees_all_close(actual, [low[:11], high[:10]], atol=1e-12)


def test_other_names_and_objects_of_a_wavelet():
    for one, other in [("db1", "haar"), ("sym2", "db2"), (pywt.Wavelet("coif2"), "COIF2")]:
        assert wj.get_wavelet(one) == wj.get_wavelet(other)
    asymmetric = pywt.Wavelet("mine", [[1, 0], [0, 2], [0, 1], [0.5, 0]])
    x = make_noise(8)
    coeffs = wj.lwt(x, asymmetric)
    np.testing.assert_allclose(jax.tree.leaves(coeffs), pywt.dwt(x, asymmetric, "periodization"))
    np.testing.assert_allclose(wj.ilwt(coeffs), x)


def test_any_axes_equal_pywavelets():
    x = make_noise(6, 2, 9, 8)
    coeffs = wj.lwtn(x, "db2", 1, "periodization", axes=(2, 0, -1))
    expected = pywt.dwtn(x, "db2", "periodization", axes=(2, 0, -1))
    chex.assert_trees_all_close({"aaa": coeffs.lowpass, **coeffs.details[0]}, expected, atol=1e-5)
    np.testing.assert_allclose(wj.ilwtn(coeffs), x, atol=1e-5)
    plain = wj.lwt2(x[0, 0], "db2", 1, "periodization", axes=(0, 1))
    expected = jax.tree.leaves(pywt.dwt2(x[0, 0], "db2", "periodization"))
    chex.assert_trees_all_close(jax.tree.leaves(plain), expected, atol=1e-5)


def test_an_explicit_short_last_axis_is_transformed():
    assert wj.lwt(make_noise(100, 4), axis=-1).lowpass.shape == (100, 2)


@pytest.mark.parametrize("name", [*SAMPLE, "coif3", "sym8"])
def test_zero_padded_banks_have_the_filters_of_pywavelets(name):
    x = np.pad(make_noise(40, dtype=float), 100)
    analysis, synthesis = wavelet_banks.make_zero_padded_banks(len(x), wj.get_wavelet(name))
    subbands = pywt.dwt(x, name, "periodization")
    actual = [analysis.expand_rows(output, 0, range(len(x))) @ x for output in (0, 1)]
    np.testing.assert_allclose(actual, subbands, atol=1e-9)
    merged = sum(synthesis.expand_rows(0, i, range(len(x))) @ subbands[i] for i in (0, 1))
    expected = pywt.idwt(*subbands, name, "periodization")
    np.testing.assert_allclose(merged[80:-80], expected[80:-80], atol=1e-9)


def test_a_nan_comes_back_in_36_pixels():
    x = make_noise(32, 32, 1)
    x[15, 16] = np.nan
    assert np.isnan(wj.ilwt2(wj.lwt2(x, "db2"))).sum() == 36


def test_symmetric_9_7_is_the_transform_of_the_mirrored_signal(x64):
    x = make_noise(21, dtype=float)
    low, high = pywt.dwt(np.pad(x, (0, 19), "reflect"), "bior4.4", "periodization")
    chex.assert_trees_all_close(
        jax.tree.leaves(wj.lwt(x, "bior4.4")), [low[:11], high[:10]], atol=1e-9
    )


@pytest.mark.parametrize("mode", MODES)
def test_haar_by_hand(mode):
    x = np.array([[1, 2], [3, 4]])[..., None]
    coeffs = wj.lwt2(x, mode=mode)
    [details] = coeffs.details
    actual = [coeffs.lowpass, details.horizontal, details.vertical, details.diagonal]
    np.testing.assert_allclose(np.ravel(actual), [5, -2, -1, 0], atol=1e-6)
    np.testing.assert_allclose(wj.pool(x, "lift2").ravel(), [5, -2, -1, 0], atol=1e-6)


def test_an_odd_size_comes_back_under_jit():
    x = np.arange(27).reshape(3, 3, 3)
    np.testing.assert_allclose(jax.jit(wj.ilwt2)(jax.jit(wj.lwt2)(x)), x, atol=1e-5)


def test_symmetric_mode_keeps_the_number_of_values():
    shapes = [band.shape[:2] for band in jax.tree.leaves(wj.lwt2(make_noise(7, 5, 1), "db2"))]
    assert shapes == [(4, 3), (3, 3), (4, 2), (3, 2)]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("wavelet", ["haar", "db4", wj.centred("sym5")])
def test_one_sample(mode, wavelet):
    coeffs = wj.lwt(np.array([3.0]), wavelet, mode=mode)
    np.testing.assert_allclose(coeffs.lowpass, [3 * 2**0.5], rtol=1e-5)
    np.testing.assert_allclose(wj.ilwt(coeffs), [3], rtol=1e-5)


def test_integer_lifting_by_hand():
    coeffs = wj.lwt(np.array([3, 7, 1, 8, 2, 9, 4]), "bior2.2", integer=True)
    assert (coeffs.lowpass.tolist(), coeffs.details[0].tolist()) == ([6, 4, 5, 7], [5, 7, 6])
    extremes = np.array([255, 0, 255, 0], np.uint8)
    assert wj.lwt(extremes, "bior2.2", integer=True).details[0].tolist() == [-255, -255]
    haar = wj.lwt(np.array([3, 6, 5, 2]), integer=True)
    assert (haar.lowpass.tolist(), haar.details[0].tolist()) == ([4, 3], [3, -3])


@pytest.mark.parametrize("name", ["haar", "bior2.2"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_integer_lifting_is_exact(name, mode, dtype, sizes):
    limits = np.iinfo(dtype)
    for size in [*sizes, (1, 3)]:
        x = np.random.RandomState(0).randint(limits.min, limits.max + 1, (*size, 1), dtype)
        coeffs = wj.lwt2(x, name, 2 if min(size) > 2 else 1, mode, integer=True)
        np.testing.assert_array_equal(wj.ilwt2(coeffs), x, strict=True)


def test_steps_of_ones_own(x64):
    lazy_then_difference = wj.Wavelet([wj.Step("predict", -np.ones(1))], np.array([1.0, 2.0]))
    coeffs = wj.lwt(np.float32([1, 4, 9, 16]), lazy_then_difference)
    assert (coeffs.lowpass.tolist(), coeffs.details[0].tolist()) == ([1, 9], [6, 14])
    assert wj.ilwt(coeffs).tolist() == [1, 4, 9, 16]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wj.lwt2(make_noise(8, 8, 1), "db99"), "db99.*haar, db1 to db38"),
        (lambda: wj.lwt2(make_noise(8, 8, 1), levels=4), "from 1 to 3 for size 8x8"),
        (lambda: wj.lwt2(make_noise(8, 8, 1), levels=0), "from 1 to 3"),
        (lambda: wj.lwt2(make_noise(8, 8, 1), mode="zero"), "symmetric, periodization"),
        (
            lambda: wj.lwt(make_noise(8), "bior2.2", mode="orthogonal"),
            "needs an orthogonal wavelet",
        ),
        (lambda: wj.lwt(make_noise(8), "db12", mode="symmetric"), "orthogonal, periodization"),
        (lambda: wj.lwt(make_noise(8), "morl"), "Unknown discrete wavelet"),
        (lambda: wj.lwtn(make_noise(8, 8), axes=(1, -1)), "different axes"),
        (lambda: wj.lwt2(make_noise(8, 8, 8), axes=(0, 1, 2)), "use lwtn"),
        (lambda: wj.lwt2(make_noise(8, 8)), "channel axis"),
        (lambda: wj.lwt(make_noise(8, 1024, 1)), "axis -1 .* axis=-2"),
        (lambda: wj.lwt(make_noise(8, 1024, 3)), "axis -1 .* axis=-2"),
        (lambda: wj.lwt2(make_noise(8, 8, 1), axes=(-2, -1)), "looks like a channel axis"),
        (lambda: wj.lwt2(make_noise(2, 1, 16, 16)), "axis -3 .* channels-first"),
        (lambda: wj.packets(make_noise(8, 1), mode="periodization", axes=[1]), "channel axis"),
        (lambda: wj.scatter(make_noise(1024, 1)), "takes images"),
        (lambda: wj.dtcwt(make_noise(1024)), "takes images"),
        (lambda: wj.lwt(make_noise(0)), "size 0"),
        (lambda: wj.lwt(make_noise(4), axis=1), "axis 1"),
        (lambda: wj.lwt(make_noise(4) * 1j), "must be real"),
        (lambda: wj.lwt(make_noise(4), integer=True), "integer array"),
        (lambda: wj.lwt(np.arange(4), "db2", integer=True), "haar, bior2.2"),
        (lambda: wj.lwt(np.array([2**40, 1]), integer=True), "32 bits"),
        (lambda: wj.ilwt2(wj.lwt(make_noise(4))), "that lwt2 returns"),
        (
            lambda: wj.ilwt(wj.lwt(make_noise(8)).replace(lowpass=make_noise(3))),
            r"must have shape \(4,\)",
        ),
        (lambda: wj.Wavelet([], scale=(0, 1)), "non-zero"),
        (lambda: wj.Step("lift", [1]), "predict, update"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
