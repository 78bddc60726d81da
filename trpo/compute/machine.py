"""What this process may really use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")
OWN_GROUPS = Path("/proc/self/cgroup")
_runs_side_by_side = 1


def _limits(*names: str) -> Iterator[list[float]]:
    """The numbers in the named files, for this process's control group and those above it."""
    folders = {CGROUP}
    with suppress(OSError):
        for line in OWN_GROUPS.read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            folders |= {CGROUP / folder for folder in (group, *group.parents)}
    for folder in folders:
        # A missing file, "max" and -1 all mean no limit.
        with suppress(OSError, ValueError):
            words = [word for name in names for word in (folder / name).read_text().split()]
            if float(words[0]) > 0:
                yield [float(word) for word in words]


def usable_cores() -> int:
    """Cores within the affinity mask and the container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [*_limits("cpu.max"), *_limits("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")]
    allowed = min([cores or 1, *(quota / period for quota, period in quotas)])
    return max(1, math.floor(allowed / _runs_side_by_side))


def share_cores(runs: int) -> None:
    """This process is one of `runs`, and is to take only its share of the cores."""
    global _runs_side_by_side
    _runs_side_by_side = runs


def usable_memory() -> int:
    """Bytes of memory within the container's limit."""
    limits = [*_limits("memory.max"), *_limits("memory/memory.limit_in_bytes")]
    return int(min([psutil.virtual_memory().total, *(limit for (limit,) in limits)]))
