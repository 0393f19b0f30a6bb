"""The networks that are trained from scratch. Each takes float [batch, 3, side, side] and gives logits."""

import copy
import runpy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from curbside.errors import ModelError

MAX_PARAMETERS = 200_000_000


@dataclass(frozen=True)
class Shape:
    outputs: int
    side: int
    width: int  # of the first layer
    depth: int
    dropout: float


def _compact(shape: Shape) -> list[nn.Module]:
    """Three stages of one stride-2 convolution and some residual ones, read out by position."""
    layers: list[nn.Module] = []
    for stage, width in enumerate(shape.width * 2**stage for stage in range(3)):
        layers += [_convolution(width // 2, width, 3, 2) if stage else _convolution(3, width, 5, 2)]
        layers += [_Residual(_convolution(width, width, 3, 1)) for _ in range(shape.depth)]
    return layers


def _mlp(shape: Shape) -> list[nn.Module]:
    return [nn.Flatten(), *(layer for _ in range(shape.depth) for layer in _dense(shape.width))]


def _lenet(shape: Shape) -> list[nn.Module]:
    first, second = shape.width, shape.width * 8 // 3
    pooled = [
        nn.Conv2d(3, first, 5),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(first, second, 5),
        nn.ReLU(),
        nn.MaxPool2d(2),
    ]
    return [*pooled, nn.Flatten(), *_dense(20 * first), *_dense(14 * first)]


def _cnn(shape: Shape) -> list[nn.Module]:
    blocks = [
        [nn.LazyConv2d(shape.width * 2**block, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
        for block in range(shape.depth)
    ]
    return [*(layer for block in blocks for layer in block), nn.Flatten(), *_dense(8 * shape.width)]


def _vgg(shape: Shape) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for block, width in enumerate(shape.width * 2**block for block in range(shape.depth)):
        layers += [
            _convolution(width // 2 if block else 3, width, 3, 1),
            _convolution(width, width, 3, 1),
            nn.MaxPool2d(2),
        ]
    return layers


# The layers before the readout, and their usual width and depth.
ARCHITECTURES: dict[str, tuple[Callable[[Shape], list[nn.Module]], int, int]] = {
    "compact": (_compact, 32, 1),
    "linear": (lambda _: [], 1, 1),
    "mlp": (_mlp, 512, 2),
    "lenet": (_lenet, 6, 1),
    "cnn": (_cnn, 32, 3),
    "vgg": (_vgg, 32, 3),
}


def build(network: Any, shape: Shape) -> nn.Module:
    """`network` is one of ARCHITECTURES, a module, a function from the number of classes to one, or `file.py:name`."""
    built: nn.Module
    if isinstance(network, str) and network in ARCHITECTURES:
        _check_size(network, shape)
        built = _built_in(network, shape)
    else:
        network = _from_file(network) if isinstance(network, str) else network
        built = copy.deepcopy(network) if isinstance(network, nn.Module) else network(shape.outputs)
    try:
        with torch.no_grad():
            found = list(built.eval()(torch.zeros(2, 3, shape.side, shape.side)).shape)
    except (RuntimeError, AttributeError) as error:
        cause = str(error).splitlines()[0]
        raise ModelError(
            f"The network can't take pictures of {shape.side} pixels: {cause} Set --image-size."
        ) from error
    if found != [2, shape.outputs]:
        raise ModelError(
            f"The network gives {found} for two photos, and must give [2, {shape.outputs}]: a logit for each class."
        )
    if isinstance(network, str):
        nn.init.zeros_(list(built.parameters())[-2])
    return built


def _built_in(name: str, shape: Shape) -> nn.Module:
    layers = ARCHITECTURES[name][0](shape)
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(shape.dropout), nn.LazyLinear(shape.outputs))


def _check_size(name: str, shape: Shape) -> None:
    """On tensors that have a shape and no memory."""
    with torch.device("meta"):
        network = _built_in(name, shape).eval()
        with suppress(RuntimeError):  # `build` names a wrong image size
            network(torch.zeros(2, 3, shape.side, shape.side))
    if sum(own.numel() for own in network.parameters() if not nn.parameter.is_lazy(own)) > MAX_PARAMETERS:
        raise ModelError(
            f"The network would have over {MAX_PARAMETERS:,} parameters. Lower --width, --depth or --image-size."
        )


def layer_summary(network: nn.Module, side: int) -> list[tuple[str, str, str, int]]:
    """The name, kind, output shape and parameters of each innermost layer, in the order that they run."""
    rows: list[tuple[str, str, str, int]] = []
    names = {layer: name for name, layer in network.named_modules() if not list(layer.children())}

    def record(layer: nn.Module, _: Any, output: Any) -> None:
        if isinstance(output, Tensor) and not isinstance(layer, nn.Identity):
            size = sum(parameter.numel() for parameter in layer.parameters())
            rows.append((names[layer], type(layer).__name__, "×".join(map(str, output.shape[1:])), size))

    hooks = [layer.register_forward_hook(record) for layer in names]
    with torch.no_grad():
        network.eval()(torch.zeros(1, 3, side, side))
    for hook in hooks:
        hook.remove()
    return rows


def _from_file(reference: str) -> Any:
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py"):
        raise ModelError(
            f"--network {reference!r} is none of {', '.join(ARCHITECTURES)}, nor like net.py:MyNet. "
            "For a pretrained one, use --backbone."
        )
    if not Path(file).is_file() or name not in (defined := runpy.run_path(file)):
        raise ModelError(f"--network: {file} doesn't exist, or doesn't define {name}.")
    return defined[name]


class _Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)  # type: ignore[no-any-return]


def _convolution(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _dense(width: int) -> list[nn.Module]:
    return [nn.LazyLinear(width), nn.ReLU()]
