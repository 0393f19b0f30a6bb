"""Matching a table's rows to photos: by the paths that they hold, or by a listing's id."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.formatting import abbreviate_list, pluralise
from curbside.names import match_field, normalise_case, normalise_name
from curbside.settings import Settings
from curbside.sources import columns
from curbside.sources.folders import list_folder, stem_of, with_pattern
from curbside.sources.photo_table import (
    BOX_COLUMNS,
    FIELD_PREFIX,
    IS_USED,
    SEVERAL_OBJECTS,
    concat_photo_tables,
    field_names,
)
from curbside.storage import relative_to

NO_ROW = "no row in the table"
ROW_WITHOUT_PHOTO = "a row with no photo"
LISTING = FIELD_PREFIX + "listing"
_FEWEST_REPEATED, _SHARE_REPEATED = 4, 0.1


class NoPhotosInTableError(SourceError):
    """A table neither names photos nor joins to any."""


def join_table_to_photos(
    table: pl.DataFrame, origin: str, folder: Path, settings: Settings
) -> tuple[pl.DataFrame, list[str]]:
    """The photos that a table describes, with their row's fields, and notes on what didn't match."""
    if table.is_empty():
        raise SourceError(f"{origin} has no rows.")
    if named := columns.path_columns(table, settings.path_column, origin):
        return _by_path(table, named, origin, folder)
    if joined := _by_listing(table, origin, folder, settings.pattern):
        return joined
    if urls := columns.path_columns(table, None, origin, urls=True):
        return _by_path(table, urls, origin, folder)
    raise NoPhotosInTableError(
        f"No column of {origin} ({abbreviate_list(table.columns)}) holds photo paths, or matches the names of the "
        f"folders or photos in {folder}. Say where the photos are with --photos, and how they are named with --pattern."
    )


def merge_repeats(rows: pl.DataFrame, key: str) -> pl.DataFrame:
    """One row for each key. Where its rows disagree a value is dropped, since either may be wrong."""
    if not rows[key].is_duplicated().any():
        return rows
    values = pl.exclude(key, "reason", "status", "rows")
    agreed = pl.when(values.drop_nulls().n_unique() == 1).then(values.drop_nulls().first()).name.keep()
    by_object = key == "path" and _has_a_row_for_each_object(rows)
    cause = SEVERAL_OBJECTS if by_object else "listed twice with different values"
    reason = pl.when(pl.len() > 1).then(pl.lit(cause)).otherwise(pl.col("reason").first() if "reason" in rows else None)
    merged = rows.group_by(key, maintain_order=True).agg(agreed, reason.alias("reason"), pl.col("rows").str.join(" "))
    if "x1" not in rows.columns:
        return merged
    # Two boxes may share an edge, and what is left of them then is no box.
    several_boxes = pl.col("reason").eq_missing(cause) & pl.any_horizontal(pl.col(BOX_COLUMNS).is_null())
    return merged.with_columns(pl.when(~several_boxes).then(pl.col(BOX_COLUMNS)))


def _has_a_row_for_each_object(rows: pl.DataFrame) -> bool:
    """In a table of listings, only a few stock pictures recur. In a table of objects, many photos do."""
    if "x1" in rows.columns and rows["x1"].is_not_null().any():
        return True
    repeated = rows.filter(pl.col("path").is_duplicated())["path"].n_unique()
    return repeated >= max(_FEWEST_REPEATED, _SHARE_REPEATED * rows["path"].n_unique())


def _by_path(table: pl.DataFrame, named: list[str], origin: str, folder: Path) -> tuple[pl.DataFrame, list[str]]:
    rows = columns.described(table).drop(FIELD_PREFIX + name for name in named)
    rows = pl.DataFrame([*rows, table.select(path=columns.paths_in(named)).to_series()]).with_row_index("row", 1)
    several = rows.select(pl.col("path").list.len().max()).item() > 1
    if several and match_field("listing", field_names(rows)) is None:
        rows = rows.with_columns((f"{Path(origin).name} row " + pl.col("row").cast(pl.String)).alias(LISTING))
    has_path = pl.col("path").list.len() > 0
    photos = rows.filter(has_path).explode("path")
    photos = photos.with_columns(rows=pl.format("{}:{}", "row", pl.int_range(pl.len()).over("row"))).drop("row")
    photos = photos.with_columns(path=pl.Series(_locate(photos["path"].to_list(), folder), dtype=pl.String))
    if columns.is_sign_benchmark(table):
        photos = columns.with_tracks(photos)
    unmatched, notes = _unmatched_rows(origin, [f"row {row}" for row in rows.filter(~has_path)["row"]])
    return concat_photo_tables(merge_repeats(photos, "path"), unmatched), notes


def _locate(paths: list[str], folder: Path) -> list[str]:
    """Absolute paths for a table's. A table that was moved, or typed on Windows, still finds its photos."""
    sample = paths[:: max(1, len(paths) // 200)]
    bases = [str(folder), os.getcwd(), str(folder.parent)]
    base = next((base for base in bases if any(os.path.exists(os.path.join(base, path)) for path in sample)), None)
    located = [path if "://" in path else os.path.normpath(os.path.join(base or folder, path)) for path in paths]
    missing = [at for at, path in enumerate(located) if "://" not in path and not os.path.exists(path)]
    if missing:
        present = list_folder(folder).filter(IS_USED)["path"].to_list()
        # Where some paths work, the others may differ only in letter case: a looser match could take another photo.
        found = (
            _by_case([located[at] for at in missing], present)
            if base
            else match_by_path_suffix([paths[at] for at in missing], present, folder)
        )
        for at, path in zip(missing, found, strict=True):
            located[at] = path or located[at]
    return located


def _by_case(paths: list[str], present: list[str]) -> list[str | None]:
    by_key = defaultdict(list)
    for path in present:
        by_key[normalise_case(path)].append(path)
    return [_only(by_key[normalise_case(path)]) for path in paths]


def match_by_path_suffix(paths: list[str], present: list[str], folder: Path) -> list[str | None]:
    """The one photo whose path ends as the table's does, or whose path below `folder` ends the table's."""
    by_ending, by_whole = defaultdict(list), defaultdict(list)
    for path in present:
        parts = tuple(re.split(r"[/\\]", normalise_case(path[len(str(folder)) + 1 :])))
        by_whole[parts].append(path)
        for start in range(len(parts)):
            by_ending[parts[start:]].append(path)

    def find(parts: tuple[str, ...]) -> str | None:
        tails = (by_whole.get(parts[start:]) for start in range(len(parts)))
        return _only(by_ending.get(parts) or next(filter(None, tails), []))

    return [find(tuple(normalise_case(path).removeprefix("./").split("/"))) for path in paths]


def _only(candidates: Sequence[str]) -> str | None:
    return candidates[0] if len(candidates) == 1 else None


def _by_listing(
    table: pl.DataFrame, origin: str, folder: Path, pattern: str | None
) -> tuple[pl.DataFrame, list[str]] | None:
    files = list_folder(folder)
    photos = files.filter(IS_USED).select("path")
    keys = _photo_keys(files.filter(IS_USED), folder, pattern)
    matches = [
        (keys[way].is_in(_key(column).drop_nulls().implode()).sum(), _is_id_name(column.name), column.name, way)
        for column in table
        if column.drop_nulls().n_unique() > len(column) / 2
        for way in keys.columns
    ]
    best = max(matches, key=lambda match: match[:2], default=None)
    if best is None or best[0] == 0:
        return None
    *_, name, way = best
    rivals = {
        other for *score, other, _ in matches if tuple(score) == best[:2] and not table[other].equals(table[name])
    }
    if rivals:
        raise SourceError(
            f"{origin}: the columns {abbreviate_list([name, *sorted(rivals)])} all match the photos' names. "
            f"Name the right one in --pattern, as in '{{{name}}}/*'."
        )
    rows = merge_repeats(
        columns.described(table)
        .with_columns(key=_key(table[name]), rows=(pl.row_index() + 1).cast(pl.String))
        .drop_nulls("key"),
        "key",
    )
    if way != "name" and match_field("listing", field_names(rows)) is None:
        rows = rows.with_columns(pl.col("key").alias(LISTING))
    photos = photos.with_columns(key=keys[way])
    orphans = photos.join(rows, on="key", how="anti").select("path", reason=pl.lit(NO_ROW))
    childless = (
        table[name].filter(~_key(table[name]).is_in(photos["key"].implode()).fill_null(False)).fill_null("(empty)")
    )
    unmatched, notes = _unmatched_rows(origin, [f"{name} {value}" for value in childless])
    # In natural order, so that a listing's first photo is 2.jpg and not 10.jpg.
    number = stem_of(pl.col("path")).str.extract(r"(\d{1,9})\D*$").cast(pl.Int64).fill_null(0).cast(pl.String)
    joined = photos.join(rows, on="key").drop("key")
    joined = joined.with_columns(rows=pl.col("rows").str.extract(r"^(\d+)") + ":" + number)
    notes.insert(
        0, f"Rows of {Path(origin).name} are joined to {pluralise(len(joined), 'photo')} by the column {name!r}."
    )
    return concat_photo_tables(joined, orphans, unmatched, files.filter(~IS_USED, pl.col("path") != origin)).sort(
        "path"
    ), notes


def _photo_keys(photos: pl.DataFrame, folder: Path, pattern: str | None) -> pl.DataFrame:
    """Each way in which a photo's path may hold the id of its row."""
    if pattern:
        fields = with_pattern(photos, pattern).select(pl.selectors.starts_with(FIELD_PREFIX))
        return pl.DataFrame([_key(column) for column in fields])
    stem = stem_of(pl.col("path"))
    folders = relative_to(folder, pl.col("path")).str.replace_all("\\", "/", literal=True).str.split("/")
    ways = photos.select(
        *(folders.list.get(-1 - up, null_on_oob=True).alias(f"folder {up}") for up in (1, 2, 3)),
        name=stem,
        before_counter=stem.str.extract(r"^(.+?)[ _.-]+\(?[A-Za-z]*\d+\)?$"),
        first_word=stem.str.extract(r"^([^ _]+)[ _]"),
    )
    return pl.DataFrame([_key(column) for column in ways])


def _key(values: pl.Series) -> pl.Series:
    """Spreadsheets strip an id's leading zeros, and may give it decimals."""
    return values.str.to_lowercase().str.replace(r"^0*(\d+)(\.0+)?$", "$1")


def _is_id_name(name: str) -> bool:
    return re.search(r"listing|id$|^vin$|^lot|^stock|folder", normalise_name(name)) is not None


def _unmatched_rows(origin: str, rows: list[str]) -> tuple[pl.DataFrame, list[str]]:
    paths = pl.Series("path", [origin] * len(rows), pl.String)
    reasons = pl.Series("reason", [f"{ROW_WITHOUT_PHOTO}: {row}" for row in rows], pl.String)
    notes = (
        [f"{Path(origin).name} has {pluralise(len(rows), 'row')} with no photo: {abbreviate_list(rows, 5)}."]
        if rows
        else []
    )
    return pl.DataFrame([paths, reasons]).with_columns(status=pl.lit("skipped")), notes
