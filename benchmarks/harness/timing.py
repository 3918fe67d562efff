"""Measure run time and peak memory. The memory figures need Linux."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

type Clock = Callable[[], float]

# The child reports its own peak, because the figure from `wait4` includes the parent's memory.
_COMMAND_SCRIPT = """
import atexit, shutil, trapfold.cli
atexit.register(shutil.copyfile, "/proc/self/status", "status")
trapfold.cli.main()
"""


class CommandUsage(NamedTuple):
    seconds: float
    peak_gigabytes: float


def time_call[T](function: Callable[[], T], clock: Clock = time.perf_counter) -> tuple[T, float]:
    """Return the result of `function` and its duration in seconds."""
    start = clock()
    return function(), clock() - start


def measure_median_times(
    *functions: Callable[[], object], repeat_count: int, clock: Clock = time.perf_counter
) -> list[float]:
    """Return the median seconds of each function, interleaving the calls after one warm-up."""
    durations = [[time_call(f, clock)[1] for f in functions] for _ in range(repeat_count + 1)]
    return [median(column) for column in zip(*durations[1:], strict=True)]


def measure_command(arguments: Sequence[str], directory: Path) -> CommandUsage:
    """Run `trapfold` with `arguments` in a new process whose working directory is `directory`."""
    command = [sys.executable, "-c", _COMMAND_SCRIPT, *arguments]
    _, seconds = time_call(
        lambda: subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
    )
    peak_kibibytes = int((directory / "status").read_text().split("VmHWM:")[1].split()[0])
    return CommandUsage(seconds, peak_kibibytes * 1024 / 1e9)
