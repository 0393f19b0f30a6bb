"""The two uses of ONNX Runtime: running an exported model as its users will, and quantising a network."""

import logging
import os
import shutil
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx

from curbside.images.decode import decode, read_file
from curbside.parallel import map_in_threads


def _import_without_telemetry(module: str) -> ModuleType:
    """Import part of ONNX Runtime, which reads this variable as it loads."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    return import_module(module)


def run_exported_model(file: Path, paths: Sequence[str]) -> np.ndarray:
    """Return an exported model's probabilities for these photos, as [photo, class]."""
    onnxruntime = _import_without_telemetry("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])

    def predict(path: str) -> np.ndarray:
        return np.asarray(session.run(None, {"photo": np.asarray(decode(read_file(path)).image)})[0])

    return np.stack(list(map_in_threads(predict, paths)))


def quantise(source: Path, target: Path, frames: np.ndarray) -> None:
    """Write an int8 copy of a network.

    A CNN is quantised statically, with ranges calibrated on `frames`. A transformer's activations vary too much for
    that, so it is quantised dynamically.
    """
    quantization = _import_without_telemetry("onnxruntime.quantization")
    nodes = onnx.load(source).graph.node
    if any(node.op_type == "DequantizeLinear" for node in nodes):  # SigLIP is built in int8 already.
        shutil.copyfile(source, target)
        return
    logging.disable(logging.WARNING)  # The quantiser writes advice to the root logger.
    try:
        if sum(node.op_type == "Conv" for node in nodes) > 1:
            feeds = iter({"frames": frame[None]} for frame in frames)
            reader = SimpleNamespace(get_next=lambda: next(feeds, None))
            quantization.quantize_static(
                source,
                target,
                reader,
                op_types_to_quantize=["Conv", "Gemm"],
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
            )
        else:
            resampling = [node.name for node in nodes if node.name.startswith("/MatMul")]
            quantization.quantize_dynamic(
                source, target, ["MatMul", "Gemm"], per_channel=True, nodes_to_exclude=resampling
            )
    finally:
        logging.disable(logging.NOTSET)
