"""ONNX's operators as torch functions, at the operator set that Curbside writes.

A function takes a node's inputs by position, with None for an omitted one, and its attributes by keyword. So an
attribute that isn't implemented raises `TypeError` instead of being ignored.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from onnx import TensorProto
from torch import Tensor
from torch.nn import functional

# Apple GPUs have no float64, so doubles are computed in float32.
_DTYPES = {
    TensorProto.BOOL: torch.bool,
    TensorProto.UINT8: torch.uint8,
    TensorProto.INT8: torch.int8,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
    TensorProto.FLOAT: torch.float32,
    TensorProto.DOUBLE: torch.float32,
}
_PADDING_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate"}
_INTERPOLATION_MODES = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}


def _require(condition: bool, feature: str) -> None:
    if not condition:
        raise NotImplementedError(f"{feature} isn't implemented in torch")


def _torch_padding(pads: Sequence[int]) -> list[int]:
    """Convert ONNX's padding, all the starts and then all the ends, to torch's pairs from the last axis backward."""
    starts, ends = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    return [amount for pair in zip(starts[::-1], ends[::-1], strict=True) for amount in pair]


def _symmetric_padding(pads: Sequence[int] | None, axes: int) -> list[int]:
    _require(not pads or pads[:axes] == pads[axes:], "Uneven padding")
    return list(pads[:axes]) if pads else [0] * axes


def _convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Any = 1,
    pads: Sequence[int] | None = None,
    dilations: Any = 1,
    group: int = 1,
    kernel_shape: Any = None,
    auto_pad: str = "NOTSET",
) -> Tensor:
    _require(auto_pad in ("NOTSET", "VALID"), "Automatic padding")
    axes = weight.ndim - 2
    convolve = (functional.conv1d, functional.conv2d, functional.conv3d)[axes - 1]
    return convolve(x, weight, bias, strides, _symmetric_padding(pads, axes), dilations, group)


def _max_pool(
    x: Tensor, *, kernel_shape: Any, strides: Any = 1, pads: Any = None, dilations: Any = 1, ceil_mode: int = 0
) -> Tensor:
    return functional.max_pool2d(x, kernel_shape, strides, _symmetric_padding(pads, 2), dilations, bool(ceil_mode))


def _average_pool(
    x: Tensor, *, kernel_shape: Any, strides: Any = 1, pads: Any = None, ceil_mode: int = 0, count_include_pad: int = 0
) -> Tensor:
    padding = _symmetric_padding(pads, 2)
    return functional.avg_pool2d(x, kernel_shape, strides, padding, bool(ceil_mode), bool(count_include_pad))


def _batch_norm(
    x: Tensor, gain: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float = 1e-5, **training: Any
) -> Tensor:
    """Scale and shift each channel. Under `vmap`, torch's own `batch_norm` refuses channels-last values on CUDA."""
    _require(not training.get("training_mode"), "Batch normalisation in training mode")
    scale, per_channel = gain * torch.rsqrt(variance + epsilon), (-1, *[1] * (x.ndim - 2))
    return x * scale.reshape(per_channel) + (bias - mean * scale).reshape(per_channel)


def _layer_norm(x: Tensor, gain: Tensor, bias: Any = None, *, axis: int = -1, epsilon: float = 1e-5) -> Tensor:
    return functional.layer_norm(x, x.shape[axis:], gain, bias, epsilon)


def _gemm(a: Tensor, b: Tensor, c: Tensor | None = None, *, alpha: float = 1, beta: float = 1, **flags: int) -> Tensor:
    product = alpha * ((a.T if flags.get("transA") else a) @ (b.T if flags.get("transB") else b))
    return product if c is None else product + beta * c


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    """Multiply in bfloat16 if either side is in it, as autocast would."""
    return a.bfloat16() @ b.bfloat16() if torch.bfloat16 in (a.dtype, b.dtype) else a @ b


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc")


def _dequantise(x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, axis: int = 1) -> Tensor:
    shape = [-1 if index == axis % x.ndim else 1 for index in range(x.ndim)]
    return (x.float() - (0 if zero_point is None else zero_point.float().reshape(shape))) * scale.reshape(shape)


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(x: Tensor, axes: Sequence[int] | None = None, *, keepdims: int = 1) -> Tensor:
        return function(x, dim=tuple(axes or range(x.ndim)), keepdim=bool(keepdims))

    return apply


def _reshape(x: Tensor, shape: Sequence[int], *, allowzero: int = 0) -> Tensor:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape)])


def _unsqueeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce(torch.unsqueeze, sorted(axis % (x.ndim + len(axes)) for axis in axes), x)


def _slice(x: Tensor, starts: Sequence[int], ends: Sequence[int], axes: Any = None, steps: Any = None) -> Tensor:
    for axis, *bounds in zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True):
        start, end, step = slice(*bounds).indices(x.shape[axis])
        if step < 0:  # Torch has no negative steps.
            last = x.shape[axis] - 1
            x, start, end, step = x.flip(axis), last - start, last - end, -step
        x = x[(slice(None),) * (axis % x.ndim) + (slice(start, end, step),)]
    return x


def _split(x: Tensor, sizes: Sequence[int] | None = None, *, axis: int = 0, num_outputs: int = 0) -> Sequence[Tensor]:
    return x.split(sizes, axis) if sizes else x.chunk(num_outputs, axis)


def _gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis %= x.ndim
    gathered = x.index_select(axis, indices.reshape(-1) % x.shape[axis])
    return gathered.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


def _scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    return {"none": torch.scatter, "add": torch.scatter_add}[reduction](x, axis, indices, updates)


def _pad(x: Tensor, pads: Sequence[int], value: float | None = None, *, mode: str = "constant") -> Tensor:
    padding = _torch_padding(pads)
    while padding[-2:] == [0, 0]:  # Torch repeats or reflects the edges of only the last axes.
        del padding[-2:]
    return functional.pad(x, padding, _PADDING_MODES[mode], value) if padding else x


def _resize(
    x: Tensor,
    region: Any = None,
    scales: Sequence[float] | None = None,
    sizes: Sequence[int] | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
) -> Tensor:
    """Resize in any of the ways in which torch exports its own `interpolate`."""
    if mode == "nearest":
        _require((coordinate_transformation_mode, nearest_mode) == ("asymmetric", "floor"), "This rounding")
        align_corners = None
    else:
        _require(cubic_coeff_a == -0.75, "This cubic kernel")
        alignments = {"half_pixel": False, "pytorch_half_pixel": False, "align_corners": True}
        align_corners = alignments[coordinate_transformation_mode]
    size, scale = sizes[2:] if sizes else None, scales[2:] if scales else None
    resized: Tensor = functional.interpolate(x, size, scale, _INTERPOLATION_MODES[mode], align_corners)
    return resized


OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "And": torch.logical_and,
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": lambda x, *, to: x.to(_DTYPES[to]),
    "Clip": lambda x, low=None, high=None: x.clamp(low, high),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _convolve,
    "CumSum": torch.cumsum,
    "DequantizeLinear": _dequantise,
    "Div": _divide,
    "Elu": lambda x, *, alpha=1.0: functional.elu(x, alpha),
    "Equal": torch.eq,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape)),
    "Flatten": lambda x, *, axis=1: x.reshape(x.shape[:axis].numel(), -1),
    "Floor": torch.floor,
    "Gather": _gather,
    "GatherElements": lambda x, indices, *, axis=0: x.gather(axis, indices),
    "Gelu": functional.gelu,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean(tuple(range(2, x.ndim)), keepdim=True),
    "Greater": torch.gt,
    "HardSigmoid": lambda x, *, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": functional.hardswish,
    "Identity": lambda x: x,
    "InstanceNormalization": lambda x, gain, bias, *, epsilon=1e-5: functional.group_norm(
        x, x.shape[1], gain, bias, epsilon
    ),
    "IsNaN": torch.isnan,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, *, alpha=0.01: functional.leaky_relu(x, alpha),
    "Less": torch.lt,
    "Log": torch.log,
    "LogSoftmax": lambda x, *, axis=-1: x.log_softmax(axis),
    "MatMul": _matmul,
    "Max": lambda *values: reduce(torch.maximum, values),
    "MaxPool": _max_pool,
    "Min": lambda *values: reduce(torch.minimum, values),
    "Mul": torch.mul,
    "Neg": torch.neg,
    "Not": torch.logical_not,
    "Pad": _pad,
    "Pow": torch.pow,
    "PRelu": lambda x, slope: torch.where(x < 0, slope * x, x),
    "Reciprocal": torch.reciprocal,
    "ReduceL2": _reduction(partial(torch.linalg.vector_norm, ord=2)),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceSum": _reduction(torch.sum),
    "Relu": torch.relu,
    "Reshape": _reshape,
    "Resize": _resize,
    "Round": torch.round,
    "ScatterElements": _scatter_elements,
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Softmax": lambda x, *, axis=-1: x.softmax(axis),
    "Softplus": functional.softplus,
    "Split": _split,
    "Sqrt": torch.sqrt,
    "Squeeze": lambda x, axes=None: x.squeeze(axes) if axes else x.squeeze(),
    "Sub": torch.sub,
    "Tanh": torch.tanh,
    "Tile": torch.tile,
    "Transpose": lambda x, *, perm: x.permute(perm),
    "Unsqueeze": _unsqueeze,
    "Where": torch.where,
}

# Every input of these operators but the first is a size, an axis or a bound, which torch takes as Python numbers.
TAKES_NUMBERS = frozenset(
    {"Clip", "CumSum", "Expand", "Pad", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Tile", "Unsqueeze"}
    | {name for name in OPERATORS if name.startswith("Reduce")}
)
# These operators pass a linear layer's bfloat16 on. The others, such as norms and sums, get it as float32.
TAKES_BFLOAT16 = frozenset(
    {"Add", "Div", "Gelu", "Identity", "MatMul", "Mul", "Relu", "Reshape", "Softmax", "Split", "Squeeze", "Transpose"}
)
