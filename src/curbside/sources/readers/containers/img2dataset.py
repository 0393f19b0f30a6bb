"""The reader for img2dataset's `files` output, and the metadata table that it writes for every kind of shard."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from curbside.out_of_core.queries import collect_column
from curbside.out_of_core.text_columns import select_in_batches
from curbside.sources.compact import USED_PATHS
from curbside.sources.folders import file_stem
from curbside.sources.name_collisions import normalise_ids
from curbside.sources.photo_table import IS_USED, Source
from curbside.sources.readers.base import ReadRequest
from curbside.sources.readers.containers.shards import FAILURE, NAME, STORED_PATH, stack_shards, to_source
from curbside.sources.readers.containers.sidecars import SIDECAR_SUFFIXES, parse_sidecar, with_sidecar_fields
from curbside.sources.tables import read_table

_METADATA_COLUMNS = {"key", "status", "error_message"}
_SHARD_AND_KEY = r"[/\\](\d{5,})[/\\](\d{4,})\.\w+$"


class Img2DatasetFolderReader:
    """Reads shard folders such as `00000/`, each with KEY.jpg, KEY.json and KEY.txt, and `00000.parquet` beside it."""

    def recognises(self, request: ReadRequest) -> bool:
        if request.is_file_ending_in(".parquet"):
            return request.source.with_suffix("").is_dir() and read_metadata(request.source) is not None
        if not request.is_folder:
            return False
        photos = collect_column(request.listing, USED_PATHS)
        if photos.is_empty() or not all(paths.str.contains(_SHARD_AND_KEY).all() for paths in (photos[:1], photos)):
            return False
        first = Path(photos[0])
        has_json = first.with_suffix(".json").exists() and first.stem.startswith(first.parent.name)
        return has_json or read_metadata(first.parent) is not None

    def read(self, request: ReadRequest) -> Source:
        if not request.is_folder:
            request = replace(request, source=request.source.with_suffix(""))
        photos = request.listing.filter(IS_USED).select(
            pl.col("path").alias(STORED_PATH),
            pl.col("path").str.extract(r"([^/\\]*)$").alias(NAME),
            key=file_stem(pl.col("path")),
        )
        by_folder = photos.group_by(pl.col(STORED_PATH).str.replace(r"[^/\\]*$", "").alias("in"), maintain_order=True)
        shards = {
            Path(folder): _read_shard(Path(folder), shard, request.settings.encoding) for (folder,), shard in by_folder
        }
        return to_source(request, list(shards), *stack_shards(request, shards))


def _read_shard(folder: Path, photos: pl.DataFrame, encoding: str | None) -> pl.DataFrame:
    if (metadata := read_metadata(folder)) is not None:
        return join_metadata(photos, metadata)
    records = []
    for key in photos["key"]:
        record: dict[str, Any] = {}
        for suffix in SIDECAR_SUFFIXES:
            if (file := folder / f"{key}.{suffix}").exists():
                record |= parse_sidecar(suffix, file.read_bytes(), str(file), encoding)
        records.append(record)
    return without_download_columns(with_sidecar_fields(photos, records, folder))


def read_metadata(shard: Path) -> pl.DataFrame | None:
    """Return the table that img2dataset wrote beside a shard's folder or tar, or None if there is none."""
    file = shard.with_suffix(".parquet")
    try:
        is_metadata = file.is_file() and pl.read_parquet_schema(file).keys() >= _METADATA_COLUMNS
    except pl.exceptions.PolarsError:  # The table of a shard that was interrupted has no footer.
        return None
    return read_table(file) if is_metadata else None


def join_metadata(photos: pl.DataFrame, metadata: pl.DataFrame) -> pl.DataFrame:
    """Give a shard's photos their metadata by `key`, and add a failed sample for each row that has no photo."""
    # The first releases stored the key as a number, and padded it with zeros only in the files' names.
    metadata, photos = (
        rows.with_columns(normalise_ids(rows["key"]).alias("curbside:key")) for rows in (metadata, photos)
    )
    metadata = metadata.unique("curbside:key", keep="last", maintain_order=True)
    samples = metadata.join(photos, "curbside:key", "full", coalesce=True, maintain_order="left_right")
    samples = samples.with_columns(key=pl.coalesce("key_right", "key")).drop("key_right", "curbside:key")
    samples = without_download_columns(samples)
    absent = pl.when(pl.col(STORED_PATH).is_null()).then(pl.coalesce(FAILURE, pl.lit("its shard has no such photo")))
    return samples.with_columns(absent.alias(FAILURE), pl.col(NAME).fill_null(pl.col("key") + ".jpg"))


def without_download_columns(samples: pl.DataFrame) -> pl.DataFrame:
    """Replace img2dataset's record of each download, if the samples have one, by the cause of any failure."""
    if not set(samples.columns) >= _METADATA_COLUMNS:
        return samples
    cause = pl.concat_str(
        pl.col("status").str.replace_all("_", " "), "error_message", separator=": ", ignore_nulls=True
    )
    failure = pl.when(pl.col("status") != "success").then("img2dataset " + cause)
    return samples.with_columns(failure.alias(FAILURE)).drop("status", "error_message", "exif", strict=False)


def without_shard_folders(files: pl.DataFrame) -> pl.DataFrame:
    """Hide the shard's folder in paths such as `00003/000030042.jpg`, which a user's table or a glob may name.

    The real path moves to `STORED_PATH`, as for a photo in a shard. A key always starts with its shard's number.
    """
    if STORED_PATH in files.columns or not files["path"].head(100).str.contains(_SHARD_AND_KEY).any():
        return files
    shard, key = (pl.col("path").str.extract(_SHARD_AND_KEY, group) for group in (1, 2))
    is_in_its_shard = (key.str.starts_with(shard) & (key != shard)).fill_null(False)
    is_sharded = select_in_batches(files, ~IS_USED | is_in_its_shard).all()
    # A listing's folder may also start its photos' names, but img2dataset numbers its shards from zero.
    if not (is_sharded and select_in_batches(files, shard.str.starts_with("00")).any()):
        return files
    hidden = select_in_batches(files, pl.col("path").str.replace(r"\d+[/\\](\d+\.\w+)$", "$1"))
    return files.with_columns(pl.col("path").alias(STORED_PATH), path=hidden)
