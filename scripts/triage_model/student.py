"""The triage network: MobileNetV3-Large with a head for the verdict and view, and one for the box."""

import timm
import torch
from torch import nn

from curbside.inference.triage_network import EMBEDDING_SIZE
from curbside.models.triage_classes import INPUT_SIDE, USABILITY_CLASSES, VIEWS

NECK_CHANNELS = 96
GRID_SIDE = INPUT_SIDE // 16


def conv_block(inputs, outputs, kernel):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class Student(nn.Module):
    """The small network that is distilled from the teachers' labels."""

    def __init__(self):
        super().__init__()
        stages = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True)
        # The first stages see edges and textures, which need no fine-tuning, and take half the time to train.
        self.frozen = nn.Sequential(stages.conv_stem, stages.bn1, *stages.blocks[:3]).requires_grad_(False)
        self.middle, self.late = nn.Sequential(*stages.blocks[3:5]), nn.Sequential(*stages.blocks[5:])
        self.fine, self.coarse, self.merge = (
            conv_block(112, NECK_CHANNELS, 1),
            conv_block(960, NECK_CHANNELS, 1),
            conv_block(NECK_CHANNELS, NECK_CHANNELS, 3),
        )
        self.edges = nn.Conv2d(NECK_CHANNELS, 8, 3, padding=1)
        self.embed = nn.Sequential(nn.Dropout(0.2), nn.Linear(960 + 2 * NECK_CHANNELS, EMBEDDING_SIZE), nn.Hardswish())
        self.classifier = nn.Sequential(
            nn.Dropout(0.1), nn.Linear(EMBEDDING_SIZE, len(USABILITY_CLASSES) + len(VIEWS) + 1)
        )
        centres = (torch.arange(GRID_SIDE) + 0.5) / GRID_SIDE
        x, y = centres.expand(GRID_SIDE, GRID_SIDE), centres[:, None].expand(GRID_SIDE, GRID_SIDE)
        self.register_buffer("cell_centres", torch.stack([x, y, x, y]).flatten(1))
        self.register_buffer("inward", torch.tensor([-1.0, -1, 1, 1])[:, None] * (self.cell_centres - 0.5))
        nn.init.zeros_(self.edges.weight)
        nn.init.zeros_(self.edges.bias)

    def train(self, mode=True):
        super().train(mode)
        self.frozen.eval()
        return self

    def forward(self, pixels):
        """Return the logits (usability, view and whether a car's exterior is seen), the box and the embedding."""
        middle = self.middle(self.frozen((pixels - 115) / 58))
        late = self.late(middle)
        coarse = self.coarse(late)
        grid = self.merge(self.fine(middle) + nn.functional.interpolate(coarse, scale_factor=2))
        # Each cell predicts its offset to each edge of the box, and a confidence. That works wherever the car stands.
        offsets, confidence = self.edges(grid).float().flatten(2).chunk(2, 1)
        box = ((confidence + 4 * self.inward).softmax(2) * (self.cell_centres + 0.05 * offsets)).sum(2)
        # Average pooling alone would lose the difference between left and right.
        horizontal_ramp = torch.linspace(-2, 2, GRID_SIDE // 2, device=pixels.device).to(coarse.dtype)
        embedding = self.embed(
            torch.cat([late.mean((2, 3)), grid.mean((2, 3)), (coarse * horizontal_ramp).mean((2, 3))], 1)
        )
        return self.classifier(embedding).float(), box, embedding.float()


class ExportedStudent(nn.Module):
    """Maps uint8 frames to the rows that `TriageOutput` reads. `scale` is each logit's inverse temperature."""

    def __init__(self, student, scale):
        super().__init__()
        self.student, self.scale = student, scale

    def forward(self, frames):
        pixels = frames.permute(0, 3, 1, 2).float()
        logits, box, embedding = self.student(pixels)
        return torch.cat([logits * self.scale, box, sharpness(pixels[:, 1]), embedding], 1)


def sharpness(grey):
    """Return the ratio of second to first derivatives along the blurrier axis, in which contrast cancels out."""
    ratios = []
    for lines in (grey, grey.transpose(1, 2)):
        slope = lines[:, 1:] - lines[:, :-1]
        bend = slope[:, 1:] - slope[:, :-1]
        ratios.append((bend.square().mean((1, 2)) / (slope.square().mean((1, 2)) + 1)).sqrt())
    return torch.minimum(*ratios)[:, None]
