"""The blurs, noise fields and resampling from which the corruptions are built.

Images are float [image, channel, height, width]. Lengths are shares of `mean_side`, unless they are said to be pixels.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional


def mean_side(pixels: Tensor) -> float:
    """Return the geometric mean of the images' height and width, in pixels."""
    return math.sqrt(pixels.shape[-2] * pixels.shape[-1])


def uniform_per_image(like: Tensor, *shape: int) -> Tensor:
    """Draw [image, *shape] numbers uniformly from 0 to 1, on the device of the batch `like`."""
    return torch.rand(len(like), *shape, device=like.device)


def pixel_grid(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the x and y coordinates of the pixel centres, from -1 to 1, as [width] and [height, 1]."""
    y, x = ((torch.arange(size, device=pixels.device) + 0.5) * (2 / size) - 1 for size in pixels.shape[-2:])
    return x, y[:, None]


def blur_matrix(size: int, sigma: float | Tensor, device: torch.device) -> Tensor:
    """Return the [size, size] matrix that applies a Gaussian blur of `sigma` pixels along one axis."""
    steps = torch.arange(size, device=device)
    weights = (-((steps - steps[:, None]) / sigma).square() / 2).clamp(min=-30).exp()
    return weights / weights.sum(-1, keepdim=True)


def gaussian_blur(pixels: Tensor, sigma: float) -> Tensor:
    """Blur the images with a Gaussian whose standard deviation is `sigma`."""
    vertical, horizontal = (blur_matrix(size, sigma * mean_side(pixels), pixels.device) for size in pixels.shape[-2:])
    return vertical @ pixels @ horizontal.T


def kernel_grid(pixels: Tensor, radius: float) -> tuple[Tensor, Tensor]:
    """Return the x and y offsets, in pixels, of the cells of a square kernel whose radius is `radius` pixels."""
    steps = torch.arange(-math.ceil(radius), math.ceil(radius) + 1, device=pixels.device, dtype=torch.float32)
    return steps, steps[:, None]


def convolve(pixels: Tensor, kernels: Tensor) -> Tensor:
    """Convolve the images with one [size, size] kernel or with [image, 1, size, size] kernels, scaled to sum to 1."""
    radius, (height, width) = kernels.shape[-1] // 2, pixels.shape[-2:]
    # The padded size is a multiple of 16, for which the FFT is quick.
    size = [math.ceil((length + 2 * radius) / 16) * 16 for length in (height, width)]
    padded = functional.pad(pixels, (radius, size[1] - width - radius, radius, size[0] - height - radius), "replicate")
    spectrum = torch.fft.rfft2(padded) * torch.fft.rfft2(kernels / kernels.sum((-2, -1), keepdim=True), size)
    result: Tensor = torch.fft.irfft2(spectrum, size)
    return result[..., 2 * radius : 2 * radius + height, 2 * radius : 2 * radius + width]


def line_blur(pixels: Tensor, length: float, angles: Tensor) -> Tensor:
    """Smear each image along a line of the given length, at its own angle in radians from the horizontal."""
    half_length = length * mean_side(pixels) / 2
    (x, y), angles = kernel_grid(pixels, half_length), angles.view(-1, 1, 1, 1)
    along, perpendicular = x * angles.cos() + y * angles.sin(), y * angles.cos() - x * angles.sin()
    return convolve(pixels, (half_length + 0.5 - along.abs()).clamp(0, 1) * (1 - perpendicular.abs()).clamp(min=0))


def resize_like(pixels: Tensor, like: Tensor) -> Tensor:
    """Resize the images bilinearly to the height and width of `like`."""
    return functional.interpolate(pixels, like.shape[-2:], mode="bilinear")


def area_resize(pixels: Tensor, height: int, width: int) -> Tensor:
    """Resize as `interpolate(mode="area")` does, which fails on Apple GPUs unless the new size divides the old."""

    def averaging_matrix(old: int, new: int) -> Tensor:
        source, target = torch.arange(old, device=pixels.device), torch.arange(new, device=pixels.device)[:, None]
        overlaps = ((source + 1) * new > target * old) & (source * new < (target + 1) * old)
        return overlaps / overlaps.sum(1, keepdim=True)

    return averaging_matrix(pixels.shape[-2], height) @ pixels @ averaging_matrix(pixels.shape[-1], width).T


def fractal_noise(like: Tensor, roughness: float, coarsest: int = 3) -> Tensor:
    """Return a channel of fractal noise from 0 to 1 for each image of `like`.

    The first octave has `coarsest` cells along a side, and each finer one has `roughness` times the strength of the
    last.
    """
    field, strength = uniform_per_image(like, 1, coarsest, coarsest), 1.0
    while 2 * field.shape[-1] <= min(mean_side(like), 200):
        strength *= roughness
        field = functional.interpolate(field, scale_factor=2, mode="bilinear")
        field += strength * uniform_per_image(like, *field.shape[1:])
    low, high = field.amin((2, 3), keepdim=True), field.amax((2, 3), keepdim=True)
    return resize_like((field - low) / (high - low), like)


def resample(pixels: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Take each output pixel from the position (x, y) of its image. Positions run from -1 to 1, and borders repeat."""
    height, width = pixels.shape[-2:]
    clamped = x.clamp(1 / width - 1, 1 - 1 / width), y.clamp(1 / height - 1, 1 - 1 / height)
    grid = torch.stack(torch.broadcast_tensors(*clamped), -1).expand(len(pixels), -1, -1, -1)
    return functional.grid_sample(pixels, grid, align_corners=False)


def blank_canvas(like: Tensor, max_side: int) -> Tensor:
    """Return black one-channel images with the aspect ratio of `like` and a mean side of at most `max_side` pixels.

    Snowflakes and raindrops are drawn on these, so that they cover the same share of a photo at any resolution.
    """
    scale = min(1, max_side / mean_side(like))
    return like.new_zeros(len(like), 1, *(max(round(scale * size), 1) for size in like.shape[-2:]))
