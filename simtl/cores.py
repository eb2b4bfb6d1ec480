"""How many cores this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

GROUPS, OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    """The least of the affinity mask, SLURM's allocation and a container's quota."""
    linux = hasattr(os, "sched_getaffinity")
    limits = [len(os.sched_getaffinity(0)) if linux else os.cpu_count() or 1, *_quotas()]
    for variable in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):
        if os.getenv(variable, "").isdecimal():
            limits.append(int(os.environ[variable]))
    return max(1, min(limits))


def _quotas() -> Iterator[int]:
    """Of this process's control group and those above it, in cgroup v2 and v1."""
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        own = Path(group.lstrip("/"))
        for folder in (GROUPS / controllers / each for each in (own, *own.parents)):
            with suppress(OSError, ValueError):  # not mounted here, or "max"
                words = " ".join((folder / name).read_text() for name in names).split()
                quota, period = map(int, words)
                if quota > 0:
                    yield math.ceil(quota / period)
