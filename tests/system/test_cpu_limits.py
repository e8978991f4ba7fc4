import math
import os
import subprocess
import sys

import pytest

from oarlock.system.cgroups import read_cpu_quota

CGROUP_V1_FILES = {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected_core_count"),
    [
        ("0::/\n", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/pod/container\n", {"pod/cpu.max": "100000 100000\n", "pod/container/cpu.max": "400000 100000\n"}, 1),
        ("4:memory:/a\n1:cpu,cpuacct:/\n", CGROUP_V1_FILES, math.inf),
        ("1:cpu,cpuacct:/docker/hidden\n", CGROUP_V1_FILES | {"cpu/cpu.cfs_quota_us": "200000\n"}, 2),
    ],
)
def test_smallest_cgroup_quota_applies(tmp_path, membership, files, expected_core_count):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert read_cpu_quota(tmp_path, tmp_path / "membership") == expected_core_count


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity masks")
def test_cpu_budget_follows_affinity_mask():
    source = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from oarlock.system.cpu import get_cpu_budget; print(get_cpu_budget())"
    )
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "1\n"
