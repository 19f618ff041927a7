"""The number of CPU cores available to this process."""

import math
import os
from pathlib import Path


def count_usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the core count, capped by the cgroup quota: a container sees all host cores."""
    return math.ceil(min(os.process_cpu_count() or 1, _read_cpu_quota(cgroup)))


def _read_cpu_quota(cgroup: Path) -> float:
    """Return the cgroup CPU quota in cores: CPU time per period divided by the period."""
    cgroup_v2_files, cgroup_v1_files = (
        ["cpu.max"],
        ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"],
    )
    for files in (cgroup_v2_files, cgroup_v1_files):
        try:
            text = " ".join((cgroup / file).read_text() for file in files)
            quota, period = map(int, text.split())
        except OSError, ValueError:  # version 2 writes "max" for no limit
            continue
        if quota > 0:  # version 1 writes -1
            return quota / period
    return math.inf
