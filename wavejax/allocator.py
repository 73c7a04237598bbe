"""Control of glibc's allocator, from which XLA takes its buffers on a CPU."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.


def keep_freed_memory() -> None:
    """Stops glibc from returning buffers to the kernel, which costs up to a third of a step."""
    if platform.libc_ver()[0] == "glibc":
        for setting, value in ((_MMAP_MAX, 0), (_TRIM_THRESHOLD, 2**31 - 1), (_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(setting, value)


def release_freed_memory() -> None:
    """Returns the memory that is free now, so that the gaps between live buffers do not grow."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
