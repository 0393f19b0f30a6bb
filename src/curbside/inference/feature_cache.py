"""A row of numbers for each picture, kept by content in shard files, so that no pass is done twice."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from filelock import FileLock

from curbside.errors import DatasetError
from curbside.images.decode import FULL_BOX, MIRRORED_BOX, Box
from curbside.images.framing import crop_batch, sub_box
from curbside.models.runtime import Network
from curbside.parallel import choose_shard_size, chunked, map_in_processes
from curbside.progress import SILENT, Progress
from curbside.storage import atomic_write, fingerprint, require_disk_space

Pictures = list[tuple[str, Box]]
Pass = Callable[[Pictures], Iterable[tuple[np.ndarray, list[str | None]]]]

_SECONDS_AT_RISK = 5  # the most work that a crash loses
_SHARD_BYTES = 2**27
_WORTH_MAPPING = 2**20
_MOST_SMALL_SHARDS, _MOST_MERGED = 100, 400
_DISCARDED = ".discarded"


class MappedRows:
    """Rows that stay in their memory-mapped shards, so that there may be more of them than fit in memory."""

    def __init__(self, shards: list[np.ndarray], shard_of: np.ndarray, place: np.ndarray) -> None:
        self._shards, self._shard_of, self._place = shards, shard_of, place

    def __len__(self) -> int:
        return len(self._place)

    def __getitem__(self, chosen: np.ndarray | slice) -> np.ndarray:
        shard_of, place = self._shard_of[chosen], self._place[chosen]
        rows = np.empty((len(place), *self._shards[0].shape[1:]), self._shards[0].dtype)
        order = np.argsort(shard_of, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(shard_of[order])) + 1) if len(order) else []:
            rows[own] = self._shards[shard_of[own[0]]][place[own]]
        return rows


def crop_boxes(photos: pl.DataFrame) -> list[Box]:
    """What a model is shown of each photo: its `crop` or all of it, mirrored and warped if a balancing plan says so."""
    crops = list(map(tuple, photos["crop"].to_list())) if "crop" in photos.columns else [FULL_BOX] * len(photos)
    if "warp" not in photos.columns:
        return list(crops)
    return [
        (*(sub_box(crop, MIRRORED_BOX) if mirrored else crop), *(warp or ()))
        for crop, (mirrored, warp) in zip(crops, photos.select("mirrored", "warp").iter_rows(), strict=True)
    ]


@dataclass(frozen=True)
class FeatureCache:
    """Resized photos and network outputs, computed once and stored under a hash of the photo's bytes and its crop.

    Wherever a method takes `photos`, they are scanned rows of a photo table, with `path` and `content`. `boxes` gives
    the part of each photo to use, and defaults to the whole photo.
    """

    folder: Path
    progress: Progress = SILENT

    def frames(self, photos: pl.DataFrame, side: int, boxes: list[Box] | None = None) -> MappedRows:
        """Return the photos resized to squares, as uint8 [photo, side, side, 3]."""

        def resize(crops: Pictures) -> Iterable[tuple[np.ndarray, list[str | None]]]:
            shards = chunked(crops, choose_shard_size(crops, 500))
            return map_in_processes(partial(crop_batch, side=side), shards, len(crops))

        advance = partial(self.progress.advance, "Resizing")
        return _cached(photos, boxes, self.folder / f"frames-{side}", resize, advance)

    def mapped_outputs(self, photos: pl.DataFrame, network: Network, boxes: list[Box] | None = None) -> MappedRows:
        """Return the network's output for each photo without loading the rows into memory."""
        advance = partial(self.progress.advance, "Running the network")
        return _cached(photos, boxes, self._outputs_folder(network), network.stream, advance)

    def outputs(self, photos: pl.DataFrame, network: Network, boxes: list[Box] | None = None) -> np.ndarray:
        """Return the network's output for each photo as one array."""
        return self.mapped_outputs(photos, network, boxes)[:]

    def store_outputs(self, contents: list[str], rows: np.ndarray, network: Network) -> None:
        """Store outputs for whole photos that the caller has computed, under the photos' content hashes."""
        _write_shard(self._outputs_folder(network), np.array(contents, "S32"), rows)

    def stored_outputs(self, network: Network) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        """Yield the keys and rows of each stored shard. The key of a whole photo is its content hash."""
        return ((shard["key"], shard["row"]) for shard in _shards(self._outputs_folder(network)))

    def _outputs_folder(self, network: Network) -> Path:
        return self.folder / f"outputs-{network.cache_key}"


def _cached(
    photos: pl.DataFrame, boxes: list[Box] | None, folder: Path, compute: Pass, advance: Callable[[int, int], None]
) -> MappedRows:
    boxes = boxes or [FULL_BOX] * len(photos)
    keys = np.array(
        [
            content if box == FULL_BOX else fingerprint(content, box)
            for content, box in zip(photos["content"], boxes, strict=True)
        ],
        "S32",
    )
    wanted, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    missing = np.sort(
        first[~np.isin(wanted, np.concatenate([wanted[:0], *(shard["key"] for shard in _shards(folder))]))]
    )
    if len(missing):
        paths = photos["path"].to_list()
        _fill(folder, keys[missing], [(paths[at], boxes[at]) for at in missing], compute, advance)
    shards: list[np.ndarray] = []
    shard_of, place = np.zeros((2, len(wanted)), np.int64)
    for shard in _shards(folder):
        places = np.searchsorted(wanted, shard["key"]).clip(max=len(wanted) - 1)
        if len(found := np.flatnonzero(wanted[places] == shard["key"])):
            shard_of[places[found]], place[places[found]] = len(shards), found
            shards.append(shard["row"])
    return MappedRows(shards, shard_of[inverse], place[inverse])


def _shards(folder: Path) -> list[np.ndarray]:
    """Mapped, not read. Each keeps a file open, so the many small shards of a slow pass are merged first."""
    if not folder.is_dir():
        return []
    with FileLock(folder / ".lock"):
        for marker in list(folder.glob(f"*{_DISCARDED}")):
            _discard(marker.with_suffix(".npy"))
        small = [file for file in _shard_files(folder) if file.stat().st_size < _SHARD_BYTES // 2]
        while len(small) > _MOST_SMALL_SHARDS:
            ends = np.cumsum([file.stat().st_size for file in small[:_MOST_MERGED]])
            merged, small = small[: (taken := int(np.searchsorted(ends, _SHARD_BYTES, "right")))], small[taken:]
            _merge(folder, merged)
        return list(_mapped(_shard_files(folder)))


def _shard_files(folder: Path) -> list[Path]:
    discarded = {marker.stem for marker in folder.glob(f"*{_DISCARDED}")}
    return sorted(file for file in folder.glob("*.npy") if file.stem not in discarded)


def _merge(folder: Path, files: list[Path]) -> None:
    if parts := list(_mapped(files)):
        whole = np.concatenate(parts)
        del parts  # unmaps the files, so that Windows lets them be deleted
        written = _write_shard(folder, whole["key"], whole["row"])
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


def _mapped(files: list[Path]) -> Iterable[np.ndarray]:
    for file in files:
        try:
            yield np.asarray(np.load(file, mmap_mode="r" if file.stat().st_size > _WORTH_MAPPING else None))
        except (ValueError, EOFError):
            _discard(file)  # cut short by a power failure; its rows are computed again


def _fill(
    folder: Path, keys: np.ndarray, pictures: Pictures, compute: Pass, advance: Callable[[int, int], None]
) -> None:
    pending: list[np.ndarray] = []
    done, saved, saved_at = 0, 0, time.monotonic()
    for rows, errors in compute(pictures):
        for (path, _), error in zip(pictures[done : done + len(rows)], errors, strict=True):
            if error:
                raise DatasetError(f"{path} can no longer be read ({error}). Put it back, or run again without it.")
        if not done:
            require_disk_space(folder, len(keys) * (rows[0].nbytes + keys.itemsize), "The cache")
        pending.append(rows)
        done += len(rows)
        advance(done, len(keys))
        if (
            done == len(keys)
            or (done - saved) * rows[0].nbytes > _SHARD_BYTES
            or time.monotonic() - saved_at > _SECONDS_AT_RISK
        ):
            _write_shard(folder, keys[saved:done], np.concatenate(pending))
            pending, saved, saved_at = [], done, time.monotonic()


def _write_shard(folder: Path, keys: np.ndarray, rows: np.ndarray) -> Path:
    shard = np.empty(len(keys), [("key", keys.dtype), ("row", rows.dtype, rows.shape[1:])])
    shard["key"], shard["row"] = keys, rows
    file = folder / f"{fingerprint(keys.tobytes())}.npy"
    file.with_suffix(_DISCARDED).unlink(missing_ok=True)
    try:
        with atomic_write(file) as draft, draft.open("wb") as stream:
            np.save(stream, shard)
    except PermissionError:
        # Windows can't replace a mapped shard. One of this name has these keys, and so these rows.
        if not file.exists():
            raise
    return file
