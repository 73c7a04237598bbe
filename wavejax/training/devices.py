"""Joins a cluster, shards a global batch over its devices, and keeps its processes in step."""

import contextlib
import dataclasses
import hashlib
import ipaddress
import logging
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from wavejax.errors import InputError, TrainingError

log = logging.getLogger(__name__)

AXIS = "devices"

_SHARED_DIRECTORY_TIMEOUT_SECONDS = 10  # A network file system may be slow to show a new file.


@dataclasses.dataclass(frozen=True)
class Devices:
    """The first `per_process` devices of every process."""

    per_process: int

    @classmethod
    def for_batch(cls, batch_size: int) -> Devices:
        """Returns the largest set of devices whose count divides `batch_size`."""
        local_size, remainder = divmod(batch_size, jax.process_count())
        if remainder:
            raise InputError(
                f"train.batch_size={batch_size} does not divide among "
                f"{jax.process_count()} processes."
            )
        available = jax.local_device_count()
        used = max(count for count in range(1, available + 1) if local_size % count == 0)
        if used < available:
            log.warning(
                "A batch of %d divides among only %d of the %d devices", local_size, used, available
            )
        return cls(used)

    @property
    def count(self) -> int:
        """The number of devices in all processes."""
        return self.per_process * jax.process_count()

    def shard(self, batch: np.ndarray) -> np.ndarray:
        """Returns this process's part of a global batch, with a first axis for its devices."""
        shards = batch.reshape(jax.process_count(), self.per_process, -1, *batch.shape[1:])
        return shards[jax.process_index()]

    def broadcast(self, value: int) -> np.ndarray:
        """Returns a sharded argument that is the same on each local device."""
        return np.full(self.per_process, value, np.int32)

    def replicate[T](self, tree: T) -> T:
        """Copies arrays to each local device, so that `pmap` shares them without a transfer."""
        mesh = jax.sharding.Mesh(jax.local_devices()[: self.per_process], AXIS)
        return jax.device_put(tree, jax.NamedSharding(mesh, jax.P()))

    def pmap(
        self, function: Callable[..., Any], shared_count: int, **options: Any
    ) -> Callable[..., Any]:
        """Maps a function of `shared_count` shared arguments and a sharded one, to one result."""
        processes = range(jax.process_count())
        devices = [d for p in processes for d in jax.local_devices(p)[: self.per_process]]
        in_axes = (*[None] * shared_count, 0)
        return jax.pmap(function, AXIS, in_axes=in_axes, out_axes=None, devices=devices, **options)


def get_memory_limit_bytes() -> int | None:
    """Returns the memory of one accelerator, or `None` on a CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def join_cluster(
    coordinator: str | None = None, process_count: int | None = None, process_id: int | None = None
) -> None:
    """Connects to the other processes of a run. Without arguments, Slurm or MPI identifies them."""
    options: dict[str, Any] = {}
    if (coordinator, process_count, process_id) != (None, None, None):
        if coordinator is None or process_id not in range(process_count or 0):
            raise InputError(
                "Pass --coordinator, --processes N and --process-id (0 to N-1) together."
            )
        options["cluster_detection_method"] = "deactivate"
        options["coordinator_bind_address"] = _get_bind_address(coordinator)
    # That service would consume SIGTERM, also while no step is running that could act on it.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(coordinator, process_count, process_id, **options)
    except (ValueError, RuntimeError) as error:
        advice = "" if options else " Without cluster detection, pass --coordinator."
        raise InputError(f"Cannot join the cluster: {error}{advice}") from error


def _get_bind_address(coordinator: str) -> str:
    """Returns where process 0 listens: on a given IP address, and else on every interface.

    A machine's own name often resolves to 127.0.1.1 on it, which no other machine can reach.
    """
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal()):
        raise InputError(f"--coordinator must be HOST:PORT, got {coordinator!r}.")
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(host.strip("[]"))
        return coordinator
    return coordinator if host == "localhost" else f"[::]:{port}"


def is_writer() -> bool:
    """Returns whether this is the one process that writes the run directory."""
    return jax.process_index() == 0


@contextlib.contextmanager
def synchronize_failures() -> Iterator[None]:
    """Ends the block with a barrier, and raises in every process if one of them has failed."""
    has_failed = True
    try:
        yield
        has_failed = False
    finally:
        failed_indices = np.flatnonzero(all_gather_scalar(has_failed))
    if len(failed_indices):
        raise TrainingError(f"Process {failed_indices[0]} failed; see its log.")


def run_on_writer(action: Callable[[], object]) -> None:
    """Runs `action` in the writing process. The others wait for it, and raise if it fails."""
    with synchronize_failures():
        if is_writer():
            action()


def check_processes_agree(description: str) -> None:
    """Raises `InputError` unless `description` is the same in every process."""
    digest = int(hashlib.sha256(description.encode()).hexdigest()[:7], 16)
    if len(set(all_gather_scalar(digest).tolist())) > 1:
        raise InputError("The processes differ in their data, config or code. All must be equal.")


def check_shared_directory(directory: Path) -> None:
    """Raises `InputError` unless all processes see one `directory`, which need not exist yet."""
    if jax.process_count() == 1:
        return
    directory = directory.resolve()
    ancestor = next(path for path in (directory, *directory.parents) if path.is_dir())
    suffix = hashlib.sha256(bytes(directory.relative_to(ancestor))).hexdigest()[:8]
    probe = ancestor / f".wavejax-{all_gather_scalar(secrets.randbits(31))[0]}-{suffix}"
    try:
        run_on_writer(probe.touch)
        deadline = time.monotonic() + _SHARED_DIRECTORY_TIMEOUT_SECONDS
        while not probe.exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        missing_process_indices = np.flatnonzero(all_gather_scalar(not probe.exists()))
    finally:
        if is_writer():
            probe.unlink(missing_ok=True)
    if len(missing_process_indices):
        raise InputError(
            f"Process {missing_process_indices[0]} does not see the run directory of process 0. "
            "Pass all of them the same --workdir, on a shared file system."
        )


def all_gather_scalar(value: int) -> np.ndarray:
    """Returns the value of each process. Every process must call it."""
    if jax.process_count() == 1:
        return np.array([value])
    return np.ravel(multihost_utils.process_allgather(np.int32(value)))
