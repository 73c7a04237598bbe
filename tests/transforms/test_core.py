"""One suite for every implementation of the filter primitive, against dense reference filters."""

import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import pywt
from jax.sharding import AxisType, NamedSharding
from jax.test_util import check_grads

from tests import contracts
from tests.helpers import make_noise, mark_slow_cases
from tests.transforms import mosaic_emulator
from wavejax.transforms import core
from wavejax.transforms.core import mosaic, sliced, sparse
from wavejax.transforms.core.plan import Plan

CASES = {  # Tap count, start, size, output length, border, stride, dilation.
    "short": (4, -1, 21, 11, "symmetric", 2, 1),
    "long signal": (5, -4, 301, 153, "antireflect", 2, 1),
    "periodic": (8, -3, 400, 200, "periodic", 2, 1),
    "longer than the signal": (30, -28, 7, 18, "smooth", 2, 1),
    "long filter": (30, -15, 70, 70, "reflect", 1, 1),
    "wide dilation": (4, -32, 80, 80, "periodic", 1, 16),
    "stride and dilation": (3, -5, 300, 101, "zero", 3, 2),
    "gaps": (2, 0, 40, 10, "constant", 4, 1),
}


def apply_compiled(function, **options):
    return lambda *inputs, plan: jax.jit(functools.partial(function, plan=plan, **options))(*inputs)


IMPLEMENTATIONS = {
    "sparse": sparse.apply_plan,
    "sliced for a CPU": apply_compiled(sliced.apply_plan, is_cpu=True),
    "sliced": apply_compiled(sliced.apply_plan),
    "mosaic": mosaic_emulator.apply_plan,
}


@functools.cache
def make_case(name):
    """Returns a bank with two outputs, and their dense matrices, built with PyWavelets' `pad`."""
    length, start, size, count, border, stride, dilation = CASES[name]
    taps = make_noise(2, length, dtype=float) / length**0.5
    filters = tuple(core.Filter(tuple(row), start) for row in taps)
    bank = core.make_correlation_bank(
        filters, size, count, border, stride=stride, dilation=dilation
    )
    padded = np.apply_along_axis(pywt.pad, 1, np.eye(size), 99, border)
    indices = 99 + start + stride * np.arange(count)[:, None] + dilation * np.arange(length)
    return bank, [(padded[:, indices] @ row).T for row in taps]


def make_plan(*banks, dtype=np.float32):
    outputs = tuple(np.ndindex(*(len(bank.blocks) for bank in banks)))
    return Plan(banks, (1, 2), ((0, 0),), outputs, (np.dtype(dtype),) * len(outputs))


def multiply_axes(vertical, horizontal, x):
    return np.einsum("ih,jw,nhwc->nijc", vertical, horizontal, x, optimize=True)


def check_plan(apply_plan, banks, matrices, channel_count):
    """Checks the values of a plan and of its transpose."""
    plan = make_plan(*banks)
    x = make_noise(2, *(bank.input_sizes[0] for bank in banks), channel_count)
    pairs = [
        (matrices[0][vertical], matrices[1][horizontal]) for vertical, horizontal in plan.outputs
    ]
    expected = [multiply_axes(*pair, x).astype(np.float32) for pair in pairs]
    scale = max(np.abs(y).max(initial=0) for y in expected)
    chex.assert_trees_all_close(apply_plan(x, plan=plan), expected, atol=1e-5 * scale, rtol=0)
    [actual] = apply_plan(*expected, plan=plan.transpose([x.dtype]))
    merged = sum(multiply_axes(v.T, h.T, y) for (v, h), y in zip(pairs, expected, strict=True))
    np.testing.assert_allclose(actual, merged, atol=1e-5 * np.abs(merged).max())


@pytest.mark.parametrize("border", core.BORDERS)
def test_extensions_equal_pywavelets(border):
    for size in (2, 3, 6):
        x = make_noise(size, dtype=float)
        actual = core.make_extension_matrix(np.arange(-15, size + 14), size, border) @ x
        np.testing.assert_allclose(actual, pywt.pad(x, (15, 14), border), atol=1e-12)
    extended = core.extend_axis(jnp.asarray(x), 2, 9, border, 0)
    np.testing.assert_allclose(extended, actual[13:-5], 1e-5)


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@pytest.mark.parametrize(
    ("names", "channel_count"),
    [
        (("long signal", "short"), 1),
        (("gaps", "wide dilation"), 16),
        pytest.param(("periodic", "longer than the signal"), 3, marks=pytest.mark.full),
        pytest.param(("stride and dilation", "long filter"), 2, marks=pytest.mark.full),
        pytest.param(("short", "periodic"), 4, marks=pytest.mark.full),
    ],
)
def test_values_and_the_transpose(implementation, names, channel_count):
    banks, matrices = zip(*map(make_case, names), strict=True)
    check_plan(IMPLEMENTATIONS[implementation], banks, matrices, channel_count)


@pytest.mark.parametrize("implementation", ["sparse", "mosaic"])
@pytest.mark.parametrize("seed", range(3))
def test_random_banks_with_outputs_of_unequal_lengths(implementation, seed):
    generator, banks, matrices = np.random.default_rng(seed), [], []
    for size in generator.integers(3, 140, 2).tolist():
        border, stride = generator.choice(core.BORDERS), int(generator.integers(1, 3))
        kernels = [core.Filter(tuple(generator.normal(size=n)), -1) for n in (3, 4)]

        def make_matrices(size, border=border, stride=stride, kernels=kernels):
            return [
                core.make_correlation_matrix(kernel, size, (size + n) // stride, border, stride)
                for n, kernel in enumerate(kernels)
            ]

        banks.append(core.Bank.from_matrices(make_matrices, size, stride, 6))
        matrices.append([matrix.toarray() for matrix in make_matrices(size)])
    check_plan(IMPLEMENTATIONS[implementation], banks, matrices, seed + 1)


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_half_precision_a_subset_of_outputs_and_nans(implementation):
    (vertical, rows), (horizontal, columns) = make_case("short"), make_case("periodic")
    plan = make_plan(vertical, horizontal).select_outputs([True, False, False, True])
    plan = dataclasses.replace(plan, dtypes=(np.dtype(np.float32), np.dtype(jnp.bfloat16)))
    x = make_noise(2, 21, 400, 2).astype(jnp.bfloat16)
    is_nan = np.zeros(x.shape, bool)
    is_nan[0, [0, 2, 10, -1], [200, -1, 0, 7], 0] = True
    results = IMPLEMENTATIONS[implementation](np.where(is_nan, x.dtype.type("nan"), x), plan=plan)
    for output, (actual, tolerance) in enumerate(zip(results, (1e-5, 2**-8), strict=True)):
        expected = multiply_axes(rows[output], columns[output], x.astype(float))
        expected[multiply_axes(rows[output] != 0, columns[output] != 0, 1.0 * is_nan) > 0] = np.nan
        assert actual.dtype == plan.dtypes[output]
        np.testing.assert_allclose(np.asarray(actual, float), expected, tolerance, 1e-5)


def test_a_long_signal_is_filtered_in_chunks():
    x = make_noise(100_001)
    filters = (core.Filter((1, 2, 4), -1),)
    bank = core.make_correlation_bank(filters, len(x), 50_001, "periodic", stride=2)
    [actual] = core.filter_axis(bank, [x], 0)
    expected = np.roll(x, 1) + 2 * x + 4 * np.roll(x, -1)
    np.testing.assert_allclose(actual, expected[::2], atol=1e-5)
    upsampled = np.where(np.arange(len(x)) % 2, 0, x)
    expected = np.roll(upsampled, -1) + 2 * upsampled + 4 * np.roll(upsampled, 1)
    np.testing.assert_allclose(core.filter_axis(bank.T, [x[::2]], 0)[0], expected, atol=1e-5)


def test_the_gpu_kernel_is_for_short_overlapping_filters():
    def is_profitable(name):
        return mosaic.is_profitable(make_plan(*[make_case(name)[0]] * 2), (1, 9, 9, 1))

    assert is_profitable("periodic")
    assert not is_profitable("gaps")


@contracts.two_devices
def test_the_gpu_kernel_is_lowered_only_into_large_single_device_programs(monkeypatch):
    monkeypatch.setattr(mosaic, "_is_enabled", lambda module: True)
    mesh = jax.make_mesh((2,), ("batch",), (AxisType.Auto,))
    x = jax.ShapeDtypeStruct((2**19, 21, 21, 1), jnp.float32)
    sharded = x.update(sharding=NamedSharding(mesh, jax.P("batch")))

    def apply_banks(x):
        return core.filter_axes([make_case("short")[0]] * 2, x, (1, 2))[0]

    def has_kernel(function, x):
        return (
            "mosaic_gpu" in jax.jit(function).trace(x).lower(lowering_platforms=("cuda",)).as_text()
        )

    specs = {"in_specs": jax.P("batch"), "out_specs": jax.P("batch")}
    assert has_kernel(apply_banks, x)
    assert has_kernel(jax.shard_map(apply_banks, mesh=mesh, **specs), sharded)
    assert not has_kernel(apply_banks, sharded)
    assert not has_kernel(apply_banks, x.update(shape=(2**12, 21, 21, 1)))
    exported = jax.export.export(jax.jit(apply_banks), platforms=["cuda"])(x)
    assert "mosaic_gpu" not in exported.mlir_module()


def test_second_derivatives_vmap_and_complex_inputs(x64):
    bank, (lowpass, highpass) = make_case("short")
    x = make_noise(21, 2, dtype=float)
    low, high = lowpass @ x, highpass @ x
    check_grads(lambda x: core.filter_axis(bank, [x], 0)[0] ** 2, (x,), 2)
    merged = jax.vmap(lambda a: core.filter_axis(bank.T, [a, high[:, 0]], 0)[0], 1, 1)(low)
    np.testing.assert_allclose(merged, lowpass.T @ low + highpass.T @ high[:, :1], atol=1e-12)
    np.testing.assert_allclose(core.filter_axis(bank, [x * 1j], 0)[0], low * 1j, atol=1e-12)


@pytest.mark.parametrize(
    "name",
    mark_slow_cases(["periodic", "short", "long filter", "wide dilation"], "periodic"),
)
def test_every_border_form_shards_and_exports(name):
    bank, x = make_case(name)[0], make_noise(2, CASES[name][2], 2)

    def apply_bank(x):
        return core.filter_axis(bank, [x], 1)

    contracts.check_export(contracts.add_backward_pass(apply_bank), x, 1e-3)
    contracts.check_sharding(apply_bank, x, atol=1e-3)


@contracts.two_devices
def test_a_sharded_signal_axis_mixed_shardings_and_shard_map():
    x = make_noise(2, 400)
    bank, matrices = make_case("periodic")
    low, high = (x @ matrix.T for matrix in matrices)
    mesh = jax.make_mesh((2,), ("d",), (AxisType.Explicit,))
    sharded = jax.device_put(x, NamedSharding(mesh, jax.P(None, "d")))
    np.testing.assert_allclose(core.filter_axis(bank, [sharded], 1)[0], low, atol=1e-5)

    low, high = jnp.asarray(low), jnp.asarray(high[[0, 0]])
    expected = core.filter_axis(bank.T, [low, high], 1)[0]
    low = jax.device_put(low, NamedSharding(mesh, jax.P("d")))
    np.testing.assert_allclose(core.filter_axis(bank.T, [low, high], 1)[0], expected, atol=1e-5)
    mapped = jax.shard_map(
        contracts.add_backward_pass(lambda a: core.filter_axis(bank.T, [a, high[:1]], 1)[0]),
        mesh=mesh,
        out_specs=jax.P("d"),
    )
    np.testing.assert_allclose(jax.jit(mapped)(low)[0], expected, atol=1e-5)
