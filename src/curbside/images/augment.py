"""Random augmentation of whole training batches, on the device that trains."""

import torch
from torch import Tensor
from torch.nn import functional

from curbside.images.corruptions import corrupt_randomly
from curbside.images.filters import blur_matrix
from curbside.images.preprocess import Preprocessor
from curbside.images.warp import DRAWS_PER_WARP, affine_matrices
from curbside.settings import Settings

_CORRUPTED_SHARE = 0.5
_MIN_LARGE_BOX_SIDE = 0.4  # This is a share of the frame's side.


class Augmenter:
    """Turns batches of frames into randomly warped, blurred, relit and occluded network inputs.

    It draws from torch's generator for the device, which the training loop seeds.
    """

    def __init__(self, preprocessor: Preprocessor, settings: Settings) -> None:
        self._preprocessor, self._side, self._device = preprocessor, preprocessor.side, preprocessor.steps.device
        self._ranges = settings.augmentation_ranges()
        self._mirror_probability = settings.mirror_probability()
        self._robust = bool(settings.robust)
        sigmas = torch.linspace(0.01, min(self._side, 64) / 25, 16, device=self._device)
        self._blur_matrices = blur_matrix(self._side, sigmas.view(-1, 1, 1, 1), self._device)

    def __call__(self, frames: Tensor, boxes: Tensor, mirrorable: Tensor) -> tuple[Tensor, Tensor]:
        """Return the network inputs and the [batch, 2, 3] warp that was applied to each frame.

        `frames` is uint8 [batch, height, width, 3], `boxes` holds each subject's box as shares of its frame, and
        `mirrorable` says which frames may be mirrored.
        """
        pixels = frames.permute(0, 3, 1, 2).float()
        # Corrupted samples are spared the other distortions: both together would often leave nothing to see.
        uncorrupted = round(len(frames) * (1 - _CORRUPTED_SHARE * self._robust))
        if self._robust:
            pixels[uncorrupted:] = corrupt_randomly(pixels[uncorrupted:])
        warps = self._random_warps(boxes, mirrorable)
        pixels = self._preprocessor.sample_frames(pixels, warps)
        pixels[:uncorrupted] = self._vary_lighting(self._blur(pixels[:uncorrupted]))
        inputs = self._preprocessor(pixels)
        if self._preprocessor.standard:
            inputs[:uncorrupted] = self._occlude(inputs[:uncorrupted])
        return inputs, warps

    def _random_warps(self, boxes: Tensor, mirrorable: Tensor) -> Tensor:
        """Draw a [2, 3] warp for each frame, which may also mirror the frame and zoom in on its box."""
        size = len(boxes)
        warps: Tensor = affine_matrices(torch.rand(size, DRAWS_PER_WARP, device=self._device), self._ranges, torch)
        is_mirrored = mirrorable & (torch.rand(size, device=self._device) < self._mirror_probability)
        warps[:, :, 0] *= 1 - 2 * is_mirrored[:, None]
        # About half the samples keep the whole frame, which is what `predict` is given. The rest zoom in on the box.
        tightness = (self._uniform(size, 1) + 0.1).clamp(min=0)
        # A few zoom slightly inside the box, unless it is small: it would then leave the view or turn inside out.
        is_large = (boxes[:, 2:] - boxes[:, :2]).amin(1, keepdim=True) >= _MIN_LARGE_BOX_SIDE
        tightness = torch.where(is_large, tightness, tightness.clamp(max=1))
        warps *= (1 + (boxes[:, 2:] - boxes[:, :2] - 1) * tightness)[:, :, None]
        warps[:, :, 2] += (boxes[:, 2:] + boxes[:, :2] - 1) * tightness
        return warps

    def _blur(self, pixels: Tensor) -> Tensor:
        """Blur half the batch in place, by different amounts along each axis, as motion does."""
        half = len(pixels) // 2
        strengths = torch.randint(len(self._blur_matrices), (2, half), device=self._device)
        vertical, horizontal = self._blur_matrices[strengths]
        pixels[:half] = vertical @ pixels[:half] @ horizontal.transpose(2, 3)
        return pixels

    def _vary_lighting(self, pixels: Tensor) -> Tensor:
        """Apply random uneven lighting, a colour cast, glare and a change of gamma."""
        size = len(pixels)
        patches = torch.randn(size, 1, 4, 4, device=self._device) * 0.35 * self._uniform(size, 1, 1, 1)
        light = functional.interpolate(patches + 0.6 * self._uniform(size, 1, 1, 1), self._side, mode="bilinear")
        pixels = (pixels * light.exp() * (1 + 0.12 * self._uniform(size, 3, 1, 1))).clamp_(max=255)
        glare = self._uniform(size, 3, 1, 1).abs() * (self._uniform(size, 1, 1, 1) > 0.4)
        pixels += glare * pixels.mean((1, 2, 3), keepdim=True)
        gamma = (0.4 * self._uniform(size, 1, 1, 1)).exp()
        # This is several times faster than `pow`.
        return pixels.div_(255).add_(1e-3).log_().mul_(gamma).exp_().mul_(255)

    def _occlude(self, inputs: Tensor) -> Tensor:
        """Cover a random rectangle of some standardised inputs with a flat colour, to imitate stickers and branches."""
        size = len(inputs)
        distance = (self._preprocessor.steps - 0.9 * self._uniform(size, 2, 1)).abs()
        inside = distance < 0.2 + 0.15 * self._uniform(size, 2, 1)
        patch = inside[:, :1, :, None] & inside[:, 1:, None, :] & (self._uniform(size, 1, 1, 1) > 0.4)
        paint = torch.randn(size, 1, 1, 1, device=self._device) + 0.3 * torch.randn(size, 3, 1, 1, device=self._device)
        return torch.where(patch, paint, inputs)

    def _uniform(self, *shape: int) -> Tensor:
        """Draw uniformly from -1 to 1."""
        return torch.rand(shape, device=self._device) * 2 - 1
