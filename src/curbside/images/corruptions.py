"""ImageNet-C's 15 kinds of corruption (Hendrycks and Dietterich, 2019) and four of the road, for batches of any size.

Each takes float [picture, 3, height, width] from 0 to 1 and a severity from 0 to 4, and draws from torch's generator.
`docs/robustness.md` says where they differ from the originals.
"""

import io
import math
from collections.abc import Callable
from functools import cache

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from curbside.images import filters
from curbside.images.filters import blurred, canvas, clouds, places, resized, side_of, streaked, uniform

SEVERITIES = 5
_KINDS_IN_A_BATCH = 4


def _grain(pixels: Tensor) -> float:
    """Noise is milder on tiny pictures, as in CIFAR-10-C: they have no neighbouring pixels to average it away."""
    return math.sqrt(min(max(side_of(pixels) / 224, 0.1), 1))


def gaussian_noise(pixels: Tensor, at: int) -> Tensor:
    return torch.randn_like(pixels).mul_((0.08, 0.12, 0.18, 0.26, 0.38)[at] * _grain(pixels)).add_(pixels)


def shot_noise(pixels: Tensor, at: int) -> Tensor:
    photons = (60, 25, 12, 5, 3)[at] / _grain(pixels) ** 2
    # Poisson counts by their normal approximation with a term for skew: ten times faster than drawing them.
    mean, normal = pixels * photons, torch.randn_like(pixels)
    return (mean + mean.sqrt() * normal + (normal.square() - 1) / 6 * mean.clamp(max=1)).round_().div_(photons)


def impulse_noise(pixels: Tensor, at: int) -> Tensor:
    share, draws = (0.03, 0.06, 0.09, 0.17, 0.27)[at] * _grain(pixels), torch.rand_like(pixels)
    return torch.where(draws < share, (draws < share / 2).float(), pixels)


def defocus_blur(pixels: Tensor, at: int) -> Tensor:
    radius = (0.018, 0.025, 0.033, 0.042, 0.052)[at] * side_of(pixels)
    return filters.convolved(pixels, (radius + 0.5 - torch.hypot(*filters.offsets(pixels, radius))).clamp(0, 1))


def glass_blur(pixels: Tensor, at: int) -> Tensor:
    sigma, reach = (0.003, 0.004, 0.005, 0.006, 0.008)[at], (0.025, 0.035, 0.05, 0.06, 0.075)[at]
    (across, down), jitter = places(pixels), reach * (2 * uniform(pixels, 2, *pixels.shape[-2:]) - 1)
    return blurred(filters.sampled(pixels, across + jitter[:, 0], down + jitter[:, 1]), sigma)


def motion_blur(pixels: Tensor, at: int) -> Tensor:
    return streaked(pixels, (0.045, 0.07, 0.1, 0.135, 0.17)[at], (uniform(pixels) - 0.5) * (math.pi / 2))


def zoom_blur(pixels: Tensor, at: int) -> Tensor:
    # Each round averages the picture with a zoomed copy, so four rounds average sixteen zooms.
    across, down = places(pixels)
    for halvings in range(1, 5):
        scale = (1.11, 1.16, 1.21, 1.26, 1.33)[at] ** -(0.5**halvings)
        rows, columns = (
            (1 - ((scale * own.view(-1, 1) - own.view(1, -1)) * (len(own) / 2)).abs()).clamp(min=0)
            for own in (down, across)
        )
        pixels = (pixels + rows @ pixels @ columns.T) / 2
    return pixels


def snow(pixels: Tensor, at: int) -> Tensor:
    blank = canvas(pixels, 96)
    flakes = (torch.rand_like(blank) < (0.02, 0.035, 0.05, 0.065, 0.08)[at]).float()
    flakes = streaked(flakes, 0.03 + 0.012 * at, (0.5 + uniform(pixels)) * (math.pi / 2))
    white = torch.maximum(pixels, pixels.mean(1, keepdim=True) * 1.5 + 0.5).clamp_(max=1)
    cover = resized(flakes * (0.03 + 0.012 * at) * side_of(blank) * 0.8, pixels).clamp_(0, 0.9)
    return torch.lerp(pixels, white, (0.15, 0.22, 0.3, 0.37, 0.45)[at]) * (1 - cover) + cover


def frost(pixels: Tensor, at: int) -> Tensor:
    blank = canvas(pixels, 160)
    needles = sum(
        streaked((torch.rand_like(blank) < 0.02).float(), 0.09, uniform(pixels) * math.pi) for _ in range(3)
    ) * (0.05 * side_of(blank))
    patches = clouds(blank, 0.75)
    ice = resized(0.25 + patches * (0.45 + needles), pixels) * pixels.new_tensor([0.85, 0.94, 1]).view(3, 1, 1)
    return (1, 0.8, 0.7, 0.65, 0.6)[at] * pixels + (0.35, 0.5, 0.6, 0.68, 0.75)[at] * ice


def fog(pixels: Tensor, at: int) -> Tensor:
    density = (0.4, 0.52, 0.63, 0.73, 0.82)[at]
    return torch.lerp(pixels, pixels.new_tensor(0.78), 1 - (1 - density) ** (0.5 + clouds(pixels, 0.5)))


def brightness(pixels: Tensor, at: int) -> Tensor:
    value = pixels.amax(1, keepdim=True) + 0.02
    return (pixels + 0.02) * ((value + 0.1 * (at + 1)).clamp(max=1) / value)


def contrast(pixels: Tensor, at: int) -> Tensor:
    return torch.lerp(
        pixels.mean((2, 3), keepdim=True), pixels, (0.4, 0.3, 0.2, 0.1, 0.05)[at] ** _grain(pixels) ** 0.5
    )


def elastic_transform(pixels: Tensor, at: int) -> Tensor:
    (across, down), field = places(pixels), torch.randn(len(pixels), 2, 12, 12, device=pixels.device)
    field = functional.interpolate(field * (0.015, 0.022, 0.03, 0.04, 0.05)[at], pixels.shape[-2:], mode="bicubic")
    return filters.sampled(pixels, across + field[:, 0], down + field[:, 1])


def pixelate(pixels: Tensor, at: int) -> Tensor:
    scale = (0.6, 0.5, 0.4, 0.3, 0.25)[at] ** _grain(pixels) ** 0.35 * min(1, 224 / side_of(pixels))
    small = filters.area_resized(pixels, *(max(round(scale * size), 1) for size in pixels.shape[-2:]))
    return functional.interpolate(small, pixels.shape[-2:], mode="nearest-exact")


def jpeg_compression(pixels: Tensor, at: int) -> Tensor:
    """JPEG's own steps, short of the lossless ones: halved colour, 8×8 cosine transforms and rounding."""
    (height, width), device = pixels.shape[-2:], pixels.device
    tables = _jpeg_tables(round((25, 18, 15, 10, 7)[at] / _grain(pixels))).to(device)
    steps = torch.arange(8.0, device=device)
    cosines = functional.normalize(torch.cos((steps + 0.5) * steps[:, None] * (math.pi / 8)))
    transform = torch.kron(cosines, cosines)

    def rounded(planes: Tensor, table: Tensor) -> Tensor:
        blocks = planes.unflatten(3, (-1, 8)).unflatten(2, (-1, 8)).transpose(3, 4).flatten(4)
        blocks = ((blocks @ (transform.T / table)).round_() * table) @ transform
        return torch.unflatten(blocks, 4, (8, 8)).transpose(3, 4).reshape(planes.shape)

    mix = pixels.new_tensor([[0.299, 0.587, 0.114], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]])
    padded = functional.pad(pixels - 0.5, (0, -width % 16, 0, -height % 16), "replicate")
    planes = (mix @ padded.flatten(2)).view_as(padded)
    colour = resized(rounded(functional.avg_pool2d(planes[:, 1:], 2), tables[1]), planes)
    planes = torch.cat([rounded(planes[:, :1], tables[0]), colour], 1)
    restored: Tensor = mix.inverse() @ planes.flatten(2)
    return restored.view_as(padded)[..., :height, :width] + 0.5


@cache
def _jpeg_tables(quality: int) -> Tensor:
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "JPEG", quality=quality)
    return torch.tensor(list(Image.open(file).quantization.values())) / 255  # type: ignore[attr-defined]


def rain(pixels: Tensor, at: int) -> Tensor:
    blank, length = canvas(pixels, 224), 0.12 + 0.02 * at
    drops = (torch.rand_like(blank) < (0.1, 0.18, 0.27, 0.38, 0.5)[at] / (length * side_of(blank))).float()
    drops = streaked(drops, length, math.pi / 2 + 0.7 * (uniform(pixels) - 0.5)) * (0.45 * length * side_of(blank))
    wet = blurred(pixels, 0.002 + 0.002 * at) * (0.9 - 0.06 * at) + 0.02 * at
    return torch.lerp(wet, pixels.new_tensor(0.8), resized(drops, pixels).clamp_(0, 0.7))


def night(pixels: Tensor, at: int) -> Tensor:
    light = (0.6, 0.45, 0.33, 0.24, 0.17)[at] * pixels.new_tensor([0.85, 0.92, 1.1]).view(3, 1, 1)
    dimmed = torch.lerp(pixels, pixels.mean(1, keepdim=True), 0.1 * (at + 1)) * light
    return dimmed + torch.randn_like(pixels) * (0.006 * (at + 1) * _grain(pixels))


def glare(pixels: Tensor, at: int) -> Tensor:
    (across, down), (x, y) = places(pixels), (1.4 * uniform(pixels, 2, 1, 1, 1) - 0.7).unbind(1)
    distance = ((across - x).square() + (down - y).square()) / (0.25, 0.33, 0.42, 0.52, 0.65)[at] ** 2
    glow = (0.8 * (-distance).clamp(min=-30).exp() + 0.35 / (1 + distance)).clamp_(max=1)
    return torch.lerp(pixels, pixels.new_tensor([1, 0.98, 0.9]).view(3, 1, 1), glow)


def occlusion(pixels: Tensor, at: int) -> Tensor:
    (across, down), half = places(pixels), (0.03, 0.06, 0.1, 0.15, 0.2)[at] ** 0.5
    x, y, shape = (2 * uniform(pixels, 3, 1, 1, 1) - 1).unbind(1)
    wide, high = half * (0.5 * shape).exp(), half * (-0.5 * shape).exp()
    covered = ((across - x * (1 - wide)).abs() < wide) & ((down - y * (1 - high)).abs() < high)
    return torch.where(
        covered,
        pixels.mean((2, 3), keepdim=True) * (1.5 * uniform(pixels, 1, 1, 1) + 0.4 * uniform(pixels, 3, 1, 1)),
        pixels,
    )


CORRUPTIONS: dict[str, Callable[[Tensor, int], Tensor]] = {
    kind.__name__: kind
    for kind in (
        *(gaussian_noise, shot_noise, impulse_noise, defocus_blur, glass_blur, motion_blur, zoom_blur, snow, frost),
        *(fog, brightness, contrast, elastic_transform, pixelate, jpeg_compression, rain, night, glare, occlusion),
    )
}
# Robust training uses these alone, so that the others can show how far it carries over. Those that cause the
# most errors are drawn most often, as are the higher severities.
TRAINING_CORRUPTIONS = {"snow": 6, "fog": 4, "gaussian_noise": 3, "occlusion": 3, "night": 2} | dict.fromkeys(
    ["defocus_blur", "motion_blur", "contrast", "pixelate", "jpeg_compression"], 1
)
_SEVERITY_WEIGHTS = (1, 1, 2, 3, 3)


def corrupt(pixels: Tensor, kind: str, severity: int) -> Tensor:
    """Whole numbers from 0 to 255, in and out. `severity` is from 1 to 5."""
    return CORRUPTIONS[kind](pixels / 255, severity - 1).mul_(255).clamp_(0, 255).round_()


def corrupt_randomly(pixels: Tensor) -> Tensor:
    parts = pixels.chunk(_KINDS_IN_A_BATCH)
    kinds, severities = (
        torch.tensor([*weights], dtype=torch.float32).multinomial(len(parts), replacement=True).tolist()
        for weights in (TRAINING_CORRUPTIONS.values(), _SEVERITY_WEIGHTS)
    )
    return torch.cat(
        [
            corrupt(part, list(TRAINING_CORRUPTIONS)[kind], at + 1)
            for part, kind, at in zip(parts, kinds, severities, strict=True)
        ]
    )
