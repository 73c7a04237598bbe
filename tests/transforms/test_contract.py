"""What every transform promises."""

import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import pytest
from jax.test_util import check_grads

import wavejax as wj
from tests import contracts
from tests.helpers import ROOT, make_noise, mark_slow_cases

LINEAR = {
    "lwt": lambda x: wj.lwt(x, "db2", 2, axis=-2),
    "haar": lambda x: wj.lwt2(x, "haar", 2),
    "db4": lambda x: wj.lwt2(x, "db4", 2),
    "periodic": lambda x: wj.lwt2(x, "bior4.4", 2, "periodization"),
    "lwtn": lambda x: wj.ilwtn(clear_lowpass(wj.lwtn(x, "bior1.3", axes=(-1, -2, -3)))),
    "ilwt2": lambda x: wj.ilwt2(clear_lowpass(wj.lwt2(x, "db2"))),
    "dtcwt": lambda x: jax.tree.map(jnp.real, wj.dtcwt(x, 2)),
    "idtcwt": lambda x: wj.idtcwt(clear_lowpass(wj.dtcwt(x, 2))),
    "unpool": lambda x: wj.unpool(jnp.tile(x, 4), wavelet="db2"),
}
ALL = {**LINEAR, "scatter": wj.scatter, "scatter2": lambda x: wj.scatter(x, levels=2)}


def clear_lowpass(coeffs):
    return coeffs.replace(lowpass=0 * coeffs.lowpass)


@pytest.mark.parametrize("name", mark_slow_cases(ALL, "lwt", "haar", "unpool", "scatter"))
def test_any_leading_axes_jit_and_vmap(name):
    x = make_noise(2, 3, 9, 8, 2)
    batched = ALL[name](x)
    chex.assert_trees_all_close(jax.jit(jax.vmap(ALL[name]))(x), batched, atol=1e-5)
    chex.assert_trees_all_close(
        ALL[name](x[1, 2]), jax.tree.map(lambda a: a[1, 2], batched), atol=1e-5
    )
    empty = jax.eval_shape(ALL[name], x[:0])
    assert {leaf.shape[0] for leaf in jax.tree.leaves(empty)} == {0}


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "uint8"])
def test_types_are_kept(name, dtype, x64):
    first = jax.tree.leaves(jax.eval_shape(ALL[name], jnp.ones((9, 8, 2), dtype)))[0]
    assert first.dtype == ("float32" if dtype == "uint8" else dtype)


@pytest.mark.parametrize("name", mark_slow_cases(LINEAR, "lwt", "haar", "ilwt2", "unpool"))
def test_the_backward_pass_equals_finite_differences(name, x64):
    x = make_noise(12, 13, 2, dtype=float)
    check_grads(LINEAR[name], (x,), 1, ["rev"], eps=1, atol=1e-9, rtol=1e-9)


@pytest.mark.parametrize("name", mark_slow_cases(ALL, "lwt", "haar", "unpool", "scatter"))
def test_a_sharded_batch(name):
    size = (84, 90) if name in ("db4", "dtcwt") else (10, 9)  # Only long axes have an interior.
    contracts.check_sharding(ALL[name], make_noise(2, *size, 2))


@pytest.mark.parametrize("name", mark_slow_cases(ALL, "lwt", "lwtn", "scatter"))
def test_export_with_a_symbolic_batch_and_a_nan_in_a_large_image(name):
    x = make_noise(3, 90, 83, 2)
    contracts.check_export(ALL[name], x)
    contracts.check_nan(ALL[name], x)


@pytest.mark.parametrize("name", mark_slow_cases(["db4", "scatter"]))
def test_two_derivatives_in_both_modes_equal_finite_differences(name, x64):
    check_grads(ALL[name], (make_noise(6, 7, 1, dtype=float),), 2, eps=1e-6, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "transform", [wj.dtcwt, wj.lwt2, lambda x, levels: wj.lwt2(x, "db8", levels)]
)
def test_the_program_grows_with_the_levels_alone(transform):
    def count_operations(levels, size=64, channels=1):
        x = jax.ShapeDtypeStruct((size, size, channels), jnp.float32)
        return jax.jit(lambda x: transform(x, levels=levels)).lower(x).as_text().count("stablehlo.")

    assert count_operations(4) <= 3 * count_operations(
        2
    )  # The dual tree has short filters at level 1.
    assert count_operations(1, channels=300) <= 1.2 * count_operations(1)
    assert count_operations(1, size=4096) <= 1.2 * count_operations(1, size=256)


def test_importing_loads_no_trainer_and_changes_no_setting():
    program = """
import sys, jax
before = dict(jax.config.values)
import wavejax
heavy = {"flax", "optax", "orbax", "matplotlib", "PIL", "sklearn", "tensorflow", "ml_collections"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
assert before == jax.config.values and wavejax.nn.Pool
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=False).returncode == 0
