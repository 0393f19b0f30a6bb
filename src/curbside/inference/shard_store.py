"""A folder of NumPy files that maps 32-byte keys to fixed-size rows. Several processes may share it.

Each `.npy` file is a shard: a structured array with the fields `key` and `row`. Shards are never changed once written.
Beside each is a `.hashes` file with its keys' hashes, from which a process builds its index without reading the rows.
No file is kept open or mapped, so neither memory nor file descriptors limit the size of the folder.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from curbside.inference.key_index import KeyIndex, hash_keys
from curbside.out_of_core.disk_rows import Rows, read_rows
from curbside.storage import atomic_write, fingerprint

MAX_SHARD_BYTES = 2**25
_SMALL_SHARD_BYTES = MAX_SHARD_BYTES // 4
_MAX_SMALL_SHARDS = 100
_MAX_PRELOADED_BYTES = 2**30
_HASHES, _HASH_TYPE = ".hashes", np.dtype("<u8")


class _FileVersion(NamedTuple):
    name: str
    size: int
    modified: int


class _Shard(NamedTuple):
    file: Path
    record_type: np.dtype
    length: int
    start: int  # The offset of the first record, in bytes.

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Return the records at these indices."""
        with self.file.open("rb", buffering=0) as stream:
            return read_rows(stream, self.record_type, rows, self.start)

    def read_all(self) -> np.ndarray:
        """Return every record."""
        return np.fromfile(self.file, self.record_type, self.length, offset=self.start)


class ShardStore:
    """One process's view of a folder of shards, which its threads may share. Get it from `open_store`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._lock, self._index = folder, threading.RLock(), KeyIndex()
        self._shards: list[_Shard] = []  # These are in the order of their numbers in the index.
        self._numbers: dict[_FileVersion, int] = {}  # It has only the shards that still exist.

    def refresh(self) -> None:
        """Catch up with the shards that any process has written or deleted, after merging small ones."""
        with self._lock:
            if not self.folder.is_dir():
                self._index, self._shards, self._numbers = KeyIndex(), [], {}
                return
            with FileLock(self.folder / ".lock"):
                versions = _list_shards(self.folder)
                small = [version for version in versions if version.size < _SMALL_SHARD_BYTES]
                if len(small) > _MAX_SMALL_SHARDS:
                    _merge_shards(self.folder, small)
                    versions = _list_shards(self.folder)
                for version in self._numbers.keys() - set(versions):
                    self._index.remove(self._numbers.pop(version))
                try:
                    self._index.add(self._register([version for version in versions if version not in self._numbers]))
                except BaseException:
                    # An interrupted update would leave shards that are registered but can't be found.
                    self._index, self._shards, self._numbers = KeyIndex(), [], {}
                    raise

    def contains(self, hashes: np.ndarray) -> np.ndarray:
        """Return whether each of these hashes of keys was stored at the last `refresh`."""
        with self._lock:
            return self._index.find(hashes)[0] >= 0

    def read(self, hashes: np.ndarray) -> np.ndarray:
        """Return the rows that have these hashes of keys, which must all be stored."""
        while True:
            with self._lock:
                (numbers, offsets), shards = self._index.find(hashes), self._shards
            if (numbers < 0).any():
                raise FileNotFoundError(f"Files in {self.folder} were deleted while they were in use. Run again.")
            try:
                return _gather(shards, numbers, offsets)
            except FileNotFoundError:
                self.refresh()  # Another process or thread has merged a shard into a larger one.

    def _register(self, versions: list[_FileVersion]) -> Iterator[np.ndarray]:
        """Give each of these shards that is whole the next number, and yield its hashes."""
        for version in versions:
            if shard := _open_shard(self.folder / version.name):
                self._numbers[version] = len(self._shards)
                self._shards.append(shard)
                yield _read_hashes(shard)


@lru_cache(8)
def open_store(folder: Path) -> ShardStore:
    """Return the process's store for a folder, so that its index is built only once."""
    return ShardStore(folder)


@dataclass(frozen=True)
class StoredRows:
    """Rows that are read from their shards when they are selected, so that there may be more than fit in memory."""

    store: ShardStore
    hashes: np.ndarray

    def __len__(self) -> int:
        return len(self.hashes)

    def __getitem__(self, selection: np.ndarray | slice) -> np.ndarray:
        return self.store.read(self.hashes[selection])

    def subset(self, selection: np.ndarray | slice) -> "StoredRows":
        """Return some of the rows, still unread."""
        return StoredRows(self.store, self.hashes[selection])

    def preloaded(self) -> Rows:
        """Return the rows as an array if they are few enough, for a caller that reads them often in random order."""
        return self[:] if len(self) * self[:1].nbytes <= _MAX_PRELOADED_BYTES else self


def write_shard(folder: Path, keys: np.ndarray, rows: np.ndarray) -> Path:
    """Store rows under their keys in a new shard, and return its path."""
    shard = np.empty(len(keys), [("key", keys.dtype), ("row", rows.dtype, rows.shape[1:])])
    shard["key"], shard["row"] = keys, rows
    file = folder / f"{fingerprint(keys.tobytes())}.npy"
    try:
        _write_hashes(file, hash_keys(keys))
        with atomic_write(file) as draft, draft.open("wb") as stream:
            np.save(stream, shard)
    except PermissionError:
        # Windows can't replace a file that is being read. A shard of this name has the same keys, and so the same rows.
        if not file.exists():
            raise
    return file


def _gather(shards: list[_Shard], numbers: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Read the row at each offset from the shard that has the corresponding number, opening each shard once."""
    if not len(numbers):
        return np.empty(0, shards[-1].record_type["row"]) if shards else np.empty((0, 0), np.float32)
    rows = np.empty(len(numbers), shards[numbers[0]].record_type["row"])
    order = np.argsort(numbers.astype(np.int64) << 32 | offsets)
    for in_one_shard in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        rows[in_one_shard] = shards[numbers[in_one_shard[0]]].read(offsets[in_one_shard])["row"]
    return rows


def _list_shards(folder: Path) -> list[_FileVersion]:
    with os.scandir(folder) as entries:
        stats = [(entry.name, entry.stat()) for entry in entries if entry.name.endswith(".npy")]
    return sorted(_FileVersion(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats)


def _open_shard(file: Path) -> _Shard | None:
    """Read a shard's header. If a power failure has cut the file short, delete it so that it is computed again."""
    with suppress(ValueError, EOFError), file.open("rb") as stream:
        np.lib.format.read_magic(stream)
        (length,), _, record_type = np.lib.format.read_array_header_1_0(stream)
        if os.fstat(stream.fileno()).st_size >= stream.tell() + length * record_type.itemsize:
            return _Shard(file, record_type, length, stream.tell())
    _delete_shard(file)
    return None


def _read_hashes(shard: _Shard) -> np.ndarray:
    """Return the hashes of a shard's keys. A shard from release 0.1.0 has no file of them, so it is given one."""
    with suppress(FileNotFoundError):
        if len(hashes := np.fromfile(shard.file.with_suffix(_HASHES), _HASH_TYPE)) == shard.length:
            return hashes
    hashes = hash_keys(shard.read_all()["key"])
    _write_hashes(shard.file, hashes)
    return hashes


def _write_hashes(shard_file: Path, hashes: np.ndarray) -> None:
    with atomic_write(shard_file.with_suffix(_HASHES)) as draft:
        hashes.astype(_HASH_TYPE).tofile(draft)


def _merge_shards(folder: Path, small: list[_FileVersion]) -> None:
    """Merge small shards into ones of about `MAX_SHARD_BYTES`, which are never merged again.

    The oldest go first, so that rows that were computed together can still be read together.
    """
    small = sorted(small, key=lambda version: version.modified)
    groups = np.cumsum([version.size for version in small]) // MAX_SHARD_BYTES
    for indices in np.split(np.arange(len(small)), np.flatnonzero(np.diff(groups)) + 1):
        shards = [shard for index in indices if (shard := _open_shard(folder / small[index].name))]
        if len(shards) > 1:
            merged = np.concatenate([shard.read_all() for shard in shards])
            merged = merged[np.sort(np.unique(hash_keys(merged["key"]), return_index=True)[1])]
            written = write_shard(folder, merged["key"], merged["row"])
            for file in {shard.file for shard in shards} - {written}:
                _delete_shard(file)


def _delete_shard(file: Path) -> None:
    """Delete a shard. Windows refuses while another process is reading it, and then a later merge deletes it."""
    with suppress(PermissionError):
        file.unlink(missing_ok=True)
        file.with_suffix(_HASHES).unlink(missing_ok=True)
