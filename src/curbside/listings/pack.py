"""A zip of the usable crops with their fields, groups and split, to train on elsewhere."""

import io
import zipfile
from functools import partial
from pathlib import Path

import polars as pl

from curbside.errors import DatasetError, PhotoError
from curbside.images.framing import crop_keeping_aspect
from curbside.images.preview import as_jpeg
from curbside.inference.triage_network import crop
from curbside.parallel import chunked, map_in_threads
from curbside.progress import Progress
from curbside.sources.photo_table import FIELD_PREFIX, PACK_TABLE, field_names
from curbside.storage import atomic_write, escape_for_spreadsheets


def write_pack(photos: pl.DataFrame, file: Path, longest_side: int | None, progress: Progress) -> None:
    """`photos` are usable, and have their verdicts, `unit` and `split`."""
    fields = {name: pl.col(FIELD_PREFIX + name) for name in field_names(photos)}
    # A class folder stays one, so that `run` finds the same classes in the pack.
    folder = pl.col("class_folder").str.replace_all(r"^\.+|[/\\:]", "_")
    ours = {
        "path": pl.concat_str(
            pl.lit("photos"), folder, pl.row_index().cast(pl.String) + ".jpg", separator="/", ignore_nulls=True
        ),
        "split": pl.col("split"),
        "group_id": pl.col("unit"),
    }
    fields = {(f"source_{name}" if name in ours else name): column for name, column in fields.items()}
    table = photos.select(**ours, **fields, **{"triage_view": pl.col("view")} if "triage_view" not in fields else {})
    crops = map_in_threads(
        partial(_crops, longest_side=longest_side), chunked(photos.select("path", crop(), "width", "height"), 16)
    )
    with atomic_write(file) as draft, zipfile.ZipFile(draft, "w") as pack:
        for done, (name, jpeg) in enumerate(
            zip(table["path"], (jpeg for shard in crops for jpeg in shard), strict=True)
        ):
            pack.writestr(name, jpeg)
            progress.advance("Packing", done + 1, len(table))
        exact = io.BytesIO()
        table.write_parquet(exact)
        pack.writestr(PACK_TABLE, exact.getvalue())
        pack.writestr("photos.csv", escape_for_spreadsheets(table).write_csv(), zipfile.ZIP_DEFLATED)


def _crops(photos: pl.DataFrame, longest_side: int | None) -> list[bytes]:
    return [_crop(path, box, width, height, longest_side) for path, box, width, height in photos.iter_rows()]


def _crop(path: str, box: list[float], width: int, height: int, longest_side: int | None) -> bytes:
    try:
        return as_jpeg(crop_keeping_aspect(path, (width, height), box, longest_side or max(width, height)))
    except PhotoError as error:
        raise DatasetError(f"{path} can no longer be read ({error}). Run triage again.") from error
