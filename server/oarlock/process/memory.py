"""Keeps the resident memory of a serving process level."""

import ctypes
import os
import platform
from typing import NamedTuple

import psutil

from oarlock.engines import release_activations, trim_memory
from oarlock.serving.settings import MIB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MAX_GROWTH_BYTES = 192 * MIB
_TRIM_INTERVAL_SECONDS = 30.0


def tune_allocator() -> None:
    """Have glibc reuse the buffers of large messages, which it would otherwise map and fault in for each request.

    With one arena, hundreds of request threads cannot each hold freed buffers of their own.
    """
    # This process-wide cache takes 70 MB when shapes vary, and saves no time behind each variant's own cache.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "0")
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * MIB)  # glibc's maximum
        mallopt(_M_TRIM_THRESHOLD, 256 * MIB)  # MemoryTrimmer acts well before this
        mallopt(_M_ARENA_MAX, 1)


class MemorySample(NamedTuple):
    taken_at: float
    resident_bytes: int
    run_size_change_count: int


def should_trim(after_last_trim: MemorySample, current: MemorySample) -> bool:
    """Growth counts only while requests vary in size. Requests of one size would need the same memory again."""
    has_varied = current.run_size_change_count > after_last_trim.run_size_change_count
    has_grown = current.resident_bytes > after_last_trim.resident_bytes + _MAX_GROWTH_BYTES
    return (has_varied and has_grown) or current.taken_at > after_last_trim.taken_at + _TRIM_INTERVAL_SECONDS


class MemoryTrimmer:
    """Returns freed memory to the system, but seldom enough that steady traffic keeps reusing its pages."""

    def __init__(self, now: float) -> None:
        self._process = psutil.Process()
        self._after_last_trim = self._take_sample(0, now)

    def trim_if_needed(self, run_size_change_count: int, now: float) -> None:
        if should_trim(self._after_last_trim, self._take_sample(run_size_change_count, now)):
            release_activations()
            trim_memory()
            self._after_last_trim = self._take_sample(run_size_change_count, now)

    def _take_sample(self, run_size_change_count: int, now: float) -> MemorySample:
        return MemorySample(now, self._process.memory_info().rss, run_size_change_count)
