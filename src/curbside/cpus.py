"""Counts the CPUs that this process may use, which in a container can be far fewer than the machine has."""

import math
import os
import sys
from functools import cache
from pathlib import Path

# torch and the BLAS libraries read the first, and the tokenizers the last.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "POLARS_MAX_THREADS", "ORT_INTRA_OP_NUM_THREADS", "RAYON_NUM_THREADS")


def usable_cpus() -> int:
    """Return how many CPUs this process may use, given its affinity mask and any control group's quota."""
    return min(_visible_cpus(), cpu_quota() or sys.maxsize)


def limit_thread_pools() -> None:
    """Keep the libraries' thread pools within a CPU quota. A variable that the user has set is left alone.

    The libraries start a thread for each CPU that they can see. Under a quota those threads use up the allowance early
    in each period, and the kernel then pauses the whole process.
    """
    if (threads := usable_cpus()) == _visible_cpus():
        return
    if "OMP_NUM_THREADS" not in os.environ:
        _limit_loaded_libraries(threads)
    for variable in _THREAD_VARIABLES:
        os.environ.setdefault(variable, str(threads))


@cache
def cpu_quota(root: Path = Path("/")) -> int | None:
    """Return the tightest quota on this process's control groups and their ancestors, in whole CPUs, or None.

    The quota is rounded up. `root` is the folder under which `proc` and `sys` are mounted.
    """
    quotas = []
    for line in _read_or_empty(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # Version 2 of control groups names no controllers.
            mount, files = root / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A container may have only its own group mounted, at the top, while the path is still the host's.
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            match [word for name in files for word in _read_or_empty(mount / folder / name).split()]:
                case [quota, period] if quota.isdigit():  # "max" and -1 mean that there is no quota.
                    quotas.append(math.ceil(int(quota) / int(period)))
    return min(quotas, default=None)


def _limit_loaded_libraries(threads: int) -> None:
    """Limit libraries that were imported before Curbside, as in a notebook, and have read their variables already."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(min(threads, torch.get_num_threads()))
    if "numpy" in sys.modules:
        from threadpoolctl import ThreadpoolController

        for library in ThreadpoolController().lib_controllers:
            library.set_num_threads(min(threads, library.num_threads or threads))


def _visible_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _read_or_empty(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8", errors="surrogateescape")
    except OSError:
        return ""
