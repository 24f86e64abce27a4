"""What pulsepack-sync itself costs for many servers. They are stand-ins on loopback, without weights.

PYTHONPATH=build/python:reference/python/tests build/venv/bin/python tools/benchmark/fleet_cost.py
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pulsepack
from fleet_support import StandIns, fetch, free_address

STEPS = 10
IDLE_SECONDS = 5


def cpu_seconds(process: int) -> float:
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(count: int, flags: list[str]) -> str:
    with tempfile.TemporaryDirectory() as store, pulsepack.Publisher(store) as publisher, StandIns() as fleet:
        command = [sys.executable, "-m", "pulsepack.engines", store, *(it.url for it in fleet.many(count))]
        address, costs, times = free_address(), [], []
        with subprocess.Popen([*command, "--listen", address, *flags], stdout=subprocess.PIPE) as driver:
            assert driver.stdout is not None
            try:
                for step in range(STEPS + 1):
                    before, start = cpu_seconds(driver.pid), time.perf_counter()
                    publisher.publish({"w": np.full(9, step, np.float32)})
                    for _ in range(count):
                        assert b"step" in driver.stdout.readline()
                    times.append(time.perf_counter() - start)
                    costs.append(cpu_seconds(driver.pid) - before)
                before = cpu_seconds(driver.pid)
                time.sleep(IDLE_SECONDS)
                idle, start = (cpu_seconds(driver.pid) - before) / IDLE_SECONDS, time.perf_counter()
                assert fetch(address, "/metrics")[0] == 200
                scrape = time.perf_counter() - start
            finally:
                driver.terminate()
    # The first step includes the start, and the test for load balancers.
    step_cost = f"{statistics.median(costs[1:]):.2f} s ({max(costs[1:]):.2f})"
    name = f"{count:,}" + (f", `{' '.join(flags)}`" if flags else "")
    return f"| {name} | {step_cost} | {statistics.median(times[1:]):.1f} s | {idle:.0%} | {scrape:.2f} s |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="*", default=[20, 200, 2000])
    counts = parser.parse_args().counts
    print("| Servers | CPU for a step: median (most) | Until all have it | Idle, of a core | A scrape |")
    print("|---|--:|--:|--:|--:|")
    for count in counts:
        print(measure(count, []), flush=True)
        if count == 200:
            print(measure(count, ["--max-paused", "1"]), flush=True)


if __name__ == "__main__":
    main()
