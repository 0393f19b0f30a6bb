"""Augmentation that knows where the car is: it reframes it as other sellers would, or cuts it off."""

import torch
from torch.nn import functional

from curbside.inference.triage_network import SIDE
from curbside.models.triage_classes import MIRRORED_VIEWS, USABILITY_CLASSES

CUT_OFF = USABILITY_CLASSES.index("close-up or cut off")


def between(low, high, *shape):
    return low + (high - low) * torch.rand(shape)


def windows(boxes, whole_car):
    """The part of each photo to show, and which were cut into on purpose."""
    size, extent = len(boxes), (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
    outward, everything = torch.tensor([-1.0, -1, 1, 1]), torch.tensor([0.0, 0, 1, 1]).expand(size, 4)
    window = everything + outward * between(-0.08, 0.04, size, 4)
    # Dealers crop tightly and may clip a tyre, which still counts as the whole car.
    margins = between(-0.01, 0.12, size, 1) + between(-0.015, 0.03, size, 4)
    margins[:, 3] -= between(0, 0.09, size)
    reframed = torch.lerp(boxes + outward * extent * margins, everything, between(-0.7, 1.5, size, 1).clamp(0, 1.15))
    # A fifth off the length loses a lamp or a wheel; it takes more off the height to lose as much.
    lost = torch.stack([between(0.2, 0.6, size), between(0.35, 0.6, size)], 1).repeat(1, 2)
    sides = functional.one_hot(torch.multinomial(torch.tensor([4.0, 1, 4, 1]), size, True), 4)
    sides = sides + sides.roll(1, 1) * between(-1.5, 1, size, 1).clamp(min=0)
    cut_into = torch.where(sides > 0, boxes - outward * extent * sides * lost, reframed)
    cut = whole_car & (torch.rand(size) < 0.18)
    return torch.where(cut[:, None], cut_into, torch.where(whole_car[:, None], reframed, window)), cut


def distort(frames, kinds, views, boxes, outside):
    size = len(frames)
    window, cut = windows(boxes, (kinds[:, 0] > 0.8) & (outside > 0.5))
    kinds = torch.where(cut[:, None], functional.one_hot(torch.tensor(CUT_OFF), len(USABILITY_CLASSES)), kinds)
    reach = window[:, 2:] - window[:, :2]
    boxes = ((boxes - window[:, :2].repeat(1, 2)) / reach.repeat(1, 2)).clamp(0, 1)
    mirror, turn = torch.rand(size) < 0.5, between(-0.04, 0.04, size)
    boxes = torch.where(
        mirror[:, None], torch.stack([1 - boxes[:, 2], boxes[:, 1], 1 - boxes[:, 0], boxes[:, 3]], 1), boxes
    )
    views = torch.where(mirror[:, None], views[:, MIRRORED_VIEWS], views)
    flip = 1 - 2 * mirror.float()
    across, down = torch.stack([flip, turn], 1) * reach, torch.stack([-turn * flip, torch.ones(size)], 1) * reach
    grid = functional.affine_grid(
        torch.stack([across, down, window[:, :2] + window[:, 2:] - 1], 2), (size, 3, SIDE, SIDE), False
    )
    pixels = functional.grid_sample(
        frames.permute(0, 3, 1, 2).float(), grid, padding_mode="border", align_corners=False
    )
    return recoloured(pixels), kinds, views, boxes


def recoloured(pixels):
    size = len(pixels)
    grey, own = torch.full((3, 3), 1 / 3), torch.eye(3)[torch.rand(size, 3).argsort(1)]
    own = torch.where(torch.rand(size, 1, 1) < 0.25, own, torch.eye(3))
    mixing = (
        torch.lerp(grey, own, between(0.3, 1.5, size, 1, 1))
        * between(0.92, 1.08, size, 3, 1)
        * between(0.65, 1.3, size, 1, 1)
    )
    pixels = torch.baddbmm(between(-25, 25, size, 1, 1), mixing, pixels.flatten(2)).clamp_(0, 255).view_as(pixels)
    for pixel in pixels[: size // 4]:  # banners, watermarks and hidden plates
        banner = torch.rand(()) < 0.5
        height, width = int(between(6, 24)), SIDE if banner else int(between(15, 60))
        top = int(torch.randint(2, ())) * (SIDE - height) if banner else int(between(0, SIDE - height))
        left = int(between(0, SIDE - width))
        pixel[:, top : top + height, left : left + width] = torch.lerp(
            between(0, 255, 1, 1, 1), between(0, 255, 3, 1, 1), 0.4
        )
    return pixels
