"""Putting an ONNX graph together from single operations and whole stored networks."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

OPSET = 18

Ends = Mapping[str, tuple[int, Sequence[int | str | None]]]  # the type and shape of each input or output


class GraphBuilder:
    """Values are known by name. Numbers and arrays given as inputs become constants: bytes, int64 or float32."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._numbers, self._networks = count(), dict[Path, GraphProto]()

    def __getattr__(self, operation: str) -> Callable[..., str]:
        def add(*inputs: Any, name: str | None = None, **attributes: Any) -> str:
            names = [own if isinstance(own, str) else self._constant(own) for own in inputs]
            self.nodes.append(helper.make_node(operation, names, [name or f"v{next(self._numbers)}"], **attributes))
            return str(self.nodes[-1].output[0])

        return add

    def network(self, file: Path, frames: str) -> str:
        """Its output for these frames. Used twice, a network's weights are still stored once."""
        if file not in self._networks:
            self._networks[file] = graph = onnx.load(file, load_external_data=False).graph
            weights = {tensor.name: f"n{len(self._networks)}/{tensor.name}" for tensor in graph.initializer}
            _rename(graph, lambda name: weights.get(name, name))
            self.constants += graph.initializer
        stored, prefix = self._networks[file], f"c{next(self._numbers)}/"
        kept = {tensor.name: tensor.name for tensor in stored.initializer} | {"": "", stored.input[0].name: frames}
        _rename(copy := GraphProto(node=stored.node), lambda name: kept.get(name, prefix + name))
        self.nodes += copy.node
        return str(prefix + stored.output[0].name)

    def model(self, inputs: Ends, outputs: Ends) -> ModelProto:
        model = ModelProto(ir_version=8, producer_name="curbside", opset_import=[helper.make_opsetid("", OPSET)])
        model.graph.name = "curbside"
        model.graph.node.extend(self.nodes)
        model.graph.initializer.extend(self.constants)
        for ends, described in ((model.graph.input, inputs), (model.graph.output, outputs)):
            ends.extend(helper.make_tensor_value_info(name, *kind) for name, kind in described.items())
        return model

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        if array.itemsize > 1:
            array = array.astype(np.int64 if array.dtype.kind in "iu" else np.float32, copy=False)
        self.constants.append(numpy_helper.from_array(array, f"k{next(self._numbers)}"))
        return str(self.constants[-1].name)


def _rename(graph: GraphProto, renamed: Callable[[str], str]) -> None:
    for value in (*graph.initializer, *graph.input, *graph.output):
        value.name = renamed(value.name)
    for node in graph.node:
        node.name = ""
        node.input[:], node.output[:] = map(renamed, list(node.input)), map(renamed, list(node.output))
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, renamed)
