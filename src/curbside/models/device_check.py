"""Runs each kind of network on a device against known answers, and remembers the devices that passed.

`scripts/write_known_answers.py` writes the small networks in `known_answers/`, and their outputs in ONNX Runtime.
"""

import os
import platform
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from curbside.errors import DeviceError
from curbside.formatting import first_line
from curbside.models.device_choice import CPU, driver_files, installed_version
from curbside.models.runtime import Network, relative_error, sample_frames
from curbside.models.triage_classes import INPUT_SIDE, NETWORK_FILE
from curbside.parallel import map_in_threads
from curbside.storage import cache_key

KNOWN_ANSWERS = Path(__file__).with_name("known_answers") / "answers.safetensors"
# The file and the input side of each kind of network.
NETWORKS = {
    "triage": (NETWORK_FILE, INPUT_SIDE),
    "small CNN": (KNOWN_ANSWERS.with_name("cnn.onnx"), 48),
    "int8 transformer": (KNOWN_ANSWERS.with_name("int8-transformer.onnx"), 32),
    "traced transformer": (KNOWN_ANSWERS.with_name("traced-transformer.onnx"), 32),
}
NUM_FRAMES = 4
# Rounding to bfloat16 or int8 moves the outputs by up to 0.03, and the answer for another frame is at least 0.28 away.
# It moves gradients by 0.09, because it turns some ReLUs on or off.
_MAX_ERROR, _MAX_TRAINING_ERROR = 0.1, 0.3


@dataclass(frozen=True)
class Check:
    """The outcome of running one kind of network on one device."""

    network: str
    problem: str | None  # It is None if the answers were right.
    error: float | None = None  # The size of the difference from the known answer, relative to that answer.
    photos_per_second: float | None = None


def check_device(device: str, seconds_each: float = 0) -> list[Check]:
    """Run every kind of network on a device, and time each one that passes for `seconds_each`."""
    loaders = {name: partial(_load_network, name, device) for name in NETWORKS}
    if installed_version("torch"):
        loaders["training"] = partial(_load_training_step, device)
    checks = [_check(name, load, seconds_each) for name, load in loaders.items()]
    if device != CPU:
        _remember(device, has_passed=not any(check.problem for check in checks))
    return checks


def require_working(device: str) -> None:
    """Raise `DeviceError` unless the device passes its check, now or earlier with this driver and these libraries."""
    with suppress(Exception):  # A device that can't even be described fails the check below, which says why.
        if _record_file(device).exists():
            return
    for check in check_device(device):
        if check.problem:
            raise DeviceError(f"{device} failed its check ({check.network}: {check.problem}).")


# A loaded check has its error, and a function that does some more of the same work and returns the number of photos.
_Loaded = tuple[float, Callable[[], int]]


def _check(name: str, load: Callable[[], _Loaded], seconds: float) -> Check:
    try:
        error, work = load()
        if not error <= (_MAX_TRAINING_ERROR if name == "training" else _MAX_ERROR):  # The error may be NaN.
            return Check(name, f"wrong answers, off by {error:.0%}", error)
        started, photos = time.perf_counter(), 0
        while time.perf_counter() - started < seconds:
            photos += work()
    except Exception as failure:  # Drivers and kernels fail with errors of many types.
        return Check(name, first_line(failure))
    return Check(name, None, error, photos / (time.perf_counter() - started) if photos else None)


def _load_network(name: str, device: str) -> _Loaded:
    file, side = NETWORKS[name]
    frames = sample_frames(side, NUM_FRAMES)
    if device == CPU:
        run, shards = Network(file, name, side, batch=1).run, [frames] * 16
    else:
        from curbside.models.torch_runner import TorchRunner

        runner = TorchRunner(file, side, device)
        run, shards = runner.run, [np.resize(frames, (runner.batch_size, side, side, 3))]
    error = relative_error(run(frames), load_file(KNOWN_ANSWERS)[name])
    return error, lambda: sum(map(len, map_in_threads(run, shards)))


def _load_training_step(device: str) -> _Loaded:
    """Compare a step's outputs and gradients on the device, in training's precision, with the CPU's in float32."""
    import torch

    from curbside.images.preprocess import PreprocessedNetwork, Preprocessor
    from curbside.models.architectures import NetworkConfig, build_network
    from curbside.models.device import autocast, fastest_precision, seeded, torch_device

    # The calling program may have turned gradients off, and leaving inference mode turns them on.
    with seeded(0, torch.device("cpu")), torch.inference_mode(False):
        network = build_network("compact", NetworkConfig(8, 32, 16, 1, 0)).train()
        torch.nn.init.normal_(list(network.parameters())[-2], std=0.05)
        frames = torch.from_numpy(sample_frames(48, 32))

    @torch.inference_mode(False)
    def step(on: torch.device, precision: torch.dtype) -> np.ndarray:
        module = PreprocessedNetwork(network.to(on), Preprocessor(32, foveated=True).to(on), 48)
        with autocast(on, precision):
            loss = module(frames.to(on)).float().square().mean()
        gradients = torch.autograd.grad(loss, list(network.parameters()))
        return torch.cat([gradient.flatten() for gradient in gradients]).cpu().numpy()

    expected, target = step(torch.device("cpu"), torch.float32), torch_device(device)
    step_on_device = partial(step, target, fastest_precision(target))

    def work() -> int:
        step_on_device()
        return len(frames)

    return relative_error(step_on_device(), expected), work


def _remember(device: str, has_passed: bool) -> None:
    with suppress(Exception):  # Without a record, as with a read-only home folder, the next process checks again.
        file = _record_file(device)
        if has_passed:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
        else:
            file.unlink(missing_ok=True)


def _record_file(device: str) -> Path:
    """Return the file in the user's cache that exists if the device has passed with today's software."""
    from curbside.models.device import describe_device, torch_device

    # Linux gives a module's version in a file. Other drivers change with their library, or with the operating system.
    modules = [Path("/sys/module", name, "version") for name in ("nvidia", "amdgpu")]
    drivers = [file.read_text() for file in modules if file.exists()]
    drivers += [str(file.stat().st_mtime_ns) for file in driver_files() if file.is_file()]
    libraries = [installed_version(package) for package in ("curbside", "torch", "onnx", "numpy")]
    hardware = device, describe_device(torch_device(device)), platform.node()
    key = cache_key(hardware, platform.platform(), drivers, libraries, KNOWN_ANSWERS.read_bytes())
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "curbside", "checked-devices", key)
