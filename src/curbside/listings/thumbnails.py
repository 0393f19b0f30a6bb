"""For each row of a scraper's table: whether its thumbnail shows the car, and which photo would be the best one."""

import re
from dataclasses import replace
from pathlib import Path

import polars as pl

from curbside.datasets.groups import GROUP_FIELD_NAMES
from curbside.names import normalise_name
from curbside.settings import Settings
from curbside.sources.columns import path_columns
from curbside.sources.join import NoPhotosInTableError, join_table_to_photos

SHOWS_CAR, BEST = "thumbnail_shows_car", "best_thumbnail"
# Sellers lead with a front corner, which shows the most of a car.
_APPEAL = {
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
    """The listings' photos, and then their thumbnails if those have a column of their own."""
    column = next(filter(lambda name: _holds_thumbnails(table, name), table.columns), None)
    if column is None or column == settings.path_column:
        return [join_table_to_photos(table, origin, folder, settings)[0]]
    thumbnails = join_table_to_photos(table, origin, folder, replace(settings, path_column=column))[0]
    if table.width == 1:
        return [thumbnails]
    try:
        # A lone column of URLs beside the thumbnails is the listing's own page.
        pages = [
            name
            for name in table.columns
            if normalise_name(name) in ("url", "link", "listingurl", "adurl", "pageurl")
            and name != settings.path_column
        ]
        return [join_table_to_photos(table.drop(column, *pages), origin, folder, settings)[0], thumbnails]
    except NoPhotosInTableError:
        return [thumbnails]


def _holds_thumbnails(table: pl.DataFrame, name: str) -> bool:
    named = re.search(r"thumb|^(cover|main|primary|preview|hero|lead)", normalise_name(name))
    return bool(named) and any(path_columns(table.select(name), None, "", urls) for urls in (False, True))


def thumbnail_columns(table: pl.DataFrame, parts: list[pl.DataFrame], judged: pl.DataFrame) -> pl.DataFrame:
    """The two new columns, for `thumbnail_sources`'s parts. With no column for it, a listing's thumbnail is its first photo."""
    verdicts = judged.select("path", "usable", "usable_probability", "view", "flags")
    # Rows that each hold one photo are tied together by their listing.
    tie = next((name for name in table.columns if re.fullmatch(GROUP_FIELD_NAMES, normalise_name(name))), None)
    row = pl.row_index().cast(pl.Int64) + 1
    rows = table.select(
        row=row, listing=pl.coalesce("listing " + pl.col(tie) if tie else None, "row " + row.cast(pl.String))
    )

    def by_listing(files: pl.DataFrame) -> pl.DataFrame:
        mentions = files.drop_nulls("rows").select("path", "url", pl.col("rows").str.split(" ")).explode("rows")
        row, place = (pl.col("rows").str.split(":").list.get(part).cast(pl.Int64) for part in (0, 1))
        mentions = (
            mentions.with_columns(row=row, place=place).join(rows, on="row").join(verdicts, on="path", how="left")
        )
        return mentions.sort("row", "place", "path")

    listed = [by_listing(files) for files in parts]
    firsts = listed[-1].unique("listing", keep="first").select("listing", pl.col("usable").alias(SHOWS_CAR))
    appeal = pl.col("usable_probability") * pl.col("view").replace_strict(_APPEAL, default=0.5, return_dtype=pl.Float64)
    appeal = appeal * pl.when(pl.col("flags").is_null()).then(1).otherwise(0.3)
    best = (
        pl.concat(listed)
        .filter("usable")
        .sort(appeal, descending=True, maintain_order=True)
        .unique("listing", keep="first")
    )
    for answers in (firsts, best.select("listing", pl.coalesce("url", "path").alias(BEST))):
        rows = rows.join(answers, on="listing", how="left", maintain_order="left")
    return rows.select(SHOWS_CAR, BEST)
