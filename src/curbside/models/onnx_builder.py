"""Builds an ONNX graph from single operators and whole saved networks."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

OPSET = 18

# The element type and the shape of each of a graph's inputs or outputs, by name.
TensorSpecs = Mapping[str, tuple[int, Sequence[int | str | None]]]


class GraphBuilder:
    """Collects the nodes of a graph. Every ONNX operator is a method, as in `graph.Add(graph.Relu("x"), 1.0)`.

    Such a method returns the name of its output, which `name=` can set, and its other keywords are the operator's
    attributes. A string input is the name of a value. Any other input becomes a constant: 8-bit types are kept, other
    integers become int64, and the rest become float32.
    """

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._counter = count()
        self._networks: dict[Path, GraphProto] = {}

    def __getattr__(self, operator: str) -> Callable[..., str]:
        def add_node(*inputs: Any, name: str | None = None, **attributes: Any) -> str:
            input_names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
            output_name = name or f"v{next(self._counter)}"
            self.nodes.append(helper.make_node(operator, input_names, [output_name], **attributes))
            return output_name

        return add_node

    def network(self, file: Path, frames: str) -> str:
        """Inline the network in an ONNX file, with `frames` as its input, and return the name of its output.

        A network that is inlined several times has its weights stored once.
        """
        if file not in self._networks:
            self._networks[file] = graph = onnx.load(file, load_external_data=False).graph
            weight_names = {tensor.name: f"n{len(self._networks)}/{tensor.name}" for tensor in graph.initializer}
            _rename_values(graph, lambda name: weight_names.get(name, name))
            self.constants += graph.initializer
        graph, prefix = self._networks[file], f"c{next(self._counter)}/"
        # The empty name stands for an optional input that is left out.
        shared_names = {tensor.name: tensor.name for tensor in graph.initializer} | {
            "": "",
            graph.input[0].name: frames,
        }
        copy = GraphProto(node=graph.node)
        _rename_values(copy, lambda name: shared_names.get(name, prefix + name))
        self.nodes += copy.node
        return str(prefix + graph.output[0].name)

    def model(self, inputs: TensorSpecs, outputs: TensorSpecs) -> ModelProto:
        """Return the finished model, with the given values as its inputs and outputs."""
        model = ModelProto(ir_version=8, producer_name="curbside", opset_import=[helper.make_opsetid("", OPSET)])
        model.graph.name = "curbside"
        model.graph.node.extend(self.nodes)
        model.graph.initializer.extend(self.constants)
        model.graph.input.extend(helper.make_tensor_value_info(name, *spec) for name, spec in inputs.items())
        model.graph.output.extend(helper.make_tensor_value_info(name, *spec) for name, spec in outputs.items())
        return model

    def _add_constant(self, value: Any) -> str:
        array, name = np.asarray(value), f"k{next(self._counter)}"
        if array.itemsize > 1:
            array = array.astype(np.int64 if array.dtype.kind in "iu" else np.float32, copy=False)
        self.constants.append(numpy_helper.from_array(array, name))
        return name


def _rename_values(graph: GraphProto, new_name: Callable[[str], str]) -> None:
    """Rename every value in a graph and its subgraphs in place, and clear the nodes' names so that none can clash."""
    for value in (*graph.initializer, *graph.input, *graph.output):
        value.name = new_name(value.name)
    for node in graph.node:
        node.name = ""
        node.input[:] = [new_name(name) for name in node.input]
        node.output[:] = [new_name(name) for name in node.output]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename_values(attribute.g, new_name)
