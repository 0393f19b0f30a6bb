"""The reader for Parquet files that hold the photos' bytes, as Hugging Face's datasets and img2dataset write them."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from curbside.errors import PhotoError, SourceError
from curbside.formatting import abbreviate_list
from curbside.images.decode import IMAGE_SUFFIXES, check_image_header, to_pixels
from curbside.names import match_field
from curbside.sources.box_columns import MEASURED_SIZE, find_box
from curbside.sources.join import with_listing_names
from curbside.sources.photo_table import Source
from curbside.sources.readers.base import ReadRequest
from curbside.sources.readers.containers.class_names import DeclaredFeatures, find_class_names
from curbside.sources.readers.containers.img2dataset import without_download_columns
from curbside.sources.readers.containers.photo_bytes import stream_parquet_column
from curbside.sources.readers.containers.shards import (
    INDEX,
    NAME,
    STORED_PATH,
    candidate_files,
    stack_shards,
    to_source,
    with_class_names,
)
from curbside.sources.readers.containers.unpacking import CHUNK_PHOTOS, PACKED, place_photos
from curbside.sources.table_formats.nested import flatten_columns

_PHOTO_COLUMN_NAME = r"(?i)(image|img|photo|picture)_?(bytes|data)?|jpe?g|png|webp"
_NAME_COLUMNS = ("path", "image_path", "file_path", "file_name")
# This matches a name that is valid on every operating system, and that can't be mistaken for a row's number.
_SAFE_FILE_NAME = r"(?i)(?!(con|prn|aux|nul|com\d|lpt\d|\d+)\.)\w[\w .+=,()-]{0,150}"
_LFS_POINTER = b"version https://git-lfs"
_SNIFFED_ROWS, _MEASURED_PHOTOS = 32, 40


class ParquetPhotoReader:
    """Reads Parquet files with a `{bytes, path}` column or a binary column of photos: one, a list or a repository."""

    def recognises(self, request: ReadRequest) -> bool:
        return any(map(find_photo_columns, candidate_files(request, (".parquet",))))

    def read(self, request: ReadRequest) -> Source:
        shards: dict[Path, pl.DataFrame] = {}
        notes, class_columns, declared = [], set(), DeclaredFeatures()
        adds_listings = False
        for file in candidate_files(request, (".parquet",)):
            try:
                if not (columns := find_photo_columns(file, schema := pl.read_parquet_schema(file))):
                    continue
                column = match_field(request.settings.path_column or "", columns) or columns[0]
                table = _read_fields(file, column)
            except pl.exceptions.PolarsError as error:
                raise SourceError(f"{file} can't be read as a shard: {str(error).splitlines()[0]}") from error
            adds_listings |= "listing" in table.columns and "listing" not in schema
            if len(columns) > 1:
                notes.append(f"Photos come from {column!r}, of {abbreviate_list(columns)}. --path-column changes that.")
            names = _choose_file_names(table[NAME], column)
            paths = place_photos(file, column, names, request.workspace, write_sample=not shards)
            table = table.with_columns(
                paths.alias(STORED_PATH), pl.col(NAME).fill_null(pl.Series(names, dtype=pl.String))
            )
            samples = without_download_columns(flatten_columns(table, str(file)))
            samples, named = _with_declared_names(samples, declared.of_file(file), file)
            shards[file] = _with_external_photos(samples, file, column)
            class_columns |= named
        samples, split_notes = stack_shards(request, shards)
        notes = [*dict.fromkeys(notes), *split_notes]
        class_column = class_columns.pop() if len(class_columns) == 1 else None
        source = to_source(request, list(shards), _with_measured_sizes(samples), notes, class_column)
        if not adds_listings:
            return source
        paths = source.files[STORED_PATH].str.strip_prefix(PACKED)
        return replace(source, files=with_listing_names(source.files, paths))


def find_photo_columns(file: Path, schema: dict[str, pl.DataType] | None = None) -> list[str]:
    """Return the columns of a Parquet file that hold photos, with the most conventionally named first."""
    try:
        schema = schema or pl.read_parquet_schema(file)
    except (pl.exceptions.PolarsError, OSError):
        with suppress(OSError), file.open("rb") as stream:
            if stream.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise SourceError(f"{file} is only a Git LFS pointer. Run `git lfs pull` in its folder.") from None
        return []
    binary = [name for name, dtype in schema.items() if dtype == pl.Binary or _is_image_struct(dtype)]
    named = [name for name in binary if re.fullmatch(_PHOTO_COLUMN_NAME, name)]
    return named + [name for name in binary if name not in named and _starts_with_photo(file, name)]


def _is_image_struct(dtype: pl.DataType) -> bool:
    """Return whether a type is Hugging Face's for an image, or for a list of images."""
    if isinstance(dtype, pl.List):
        return dtype.inner == pl.Struct({"bytes": pl.Binary, "path": pl.String})
    return isinstance(dtype, pl.Struct) and pl.Field("bytes", pl.Binary) in dtype.fields


def _starts_with_photo(file: Path, column: str) -> bool:
    """Return whether any of a column's first values is a photo. A binary column may also hold hashes or sound."""
    for data in islice(stream_parquet_column(file, column), _SNIFFED_ROWS):
        with suppress(PhotoError):
            check_image_header(data)
            return True
    return False


def _read_fields(file: Path, column: str) -> pl.DataFrame:
    """Return a file's rows without reading any photo."""
    scan = pl.scan_parquet(file, glob=False, hive_partitioning=False)
    schema = scan.collect_schema()
    photo_type = schema[column]
    if isinstance(photo_type, pl.Struct) and "path" in photo_type.to_schema():
        name = pl.col(column).struct["path"].cast(pl.String)
    else:
        name_column = next(filter(None, (match_field(name, schema) for name in _NAME_COLUMNS)), None)
        name = pl.col(name_column).cast(pl.String) if name_column else pl.lit(None, pl.String)
    fields = [field for field, dtype in schema.items() if not _holds_bytes(dtype)]
    # The row index gives the table its length even if the photos are its only column.
    table = scan.with_row_index(INDEX).select(INDEX, *fields, name.alias(NAME)).collect()
    if isinstance(photo_type, pl.List):  # A row with several photos is one listing.
        table = table.with_columns(_read_path_lists(file, column).alias(NAME))
        table = table.filter(pl.col(NAME).list.len() > 0).explode(NAME)
        if match_field("listing", table.columns) is None:
            table = table.with_columns(listing=pl.format("{} row {}", pl.lit(str(file)), INDEX))
    traces = {"shard_row": pl.col(INDEX)}
    if photo_type != pl.Binary and table[NAME].null_count() < len(table):
        traces["original_path"] = pl.col(NAME)
    table = table.with_columns(**{name: trace for name, trace in traces.items() if name not in table.columns})
    return table.drop(INDEX).with_row_index(INDEX)


def _read_path_lists(file: Path, column: str) -> pl.Series:
    """Return the paths in a column of lists of images. Polars would read the bytes along with them."""
    import pyarrow.parquet as pq

    with pq.ParquetFile(file) as parquet:
        leaves = [leaf.path for leaf in parquet.schema if re.fullmatch(rf"{re.escape(column)}\..*\.path", leaf.path)]
        return pl.Series(parquet.read(leaves)[column]).list.eval(pl.element().struct["path"])


def _with_declared_names(samples: pl.DataFrame, features: Any, file: Path) -> tuple[pl.DataFrame, set[str]]:
    """Name the class numbers in a file's flattened columns. Also return the columns whose classes have names."""
    numbered = [column for column in samples if column.count() and column.str.contains(r"^-?\d+$").all()]
    named = set()
    for column in numbered:
        # Flattening moves parallel lists into `objects`, and copies the objects' classes to `label`, whose own values
        # then move to `image_label`. The features describe the columns as they were before that.
        origins = [column.name]
        if column.name == "label":
            copies = [other.name for other in numbered if "." in other.name and other.equals(column)]
            origins = copies if copies and "image_label" in samples.columns else [*copies, "label"]
        origins += [origin.removeprefix("objects.") for origin in origins if origin != "objects.label"]
        origins += ["label"] if column.name == "image_label" else []
        names = next(filter(None, (find_class_names(features, *origin.split(".")) for origin in origins)), None)
        if names:
            named.add(column.name)
        if names or match_field(column.name, ["label", "labels"]):
            samples = with_class_names(samples, column.name, dict(enumerate(names)) if names else None, file)
    return samples, named


def _holds_bytes(dtype: object) -> bool:
    if isinstance(dtype, pl.Struct):
        return any(_holds_bytes(field.dtype) for field in dtype.fields)
    return _holds_bytes(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else dtype == pl.Binary


def _choose_file_names(paths: pl.Series, column: str) -> list[str]:
    """Return a file name for each row: its photo's own if that is safe and distinct, and otherwise the row's number.

    A photo's own name is kept because it may show which listing or track the photo belongs to.
    """
    default_suffix = f".{column}" if f".{column}" in IMAGE_SUFFIXES else ".jpg"
    is_safe, names, taken = re.compile(_SAFE_FILE_NAME, re.ASCII).fullmatch, [], set()
    for row, name in enumerate(paths.fill_null("").str.extract(r"([^/\\]*)$")):
        suffix = "." + name.rpartition(".")[2].lower()
        key = row // CHUNK_PHOTOS, name.lower()
        is_usable = suffix in IMAGE_SUFFIXES and is_safe(name) and key not in taken
        names.append(name if is_usable else f"{row}{suffix if suffix in IMAGE_SUFFIXES else default_suffix}")
        taken.add(key)
    return names


def _with_external_photos(samples: pl.DataFrame, file: Path, column: str) -> pl.DataFrame:
    """Point the samples at their original paths if the file holds no bytes, as when a dataset wasn't embedded."""
    if "original_path" not in samples.columns or _has_bytes(file, column):
        return samples
    paths = samples["original_path"].fill_null("")
    return samples.with_columns(
        pl.Series(STORED_PATH, [path if "://" in path else os.path.normpath(file.parent / path) for path in paths])
    )


def _has_bytes(file: Path, column: str) -> bool:
    """Return whether a column of images may have any bytes, judging by the file's statistics."""
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(file)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    return any(
        chunk.statistics is None or chunk.statistics.null_count != chunk.num_values
        for chunk in chunks
        if re.fullmatch(rf"{re.escape(column)}((\..*)?\.bytes)?", chunk.path_in_schema)
    )


def _with_measured_sizes(samples: pl.DataFrame) -> pl.DataFrame:
    """Add the sizes of the first few photos if they have boxes and no stated size, to show what the boxes mean."""
    if {"width", "height"} <= set(samples.columns) or not (box := find_box(samples)).names:
        return samples
    paths = samples.filter(pl.col(box.names[0]).is_not_null(), ~pl.col(STORED_PATH).str.starts_with(PACKED))[
        STORED_PATH
    ]
    sizes = []
    for path in paths.unique(maintain_order=True).head(_MEASURED_PHOTOS):
        with suppress(PhotoError, OSError):
            height, width = to_pixels(Path(path).read_bytes()).shape[:2]
            sizes.append((path, str(width), str(height)))
    measured = pl.DataFrame(sizes, dict.fromkeys([STORED_PATH, *MEASURED_SIZE], pl.String), orient="row")
    return samples.join(measured, STORED_PATH, "left", maintain_order="left")
