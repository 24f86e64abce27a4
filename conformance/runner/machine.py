"""What this machine has room for."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

DISK_FOR_A_LARGE_CASE = 5 << 30
# Enough for its files too, since the temporary directory may be in memory.
MEMORY_FOR_A_LARGE_CASE = 6 << 30
MEMORY_FOR_A_JOB = 512 << 20
CGROUPS = Path("/sys/fs/cgroup")


def numbers_in(*paths: Path) -> list[int]:
    """None where a file is absent, or says that there is no limit."""
    with suppress(OSError, ValueError):
        numbers = [int(word) for path in paths for word in path.read_text().split()]
        return numbers if min(numbers) > 0 else []
    return []


def cgroups() -> Iterator[Path]:
    """This process's control group, and those above it. A container's limits are there."""
    yield CGROUPS
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            own = Path(line.removeprefix("0::/"))
            yield from (CGROUPS / group for group in [own, *own.parents] if line.startswith("0::/"))


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [numbers_in(group / "cpu.max") for group in cgroups()]
    quotas.append(numbers_in(CGROUPS / "cpu/cpu.cfs_quota_us", CGROUPS / "cpu/cpu.cfs_period_us"))
    return min([cores, *(-(-quota // period) for quota, period in filter(None, quotas))])


def free_memory() -> int:
    # Where the system does not say what is free, other programs are taken to have half.
    free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    with suppress(OSError, IndexError):
        free = int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) << 10
    files = [*(group / "memory.max" for group in cgroups()), CGROUPS / "memory/memory.limit_in_bytes"]
    return min([free, *(limit for file in files for limit in numbers_in(file))])


def default_jobs() -> int:
    """One more than the cores, since a job also waits for the disk."""
    return max(1, min(usable_cores() + 1, free_memory() // MEMORY_FOR_A_JOB))


def large_cases_at_once(jobs: int) -> int:
    """0 if the disk has no room for one."""
    by_memory = (free_memory() - jobs * MEMORY_FOR_A_JOB) // MEMORY_FOR_A_LARGE_CASE
    return min(shutil.disk_usage(tempfile.gettempdir()).free // DISK_FOR_A_LARGE_CASE, max(1, by_memory))
