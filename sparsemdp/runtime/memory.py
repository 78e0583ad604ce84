"""Available memory. A successful allocation does not prove availability, because systems overcommit."""

import math
import os
from pathlib import Path

from sparsemdp.runtime.cgroups import CGROUP_MEMBERSHIP_PATH, CGROUP_MOUNT_PATH, read_cgroup_limits, read_text_or_empty
from sparsemdp.runtime.tuning import get_tuning


def fits_in_memory(n_bytes: int) -> bool:
    return n_bytes <= get_tuning().max_unchecked_allocation_bytes or n_bytes <= get_available_bytes()


def get_available_bytes(
    meminfo_path: Path = Path("/proc/meminfo"),
    mount_path: Path = CGROUP_MOUNT_PATH,
    membership_path: Path = CGROUP_MEMBERSHIP_PATH,
) -> float:
    """Return the free and reclaimable bytes, capped by the cgroup limit, or infinity if unknown."""
    limits = read_cgroup_limits("memory", ["memory.max"], ["memory.limit_in_bytes"], mount_path, membership_path)
    return min([_read_system_available_bytes(meminfo_path), *(limit[0] for limit in limits)])


def _read_system_available_bytes(meminfo_path: Path) -> float:
    try:
        kilobytes = dict(line.split()[:2] for line in read_text_or_empty(meminfo_path).splitlines())
        return 1024 * (int(kilobytes["MemAvailable:"]) + int(kilobytes["SwapFree:"]))
    except KeyError:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
