"""Timing whole processes. Needs Linux or macOS."""

import os
import statistics
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

PEERS = Path(__file__).parent / "peers"
CURBSIDE = Path(sys.executable).parent / "curbside"


@dataclass(frozen=True)
class Timed:
    seconds: float
    gigabytes: float
    output: str
    total_gigabytes: float  # This is the peak of the sum over the process and its children, sampled twice a second.


def timed(*command, repeats=1):
    """The median time, and the peak memory of the largest process."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
        totals, finished = [0], threading.Event()
        threading.Thread(target=_sample_memory, args=(process.pid, totals, finished), daemon=True).start()
        output = process.stdout.read()
        finished.set()
        _, status, usage = os.wait4(process.pid, 0)
        times.append(time.perf_counter() - started)
        if status:
            sys.exit(f"{command} failed")
    gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return Timed(statistics.median(times), gigabytes, output, max(gigabytes, max(totals) / 1e9))


def _sample_memory(pid, totals, finished):
    while not finished.wait(0.5):
        with suppress(psutil.Error):
            parent = psutil.Process(pid)
            totals.append(sum(process.memory_info().rss for process in [parent, *parent.children(recursive=True)]))
