"""Switches the process to SCHED_BATCH during an overload, so that arriving requests do not preempt every run.

By default Linux gives the core to a thread as soon as it wakes. Each request is then rejected separately, with CPU
caches that the run has just evicted, at several times the cost of rejecting many in a row.
"""

import ctypes
import os
import platform
import struct
import sys
from collections.abc import Iterable
from typing import NamedTuple

import psutil

# Overload failures between two updates, which are a quarter of a second apart.
_OVERLOAD_FAILURE_COUNT, _SEVERE_OVERLOAD_FAILURE_COUNT = 8, 400
_LONG_SLICE_SECONDS = 0.012  # Linux before 6.12 ignores the slice
# Python has no wrapper for this system call, and glibc has one only from 2.41.
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}.get(platform.machine()) if sys.platform == "linux" else None
SCHED_OTHER, SCHED_BATCH = 0, 3


class ThreadPolicy(NamedTuple):
    policy: int = SCHED_OTHER
    slice_seconds: float = 0.0  # 0 is the kernel's default


def choose_thread_policy(failure_count: int, run_seconds: Iterable[float]) -> ThreadPolicy:
    """`run_seconds` are those of the models in use. With long slices, a short run would spend its time waiting."""
    if failure_count >= _OVERLOAD_FAILURE_COUNT and min(run_seconds, default=0) > _LONG_SLICE_SECONDS:
        return ThreadPolicy(SCHED_BATCH, _LONG_SLICE_SECONDS)
    return ThreadPolicy(SCHED_BATCH) if failure_count >= _SEVERE_OVERLOAD_FAILURE_COUNT else ThreadPolicy()


class ThreadPolicySwitcher:
    """Under SCHED_BATCH a thread that wakes waits for the current slice to end. Without overload that adds latency."""

    def __init__(self) -> None:
        self._total_failure_count, self._policy = 0, ThreadPolicy()
        self._is_enabled = _SCHED_SETATTR and os.sched_getscheduler(0) == SCHED_OTHER  # keep an operator's policy

    def update_policy(self, total_failure_count: int, run_seconds: Iterable[float]) -> None:
        policy = choose_thread_policy(total_failure_count - self._total_failure_count, run_seconds)
        self._total_failure_count = total_failure_count
        if self._is_enabled and policy != self._policy:
            self._policy = policy
            _apply_to_all_threads(policy)


def _apply_to_all_threads(policy: ThreadPolicy) -> None:
    """New threads inherit it. If the system call is denied, as in some sandboxes, only the gain is lost."""
    sched_attr = struct.pack("IIQiIQQQ", 48, policy.policy, 0, os.nice(0), 0, int(policy.slice_seconds * 1e9), 0, 0)
    syscall = ctypes.CDLL(None).syscall
    for thread in psutil.Process().threads():
        syscall(_SCHED_SETATTR, thread.id, sched_attr, 0)
