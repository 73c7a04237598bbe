"""The state of a run, and the pmapped step that advances it.

All that depends on the seed or on the splits is a traced argument of module-level functions, so
JAX's caches share one compiled step among all runs of a model.
"""

import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from flax import struct, traverse_util
from jax import Array, lax
from ml_collections import ConfigDict

from wavejax.data import Preprocessing
from wavejax.data.augmentation import AugmentSettings, augment, compute_alternating_flips
from wavejax.errors import InputError
from wavejax.tasks.base import Params, Task
from wavejax.training.devices import AXIS, Devices
from wavejax.training.input_pipeline import (
    Batch,
    Examples,
    ResidentExamples,
    StepSequence,
    get_steps_per_epoch,
)
from wavejax.training.model_functions import (
    PENALTIES,
    StaticModel,
    Variables,
    apply_model,
    init_variables,
    trace_model,
)
from wavejax.training.optimizers import OptimizerSettings, create_optimizer

log = logging.getLogger(__name__)

CPU_BATCH_PIXELS = 4 * 128 * 128
"""The feature maps of this many pixels stay in a CPU's cache."""

_MIN_MICROBATCH_IMAGE_PIXELS = 64 * 64  # Microbatches do not speed up smaller images.
_MIN_VALIDATION_INTERVAL = 100  # In steps, where `train.steps` sets the length.


class State(NamedTuple):
    """What a step changes. `sums` totals the loss and the first metric since a validation."""

    variables: Variables
    optimizer: optax.OptState
    seed: Array
    step: Array
    sums: Array


@struct.dataclass
class StepContext:
    """What is constant during a run. Runs whose static fields are equal share compiled programs."""

    model: StaticModel = struct.field(pytree_node=False)
    task: Task = struct.field(pytree_node=False)
    augmentation: AugmentSettings = struct.field(pytree_node=False)
    precision: str = struct.field(pytree_node=False)
    batch_size: int = struct.field(pytree_node=False)
    preprocessing: Preprocessing
    optimizer: OptimizerSettings
    example_count: int
    steps_per_epoch: int
    validation_interval: int

    @classmethod
    def from_config(
        cls,
        config: ConfigDict,
        model: nn.Module,
        task: Task,
        preprocessing: Preprocessing,
        example_count: int,
    ) -> StepContext:
        """Creates the context of a run with `example_count` training examples."""
        settings = config.train
        steps_per_epoch = get_steps_per_epoch(example_count, settings.batch_size)
        epochs = math.ceil(_MIN_VALIDATION_INTERVAL / steps_per_epoch) if settings.steps else 1
        augmentation = AugmentSettings.from_config(config.augment)
        if (limit := settings.distort_up_to) and example_count > limit:
            log.info("With over %s training images, only shifts and flips apply", f"{limit:,}")
            augmentation = augmentation.remove_distortions()
        return cls(
            model=StaticModel(model),
            task=task,
            augmentation=augmentation,
            precision=settings.precision,
            batch_size=settings.batch_size,
            preprocessing=preprocessing,
            optimizer=OptimizerSettings.from_config(settings, steps_per_epoch),
            example_count=example_count,
            steps_per_epoch=steps_per_epoch,
            validation_interval=epochs * steps_per_epoch,
        )

    def is_frozen(self, path: tuple[str, ...]) -> bool:
        """Returns whether the model freezes the parameter at `path`."""
        return hasattr(self.model.module, "is_frozen") and self.model.module.is_frozen(path)

    def select_trainable(self, params: Params) -> Params:
        """Returns the parameters that the model does not freeze."""
        flat = traverse_util.flatten_dict(params)
        trainable = {path: values for path, values in flat.items() if not self.is_frozen(path)}
        return dict(traverse_util.unflatten_dict(trainable))


# This runs once, and optimising its random draws takes LLVM a second for each parameter array.
@jax.jit(compiler_options={"xla_backend_optimization_level": 0})
def init_state(context: StepContext, seed: Array, sample: Array | None = None) -> State:
    """Returns the state before the first step. `sample` is for a model's `init_from_images`."""
    model = context.model.module
    variables = init_variables(model, context.preprocessing.shape, seed)
    if sample is not None:
        variables = model.init_from_images(variables, context.preprocessing(sample))
    if not context.select_trainable(variables.get("params", {})):
        raise InputError("The model has no parameters to train.")
    params = context.task.init_params(variables["params"])
    optimizer = create_optimizer(context.optimizer).init(context.select_trainable(params))
    sums = jnp.zeros(2, jnp.float32)
    return State({**variables, "params": params}, optimizer, jnp.int32(seed), jnp.int32(0), sums)


def get_microbatch_size(context: StepContext, devices: Devices) -> int:
    """Returns how many images a device processes at once. A CPU takes few large images.

    Accumulated gradients equal the batch's only if no layer mixes the examples of a batch. That is
    known of the built-in networks that have no batch statistics.
    """
    shard_size, shape = context.batch_size // devices.count, context.preprocessing.shape
    pixel_count = math.prod(shape[:2])
    if (
        jax.default_backend() != "cpu"
        or pixel_count < _MIN_MICROBATCH_IMAGE_PIXELS
        or not type(context.model.module).__module__.startswith("wavejax.")
        or set(trace_model(context.model, shape).variables) != {"params"}
    ):
        return shard_size
    max_size = max(1, CPU_BATCH_PIXELS // pixel_count)
    return max(size for size in range(1, max_size + 1) if shard_size % size == 0)


class StepRunner:
    """Dispatches steps to the devices. Each method donates the memory of the state it is given.

    Each returns the next state and a report: an array of the mean loss, the last learning rate, and
    the maximum `control_request` of all processes.
    """

    def __init__(self, context: StepContext, devices: Devices) -> None:
        self._microbatch_size = get_microbatch_size(context, devices)
        self._context = devices.replicate(context)
        self._step = devices.pmap(train_step, shared_count=2, donate_argnums=0)
        self._scan = devices.pmap(_scan_steps, shared_count=3, donate_argnums=0)
        self._accumulate = devices.pmap(_accumulate_gradients, shared_count=4, donate_argnums=0)
        self._apply = devices.pmap(_apply_gradients, shared_count=3, donate_argnums=0)

    def scan_steps(
        self, examples: ResidentExamples, state: State, sequence: StepSequence
    ) -> tuple[State, Array]:
        """Runs many steps in one dispatch, on examples that are in device memory."""
        return self._scan(state, self._context, examples, sequence)

    def run_step(self, state: State, batch: Batch) -> tuple[State, Array]:
        """Runs one step. The first axis of `batch` is this process's devices."""
        shard_size, size = batch.indices.shape[1], self._microbatch_size
        if size == shard_size:
            return self._step(state, self._context, batch)
        # The loop is in Python because XLA's CPU convolutions are far slower inside `lax.scan`.
        shapes = self._context.select_trainable(state.variables["params"]), state.sums
        total = jax.tree.map(lambda array: np.zeros(array.shape, array.dtype), shapes)
        for index in range(shard_size // size):
            rows = np.s_[:, index * size : (index + 1) * size]
            inputs = jax.tree.map(lambda a, rows=rows: a[rows], (batch.indices, batch.examples))
            total = self._accumulate(total, state, self._context, np.int32(index), inputs)
            jax.block_until_ready(total)  # Queued microbatches would fragment the heap.
        return self._apply(state, self._context, total, batch.control_request)


def train_step(state: State, context: StepContext, batch: Batch) -> tuple[State, Array]:
    """One device's part of a step, as a pure function that is mapped over `AXIS`."""
    shard_index = lax.axis_index(AXIS)
    means, collections = _compute_gradients(
        state, context, batch.indices, batch.examples, shard_index
    )
    state = state._replace(variables={**state.variables, **collections})
    return _apply_gradients(state, context, means, batch.control_request)


def _scan_steps(
    state: State, context: StepContext, examples: ResidentExamples, sequence: StepSequence
) -> tuple[State, Array]:
    """The trip count is traced, so one compiled program serves epochs of any length."""

    def run_step(index: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        (state, previous), indices = carry, sequence.indices[index]
        batch = Batch(indices, examples.gather(indices), sequence.control_request)
        state, report = train_step(state, context, batch)
        # A non-finite loss in any step stays in the mean, which is how the host detects it.
        return state, report.at[0].set(previous[0] + report[0] / sequence.step_count)

    return lax.fori_loop(0, sequence.step_count, run_step, (state, jnp.zeros(3, jnp.float32)))


def _accumulate_gradients(
    total: Any, state: State, context: StepContext, index: Array, inputs: tuple[Array, Examples]
) -> Any:
    """Adds the contribution of microbatch `index` to the batch's mean gradients and metrics."""
    count = context.batch_size // lax.axis_size(AXIS) // len(inputs[0])
    means, _ = _compute_gradients(state, context, *inputs, lax.axis_index(AXIS) * count + index)
    return jax.tree.map(lambda partial_sum, mean: partial_sum + mean / count, total, means)


def _compute_gradients(
    state: State, context: StepContext, indices: Array, examples: Examples, shard_index: Array
) -> tuple[Any, Variables]:
    """Returns the gradients and metrics, averaged over the devices, and the updated collections.

    `shard_index` is the position of `examples` among the equal parts of the global batch.
    """
    task, params = context.task, state.variables["params"]
    root_key = jax.random.key(state.seed, impl="threefry2x32")
    flip_key, steps_key = jax.random.split(jax.random.fold_in(root_key, 0))
    model_key, data_key = jax.random.split(jax.random.fold_in(steps_key, state.step))

    # An example's keys depend on its position in the global batch, and not on the device count.
    positions = shard_index * len(indices) + jnp.arange(len(indices))
    keys = jax.vmap(lambda n: jax.random.split(jax.random.fold_in(data_key, n)))(positions)
    flips = None
    if context.augmentation.alternate_flips:
        flips = compute_alternating_flips(flip_key, indices, state.step // context.steps_per_epoch)

    def transform(pixels: Array) -> Array:
        return augment(keys[:, 0], pixels, context.augmentation, context.preprocessing, flips)

    pixels, targets = task.augment(keys[:, 1], examples.pixels, examples.targets, transform)

    def compute_loss(trainable: Params) -> tuple[Array, tuple[Array, Variables]]:
        merged = _merge_params(params, trainable)
        with nn.intercept_methods(_synchronize_batch_norm):
            outputs, collections = apply_model(
                context.model.module,
                {**state.variables, "params": merged},
                context.preprocessing(pixels),
                context.precision,
                train=True,
                # Flax derives every stream that is not given from this one.
                rngs={"params": jax.random.fold_in(model_key, shard_index)},
                mutable=[PENALTIES, *(name for name in state.variables if name != "params")],
            )
        outputs = outputs.astype(jnp.float32)
        losses = task.compute_training_loss(outputs, targets)
        loss = jnp.mean(losses if examples.weights is None else losses * examples.weights)
        loss += task.compute_penalty(merged, context.example_count)
        for penalty in jax.tree.leaves(collections.pop(PENALTIES, {})):
            loss += jnp.sum(penalty, dtype=loss.dtype)
        metric = task.compute_metrics(outputs, targets)[task.metrics[0].name].mean()
        return loss, (jnp.array([loss, metric], jnp.float32), collections)

    gradients, (metrics, collections) = jax.grad(compute_loss, has_aux=True)(
        context.select_trainable(params)
    )
    return lax.pmean((gradients, metrics), AXIS), collections


def _apply_gradients(
    state: State, context: StepContext, means: Any, control_request: Array
) -> tuple[State, Array]:
    (gradients, metrics), params = means, state.variables["params"]
    trainable = context.select_trainable(params)
    updates, optimizer = create_optimizer(context.optimizer).update(
        gradients, state.optimizer, trainable
    )
    params = _merge_params(params, optax.apply_updates(trainable, updates))
    sums = jnp.where(state.step % context.validation_interval == 0, 0, state.sums) + metrics
    learning_rate = context.optimizer.compute_learning_rate(state.step)
    report = jnp.array([metrics[0], learning_rate, lax.pmax(control_request, AXIS)], jnp.float32)
    variables = {**state.variables, "params": params}
    return State(variables, optimizer, state.seed, state.step + 1, sums), report


def _merge_params(params: Params, updated: Params) -> Params:
    flat = traverse_util.flatten_dict(params) | traverse_util.flatten_dict(updated)
    return dict(traverse_util.unflatten_dict(flat))


def _synchronize_batch_norm(
    method: Callable[..., Any], args: Any, kwargs: Any, context: Any
) -> Any:
    """Makes every batch norm, also in a user's model, average its statistics over the devices."""
    if isinstance(context.module, nn.BatchNorm):
        object.__setattr__(context.module, "axis_name", AXIS)
    return method(*args, **kwargs)
