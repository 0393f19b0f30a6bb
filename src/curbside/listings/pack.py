"""Writes a pack: a zip of the usable crops with their fields, groups and splits, to train on elsewhere."""

import zipfile
from itertools import chain
from pathlib import Path

import polars as pl

from curbside.errors import DatasetError, PhotoError
from curbside.images.framing import crop_keeping_aspect
from curbside.images.preview import encode_jpeg
from curbside.inference.triage_network import crop_expression
from curbside.out_of_core.batches import iter_batches
from curbside.out_of_core.queries import count_rows
from curbside.parallel import chunked, map_in_threads
from curbside.progress import Progress
from curbside.sources.photo_table import FIELD_PREFIX, PACK_TABLE, field_names
from curbside.storage import atomic_write, escape_for_spreadsheets


def write_pack(photos: pl.LazyFrame, file: Path, longest_side: int | None, progress: Progress) -> None:
    """Write a JPEG crop of each photo into a zip, with a table of them as both Parquet and CSV.

    `photos` are the usable photos, with their verdicts, `split_unit` and `split`. Crops are shrunk to `longest_side`.
    """

    def encode_shard(shard: pl.DataFrame) -> list[bytes]:
        return [_encode_crop(path, box, width, height, longest_side) for path, box, width, height in shard.iter_rows()]

    table, total = _pack_table(photos), count_rows(photos)
    names = chain.from_iterable(batch["path"] for batch in iter_batches(table.select("path")))
    crops = iter_batches(photos.select("path", crop_expression(), "width", "height"))
    jpegs = chain.from_iterable(
        map_in_threads(encode_shard, (shard for batch in crops for shard in chunked(batch, 16)))
    )
    with atomic_write(file) as draft, zipfile.ZipFile(draft, "w") as pack:
        for done, (name, jpeg) in enumerate(zip(names, jpegs, strict=True), 1):
            pack.writestr(name, jpeg)
            progress.advance("Packing", done, total)
        with pack.open(PACK_TABLE, "w", force_zip64=True) as stream:
            table.sink_parquet(stream)
        pack.compression = zipfile.ZIP_DEFLATED
        with pack.open("photos.csv", "w", force_zip64=True) as stream:
            for number, batch in enumerate(iter_batches(table)):
                stream.write(escape_for_spreadsheets(batch).write_csv(include_header=number == 0).encode())


def _pack_table(photos: pl.LazyFrame) -> pl.LazyFrame:
    """Return each photo's `path` inside the pack, `split`, `group_id`, the user's fields and `triage_view`."""
    # Class folders are kept, so that `run` finds the same classes in the pack.
    folder = pl.col("class_folder").str.replace_all(r"^\.+|[/\\:]", "_")
    file_name = pl.row_index().cast(pl.String) + ".jpg"
    path = pl.concat_str(pl.lit("photos"), folder, file_name, separator="/", ignore_nulls=True)
    reserved = {"path": path, "split": pl.col("split"), "group_id": pl.col("split_unit")}
    fields = {f"source_{name}" if name in reserved else name: FIELD_PREFIX + name for name in field_names(photos)}
    fields.setdefault("triage_view", "view")
    return photos.select(**reserved, **fields)


def _encode_crop(path: str, box: list[float], width: int, height: int, longest_side: int | None) -> bytes:
    try:
        return encode_jpeg(crop_keeping_aspect(path, (width, height), box, longest_side or max(width, height)))
    except PhotoError as error:
        raise DatasetError(f"{path} can no longer be read ({error}). Run triage again.") from error
