"""The 15 corruptions of ImageNet-C (Hendrycks and Dietterich, 2019) and four road conditions, for batches of images.

Each corruption takes float [image, 3, height, width] pixels from 0 to 1 and a `level` from 0 to 4, which is the
severity less one. It draws from torch's generator. `docs/robustness.md` says where they differ from the originals.
"""

import io
import math
from collections.abc import Callable
from functools import cache

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from curbside.images.filters import (
    area_resize,
    blank_canvas,
    convolve,
    fractal_noise,
    gaussian_blur,
    kernel_grid,
    line_blur,
    mean_side,
    pixel_grid,
    resample,
    resize_like,
    uniform_per_image,
)

SEVERITIES = 5
_KINDS_PER_BATCH = 4


def _resolution_factor(pixels: Tensor) -> float:
    """Return a factor of at most 1 that makes a corruption milder on images smaller than 224 pixels.

    CIFAR-10-C is milder too, because a tiny image has few neighbouring pixels over which noise averages out.
    """
    return math.sqrt(min(max(mean_side(pixels) / 224, 0.1), 1))


def gaussian_noise(pixels: Tensor, level: int) -> Tensor:
    """Add independent normal noise to every value."""
    sigma = (0.08, 0.12, 0.18, 0.26, 0.38)[level] * _resolution_factor(pixels)
    return torch.randn_like(pixels).mul_(sigma).add_(pixels)


def shot_noise(pixels: Tensor, level: int) -> Tensor:
    """Replace each value by a noisy photon count, as a sensor does in poor light."""
    photons = (60, 25, 12, 5, 3)[level] / _resolution_factor(pixels) ** 2
    # A normal approximation with a term for skew is ten times faster than drawing Poisson counts.
    mean, normal = pixels * photons, torch.randn_like(pixels)
    return (mean + mean.sqrt() * normal + (normal.square() - 1) / 6 * mean.clamp(max=1)).round_().div_(photons)


def impulse_noise(pixels: Tensor, level: int) -> Tensor:
    """Set a random share of the values to 0 or 1 (salt-and-pepper noise)."""
    share, draws = (0.03, 0.06, 0.09, 0.17, 0.27)[level] * _resolution_factor(pixels), torch.rand_like(pixels)
    return torch.where(draws < share, (draws < share / 2).float(), pixels)


def defocus_blur(pixels: Tensor, level: int) -> Tensor:
    """Blur with a disc, as a lens that is out of focus does."""
    radius = (0.018, 0.025, 0.033, 0.042, 0.052)[level] * mean_side(pixels)
    return convolve(pixels, (radius + 0.5 - torch.hypot(*kernel_grid(pixels, radius))).clamp(0, 1))


def glass_blur(pixels: Tensor, level: int) -> Tensor:
    """Displace each pixel at random and then blur, as frosted glass does."""
    sigma, reach = (0.003, 0.004, 0.005, 0.006, 0.008)[level], (0.025, 0.035, 0.05, 0.06, 0.075)[level]
    (grid_x, grid_y), jitter = pixel_grid(pixels), reach * (2 * uniform_per_image(pixels, 2, *pixels.shape[-2:]) - 1)
    return gaussian_blur(resample(pixels, grid_x + jitter[:, 0], grid_y + jitter[:, 1]), sigma)


def motion_blur(pixels: Tensor, level: int) -> Tensor:
    """Smear each image along a random direction within 45° of the horizontal."""
    return line_blur(pixels, (0.045, 0.07, 0.1, 0.135, 0.17)[level], (uniform_per_image(pixels) - 0.5) * (math.pi / 2))


def zoom_blur(pixels: Tensor, level: int) -> Tensor:
    """Smear each image outward from its centre, as zooming during the exposure does."""
    # Each round averages the image with a zoomed copy, so four rounds average sixteen zooms.
    grid_x, grid_y = pixel_grid(pixels)
    for halvings in range(1, 5):
        scale = (1.11, 1.16, 1.21, 1.26, 1.33)[level] ** -(0.5**halvings)
        rows, columns = (
            (1 - ((scale * axis.view(-1, 1) - axis.view(1, -1)) * (len(axis) / 2)).abs()).clamp(min=0)
            for axis in (grid_y, grid_x)
        )
        pixels = (pixels + rows @ pixels @ columns.T) / 2
    return pixels


def snow(pixels: Tensor, level: int) -> Tensor:
    """Whiten the scene and overlay streaks of falling snow."""
    blank = blank_canvas(pixels, 96)
    flakes = (torch.rand_like(blank) < (0.02, 0.035, 0.05, 0.065, 0.08)[level]).float()
    flakes = line_blur(flakes, 0.03 + 0.012 * level, (0.5 + uniform_per_image(pixels)) * (math.pi / 2))
    white = torch.maximum(pixels, pixels.mean(1, keepdim=True) * 1.5 + 0.5).clamp_(max=1)
    cover = resize_like(flakes * (0.03 + 0.012 * level) * mean_side(blank) * 0.8, pixels).clamp_(0, 0.9)
    return torch.lerp(pixels, white, (0.15, 0.22, 0.3, 0.37, 0.45)[level]) * (1 - cover) + cover


def frost(pixels: Tensor, level: int) -> Tensor:
    """Overlay bluish patches and needles of ice."""
    blank = blank_canvas(pixels, 160)
    needles = sum(
        line_blur((torch.rand_like(blank) < 0.02).float(), 0.09, uniform_per_image(pixels) * math.pi) for _ in range(3)
    ) * (0.05 * mean_side(blank))
    patches = fractal_noise(blank, 0.75)
    ice = resize_like(0.25 + patches * (0.45 + needles), pixels) * pixels.new_tensor([0.85, 0.94, 1]).view(3, 1, 1)
    return (1, 0.8, 0.7, 0.65, 0.6)[level] * pixels + (0.35, 0.5, 0.6, 0.68, 0.75)[level] * ice


def fog(pixels: Tensor, level: int) -> Tensor:
    """Blend toward light grey, with a density that varies across the image."""
    density = (0.4, 0.52, 0.63, 0.73, 0.82)[level]
    return torch.lerp(pixels, pixels.new_tensor(0.78), 1 - (1 - density) ** (0.5 + fractal_noise(pixels, 0.5)))


def brightness(pixels: Tensor, level: int) -> Tensor:
    """Raise each pixel's HSV value, keeping its hue and saturation."""
    value = pixels.amax(1, keepdim=True) + 0.02
    return (pixels + 0.02) * ((value + 0.1 * (level + 1)).clamp(max=1) / value)


def contrast(pixels: Tensor, level: int) -> Tensor:
    """Pull each channel toward its mean."""
    remaining = (0.4, 0.3, 0.2, 0.1, 0.05)[level] ** _resolution_factor(pixels) ** 0.5
    return torch.lerp(pixels.mean((2, 3), keepdim=True), pixels, remaining)


def elastic_transform(pixels: Tensor, level: int) -> Tensor:
    """Displace the pixels by a smooth random field."""
    (grid_x, grid_y), field = pixel_grid(pixels), torch.randn(len(pixels), 2, 12, 12, device=pixels.device)
    field = functional.interpolate(field * (0.015, 0.022, 0.03, 0.04, 0.05)[level], pixels.shape[-2:], mode="bicubic")
    return resample(pixels, grid_x + field[:, 0], grid_y + field[:, 1])


def pixelate(pixels: Tensor, level: int) -> Tensor:
    """Shrink each image, and enlarge it again without smoothing."""
    scale = (0.6, 0.5, 0.4, 0.3, 0.25)[level] ** _resolution_factor(pixels) ** 0.35 * min(1, 224 / mean_side(pixels))
    small = area_resize(pixels, *(max(round(scale * size), 1) for size in pixels.shape[-2:]))
    return functional.interpolate(small, pixels.shape[-2:], mode="nearest-exact")


def jpeg_compression(pixels: Tensor, level: int) -> Tensor:
    """Apply the lossy steps of JPEG: chroma subsampling, then quantisation of each 8×8 block's cosine transform."""
    (height, width), device = pixels.shape[-2:], pixels.device
    tables = _jpeg_tables(round((25, 18, 15, 10, 7)[level] / _resolution_factor(pixels))).to(device)
    steps = torch.arange(8.0, device=device)
    cosines = functional.normalize(torch.cos((steps + 0.5) * steps[:, None] * (math.pi / 8)))
    transform = torch.kron(cosines, cosines)

    def quantise(planes: Tensor, table: Tensor) -> Tensor:
        blocks = planes.unflatten(3, (-1, 8)).unflatten(2, (-1, 8)).transpose(3, 4).flatten(4)
        blocks = ((blocks @ (transform.T / table)).round_() * table) @ transform
        return torch.unflatten(blocks, 4, (8, 8)).transpose(3, 4).reshape(planes.shape)

    rgb_to_ycbcr = pixels.new_tensor([[0.299, 0.587, 0.114], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]])
    padded = functional.pad(pixels - 0.5, (0, -width % 16, 0, -height % 16), "replicate")
    planes = (rgb_to_ycbcr @ padded.flatten(2)).view_as(padded)
    chroma = resize_like(quantise(functional.avg_pool2d(planes[:, 1:], 2), tables[1]), planes)
    planes = torch.cat([quantise(planes[:, :1], tables[0]), chroma], 1)
    restored: Tensor = rgb_to_ycbcr.inverse() @ planes.flatten(2)
    return restored.view_as(padded)[..., :height, :width] + 0.5


@cache
def _jpeg_tables(quality: int) -> Tensor:
    """Return Pillow's luma and chroma quantisation tables for a quality, as [2, 64], scaled for pixels from 0 to 1."""
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "JPEG", quality=quality)
    return torch.tensor(list(Image.open(file).quantization.values())) / 255  # type: ignore[attr-defined]


def rain(pixels: Tensor, level: int) -> Tensor:
    """Darken and soften the scene, and overlay nearly vertical streaks."""
    blank, length = blank_canvas(pixels, 224), 0.12 + 0.02 * level
    drops = (torch.rand_like(blank) < (0.1, 0.18, 0.27, 0.38, 0.5)[level] / (length * mean_side(blank))).float()
    angles = math.pi / 2 + 0.7 * (uniform_per_image(pixels) - 0.5)
    drops = line_blur(drops, length, angles) * (0.45 * length * mean_side(blank))
    wet = gaussian_blur(pixels, 0.002 + 0.002 * level) * (0.9 - 0.06 * level) + 0.02 * level
    return torch.lerp(wet, pixels.new_tensor(0.8), resize_like(drops, pixels).clamp_(0, 0.7))


def night(pixels: Tensor, level: int) -> Tensor:
    """Dim and desaturate the scene, tint it blue and add sensor noise."""
    light = (0.6, 0.45, 0.33, 0.24, 0.17)[level] * pixels.new_tensor([0.85, 0.92, 1.1]).view(3, 1, 1)
    dimmed = torch.lerp(pixels, pixels.mean(1, keepdim=True), 0.1 * (level + 1)) * light
    return dimmed + torch.randn_like(pixels) * (0.006 * (level + 1) * _resolution_factor(pixels))


def glare(pixels: Tensor, level: int) -> Tensor:
    """Overlay a warm glow around a random point, as a low sun or a headlight does."""
    (grid_x, grid_y), (x, y) = pixel_grid(pixels), (1.4 * uniform_per_image(pixels, 2, 1, 1, 1) - 0.7).unbind(1)
    distance = ((grid_x - x).square() + (grid_y - y).square()) / (0.25, 0.33, 0.42, 0.52, 0.65)[level] ** 2
    glow = (0.8 * (-distance).clamp(min=-30).exp() + 0.35 / (1 + distance)).clamp_(max=1)
    return torch.lerp(pixels, pixels.new_tensor([1, 0.98, 0.9]).view(3, 1, 1), glow)


def occlusion(pixels: Tensor, level: int) -> Tensor:
    """Cover a random rectangle of each image with a flat colour."""
    (grid_x, grid_y), half_side = pixel_grid(pixels), (0.03, 0.06, 0.1, 0.15, 0.2)[level] ** 0.5
    x, y, log_aspect = (2 * uniform_per_image(pixels, 3, 1, 1, 1) - 1).unbind(1)
    half_width, half_height = half_side * (0.5 * log_aspect).exp(), half_side * (-0.5 * log_aspect).exp()
    in_columns = (grid_x - x * (1 - half_width)).abs() < half_width
    in_rows = (grid_y - y * (1 - half_height)).abs() < half_height
    tint = 1.5 * uniform_per_image(pixels, 1, 1, 1) + 0.4 * uniform_per_image(pixels, 3, 1, 1)
    return torch.where(in_columns & in_rows, pixels.mean((2, 3), keepdim=True) * tint, pixels)


CORRUPTIONS: dict[str, Callable[[Tensor, int], Tensor]] = {
    kind.__name__: kind
    for kind in (
        *(gaussian_noise, shot_noise, impulse_noise, defocus_blur, glass_blur, motion_blur, zoom_blur, snow, frost),
        *(fog, brightness, contrast, elastic_transform, pixelate, jpeg_compression, rain, night, glare, occlusion),
    )
}
# Robust training uses only these kinds, so that the others can show how far robustness carries over. The values are
# sampling weights: the kinds that cause the most errors are drawn most often, as are the higher severities.
TRAINING_CORRUPTIONS = {"snow": 6, "fog": 4, "gaussian_noise": 3, "occlusion": 3, "night": 2} | dict.fromkeys(
    ["defocus_blur", "motion_blur", "contrast", "pixelate", "jpeg_compression"], 1
)
_SEVERITY_WEIGHTS = (1, 1, 2, 3, 3)


def corrupt(pixels: Tensor, kind: str, severity: int) -> Tensor:
    """Apply one of `CORRUPTIONS` at a severity from 1 to 5, to whole-valued float pixels from 0 to 255."""
    return CORRUPTIONS[kind](pixels / 255, severity - 1).mul_(255).clamp_(0, 255).round_()


def corrupt_randomly(pixels: Tensor) -> Tensor:
    """Split a training batch into a few chunks, and `corrupt` each with a random kind and severity."""
    chunks, names = pixels.chunk(_KINDS_PER_BATCH), list(TRAINING_CORRUPTIONS)
    kinds, levels = (
        torch.tensor([*weights], dtype=torch.float32).multinomial(len(chunks), replacement=True).tolist()
        for weights in (TRAINING_CORRUPTIONS.values(), _SEVERITY_WEIGHTS)
    )
    draws = zip(chunks, kinds, levels, strict=True)
    return torch.cat([corrupt(chunk, names[kind], level + 1) for chunk, kind, level in draws])
