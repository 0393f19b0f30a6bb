"""Augmentation that uses the car's box: it reframes the car as other sellers would, or cuts part of it off."""

import torch
from torch.nn import functional

from curbside.models.triage_classes import INPUT_SIDE, MIRRORED_VIEWS, USABILITY_CLASSES

CUT_OFF = USABILITY_CLASSES.index("close-up or cut off")


def uniform(low, high, *shape):
    return low + (high - low) * torch.rand(shape)


def sample_windows(boxes, whole_car):
    """Return the box of each photo to show, and a mask of the photos whose car that box cuts off on purpose."""
    size, extent = len(boxes), (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
    outward, full_box = torch.tensor([-1.0, -1, 1, 1]), torch.tensor([0.0, 0, 1, 1]).expand(size, 4)
    window = full_box + outward * uniform(-0.08, 0.04, size, 4)
    # Dealers crop tightly and may clip a tyre, which still counts as the whole car.
    margins = uniform(-0.01, 0.12, size, 1) + uniform(-0.015, 0.03, size, 4)
    margins[:, 3] -= uniform(0, 0.09, size)
    reframed = torch.lerp(boxes + outward * extent * margins, full_box, uniform(-0.7, 1.5, size, 1).clamp(0, 1.15))
    # A fifth off the length loses a lamp or a wheel; it takes more off the height to lose as much.
    cut_share = torch.stack([uniform(0.2, 0.6, size), uniform(0.35, 0.6, size)], 1).repeat(1, 2)
    edge_weights = functional.one_hot(torch.multinomial(torch.tensor([4.0, 1, 4, 1]), size, True), 4)
    edge_weights = edge_weights + edge_weights.roll(1, 1) * uniform(-1.5, 1, size, 1).clamp(min=0)
    cut_into = torch.where(edge_weights > 0, boxes - outward * extent * edge_weights * cut_share, reframed)
    cut = whole_car & (torch.rand(size) < 0.18)
    return torch.where(cut[:, None], cut_into, torch.where(whole_car[:, None], reframed, window)), cut


def distort(frames, usability, views, boxes, shows_exterior):
    """Augment uint8 frames. Return float pixels, and the usability targets, view targets and boxes to match."""
    size = len(frames)
    window, cut = sample_windows(boxes, (usability[:, 0] > 0.8) & (shows_exterior > 0.5))
    usability = torch.where(cut[:, None], functional.one_hot(torch.tensor(CUT_OFF), len(USABILITY_CLASSES)), usability)
    window_size = window[:, 2:] - window[:, :2]
    boxes = ((boxes - window[:, :2].repeat(1, 2)) / window_size.repeat(1, 2)).clamp(0, 1)
    mirror, angle = torch.rand(size) < 0.5, uniform(-0.04, 0.04, size)
    boxes = torch.where(
        mirror[:, None], torch.stack([1 - boxes[:, 2], boxes[:, 1], 1 - boxes[:, 0], boxes[:, 3]], 1), boxes
    )
    views = torch.where(mirror[:, None], views[:, MIRRORED_VIEWS], views)
    flip = 1 - 2 * mirror.float()
    x_axis, y_axis = (
        torch.stack([flip, angle], 1) * window_size,
        torch.stack([-angle * flip, torch.ones(size)], 1) * window_size,
    )
    grid = functional.affine_grid(
        torch.stack([x_axis, y_axis, window[:, :2] + window[:, 2:] - 1], 2), (size, 3, INPUT_SIDE, INPUT_SIDE), False
    )
    pixels = functional.grid_sample(
        frames.permute(0, 3, 1, 2).float(), grid, padding_mode="border", align_corners=False
    )
    return recolour(pixels), usability, views, boxes


def recolour(pixels):
    """Randomly mix the colour channels, change the exposure, and paint a rectangle on a quarter of the images."""
    size = len(pixels)
    grey, permutation = torch.full((3, 3), 1 / 3), torch.eye(3)[torch.rand(size, 3).argsort(1)]
    permutation = torch.where(torch.rand(size, 1, 1) < 0.25, permutation, torch.eye(3))
    mixing = (
        torch.lerp(grey, permutation, uniform(0.3, 1.5, size, 1, 1))
        * uniform(0.92, 1.08, size, 3, 1)
        * uniform(0.65, 1.3, size, 1, 1)
    )
    pixels = torch.baddbmm(uniform(-25, 25, size, 1, 1), mixing, pixels.flatten(2)).clamp_(0, 255).view_as(pixels)
    for image in pixels[: size // 4]:  # The rectangles imitate banners, watermarks and hidden plates.
        banner = torch.rand(()) < 0.5
        height, width = int(uniform(6, 24)), INPUT_SIDE if banner else int(uniform(15, 60))
        top = int(torch.randint(2, ())) * (INPUT_SIDE - height) if banner else int(uniform(0, INPUT_SIDE - height))
        left = int(uniform(0, INPUT_SIDE - width))
        image[:, top : top + height, left : left + width] = torch.lerp(
            uniform(0, 255, 1, 1, 1), uniform(0, 255, 3, 1, 1), 0.4
        )
    return pixels
