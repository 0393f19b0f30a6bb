"""The networks that are trained from scratch. Each takes float [batch, 3, side, side] and returns logits."""

import copy
import runpy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from curbside.errors import ModelError

MAX_PARAMETERS = 200_000_000


@dataclass(frozen=True)
class NetworkConfig:
    """The sizes of a network to build. A `width` or `depth` of 0 stands for the architecture's default."""

    num_outputs: int
    side: int
    width: int  # The number of channels or units in the first layer.
    depth: int
    dropout: float


class Architecture(NamedTuple):
    """A built-in architecture. `body` returns the layers that come before the final linear layer."""

    body: Callable[[NetworkConfig], list[nn.Module]]
    default_width: int
    default_depth: int


def _compact(config: NetworkConfig) -> list[nn.Module]:
    """Return three stages of a stride-2 convolution and residual ones. There is no pooling, so position is kept."""
    layers: list[nn.Module] = []
    for stage in range(3):
        width = config.width * 2**stage
        layers += [_conv_bn_relu(width // 2, width, 3, 2) if stage else _conv_bn_relu(3, width, 5, 2)]
        layers += [_Residual(_conv_bn_relu(width, width, 3, 1)) for _ in range(config.depth)]
    return layers


def _mlp(config: NetworkConfig) -> list[nn.Module]:
    return [nn.Flatten(), *(layer for _ in range(config.depth) for layer in _dense(config.width))]


def _lenet(config: NetworkConfig) -> list[nn.Module]:
    first_width, second_width = config.width, config.width * 8 // 3
    layers = [nn.Conv2d(3, first_width, 5), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(first_width, second_width, 5), nn.ReLU(), nn.MaxPool2d(2)]
    return [*layers, nn.Flatten(), *_dense(20 * first_width), *_dense(14 * first_width)]


def _cnn(config: NetworkConfig) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for block in range(config.depth):
        layers += [nn.LazyConv2d(config.width * 2**block, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    return [*layers, nn.Flatten(), *_dense(8 * config.width)]


def _vgg(config: NetworkConfig) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for block in range(config.depth):
        width = config.width * 2**block
        input_width = width // 2 if block else 3
        layers += [_conv_bn_relu(input_width, width, 3, 1), _conv_bn_relu(width, width, 3, 1), nn.MaxPool2d(2)]
    return layers


ARCHITECTURES = {
    "compact": Architecture(_compact, 32, 1),
    "linear": Architecture(lambda _: [], 1, 1),
    "mlp": Architecture(_mlp, 512, 2),
    "lenet": Architecture(_lenet, 6, 1),
    "cnn": Architecture(_cnn, 32, 3),
    "vgg": Architecture(_vgg, 32, 3),
}


def build_network(source: Any, config: NetworkConfig) -> nn.Module:
    """Build an untrained network, and check that it takes images of `config.side` and has the right outputs.

    `source` is a name in `ARCHITECTURES`, a module (which is copied), a function from the number of classes to a
    module, or a `file.py:name` reference to either.
    """
    is_built_in = isinstance(source, str) and source in ARCHITECTURES
    if is_built_in:
        _check_parameter_count(source, config)
        network = _built_in_network(source, config)
    else:
        source = _import_from_file(source) if isinstance(source, str) else source
        network = copy.deepcopy(source) if isinstance(source, nn.Module) else source(config.num_outputs)
    try:
        with torch.no_grad():
            output_shape = list(network.eval()(torch.zeros(2, 3, config.side, config.side)).shape)
    except (RuntimeError, AttributeError) as error:
        cause = str(error).splitlines()[0]
        raise ModelError(f"The network can't take images of {config.side} pixels: {cause} Set --image-size.") from error
    if output_shape != [2, config.num_outputs]:
        raise ModelError(
            f"The network gives {output_shape} for two photos, and must give [2, {config.num_outputs}]: "
            "a logit for each class."
        )
    if is_built_in:
        # The last layer's weight starts at zero. It exists only now, because that layer is lazy.
        nn.init.zeros_(list(network.parameters())[-2])
    return network


def layer_summary(network: nn.Module, side: int) -> list[tuple[str, str, str, int]]:
    """Return the name, type, output shape and parameter count of each leaf layer, in the order that they run."""
    rows: list[tuple[str, str, str, int]] = []
    names = {layer: name for name, layer in network.named_modules() if not list(layer.children())}

    def record(layer: nn.Module, _: Any, output: Any) -> None:
        if isinstance(output, Tensor) and not isinstance(layer, nn.Identity):
            num_parameters = sum(parameter.numel() for parameter in layer.parameters())
            rows.append((names[layer], type(layer).__name__, "×".join(map(str, output.shape[1:])), num_parameters))

    hooks = [layer.register_forward_hook(record) for layer in names]
    with torch.no_grad():
        network.eval()(torch.zeros(1, 3, side, side))
    for hook in hooks:
        hook.remove()
    return rows


def _built_in_network(name: str, config: NetworkConfig) -> nn.Module:
    body, default_width, default_depth = ARCHITECTURES[name]
    layers = body(replace(config, width=config.width or default_width, depth=config.depth or default_depth))
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(config.dropout), nn.LazyLinear(config.num_outputs))


def _check_parameter_count(name: str, config: NetworkConfig) -> None:
    """Refuse a network that is too large. It is built on the meta device, which allocates no memory."""
    with torch.device("meta"):
        network = _built_in_network(name, config).eval()
        with suppress(RuntimeError):  # `build_network` reports an unsuitable image size.
            network(torch.zeros(2, 3, config.side, config.side))
    sizes = [parameter.numel() for parameter in network.parameters() if not nn.parameter.is_lazy(parameter)]
    if sum(sizes) > MAX_PARAMETERS:
        raise ModelError(
            f"The network would have over {MAX_PARAMETERS:,} parameters. Lower --width, --depth or --image-size."
        )


def _import_from_file(reference: str) -> Any:
    """Run the file in a `file.py:name` reference, and return the object that it defines under that name."""
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py"):
        raise ModelError(
            f"--network {reference!r} is none of {', '.join(ARCHITECTURES)}, nor like net.py:MyNet. "
            "For a pretrained one, use --backbone."
        )
    namespace = runpy.run_path(file) if Path(file).is_file() else {}
    if name not in namespace:
        raise ModelError(f"--network: {file} doesn't exist, or doesn't define {name}.")
    return namespace[name]


class _Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)  # type: ignore[no-any-return]


def _conv_bn_relu(in_channels: int, out_channels: int, kernel: int, stride: int) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def _dense(width: int) -> list[nn.Module]:
    return [nn.LazyLinear(width), nn.ReLU()]
