"""The host memory that this process may use, and returning freed memory to the operating system."""

import ctypes
import functools
import os

import psutil

from oarlock.system.cgroups import read_memory_limit


def get_memory_limit() -> int:
    """The machine's memory or the cgroup's limit, whichever is less, in bytes."""
    return int(min(psutil.virtual_memory().total, read_memory_limit()))


def trim_heap() -> None:
    """Return freed heap pages to the operating system. glibc keeps them, and varied shapes fragment the heap."""
    if malloc_trim := getattr(_load_c_library(), "malloc_trim", None):
        malloc_trim(0)


@functools.cache
def _load_c_library() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if os.name == "posix" else None
