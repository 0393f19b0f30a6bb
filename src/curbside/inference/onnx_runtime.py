"""What needs ONNX Runtime: running an export as its users will, and quantising networks."""

import logging
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx

from curbside.images.decode import decode, read_file
from curbside.parallel import map_in_threads

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when it loads
import onnxruntime
from onnxruntime import quantization


def run_exported_model(file: Path, paths: Sequence[str]) -> np.ndarray:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])

    def answer(path: str) -> np.ndarray:
        return np.asarray(session.run(None, {"photo": np.asarray(decode(read_file(path)).image)})[0])

    return np.stack(list(map_in_threads(answer, paths)))


def quantise(source: Path, target: Path, frames: np.ndarray) -> None:
    """A CNN gets fixed ranges from the frames. A transformer's vary too much for that, and are found for each photo."""
    nodes = onnx.load(source).graph.node
    if any(node.op_type == "DequantizeLinear" for node in nodes):  # as SigLIP is from the start
        shutil.copyfile(source, target)
        return
    logging.disable(logging.WARNING)  # it advises on the root logger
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
