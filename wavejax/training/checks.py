"""Validates a network before its first step: its output shape, and the memory that it needs."""

import contextlib
from collections.abc import Iterator

import jax
import numpy as np
import psutil
from flax import traverse_util
from ml_collections import ConfigDict

from wavejax import models
from wavejax.errors import InputError, TooSmallError, TrainingError, locate_error
from wavejax.training.devices import Devices, get_memory_limit_bytes
from wavejax.training.model_functions import trace_model
from wavejax.training.step import State, StepContext, get_microbatch_size, init_state

_MEMORY_ADVICE = "Lower train.batch_size, data.size or model.width."


def check_model(
    config: ConfigDict, context: StepContext, devices: Devices, sample: np.ndarray | None
) -> State:
    """Raises `InputError` if the model cannot train, and returns the shapes of `init_state`."""
    try:
        state: State = init_state.eval_shape(context, np.int32(config.seed), sample)
        if not models.is_built_in(config.model):
            _check_output_shape(context, state)
    except TooSmallError as error:
        height, width, _ = context.preprocessing.shape
        raise InputError(
            f"Images of {height}x{width} pixels are too small for the model "
            f"{models.format_model_name(config.model)}: a feature map reaches size 0. "
            "Raise data.size."
        ) from error
    except Exception as error:  # An error in the user's code is reported without JAX's traceback.
        if isinstance(error, InputError) or not (code := models.load_user_code(config.model)):
            raise
        raise locate_error(error, code.file, *code.paths.values()) from error
    _check_memory(context, devices, state)
    return state


@contextlib.contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Converts XLA's out-of-memory error to a `TrainingError`."""
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if getattr(error, "error_code_string", None) != "RESOURCE_EXHAUSTED":
            raise
        raise TrainingError(f"The device ran out of memory. {_MEMORY_ADVICE}") from error


def _check_output_shape(context: StepContext, state: State) -> None:
    image_shape = context.preprocessing.shape
    outputs = jax.eval_shape(
        lambda variables, x: context.model.module.apply(variables, x, train=False),
        state.variables,
        jax.ShapeDtypeStruct((2, *image_shape), np.float32),
    )
    expected = (2, *context.task.get_output_shape(image_shape))
    if (actual := getattr(outputs, "shape", type(outputs))) != expected:
        raise InputError(f"For 2 images the model must return shape {expected}, got {actual}.")


def _check_memory(context: StepContext, devices: Devices, state: State) -> None:
    """Uses a lower bound: layers may share their outputs, and frozen layers store none."""
    sizes = trace_model(context.model, context.preprocessing.shape).activation_sizes
    params = state.variables["params"]
    has_frozen = any(map(context.is_frozen, traverse_util.flatten_dict(params)))
    value_count = max(sizes, default=0) if has_frozen else sum(sizes) // 2
    required_bytes = sum(array.size * array.dtype.itemsize for array in jax.tree.leaves(state))
    value_count *= get_microbatch_size(context, devices)
    required_bytes += value_count * np.dtype(context.precision).itemsize
    limit_bytes = get_memory_limit_bytes() or psutil.virtual_memory().total
    if required_bytes > limit_bytes:
        raise InputError(
            f"A training step needs at least {required_bytes / 1e9:,.1f} GB of memory, and the "
            f"device has {limit_bytes / 1e9:,.1f} GB. {_MEMORY_ADVICE}"
        )
