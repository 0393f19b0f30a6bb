"""What the compact network sees of a frame, plain or augmented. Everything works on whole batches."""

import torch
from torch import Tensor
from torch.nn import functional

_CENTRE_SPACING = 0.6  # samples are this much closer at the centre, where digits and pictograms are


def look(frames: Tensor, transforms: Tensor, side: int) -> Tensor:
    """Sample float frames through an affine transform each, finely at the centre and coarsely at the edges."""
    steps = _steps(side, frames.device)
    points = torch.stack(torch.broadcast_tensors(steps, steps[:, None], steps.new_ones(())), -1).view(-1, 3)
    edge = 1 - 1 / frames.shape[-1]  # clamping repeats the border on every device; Apple's lacks that mode
    grid = (points @ transforms.transpose(1, 2)).clamp_(-edge, edge).view(-1, side, side, 2)
    return functional.grid_sample(frames, grid, align_corners=False)


def standardise(pixels: Tensor) -> Tensor:
    """Lift the shadows, then scale by the centre's mean and spread, so that sky behind a sign can't dim it."""
    lifted = (pixels + 2).sqrt()
    margin = pixels.shape[-1] // 6
    centre = lifted[:, :, margin:-margin, margin:-margin]
    mean = centre.mean((1, 2, 3), keepdim=True)
    spread = (centre - mean).square().mean((1, 2, 3), keepdim=True).sqrt()
    return ((lifted - mean) / (spread + 0.125)).clamp(-4, 4)


def _steps(side: int, device: torch.device) -> Tensor:
    even = (torch.arange(side, device=device) + 0.5) * (2 / side) - 1
    return even * (_CENTRE_SPACING + (1 - _CENTRE_SPACING) * even**2)


class Augmenter:
    """Draws from torch's generator for the device, which the training loop seeds."""

    def __init__(self, side: int, mirrored_classes: Tensor) -> None:
        self._side, self._mirrored, self._device = side, mirrored_classes, mirrored_classes.device
        places = torch.arange(side, device=self._device)
        widths = torch.linspace(0.01, side / 25, 16, device=self._device).view(-1, 1, 1, 1)
        blurs = (-((places - places[:, None]) / widths).square() / 2).clamp(min=-30).exp()
        self._blurs = blurs / blurs.sum(-1, keepdim=True)

    def __call__(self, frames: Tensor, boxes: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Network inputs and their classes, from uint8 [batch, height, width, 3] and boxes as shares."""
        mirror = (self._mirrored[targets] >= 0) & (self._uniform(len(targets)) > 0)
        pixels = look(frames.permute(0, 3, 1, 2).float(), self._framings(boxes, mirror), self._side)
        inputs = self._covered(standardise(self._relit(self._blurred(pixels))))
        return inputs, torch.where(mirror, self._mirrored[targets], targets)

    def _framings(self, boxes: Tensor, mirror: Tensor) -> Tensor:
        size = len(boxes)
        # About half keep the whole picture, which is what `predict` is given; the rest close in on the box.
        tightness = (self._uniform(size, 1) + 0.1).clamp(min=0)
        reach = 1 + (boxes[:, 2:] - boxes[:, :2] - 1) * tightness
        reach = reach * (0.12 * self._uniform(size, 1) + 0.07 * self._uniform(size, 2)).exp()
        centre = (boxes[:, 2:] + boxes[:, :2] - 1) * tightness + 0.1 * self._uniform(size, 2) * reach
        turn = 0.22 * self._uniform(size)
        sheared = turn + 0.1 * self._uniform(size)
        across = torch.stack([turn.cos(), turn.sin()], 1) * (1 - 2 * mirror.float())[:, None]
        down = torch.stack([-sheared.sin(), sheared.cos()], 1)
        return torch.stack([across * reach, down * reach, centre], 2)

    def _blurred(self, pixels: Tensor) -> Tensor:
        """Half the batch, by different amounts across and down, as motion does."""
        half = len(pixels) // 2
        down, across = self._blurs[torch.randint(len(self._blurs), (2, half), device=self._device)]
        pixels[:half] = down @ pixels[:half] @ across.transpose(2, 3)
        return pixels

    def _relit(self, pixels: Tensor) -> Tensor:
        size = len(pixels)
        patches = torch.randn(size, 1, 4, 4, device=self._device) * 0.35 * self._uniform(size, 1, 1, 1)
        light = functional.interpolate(patches + 0.6 * self._uniform(size, 1, 1, 1), self._side, mode="bilinear")
        pixels = (pixels * light.exp() * (1 + 0.12 * self._uniform(size, 3, 1, 1))).clamp_(max=255)
        glare = self._uniform(size, 3, 1, 1).abs() * (self._uniform(size, 1, 1, 1) > 0.4)
        pixels += glare * pixels.mean((1, 2, 3), keepdim=True)
        gamma = (0.4 * self._uniform(size, 1, 1, 1)).exp()
        return pixels.div_(255).add_(1e-3).log_().mul_(gamma).exp_().mul_(255)  # several times faster than `pow`

    def _covered(self, inputs: Tensor) -> Tensor:
        """Stickers and branches."""
        size = len(inputs)
        inside = (
            _steps(self._side, self._device) - 0.9 * self._uniform(size, 2, 1)
        ).abs() < 0.2 + 0.15 * self._uniform(size, 2, 1)
        patch = inside[:, :1, :, None] & inside[:, 1:, None, :] & (self._uniform(size, 1, 1, 1) > 0.4)
        paint = torch.randn(size, 1, 1, 1, device=self._device) + 0.3 * torch.randn(size, 3, 1, 1, device=self._device)
        return torch.where(patch, paint, inputs)

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self._device) * 2 - 1
