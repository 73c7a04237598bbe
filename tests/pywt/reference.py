"""Runs one call in PyWavelets and in wavejax.pywt, and compares all that they return."""

import warnings

import jax
import numpy as np
import pywt as theirs

import wavejax.pywt as ours


def make_signal(*shape, dtype=float, seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def check_same(call, atol=1e-10):
    """`call` takes the module. Structures, dtypes, values and kinds of warning must all agree."""
    results, warned = [], []
    for module in (theirs, ours):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            results.append(call(module))
        warned.append({warning.category for warning in caught})
    assert warned[0] == warned[1], [str(warning.message) for warning in caught]
    (expected, structure), (actual, our_structure) = map(jax.tree.flatten, results)
    assert our_structure == structure
    for actual_leaf, expected_leaf in zip(actual, expected, strict=True):
        if isinstance(expected_leaf, np.ndarray):
            np.testing.assert_allclose(
                np.asarray(actual_leaf), expected_leaf, atol=atol, rtol=atol, strict=True
            )
        else:
            assert actual_leaf == expected_leaf
