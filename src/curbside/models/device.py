"""What torch needs to compute on a chosen device: its precision and memory, and repeatable random generators."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from curbside.models.device_choice import TORCH_CPU

_CPU_MEMORY = 2**30  # A CPU gains nothing from large batches, so it is taken to have only this much.
_AMD_WITHOUT_BFLOAT16 = ("gfx8", "gfx900", "gfx906", "gfx90c", "gfx10")  # These are Polaris, Vega, and RDNA 1 and 2.
# Only the CUDA, ROCm and Intel allocators raise `torch.OutOfMemoryError`. Apple's and the CPU's allocators, the CUDA
# and HIP runtimes, cuBLAS, cuDNN and MIOpen raise a `RuntimeError` whose message has one of these.
_OUT_OF_MEMORY_SIGNS = (
    "out of memory",
    "can't allocate memory",
    "not enough memory",
    "_ALLOC",
    "AllocFailed",
    "unable to find an engine",  # Torch says this when there was no room for the workspace of any of cuDNN's kernels.
)


def torch_device(device: str) -> torch.device:
    """Return torch's object for a device that `choose_device` gave."""
    return torch.device("cpu" if device == TORCH_CPU else device)


def describe_device(device: torch.device) -> str:
    """Return the name of the device's hardware."""
    if device.type in ("cpu", "mps"):
        return f"{platform.machine()} {'CPU' if device.type == 'cpu' else 'Apple GPU'}"
    return str(torch.get_device_module(device).get_device_name(device))


def device_memory(device: torch.device) -> int:
    """Return the bytes of memory that the device has for computing."""
    if device.type in ("cpu", "mps"):
        return _CPU_MEMORY if device.type == "cpu" else torch.mps.recommended_max_memory()
    return int(torch.get_device_module(device).get_device_properties(device).total_memory)


def is_out_of_memory(error: RuntimeError) -> bool:
    """Return whether an error from torch means that the device's memory is full."""
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in _OUT_OF_MEMORY_SIGNS)


def fastest_precision(device: torch.device) -> torch.dtype:
    """Return bfloat16 if the device supports it natively, and otherwise float32.

    Native bfloat16 is two to three times faster than float32, and emulated bfloat16 is far slower.
    """
    if device.type == "cpu":
        is_native = torch.cpu._is_avx512_bf16_supported()
    elif device.type == "cuda" and torch.version.hip:  # Torch says that every AMD GPU supports it.
        is_native = not torch.cuda.get_device_properties(device).gcnArchName.startswith(_AMD_WITHOUT_BFLOAT16)
    elif device.type == "cuda":
        with torch.cuda.device(device):  # Torch answers for the current GPU.
            is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = False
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
