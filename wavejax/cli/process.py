"""Settings of the whole process. A command may change them; importing wavejax may not."""

import contextlib
import logging
from collections.abc import Iterator
from compression import zstd
from pathlib import Path

import jax
from tqdm.contrib.logging import logging_redirect_tqdm

from wavejax.allocator import keep_freed_memory
from wavejax.files import get_cache_directory

_MAX_CACHE_BYTES = 2**29


def prepare() -> None:
    """Sets up the allocator and the cache of compiled programs."""
    keep_freed_memory()
    if not jax.config.values["jax_compilation_cache_dir"]:
        enable_compile_cache(get_cache_directory() / "compiled")


def enable_compile_cache(directory: Path) -> None:
    """Makes JAX keep its compiled programs in `directory`."""
    _remove_truncated_entries(directory)
    jax.config.update("jax_compilation_cache_dir", str(directory))
    jax.config.update("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def _remove_truncated_entries(directory: Path) -> None:
    """Deletes the entries, written since the last call, that cannot be decompressed.

    JAX writes an entry in place and never replaces it, so one that a full disk or a kill has
    truncated would make every later run warn and compile again.
    """
    marker = directory / ".validated"
    with contextlib.suppress(OSError):  # The cache may be absent, read-only or in use.
        validation_time = marker.stat().st_mtime if marker.exists() else 0.0
        marker.touch()
        for entry in directory.glob("*-cache"):
            try:
                if entry.stat().st_mtime >= validation_time:
                    zstd.decompress(entry.read_bytes())
            except zstd.ZstdError, FileNotFoundError:
                entry.unlink(missing_ok=True)


@contextlib.contextmanager
def log_to_stderr() -> Iterator[None]:
    """Prints wavejax's log above any progress bar, which leaves standard output to the results."""
    logger, handler = logging.getLogger("wavejax"), logging.StreamHandler()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with logging_redirect_tqdm([logger]):
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
