"""Judges whether each listing's thumbnail shows the car, and which of its photos would make the best thumbnail."""

import re
from dataclasses import replace
from pathlib import Path

import polars as pl

from curbside.datasets.grouping import GROUP_FIELD_NAMES
from curbside.inference.input_rows import pair_rows_with_photos
from curbside.names import normalise_name
from curbside.out_of_core.keys import find_paths, first_equal_rows
from curbside.out_of_core.positions import gather_lazily, take_rows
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


def number_listings(table: pl.DataFrame) -> pl.Series:
    """Return a number for each row's listing. Rows that share a listing id are one, and any other row is its own."""
    id_column = next((name for name in table.columns if re.fullmatch(GROUP_FIELD_NAMES, normalise_name(name))), None)
    own_row = pl.int_range(len(table), dtype=pl.UInt32, eager=True)
    if id_column is None:
        return own_row
    ids = table[id_column]
    return own_row.zip_with(ids.is_null(), pl.Series(first_equal_rows(ids.to_frame())))


def list_candidates(listings: pl.Series, sources: list[pl.DataFrame]) -> pl.LazyFrame:
    """Return a row for each time that the table names a photo, in order: `listing`, `path`, `url` and `is_thumbnail`.

    `sources` comes from `thumbnail_sources`. If the table has no column of thumbnails, a listing's thumbnail is its
    first photo.
    """
    candidates = []
    for files in sources:
        # A skipped file counts too, because a listing whose thumbnail is no photo must not be judged by the next one.
        pairs = pair_rows_with_photos(len(listings), files.with_columns(status=pl.lit("used"))).drop_nulls()
        pairs = pairs.select("file_row", listing=listings.gather(pairs["input_row"]))
        pairs = pairs.with_columns(is_thumbnail=pl.col("listing").is_first_distinct() & (files is sources[-1]))
        photos = (gather_lazily(files[name], "file_row") for name in ("path", "url"))
        candidates.append(pairs.lazy().select("listing", "is_thumbnail", *photos))
    return pl.concat(candidates)


def thumbnail_columns(listings: pl.Series, candidates: pl.LazyFrame, verdicts: pl.LazyFrame) -> pl.DataFrame:
    """Return `thumbnail_shows_car` and `best_thumbnail` for each row of the user's table, given triage's verdicts."""
    view_appeal = pl.col("view").replace_strict(_APPEAL_BY_VIEW, default=0.5, return_dtype=pl.Float64)
    appeal = pl.col("usable_probability") * view_appeal * pl.when(pl.col("flags").is_null()).then(1).otherwise(0.3)
    judged = take_rows(verdicts.select("usable", appeal=appeal), find_paths(candidates, verdicts))
    judged = judged.hstack(candidates.select("listing", "is_thumbnail").with_row_index("candidate").collect())
    ranked = judged.filter("usable").sort("appeal", descending=True, maintain_order=True)
    best = ranked.filter(pl.col("listing").is_first_distinct())

    def for_each_row(by_listing: pl.DataFrame, column: str) -> pl.Series:
        answers = by_listing[column].clear(len(listings)).scatter(by_listing["listing"], by_listing[column])
        return answers.gather(listings)

    links = candidates.select(pl.coalesce("url", "path").alias(BEST_THUMBNAIL_COLUMN))
    shows_car = for_each_row(judged.filter("is_thumbnail"), "usable").alias(SHOWS_CAR_COLUMN)
    return pl.DataFrame([shows_car, *take_rows(links, for_each_row(best, "candidate"))])
