"""Hashes of the cosine transform of a sketch (see `signature`), by which likely duplicates are looked up."""

import numpy as np

from curbside.images.neighbours import SearchOptions, quantise
from curbside.images.signature import SIGNATURE_SIDE

_LOW_FREQUENCIES = np.argsort(np.hypot(*np.mgrid[:SIGNATURE_SIDE, :SIGNATURE_SIDE]).ravel(), kind="stable")[1:21]
# Mirroring an image flips the sign of its odd horizontal frequencies.
_FLIPPED_BY_MIRRORING = np.tile(np.arange(SIGNATURE_SIDE) % 2 == 1, SIGNATURE_SIDE)
_DCT_MATRIX = np.cos(
    np.outer(np.arange(SIGNATURE_SIDE), np.arange(SIGNATURE_SIDE) + 0.5) * (np.pi / SIGNATURE_SIDE), dtype=np.float32
)
_DCT_MATRIX /= np.linalg.norm(_DCT_MATRIX, axis=1, keepdims=True)

OUTLINE_SCALE = 1024  # Outlines are searched as int16, multiplied by this.


def sketch_spectra(sketches: np.ndarray) -> np.ndarray:
    """Return the cosine transforms of [photo, row, column] sketches, as [photo, frequency]."""
    return np.asarray(_DCT_MATRIX @ sketches @ _DCT_MATRIX.T).reshape(-1, SIGNATURE_SIDE**2)


def outline_hashes(spectra: np.ndarray) -> np.ndarray:
    """Return the 20 lowest frequencies of each spectrum, in a form that contrast and mirroring don't affect."""
    lowest = spectra[:, _LOW_FREQUENCIES] / (np.linalg.norm(spectra[:, 1:], axis=1, keepdims=True) + SIGNATURE_SIDE)
    return np.asarray(np.where(_FLIPPED_BY_MIRRORING[_LOW_FREQUENCIES], np.abs(lowest), lowest), np.float16)


def quantise_outlines(outlines: np.ndarray) -> np.ndarray:
    """Return outlines as `nearest_neighbours` takes them."""
    return quantise(outlines, OUTLINE_SCALE, np.int16)


def outline_search(count: int, max_distance: float) -> SearchOptions:
    """Return the options for a search among quantised outlines. `max_distance` is in the outlines' own units."""
    return SearchOptions(count, OUTLINE_SCALE * max_distance, probes=(3, 2), copies=(1, 1), leaf_size=400)


def sign_hashes(spectra: np.ndarray) -> np.ndarray:
    """Return the sign of every frequency of each spectrum, packed into bits."""
    return np.packbits(spectra > 0, axis=1)


def sign_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the number of bits in which each pair of sign hashes differs, with one mirrored if that gives fewer."""
    differing = first ^ second
    differing_if_mirrored = differing ^ np.packbits(_FLIPPED_BY_MIRRORING)
    return np.asarray(np.minimum(*(np.bitwise_count(bits).sum(1) for bits in (differing, differing_if_mirrored))))
