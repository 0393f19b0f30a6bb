"""Looking into a stored network: its first kernels and each block's feature maps."""

import math

import numpy as np

from curbside.models.runtime import Network, openvino_core

_STAGES_OF_A_VIT = 4


def kernels_and_feature_maps(network: Network, frame: np.ndarray) -> tuple[np.ndarray | None, list[np.ndarray]]:
    """Kernels as [kernel, height, width, 3], and maps as [channel, height, width] for each block."""
    core = openvino_core()
    graph = network.graph()
    nodes = [node for node in graph.get_ordered_ops() if node.get_output_size() == 1]
    first = next((node for node in nodes if node.get_type_name() == "Convolution"), None)
    if first is None:
        return None, []
    later = nodes[[node.get_name() for node in nodes].index(first.get_name()) :]
    # The last activation at each size ends a CNN's block, and a ViT's blocks each end in a sum of tokens.
    activations = [node for node in later if node.get_type_name() in ("Relu", "HSwish", "Swish", "Gelu", "Multiply")]
    sums = [
        node
        for node in later
        if node.get_type_name() == "Add" and "Add" in {own.get_node().get_type_name() for own in node.input_values()}
    ]
    graph.add_outputs([first.input_value(1), *(node.output(0) for node in (*activations, *sums))])
    request = core.compile_model(graph, "CPU").create_infer_request()
    request.infer([np.broadcast_to(frame, (network.batch, *frame.shape)).copy()])
    weights, *outputs = (tensor.data.copy() for tensor in request.output_tensors[1:])
    kernels = weights.transpose(0, 2, 3, 1) if weights.ndim == 4 and weights.shape[1] == 3 else None
    by_size = {
        own.shape[2:]: own[0]
        for own in outputs
        if own.ndim == 4 and own.shape[2] == own.shape[3] > 1 and own.shape[0] == network.batch
    }
    tokens = [own[0] for own in outputs if own.ndim == 3 and own.shape[1] > 3]
    if not tokens:
        return kernels, list(by_size.values())
    tokens = [own for own in tokens if own.shape == tokens[0].shape]  # not those inside a block's MLP
    side = math.isqrt(len(tokens[0]))
    chosen = np.linspace(0, len(tokens) - 1, _STAGES_OF_A_VIT + 1).astype(int)[1:]
    return kernels, [tokens[at][-(side**2) :].T.reshape(-1, side, side) for at in chosen]
