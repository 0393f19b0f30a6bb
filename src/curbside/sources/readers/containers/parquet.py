"""The reader for Parquet files that hold the photos' bytes, as Hugging Face's datasets and img2dataset write them."""

import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

import polars as pl

from curbside.errors import PhotoError, SourceError
from curbside.formatting import abbreviate_list
from curbside.images.decode import IMAGE_SUFFIXES, check_image_header, to_pixels
from curbside.names import match_field
from curbside.sources.photo_table import Source
from curbside.sources.readers.base import ReadRequest
from curbside.sources.readers.containers.class_names import DeclaredFeatures, find_class_names
from curbside.sources.readers.containers.img2dataset import without_download_columns
from curbside.sources.readers.containers.objects_column import OBJECTS, extract_objects, to_boxes
from curbside.sources.readers.containers.photo_bytes import stream_parquet_column
from curbside.sources.readers.containers.shards import (
    INDEX,
    NAME,
    STORED_PATH,
    candidate_files,
    replace_class_indices,
    stack_shards,
    to_source,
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
        for file in candidate_files(request, (".parquet",)):
            try:
                if not (columns := find_photo_columns(file, pl.read_parquet_schema(file))):
                    continue
                column = match_field(request.settings.path_column or "", columns) or columns[0]
                table, named = _read_fields(file, column, declared)
            except pl.exceptions.PolarsError as error:
                raise SourceError(f"{file} can't be read as a shard: {str(error).splitlines()[0]}") from error
            if len(columns) > 1:
                notes.append(f"Photos come from {column!r}, of {abbreviate_list(columns)}. --path-column changes that.")
            names = _choose_file_names(table[NAME], column)
            paths = place_photos(file, column, names, request.workspace, write_sample=not shards)
            table = table.with_columns(
                paths.alias(STORED_PATH), pl.col(NAME).fill_null(pl.Series(names, dtype=pl.String))
            )
            shards[file] = _with_external_photos(_as_samples(table, file), file, column)
            class_columns |= named
        samples, split_notes = stack_shards(request, shards)
        notes, boxes = [*dict.fromkeys(notes), *split_notes], None
        if OBJECTS in samples.columns:
            boxes, note = to_boxes(samples[OBJECTS], _photo_sizes(samples), str(next(iter(shards))))
            samples = samples.drop(OBJECTS)
            notes.append(note)
        class_column = class_columns.pop() if len(class_columns) == 1 else None
        return to_source(request, list(shards), samples, notes, class_column, boxes)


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


def _read_fields(file: Path, column: str, declared: DeclaredFeatures) -> tuple[pl.DataFrame, set[str]]:
    """Return a file's rows without reading any photo, and the columns whose class indices were given names."""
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
    features = declared.of_file(file)
    table = extract_objects(table, features, file)
    named = set()
    for field in fields:
        if field in table.columns and table[field].dtype.is_integer():
            if names := find_class_names(features, field):
                named.add(field)
            if names or match_field(field, ["label", "labels"]):
                table = table.with_columns(replace_class_indices(table[field], names, file))
    traces = {"shard_row": pl.col(INDEX)}
    if photo_type != pl.Binary and table[NAME].null_count() < len(table):
        traces["original_path"] = pl.col(NAME)
    table = table.with_columns(**{name: trace for name, trace in traces.items() if name not in table.columns})
    return table.drop(INDEX).with_row_index(INDEX), named


def _read_path_lists(file: Path, column: str) -> pl.Series:
    """Return the paths in a column of lists of images. Polars would read the bytes along with them."""
    import pyarrow.parquet as pq

    with pq.ParquetFile(file) as parquet:
        leaves = [leaf.path for leaf in parquet.schema if re.fullmatch(rf"{re.escape(column)}\..*\.path", leaf.path)]
        return pl.Series(parquet.read(leaves)[column]).list.eval(pl.element().struct["path"])


def _as_samples(table: pl.DataFrame, file: Path) -> pl.DataFrame:
    """Convert every column but `OBJECTS` to text, with a column for each nested field."""
    samples = without_download_columns(flatten_columns(table.drop(OBJECTS, strict=False), str(file)))
    if OBJECTS in table.columns:
        return samples.with_columns(table[OBJECTS].gather(samples[INDEX].cast(pl.Int64)))
    return samples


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


def _photo_sizes(samples: pl.DataFrame) -> pl.DataFrame:
    """Return each photo's `width` and `height` from the columns of those names, or else measure the first few."""
    if {"width", "height"} <= set(samples.columns):
        return samples.select(pl.col("width", "height").cast(pl.Float64, strict=False))
    sizes: list[tuple[int | None, ...]] = [(None, None)] * len(samples)
    measurable = (pl.col(OBJECTS).list.len() > 0) & ~pl.col(STORED_PATH).str.starts_with(PACKED)
    indexed = samples.select(OBJECTS, STORED_PATH).with_row_index().filter(measurable)
    for index, path in indexed.select("index", STORED_PATH).head(_MEASURED_PHOTOS).iter_rows():
        with suppress(PhotoError, OSError):
            sizes[index] = to_pixels(Path(path).read_bytes()).shape[:2]
    return pl.DataFrame(sizes, schema={"height": pl.Float64, "width": pl.Float64}, orient="row")
