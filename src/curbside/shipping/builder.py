"""Putting an ONNX graph together from single operations and whole stored networks."""

from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

OPSET = 18


class Builder:
    """Values are known by name. Numbers and arrays given as inputs become constants: float32, or int64 if whole."""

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

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.int64 if array.dtype.kind in "iu" else np.float32)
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
