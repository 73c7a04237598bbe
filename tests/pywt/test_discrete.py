"""The decimated transforms give the values of MATLAB and of PyWavelets."""

import random
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import pywt

import wavejax.pywt as ours
from tests.pywt.reference import check_same, make_signal

MODES = pywt.Modes.modes
WAVELETS = pywt.wavelist(kind="discrete")
MATLAB_MODES = {
    "zero": "zpd",
    "constant": "sp0",
    "symmetric": "sym",
    "reflect": "symw",
    "periodic": "ppd",
    "smooth": "sp1",
    "periodization": "per",
    "antisymmetric": "asym",
    "antireflect": "asymw",
}


@pytest.fixture
def stored():
    with np.load(Path(pywt.__file__).parent / "tests/data/dwt_matlabR2012a_result.npz") as results:
        yield results


def test_the_matlab_cases(stored, full):
    """The stored results are for one stream of random signals, two for each wavelet."""
    stream, cases = np.random.RandomState(1234), []
    for family in ("db", "sym", "coif", "bior", "rbio"):
        for name in pywt.wavelist(family):
            for extra in (0, 1):
                x = stream.randn(pywt.Wavelet(name).dec_len + extra)
                cases += [(name, x, mode) for mode in MODES]
    assert len(cases) == 1872
    for number, (name, x, mode) in enumerate(cases if full else cases[::101]):
        for band, part in zip(ours.dwt(x, name, mode), ("ma", "md"), strict=True):
            key = f"{MATLAB_MODES[mode]}_{name}_{len(x)}_{part}"
            expected = stored[f"{key}_pywtCoeffs"].ravel()
            np.testing.assert_allclose(band, expected, atol=1e-10, err_msg=key)
            error = np.asarray(band) - stored[key]  # With MATLAB's own taps, which are rounded.
            assert np.sqrt(np.mean(error**2)) < 5e-5, key
        if number % 200 == 199:
            jax.clear_caches()


@pytest.mark.parametrize("mode", MODES)
def test_any_wavelet_and_length_in_each_mode(mode, full):
    draw = random.Random(mode)
    for _ in range(12 if full else 1):
        name, x = draw.choice(WAVELETS), make_signal(2, draw.randint(2, draw.choice([9, 3000])))

        def apply_round_trip(m, name=name, x=x):
            coeffs = m.wavedec(x, name, mode, 2 if x.size > 4 else 1)
            return coeffs, m.waverec([coeffs[0], *(2 * d for d in coeffs[1:])], name, mode)

        check_same(apply_round_trip, 1e-9)


def test_images_with_a_wavelet_and_a_mode_for_each_axis():
    x = make_signal(13, 2, 10)
    options = {"wavelet": ["db2", pywt.Wavelet("haar")], "axes": (-1, 0)}
    options["mode"] = ("periodization", pywt.Modes.reflect)

    def apply_round_trip(m):
        coeffs = m.wavedec2(x, level=2, **options)
        edited = [coeffs[0], (None, *coeffs[1][1:]), list(coeffs[2])]
        return coeffs, m.waverec2(edited, **options)

    check_same(apply_round_trip)


def test_volumes_with_missing_bands():
    def apply_round_trip(m):
        coeffs = m.wavedecn(make_signal(4, 5, 6), "haar", "smooth")
        return coeffs, m.waverecn([None, {"dad": coeffs[1]["dad"]}, {}], "haar")

    check_same(apply_round_trip)


def test_one_level_of_complex_data_with_filters_of_ones_own():
    own = pywt.Wavelet("own", filter_bank=make_signal(4, 3))  # PyWavelets pads them to four taps.
    x = make_signal(5, 6, dtype=complex)
    check_same(lambda m: m.idwt(None, m.dwt(x, own, "antireflect", 0)[1], own, axis=0))
    check_same(lambda m: (bands := m.dwt2(x.real, own), m.idwt2(bands, own)))


def test_a_repeated_axis_is_transformed_again():
    options = {"wavelet": ("db2", "haar"), "mode": "periodization", "axes": (1, -1)}
    check_same(lambda m: (bands := m.dwtn(make_signal(2, 7), **options), m.idwtn(bands, **options)))


@pytest.mark.parametrize("part", "ad")
def test_single_bands(part):
    x = make_signal(9)
    check_same(lambda m: m.downcoef(part, x, "db2", "periodic", 2))
    check_same(lambda m: [m.upcoef(part, x, "bior1.3", 2, take) for take in (0, 7)])


@pytest.mark.parametrize(
    "dtype", [bool, "u1", "i8", "f2", "f4", ">f8", np.longdouble, "c8", np.clongdouble, object]
)
def test_dtypes(dtype):
    check_same(lambda m: m.dwt(np.array([1, 0, 0, 1], dtype), "haar"), 1e-6)


def test_bands_of_mixed_dtypes_invert_in_the_widest():
    check_same(
        lambda m: m.waverec([make_signal(2, dtype="f4"), make_signal(2, dtype=complex)], "haar")
    )


def test_without_64_bits_all_is_float32_and_large_integers_do_not_wrap():
    with jax.enable_x64(False):
        low, _ = ours.dwt([2**40, 2**40], "haar")
        assert (low.dtype, low.item()) == (jnp.float32, pytest.approx(2**40.5))
        assert ours.dwt(jnp.ones(2, jnp.bfloat16), "haar")[0].dtype == jnp.float32


def test_a_list_of_traced_values_is_data():
    slope = jax.grad(lambda value: ours.dwt([value, 1.0], "haar")[1][0])(3.0)
    assert slope == pytest.approx(0.5**0.5)


def test_too_many_levels_warn_on_every_call_at_the_callers_line():
    for _ in range(2):
        with pytest.warns(UserWarning, match="too high") as caught:
            ours.wavedec(np.ones(2), "haar", level=2)
        assert caught[0].filename == __file__


def test_the_fully_separable_transform():
    def apply_round_trip(m):
        result = m.fswavedecn(make_signal(13, 2, 6), ("db2", "haar"), "reflect", (2, 1), (0, -1))
        names = "coeff_slices levels modes axes ndim ndim_transform wavelet_names"
        facts = [np.array(result.coeffs), *(getattr(result, name) for name in names.split())]
        result[1, 1] = 0 * result[1, 1]
        result.approx = result.approx + 1
        return facts, result.detail_keys(), m.fswaverecn(result)

    check_same(apply_round_trip)


def test_the_fully_separable_result_is_a_pytree():
    x = make_signal(3, 4)
    results = jax.vmap(lambda row: ours.fswavedecn(row, "haar"))(x)
    doubled = jax.tree.map(lambda coeffs: 2 * coeffs, results)
    np.testing.assert_allclose(jax.vmap(ours.fswaverecn)(doubled), 2 * x)


@pytest.mark.parametrize("mode", MODES)
def test_pad(mode):
    check_same(lambda m: m.pad(np.array([[3, -1, 4], [1, 5, -9]]), ((0, 1), (8, 7)), mode))


def test_pad_keeps_masks_and_does_not_wrap_pixels_around():
    check_same(lambda m: m.pad([True, False], (2,), "symmetric"))
    check_same(lambda m: m.pad(np.uint8([200, 255]), 2, "reflect"))
    assert ours.pad(np.uint8([10, 250]), 1, "smooth").tolist() == [-230, 10, 250, 490]


def test_every_name_of_pywavelets_exists_except_the_deprecated():
    missing = {name for name in pywt.__all__ if not hasattr(ours, name)}
    assert missing <= {"centrfrq", "intwave", "orthfilt", "scal2frq"}
