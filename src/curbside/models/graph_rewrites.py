"""Simplifies the patterns in an ONNX graph that a GPU would run slowly, one operator at a time.

A pattern is a tuple of an operator and the patterns of its inputs. A string matches any value, but the same one
wherever it recurs, and a number matches a constant that is close to it.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

Pattern = str | float | tuple[Any, ...]

_GELU_TANH = ("Tanh", ("Mul", ("Add", "x", ("Mul", ("Pow", "x", 3.0), 0.044715)), math.sqrt(2 / math.pi)))
_GELU_ERF = ("Erf", ("Div", "x", math.sqrt(2)))
_INT8_TOKENS = ("DequantizeLinear", ("QuantizeLinear", ("Div", "x", "scales"), 1.0, "zero"), 1.0, "zero_again")

# Each rewrite has a pattern, and the operator, inputs and attributes of the node that replaces it.
_REWRITES: list[tuple[Pattern, str, list[str], dict[str, str]]] = [
    # Rounding SigLIP's activations to 8 bits (see `siglip`) makes a CPU faster. Here it would only add time and noise.
    (("Mul", ("MatMul", _INT8_TOKENS, "weight"), "scales"), "MatMul", ["x", "weight"], {}),
    # Spelled out, GELU makes up to eight passes over a transformer's largest tensor.
    (("Mul", "x", ("Mul", ("Add", _GELU_TANH, 1.0), 0.5)), "Gelu", ["x"], {"approximate": "tanh"}),
    (("Mul", ("Mul", "x", ("Add", _GELU_ERF, 1.0)), 0.5), "Gelu", ["x"], {}),
]


def simplified_nodes(graph: GraphProto) -> list[NodeProto]:
    """Return the nodes that compute the graph's output, in order, with each known pattern replaced by one node."""
    producers = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}

    def rewritten(node: NodeProto) -> NodeProto:
        for pattern, operator, inputs, attributes in _REWRITES:
            if _matches(pattern, node.output[0], bound := dict[str, str](), producers, constants):
                return helper.make_node(operator, [bound[name] for name in inputs], node.output, **attributes)
        return node

    return _without_unused(list(map(rewritten, graph.node)), graph.output[0].name)


def _matches(
    pattern: Pattern,
    value: str,
    bound: dict[str, str],
    producers: Mapping[str, NodeProto],
    constants: Mapping[str, TensorProto],
) -> bool:
    """Return whether the named value is computed as the pattern says. `bound` gets the value that each string is."""
    if isinstance(pattern, str):
        return bound.setdefault(pattern, value) == value
    if isinstance(pattern, float):
        tensor = constants.get(value)
        if tensor is None or tensor.dims or tensor.data_type != TensorProto.FLOAT:
            return False
        return math.isclose(numpy_helper.to_array(tensor).item(), pattern, rel_tol=1e-6)
    node, (operator, *inputs) = producers.get(value), pattern
    if node is None or node.op_type != operator or len(node.input) != len(inputs):
        return False
    return all(_matches(part, name, bound, producers, constants) for part, name in zip(inputs, node.input, strict=True))


def _without_unused(nodes: Sequence[NodeProto], output: str) -> list[NodeProto]:
    needed, kept = {output}, []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            kept.append(node)
            needed |= _values_read(node)
    return kept[::-1]


def _values_read(node: NodeProto) -> set[str]:
    """Return the names of a node's inputs, and of the values that its branches read or return."""
    names = set(node.input)
    for attribute in node.attribute:
        names = names.union(*map(_values_read, attribute.g.node), (value.name for value in attribute.g.output))
    return names - {""}
