"""Orders the training examples, and delivers them to the devices."""

import collections
import math
import mmap
import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import struct
from jax import Array

from wavejax.tasks import TrainingData
from wavejax.training.devices import Devices, get_memory_limit_bytes

_PREFETCH_COUNT = 4
_DEVICE_MEMORY_FRACTION = 1 / 8

# These bound a dispatch, and with it the time that an interruption waits.
_MAX_SCAN_STEPS = 256
_MAX_SCAN_PIXELS = 2**26

_resident_files: dict[object, Array] = {}
"""The device copies of the memory-mapped files that the latest run trained on."""


class Examples(NamedTuple):
    """The rows of `TrainingData` that one batch consists of."""

    pixels: Any
    targets: Any
    weights: Any


class Batch(NamedTuple):
    """One step's input. `control_request` is a checkpoint flag or a signal number."""

    indices: Any
    examples: Examples
    control_request: Any = None


class StepSequence(NamedTuple):
    """One scan's input: a row of example indices for each step, padded past `step_count`."""

    indices: Any
    step_count: Any
    control_request: Any = None


@struct.dataclass
class ResidentExamples:
    """All examples in device memory. Rows are flat, since a TPU pads the last two axes."""

    flat_arrays: Examples
    row_shapes: tuple[tuple[int, ...], ...] = struct.field(pytree_node=False)

    def gather(self, indices: Array) -> Examples:
        """Returns the rows at `indices`."""
        return Examples._make(
            None if array is None else array[indices].reshape(len(indices), *shape)
            for array, shape in zip(self.flat_arrays, self.row_shapes, strict=True)
        )


def get_device_cache_limit_bytes() -> float:
    """Returns how many bytes of examples an accelerator may hold. For a CPU that is 0."""
    return _DEVICE_MEMORY_FRACTION * (get_memory_limit_bytes() or 0)


def get_steps_per_epoch(example_count: int, batch_size: int) -> int:
    """Returns the number of whole batches in the training split, and at least 1."""
    return max(1, example_count // batch_size)


class InputPipeline:
    """Keeps examples that fit in device memory `resident`, and prefetches others in a thread."""

    def __init__(self, data: TrainingData, devices: Devices, seed: int, batch_size: int) -> None:
        self._arrays = Examples(data.images, data.targets, data.weights)
        self._indices, self._devices = data.indices.astype(np.int32), devices
        self._seed, self._batch_size = seed, batch_size
        fits = data.images.nbytes + data.targets.nbytes <= get_device_cache_limit_bytes()
        self.resident = _copy_to_devices(self._arrays, devices) if fits else None

    def iterate_inputs(self, start: int, stop: int) -> Iterator[tuple[Any, int]]:
        """Yields this process's input and the step count of each dispatch, up to step `stop`."""
        steps_per_epoch = get_steps_per_epoch(len(self._indices), self._batch_size)
        first_epoch, offset = divmod(start, steps_per_epoch)
        epochs = []
        for epoch in range(first_epoch, (stop - 1) // steps_per_epoch + 1):
            order = np.random.RandomState([self._seed, epoch]).permutation(self._indices)
            # This repeats a split that is smaller than one batch.
            epochs.append(np.resize(order, (steps_per_epoch, self._batch_size)))
        batches = np.concatenate(epochs)[offset : offset + stop - start]
        return self._iterate_sequences(batches) if self.resident else self._iterate_batches(batches)

    def _iterate_sequences(self, batches: np.ndarray) -> Iterator[tuple[StepSequence, int]]:
        pixel_count = self._batch_size * math.prod(self._arrays.pixels.shape[1:3])
        length = np.clip(_MAX_SCAN_PIXELS // pixel_count, 1, _MAX_SCAN_STEPS)
        for indices in np.split(batches, range(length, len(batches), length)):
            padded = np.pad(indices, ((0, length - len(indices)), (0, 0)))
            shards = self._devices.shard(padded.T).swapaxes(1, 2)
            yield StepSequence(shards, self._devices.broadcast(len(indices))), len(indices)

    def _iterate_batches(self, batches: np.ndarray) -> Iterator[tuple[Batch, int]]:
        def read_batch(indices: np.ndarray) -> tuple[Batch, int]:
            return Batch(indices, jax.tree.map(lambda array: array[indices], self._arrays)), 1

        pending: collections.deque[Future[tuple[Batch, int]]] = collections.deque()
        with ThreadPoolExecutor(1) as reader:
            for indices in batches:
                pending.append(reader.submit(read_batch, self._devices.shard(indices)))
                if len(pending) > _PREFETCH_COUNT:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)


def _copy_to_devices(arrays: Examples, devices: Devices) -> ResidentExamples:
    """Reuses the previous run's copy of each memory-mapped file, and frees its other copies."""
    keys = [_identify_file(array, devices) for array in arrays]
    for key in _resident_files.keys() - keys:
        del _resident_files[key]

    def copy_array(array: Any, key: object) -> Array | None:
        if array is None or key in _resident_files:
            return _resident_files.get(key)
        count = array.shape[0]
        rows = array if isinstance(array, np.ndarray) else array[np.arange(count)]
        copy: Any = devices.replicate(np.asarray(rows).reshape(count, -1))
        return _resident_files.setdefault(key, copy) if key else copy

    row_shapes = tuple(() if array is None else array.shape[1:] for array in arrays)
    return ResidentExamples(Examples._make(map(copy_array, arrays, keys, strict=True)), row_shapes)


def _identify_file(array: Any, devices: Devices) -> object:
    """Returns a cache key for a read-only memory map, and `None` for a view or any other array."""
    if not (isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap)):
        return None
    if array.flags.writeable or not os.path.exists(str(array.filename)):
        return None
    modified_time = os.stat(str(array.filename)).st_mtime_ns
    return array.filename, modified_time, array.offset, array.shape, array.dtype, devices
