"""An in-memory index from keys to the shards and rows that hold them, at 16 bytes a key."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from curbside.out_of_core.sorted_search import find_in_sorted

_MAX_RUN_LENGTH = 2**22  # This bounds the time and the extra memory that one sort takes.


def hash_keys(keys: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each 32-byte key. The hashes are stored, so this function must not change.

    Keys are told apart by their hashes alone. Among 16 million keys, the chance that any two collide is 1 in 140,000.
    """
    hashes = np.zeros(len(keys), np.uint64)
    for word in np.ascontiguousarray(keys, "S32").view("<u8").reshape(-1, 4).T:
        hashes ^= word
        for _ in range(2):
            hashes *= np.uint64(0x9E3779B97F4A7C15)
            hashes ^= hashes >> np.uint64(32)
    return hashes


class _Run(NamedTuple):
    """Hashes of keys, each with its shard's number and its row in that shard."""

    hashes: np.ndarray
    shards: np.ndarray
    rows: np.ndarray


class KeyIndex:
    """Finds hashes by binary search in a few sorted runs.

    New shards form a new run, which is merged with the one before it once they are of similar length. So adding a shard
    costs, on average, in proportion to the shard and not to the index.
    """

    def __init__(self) -> None:
        self._runs: list[_Run] = []
        self._is_live = np.empty(0, bool)  # It has an item for each shard that was ever added.

    def add(self, shards: Iterable[np.ndarray]) -> None:
        """Add shards, each given as the hashes of its rows. They are numbered from 0, in the order of adding."""
        unsorted: list[_Run] = []
        length = 0
        for hashes in shards:
            numbers = np.full(len(hashes), len(self._is_live), np.int32)
            unsorted.append(_Run(hashes, numbers, np.arange(len(hashes), dtype=np.uint32)))
            self._is_live, length = np.append(self._is_live, True), length + len(hashes)
            if length >= _MAX_RUN_LENGTH // 2:
                self._append_run(unsorted)
                unsorted, length = [], 0
        if length:
            self._append_run(unsorted)

    def remove(self, shard: int) -> None:
        """Stop finding the rows of the shard that has this number."""
        self._is_live[shard] = False

    def find(self, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each hash's shard number, or -1 if no shard has it, and its row in that shard."""
        shards, rows = np.full(len(hashes), -1, np.int32), np.zeros(len(hashes), np.uint32)
        pending = np.argsort(hashes)  # A search for sorted values stays in the processor's cache.
        for run in self._runs:
            positions, is_found = find_in_sorted(run.hashes, hashes[pending])
            is_found[is_found] = self._is_live[run.shards[positions[is_found]]]
            found, positions, pending = pending[is_found], positions[is_found], pending[~is_found]
            shards[found], rows[found] = run.shards[positions], run.rows[positions]
        return shards, rows

    def _append_run(self, parts: list[_Run]) -> None:
        """Sort the parts into one run, together with any of the latest runs that are not much longer."""
        length = sum(len(part.hashes) for part in parts)
        while self._runs and len(self._runs[-1].hashes) <= min(2 * length, _MAX_RUN_LENGTH - length):
            earlier = self._runs.pop()
            is_live = self._is_live[earlier.shards]
            parts = [_Run(*(column[is_live] for column in earlier)), *parts]
            length += len(earlier.hashes)
        columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
        order = np.argsort(columns[0])
        self._runs.append(_Run(*(column[order] for column in columns)))
