"""The first eager calls on a CPU compile nothing, and equal the compiled results."""

import contextlib

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import wavejax as wj
import wavejax.pywt as pywt
from tests.helpers import make_noise, mark_slow_cases
from wavejax.transforms import core
from wavejax.transforms.core import eager, interpreter

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="A GPU always compiles.")

AXES = {"axes": (0, 1)}
FUNCTIONS = {
    "lwt2": lambda x: wj.ilwt2(wj.lwt2(x, "db2", 2).replace(lowpass=None)),
    "bfloat16": lambda x: wj.lwt2(x.astype(jnp.bfloat16), "bior2.2"),
    "integer": lambda x: wj.ilwt2(wj.lwt2(x.astype(np.int16), "bior2.2", integer=True)),
    "packets": lambda x: wj.ipackets(wj.packets(x, "db2", 2, order="frequency"), "db2"),
    "dtcwt": lambda x: wj.idtcwt(wj.dtcwt(x, 2).replace(lowpass=None)),
    "scatter": lambda x: wj.scatter(x, levels=2),
    "denoise": wj.denoise,
    "wavedec2": lambda x: pywt.waverec2(pywt.wavedec2(x, "db2", **AXES), "db2", **AXES),
    "uint8": lambda x: pywt.dwt((x > 0).astype(np.uint8), "haar", axis=0),
    "complex": lambda x: pywt.dwt(x.astype(np.complex64) * 1j, "db2", axis=0),
    "swt2": lambda x: pywt.iswt2(pywt.swt2(x, "db2", 2, **AXES), "db2", **AXES),
    "mra": lambda x: pywt.imra(pywt.mra(x, "haar", 2, axis=0)),
    "fswavedecn": lambda x: pywt.fswaverecn(pywt.fswavedecn(x, "haar", levels=1, **AXES)),
    "pad": lambda x: [pywt.pad(x, 2, mode) for mode in ("zero", "smooth")],
    "layout": lambda x: pywt.array_to_coeffs(*pywt.coeffs_to_array(pywt.wavedecn(x, "db1"))),
}


@contextlib.contextmanager
def record_compilations():
    compilations = []

    def record_event(event, duration, **_):
        if event == "/jax/core/compile/jaxpr_to_mlir_module_duration":
            compilations.append(duration)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    try:
        yield compilations
    finally:
        jax.monitoring.unregister_event_duration_listener(record_event)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_first_call_compiles_nothing(name):
    with record_compilations() as compilations:
        result = FUNCTIONS[name](make_noise(12, 20, 3))
    assert not compilations
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(result))


@pytest.mark.parametrize("name", mark_slow_cases(FUNCTIONS, "bfloat16", "integer", "layout"))
def test_a_first_call_equals_the_compiled_call(name):
    x = 5 * make_noise(8, 12, 3)
    actual, expected = FUNCTIONS[name](x), jax.jit(FUNCTIONS[name])(x)
    chex.assert_trees_all_equal_dtypes(actual, expected)
    actual, expected = jax.tree.map(lambda y: np.asarray(y, complex), (actual, expected))
    chex.assert_trees_all_close(actual, expected, atol=0.1 if name == "bfloat16" else 1e-3)


def apply_every_rule(x, integers):
    z = lax.complex(x, -x)
    return [
        *(f(x) for f in (lax.abs, lax.exp, lax.is_finite, lax.neg, lax.rsqrt, lax.sign, lax.sqrt)),
        *(f(x, x[::-1]) for f in (lax.div, lax.eq, lax.ge, lax.gt, lax.le, lax.lt, lax.ne)),
        *(f(x, x[::-1]) for f in (lax.max, lax.min, lax.mul, lax.sub)),
        *(f(integers, 2) for f in (lax.div, lax.bitwise_and, lax.bitwise_or, jnp.right_shift)),
        *(~integers, x**3, lax.square(x), lax.clamp(0.0, x, 1.0), z.conj().imag, z.real),
        lax.select_n(lax.iota(jnp.int32, 3), *x.T[:3]),
        lax.pad(x, 7.0, [(-1, 2, 1), (1, -2, 0)]),
        lax.sort((x, integers), 0),
        lax.reshape(x, (2, 6), (1, 0)),
        jnp.einsum("bij,bkj->bki", x.reshape(2, 2, 3), x.reshape(2, 2, 3), precision="highest"),
        *(x.max(0), integers.sum(1), jnp.split(x, [1], 1), jnp.unstack(x), x[:, ::2]),
        core.gather_axis(x, np.array([3, 0, 0]), 1),
        core.apply_cpu_barrier(jnp.stack([x, x], 1)),
    ]


def test_the_interpreter_equals_xla():
    x, integers = make_noise(3, 4), np.arange(-6, 6, dtype=np.int32).reshape(3, 4)
    x[0, :3] = np.nan, np.inf, 0
    jaxpr = jax.make_jaxpr(apply_every_rule)(x, integers)
    assert interpreter.can_evaluate(jaxpr.jaxpr)
    expected = jax.tree.leaves(jax.jit(apply_every_rule)(x, integers))
    for actual, reference in zip(
        interpreter.evaluate_jaxpr(jaxpr, x, integers), expected, strict=True
    ):
        np.testing.assert_allclose(actual, reference, rtol=1e-5, atol=1e-6, strict=True)


def count_calls_until_compilation(function, x):
    with record_compilations() as compilations:
        for call_count in range(1, 100):
            function(x)
            if compilations:
                return call_count
    return None


def test_a_function_compiles_when_its_shape_recurs_or_is_large(monkeypatch):
    double = core.jit_on_reuse()(lambda x: 2 * x)
    assert count_calls_until_compilation(double, make_noise(3)) == eager.MAX_INTERPRETED_CALLS + 1
    monkeypatch.setattr(eager, "MAX_INTERPRETED_ELEMENTS", 100)
    assert count_calls_until_compilation(double, make_noise(40)) == 3
    assert count_calls_until_compilation(double, make_noise(101)) == 1


def test_a_primitive_without_a_rule_is_compiled():
    x = make_noise(3)
    np.testing.assert_allclose(core.jit_on_reuse()(lambda x: jnp.cumsum(x))(x), x.cumsum(), 1e-5)


def test_constants_are_staged_inside_jit_without_a_callback():
    x = make_noise(8)
    program = str(jax.make_jaxpr(lambda: pywt.dwt(x, "db2"))())
    assert "wavejax_filter" in program
    assert "callback" not in program


def test_results_stay_on_the_device_of_the_input_and_do_not_alias_it():
    x, device = make_noise(64), jax.devices()[-1]
    assert wj.lwt(jax.device_put(x, device)).lowpass.devices() == {device}
    assert not wj.lwt(x).lowpass.committed
    result, expected = core.jit_on_reuse()(lambda x: x.reshape(8, 8))(x), x.reshape(8, 8).copy()
    x[:] = 0
    np.testing.assert_array_equal(result, expected)
