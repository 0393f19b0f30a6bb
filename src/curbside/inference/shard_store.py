"""A folder of NumPy files that maps 32-byte keys to fixed-size rows. Several processes may share it.

Each file is a shard: a structured array with the fields `key` and `row`. Shards are never changed once written.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from filelock import FileLock

from curbside.storage import atomic_write, fingerprint

MAX_SHARD_BYTES = 2**27
_MIN_BYTES_TO_MAP = 2**20
_MAX_SMALL_SHARDS, _MAX_SHARDS_PER_MERGE = 100, 400
_DISCARDED = ".discarded"


class MappedRows:
    """Rows that stay in their memory-mapped shards, so that there may be more of them than fit in memory."""

    def __init__(self, shards: list[np.ndarray], shard_indices: np.ndarray, offsets: np.ndarray) -> None:
        self._shards, self._shard_indices, self._offsets = shards, shard_indices, offsets

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, selection: np.ndarray | slice) -> np.ndarray:
        shard_indices, offsets = self._shard_indices[selection], self._offsets[selection]
        rows = np.empty((len(offsets), *self._shards[0].shape[1:]), self._shards[0].dtype)
        order = np.argsort(shard_indices, kind="stable")
        for in_one_shard in np.split(order, np.flatnonzero(np.diff(shard_indices[order])) + 1) if len(order) else []:
            rows[in_one_shard] = self._shards[shard_indices[in_one_shard[0]]][offsets[in_one_shard]]
        return rows


def look_up(folder: Path, keys: np.ndarray) -> MappedRows:
    """Return the rows of these keys, which must all be stored."""
    distinct, inverse = np.unique(keys, return_inverse=True)
    shards: list[np.ndarray] = []
    shard_indices, offsets = np.zeros((2, len(distinct)), np.int64)
    for shard in read_shards(folder):
        positions = np.searchsorted(distinct, shard["key"]).clip(max=len(distinct) - 1)
        if len(matches := np.flatnonzero(distinct[positions] == shard["key"])):
            shard_indices[positions[matches]], offsets[positions[matches]] = len(shards), matches
            shards.append(shard["row"])
    return MappedRows(shards, shard_indices[inverse], offsets[inverse])


def read_shards(folder: Path) -> list[np.ndarray]:
    """Return every shard, memory-mapped. Each keeps a file open, so a large number of small ones is merged first."""
    if not folder.is_dir():
        return []
    with FileLock(folder / ".lock"):
        for marker in list(folder.glob(f"*{_DISCARDED}")):
            _discard(marker.with_suffix(".npy"))
        small = [file for file in _list_shards(folder) if file.stat().st_size < MAX_SHARD_BYTES // 2]
        while len(small) > _MAX_SMALL_SHARDS:
            total_bytes = np.cumsum([file.stat().st_size for file in small[:_MAX_SHARDS_PER_MERGE]])
            count = int(np.searchsorted(total_bytes, MAX_SHARD_BYTES, "right"))
            _merge(folder, small[:count])
            small = small[count:]
        return list(_load(_list_shards(folder)))


def write_shard(folder: Path, keys: np.ndarray, rows: np.ndarray) -> Path:
    """Store rows under their keys in a new shard, and return its path."""
    shard = np.empty(len(keys), [("key", keys.dtype), ("row", rows.dtype, rows.shape[1:])])
    shard["key"], shard["row"] = keys, rows
    file = folder / f"{fingerprint(keys.tobytes())}.npy"
    file.with_suffix(_DISCARDED).unlink(missing_ok=True)
    try:
        with atomic_write(file) as draft, draft.open("wb") as stream:
            np.save(stream, shard)
    except PermissionError:
        # Windows can't replace a mapped shard. One of this name has the same keys, and so the same rows.
        if not file.exists():
            raise
    return file


def _list_shards(folder: Path) -> list[Path]:
    discarded = {marker.stem for marker in folder.glob(f"*{_DISCARDED}")}
    return sorted(file for file in folder.glob("*.npy") if file.stem not in discarded)


def _merge(folder: Path, files: list[Path]) -> None:
    if shards := list(_load(files)):
        merged = np.concatenate(shards)
        del shards  # This unmaps the files, so that Windows lets them be deleted.
        written = write_shard(folder, merged["key"], merged["row"])
        for file in set(files) - {written}:
            _discard(file)


def _discard(file: Path) -> None:
    """Delete a shard. Windows refuses while any process has it mapped, so then a marker hides it until a later try."""
    try:
        file.unlink(missing_ok=True)
    except PermissionError:
        file.with_suffix(_DISCARDED).touch()
    else:
        file.with_suffix(_DISCARDED).unlink(missing_ok=True)


def _load(files: list[Path]) -> Iterator[np.ndarray]:
    for file in files:
        try:
            yield np.asarray(np.load(file, mmap_mode="r" if file.stat().st_size > _MIN_BYTES_TO_MAP else None))
        except (ValueError, EOFError):
            _discard(file)  # A power failure has cut it short, so its rows will be computed again.
