"""The base class that stores the result of a pure `init` function as NNX parameters."""

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import DTypeLike

from wavejax.nn.parameters import Parameters


class ParameterizedModule(nnx.Module):
    """A module with one `nnx.Param` attribute for each array of a parameter dict."""

    def __init__(self, parameters: Parameters, param_dtype: DTypeLike) -> None:
        self.parameter_names = tuple(parameters)
        for name, value in parameters.items():
            setattr(self, name, nnx.Param(jnp.asarray(value, param_dtype)))

    def get_parameters(self) -> dict[str, Array]:
        """Returns the current parameters, in the form that the pure `apply` function takes."""
        return {name: getattr(self, name)[...] for name in self.parameter_names}
