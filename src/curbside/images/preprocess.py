"""Turns frames into network inputs, using only operations that export to ONNX. Training and prediction share them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

# Foveated sampling scales its spacing by this at the centre, where a sign's digits and pictograms are.
_CENTRE_SPACING = 0.6
_LUMA = (0.299, 0.587, 0.114)
_TILES, _CLIP_LIMIT = 4, 4.0
_MEAN_AND_STD_FOR_RANGE = {"0..1": (0, 255), "-1..1": (127.5, 127.5), "0..255": (0, 1)}


class Preprocessor(nn.Module):
    """Resamples frames to `side` pixels, and optionally greys and equalises them, before scaling their values.

    - `scaling` is `standard` (by each image's own statistics), a range such as `0..1`, or each channel's mean and
      standard deviation.
    - `equalise` is `off`, `histogram` or `clahe`.
    - `foveated` samples the centre of a frame more densely than its edges.
    """

    def __init__(
        self,
        side: int,
        scaling: str | tuple[Sequence[float], Sequence[float]] = "standard",
        grayscale: bool = False,
        equalise: str = "off",
        foveated: bool = False,
    ) -> None:
        super().__init__()
        self.side, self.grayscale, self.equalise, self.standard = side, grayscale, equalise, scaling == "standard"
        mean, spread = _MEAN_AND_STD_FOR_RANGE.get(scaling, (0, 1)) if isinstance(scaling, str) else scaling
        even = (torch.arange(side) + 0.5) * (2 / side) - 1
        self.steps = nn.Buffer(even * (_CENTRE_SPACING + (1 - _CENTRE_SPACING) * even**2) if foveated else even)
        self.mean, self.spread, self.luma = (
            nn.Buffer(torch.tensor(values, dtype=torch.float32).view(-1, 1, 1)) for values in (mean, spread, _LUMA)
        )
        self.tiles = tiles = _TILES if equalise == "clahe" else 1
        blend = functional.interpolate(torch.eye(tiles)[None], side, mode="linear")[0]
        self.tile_weights = nn.Buffer(torch.einsum("ay,bx->abyx", blend, blend).reshape(tiles**2, -1))
        self.foveated = foveated

    def sample_frames(self, frames: Tensor, warps: Tensor) -> Tensor:
        """Resample float [batch, 3, height, width] frames to `side` pixels, each through its own [2, 3] affine warp."""
        steps = self.steps
        points = torch.stack(torch.broadcast_tensors(steps, steps[:, None], steps.new_ones(())), -1).view(-1, 3)
        # Clamping the grid repeats the border. Apple GPUs lack `grid_sample`'s own padding mode for that.
        edge = 1 - 1 / frames.shape[-1]
        grid = (points @ warps.transpose(1, 2)).clamp_(-edge, edge).view(-1, self.side, self.side, 2)
        return functional.grid_sample(frames, grid, align_corners=False)

    def forward(self, pixels: Tensor) -> Tensor:
        """Turn float [batch, 3, side, side] pixels from 0 to 255 into network inputs."""
        if self.grayscale:
            pixels = (pixels * self.luma).sum(1, keepdim=True).expand(-1, 3, -1, -1)
        if self.equalise != "off":
            luma = (pixels * self.luma).sum(1, keepdim=True)
            pixels = (pixels + self._equalise(luma) - luma).clamp(0, 255)
        return _standardise(pixels) if self.standard else (pixels - self.mean) / self.spread

    def _equalise(self, luma: Tensor) -> Tensor:
        """Equalise [batch, 1, side, side] luma by CLAHE. Histogram equalisation is CLAHE with one unclipped tile."""
        tiles = self.tiles
        size, levels = self.side // tiles, luma.round().clamp(0, 255).long()
        tiled = levels[:, 0, : size * tiles, : size * tiles].reshape(-1, tiles, size, tiles, size)
        tiled = tiled.transpose(2, 3).reshape(-1, tiles**2, size**2)
        shares = luma.new_zeros(luma.shape[0], tiles**2, 256).scatter_add(2, tiled, torch.ones_like(tiled).float())
        shares = shares / size**2
        if tiles > 1:
            shares = shares.clamp(max=_CLIP_LIMIT / 256)
            shares = shares + (1 - shares.sum(2, keepdim=True)) / 256
        mapped = (255 * shares.cumsum(2)).gather(2, levels.flatten(2).expand(-1, tiles**2, -1))
        return (mapped * self.tile_weights).sum(1).view_as(luma)


class PreprocessedNetwork(nn.Module):
    """A network together with its preprocessing, which takes uint8 [batch, frame, frame, 3]."""

    def __init__(self, network: nn.Module, preprocessor: Preprocessor, frame: int) -> None:
        super().__init__()
        self.network, self.preprocessor = network, preprocessor
        resample = None
        if preprocessor.foveated or frame != preprocessor.side:
            # The resampling is linear and treats rows and columns alike, so it exports as one small matrix.
            device = preprocessor.steps.device
            basis = torch.eye(frame, device=device)[:, None, None, :].expand(-1, 1, frame, -1)
            resample = preprocessor.sample_frames(basis, torch.eye(2, 3, device=device).expand(frame, 2, 3))[:, 0, 0]
        self.resample: Tensor | None
        self.register_buffer("resample", resample)

    def forward(self, frames: Tensor) -> Tensor:
        pixels = frames.permute(0, 3, 1, 2).float()
        if self.resample is not None:
            pixels = self.resample.T @ pixels @ self.resample
        outputs: Tensor = self.network(self.preprocessor(pixels))
        return outputs


def _standardise(pixels: Tensor) -> Tensor:
    """Lift the shadows, then standardise by the statistics of the centre, so that sky behind a sign can't dim it."""
    lifted = (pixels + 2).sqrt()
    margin = pixels.shape[-1] // 6
    centre = lifted[:, :, margin:-margin, margin:-margin]
    mean = centre.mean((1, 2, 3), keepdim=True)
    spread = (centre - mean).square().mean((1, 2, 3), keepdim=True).sqrt()
    return ((lifted - mean) / (spread + 0.125)).clamp(-4, 4)
