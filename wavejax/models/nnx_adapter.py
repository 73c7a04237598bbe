"""Presents a user's NNX model as a Linen module, which is what the trainer runs.

Each call constructs the NNX model anew and loads the Linen variables into it. Under `jit`, XLA
eliminates the initial values that are overwritten.
"""

import annotationlib
import functools
import inspect
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import nnx, traverse_util
from jax import Array

from wavejax.errors import InputError
from wavejax.models.base import HEAD
from wavejax.nnx import compute_penalty

_SUPPLIED_ARGUMENTS = ("classes", "rngs", "in_features", "input_shape")


class NnxAdapter(nn.Module):
    """The base of the classes that `create_adapter_class` returns.

    A variable's path is its layer's dotted attribute path, such as `blocks.0.conv`, and its name.
    """

    classes: int

    nnx_class: ClassVar[type[nnx.Module]]
    setting_names: ClassVar[tuple[str, ...]]

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        if self.is_initializing() or train:
            key = self.make_rng("params" if self.is_initializing() else "dropout")
        else:
            key = jax.random.key(0)
        rngs = nnx.Rngs(key)
        model = self._create_model(x.shape[1:], rngs)
        if not self.is_initializing():
            self._load_variables(model)
        if train:
            model.train()
            axis_name = _AxisNameProbe()()
            for _, module in nnx.iter_modules(model):
                if isinstance(module, nnx.BatchNorm):
                    module.axis_name = axis_name
        else:
            model.eval()
            self._attach_proxies(model)
        outputs = model(x, **_select_arguments(type(model).__call__, train=train, rngs=rngs))
        if train:
            self.sow("penalties", "gain", compute_penalty(model))
        self._store_variables(model)
        return outputs

    @nn.nowrap
    def _create_model(self, shape: tuple[int, ...], rngs: nnx.Rngs) -> Any:
        settings = {name: getattr(self, name) for name in self.setting_names}
        supplied = _select_arguments(
            self.nnx_class.__init__, rngs=rngs, in_features=shape[-1], input_shape=shape
        )
        return self.nnx_class(classes=self.classes, **settings, **supplied)  # type: ignore[call-arg]

    @nn.nowrap
    def _load_variables(self, model: nnx.Module) -> None:
        stored = traverse_util.flatten_dict(dict(self.variables))
        values = {path: stored[linen_path] for linen_path, path, _ in _list_variables(model)}
        nnx.update(model, traverse_util.unflatten_dict(values))

    @nn.nowrap
    def _store_variables(self, model: nnx.Module) -> None:
        values = {linen_path: value for linen_path, _, value in _list_variables(model)}
        for collection, layers in traverse_util.unflatten_dict(values).items():
            for name, value in layers.items() if self.is_mutable_collection(collection) else ():
                self.put_variable(collection, name, value)

    @nn.nowrap
    def _attach_proxies(self, model: nnx.Module) -> None:
        """Routes each layer's calls through a Linen module, so that interceptors observe them.

        That is how costs are counted, and how the input of the head is read.
        """
        names = {linen_path[1] for linen_path, _, _ in _list_variables(model)} | {HEAD}
        layers: list[tuple[Any, Any]] = list(nnx.iter_modules(model))
        for path, layer in layers:
            if (name := _format_path(path)) in names and callable(layer):
                observed_class, proxy_class = _create_observed_classes(layer.__class__)
                proxy = proxy_class(name=name)
                layer.call_proxy = nnx.static(lambda *args, proxy=proxy: proxy(*args))
                layer.__class__ = observed_class


class _AxisNameProbe(nn.BatchNorm):
    """Returns the axis over which the caller synchronises Linen's batch norms, if any."""

    def __call__(self) -> str | None:  # type: ignore[override]
        return self.axis_name


def create_adapter_class(nnx_class: type[nnx.Module]) -> type[nn.Module]:
    """Returns a Linen class whose fields are the arguments of the NNX class's constructor."""
    parameters = _get_parameters(nnx_class.__init__)
    if "classes" not in parameters:
        raise InputError("The NNX class Model needs a constructor argument `classes: int`.")
    settings = [
        parameter
        for name, parameter in list(parameters.items())[1:]
        if name not in (*_SUPPLIED_ARGUMENTS, "name", "parent")
        and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        and not isinstance(parameter.default, dict | set)  # A dataclass refuses mutable defaults.
    ]
    settings.sort(key=lambda parameter: parameter.default is not parameter.empty)
    namespace: dict[str, Any] = {
        "__module__": nnx_class.__module__,
        "__annotations__": {p.name: _get_annotation(p) for p in settings},
        "nnx_class": nnx_class,
        "setting_names": tuple(parameter.name for parameter in settings),
    }
    for parameter in settings:
        if (default := parameter.default) is not parameter.empty:
            namespace[parameter.name] = tuple(default) if isinstance(default, list) else default
    return type("Model", (NnxAdapter,), namespace)


def _get_annotation(parameter: inspect.Parameter) -> Any:
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    return type(parameter.default) if isinstance(parameter.default, str | float) else Any


def _get_parameters(function: Any) -> dict[str, inspect.Parameter]:
    signature = inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return dict(signature.parameters)


def _select_arguments(function: Any, **arguments: Any) -> dict[str, Any]:
    """Returns those of `arguments` that `function` declares."""
    parameters = _get_parameters(function)
    return {name: value for name, value in arguments.items() if name in parameters}


def _format_path(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))


def _list_variables(model: nnx.Module) -> list[tuple[tuple[str, ...], tuple[Any, ...], Array]]:
    """Returns the Linen path, the NNX path and the value of each array, except PRNG state."""
    variables = []
    transient = nnx.Any(nnx.RngState, nnx.Intermediate)
    for path, leaf in nnx.to_flat_state(nnx.state(model, nnx.Not(transient))):
        value = leaf.get_value() if isinstance(leaf, nnx.Variable) else leaf
        if value is None:
            continue
        collection = "batch_stats" if isinstance(leaf, nnx.BatchStat) else "state"
        collection = "params" if isinstance(leaf, nnx.Param) else collection
        names = filter(None, (collection, _format_path(path[:-1]), str(path[-1])))
        variables.append((tuple(names), path, jnp.asarray(value)))
    return variables


@functools.lru_cache(maxsize=256)
def _create_observed_classes(layer_class: Any) -> tuple[Any, Any]:
    """Returns a subclass that calls its `call_proxy`, and the Linen class of that proxy."""

    class Observed(layer_class):
        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            return self.call_proxy(*args, functools.partial(super().__call__, **kwargs))

    class Proxy(nn.Module):
        def __call__(self, *args: Any) -> Any:
            return args[-1](*args[:-1])

    Proxy.__name__ = layer_class.__name__
    return Observed, Proxy
