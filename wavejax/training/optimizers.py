"""Learning-rate schedules, optimisers and the weight-decay mask."""

import math
from collections.abc import Sequence
from fnmatch import fnmatchcase

import jax
import jax.numpy as jnp
import optax
from flax import struct, traverse_util
from jax import Array
from jax.typing import ArrayLike
from ml_collections import ConfigDict
from optax.contrib import MuonDimensionNumbers, scale_by_muon

from wavejax.models import HEAD
from wavejax.tasks.base import Params

_ONE_CYCLE_RISE_FRACTION = 0.3
_ONE_CYCLE_INITIAL_FACTOR = 1 / 25
_ADAMW_UPDATE_RMS = 0.2  # The typical size of AdamW's updates, relative to its learning rate.
_SGD_MOMENTUM = 0.85  # Of the parameters that `normalized_muon` does not orthogonalise.

LENGTHS = ("epochs", "steps")
"""The fields of `config.train` that can set the length of a run."""


def get_total_steps(settings: ConfigDict, steps_per_epoch: int) -> int:
    """Returns the length of a run, from `config.train`."""
    if settings.steps:
        return int(max(settings.steps, settings.min_epochs * steps_per_epoch))
    return int(settings.epochs * steps_per_epoch)


def can_extend(settings: ConfigDict) -> bool:
    """Returns whether the learning rate at a given step is independent of the run's length."""
    return settings.schedule in ("constant", "step")


@struct.dataclass
class OptimizerSettings:
    """The optimiser's part of `config.train`. Its numbers are traced, and cause no compilation."""

    optimizer: str = struct.field(pytree_node=False)
    schedule: str = struct.field(pytree_node=False)
    nesterov: bool = struct.field(pytree_node=False)
    no_decay: tuple[str, ...] = struct.field(pytree_node=False)
    learning_rate: float
    bias_learning_rate: float
    head_learning_rate: float
    momentum: float
    weight_decay: float
    decay_factor: float
    warmup_steps: float
    total_steps: float
    milestone_steps: tuple[float, ...]

    @classmethod
    def from_config(cls, settings: ConfigDict, steps_per_epoch: int) -> OptimizerSettings:
        """Reads `config.train`. An SVM's head has its own penalty, so it gets no weight decay."""
        return cls(
            optimizer=settings.optimizer,
            schedule=settings.schedule,
            nesterov=settings.nesterov,
            no_decay=(*map(str, settings.no_decay), *([HEAD] if settings.loss == "svm" else [])),
            learning_rate=settings.learning_rate,
            # These two are stated for the summed loss, and the step differentiates the mean.
            bias_learning_rate=settings.bias_learning_rate * settings.batch_size,
            head_learning_rate=settings.head_learning_rate * settings.batch_size,
            momentum=settings.momentum,
            weight_decay=settings.weight_decay,
            decay_factor=settings.decay_factor,
            warmup_steps=float(settings.warmup_steps),
            total_steps=float(get_total_steps(settings, steps_per_epoch)),
            milestone_steps=tuple(float(epoch * steps_per_epoch) for epoch in settings.milestones),
        )

    def compute_rate_factor(self, step: ArrayLike) -> Array:
        """Returns the learning rate at `step` as a fraction of its peak."""
        step = jnp.asarray(step, jnp.float32)
        factor = jnp.minimum(1, (step + 1) / jnp.maximum(1, self.warmup_steps))
        if self.schedule == "step":
            for milestone in self.milestone_steps:
                factor *= jnp.where(step < milestone, 1, self.decay_factor)
        elif self.schedule == "linear":
            factor *= 1 - step / self.total_steps
        elif self.schedule == "one_cycle":
            length = jnp.maximum(2, self.total_steps)
            peak_step = jnp.round(_ONE_CYCLE_RISE_FRACTION * length)
            rise = 1 - (1 - _ONE_CYCLE_INITIAL_FACTOR) * (1 - step / peak_step)
            decay = (1 + jnp.cos(jnp.pi * (step - peak_step) / (length - peak_step))) / 2
            factor *= jnp.where(step < peak_step, rise, decay)
        return factor

    def compute_learning_rate(self, step: ArrayLike) -> Array:
        """Returns the learning rate at `step`."""
        return self.learning_rate * self.compute_rate_factor(step)


def create_optimizer(settings: OptimizerSettings) -> optax.GradientTransformation:
    """Creates SGD with coupled weight decay, AdamW, or one of the two forms of Muon."""
    schedule = settings.compute_learning_rate
    decay = optax.add_decayed_weights(
        settings.weight_decay, lambda params: _make_decay_mask(params, settings.no_decay)
    )
    if settings.optimizer == "sgd":
        return optax.chain(decay, optax.sgd(schedule, settings.momentum, settings.nesterov))
    if settings.optimizer == "normalized_muon":
        return _create_normalized_muon(settings, decay)
    direction = optax.scale_by_adam(settings.momentum)
    if settings.optimizer == "muon":  # Jordan et al. 2024, at AdamW's scale (Liu et al. 2025).
        muon = optax.chain(
            _orthogonalize_momentum(settings, iteration_count=5),
            optax.stateless_with_tree_map(_scale_to_adamw_rms),
        )
        direction = optax.partition(
            {"matrix": muon, "other": direction}, lambda params: _label_parameters(params, "other")
        )
    return optax.chain(direction, decay, optax.scale_by_learning_rate(schedule))


def _create_normalized_muon(
    settings: OptimizerSettings, decay: optax.GradientTransformation
) -> optax.GradientTransformation:
    """The optimiser of Jordan's CIFAR-10 record (github.com/KellerJordan/cifar10-airbench)."""

    def create_sgd(learning_rate: float) -> optax.GradientTransformation:
        sgd = optax.sgd(settings.compute_rate_factor, _SGD_MOMENTUM, nesterov=True)
        return optax.chain(optax.scale(learning_rate), decay, sgd)

    muon = optax.chain(
        _orthogonalize_momentum(settings, iteration_count=3),
        optax.scale_by_learning_rate(settings.compute_learning_rate),
        optax.stateless_with_tree_map(_add_renormalization),
    )
    transforms = {
        "matrix": muon,
        "head": create_sgd(settings.head_learning_rate),
        "other": create_sgd(settings.bias_learning_rate),
    }
    return optax.partition(transforms, lambda params: _label_parameters(params, "head"))


def _label_parameters(params: Params, head_label: str) -> Params:
    """Labels the head's parameters `head_label`, other kernels `matrix`, and the rest `other`."""

    def get_label(path: Sequence[object], values: Array) -> str:
        if path[0] == HEAD:
            return head_label
        return "matrix" if path[-1] == "kernel" and values.ndim > 1 else "other"

    return dict(traverse_util.path_aware_map(get_label, params))


def _orthogonalize_momentum(
    settings: OptimizerSettings, iteration_count: int
) -> optax.GradientTransformation:
    def get_matrix_axes(kernel: Array) -> MuonDimensionNumbers:
        return MuonDimensionNumbers(tuple(range(kernel.ndim - 1)), -1)

    return scale_by_muon(
        ns_steps=iteration_count,
        beta=settings.momentum,
        nesterov=settings.nesterov,
        weight_dimension_numbers=lambda kernels: jax.tree.map(get_matrix_axes, kernels),
    )


def _scale_to_adamw_rms(update: Array, _: object) -> Array:
    fan_in, fan_out = math.prod(update.shape[:-1]), update.shape[-1]
    return _ADAMW_UPDATE_RMS * math.sqrt(max(fan_in, fan_out)) * update


def _add_renormalization(update: Array, kernel: Array) -> Array:
    """Adds the change that rescales `kernel` to a norm of `sqrt(output channels)`."""
    norm = jnp.maximum(jnp.sqrt(jnp.square(kernel).sum()), 1e-12)
    return update + kernel * (math.sqrt(kernel.shape[-1]) / norm - 1)


def _make_decay_mask(params: Params, excluded_patterns: Sequence[str]) -> Params:
    """Returns `False` for each parameter whose path has a part that matches a pattern."""

    def has_decay(path: Sequence[object], _: object) -> bool:
        return not any(fnmatchcase(str(part), p) for part in path for p in excluded_patterns)

    return dict(traverse_util.path_aware_map(has_decay, params))
