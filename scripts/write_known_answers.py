"""Write the small networks that a device is checked with, and each network's outputs for the check's frames.

Run it after changing the triage network or the check. The weights are random, since the check needs only the operators
of each kind of network. The answers come from ONNX Runtime in float32, which is neither of the runtimes being checked.
"""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.numpy import save

from curbside.images.preprocess import PreprocessedNetwork, Preprocessor
from curbside.models.architectures import NetworkConfig, build_network
from curbside.models.backbone import Backbone
from curbside.models.device_check import KNOWN_ANSWERS, NETWORKS, NUM_FRAMES
from curbside.models.runtime import sample_frames
from curbside.models.siglip import build_image_graph
from curbside.models.torch_export import export_onnx
from curbside.progress import SILENT

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}


def write_cnn(file: Path, side: int) -> None:
    """Write the compact network, with its preprocessing."""
    network = build_network("compact", NetworkConfig(16, 32, 8, 1, 0))
    torch.nn.init.normal_(list(network.parameters())[-2])
    module = PreprocessedNetwork(network.train(), Preprocessor(32, foveated=True), side)
    with torch.no_grad():
        for _ in range(50):  # Without its batch norms' statistics, the network would give every frame the same outputs.
            module(torch.from_numpy(sample_frames(side, 16)))
    export_onnx(module, side, 1, file)


def save_backbone(model: transformers.PreTrainedModel, folder: Path) -> Backbone:
    """Save a transformer as a checkpoint, and return it as a backbone."""
    model.save_pretrained(folder)
    preprocessing = {"size": SIZES["image_size"], "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessing))
    return Backbone(str(folder), folder, SILENT, device="cpu")


def write_transformers(int8_file: Path, traced_file: Path, scratch: Path) -> None:
    """Write a SigLIP as Curbside builds it, and a DINOv2 as torch traces it."""
    text = {"vocab_size": 4, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.SiglipConfig(text_config=text, vision_config=SIZES | {"intermediate_size": 64})
    siglip = save_backbone(transformers.SiglipModel(config), scratch / "siglip")
    int8_file.write_bytes(build_image_graph(siglip.checkpoint, 0, None).SerializeToString())
    config = transformers.Dinov2Config(**SIZES, mlp_ratio=2, initializer_range=0.1)
    dino = save_backbone(transformers.Dinov2Model(config), scratch / "dino")
    export_onnx(dino.spec.torch_module(), dino.spec.side, 1, traced_file)


def answers(file: Path, side: int) -> np.ndarray:
    """Return a network's outputs for the check's frames, with no optimisation of its graph."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return np.concatenate([session.run(None, {"frames": frame[None]})[0] for frame in sample_frames(side, NUM_FRAMES)])


if __name__ == "__main__":
    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()
    write_cnn(*NETWORKS["small CNN"])
    with tempfile.TemporaryDirectory() as folder:
        write_transformers(NETWORKS["int8 transformer"][0], NETWORKS["traced transformer"][0], Path(folder))
    KNOWN_ANSWERS.write_bytes(save({name: answers(*network) for name, network in NETWORKS.items()}))
