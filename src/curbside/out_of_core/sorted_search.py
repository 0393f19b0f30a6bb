"""Looks keys up in a sorted array, which takes a fraction of the memory of a set or a dictionary."""

import numpy as np


def find_in_sorted(sorted_keys: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each wanted key's position and whether it is there. The position of an absent key means nothing."""
    if not len(sorted_keys):
        return np.zeros(len(wanted), int), np.zeros(len(wanted), bool)
    positions = np.searchsorted(sorted_keys, wanted).clip(max=len(sorted_keys) - 1)
    return positions, sorted_keys[positions] == wanted
