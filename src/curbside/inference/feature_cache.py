"""The cache of resized photos and network outputs, which keeps any photo from being computed twice."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from curbside.errors import DatasetError
from curbside.images.decode import FULL_BOX, MIRRORED_BOX, Box
from curbside.images.framing import crop_batch, sub_box
from curbside.inference.shard_store import MAX_SHARD_BYTES, MappedRows, look_up, read_shards, write_shard
from curbside.models.runtime import Network
from curbside.parallel import choose_shard_size, chunked, map_in_processes
from curbside.progress import SILENT, Progress
from curbside.sources.objects import sample_regions
from curbside.storage import fingerprint, require_disk_space

Crops = list[tuple[str, Box]]
# From paths with their boxes to batches of rows, each batch with the reason why any of its photos could not be read.
ComputeRows = Callable[[Crops], Iterable[tuple[np.ndarray, list[str | None]]]]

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

    Wherever a method takes `photos`, they are scanned rows of a photo table, with `path` and `content`. `boxes` gives
    the part of each photo to use, and defaults to the whole photo.
    """

    folder: Path
    progress: Progress = SILENT

    def frames(self, photos: pl.DataFrame, side: int, boxes: list[Box] | None = None) -> MappedRows:
        """Return the photos resized to squares, as uint8 [photo, side, side, 3]."""

        def resize(crops: Crops) -> Iterable[tuple[np.ndarray, list[str | None]]]:
            shards = chunked(crops, choose_shard_size(crops, 500))
            return map_in_processes(partial(crop_batch, side=side), shards, len(crops))

        return self._get_or_compute(photos, boxes, self.folder / f"frames-{side}", resize, "Resizing")

    def mapped_outputs(self, photos: pl.DataFrame, network: Network, boxes: list[Box] | None = None) -> MappedRows:
        """Return the network's output for each photo without loading the rows into memory."""
        return self._get_or_compute(photos, boxes, self._outputs_folder(network), network.stream, "Running the network")

    def outputs(self, photos: pl.DataFrame, network: Network, boxes: list[Box] | None = None) -> np.ndarray:
        """Return the network's output for each photo as one array."""
        return self.mapped_outputs(photos, network, boxes)[:]

    def store_outputs(self, contents: list[str], rows: np.ndarray, network: Network) -> None:
        """Store outputs for whole photos that the caller has computed, under the photos' content hashes."""
        write_shard(self._outputs_folder(network), np.array(contents, "S32"), rows)

    def stored_outputs(self, network: Network) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        """Yield the keys and rows of each stored shard. The key of a whole photo is its content hash."""
        return ((shard["key"], shard["row"]) for shard in read_shards(self._outputs_folder(network)))

    def _outputs_folder(self, network: Network) -> Path:
        return self.folder / f"outputs-{network.cache_key}"

    def _get_or_compute(
        self, photos: pl.DataFrame, boxes: list[Box] | None, folder: Path, compute: ComputeRows, stage: str
    ) -> MappedRows:
        boxes = boxes or [FULL_BOX] * len(photos)
        contents = zip(photos["content"], boxes, strict=True)
        keys = np.array([content if box == FULL_BOX else fingerprint(content, box) for content, box in contents], "S32")
        distinct, first_indices = np.unique(keys, return_index=True)
        stored = np.concatenate([distinct[:0], *(shard["key"] for shard in read_shards(folder))])
        if len(missing := np.sort(first_indices[~np.isin(distinct, stored)])):
            paths = photos["path"].to_list()
            self._compute_and_store(
                folder, keys[missing], [(paths[row], boxes[row]) for row in missing], compute, stage
            )
        return look_up(folder, keys)

    def _compute_and_store(
        self, folder: Path, keys: np.ndarray, crops: Crops, compute: ComputeRows, stage: str
    ) -> None:
        unsaved: list[np.ndarray] = []
        done, saved, saved_at = 0, 0, time.monotonic()
        for rows, errors in compute(crops):
            for (path, _), error in zip(crops[done : done + len(rows)], errors, strict=True):
                if error:
                    raise DatasetError(f"{path} can no longer be read ({error}). Put it back, or run again without it.")
            if not done:
                require_disk_space(folder, len(keys) * (rows[0].nbytes + keys.itemsize), "The cache")
            unsaved.append(rows)
            done += len(rows)
            self.progress.advance(stage, done, len(keys))
            is_full = (done - saved) * rows[0].nbytes > MAX_SHARD_BYTES
            if done == len(keys) or is_full or time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                write_shard(folder, keys[saved:done], np.concatenate(unsaved))
                unsaved, saved, saved_at = [], done, time.monotonic()
