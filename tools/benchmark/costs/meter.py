"""The CPU time, peak memory and written bytes of a program or a call."""

import ctypes
import gc
import re
import resource
import subprocess
from pathlib import Path

from .job import Work


def _own(file: str, name: str) -> int:
    return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self", file).read_text())[0])


def _cpu_seconds(whose: int) -> float:
    usage = resource.getrusage(whose)
    return usage.ru_utime + usage.ru_stime


def meter(work: Work) -> dict[str, float]:
    """For a call, the memory is what it adds to the process. Written bytes include standard output."""
    gc.collect()
    # Memory that the allocator has kept would hide what the call takes.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    whose = resource.RUSAGE_SELF if callable(work) else resource.RUSAGE_CHILDREN
    resident, written, cpu = _own("status", "VmRSS"), _own("io", "wchar"), _cpu_seconds(whose)
    if callable(work):
        work()
    else:
        # A child's own peak would count the memory of this process, from before its exec.
        subprocess.run(["time", "--format=%M", "--output=peak", *work], check=True)
    cpu, written = _cpu_seconds(whose) - cpu, _own("io", "wchar") - written
    peak = max(0, _own("status", "VmHWM") - resident) if callable(work) else int(Path("peak").read_text())
    return {"cpu": round(cpu, 4), "memory": 1024 * peak, "written": written}
