"""Triage's pass over a collection: one decode of each photo gives its signature, network outputs and thumbnail."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

from curbside.errors import PhotoError
from curbside.images.decode import DecodedImage, decode, read_file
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
        def process_shard(paths: list[str]) -> list[Inspection]:
            inspections, results = [], _ShardResults(network, photo_count <= thumbnails_up_to)
            for path in paths:
                inspection, decoded = inspect_photo(path, network.min_decoded_side)
                inspections.append(inspection)
                if decoded and inspection[0]:
                    results.add(inspection[0], decoded)
            results.save(cache)
            return inspections

        return map_on_workers(process_shard, shards)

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
    contents = photos["content"].to_numpy().astype("S32")
    cached = np.concatenate([contents[:0], *(keys for keys, _ in FeatureCache(cache).stored_outputs(network))])
    uncached = photos.filter(~np.isin(contents, cached)).select("content", "path")
    if not 0 < len(uncached) <= thumbnails_up_to:
        return

    def process_shard(shard: list[tuple[str, str]]) -> int:
        results = _ShardResults(network, with_thumbnails=True)
        for content, path in shard:
            with suppress(PhotoError):  # The pass that needs the missing outputs reports the error.
                results.add(content, decode(read_file(path), network.min_decoded_side))
        results.save(cache)
        return len(shard)

    done = 0
    for size in map_on_workers(process_shard, chunked(uncached.rows(), choose_shard_size(uncached, 250))):
        done += size
        progress.advance("Running the network", done, len(uncached))


class _ShardResults:
    """Collects what is cached for the photos of one shard, so that no decoded photo has to stay in memory."""

    def __init__(self, network: Network, with_thumbnails: bool) -> None:
        self._network, self._with_thumbnails = network, with_thumbnails
        self._outputs: dict[str, np.ndarray] = {}
        self._thumbnails: dict[str, bytes] = {}

    def add(self, content: str, decoded: DecodedImage) -> None:
        """Run the network on one decoded photo, and encode its thumbnail if those are wanted."""
        self._outputs[content] = self._network.run_decoded(decoded)
        if self._with_thumbnails:
            self._thumbnails[content] = encode_thumbnail(decoded)

    def save(self, cache: Path) -> None:
        """Write the shard's outputs and thumbnails to the cache."""
        if self._outputs:
            outputs = np.concatenate(list(self._outputs.values()))
            FeatureCache(cache).store_outputs(list(self._outputs), outputs, self._network)
        store_thumbnails(self._thumbnails, cache)
