"""Chooses the device and precision that torch computes in, and seeds its random generators."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from curbside.errors import SettingsError
from curbside.formatting import pluralise


def choose_device(name: str) -> torch.device:
    """Return the device for a `--device` value such as `auto`, `cpu` or `cuda:1`, or raise if there is none."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        name = accelerator.type if accelerator else "cpu"
    if name != "cpu" and (accelerator is None or not re.fullmatch(rf"{accelerator.type}(:\d+)?", name)):
        alternative = f" or {accelerator.type}" if accelerator else ""
        raise SettingsError(f"--device {name} isn't available. Use auto, cpu{alternative}.")
    # Under `torchrun`, each process on a machine takes the GPU of its local rank.
    device = torch.device(name, int(os.environ.get("LOCAL_RANK", 0))) if name == "cuda" else torch.device(name)
    num_gpus = torch.accelerator.device_count()
    if device.type != "cpu" and (device.index or 0) >= num_gpus:
        raise SettingsError(f"There is no device {device}: this machine has {pluralise(num_gpus, 'GPU')}.")
    return device


def fastest_precision(device: torch.device) -> torch.dtype:
    """Return bfloat16 if the device supports it natively, and otherwise float32.

    Native bfloat16 is two to three times faster than float32, and emulated bfloat16 is far slower.
    """
    if device.type == "cpu":
        is_native = torch.cpu._is_avx512_bf16_supported()
    else:
        is_native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if is_native else torch.float32


def autocast(device: torch.device, precision: torch.dtype) -> torch.autocast:
    """Return a context for mixed precision if `precision` is bfloat16, and otherwise one that turns it off."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == torch.bfloat16)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Make torch's randomness and cuDNN's kernels repeatable inside the block, then restore the caller's generators."""
    gpus = [] if device.type == "cpu" else list(range(torch.accelerator.device_count()))
    with (
        torch.random.fork_rng(gpus, device_type=device.type if gpus else "cuda"),
        torch.backends.cudnn.flags(enabled=True, deterministic=True),
    ):
        manual_seed = torch.manual_seed if gpus else torch.default_generator.manual_seed
        manual_seed(seed)
        yield
