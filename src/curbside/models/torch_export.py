"""A torch module as a `Network` runs it: written as an ONNX graph, or kept on a GPU."""

import threading
import warnings
from pathlib import Path

import numpy as np
import torch

from curbside.errors import ModelError
from curbside.models.device import fastest_precision
from curbside.models.onnx_builder import OPSET
from curbside.models.runtime import GPU_BATCH, Network, Runner
from curbside.storage import atomic_write


def export_onnx(module: torch.nn.Module, side: int, batch: int, file: Path) -> int:
    """Every graph takes one photo, as an export needs. Returns `batch` if it takes that many too, and otherwise 1."""
    example, axes = torch.zeros(1, side, side, 3, dtype=torch.uint8), {"frames": [0]} if batch > 1 else None
    with atomic_write(file) as draft, warnings.catch_warnings(action="ignore"), torch.no_grad():
        try:
            # The tracing exporter: torch.export's takes several seconds more, on every run.
            torch.onnx.export(
                module.eval(),
                (example,),
                draft,
                input_names=["frames"],
                dynamic_axes=axes,
                opset_version=OPSET,
                dynamo=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise ModelError(f"The network can't be stored as ONNX: {str(error).splitlines()[0]}") from error
    try:
        takes_batches = batch > 1 and Network(file, "", side, batch).graph().output().get_partial_shape()[0] == batch
    except (RuntimeError, ModelError):  # as when a user's network calls `len` on its input
        takes_batches = False
    return batch if takes_batches else 1


def runner_on(device: torch.device, module: torch.nn.Module) -> Runner:
    """Threads share it, so that some decode while the device works for another."""
    module, mixed = module.eval().to(device), fastest_precision(device) == torch.bfloat16

    def run(frames: np.ndarray) -> np.ndarray:
        # Every batch has one size, so that a photo's answer doesn't depend on how many come with it.
        padded = np.zeros((-(-len(frames) // GPU_BATCH) * GPU_BATCH, *frames.shape[1:]), frames.dtype)
        padded[: len(frames)] = frames
        with turn, torch.inference_mode(), torch.autocast(device.type, torch.bfloat16, enabled=mixed):
            outputs = torch.cat([module(batch) for batch in torch.from_numpy(padded).to(device).split(GPU_BATCH)])
        return outputs[: len(frames)].float().cpu().numpy()

    turn = threading.Lock()
    return run
