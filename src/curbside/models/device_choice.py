"""The one place where a `--device` value becomes the device that is used. Without a GPU, it doesn't import torch.

A chosen device is a name: `cpu`, one of torch's GPUs such as `cuda:0` or `mps:0`, `torch-cpu`, or `cluster:NAME`. On
`cpu`, ONNX graphs run in OpenVINO. On the others they run in torch, so `torch-cpu` takes a GPU's code through the CPU.
"""

import logging
import os
import platform
import re
import sys
import threading
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from curbside.errors import DeviceError, SettingsError
from curbside.formatting import abbreviate_list, pluralise
from curbside.parallel import cluster_address, world_size

CPU, TORCH_CPU, CLUSTER_PREFIX = "cpu", "torch-cpu", "cluster:"

_CHOICE_LOCK = threading.Lock()


def choose_device(name: str) -> str:
    """Return the device of this machine that a `--device` value stands for, having checked it if it is new.

    `auto` is the first GPU, or the CPU if there is none or it fails its check. Any other name raises in those cases.
    """
    with _CHOICE_LOCK:
        # Under `torchrun`, each process on a machine takes the GPU of its local rank.
        return _choose_and_check(name, int(os.environ.get("LOCAL_RANK", 0)))


def choose_inference_device(name: str) -> str:
    """Return the device for networks that run over many photos: a cluster's if there is one, or else this machine's."""
    if name.startswith(CLUSTER_PREFIX):
        return name
    if name == CPU or not (address := cluster_address()):
        return choose_device(name)
    from curbside.models.cluster_runner import choose_cluster_device

    return choose_cluster_device(address, name)


def find_gpus() -> list[str]:
    """Return the names of the GPUs that torch can use."""
    if not _may_have_gpu():
        return []
    import torch

    accelerator = torch.accelerator.current_accelerator(check_available=True)
    return [f"{accelerator.type}:{index}" for index in range(torch.accelerator.device_count())] if accelerator else []


def find_device(name: str, rank: int = 0) -> str:
    """Return the device that a `--device` value names, without checking that it works. Raise if there is none."""
    if name == CPU or (name == TORCH_CPU and installed_version("torch")):
        return name
    gpus = find_gpus()
    kind = gpus[0].partition(":")[0] if gpus else None
    if name == "auto" and not gpus:
        return CPU
    if name != "auto" and not (kind and re.fullmatch(rf"{kind}(:\d+)?", name)):
        if not re.fullmatch(r"(cuda|mps|xpu)(:\d+)?", name):
            raise SettingsError(f"--device {name} isn't the name of a device. Use auto, cpu, cuda, cuda:NUMBER or mps.")
        found = f"only {abbreviate_list(gpus)}" if gpus else "no GPU"
        raise SettingsError(f"--device {name} isn't available: this machine has {found} that torch can use.")
    device = name if ":" in name else f"{kind}:{rank}"
    if device not in gpus:
        raise SettingsError(f"There is no device {device}: this machine has {pluralise(len(gpus), 'GPU')}.")
    return device


def installed_version(package: str) -> str | None:
    """Return a package's version without importing it, or None if it isn't installed."""
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def has_gpu_driver() -> bool:
    """Return whether the machine has the driver of a GPU that some build of torch computes on."""
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    return any(map(os.path.exists, driver_files()))


def driver_files() -> list[Path]:
    """Return the files that the drivers of NVIDIA's and AMD's GPUs would have on this operating system."""
    if sys.platform == "win32":
        system = Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "System32")
        return [system / "nvcuda.dll", *system.glob("amdhip64*.dll")]
    return [Path("/dev/nvidiactl"), Path("/dev/kfd"), Path("/usr/lib/wsl/lib/libcuda.so.1")]


def _may_have_gpu() -> bool:
    """Rule out a GPU without importing torch, which takes three seconds."""
    build = installed_version("torch")
    if build is None or build.endswith("+cpu"):
        return False
    # Intel's GPUs, and AMD's under WSL, have no file of their own. Whoever installed torch's build for them has one.
    return has_gpu_driver() or "xpu" in build or "rocm" in build


@cache
def _choose_and_check(name: str, rank: int) -> str:
    if (device := find_device(name, rank)) == CPU:
        return CPU
    from curbside.models.device_check import require_working

    try:
        require_working(device)
    except DeviceError as error:
        # Under `torchrun`, a process that fell back to the CPU by itself would never meet the others.
        if name != "auto" or world_size() > 1:
            raise DeviceError(f"{error} Add --device cpu, or see `curbside doctor`.") from error
        logging.getLogger("curbside").warning(f"{error} The CPU is used instead. See `curbside doctor`.")
        return CPU
    return device
