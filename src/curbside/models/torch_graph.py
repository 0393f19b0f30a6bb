"""Runs one of Curbside's ONNX graphs in torch, and so on any device that torch has.

A saved model is only its ONNX files, so a GPU has to run those. ONNX Runtime would need another package for each
vendor, which can't be installed beside the plain one, whereas torch is here already for CUDA, ROCm and Apple.

Most of the graphs are built for exactly one frame. So a graph is translated for one frame, and `torch.vmap` makes the
batches, which also means that no operator can mix one photo with another.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnx import NodeProto, TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from torch import Tensor

from curbside.models.graph_rewrites import simplified_nodes
from curbside.models.onnx_builder import OPSET
from curbside.models.torch_operators import OPERATORS, TAKES_BFLOAT16, TAKES_NUMBERS


class _Step(NamedTuple):
    """One operator's call. An argument that is a string names a value, and any other is passed as it is."""

    function: Callable[..., Any]
    arguments: Sequence[Any]
    outputs: Sequence[str]
    takes_bfloat16: bool

    def apply(self, values: dict[str, Tensor]) -> None:
        inputs = [values[argument] if isinstance(argument, str) else argument for argument in self.arguments]
        if not self.takes_bfloat16:
            inputs = [x.float() if isinstance(x, Tensor) and x.dtype == torch.bfloat16 else x for x in inputs]
        results = self.function(*inputs)
        values.update(zip(self.outputs, [results] if isinstance(results, Tensor) else results, strict=True))


class TorchGraph:
    """A graph on a device. Calling it maps uint8 [photo, side, side, 3] frames to float32 [photo, output].

    Creating it runs the graph on a blank frame. Whatever doesn't depend on the pixels, such as shapes and dequantised
    weights, is computed then and kept. A transformer's linear layers are held in `precision`, and the rest in float32.
    """

    def __init__(self, file: Path, side: int, device: torch.device, precision: torch.dtype) -> None:
        graph = onnx.load(file, load_external_data=False).graph
        self._device, self._precision = device, precision
        self._input, self._output = graph.input[0].name, graph.output[0].name
        self._steps: list[_Step] = []
        self._operators: dict[str, str] = {}  # The operator that gives each step's first output.
        constants: dict[str, np.ndarray] = {}
        examples = {self._input: torch.zeros(1, side, side, 3, dtype=torch.uint8, device=device)}
        self._translate(simplified_nodes(graph), graph.initializer, constants, examples)
        last_uses = {name: step for step in self._steps for name in step.arguments if isinstance(name, str)}
        last_uses.pop(self._output, None)
        self._released: dict[int, list[str]] = {id(step): [] for step in self._steps}
        for name, step in last_uses.items():
            self._released[id(step)].append(name)
        self.bytes_per_frame = self._peak_bytes(examples)

    def __call__(self, frames: Tensor) -> Tensor:
        with torch.no_grad():
            outputs: Tensor = torch.vmap(self._run_one)(frames)
        return outputs

    def _run_one(self, frame: Tensor) -> Tensor:
        values = {self._input: frame[None]}
        for step in self._steps:
            step.apply(values)
            for name in self._released[id(step)]:
                del values[name]
        return values[self._output][0].float()

    def _peak_bytes(self, examples: dict[str, Tensor]) -> int:
        """Return the most memory that one frame's values take at any step."""
        held = peak = examples[self._input].nbytes
        for step in self._steps:
            held += sum(examples[name].nbytes for name in step.outputs)
            peak = max(peak, held)
            held -= sum(examples[name].nbytes for name in self._released[id(step)])
        return peak

    def _translate(
        self,
        nodes: Iterable[NodeProto],
        initialisers: Iterable[TensorProto],
        constants: dict[str, np.ndarray],
        examples: dict[str, Tensor],
    ) -> None:
        """Add a step for each node that depends on the pixels, and compute the others into `constants`.

        `examples` has the values that depend on the pixels, for the blank frame.
        """
        constants |= {tensor.name: numpy_helper.to_array(tensor) for tensor in initialisers}
        for node in nodes:
            attributes = {item.name: _decoded(helper.get_attribute_value(item)) for item in node.attribute}
            if node.op_type == "Shape":
                shape = (examples if node.input[0] in examples else constants)[node.input[0]].shape
                constants[node.output[0]] = np.array(shape[attributes.get("start") : attributes.get("end")], np.int64)
            elif node.op_type == "If" and node.input[0] in constants:
                branch = attributes["then_branch" if constants[node.input[0]] else "else_branch"]
                results = zip(branch.output, node.output, strict=True)
                renames = [helper.make_node("Identity", [inner.name], [outer]) for inner, outer in results]
                self._translate([*branch.node, *renames], branch.initializer, constants, examples)
            elif examples.keys().isdisjoint(node.input):
                constants.update(zip(node.output, _fold(node, attributes, constants), strict=True))
            elif node.op_type in OPERATORS:
                step = _make_step(node, attributes, partial(self._argument, node, constants))
                step.apply(examples)
                self._steps.append(step)
                self._operators[node.output[0]] = node.op_type
            else:
                raise NotImplementedError(f"the operator {node.op_type} isn't implemented in torch")

    def _argument(self, node: NodeProto, constants: dict[str, np.ndarray], index: int, name: str) -> Any:
        """Return what a step is given for one of a node's inputs: a value's name, numbers or a tensor."""
        if index and node.op_type in TAKES_NUMBERS:
            if name not in constants:
                raise NotImplementedError(f"the sizes or bounds of {node.op_type} depend on the pixels")
            return constants[name].tolist()
        if name not in constants:
            return name
        tensor = _to_tensor(constants[name])
        return tensor.to(self._device, self._precision if self._is_linear_parameter(node, index, tensor) else None)

    def _is_linear_parameter(self, node: NodeProto, index: int, tensor: Tensor) -> bool:
        """Return whether a node's constant input is the matrix or the bias of a transformer's linear layer.

        A product before the first layer norm resamples the pixels. It is cheap, and rounding it would change labels.
        """
        if node.op_type == "MatMul":
            return index == 1 and tensor.ndim == 2 and "LayerNormalization" in self._operators.values()
        follows_product = node.op_type == "Add" and any(self._operators.get(name) == "MatMul" for name in node.input)
        return follows_product and tensor.ndim == 1 and "LayerNormalization" in self._operators.values()


def _make_step(node: NodeProto, attributes: dict[str, Any], argument: Callable[[int, str], Any]) -> _Step:
    arguments = [argument(index, name) if name else None for index, name in enumerate(node.input)]
    function = partial(OPERATORS[node.op_type], **attributes)
    return _Step(function, arguments, list(node.output), node.op_type in TAKES_BFLOAT16)


def _fold(node: NodeProto, attributes: dict[str, Any], constants: dict[str, np.ndarray]) -> list[np.ndarray]:
    """Compute a node whose inputs are all constant, on the CPU."""
    if node.op_type == "Constant" and "value" in attributes:
        return [numpy_helper.to_array(attributes["value"])]
    if node.op_type in ("Resize", "DequantizeLinear"):  # ONNX's own versions of these are slow on large weights.

        def argument(index: int, name: str) -> Any:
            return constants[name].tolist() if index and node.op_type in TAKES_NUMBERS else _to_tensor(constants[name])

        _make_step(node, attributes, argument).apply(results := dict[str, Tensor]())
        return [result.numpy() for result in results.values()]
    evaluator = ReferenceEvaluator(node, opsets={"": OPSET})
    return list(map(np.asarray, evaluator.run(None, {name: constants[name] for name in node.input if name})))


def _to_tensor(array: np.ndarray) -> Tensor:
    """Copy an array, with any floating-point type as float32, since Apple GPUs have no float64."""
    return torch.from_numpy(np.array(array, np.float32 if array.dtype.kind == "f" else None, order="C"))


def _decoded(attribute: Any) -> Any:
    return attribute.decode() if isinstance(attribute, bytes) else attribute
