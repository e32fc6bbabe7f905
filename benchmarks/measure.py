"""Timing and memory, as every benchmark measures them."""

import ctypes
import json
import math
import platform
import re
import subprocess
import sys
import time
from pathlib import Path

_SETTLE = 0.02  # seconds


def best_times(calls, seconds=3.0, most=7):
    """Run the calls in turn, again and again, and return each one's best time and its last result.

    Taking turns spreads a noisy neighbour over them all. Each has at least two turns unless it is very slow.
    """
    times, results = {name: [] for name in calls}, {}
    for turn in range(most):
        for name, call in calls.items():
            if not turn or sum(times[name]) < (4 * seconds if turn == 1 else seconds):
                time.sleep(_SETTLE)  # the last library's idle threads spin for a while, on this one's cores
                end = time.perf_counter() + _SETTLE
                while (start := time.perf_counter()) < end:  # the first call after a pause is cold
                    results[name] = call()
                    times[name].append(time.perf_counter() - start)
    return {name: min(each) for name, each in times.items()}, results


def _status(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def added_memory(call):
    """Return the megabytes that `call` adds to this process at its peak, and its result. Linux only."""
    ctypes.CDLL(None).malloc_trim(0)  # or memory freed earlier would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")
    before = _status("VmRSS")
    result = call()
    return _status("VmHWM") - before, result


def in_new_process(script, *arguments, **options):
    """Run a script that prints JSON on its last line."""
    output = subprocess.run(
        [sys.executable, script, *map(str, arguments)], check=True, capture_output=True, **options
    )
    return json.loads(output.stdout.splitlines()[-1])


def geometric_mean(values):
    return math.exp(sum(map(math.log, values)) / len(values))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def hardware():
    cpus = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", cpus.read_text()) if cpus.exists() else None
    return name[1] if name else platform.processor()
