"""Reads the first convolution's kernels and each block's feature maps out of a saved network, for visualisation."""

import math
from typing import Any

import numpy as np

from curbside.models.runtime import Network, openvino_core

_ACTIVATION_TYPES = ("Relu", "HSwish", "Swish", "Gelu", "Multiply")
_VIT_MAPS_SHOWN = 4


def kernels_and_feature_maps(network: Network, frame: np.ndarray) -> tuple[np.ndarray | None, list[np.ndarray]]:
    """Return the first convolution's kernels, and the feature maps that the network computes for one frame.

    The kernels are [kernel, height, width, 3], or None if no convolution reads the colour channels. Each feature map
    is [channel, height, width]. A CNN gives one for each resolution, and a ViT gives four from evenly spaced depths.
    """
    graph = network.graph()
    nodes = [node for node in graph.get_ordered_ops() if node.get_output_size() == 1]
    types = [node.get_type_name() for node in nodes]
    if "Convolution" not in types:
        return None, []
    nodes = nodes[types.index("Convolution") :]
    # A CNN's block ends with the last activation at its resolution, and a ViT's block ends with a residual sum.
    activations = [node for node in nodes if node.get_type_name() in _ACTIVATION_TYPES]
    residual_sums = [node for node in nodes if _is_residual_sum(node)]
    graph.add_outputs([nodes[0].input_value(1), *(node.output(0) for node in (*activations, *residual_sums))])
    request = openvino_core().compile_model(graph, "CPU").create_infer_request()
    request.infer([np.broadcast_to(frame, (network.batch, *frame.shape)).copy()])
    weights, *outputs = (tensor.data.copy() for tensor in request.output_tensors[1:])
    kernels = weights.transpose(0, 2, 3, 1) if weights.ndim == 4 and weights.shape[1] == 3 else None
    if token_states := [output[0] for output in outputs if output.ndim == 3 and output.shape[1] > 3]:
        return kernels, _vit_feature_maps(token_states)
    last_map_by_size = {
        output.shape[2:]: output[0]
        for output in outputs
        if output.ndim == 4 and output.shape[2] == output.shape[3] > 1 and output.shape[0] == network.batch
    }
    return kernels, list(last_map_by_size.values())


def _is_residual_sum(node: Any) -> bool:
    input_types = {value.get_node().get_type_name() for value in node.input_values()}
    return node.get_type_name() == "Add" and "Add" in input_types


def _vit_feature_maps(token_states: list[np.ndarray]) -> list[np.ndarray]:
    """Arrange evenly spaced [token, channel] states as [channel, height, width] maps, without any class token."""
    # States of another shape come from inside a block's MLP.
    states = [state for state in token_states if state.shape == token_states[0].shape]
    side = math.isqrt(len(states[0]))
    depths = np.linspace(0, len(states) - 1, _VIT_MAPS_SHOWN + 1).astype(int)[1:]
    return [states[depth][-(side**2) :].T.reshape(-1, side, side) for depth in depths]
