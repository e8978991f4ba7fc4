"""The number of CPUs that this process may use, and their instruction sets."""

import functools
import math
import os
from pathlib import Path

from oarlock.system.cgroups import read_cpu_quota, read_kernel_file


@functools.cache
def get_cpu_budget() -> int:
    """How many threads can run at once. The engines would size their pools to the host, not the container."""
    allowed_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.floor(min(allowed_count, read_cpu_quota())))


def has_vnni() -> bool:
    """Without VNNI or AMX, oneDNN adds pairs of 8-bit products in 16 bits, where they can saturate."""
    return not _read_cpu_flags().isdisjoint({"avx512_vnni", "avx_vnni", "amx_int8"})


def has_bfloat16() -> bool:
    """Without these instructions, oneDNN emulates bfloat16 slowly or not at all."""
    return not _read_cpu_flags().isdisjoint({"avx512_bf16", "amx_bf16"})


@functools.cache
def _read_cpu_flags() -> frozenset[str]:
    return frozenset(read_kernel_file(Path("/proc/cpuinfo")).split())
