"""Caches the gallery's small JPEGs by content hash, many to a Parquet file so that large collections make few files."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import simplejpeg

from curbside.errors import PhotoError
from curbside.images.decode import DecodedImage, decode, read_file
from curbside.inference.triage_network import triage_network
from curbside.parallel import choose_shard_size, chunked, map_on_workers
from curbside.progress import Progress
from curbside.storage import atomic_write, cache_key, fingerprint

_TYPICAL_SIDE, _QUALITY = 220, 70


def encode_thumbnail(decoded: DecodedImage) -> bytes:
    """Encode the photo with its longer side near `_TYPICAL_SIDE`, and with none of its metadata."""
    # Reducing by a whole factor is several times quicker than resizing to an exact size.
    image = decoded.image.reduce(max(1, round(max(decoded.image.size) / _TYPICAL_SIDE)))
    return bytes(simplejpeg.encode_jpeg(np.asarray(image), _QUALITY, colorsubsampling="420"))


def store_thumbnails(thumbnails: Mapping[str, bytes], cache: Path) -> None:
    """Write one cache file of JPEGs, which are keyed by their photos' content hashes."""
    if thumbnails:
        with atomic_write(_cache_folder(cache) / f"{time.time_ns()}-{fingerprint(*thumbnails)}.parquet") as draft:
            shard = pl.DataFrame({"content": list(thumbnails), "jpeg": list(thumbnails.values())})
            shard.write_parquet(draft, compression="uncompressed", statistics=False)


def load_thumbnails(photos: pl.DataFrame, cache: Path, progress: Progress) -> dict[str, bytes]:
    """Return a JPEG for each content hash, decoding only photos with none cached. Unreadable photos are left out."""

    def make_shard(shard: list[tuple[str, str]]) -> dict[str, bytes]:
        encoded = {}
        for content, path in shard:
            with suppress(PhotoError):
                encoded[content] = encode_thumbnail(decode(read_file(path), triage_network().min_decoded_side))
        store_thumbnails(encoded, cache)
        return encoded

    photos = photos.unique("content", maintain_order=True)
    thumbnails = _read_cached(photos["content"], cache)
    missing = [row for row in photos.select("content", "path").iter_rows() if row[0] not in thumbnails]
    if missing:
        size = choose_shard_size(missing, 250)
        for number, encoded in enumerate(map_on_workers(make_shard, chunked(missing, size)), 1):
            thumbnails |= encoded
            progress.advance("Making thumbnails", min(number * size, len(missing)), len(missing))
    return thumbnails


def _read_cached(contents: pl.Series, cache: Path) -> dict[str, bytes]:
    """Return the cached JPEGs for these distinct content hashes."""
    thumbnails: dict[str, bytes] = {}
    wanted = pl.col("content").is_in(contents.implode())
    # The newest shards usually hold all that is wanted, so the shards of earlier collections are seldom opened.
    for file in sorted(_cache_folder(cache).glob("*.parquet"), reverse=True):
        if len(thumbnails) == len(contents):
            break
        try:
            thumbnails.update(pl.scan_parquet(file, glob=False).filter(wanted).collect().iter_rows())
        except (pl.exceptions.PolarsError, OSError):
            file.unlink(missing_ok=True)  # A power failure can cut a shard short. Its thumbnails are made again.
    return thumbnails


def _cache_folder(cache: Path) -> Path:
    return cache / f"thumbnails-{cache_key(_TYPICAL_SIDE, _QUALITY, triage_network().min_decoded_side)}"
