"""Where torch computes, and in which precision."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from curbside.errors import SettingsError
from curbside.formatting import pluralise


def choose_device(name: str) -> torch.device:
    found = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        name = found.type if found else "cpu"
    if name != "cpu" and (found is None or not re.fullmatch(rf"{found.type}(:\d+)?", name)):
        raise SettingsError(f"--device {name} isn't available. Use auto, cpu{f' or {found.type}' if found else ''}.")
    # Under `torchrun`, each process on a machine takes the GPU of its local rank.
    device = torch.device(name, int(os.environ.get("LOCAL_RANK", 0))) if name == "cuda" else torch.device(name)
    if (device.index or 0) >= (available := torch.accelerator.device_count()) and device.type != "cpu":
        raise SettingsError(f"There is no device {device}: this machine has {pluralise(available, 'GPU')}.")
    return device


def fastest_precision(device: torch.device) -> torch.dtype:
    """bfloat16 is two to three times faster where the hardware has it, and far slower where it is emulated."""
    if device.type == "cpu":
        native = torch.cpu._is_avx512_bf16_supported()
    else:
        native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float32


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Repeatable randomness and kernels inside, and the caller's own generators untouched afterwards."""
    others = [] if device.type == "cpu" else list(range(torch.accelerator.device_count()))
    with (
        torch.random.fork_rng(others, device_type=device.type if others else "cuda"),
        torch.backends.cudnn.flags(enabled=True, deterministic=True),
    ):
        (torch.manual_seed if others else torch.default_generator.manual_seed)(seed)
        yield
