"""Runs a network on a torch device, in batches that fit its memory."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from curbside.errors import DeviceError
from curbside.models.device import device_memory, fastest_precision, is_out_of_memory, torch_device
from curbside.models.torch_graph import TorchGraph

# A batch's values may take this share of the device's whole memory. That leaves room for the weights, the kernels' own
# buffers and other networks. Free memory isn't the measure, because the batch size would then change from run to run.
_MEMORY_SHARE = 1 / 32
# Larger batches would gain little on a GPU, and every decoding thread holds one in the computer's memory.
_MAX_BATCH_SIZE, _MAX_PIXELS_PER_BATCH = 1024, 2**24
# All inference goes through one thread. Apple's GPU has one command buffer, which threads must not use at once, and for
# each thread that uses a CUDA GPU, torch makes new library handles and chooses every convolution's kernel again.
_DEVICE_THREAD = ThreadPoolExecutor(1, thread_name_prefix="curbside-device")


class TorchRunner:
    """One network on one device. Threads may share it, so that some decode photos while the device works."""

    def __init__(self, file: Path, side: int, device: str, batch_limit: int | None = None) -> None:
        self._name, self._device = device, torch_device(device)
        precision = fastest_precision(self._device)
        self._graph = _DEVICE_THREAD.submit(TorchGraph, file, side, self._device, precision).result()
        self.arithmetic = f"torch-{self._device.type}-{str(precision).removeprefix('torch.')}"
        fitting = _MEMORY_SHARE * device_memory(self._device) / self._graph.bytes_per_frame
        largest = min(fitting, _MAX_PIXELS_PER_BATCH / side**2, batch_limit or _MAX_BATCH_SIZE)
        self.batch_size: int = 2 ** int(math.log2(max(1, largest)))

    def run(self, frames: np.ndarray) -> np.ndarray:
        """Return the [frame, output] outputs for uint8 frames. Running out of memory halves the batch size for good."""
        return _DEVICE_THREAD.submit(self._run_in_batches, frames).result()

    def _run_in_batches(self, frames: np.ndarray) -> np.ndarray:
        outputs: list[np.ndarray] = []
        done = 0
        while done < len(frames):
            try:
                outputs.append(self._run_batch(frames[done : done + self.batch_size]))
                done += len(outputs[-1])
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if self.batch_size == 1:
                    advice = "Close other programs that use it, or add --device cpu."
                    raise DeviceError(f"{self._name} has no memory left for even one photo. {advice}") from error
                self.batch_size //= 2
        return np.concatenate(outputs)

    def _run_batch(self, frames: np.ndarray) -> np.ndarray:
        # Kernels are chosen by the batch's size. With one size, a photo's outputs don't depend on the other photos.
        padded = torch.zeros(self.batch_size, *frames.shape[1:], dtype=torch.uint8, device=self._device)
        padded[: len(frames)] = torch.from_numpy(np.require(frames, requirements=["C", "W"]))
        return self._graph(padded)[: len(frames)].cpu().numpy()
