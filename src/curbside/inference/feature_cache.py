"""The cache of resized photos and network outputs, which keeps any photo from being computed twice."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from curbside.errors import DatasetError
from curbside.images.decode import FULL_BOX, MIRRORED_BOX, Box
from curbside.images.framing import crop_batch, sub_box
from curbside.inference.key_index import hash_keys
from curbside.inference.shard_store import MAX_SHARD_BYTES, StoredRows, open_store, write_shard
from curbside.models.device_choice import CPU
from curbside.models.runtime import Network
from curbside.out_of_core.batches import AnyTable, iter_batches, iter_with_progress, with_row_ranges
from curbside.parallel import choose_shard_size, chunked, map_in_processes
from curbside.progress import SILENT, Progress
from curbside.sources.objects import sample_regions
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.storage import fingerprint, require_disk_space

# A box for each photo, or a function such as `crop_boxes` that gives those of a batch, or None for the whole photos.
Boxes = list[Box] | Callable[[pl.DataFrame], list[Box]] | None
Crops = list[tuple[str, Box]]
# From paths with their boxes to batches of rows, each batch with the reason why any of its photos could not be read.
ComputeRows = Callable[[Crops], Iterable[tuple[np.ndarray, list[str | None]]]]

# The columns that the cache and `crop_boxes` read. A table need not have them all.
CROP_COLUMNS = ("path", "content", "is_object", *BOX_COLUMNS, "crop", "mirrored", "warp")

_SECONDS_BETWEEN_SAVES = 5  # A crash loses at most this much work.


def crop_boxes(photos: pl.DataFrame) -> list[Box]:
    """Return the box that a model sees of each photo: the `crop` of its sample, or else the whole sample.

    For the samples of a balancing plan, a box is mirrored if the plan says so, and its edges are followed by the warp.
    """
    crops = sample_regions(photos)
    if "crop" in photos.columns:
        parts = map(tuple, photos["crop"].to_list())
        crops = [part if crop == FULL_BOX else sub_box(crop, part) for crop, part in zip(crops, parts, strict=True)]
    if "warp" not in photos.columns:
        return crops
    return [
        (*(sub_box(crop, MIRRORED_BOX) if mirrored else crop), *(warp or ()))
        for crop, (mirrored, warp) in zip(crops, photos.select("mirrored", "warp").iter_rows(), strict=True)
    ]


@dataclass(frozen=True)
class FeatureCache:
    """Resized photos and network outputs, computed once and stored under a hash of the photo's bytes and its crop.

    Wherever a method takes `photos`, they are any number of scanned rows of a photo table, with `path` and `content`.
    They are read in batches. For more than a batch, give `boxes` as a function, since a list costs 200 bytes a photo,
    and select the columns that it needs.
    """

    folder: Path
    progress: Progress = SILENT
    device: str = CPU  # The command's chosen device, for a caller that brings a network of its own, such as triage's.

    def frames(self, photos: AnyTable, side: int, boxes: Boxes = None) -> StoredRows:
        """Return the photos resized to squares, as uint8 [photo, side, side, 3], without loading them."""

        def resize(crops: Crops) -> Iterable[tuple[np.ndarray, list[str | None]]]:
            shards = chunked(crops, choose_shard_size(crops, 500))
            return map_in_processes(partial(crop_batch, side=side), shards, len(crops))

        return self._get_or_compute(photos, boxes, self.folder / f"frames-{side}", resize, "Resizing")

    def lazy_outputs(self, photos: AnyTable, network: Network, boxes: Boxes = None) -> StoredRows:
        """Return the network's output for each photo without loading the rows, which takes 8 bytes a photo."""
        return self._get_or_compute(photos, boxes, self._outputs_folder(network), network.stream, "Running the network")

    def outputs(self, photos: AnyTable, network: Network, boxes: Boxes = None) -> np.ndarray:
        """Return the network's output for each photo as one array."""
        return self.lazy_outputs(photos, network, boxes)[:]

    def has_outputs(self, photos: AnyTable, network: Network) -> np.ndarray:
        """Return whether the network's output for each whole photo is stored. Only `content` is read."""
        store = open_store(self._outputs_folder(network))
        store.refresh()
        batches = iter_batches(photos.select("content"))
        return np.concatenate([store.contains(hash_keys(crop_keys(batch["content"], None))) for batch in batches])

    def store_outputs(self, contents: list[str], rows: np.ndarray, network: Network) -> None:
        """Store outputs for whole photos that the caller has computed, under the photos' content hashes."""
        write_shard(self._outputs_folder(network), np.array(contents, "S32"), rows)

    def _outputs_folder(self, network: Network) -> Path:
        return self.folder / f"outputs-{network.cache_key}"

    def _get_or_compute(
        self, photos: AnyTable, boxes: Boxes, folder: Path, compute: ComputeRows, stage: str
    ) -> StoredRows:
        photos = photos.drop("signature", strict=False) if callable(boxes) else photos.select("content", "^path$")
        store, hashes, is_stored = open_store(folder), [], []
        store.refresh()
        without_paths = photos.drop("path", strict=False)
        for batch, rows in with_row_ranges(iter_with_progress(without_paths, self.progress, "Reading the cache")):
            hashes.append(hash_keys(crop_keys(batch["content"], _boxes_of_batch(boxes, batch, rows))))
            is_stored.append(store.contains(hashes[-1]))
        stored = StoredRows(store, np.concatenate(hashes))
        if len(missing := np.flatnonzero(~np.concatenate(is_stored))):
            missing = np.sort(missing[np.unique(stored.hashes[missing], return_index=True)[1]])
            batches = _iter_crops(photos, boxes, missing)
            self._compute_and_store(folder, batches, len(missing), compute, stage)
            store.refresh()
        return stored

    def _compute_and_store(
        self, folder: Path, batches: Iterable[tuple[np.ndarray, Crops]], total: int, compute: ComputeRows, stage: str
    ) -> None:
        """Compute and store a row for each crop. The crops come in batches with their keys, and number `total`."""
        done_before = 0
        for keys, crops in batches:
            unsaved: list[np.ndarray] = []
            done, saved, saved_at = 0, 0, time.monotonic()
            for rows, errors in compute(crops):
                _raise_if_unreadable(crops[done : done + len(rows)], errors)
                if not done_before + done:
                    require_disk_space(folder, total * (rows[0].nbytes + keys.itemsize), "The cache")
                unsaved.append(rows)
                done += len(rows)
                self.progress.advance(stage, done_before + done, total)
                is_full = (done - saved) * rows[0].nbytes > MAX_SHARD_BYTES
                if done == len(keys) or is_full or time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                    write_shard(folder, keys[saved:done], np.concatenate(unsaved))
                    unsaved, saved, saved_at = [], done, time.monotonic()
            done_before += done


def crop_keys(contents: pl.Series, boxes: list[Box] | None) -> np.ndarray:
    """Return the key of each crop: its photo's content hash, combined with its box unless that is the whole photo."""
    keys = contents.to_list()
    if boxes is not None:
        keys = [key if box == FULL_BOX else fingerprint(key, box) for key, box in zip(keys, boxes, strict=True)]
    return np.array(keys, "S32")


def _boxes_of_batch(boxes: Boxes, batch: pl.DataFrame, rows: slice) -> list[Box] | None:
    return boxes(batch) if callable(boxes) else boxes[rows] if boxes else None


def _iter_crops(photos: AnyTable, boxes: Boxes, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, Crops]]:
    """Yield the keys and crops of the `wanted` rows, whose indices are in ascending order, a batch at a time."""
    for batch, rows in with_row_ranges(iter_batches(photos)):
        first, end = np.searchsorted(wanted, [rows.start, rows.stop])
        if len(in_batch := wanted[first:end] - rows.start):
            batch_boxes = _boxes_of_batch(boxes, batch, rows) or [FULL_BOX] * len(batch)
            wanted_boxes = [batch_boxes[row] for row in in_batch]
            crops = list(zip(batch["path"][in_batch], wanted_boxes, strict=True))
            yield crop_keys(batch["content"][in_batch], wanted_boxes), crops


def _raise_if_unreadable(crops: Crops, errors: list[str | None]) -> None:
    for (path, _), error in zip(crops, errors, strict=True):
        if error:
            raise DatasetError(f"{path} can no longer be read ({error}). Put it back, or run again without it.")
