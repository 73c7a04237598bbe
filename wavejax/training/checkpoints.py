"""Orbax checkpoints. They hold plain arrays, so any device count can read them.

Orbax is slow to import and is not needed for the first step, so each function imports it.
"""

import contextlib
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from wavejax.errors import InputError, TrainingError, summarize_error
from wavejax.training.model_functions import Variables
from wavejax.training.step import State


def find_latest_step(directory: Path) -> int | None:
    """Returns the step of the newest checkpoint. Orbax numbers one only when it is complete."""
    return max((int(p.name) for p in directory.glob("*") if p.name.isdecimal()), default=None)


def save_state(directory: Path, state: State, elapsed_seconds: float) -> None:
    """Adds a checkpoint, and then removes all but the newest two."""
    _save_items(directory, int(state.step), _split_state(state, elapsed_seconds))


def save_variables(directory: Path, variables: Variables) -> None:
    """Writes the only checkpoint of a model that has no training steps."""
    # A run that was killed just before its end left a checkpoint, which Orbax would keep.
    shutil.rmtree(directory / "0", ignore_errors=True)
    _save_items(directory, 0, {"variables": variables})


def restore_state(directory: Path, shapes: State) -> tuple[State, float]:
    """Returns the newest state, which must match `shapes`, and its elapsed seconds."""
    items = _split_state(shapes, 0.0).items()
    variables, progress = (read_item(directory, name, item_shapes) for name, item_shapes in items)
    optimizer = jax.tree.unflatten(jax.tree.structure(shapes.optimizer), progress.pop("optimizer"))
    elapsed_seconds = float(progress.pop("seconds"))
    return State(variables, optimizer, **progress), elapsed_seconds


def read_item(directory: Path, name: str, shapes: Any = None) -> dict[str, Any]:
    """Returns the newest `variables` or `progress`, which must match `shapes` if that is given."""
    import orbax.checkpoint as ocp

    if (step := find_latest_step(directory)) is None:
        raise InputError(f"{directory.parent} has no checkpoint.")
    sharding = jax.NamedSharding(jax.sharding.Mesh(jax.local_devices()[:1], "local"), jax.P())
    try:
        with _open_manager(directory, read_only=True) as manager:
            if shapes is None:
                handler = ocp.StandardCheckpointHandler()
                shapes = handler.metadata(manager.directory / str(step) / name).tree
            target = jax.tree.map(
                lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=sharding), shapes
            )
            arguments = ocp.args.Composite(**{name: ocp.args.StandardRestore(target)})
            return dict(jax.device_get(manager.restore(step, args=arguments)[name]))
    except Exception as error:  # Orbax and TensorStore raise many types for a damaged file.
        raise InputError(
            f"Cannot read the checkpoint {directory / str(step)}: {summarize_error(error)}\n"
            "If it is damaged, move it away and train again, which resumes from the previous one."
        ) from error


def _split_state(state: State, elapsed_seconds: float) -> dict[str, Any]:
    progress = state._asdict() | {"seconds": np.array(elapsed_seconds, np.float32)}
    # The optimiser's arrays are a flat list, so that they do not depend on optax's names for them.
    progress["optimizer"] = jax.tree.leaves(state.optimizer)
    return {"variables": progress.pop("variables"), "progress": progress}


def _save_items(directory: Path, step: int, items: dict[str, Any]) -> None:
    import orbax.checkpoint as ocp

    arguments = ocp.args.Composite(**{k: ocp.args.StandardSave(v) for k, v in items.items()})
    policy = ocp.checkpoint_managers.LatestN(2)
    try:
        with _open_manager(
            directory, preservation_policy=policy, cleanup_tmp_directories=True
        ) as manager:
            manager.save(step, args=arguments, force=True)
    except (OSError, ValueError, RuntimeError) as error:
        raise TrainingError(
            f"Cannot write a checkpoint in {directory}: {summarize_error(error)}\n"
            "The previous checkpoint is kept. Rerun the command to resume from it."
        ) from error


@contextlib.contextmanager
def _open_manager(directory: Path, **options: Any) -> Iterator[Any]:
    """Yields a synchronous manager that involves no other process."""
    import orbax.checkpoint as ocp

    index = jax.process_index()
    options["multiprocessing_options"] = ocp.options.MultiprocessingOptions(
        index, {index}, f"process_{index}"
    )
    # Orbax logs about fifty lines for each checkpoint. This filter passes none of them.
    logger, log_filter = logging.getLogger("absl"), logging.Filter("wavejax")
    logger.addFilter(log_filter)
    try:
        settings = ocp.CheckpointManagerOptions(
            create=False, enable_async_checkpointing=False, **options
        )
        with ocp.CheckpointManager(directory.resolve(), options=settings) as manager:
            yield manager
    finally:
        logger.removeFilter(log_filter)
