"""The triage network: MobileNetV3-Large with a head for the verdict and view, and one for the box."""

import timm
import torch
from torch import nn

from curbside.inference.triage_network import EMBEDDING, SIDE
from curbside.models.triage_classes import USABILITY_CLASSES, VIEWS

NECK = 96
GRID = SIDE // 16


def block(inputs, outputs, kernel):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class Student(nn.Module):
    def __init__(self):
        super().__init__()
        stages = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True)
        # The first stages see edges and textures, which need no teaching, and take half the time to train.
        self.fixed = nn.Sequential(stages.conv_stem, stages.bn1, *stages.blocks[:3]).requires_grad_(False)
        self.middle, self.late = nn.Sequential(*stages.blocks[3:5]), nn.Sequential(*stages.blocks[5:])
        self.fine, self.coarse, self.merge = block(112, NECK, 1), block(960, NECK, 1), block(NECK, NECK, 3)
        self.edges = nn.Conv2d(NECK, 8, 3, padding=1)
        self.embed = nn.Sequential(nn.Dropout(0.2), nn.Linear(960 + 2 * NECK, EMBEDDING), nn.Hardswish())
        self.answer = nn.Sequential(nn.Dropout(0.1), nn.Linear(EMBEDDING, len(USABILITY_CLASSES) + len(VIEWS) + 1))
        centres = (torch.arange(GRID) + 0.5) / GRID
        across, down = centres.expand(GRID, GRID), centres[:, None].expand(GRID, GRID)
        self.register_buffer("places", torch.stack([across, down, across, down]).flatten(1))
        self.register_buffer("inward", torch.tensor([-1.0, -1, 1, 1])[:, None] * (self.places - 0.5))
        nn.init.zeros_(self.edges.weight)
        nn.init.zeros_(self.edges.bias)

    def train(self, mode=True):
        super().train(mode)
        self.fixed.eval()
        return self

    def forward(self, pixels):
        """Logits of the kinds, the views and whether a car's outside is seen; the box; the embedding."""
        middle = self.middle(self.fixed((pixels - 115) / 58))
        late = self.late(middle)
        coarse = self.coarse(late)
        grid = self.merge(self.fine(middle) + nn.functional.interpolate(coarse, scale_factor=2))
        # Each cell says where each edge is from itself, and how sure it is; that holds wherever the car stands.
        offsets, trust = self.edges(grid).float().flatten(2).chunk(2, 1)
        box = ((trust + 4 * self.inward).softmax(2) * (self.places + 0.05 * offsets)).sum(2)
        # A mean alone loses left from right.
        sideways = torch.linspace(-2, 2, GRID // 2, device=pixels.device).to(coarse.dtype)
        embedding = self.embed(torch.cat([late.mean((2, 3)), grid.mean((2, 3)), (coarse * sideways).mean((2, 3))], 1))
        return self.answer(embedding).float(), box, embedding.float()


class Shipped(nn.Module):
    """From frames to the one row that `TriageNetwork` reads, with calibration folded in."""

    def __init__(self, student, scale):
        super().__init__()
        self.student, self.scale = student, scale

    def forward(self, frames):
        pixels = frames.permute(0, 3, 1, 2).float()
        logits, box, embedding = self.student(pixels)
        return torch.cat([logits * self.scale, box, sharpness(pixels[:, 1]), embedding], 1)


def sharpness(grey):
    """How abruptly slopes change, against how steep they are, in the blurrier direction. Contrast cancels out."""
    ratios = []
    for lines in (grey, grey.transpose(1, 2)):
        slope = lines[:, 1:] - lines[:, :-1]
        bend = slope[:, 1:] - slope[:, :-1]
        ratios.append((bend.square().mean((1, 2)) / (slope.square().mean((1, 2)) + 1)).sqrt())
    return torch.minimum(*ratios)[:, None]
