"""Batched blurs, noise fields and displacements, from which corruptions are built. Lengths are shares of a side."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def side_of(pixels: Tensor) -> float:
    return math.sqrt(pixels.shape[-2] * pixels.shape[-1])


def uniform(like: Tensor, *shape: int) -> Tensor:
    """From 0 to 1, for each picture."""
    return torch.rand(len(like), *shape, device=like.device)


def places(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Across and down, from -1 to 1, shaped to broadcast."""
    down, across = ((torch.arange(size, device=pixels.device) + 0.5) * (2 / size) - 1 for size in pixels.shape[-2:])
    return across, down[:, None]


def blurred(pixels: Tensor, sigma: float) -> Tensor:
    def along(size: int) -> Tensor:
        steps = torch.arange(size, device=pixels.device)
        weights = (-((steps - steps[:, None]) / (sigma * side_of(pixels))).square() / 2).clamp(min=-30).exp()
        return weights / weights.sum(1, keepdim=True)

    return along(pixels.shape[-2]) @ pixels @ along(pixels.shape[-1]).T


def offsets(pixels: Tensor, reach: float) -> tuple[Tensor, Tensor]:
    """Across and down, in pixels, of a kernel that reaches this many pixels."""
    steps = torch.arange(-math.ceil(reach), math.ceil(reach) + 1, device=pixels.device, dtype=torch.float32)
    return steps, steps[:, None]


def convolved(pixels: Tensor, kernels: Tensor) -> Tensor:
    """With one kernel, or with [picture, 1, size, size], scaled to sum to 1."""
    reach, (height, width) = kernels.shape[-1] // 2, pixels.shape[-2:]
    size = [-(-(length + 2 * reach) // 16) * 16 for length in (height, width)]  # lengths that transform quickly
    padded = functional.pad(pixels, (reach, size[1] - width - reach, reach, size[0] - height - reach), "replicate")
    spectrum = torch.fft.rfft2(padded) * torch.fft.rfft2(kernels / kernels.sum((-2, -1), keepdim=True), size)
    result: Tensor = torch.fft.irfft2(spectrum, size)
    return result[..., 2 * reach : 2 * reach + height, 2 * reach : 2 * reach + width]


def streaked(pixels: Tensor, length: float, angles: Tensor) -> Tensor:
    """Smeared along a line, at an angle from the horizontal for each picture."""
    half = length * side_of(pixels) / 2
    (across, down), angles = offsets(pixels, half), angles.view(-1, 1, 1, 1)
    along, aside = across * angles.cos() + down * angles.sin(), down * angles.cos() - across * angles.sin()
    return convolved(pixels, (half + 0.5 - along.abs()).clamp(0, 1) * (1 - aside.abs()).clamp(min=0))


def resized(pixels: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(pixels, like.shape[-2:], mode="bilinear")


def area_resized(pixels: Tensor, height: int, width: int) -> Tensor:
    """Equal to `interpolate(mode="area")`, which fails on Apple GPUs unless the old size is a multiple of the new."""

    def averaging_matrix(old: int, new: int) -> Tensor:
        source, target = torch.arange(old, device=pixels.device), torch.arange(new, device=pixels.device)[:, None]
        overlaps = ((source + 1) * new > target * old) & (source * new < (target + 1) * old)
        return overlaps / overlaps.sum(1, keepdim=True)

    return averaging_matrix(pixels.shape[-2], height) @ pixels @ averaging_matrix(pixels.shape[-1], width).T


def clouds(like: Tensor, roughness: float, coarsest: int = 3) -> Tensor:
    """Fractal noise from 0 to 1. Each finer octave has `roughness` times the strength of the one before."""
    field, strength = uniform(like, 1, coarsest, coarsest), 1.0
    while 2 * field.shape[-1] <= min(side_of(like), 200):
        strength *= roughness
        field = functional.interpolate(field, scale_factor=2, mode="bilinear")
        field += strength * uniform(like, *field.shape[1:])
    low, high = field.amin((2, 3), keepdim=True), field.amax((2, 3), keepdim=True)
    return resized((field - low) / (high - low), like)


def sampled(pixels: Tensor, across: Tensor, down: Tensor) -> Tensor:
    """Each pixel taken from another place, given from -1 to 1."""
    height, width = pixels.shape[-2:]
    edges = across.clamp(1 / width - 1, 1 - 1 / width), down.clamp(1 / height - 1, 1 - 1 / height)
    grid = torch.stack(torch.broadcast_tensors(*edges), -1).expand(len(pixels), -1, -1, -1)
    return functional.grid_sample(pixels, grid, align_corners=False)


def canvas(like: Tensor, longest: int) -> Tensor:
    """Blank pictures of the same shape and at most this size, so that flakes and drops keep their share of a photo."""
    scale = min(1, longest / side_of(like))
    return like.new_zeros(len(like), 1, *(max(round(scale * size), 1) for size in like.shape[-2:]))
