"""Judges whether each listing's thumbnail shows the car, and which of its photos would make the best thumbnail."""

import re
from dataclasses import replace
from pathlib import Path

import polars as pl

from curbside.datasets.grouping import GROUP_FIELD_NAMES
from curbside.inference.input_rows import table_mentions
from curbside.names import normalise_name
from curbside.settings import Settings
from curbside.sources.columns import path_columns
from curbside.sources.id_match import NoPhotosInTableError
from curbside.sources.join import join_table_to_photos

SHOWS_CAR_COLUMN, BEST_THUMBNAIL_COLUMN = "thumbnail_shows_car", "best_thumbnail"
_PAGE_COLUMNS = ("url", "link", "listingurl", "adurl", "pageurl")
# Sellers lead with a front corner, which shows the most of a car.
_APPEAL_BY_VIEW = {
    "front-left": 1.0,
    "front-right": 1.0,
    "left": 0.8,
    "right": 0.8,
    "front": 0.75,
    "rear-left": 0.7,
    "rear-right": 0.7,
    "rear": 0.55,
}


def thumbnail_sources(table: pl.DataFrame, origin: str, folder: Path, settings: Settings) -> list[pl.DataFrame]:
    """Return a photo table of the listings' photos, and then one of their thumbnails if those have their own column."""
    column = next((name for name in table.columns if _is_thumbnail_column(table, name)), None)
    if column is None or column == settings.path_column:
        return [join_table_to_photos(table, origin, folder, settings)[0]]
    thumbnails = join_table_to_photos(table, origin, folder, replace(settings, path_column=column))[0]
    if table.width == 1:
        return [thumbnails]
    # A column with a name like `url` beside the thumbnails links to the listing's page, not to a photo.
    pages = [name for name in table.columns if normalise_name(name) in _PAGE_COLUMNS and name != settings.path_column]
    try:
        return [join_table_to_photos(table.drop(column, *pages), origin, folder, settings)[0], thumbnails]
    except NoPhotosInTableError:
        return [thumbnails]


def _is_thumbnail_column(table: pl.DataFrame, name: str) -> bool:
    """Return whether a column is named like a thumbnail and holds paths or URLs of photos."""
    named = re.search(r"thumb|^(cover|main|primary|preview|hero|lead)", normalise_name(name))
    return bool(named) and any(path_columns(table.select(name), None, "", urls) for urls in (False, True))


def thumbnail_columns(table: pl.DataFrame, sources: list[pl.DataFrame], judged: pl.DataFrame) -> pl.DataFrame:
    """Return `thumbnail_shows_car` and `best_thumbnail` for each row of the user's table.

    `sources` comes from `thumbnail_sources`, and `judged` has triage's verdicts on their photos. If the table has no
    column of thumbnails, a listing's thumbnail is its first photo.
    """
    verdicts = judged.select("path", "usable", "usable_probability", "view", "flags")
    # Rows that share a listing id are one listing. Any other row is a listing of its own.
    id_column = next((name for name in table.columns if re.fullmatch(GROUP_FIELD_NAMES, normalise_name(name))), None)
    row_number = pl.row_index().cast(pl.Int64) + 1
    listing = pl.coalesce("listing " + pl.col(id_column) if id_column else None, "row " + row_number.cast(pl.String))
    rows = table.select(row=row_number, listing=listing)
    mentions = [table_mentions(files.select("path", "url", "rows")).join(rows, on="row") for files in sources]
    mentions = [photos.join(verdicts, on="path", how="left").sort("row", "position", "path") for photos in mentions]

    current = mentions[-1].unique("listing", keep="first").select("listing", pl.col("usable").alias(SHOWS_CAR_COLUMN))
    view_appeal = pl.col("view").replace_strict(_APPEAL_BY_VIEW, default=0.5, return_dtype=pl.Float64)
    appeal = pl.col("usable_probability") * view_appeal * pl.when(pl.col("flags").is_null()).then(1).otherwise(0.3)
    ranked = pl.concat(mentions).filter("usable").sort(appeal, descending=True, maintain_order=True)
    best = ranked.unique("listing", keep="first").select(
        "listing", pl.coalesce("url", "path").alias(BEST_THUMBNAIL_COLUMN)
    )
    for answers in (current, best):
        rows = rows.join(answers, on="listing", how="left", maintain_order="left")
    return rows.select(SHOWS_CAR_COLUMN, BEST_THUMBNAIL_COLUMN)
