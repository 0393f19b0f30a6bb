"""Exports a torch module as the ONNX graph of a `Network`."""

import warnings
from pathlib import Path

import torch

from curbside.errors import ModelError
from curbside.models.onnx_builder import OPSET
from curbside.models.runtime import Network
from curbside.storage import atomic_write


def export_onnx(module: torch.nn.Module, side: int, batch: int, file: Path) -> int:
    """Write a module that takes uint8 [batch, side, side, 3] frames as ONNX, and return the batch size to run it at.

    That is `batch` if the graph accepts so many frames, and otherwise 1. Every graph accepts a single frame, which
    the `export` command relies on.
    """
    example = torch.zeros(1, side, side, 3, dtype=torch.uint8)
    with atomic_write(file) as draft, warnings.catch_warnings(action="ignore"), torch.no_grad():
        try:
            torch.onnx.export(
                module.eval(),
                (example,),
                draft,
                input_names=["frames"],
                dynamic_axes={"frames": [0]} if batch > 1 else None,
                opset_version=OPSET,
                dynamo=False,  # The exporter that is based on torch.export takes several seconds more on every run.
            )
        except torch.onnx.OnnxExporterError as error:
            raise ModelError(f"The network can't be stored as ONNX: {str(error).splitlines()[0]}") from error
    try:
        takes_batches = batch > 1 and Network(file, "", side, batch).graph().output().get_partial_shape()[0] == batch
    except (RuntimeError, ModelError):  # Tracing fixes the batch size if a user's network calls `len` on its input.
        takes_batches = False
    return batch if takes_batches else 1
