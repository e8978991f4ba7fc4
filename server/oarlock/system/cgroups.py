"""Reads this process's cgroup limits, under cgroup v1 or v2."""

import math
from collections.abc import Iterator
from pathlib import Path

_MOUNT, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def read_cpu_quota(mount: Path = _MOUNT, membership: Path = _MEMBERSHIP) -> float:
    """The smallest CPU quota, in cores, or infinity."""
    limits = _read_limits(mount, membership, "cpu", v2=["cpu.max"], v1=["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return min((quota / period for quota, period in limits), default=math.inf)


def read_memory_limit(mount: Path = _MOUNT, membership: Path = _MEMBERSHIP) -> float:
    """The smallest memory limit, in bytes, or infinity."""
    limits = _read_limits(mount, membership, "memory", v2=["memory.max"], v1=["memory.limit_in_bytes"])
    return min((limit for (limit,) in limits), default=math.inf)


def read_kernel_file(path: Path) -> str:
    """The text of a file under /proc or /sys, or "" on a system that lacks it."""
    return path.read_text() if path.is_file() else ""


def _read_limits(mount: Path, membership: Path, controller: str, v2: list[str], v1: list[str]) -> Iterator[list[int]]:
    """The numbers in the `v2` or `v1` files, for this process's cgroup and each ancestor that sets a limit."""
    for line in read_kernel_file(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        root, file_names = (mount / controller, v1) if controllers else (mount, v2)
        for level in (Path(group), *Path(group).parents):
            fields = " ".join(read_kernel_file(root / level.relative_to("/") / name) for name in file_names).split()
            if fields and all(field.isdecimal() for field in fields):
                yield [int(field) for field in fields]
