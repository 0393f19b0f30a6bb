"""Writing a torch module as the ONNX graph that a `Network` runs."""

import warnings
from pathlib import Path

import torch

from curbside.storage import staged


def write_graph(module: torch.nn.Module, side: int, batch: int, file: Path) -> None:
    example = torch.zeros(batch, side, side, 3, dtype=torch.uint8)
    with staged(file) as draft, warnings.catch_warnings(action="ignore"), torch.no_grad():
        # The tracing exporter: torch.export's takes several seconds more, on every run.
        torch.onnx.export(module.eval(), (example,), draft, input_names=["frames"], opset_version=18, dynamo=False)
