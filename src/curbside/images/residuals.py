"""Deciding whether two aligned thumbnails are versions of one photo, from what no recolouring explains.

The limits were chosen on the development sets of benchmarks/altered_copies.py.
"""

import numpy as np

from curbside.images.alignment import SHARED_EXTENT, blurred, positions, refine, sample

THUMBNAIL_SIDE = 48
_TILES = 8  # along each side
_TILE_SIDE = THUMBNAIL_SIDE // _TILES
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_TYPICAL_LIMIT = 2.5e-3
_LARGEST_LOCAL_MISMATCH = 0.3


def mismatch(first: np.ndarray, second: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """How unlike [pair, RGB, row, column] thumbnails are, given rough maps between them. Most copies score under 1."""
    greys = (blurred(np.einsum("c,ncij->nij", _LUMA, images), 1) for images in (first, second))
    maps = refine(next(greys), next(greys), maps, 3)[0]
    targets = maps @ positions(THUMBNAIL_SIDE)
    # The more a copy is rotated, the further in from its edges the filled corners reach.
    extent = np.maximum(0.92 - 3 * np.abs(maps[:, [0, 1], [1, 0]]).max(1), SHARED_EXTENT - 0.02)
    reach = np.maximum(np.abs(targets).max(1), np.abs(positions(THUMBNAIL_SIDE)[:2]).max(0))
    shared = (reach < extent[:, None]).astype(np.float32).reshape(-1, 1, 1, *first.shape[2:])
    both = blurred(np.stack([first, sample(second, targets).reshape(first.shape)], axis=1), 1)
    coverage = _tiled(shared).mean(-1)[:, :, 0, 0]
    typical, worst, edge_energy = _edge_residuals(both, shared, coverage)
    # Two signs of one kind have the same edges, but not the same shading. Re-saving a dark photo disturbs its faint
    # edges and its shading far more, for their size, than a bright one's. Only the product tells the cases apart.
    overall = _tone_residual(both, shared, coverage) * np.sqrt(edge_energy) * typical**0.7
    # Two cars on one backdrop agree nearly everywhere, so the worst tile has a limit of its own.
    return np.where((worst < _LARGEST_LOCAL_MISMATCH) & (coverage.mean(1) > 0.3), overall / _TYPICAL_LIMIT, np.inf)


def _edge_residuals(both: np.ndarray, shared: np.ndarray, coverage: np.ndarray) -> tuple[np.ndarray, ...]:
    """The unexplained share of the edges in an average tile and in the worst, and the edges' mean energy.

    In each tile, one image's brightness gradients are regressed on the other's red, green and blue gradients.
    """
    gradients = np.zeros((2, *both.shape), np.float32)
    gradients[0, ..., 1:, :], gradients[1, ..., 1:] = np.diff(both, axis=-2), np.diff(both, axis=-1)
    tiles = _tiled((gradients * shared).reshape(2 * len(both), 1, 6, *both.shape[-2:]))[:, :, 0]
    moments = (tiles @ tiles.mT).reshape(2, len(both), -1, 2, 3, 2, 3).mean(0, dtype=float) / _TILE_SIDE**2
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


def _tone_residual(both: np.ndarray, shared: np.ndarray, coverage: np.ndarray) -> np.ndarray:
    """The share of variance, between tiles, that no single curve from one image's colours to the other's explains."""
    colours = _tiled(both / 255)[..., 1::2].astype(float)  # after the blur, every second pixel is enough
    mask = np.moveaxis(_tiled(shared)[..., 1::2], 1, -2).reshape(len(both), 1, 1, -1)
    colours = np.moveaxis(colours, 1, -2).reshape(len(both), 2, 3, -1) * mask
    # A change of hue or saturation is nearly linear in these terms, and the powers follow gamma and clipping.
    extremes = [colours.max(2, keepdims=True), colours.min(2, keepdims=True)]
    squares = colours * colours
    terms = np.concatenate([mask.repeat(2, 1), colours, *extremes, squares, squares * colours], axis=2)
    luma = (_LUMA @ colours[:, ::-1])[:, :, None]
    fit = np.linalg.solve(terms @ terms.mT + 1e-6 * np.eye(terms.shape[2]), terms @ luma.mT)
    by_tile = (luma - fit.mT @ terms).reshape(len(both), 2, _TILES**2, -1).mean(-1)
    pixels = mask.sum(-1) + 1e-6
    variance = np.square(luma).sum(-1) / pixels - np.square(luma.sum(-1) / pixels)
    shares = np.square(by_tile).sum(-1) / (coverage.sum(1, keepdims=True) + 1e-6) / (variance[..., 0] + 1e-9)
    return np.asarray(np.sqrt(shares.prod(1)))


def _tiled(images: np.ndarray) -> np.ndarray:
    """[pair, image, channel, row, column] as [pair, tile, image, channel, pixel]."""
    blocks = images.reshape(*images.shape[:3], _TILES, _TILE_SIDE, _TILES, _TILE_SIDE)
    return blocks.transpose(0, 3, 5, 1, 2, 4, 6).reshape(len(images), _TILES**2, *images.shape[1:3], -1)
