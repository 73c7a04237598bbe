"""The contracts of every function and layer. Each check takes a function of one batch."""

import chex
import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding

from wavejax.transforms.core import fusion

COLLECTIVES = ("all-gather", "all-to-all", "collective-permute")

two_devices = pytest.mark.skipif(jax.device_count() < 2, reason="There is only one GPU.")


def add_backward_pass(function):
    """Returns a function that gives the outputs, and the gradient of half their squared norm."""

    def apply_passes(x):
        outputs, pull_back = jax.vjp(function, x)
        return outputs, pull_back(outputs)[0]

    return apply_passes


def select_accelerator_forms(monkeypatch):
    """Makes code that is traced from now on take the branches for large arrays on a GPU."""
    monkeypatch.setattr(fusion, "_MIN_LARGE_SIZE", 1)
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *args, default, **_: default(*args))


def check_sharding(function, x, atol=1e-4, gathers=False):
    """Both kinds of mesh give the same values and gradients, sharded, and with no gathering."""
    if jax.device_count() < 2:
        pytest.skip("Sharding needs two devices.")
    apply_passes, results = jax.jit(add_backward_pass(function)), []
    for kind in (AxisType.Explicit, AxisType.Auto):  # The second traces the unsharded program.
        sharding = NamedSharding(jax.make_mesh((2,), ("batch",), (kind,)), jax.P("batch"))
        sharded = jax.device_put(x, sharding)
        compiled = apply_passes.lower(sharded).compile()
        assert gathers or not [name for name in COLLECTIVES if name in compiled.as_text()]
        results.append(compiled(sharded))
        for leaf in jax.tree.leaves(results[-1]):
            assert gathers or leaf.sharding.is_equivalent_to(sharding, leaf.ndim)
    chex.assert_trees_all_close(*jax.device_get(results), atol=atol, rtol=1e-4)


def check_export(function, x, atol=1e-4):
    """It serialises with a symbolic batch for three platforms, and then takes any batch."""
    shape = (*jax.export.symbolic_shape("batch"), *x.shape[1:])
    export = jax.export.export(jax.jit(function), platforms=("cpu", "cuda", "tpu"))
    loaded = jax.export.deserialize(export(jax.ShapeDtypeStruct(shape, x.dtype)).serialize())
    chex.assert_trees_all_close(loaded.call(x), jax.jit(function)(x), atol=atol, rtol=1e-4)


def check_nan(function, x, max_fraction=0.2):
    """A NaN in the first example reaches at most `max_fraction` of its outputs, and no others."""
    x = np.array(x)
    x[(0, *(size // 2 for size in x.shape[1:]))] = np.nan
    nan_masks = [np.isnan(leaf) for leaf in jax.tree.leaves(jax.jit(function)(x))]
    assert not any(leaf[1:].any() for leaf in nan_masks)
    assert (
        0
        < sum(leaf[0].sum() for leaf in nan_masks)
        <= max_fraction * sum(a[0].size for a in nan_masks)
    )
