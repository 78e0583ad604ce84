"""The thread count of a call."""

import math
import numbers
from pathlib import Path

from sparsemdp._kernels import OPENMP_PLACES, openmp
from sparsemdp._kernels.affinity import get_unbound_cpus
from sparsemdp.runtime.cgroups import CGROUP_MEMBERSHIP_PATH, CGROUP_MOUNT_PATH, read_cgroup_limits


def count_threads(requested_count: int | None = None) -> int:
    """Return `requested_count`, or the OpenMP default, capped by the CPU affinity and quota of this process."""
    if requested_count is None:
        requested_count = openmp.get_max_threads()  # Read at each call, so that threadpoolctl works.
    elif not isinstance(requested_count, (int, numbers.Integral)) or requested_count < 1:
        raise ValueError(f"threads must be a positive integer, got {requested_count!r}.")
    if requested_count == 1 or not openmp.is_enabled():
        return 1
    return int(min(requested_count, len(get_available_cpus()), CPU_QUOTA))


def count_threads_for_work(entry_count: int) -> int:
    """Return the default thread count, without its system call if `entry_count` is too small to share."""
    return 1 if entry_count < openmp.MIN_PARALLEL_WORK // 4 else count_threads()


def get_available_cpus() -> set[int]:
    """Return the ids of the CPUs on which the calling thread's parallel loops can run."""
    # The thread can be bound again after import: by its first parallel loop, or by another copy of the runtime.
    return get_unbound_cpus(OPENMP_PLACES)


def read_cpu_quota(mount_path: Path = CGROUP_MOUNT_PATH, membership_path: Path = CGROUP_MEMBERSHIP_PATH) -> float:
    """Return the minimum CPU quota, in cores, of this process's cgroup and its ancestors. OpenMP ignores it."""
    quotas = read_cgroup_limits(
        "cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"], mount_path, membership_path
    )
    return min((math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2), default=math.inf)


CPU_QUOTA = read_cpu_quota()
