"""What a network sees of a frame in training. Everything works on whole batches."""

import torch
from torch import Tensor
from torch.nn import functional

from curbside.images.corruptions import corrupt_randomly
from curbside.images.preprocess import Preprocessor
from curbside.images.warp import DRAWS_PER_WARP, affine_matrices
from curbside.settings import Settings

_CORRUPTED_SHARE = 0.5
_LARGE_BOX = 0.4  # as a share of the frame's side


class Augmenter:
    """Draws from torch's generator for the device, which the training loop seeds."""

    def __init__(self, preprocessor: Preprocessor, settings: Settings) -> None:
        self._preprocessor, self._side, self._device = preprocessor, preprocessor.side, preprocessor.steps.device
        self._spans, self._mirroring, self._robust = (
            settings.augmentation_ranges(),
            settings.mirror_probability(),
            bool(settings.robust),
        )
        places = torch.arange(self._side, device=self._device)
        widths = torch.linspace(0.01, min(self._side, 64) / 25, 16, device=self._device).view(-1, 1, 1, 1)
        blurs = (-((places - places[:, None]) / widths).square() / 2).clamp(min=-30).exp()
        self._blurs = blurs / blurs.sum(-1, keepdim=True)

    def __call__(self, frames: Tensor, boxes: Tensor, mirrorable: Tensor) -> tuple[Tensor, Tensor]:
        """Network inputs and the warp of each, from uint8 [batch, height, width, 3] and boxes as shares."""
        pixels = frames.permute(0, 3, 1, 2).float()
        # Corrupted samples are spared the other distortions: both together would often leave nothing to see.
        plain = round(len(frames) * (1 - _CORRUPTED_SHARE * self._robust))
        if self._robust:
            pixels[plain:] = corrupt_randomly(pixels[plain:])
        framings = self._framings(boxes, mirrorable)
        pixels = self._preprocessor.look(pixels, framings)
        pixels[:plain] = self._relit(self._blurred(pixels[:plain]))
        inputs = self._preprocessor(pixels)
        if self._preprocessor.standard:
            inputs[:plain] = self._covered(inputs[:plain])
        return inputs, framings

    def _framings(self, boxes: Tensor, mirrorable: Tensor) -> Tensor:
        size = len(boxes)
        framings: Tensor = affine_matrices(torch.rand(size, DRAWS_PER_WARP, device=self._device), self._spans, torch)
        framings[:, :, 0] *= 1 - 2 * (mirrorable & (torch.rand(size, device=self._device) < self._mirroring))[:, None]
        # About half keep the whole picture, which is what `predict` is given; the rest close in on the box.
        tightness = (self._uniform(size, 1) + 0.1).clamp(min=0)
        # A few go slightly inside it, but not a small box, which would leave the view or turn inside out.
        is_large = (boxes[:, 2:] - boxes[:, :2]).amin(1, keepdim=True) >= _LARGE_BOX
        tightness = torch.where(is_large, tightness, tightness.clamp(max=1))
        framings *= (1 + (boxes[:, 2:] - boxes[:, :2] - 1) * tightness)[:, :, None]
        framings[:, :, 2] += (boxes[:, 2:] + boxes[:, :2] - 1) * tightness
        return framings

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
        distance = (self._preprocessor.steps - 0.9 * self._uniform(size, 2, 1)).abs()
        inside = distance < 0.2 + 0.15 * self._uniform(size, 2, 1)
        patch = inside[:, :1, :, None] & inside[:, 1:, None, :] & (self._uniform(size, 1, 1, 1) > 0.4)
        paint = torch.randn(size, 1, 1, 1, device=self._device) + 0.3 * torch.randn(size, 3, 1, 1, device=self._device)
        return torch.where(patch, paint, inputs)

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self._device) * 2 - 1
