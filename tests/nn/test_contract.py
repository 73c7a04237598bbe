"""The contract of every layer, under Linen and NNX."""

import functools
from types import ModuleType
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.sharding import NamedSharding

import wavejax.nnx
from tests import contracts
from tests.helpers import make_noise
from wavejax import nn

KEY = jax.random.key(0)


class Case(NamedTuple):
    """A layer class and its options.

    Attributes:
      kind: The class name in `wavejax.nn` and `wavejax.nnx`.
      module: The module with its pure `init` and `apply`, if it has one.
      init: The options of `init`.
      apply: The options of `apply`.
      channels: The input's channel count.
      nan_fraction: The fraction of one example's outputs that one input value may affect.
    """

    kind: str
    module: ModuleType | None = None
    init: dict[str, Any] = {}  # noqa: RUF012
    apply: dict[str, Any] = {}  # noqa: RUF012
    channels: int = 2
    nan_fraction: float = 0.1

    @property
    def options(self):
        return self.init | self.apply

    @property
    def layer(self):
        return getattr(nn, self.kind)(**self.options)

    def make_input(self, leading_shape, size):
        """Uses the last `ndim` lengths of `size`."""
        return make_noise(*leading_shape, *size[-self.options.get("ndim", 2) :], self.channels)

    def make_nnx_layer(self, **overrides):
        options = self.options | overrides
        if "features" in options:
            options["out_features"] = options.pop("features")
        if self.kind not in ("DWT", "IDWT", "LocalResponseNorm", "Scatter"):
            options |= {"in_features": self.channels, "rngs": nnx.Rngs(0)}
        return getattr(wavejax.nnx, self.kind)(**options)


def make_conv_case(features, size, channels=2, groups=1, **options):
    init = {"features": features, "kernel_size": (size, size), "feature_group_count": groups}
    return Case("Conv", nn.conv, init, {"feature_group_count": groups, **options}, channels)


SOFT = {"activation": "soft_threshold"}
CASES = {
    "winograd": make_conv_case(16, 5, channels=16),
    "depthwise": make_conv_case(2, 3, groups=2),
    "narrow": make_conv_case(4, 3),
    "strided": make_conv_case(4, 3, strides=2),
    "lrn": Case("LocalResponseNorm", nn.normalization, apply={"window": 3}),
    "scatter": Case("Scatter", nn.scattering, apply={"levels": 2, "max_order": 1}),
    "invariant": Case("Invariant", nn.invariant, {"features": 4}, {"stride": 1}),
    "smooth": Case(
        "Invariant", nn.invariant, {"mixing": "smooth"}, {"mixing": "smooth", "seed": 1}
    ),
    "gain": Case("Gain", nn.gain, {"features": 3}),
    "soft_threshold": Case(
        "Gain", nn.gain, {"features": 3, "levels": 2, "bandpass_size": 3, **SOFT}, SOFT, 2, 0.6
    ),
    "magnitude_relu": Case(
        "Gain", init={"features": 4, "activation": "magnitude_relu", "lowpass_activation": "relu"}
    ),
    "pool": Case("Pool", init={"method": "learned+lift+max", "wavelet": "db2"}),
    "select": Case("Pool", init={"method": "select"}, nan_fraction=1),
}
for ndim in (1, 2, 3):
    options = {"wavelet": "db2", "ndim": ndim}
    lifting = {"wavelet": "bior2.2", "reach": 2} if ndim < 3 else {"reach": 0}
    CASES |= {
        f"dwt{ndim}d": Case("DWT", apply=options),
        f"idwt{ndim}d": Case("IDWT", apply=options, channels=2**ndim),
        f"idwt_haar{ndim}d": Case("IDWT", apply={"ndim": ndim}, channels=2**ndim),
        f"dwt_haar{ndim}d": Case("DWT", apply={"ndim": ndim}),
        f"lifting{ndim}d": Case("Lifting", nn.lifting, lifting, lifting | {"ndim": ndim}, 2, 0.2),
        f"wtconv{ndim}d": Case(
            "WTConv", nn.wtconv, {"kernel_size": 3, "ndim": ndim}, {"wavelet": "db2"}, 2, 0.2
        ),
    }

DEFAULT_CASES = ("winograd", "lrn", "invariant", "pool", "dwt_haar3d", "lifting1d", "wtconv2d")
"""The Linen layers that the checks which compile large programs run on without --full."""
COMPILED_CASES = [
    name
    for name in CASES
    if "dwt" not in name or name in ("dwt2d", "idwt1d", "dwt_haar3d", "idwt_haar2d")
]
"""With --full those checks run on these, which cover each wavelet and each `ndim` of a layer."""
NNX_CASES = ("wtconv1d", "lifting1d", "dwt2d", "idwt1d")
"""These also run under NNX. The others are checked to lower to the program of the Linen layer."""


def parametrize_layers(names, default_names):
    """Parametrizes over `name` and `api`. Names outside `default_names` run only with --full."""
    defaults = {(name, "linen") for name in default_names} | {("wtconv1d", "nnx")}
    cases = [
        pytest.param(name, api, marks=[] if (name, api) in defaults else pytest.mark.full)
        for name in names
        for api in ("linen", "nnx")
        if api == "linen" or name in NNX_CASES
    ]
    return pytest.mark.parametrize(("name", "api"), cases)


@functools.cache
def make_variables(name):
    """Returns positive values in the Linen layer's shapes, without compiling."""
    shapes = jax.eval_shape(CASES[name].layer.init, KEY, CASES[name].make_input((), (4, 4, 4)))
    return jax.tree.map(lambda a: 0.1 * np.abs(make_noise(*a.shape, seed=a.size)), shapes)


@functools.cache
def make_apply_function(name, api):
    """Returns the layer in evaluation mode, as a function of Linen variables and the input."""
    if api == "linen":
        return CASES[name].layer.apply
    layer = nnx.eval_shape(CASES[name].make_nnx_layer)
    layer.eval()
    graph, *states = nnx.split(layer, nnx.Param, nnx.BatchStat)

    def apply(variables, x):
        collections = [variables.get(collection, {}) for collection in ("params", "batch_stats")]
        chex.assert_trees_all_equal_shapes(list(map(nnx.to_pure_dict, states)), collections)
        structure = jax.tree.structure(states)
        return nnx.merge(graph, *jax.tree.unflatten(structure, jax.tree.leaves(collections)))(x)

    return apply


def sum_outputs(outputs):
    return sum(leaf.sum() for leaf in jax.tree.leaves(outputs))


def bind_layer(name, api, size):
    """Returns the layer as a function of one batch, and a batch of that size."""
    function = functools.partial(make_apply_function(name, api), make_variables(name))
    return function, CASES[name].make_input((2,), size)


def test_the_cases_cover_every_layer():
    assert {case.kind for case in CASES.values()} == set(nn.__all__)
    assert set(wavejax.nnx.__all__) == {*nn.__all__, "compute_penalty"}


@parametrize_layers(COMPILED_CASES, DEFAULT_CASES)
def test_a_sharded_batch_is_never_gathered(name, api):
    contracts.check_sharding(*bind_layer(name, api, (5, 24, 23)))


@parametrize_layers(COMPILED_CASES, (*DEFAULT_CASES, "gain", "depthwise"))
def test_export_takes_a_symbolic_batch_and_a_nan_stays_within_the_receptive_field(name, api):
    function, x = bind_layer(name, api, (5, 83, 82))
    contracts.check_export(function, x)
    contracts.check_nan(function, x, CASES[name].nan_fraction)


def check_sharded_gradients(name, api, leading_shape, spec):
    apply, variables = make_apply_function(name, api), make_variables(name)
    x = CASES[name].make_input(leading_shape, (3, 9, 70))
    sharded = jax.device_put(x, NamedSharding(jax.make_mesh((2,), ("batch",)), spec))
    gradient = jax.grad(lambda v, x: sum_outputs(apply(v, x)))
    chex.assert_trees_all_equal_shapes(jax.eval_shape(gradient, variables, sharded), variables)


@parametrize_layers([name for name in CASES if "dwt" not in name], CASES)
@contracts.two_devices
def test_parameters_have_gradients_on_an_explicit_mesh(name, api):
    check_sharded_gradients(name, api, (2,), jax.P("batch"))


@pytest.mark.parametrize(
    ("name", "spec"),
    [("wtconv2d", jax.P("batch")), ("invariant", jax.P(None, "batch")), ("gain", jax.P("batch"))],
)
@contracts.two_devices
def test_either_of_two_leading_axes_may_be_sharded(name, spec):
    check_sharded_gradients(name, "linen", (2, 4), spec)


@parametrize_layers(CASES, CASES)
def test_parameters_are_real_and_dtypes_and_leading_axes_are_kept(name, api, full, x64):
    x = CASES[name].make_input((3, 2), (3, 9, 8))
    variables = jax.eval_shape(CASES[name].layer.init, KEY, x)
    assert {leaf.dtype for leaf in jax.tree.leaves(variables)} <= {np.dtype("float32")}
    assert set(variables) <= {"params", "batch_stats"}
    for dtype in ("bfloat16", "float64", "uint8", *("float16", "float32") * full):
        outputs = jax.eval_shape(make_apply_function(name, api), variables, x.astype(dtype))
        actual = {(leaf.dtype.name, leaf.shape[:2]) for leaf in jax.tree.leaves(outputs)}
        assert actual == {(dtype.replace("uint8", "float32"), (3, 2))}


@parametrize_layers(
    ["lrn", "scatter", "invariant", "soft_threshold", "magnitude_relu", "pool", "select"],
    ["lrn", "magnitude_relu", "select"],
)
def test_nonlinear_layers_have_finite_gradients_on_blank_inputs(name, api, full, x64):
    apply, example = make_apply_function(name, api), CASES[name].make_input((), (4, 4, 4))
    x = np.stack([0 * example, 1e-7 * example])
    differentiate = jax.jit(jax.value_and_grad(lambda v, x: sum_outputs(apply(v, x)), (0, 1)))
    for dtype in ("float16", *("bfloat16", "float64") * (full and name in DEFAULT_CASES)):
        chex.assert_tree_all_finite(differentiate(make_variables(name), jnp.asarray(x, dtype)))


@pytest.mark.parametrize("name", CASES)
def test_linen_nnx_and_the_pure_functions_agree(name):
    case, variables = CASES[name], make_variables(name)
    x = case.make_input((), (3, 5, 4))
    functions = [make_apply_function(name, api) for api in ("linen", "nnx")]
    if case.module:
        parameters = variables.get("params", {})
        arguments = (KEY, case.channels)[case.module is nn.lifting :] if parameters else ()
        shapes = jax.eval_shape(functools.partial(case.module.init, *arguments, **case.init))
        chex.assert_trees_all_equal_shapes_and_dtypes(shapes, parameters)
        functions.append(lambda v, x: case.module.apply(v.get("params", {}), x, **case.apply))
    programs = [jax.jit(lambda v, x, f=f: f(v, x)).lower(variables, x) for f in functions]
    distinct = {program.as_text(): program for program in programs}
    if len(distinct) > 1:  # Identical programs agree on every input, and need no compilation.
        outputs = [program.compile()(variables, x) for program in distinct.values()]
        chex.assert_trees_all_close(*outputs, atol=1e-6)


@pytest.mark.parametrize("name", ["narrow", "invariant", "smooth", "gain", "wtconv1d"])
def test_the_options_of_flax_layers(name):
    options = {"dtype": jnp.bfloat16, "param_dtype": jnp.float16, "use_bias": True}
    options |= {"kernel_init": nnx.initializers.constant(3), "bias_init": nnx.initializers.ones}
    layer, x = CASES[name].layer.clone(**options), CASES[name].make_input((), (4, 4))
    variables = jax.jit(layer.init)(KEY, x)
    parameters = jax.device_get(variables["params"])
    assert {leaf.dtype for leaf in jax.tree.leaves(parameters)} == {np.dtype("float16")}
    assert jax.eval_shape(layer.apply, variables, x).dtype == jnp.bfloat16
    assert all((a == 3).all() for key, a in parameters.items() if key[:4] in ("kern", "gain"))
    assert (parameters["bias"] == 1).all()
    unbiased = jax.eval_shape(layer.clone(use_bias=False).init, KEY, x)["params"]
    assert parameters.keys() - unbiased.keys() == {"bias"}

    nnx_layer = nnx.jit(lambda: CASES[name].make_nnx_layer(**options))()
    chex.assert_trees_all_equal(nnx.to_pure_dict(nnx.state(nnx_layer)), parameters, strict=True)
    assert jax.eval_shape(lambda x: nnx_layer(x), x).dtype == jnp.bfloat16
