"""Scores whether two aligned thumbnails are versions of one photo, by the differences that no recolouring explains.

The thresholds were chosen on the development sets of benchmarks/altered_copies.py. In the private functions, `pairs` is
[pair, image, RGB, row, column], `overlap` masks the pixels that both images show, and `coverage` is the share of each
tile that lies in the overlap, as [pair, tile].
"""

import numpy as np

from curbside.images.alignment import SHARED_EXTENT, gaussian_blur, pixel_centres, refine_transforms, sample_bilinear

THUMBNAIL_SIDE = 48
_TILES = 8  # This many tiles lie along each side.
_TILE_SIDE = THUMBNAIL_SIDE // _TILES
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_SCORE_SCALE = 2.5e-3
_MAX_TILE_RESIDUAL = 0.3


def mismatch_scores(first: np.ndarray, second: np.ndarray, transforms: np.ndarray) -> np.ndarray:
    """Return how different each pair of [pair, RGB, row, column] thumbnails is. Most duplicates score under 1.

    `transforms` are rough [pair, 2, 3] alignments from the first thumbnails to the second, and are refined here.
    """
    first_luma, second_luma = (gaussian_blur(np.einsum("c,ncij->nij", _LUMA, images), 1) for images in (first, second))
    transforms = refine_transforms(first_luma, second_luma, transforms, steps=3)[0]
    targets = transforms @ pixel_centres(THUMBNAIL_SIDE)
    # The more a copy is rotated, the further in from its edges the filled corners reach.
    extent = np.maximum(0.92 - 3 * np.abs(transforms[:, [0, 1], [1, 0]]).max(1), SHARED_EXTENT - 0.02)
    reach = np.maximum(np.abs(targets).max(1), np.abs(pixel_centres(THUMBNAIL_SIDE)[:2]).max(0))
    overlap = (reach < extent[:, None]).astype(np.float32).reshape(-1, 1, 1, *first.shape[2:])
    pairs = gaussian_blur(np.stack([first, sample_bilinear(second, targets).reshape(first.shape)], axis=1), 1)
    coverage = _split_into_tiles(overlap).mean(-1)[:, :, 0, 0]
    typical, worst, edge_energy = _edge_residuals(pairs, overlap, coverage)
    # Two signs of one kind have the same edges, but not the same shading. Re-saving a dark photo disturbs its faint
    # edges and its shading far more, for their size, than a bright one's. Only the product tells the cases apart.
    overall = _tone_residual(pairs, overlap, coverage) * np.sqrt(edge_energy) * typical**0.7
    # Two cars on one backdrop agree nearly everywhere, so the worst tile has a limit of its own.
    return np.where((worst < _MAX_TILE_RESIDUAL) & (coverage.mean(1) > 0.3), overall / _SCORE_SCALE, np.inf)


def _edge_residuals(pairs: np.ndarray, overlap: np.ndarray, coverage: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each pair's unexplained share of edge energy in an average tile and in the worst, and its mean energy.

    In each tile, one image's brightness gradients are regressed on the other's red, green and blue gradients.
    """
    gradients = np.zeros((2, *pairs.shape), np.float32)
    gradients[0, ..., 1:, :], gradients[1, ..., 1:] = np.diff(pairs, axis=-2), np.diff(pairs, axis=-1)
    tiles = _split_into_tiles((gradients * overlap).reshape(2 * len(pairs), 1, 6, *pairs.shape[-2:]))[:, :, 0]
    moments = (tiles @ tiles.mT).reshape(2, len(pairs), -1, 2, 3, 2, 3).mean(0, dtype=float) / _TILE_SIDE**2
    counted, typical, worst, energies = coverage > 0.3, [], [], []
    for source, target in ((0, 1), (1, 0)):
        energy = moments[:, :, target, :, target] @ _LUMA @ _LUMA
        cross, gram = moments[:, :, source, :, target] @ _LUMA, moments[:, :, source, :, source]
        ridge = (0.002 * np.einsum("...ii", gram) + 0.05)[..., None, None] * np.eye(3)
        unexplained = energy - (np.linalg.solve(gram + ridge, cross[..., None])[..., 0] * cross).sum(-1)
        energies.append(energy.sum(1) / (coverage.sum(1) + 1e-6) + 1e-6)
        typical.append(((unexplained + 0.02) / (energy + 0.02) * counted).sum(1) / (counted.sum(1) + 1e-6))
        worst.append((unexplained / (energy + energies[-1][:, None] / 2)).max(1))
    # Greying or clipping loses edges, so only the original need explain its copy. But anything explains a blank.
    blank = np.min(energies, 0) < 0.01
    return np.min(typical, 0), np.where(blank, np.inf, np.min(worst, 0)), np.max(energies, 0)


def _tone_residual(pairs: np.ndarray, overlap: np.ndarray, coverage: np.ndarray) -> np.ndarray:
    """Return each pair's share of variance between tiles that no single colour mapping between its images explains."""
    colours = _split_into_tiles(pairs / 255)[..., 1::2].astype(float)  # After the blur, every second pixel is enough.
    mask = np.moveaxis(_split_into_tiles(overlap)[..., 1::2], 1, -2).reshape(len(pairs), 1, 1, -1)
    colours = np.moveaxis(colours, 1, -2).reshape(len(pairs), 2, 3, -1) * mask
    # A change of hue or saturation is nearly linear in these terms, and the powers follow gamma and clipping.
    extremes = [colours.max(2, keepdims=True), colours.min(2, keepdims=True)]
    squares = colours * colours
    terms = np.concatenate([mask.repeat(2, 1), colours, *extremes, squares, squares * colours], axis=2)
    luma = (_LUMA @ colours[:, ::-1])[:, :, None]
    coefficients = np.linalg.solve(terms @ terms.mT + 1e-6 * np.eye(terms.shape[2]), terms @ luma.mT)
    by_tile = (luma - coefficients.mT @ terms).reshape(len(pairs), 2, _TILES**2, -1).mean(-1)
    pixels = mask.sum(-1) + 1e-6
    variance = np.square(luma).sum(-1) / pixels - np.square(luma.sum(-1) / pixels)
    shares = np.square(by_tile).sum(-1) / (coverage.sum(1, keepdims=True) + 1e-6) / (variance[..., 0] + 1e-9)
    return np.asarray(np.sqrt(shares.prod(1)))


def _split_into_tiles(images: np.ndarray) -> np.ndarray:
    """Rearrange [pair, image, channel, row, column] as [pair, tile, image, channel, pixel]."""
    blocks = images.reshape(*images.shape[:3], _TILES, _TILE_SIDE, _TILES, _TILE_SIDE)
    return blocks.transpose(0, 3, 5, 1, 2, 4, 6).reshape(len(images), _TILES**2, *images.shape[1:3], -1)
