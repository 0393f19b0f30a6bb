"""Triage's pass over a collection: one decode of each photo gives its signature, network outputs and thumbnail."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from curbside.images.framing import whole_frame
from curbside.images.signature import Inspection, inspect_photo
from curbside.inference.feature_cache import FeatureCache
from curbside.listings.thumbnail_cache import encode_thumbnail, store_thumbnails
from curbside.models.runtime import Network
from curbside.parallel import choose_shard_size, chunked, map_on_workers
from curbside.progress import Progress
from curbside.sources.scan import Inspector


def scan_and_infer(network: Network, cache: Path, thumbnails_up_to: int = 0) -> Inspector:
    """Return an inspector for `scan_photos` that also caches the network's outputs.

    The inspector caches thumbnails too if it is given no more than `thumbnails_up_to` photos.
    """

    def inspect_shards(shards: Iterable[list[str]], photo_count: int) -> Iterator[list[Inspection]]:
        return map_on_workers(partial(_scan_shard, network, cache, photo_count <= thumbnails_up_to), shards)

    return inspect_shards


def infer_scanned_photos(
    photos: pl.DataFrame, network: Network, cache: Path, progress: Progress, thumbnails_up_to: int
) -> None:
    """Cache outputs and thumbnails from one decode, for photos that another command scanned without the network.

    With more than `thumbnails_up_to` such photos it does nothing, and the feature cache computes their outputs later.
    """
    photos = photos.filter(~pl.col("newly_scanned")).unique("content", maintain_order=True)
    if photos.is_empty():
        return
    uncached = photos.filter(~FeatureCache(cache).has_outputs(photos, network))
    if not 0 < len(uncached) <= thumbnails_up_to:
        return

    done, shards = 0, chunked(uncached["path"].to_list(), choose_shard_size(uncached, 250))
    # A photo that can't be read is left out here. The pass that needs its outputs reports the error.
    for inspections in map_on_workers(partial(_scan_shard, network, cache, True), shards):
        done += len(inspections)
        progress.advance("Running the network", done, len(uncached))


class DecodedBatch(NamedTuple):
    """Every photo's inspection, and the content hash, frame and any thumbnail of those that could be read."""

    inspections: list[Inspection]
    contents: list[str]
    frames: np.ndarray
    thumbnails: dict[str, bytes]


def _scan_shard(network: Network, cache: Path, with_thumbnails: bool, paths: list[str]) -> list[Inspection]:
    """Inspect the photos, and cache their outputs and thumbnails. Only one batch of frames is in memory at a time."""
    inspections: list[Inspection] = []
    outputs: dict[str, np.ndarray] = {}
    thumbnails: dict[str, bytes] = {}
    for batch_paths in chunked(paths, network.shard_size):
        batch = network.decode(decode_batch, batch_paths, network.side, network.min_decoded_side, with_thumbnails)
        inspections += batch.inspections
        thumbnails |= batch.thumbnails
        if batch.contents:
            outputs.update(zip(batch.contents, network.run(batch.frames), strict=True))
    if outputs:
        FeatureCache(cache).store_outputs(list(outputs), np.stack(list(outputs.values())), network)
    store_thumbnails(thumbnails, cache)
    return inspections


def decode_batch(paths: list[str], side: int, min_decoded_side: int, with_thumbnails: bool) -> DecodedBatch:
    """Decode each photo once, for its inspection, its frame and, if wanted, its thumbnail."""
    batch = DecodedBatch([], [], np.empty((len(paths), side, side, 3), np.uint8), {})
    for path in paths:
        inspection, decoded = inspect_photo(path, min_decoded_side)
        batch.inspections.append(inspection)
        if decoded and (content := inspection[0]):
            batch.frames[len(batch.contents)] = whole_frame(decoded, side)
            batch.contents.append(content)
            if with_thumbnails:
                batch.thumbnails[content] = encode_thumbnail(decoded)
    return batch._replace(frames=batch.frames[: len(batch.contents)])
