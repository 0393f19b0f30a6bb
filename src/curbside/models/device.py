"""Where torch computes, and in which precision."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from curbside.errors import SettingsError


def choose_device(name: str) -> torch.device:
    found = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        if found and found.type == "cuda":
            return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))  # as `torchrun` sets it
        return found or torch.device("cpu")
    if name != "cpu" and (found is None or name.partition(":")[0] != found.type):
        raise SettingsError(f"--device {name} isn't available. Use auto, cpu{f' or {found.type}' if found else ''}.")
    return torch.device(name)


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
