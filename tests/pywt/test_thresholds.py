"""Thresholds at the limits of their dtypes, and the module's other attributes."""

import importlib

import numpy as np
import pytest
import pywt

import wavejax.pywt


@pytest.mark.parametrize("mode", ["soft", "hard", "garrote", "greater", "less"])
@pytest.mark.parametrize("dtype", ["uint8", "uint32", "float32"])
def test_thresholds_outside_the_range_of_the_dtype(mode, dtype):
    x = np.array([1, 10, 100, 127], dtype)
    for value in (-1, 10, 10.5, 300, 2**40, np.nan, np.inf):
        with np.errstate(all="ignore"):
            expected = pywt.threshold(x.astype(float), value, mode)
        actual = wavejax.pywt.threshold(x, value, mode)
        np.testing.assert_allclose(actual, expected, rtol=1e-5, err_msg=str(value))


def test_integers_are_compared_exactly_and_never_wrap():
    threshold = wavejax.pywt.threshold
    assert threshold(np.array([2**60, 2**60 + 1]), 2**60 + 1, "greater").tolist() == [0, 2**60 + 1]
    assert threshold(np.int8([-128, 5]), 100, "hard").tolist() == [-128, 0]
    assert threshold(np.uint8([10, 200]), 50, "greater", -1).tolist() == [-1, 200]


def test_firm_threshold_keeps_a_value_that_equals_both_thresholds():
    assert wavejax.pywt.threshold_firm([0.5, 3, -3, 7], 3, 3).tolist() == [0, 3, -3, 7]


def test_data_and_version_are_those_of_pywavelets():
    assert importlib.import_module("wavejax.pywt.data").ecg is pywt.data.ecg
    assert wavejax.pywt.__version__ == pywt.__version__
