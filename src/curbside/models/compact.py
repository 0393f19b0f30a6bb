"""The compact network for small images such as cut-out signs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from curbside.images.augment import look, standardise

FRAME_SIDE = 48


class CompactNet(nn.Sequential):
    """Stages of one stride-2 convolution and some residual ones, read out by position.

    Its input is what `Augmenter` or `FromFrames` makes of a frame.
    """

    def __init__(self, classes: int, side: int, widths: Sequence[int], depths: Sequence[int]) -> None:
        layers: list[nn.Module] = []
        channels = 3
        for width, depth in zip(widths, depths, strict=True):
            layers += [_convolution(channels, width, 5 if channels == 3 else 3, 2)]
            layers += [_Residual(_convolution(width, width, 3, 1)) for _ in range(depth)]
            channels, side = width, (side + 1) // 2
        readout = nn.Linear(channels * side**2, classes)
        nn.init.zeros_(readout.weight)
        super().__init__(*layers, nn.Flatten(), nn.Dropout(0.3), readout)


class FromFrames(nn.Module):
    """A trained network with its preprocessing: uint8 [batch, height, width, 3] to logits."""

    def __init__(self, network: nn.Module, side: int) -> None:
        super().__init__()
        self.network = network
        # `look` is linear and treats rows and columns alike, so it exports as one small matrix.
        basis = torch.eye(FRAME_SIDE)[:, None, None, :].expand(-1, 1, FRAME_SIDE, -1)
        self.resample: Tensor
        self.register_buffer("resample", look(basis, torch.eye(2, 3).expand(FRAME_SIDE, 2, 3), side)[:, 0, 0])

    def forward(self, frames: Tensor) -> Tensor:
        pixels = self.resample.T @ frames.permute(0, 3, 1, 2).float() @ self.resample
        logits: Tensor = self.network(standardise(pixels))
        return logits


class _Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)  # type: ignore[no-any-return]


def _convolution(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
