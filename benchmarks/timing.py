"""Timing whole processes. Needs Linux or macOS."""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

PEERS = Path(__file__).parent / "peers"
CURBSIDE = Path(sys.executable).parent / "curbside"


@dataclass(frozen=True)
class Timed:
    seconds: float
    gigabytes: float
    output: str


def timed(*command, repeats=1):
    """The median time, and the peak memory of the largest process."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        times.append(time.perf_counter() - started)
        if status:
            sys.exit(f"{command} failed")
    return Timed(statistics.median(times), usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6), output)
