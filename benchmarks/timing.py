"""Clocks for functions and for commands."""

import os
import shutil
import statistics
import subprocess
import sys
import time

GPU_SEG = [sys.executable, "-m", "gpu_seg"]
_WAIT = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss)
sys.exit(status > 0)
"""


def time_call(job):
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def time_in_turns(*jobs, rounds=7):
    """The median time of each job. They take turns, after one round that warms them up."""
    times = [[time_call(job) for job in jobs] for _ in range(rounds + 1)]
    return [statistics.median(each) for each in zip(*times[1:], strict=True)]


def time_command(*arguments):
    """Run a command. Returns its seconds and its peak memory in MiB.

    A child starts with its parent's peak, so a small process stands between.
    """
    started = time.perf_counter()
    line = [sys.executable, "-S", "-c", _WAIT, *map(os.fspath, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - started, int(done.stdout.split()[-1]) / 1024


def remove_directory(directory):
    shutil.rmtree(directory, ignore_errors=True)
    return directory
